//! Fixed-size blocks with their metadata, and which of them are written or unreadable.

mod atomic;
mod frames;
mod marks;
mod queue;
mod raw;
mod shared;
mod snapshot;
mod undo;

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

pub use self::atomic::Fill;
use self::frames::{FRAME, Frames};
pub use self::queue::{SnapshotPlace, SnapshotQueue};
pub use self::shared::SharedBlocks;
use self::undo::Replaced;
use crate::bitmap::Bitmap;
use crate::headroom::reserve_pages;
use crate::holes::{Holes, ZEROES};
use crate::journal::Journal;
use crate::region::{HUGE_PAGE, Region};
use crate::syncer::Job;
use crate::{DiskFault, index, prefetch};

/// The least that can be given back to the host.
const PAGE: u64 = 4096;
/// The most memory that is kept for recycled blocks, in bytes, beyond the last range of them.
const RECYCLED: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub blocks: u64,
    /// A power of two, at most 64 KiB.
    pub block_size: usize,
    pub metadata_size: usize,
    /// Bytes that the store keeps for its owner, beside the blocks.
    pub annex: usize,
}

impl Geometry {
    /// Where the metadata, the two bitmaps and the annex start, and where the store ends.
    fn offsets(self) -> [usize; 5] {
        let (blocks, bitmap) = (index(self.blocks), Bitmap::bytes_for(self.blocks));
        let (data, metadata) = (blocks * self.block_size, blocks * self.metadata_size);
        Region::sections([data, metadata, bitmap, bitmap, self.annex])
    }

    pub fn bytes(self) -> usize {
        self.offsets()[4]
    }
}

/// Something that is true of some blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Written,
    Unreadable,
}

/// Neighbouring blocks: all their data, and all their metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocks<Bytes> {
    pub data: Bytes,
    pub metadata: Bytes,
}

impl Blocks<&mut [u8]> {
    pub fn view(&self) -> Blocks<&[u8]> {
        Blocks { data: self.data, metadata: self.metadata }
    }

    /// Copies the same number of blocks, of the same sizes.
    pub fn copy_from(&mut self, other: Blocks<&[u8]>) {
        self.data.copy_from_slice(other.data);
        self.metadata.copy_from_slice(other.metadata);
    }
}

/// Where blocks are in a store's region, unless their data has moved to other [`Frames`].
#[derive(Clone, Copy)]
struct Places {
    sizes: Blocks<usize>,
    metadata_offset: usize,
}

impl Places {
    #[inline]
    pub fn of(&self, blocks: &Range<u64>) -> Blocks<Range<usize>> {
        let scaled =
            |base, size| base + index(blocks.start) * size..base + index(blocks.end) * size;
        Blocks {
            data: scaled(0, self.sizes.data),
            metadata: scaled(self.metadata_offset, self.sizes.metadata),
        }
    }
}

/// Methods panic on blocks outside the store, so callers check ranges first.
pub struct BlockStore {
    geometry: Geometry,
    places: Places,
    annex_offset: usize,
    region: Region,
    written: Bitmap,
    unreadable: Bitmap,
    holes: Holes,
    frames: Option<Box<Frames>>,
    /// Working memory for the metadata of holes, and for data on its way to scattered frames.
    scratch: Vec<u8>,
    /// Deallocated ranges whose memory has been kept, oldest first, and their sum in blocks.
    recycled: (VecDeque<Range<u64>>, u64),
    journal: Option<Box<Journal>>,
    /// One for each checkpoint, oldest first.
    replaced: Vec<Replaced>,
}

impl BlockStore {
    pub fn in_memory(geometry: Geometry) -> io::Result<Self> {
        Ok(Self::over(geometry, Region::anonymous(geometry.bytes())?))
    }

    /// Takes up the blocks in a region of [`Geometry::bytes`], without changing it.
    pub fn over(geometry: Geometry, region: Region) -> Self {
        let [metadata_offset, written, unreadable, annex_offset, _] = geometry.offsets();
        let [written, unreadable] =
            [written, unreadable].map(|at| Bitmap::open(&region, at, geometry.blocks));
        let (recycled, journal, scratch) = Default::default();
        let sizes = Blocks { data: geometry.block_size, metadata: geometry.metadata_size };
        Self {
            geometry,
            places: Places { sizes, metadata_offset },
            annex_offset,
            holes: Holes::new(geometry.blocks, geometry.block_size, &region),
            frames: None,
            scratch,
            region,
            written,
            unreadable,
            recycled,
            journal,
            replaced: Vec::new(),
        }
    }

    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// Lets `visit` read the annex, which starts as zeroes.
    #[inline]
    pub fn with_annex<T>(&mut self, visit: impl FnOnce(&[u8]) -> T) -> Result<T, DiskFault> {
        let result = visit(&self.region.bytes()[self.annex_offset..][..self.geometry.annex]);
        self.region.settle().map(|()| result)
    }

    /// Copies the start of the annex, which takes no room where it is still zero.
    pub fn read_annex(&self, into: &mut [u8]) -> Result<(), DiskFault> {
        self.region.copy_out(self.annex_offset, into)
    }

    #[inline]
    fn bitmap(&self, mark: Mark) -> &Bitmap {
        if mark == Mark::Written { &self.written } else { &self.unreadable }
    }

    #[inline]
    pub fn count(&self, mark: Mark) -> u64 {
        self.bitmap(mark).count()
    }

    /// The first of `blocks` that has the mark, or that lacks it.
    #[inline]
    pub fn find(&self, blocks: Range<u64>, mark: Mark, present: bool) -> Option<u64> {
        self.bitmap(mark).find(&self.region, blocks, present)
    }

    /// The first stretch of `blocks` that has the mark throughout.
    pub fn stretch(&self, blocks: Range<u64>, mark: Mark) -> Option<Range<u64>> {
        let start = self.find(blocks.clone(), mark, true)?;
        Some(start..self.find(start..blocks.end, mark, false).unwrap_or(blocks.end))
    }

    /// Whether all of `blocks` are written and readable, and none is a hole. Their data has its pages.
    #[inline]
    pub fn has_data_for(&self, blocks: &Range<u64>) -> bool {
        self.find(blocks.clone(), Mark::Written, false).is_none()
            && self.find(blocks.clone(), Mark::Unreadable, true).is_none()
            && !self.holes.may_be_in(blocks)
    }

    /// Whether [`Self::start_sync`] does anything.
    #[inline]
    pub fn is_synced(&self) -> bool {
        self.region.syncer().is_some()
    }

    /// Recovers from a fault that a thread has met through [`crate::SharedBlocks`].
    pub fn recover(&mut self) {
        let _ = self.region.settle();
    }

    /// Where some blocks' data is, or its start, only to prefetch it: [`Self::read`] alone recovers
    /// from faults.
    #[inline]
    pub fn place_of(&self, blocks: &Range<u64>) -> &[u8] {
        &self.region.bytes()[self.locate(blocks).1]
    }

    /// Shows `visit` all of `blocks` in order, in runs: a run's contents, or None if it is unwritten.
    #[inline]
    pub fn read<E: From<DiskFault>>(
        &mut self,
        mut blocks: Range<u64>,
        mut visit: impl FnMut(Range<u64>, Option<Blocks<&[u8]>>) -> Result<(), E>,
    ) -> Result<(), E> {
        while !blocks.is_empty() {
            let (part, place) = self.locate(&blocks);
            let (end, written) = match self.find(part.clone(), Mark::Written, false) {
                Some(hole) if hole == blocks.start => {
                    (self.find(part.clone(), Mark::Written, true), false)
                }
                hole => (hole, true),
            };
            // A fault can change the bitmap under us, so progress is made certain.
            let mut run = blocks.start..end.unwrap_or(part.end).max(blocks.start + 1);
            if written && self.holes.may_be_in(&run) {
                match self.holes.first_in(&self.region, run.clone()) {
                    Some(hole) if hole.start == run.start => {
                        blocks.start = hole.end;
                        if let Err(error) = self.read_hole(hole, &mut visit) {
                            return self.fail(error);
                        }
                        continue;
                    }
                    hole => run.end = hole.map_or(run.end, |hole| hole.start),
                }
            }
            let (Blocks { data, metadata }, bytes) = (self.places.of(&run), self.region.bytes());
            let data = place.start..place.start + data.len();
            blocks.start = run.end;
            if written && run.end == part.end && !blocks.is_empty() {
                // The processor cannot guess where the next piece is.
                let next = self.place_of(&blocks);
                prefetch(&next[..next.len().min(FRAME)]);
            }
            let contents =
                written.then(|| Blocks { data: &bytes[data], metadata: &bytes[metadata] });
            if let Err(error) = visit(run, contents) {
                return self.fail(error);
            }
        }
        Ok(self.region.settle()?)
    }

    /// A fault of the disk comes before an error that it may have caused.
    #[cold]
    fn fail<E: From<DiskFault>>(&mut self, error: E) -> Result<(), E> {
        self.region.settle()?;
        Err(error)
    }

    fn read_hole<E: From<DiskFault>>(
        &mut self,
        hole: Range<u64>,
        visit: &mut impl FnMut(Range<u64>, Option<Blocks<&[u8]>>) -> Result<(), E>,
    ) -> Result<(), E> {
        let most = ZEROES.len() / self.geometry.block_size;
        for start in hole.clone().step_by(most) {
            let run = start..hole.end.min(start + most as u64);
            let Blocks { data, metadata } = self.places.of(&run);
            self.scratch.resize(metadata.len(), 0);
            self.region.copy_out(metadata.start, &mut self.scratch)?;
            visit(run, Some(Blocks { data: &ZEROES[..data.len()], metadata: &self.scratch }))?;
        }
        Ok(())
    }

    /// Fails if the host cannot spare so much memory, even with that of recycled blocks.
    #[inline]
    fn reserve_pages(&mut self, bytes: usize) -> Result<(), DiskFault> {
        reserve_pages(bytes)
            .or_else(|_| self.release_recycled(0).and_then(|()| reserve_pages(bytes)))
    }

    /// Lets `fill` write straight into `blocks`, which count as written if it succeeds.
    /// If the host has no room, they keep their old contents.
    #[inline]
    pub fn write<E: From<DiskFault>>(
        &mut self,
        blocks: Range<u64>,
        fill: impl FnOnce(Blocks<&mut [u8]>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.preserve(&blocks)?;
        let Blocks { data, metadata } = self.places.of(&blocks);
        if self.region.takes_memory()
            && (self.find(blocks.clone(), Mark::Written, false).is_some()
                || self.holes.may_be_in(&blocks))
        {
            self.reserve_pages(data.len() + metadata.len())?;
        }
        if !self.region.is_in_memory() && self.find(blocks.clone(), Mark::Written, true).is_some() {
            self.region.touch(data.clone());
            self.region.touch(metadata.clone());
            self.region.settle().inspect_err(|_| self.release_unwritten(&blocks))?;
        }
        let (_, place) = self.locate(&blocks);
        let outcome = if place.len() < data.len() {
            self.scatter(&blocks, fill)
        } else if metadata.is_empty() {
            fill(Blocks { data: &mut self.region.bytes_mut()[place], metadata: &mut [] })
        } else {
            let (front, back) = self.region.bytes_mut().split_at_mut(metadata.start);
            fill(Blocks { data: &mut front[place], metadata: &mut back[..metadata.len()] })
        };
        self.region.settle().inspect_err(|_| self.release_unwritten(&blocks))?;
        outcome?;
        self.note_written(blocks).map_err(E::from)
    }

    /// Makes blocks written and readable, once their contents are in place.
    #[inline]
    fn note_written(&mut self, blocks: Range<u64>) -> Result<(), DiskFault> {
        let had_holes = self.holes.may_be_in(&blocks);
        if had_holes {
            self.holes.note(blocks.clone(), false);
        }
        let changed =
            self.mark(&blocks, true, false).inspect_err(|_| self.release_unwritten(&blocks))?;
        if (changed || had_holes) && self.region.is_in_memory() {
            self.promote_full_pages(blocks);
        }
        Ok(())
    }

    /// Writes zeroes, which take no room, with the metadata of all the blocks or with none for zeroes.
    fn write_zeroes(&mut self, blocks: Range<u64>, new_metadata: &[u8]) -> Result<(), DiskFault> {
        self.preserve(&blocks)?;
        // Zeroing blocks that are written may be what frees some memory.
        if self.region.takes_memory() && self.find(blocks.clone(), Mark::Written, true).is_none() {
            self.reserve_pages(new_metadata.len())?;
        }
        // Unwritten meanwhile, so that an interruption leaves no block half cleared.
        self.mark(&blocks, false, false)?;
        let metadata = self.places.of(&blocks).metadata;
        self.give_back(&blocks, Region::zero);
        if new_metadata.is_empty() {
            self.region.clear(metadata);
        } else {
            self.region.bytes_mut()[metadata].copy_from_slice(new_metadata);
        }
        self.region.settle()?;
        self.holes.note(blocks.clone(), true);
        self.mark(&blocks, true, false).map(drop)
    }

    /// Makes blocks unreadable until they are written or deallocated.
    pub fn spoil(&mut self, blocks: Range<u64>) -> Result<(), DiskFault> {
        self.preserve(&blocks)?;
        self.mark(&blocks, true, true).map(drop)
    }

    /// Makes blocks unwritten, and gives their space back to the host.
    pub fn deallocate(&mut self, blocks: Range<u64>) -> Result<(), DiskFault> {
        self.preserve(&blocks)?;
        let changed = self.mark(&blocks, false, false)?;
        // Finding scattered frames takes too long to do it again for nothing.
        if changed || !self.has_moved(&blocks) { self.release(blocks) } else { Ok(()) }
    }

    /// Gives back the space of some unwritten blocks.
    fn release(&mut self, blocks: Range<u64>) -> Result<(), DiskFault> {
        let unused = self.unused_around(blocks);
        // A bitmap that cannot be read says nothing of which blocks are in use.
        self.region.settle()?;
        let Blocks { data, metadata } = self.places.of(&unused);
        if self.region.is_raw_file() {
            // No mark is kept with such a file, so only zeroes can say that a block is unwritten.
            self.region.clear(data);
            return self.region.settle();
        }
        self.give_back(&unused, |region, place| _ = region.release(place));
        self.region.release(metadata);
        Ok(())
    }

    /// Some unwritten blocks, with the rest of the pages at their ends where that is unwritten too.
    pub fn unused_around(&self, blocks: Range<u64>) -> Range<u64> {
        let sharing = (PAGE / self.geometry.block_size as u64).max(1);
        let (start, end) = (
            blocks.start / sharing * sharing,
            blocks.end.next_multiple_of(sharing).min(self.geometry.blocks),
        );
        let unused = |part| self.find(part, Mark::Written, true).is_none();
        let start = if unused(start..blocks.start) { start } else { blocks.start };
        start..if unused(blocks.end..end) { end } else { blocks.end }
    }

    /// Deallocates blocks that are likely to be written again soon. Their memory is kept for a
    /// while, since a page fault costs more than the write that causes it.
    pub fn recycle(&mut self, blocks: Range<u64>) -> Result<(), DiskFault> {
        if !self.region.is_in_memory() {
            return self.deallocate(blocks);
        }
        self.preserve(&blocks)?;
        // These blocks are still written, so an older entry for them keeps their memory.
        self.release_recycled(RECYCLED)?;
        self.mark(&blocks, false, false)?;
        self.recycled.1 += blocks.end - blocks.start;
        self.recycled.0.push_back(blocks);
        Ok(())
    }

    /// Gives back the memory of the oldest recycled blocks, until at most so many bytes are kept.
    fn release_recycled(&mut self, kept: u64) -> Result<(), DiskFault> {
        while self.recycled.1 * self.geometry.block_size as u64 > kept
            && let Some(old) = self.recycled.0.pop_front()
        {
            self.recycled.1 -= old.end - old.start;
            if self.find(old.clone(), Mark::Written, true).is_none() {
                self.release(old)?;
            }
        }
        Ok(())
    }

    /// Has the syncer, if there is one, bring all that has been written to the host's disk.
    #[inline]
    pub fn start_sync(&self) {
        if let Some(syncer) = self.region.syncer() {
            // An old record on the disk would undo what is synced here.
            let journal = self.journal.iter().flat_map(|journal| journal.region.files());
            syncer.submit(Job {
                first: journal.chain(self.region.files()).collect(),
                ..Default::default()
            });
        }
    }

    /// Sets both marks, and returns whether the written one changed anywhere.
    #[inline]
    fn mark(
        &mut self,
        blocks: &Range<u64>,
        written: bool,
        unreadable: bool,
    ) -> Result<bool, DiskFault> {
        // In this order, an interruption never shows the stale contents of a spoilt block.
        if unreadable {
            self.unreadable.fill(&mut self.region, blocks.clone(), true);
        }
        let changed = self.written.fill(&mut self.region, blocks.clone(), written);
        if !unreadable {
            self.unreadable.fill(&mut self.region, blocks.clone(), false);
        }
        self.region.settle().inspect_err(|_| self.recount(blocks))?;
        Ok(changed)
    }

    /// Gives back the space that a failed write has taken.
    #[cold]
    fn release_unwritten(&mut self, blocks: &Range<u64>) {
        let mut from = blocks.start;
        while let Some(start) = self.find(from..blocks.end, Mark::Written, false) {
            from = self.find(start + 1..blocks.end, Mark::Written, true).unwrap_or(blocks.end);
            let _ = self.release(start..from);
        }
    }

    #[cold]
    fn recount(&mut self, blocks: &Range<u64>) {
        self.written.recount(&self.region, blocks.clone());
        self.unreadable.recount(&self.region, blocks.clone());
        // A page that cannot even be read was never written, and zero is its right count.
        let _ = self.region.settle();
    }

    /// Random access is much faster on huge pages, and a full one wastes no memory.
    #[cold]
    fn promote_full_pages(&mut self, blocks: Range<u64>) {
        let per_page = (HUGE_PAGE / self.geometry.block_size) as u64;
        for page in blocks.start / per_page..blocks.end.div_ceil(per_page) {
            let blocks = page * per_page..(page + 1) * per_page;
            if blocks.end <= self.geometry.blocks
                && self.find(blocks.clone(), Mark::Written, false).is_none()
                && !self.holes.may_be_in(&blocks)
                && !self.has_moved(&blocks)
            {
                self.region.promote(index(page));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Image;

    pub fn put(store: &mut BlockStore, blocks: Range<u64>, byte: u8) -> Result<(), DiskFault> {
        store.write(blocks, |place| {
            place.data.fill(byte);
            place.metadata.fill(byte);
            Ok(())
        })
    }

    /// For each block, the byte that fills it and its metadata, or None if it is unwritten.
    pub fn get(store: &mut BlockStore, blocks: Range<u64>) -> Result<Vec<Option<u8>>, DiskFault> {
        let (mut found, geometry) = (Vec::new(), store.geometry);
        store.read(blocks, |run, contents| {
            found.extend((0..run.count()).map(|nth| {
                let Blocks { data, metadata } = contents?;
                let data = &data[nth * geometry.block_size..][..geometry.block_size];
                let metadata = &metadata[nth * geometry.metadata_size..][..geometry.metadata_size];
                assert!(data.iter().chain(metadata).all(|byte| *byte == data[0]));
                Some(data[0])
            }));
            Ok(())
        })?;
        Ok(found)
    }

    #[test]
    fn agrees_with_a_vector_far_into_a_large_store() {
        const BASE: u64 = (1 << 32) - 150;
        let mut random = fastrand::Rng::with_seed(1);
        let geometry =
            Geometry { blocks: BASE + 301, block_size: 512, metadata_size: 64, annex: 0 };
        let (mut store, mut model) = (BlockStore::in_memory(geometry).unwrap(), [None; 301]);
        for _ in 0..300 {
            let start = random.u64(..301);
            let end = random.u64(start + 1..=301.min(start + 90));
            let (blocks, byte) = (BASE + start..BASE + end, random.u8(1..));
            let (outcome, expected) = match random.u8(..3) {
                0 => (put(&mut store, blocks, byte), Some(byte)),
                1 => (store.write_zeroes(blocks, &[]), Some(0)),
                _ => (store.deallocate(blocks), None),
            };
            model[index(start)..index(end)].fill(expected);
            assert_eq!(outcome.and_then(|()| get(&mut store, BASE..BASE + 301)).unwrap(), model);
            assert_eq!(store.count(Mark::Written), model.iter().flatten().count() as u64);
        }
    }

    #[test]
    fn contents_survive_the_move_to_a_huge_page() {
        let mut store = BlockStore::in_memory(Geometry {
            blocks: 1025,
            block_size: 4096,
            metadata_size: 0,
            annex: 0,
        })
        .unwrap();
        put(&mut store, 0..1025, 9).unwrap();
        assert_eq!(get(&mut store, 0..1025).unwrap(), [Some(9); 1025]);
    }

    #[test]
    fn a_store_across_two_files_opens_with_its_marks() {
        let directory = tempfile::tempdir().unwrap();
        let image = Image::lock(directory.path(), false).unwrap();
        let geometry =
            Geometry { blocks: (1 << 31) + 10, block_size: 4096, metadata_size: 8, annex: 0 };
        let seam = 1 << 31;
        let mut store =
            BlockStore::over(geometry, image.create_store(1, geometry.bytes()).unwrap());
        put(&mut store, seam - 1..seam + 1, 5).unwrap();
        store.spoil(7..9).unwrap();
        drop(store);

        let mut store = BlockStore::over(geometry, image.open_store(1, geometry.bytes()).unwrap());

        assert_eq!(get(&mut store, seam - 2..seam + 2).unwrap(), [None, Some(5), Some(5), None]);
        assert_eq!(store.stretch(0..seam, Mark::Unreadable), Some(7..9));
        assert_eq!(store.count(Mark::Written), 4);
    }

    #[test]
    fn a_page_that_the_disk_refuses_is_an_error_and_the_store_carries_on() {
        let directory = tempfile::tempdir().unwrap();
        let image = Image::lock(directory.path(), false).unwrap();
        let geometry = Geometry { blocks: 1024, block_size: 4096, metadata_size: 0, annex: 0 };
        let mut store =
            BlockStore::over(geometry, image.create_store(1, geometry.bytes()).unwrap());
        let file =
            std::fs::File::options().write(true).open(directory.path().join("store-1.0")).unwrap();

        file.set_len(8192).unwrap();
        assert_eq!(put(&mut store, 2..4, 1), Err(DiskFault), "the data has no room");
        assert_eq!(put(&mut store, 0..1, 1), Err(DiskFault), "the bitmap has no room");
        assert_eq!(store.count(Mark::Written), 0);

        file.set_len(geometry.bytes() as u64).unwrap();
        put(&mut store, 2..3, 2).unwrap();
        assert_eq!(
            get(
                &mut BlockStore::over(geometry, image.open_store(1, geometry.bytes()).unwrap()),
                0..4
            )
            .unwrap(),
            [None, None, Some(2), None]
        );
    }

    #[test]
    fn a_failed_write_leaves_a_hole() {
        let mut store = BlockStore::in_memory(Geometry {
            blocks: 8,
            block_size: 512,
            metadata_size: 0,
            annex: 0,
        })
        .unwrap();
        assert_eq!(store.write(0..1, |_| Err(DiskFault)), Err(DiskFault));
        assert_eq!(get(&mut store, 0..1).unwrap(), [None]);
    }
}
