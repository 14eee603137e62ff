//! Replacing a page of a store in memory without copying what it holds.
//!
//! A *page* is 4 KiB of the blocks' data, and a *frame* is 4 KiB of the region. Each page has one frame,
//! at first the one at its own offset. The region ends with spare frames. A write of one page can take
//! a spare, and leave the old frame to the write cache, after which that is a spare in its turn.
//! Longer writes move nothing, so that what was written in order can be read in order.

use std::io;
use std::ops::Range;

use super::{BlockStore, Blocks, Geometry};
use crate::region::Region;
use crate::space::Space;
use crate::{DiskFault, index, reserve_pages, uncached};

pub const FRAME: usize = 4096;

/// A frame that no page has.
pub struct Frame(u32);

pub struct Frames {
    /// For each page, the exclusive or of its number and its frame's, in 4 bytes.
    table: Region,
    /// The pages that have ever changed their frame.
    moved: Space,
    /// The spare frames that have memory, and those that have never been used.
    spare: Vec<Frame>,
    unused: Range<u32>,
}

#[inline]
fn pages_of(bytes: &Range<usize>) -> Range<u64> {
    (bytes.start / FRAME) as u64..bytes.end.div_ceil(FRAME) as u64
}

impl Frames {
    #[inline]
    fn frame_of(&self, page: usize) -> usize {
        page ^ u32::from_ne_bytes(self.table.bytes().as_chunks().0[page]) as usize
    }

    /// Gives a page a frame, and returns the one that it had.
    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "there are fewer pages than frames")]
    fn exchange(&mut self, page: usize, Frame(new): Frame) -> Frame {
        let (entry, page) = (&mut self.table.bytes_mut().as_chunks_mut().0[page], page as u32);
        Frame(page ^ u32::from_ne_bytes(std::mem::replace(entry, (page ^ new).to_ne_bytes())))
    }

    /// Where the start of some data is, for as far as it is certain to be in one piece.
    #[inline]
    fn first_piece(&self, data: Range<usize>) -> Range<usize> {
        if data.is_empty() {
            return data;
        }
        let (page, pages) = (data.start / FRAME, pages_of(&data));
        let (frame, later) = (self.frame_of(page), pages.start + 1..pages.end);
        let end = match frame == page && !later.is_empty() {
            true => self.moved.find(later, true).unwrap_or(pages.end),
            false => later.start,
        };
        let start = frame * FRAME + data.start % FRAME;
        start..start + (data.end.min(index(end) * FRAME) - data.start)
    }

    /// Where all of some data is, in its order.
    fn pieces(&self, mut data: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let piece = self.first_piece(data.clone());
            data.start += piece.len();
            (!piece.is_empty()).then_some(piece)
        })
    }
}

impl BlockStore {
    /// An empty store in memory, with spare frames for a write cache of so many bytes. It has none if
    /// a write of one page would have more to replace than that page.
    pub fn with_spare_frames(geometry: Geometry, cache: u64) -> io::Result<Self> {
        let first = geometry.bytes() / FRAME;
        let end = first + index(cache) / FRAME + 1;
        let suits = geometry.metadata_size == 0 && geometry.block_size <= FRAME;
        let (true, Ok(start), Ok(last)) = (suits, first.try_into(), end.try_into()) else {
            return Self::in_memory(geometry);
        };
        let pages = (index(geometry.blocks) * geometry.block_size).div_ceil(FRAME);
        let frames = Frames {
            table: Region::anonymous(pages * size_of::<u32>())?,
            moved: Space::new(pages as u64)?,
            spare: Vec::new(),
            unused: start..last,
        };
        let store = Self::over(geometry, Region::anonymous(end * FRAME)?);
        Ok(Self { frames: Some(Box::new(frames)), ..store })
    }

    /// The first of some blocks, for as far as their data is in one piece, and where that is.
    #[inline]
    pub(super) fn locate(&self, blocks: &Range<u64>) -> (Range<u64>, Range<usize>) {
        let data = self.places.of(blocks).data;
        let Some(frames) = &self.frames else { return (blocks.clone(), data) };
        let piece = frames.first_piece(data);
        let count = piece.len() >> self.geometry.block_size.trailing_zeros();
        (blocks.start..blocks.start + count as u64, piece)
    }

    #[inline]
    pub(super) fn is_scattered(&self, blocks: &Range<u64>) -> bool {
        self.locate(blocks).0.end < blocks.end
    }

    pub(super) fn has_moved(&self, blocks: &Range<u64>) -> bool {
        let pages = pages_of(&self.places.of(blocks).data);
        self.frames.as_ref().is_some_and(|frames| frames.moved.find(pages, true).is_some())
    }

    /// Whether these blocks are one page of a store that has spare frames.
    #[inline]
    pub fn can_move(&self, blocks: &Range<u64>) -> bool {
        let data = self.places.of(blocks).data;
        self.frames.is_some() && data.len() == FRAME && data.start.is_multiple_of(FRAME)
    }

    /// Gives some blocks a spare frame, if that is possible, and returns the one with their data. They
    /// hold anything at all until they are written, or [get it back](Self::move_back).
    #[inline]
    pub(super) fn move_on(&mut self, blocks: &Range<u64>) -> Option<Frame> {
        (self.can_move(blocks) && self.has_data_for(blocks)).then_some(())?;
        self.preserve(blocks).ok()?;
        let (page, frames) = (self.places.of(blocks).data.start / FRAME, self.frames.as_mut()?);
        if frames.frame_of(page) == page || frames.spare.is_empty() {
            reserve_pages(FRAME).ok()?;
            frames.moved.claim(page as u64..page as u64 + 1);
        }
        let new = frames.spare.pop().or_else(|| frames.unused.next().map(Frame))?;
        Some(frames.exchange(page, new))
    }

    pub(super) fn move_back(&mut self, blocks: &Range<u64>, old: Frame) {
        if let Some(frames) = &mut self.frames {
            let new = frames.exchange(self.places.of(blocks).data.start / FRAME, old);
            frames.spare.push(new);
        }
    }

    #[inline]
    pub(super) fn add_spare(&mut self, frame: Frame) {
        if let Some(frames) = &mut self.frames {
            frames.spare.push(frame);
        }
    }

    #[inline]
    pub(super) fn contents_of(&self, Frame(frame): &Frame) -> &[u8] {
        &self.region.bytes()[*frame as usize * FRAME..][..FRAME]
    }

    /// Has `fill` write the data of some blocks in one piece, and then takes it to their frames.
    #[cold]
    pub(super) fn scatter<E: From<DiskFault>>(
        &mut self,
        blocks: &Range<u64>,
        fill: impl FnOnce(Blocks<&mut [u8]>) -> Result<(), E>,
    ) -> Result<(), E> {
        let data = self.places.of(blocks).data;
        self.scratch.resize(self.scratch.len().max(data.len()), 0);
        fill(Blocks { data: &mut self.scratch[..data.len()], metadata: &mut [] })?;
        let mut done = 0;
        for piece in self.frames.iter().flat_map(|frames| frames.pieces(data.clone())) {
            let from = &self.scratch[done..][..piece.len()];
            uncached::start_copy(from, &mut self.region.bytes_mut()[piece]);
            done += from.len();
        }
        Ok(())
    }

    /// Calls `give_back` on the places of some blocks' data, which it is to return to the host.
    pub(super) fn give_back(
        &mut self,
        blocks: &Range<u64>,
        give_back: impl Fn(&mut Region, Range<usize>),
    ) {
        let data = self.places.of(blocks).data;
        let Some(frames) = self.frames.as_ref().filter(|_| self.has_moved(blocks)) else {
            return give_back(&mut self.region, data);
        };
        let mut pieces: Vec<_> = frames.pieces(data).collect();
        pieces.sort_unstable_by_key(|piece| piece.start);
        for adjacent in pieces.chunk_by(|one, next| one.end == next.start) {
            let place = adjacent[0].start..adjacent[adjacent.len() - 1].end;
            self.region.demote(place.clone());
            give_back(&mut self.region, place);
        }
    }
}
