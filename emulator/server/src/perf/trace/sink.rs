//! Where a format's parser puts what it has found in a line.

use std::collections::VecDeque;

use super::request::Request;
use super::sources::Sources;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Request(Request),
    /// Another log or trace follows in the same file, with times of its own.
    NextPart,
}

pub struct Sink {
    /// The number of the line in hand.
    pub line: u64,
    pub sources: Sources,
    pub entries: VecDeque<Entry>,
    /// Requests that stand for no Read, Write, deallocation or Flush.
    pub skipped: u64,
}

impl Sink {
    #[inline]
    pub fn push(&mut self, request: Request) {
        self.entries.push_back(Entry::Request(request));
    }
}
