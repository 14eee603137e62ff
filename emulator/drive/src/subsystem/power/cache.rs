//! The changes to one namespace that a power cut may undo.
//!
//! A change reaches the store at once. What is volatile is the knowledge that it stays, so the
//! cache holds what the change replaced, and flushing is forgetting.

use std::collections::VecDeque;

use nvmelab_config::Size;

use super::recording::{Event, Tape};

/// What the smallest change takes of a cache, so that their number is bounded.
const LEAST: u64 = 512;

pub struct Cache<Change> {
    size: u64,
    used: u64,
    /// Each with what it takes.
    oldest_first: VecDeque<(u64, Change)>,
    /// It is there while the namespace is being recorded.
    pub tape: Option<Tape>,
}

impl<Change> Cache<Change> {
    pub fn new(Size(size): Size) -> Self {
        Self { size, used: 0, oldest_first: VecDeque::new(), tape: None }
    }

    /// What it holds reaches the media, unless the size stays as it is.
    pub fn resize(&mut self, Size(size): Size) {
        if std::mem::replace(&mut self.size, size) != size {
            self.flush();
        }
    }

    pub fn count(&self) -> usize {
        self.oldest_first.len()
    }

    /// Records something other than a change, if the namespace is being recorded.
    #[inline]
    pub fn note(&self, event: impl FnOnce(u32) -> Event) {
        if let Some(Tape { recorder, nsid }) = &self.tape {
            recorder.note(event(*nsid), &[]);
        }
    }

    #[inline]
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn is_empty(&self) -> bool {
        self.oldest_first.is_empty()
    }

    /// If there is no room, the oldest changes reach the media.
    pub fn push(&mut self, bytes: u64, change: Change) {
        self.used += bytes.max(LEAST);
        self.oldest_first.push_back((bytes.max(LEAST), change));
        while self.used > self.size && self.retire_if(|_| true) {}
    }

    /// Forgets the oldest change if it passes a test, and returns whether it did.
    pub fn retire_if(&mut self, test: impl FnOnce(&Change) -> bool) -> bool {
        let oldest = self.oldest_first.pop_front_if(|(_, change)| test(change));
        oldest.map(|(bytes, _)| self.used -= bytes).is_some()
    }

    /// Forgets every change that passes a test.
    pub fn retire_all(&mut self, test: impl Fn(&Change) -> bool) {
        self.oldest_first.retain(|(bytes, change)| {
            let retires = test(change);
            self.used -= if retires { *bytes } else { 0 };
            !retires
        });
    }

    /// The oldest change and the newest.
    #[inline]
    pub fn ends(&self) -> Option<[&Change; 2]> {
        Some([&self.oldest_first.front()?.1, &self.oldest_first.back()?.1])
    }

    pub fn newest_first(&mut self) -> impl Iterator<Item = &mut Change> {
        self.oldest_first.iter_mut().rev().map(|(_, change)| change)
    }

    /// Empties it, and gives the changes oldest first.
    pub fn take(&mut self) -> Vec<Change> {
        self.used = 0;
        self.oldest_first.drain(..).map(|(_, change)| change).collect()
    }

    #[inline]
    pub fn flush(&mut self) {
        self.used = 0;
        self.oldest_first.clear();
    }
}
