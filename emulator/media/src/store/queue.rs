//! Snapshots of blocks, in the order of their taking. The write cache keeps here what it replaces.
//!
//! The snapshot of one page can be its old [frame](super::frames), which costs no copy. Hardly any is
//! ever read, so the others go round the processor's caches into chunks that are used again and again.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;

use super::BlockStore;
use super::frames::{FRAME, Frame};
use super::snapshot::{DATA, HEADER, header};
use crate::region::{HUGE_PAGE, Region};
use crate::{DiskFault, index, prefetch, reserve_memory, uncached};

const CHUNK: usize = HUGE_PAGE;
/// So many empty chunks are kept, since a page fault costs more than the copy that causes it.
const MOST_SPARE: usize = 8;
const CACHE_LINE: usize = 64;
/// The length of the snapshot that a frame stands for.
const OF_FRAME: u64 = (HEADER + FRAME) as u64;
/// The pages of so many frames are looked up together.
const GROUP: usize = 32;

struct Chunk {
    region: Region,
    /// How many of its bytes have been given memory.
    touched: usize,
}

impl Chunk {
    #[inline]
    fn write(&mut self, at: usize, bytes: &[u8]) -> Result<(), DiskFault> {
        let end = at + bytes.len();
        if end > self.touched {
            reserve_memory(end - self.touched)?;
            self.touched = end;
            if end == CHUNK {
                self.region.promote(0);
            }
        }
        uncached::start_copy(bytes, &mut self.region.bytes_mut()[at..end]);
        Ok(())
    }
}

/// Where a queue has a snapshot. Each range counts from the first of its kind that the queue had.
#[derive(Clone, Default)]
pub struct SnapshotPlace {
    bytes: Range<u64>,
    /// One frame, or none.
    frames: Range<u64>,
}

impl SnapshotPlace {
    /// The length of the snapshot.
    #[inline]
    pub fn length(&self) -> u64 {
        if self.frames.is_empty() { self.bytes.end - self.bytes.start } else { OF_FRAME }
    }
}

/// All its methods are to be given the same store.
#[derive(Default)]
pub struct SnapshotQueue {
    oldest_first: VecDeque<Chunk>,
    spare: Vec<Chunk>,
    /// The position of the oldest chunk's first byte.
    base: u64,
    /// How far beyond that the newest snapshot ends.
    end: usize,
    /// Oldest first, and the number of the oldest.
    frames: VecDeque<Frame>,
    first_frame: u64,
}

impl SnapshotQueue {
    /// Adds a copy of some blocks, and returns its place. It fails if that would be longer than
    /// `longest`, or if the host has no room.
    #[inline]
    pub fn push(
        &mut self,
        store: &mut BlockStore,
        blocks: &Range<u64>,
        longest: u64,
    ) -> Result<SnapshotPlace, DiskFault> {
        let start = aligned(self.end);
        let mut end = start;
        store.snapshot(blocks, |piece| {
            if (end - start + piece.len()) as u64 > longest {
                return Err(DiskFault);
            }
            self.write(end, piece).map(|()| end += piece.len())
        })?;
        if end > start {
            self.end = end;
            self.prefetch_header();
        }
        Ok(self.newest(end - start, 0))
    }

    /// As [`Self::push`], but it takes the blocks' frame from them if it can. Next they must be given
    /// all new data, or else [`Self::give_back`] must be called.
    #[inline]
    pub fn take(
        &mut self,
        store: &mut BlockStore,
        blocks: &Range<u64>,
        longest: u64,
    ) -> Result<SnapshotPlace, DiskFault> {
        match (longest >= OF_FRAME).then(|| store.move_on(blocks)).flatten() {
            Some(frame) => self.frames.push_back(frame),
            None => return self.push(store, blocks, longest),
        }
        let place = self.newest(0, 1);
        // In a full cache the oldest frames are written next, and the lookups of their pages can overlap.
        if index(place.frames.end).is_multiple_of(GROUP) {
            self.frames.iter().take(GROUP).for_each(|it| prefetch(&store.contents_of(it)[..1]));
        }
        Ok(place)
    }

    /// Returns any frame that the newest snapshot has taken from some blocks.
    pub fn give_back(
        &mut self,
        store: &mut BlockStore,
        blocks: &Range<u64>,
        place: &SnapshotPlace,
    ) {
        if let Some(frame) = self.frames.pop_back_if(|_| !place.frames.is_empty()) {
            store.move_back(blocks, frame);
        }
    }

    /// The place of so many of the last bytes and frames.
    #[inline]
    fn newest(&self, bytes: usize, frames: u64) -> SnapshotPlace {
        let (end, after) =
            (self.base + self.end as u64, self.first_frame + self.frames.len() as u64);
        SnapshotPlace { bytes: end - bytes as u64..end, frames: after - frames..after }
    }

    #[inline]
    fn write(&mut self, mut at: usize, mut bytes: &[u8]) -> Result<(), DiskFault> {
        while let Some(piece @ [_, ..]) = bytes.split_off(..bytes.len().min(CHUNK - at % CHUNK)) {
            while self.oldest_first.len() <= at / CHUNK {
                self.add_chunk()?;
            }
            self.oldest_first[at / CHUNK].write(at % CHUNK, piece)?;
            at += piece.len();
        }
        Ok(())
    }

    #[cold]
    fn add_chunk(&mut self) -> Result<(), DiskFault> {
        let fresh = || Region::anonymous(CHUNK).map(|region| Chunk { region, touched: 0 });
        self.oldest_first.push_back(self.spare.pop().map_or_else(fresh, Ok).or(Err(DiskFault))?);
        Ok(())
    }

    /// The next header is too short to go round the caches, so its line would hold up the data.
    #[inline]
    fn prefetch_header(&self) {
        let at = aligned(self.end);
        if let Some(chunk) = self.oldest_first.get(at / CHUNK) {
            prefetch(&chunk.region.bytes()[at % CHUNK..][..1]);
        }
    }

    /// The snapshot of some blocks, from a place that [`Self::retain`] has not dropped.
    pub fn get(
        &self,
        store: &BlockStore,
        blocks: &Range<u64>,
        SnapshotPlace { bytes, frames }: &SnapshotPlace,
    ) -> Cow<'_, [u8]> {
        if !frames.is_empty() {
            let frame = &self.frames[index(frames.start - self.first_frame)];
            return [&header(blocks, DATA), store.contents_of(frame)].concat().into();
        }
        let (mut at, end) = (index(bytes.start - self.base), index(bytes.end - self.base));
        let mut snapshot = Cow::default();
        while at < end {
            let rest = &self.oldest_first[at / CHUNK].region.bytes()[at % CHUNK..];
            let piece = &rest[..rest.len().min(end - at)];
            if at + piece.len() == end && <[u8]>::is_empty(&snapshot) {
                return piece.into();
            }
            snapshot.to_mut().extend_from_slice(piece);
            at += piece.len();
        }
        snapshot
    }

    /// Drops all snapshots but those from an oldest to a newest.
    #[inline]
    pub fn retain(&mut self, store: &mut BlockStore, ends: Option<[&SnapshotPlace; 2]>) {
        let first_frame = ends.map_or(u64::MAX, |[oldest, _]| oldest.frames.start);
        while let Some(frame) = self.frames.pop_front_if(|_| self.first_frame < first_frame) {
            store.add_spare(frame);
            self.first_frame += 1;
        }
        let places = ends.map_or(0..0, |[oldest, newest]| oldest.bytes.start..newest.bytes.end);
        if places.is_empty() {
            // Starting again keeps a cache that is often flushed on the same few pages.
            self.base = places.start;
        }
        while places.start - self.base >= CHUNK as u64 {
            self.remove_chunk(0);
            self.base += CHUNK as u64;
        }
        self.end = index(places.end - self.base);
        while self.oldest_first.len() > self.end / CHUNK + 1 {
            self.remove_chunk(self.oldest_first.len() - 1);
        }
    }

    #[cold]
    fn remove_chunk(&mut self, nth: usize) {
        let has_room = self.spare.len() < MOST_SPARE;
        self.spare.extend(self.oldest_first.remove(nth).filter(|_| has_room));
    }
}

/// The first offset from `at` on at which a snapshot's first data would start a cache line.
#[inline]
fn aligned(at: usize) -> usize {
    (at + HEADER).next_multiple_of(CACHE_LINE) - HEADER
}

#[cfg(test)]
mod tests;
