//! Undoing the write that a killed process left half done.
//!
//! Before blocks in an image change, their snapshot goes to a file of its own, and one store of its
//! length makes it count. Another such store ends that. A change that brings no data records what the
//! blocks are to become instead, which needs no room. docs/images.md gives the layout.

use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use crate::region::Region;
use crate::snapshot::{UNREADABLE, ZEROES, ZEROES_WITH_METADATA, header};
use crate::store::BlockStore;
use crate::{DiskFault, index};

/// Twice the largest transfer, which leaves room for its metadata.
pub const BYTES: usize = 64 << 20;
/// The record's length and its checksum. The record is the range of blocks, and their snapshot.
const HEADER: usize = 16;

pub struct Journal {
    pub(crate) region: Region,
    /// How many of its bytes the disk has given room to, as far as is known.
    used: usize,
}

/// What a change that brings no data makes of some blocks.
#[derive(Clone, Copy)]
pub enum Fill<'a> {
    Unwritten,
    Unreadable,
    /// With the metadata of all the blocks, or with none for zeroes.
    Zeroes(&'a [u8]),
}

type Keep<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), DiskFault>;

fn checksum(record: &[u8]) -> [u8; 8] {
    u64::from(crc_fast::crc32_iscsi(record)).to_le_bytes()
}

impl Journal {
    pub(crate) fn over(region: Region) -> Self {
        let used = region.next_extent(0).filter(|extent| extent.start == 0).map_or(0, |it| it.end);
        Self { region, used }
    }

    fn set_length(&mut self, length: usize) -> Result<(), DiskFault> {
        compiler_fence(Ordering::SeqCst);
        self.region.bytes_mut().as_chunks_mut().0[0] = (length as u64).to_le_bytes();
        self.region.settle()
    }

    fn record(
        &mut self,
        blocks: &Range<u64>,
        snapshot: impl FnOnce(Keep<'_>) -> Result<(), DiskFault>,
    ) -> Result<(), DiskFault> {
        let ((header, room), mut length) = (self.region.bytes_mut().split_at_mut(HEADER), 0);
        let mut keep = |piece: &[u8]| {
            room.get_mut(length..length + piece.len()).ok_or(DiskFault)?.copy_from_slice(piece);
            length += piece.len();
            Ok(())
        };
        let kept = keep([blocks.start, blocks.end].map(u64::to_le_bytes).as_flattened())
            .and_then(|()| snapshot(&mut keep));
        header[8..].copy_from_slice(&checksum(&room[..length]));
        if self.region.settle().and(kept).is_err() {
            // The record may have taken the last of the disk.
            self.region.release(self.used.max(HEADER)..BYTES);
            return Err(DiskFault);
        }
        self.used = self.used.max(HEADER + length);
        self.set_length(length)
    }

    /// The blocks and their snapshot. A crash of the machine can leave only part of a record.
    fn unfinished(&self) -> Option<(Range<u64>, &[u8])> {
        let (header, room) = self.region.bytes()[..if self.used > 0 { BYTES } else { 0 }]
            .split_at_checked(HEADER)?;
        let record = room.get(..index(u64::from_le_bytes(*header.first_chunk()?)))?;
        let (start, rest) = record.split_first_chunk()?;
        let (end, snapshot) = rest.split_first_chunk()?;
        (header[8..] == checksum(record))
            .then(|| (u64::from_le_bytes(*start)..u64::from_le_bytes(*end), snapshot))
    }
}

impl BlockStore {
    pub fn has_journal(&self) -> bool {
        self.journal.is_some()
    }

    /// Undoes the change that the journal shows to be unfinished, and uses it from then on.
    pub fn take_up(&mut self, mut journal: Journal) -> Result<(), DiskFault> {
        if let Some((blocks, snapshot)) = journal.unfinished() {
            if blocks.end <= self.geometry().blocks {
                self.restore(snapshot, blocks)?;
            }
            journal.set_length(0)?;
        }
        journal.region.settle()?;
        // With room for its first page, blocks can be zeroed on a disk that has filled since.
        journal.region.touch(0..1);
        let _ = journal.region.settle();
        self.journal = Some(Box::new(journal));
        Ok(())
    }

    /// Until [`Self::end_change`], a killed process leaves these blocks as they are now. If this
    /// fails, they must not be changed.
    #[inline]
    pub fn begin_change(&mut self, blocks: &Range<u64>) -> Result<(), DiskFault> {
        self.record(blocks, |store, keep| store.snapshot(blocks, keep))
    }

    /// Changes blocks so that a killed process leaves all of them changed, or none.
    pub fn fill(&mut self, blocks: Range<u64>, fill: Fill<'_>) -> Result<(), DiskFault> {
        self.record(&blocks, |_, keep| match fill {
            Fill::Unwritten => Ok(()),
            Fill::Unreadable => keep(&header(&blocks, UNREADABLE)),
            Fill::Zeroes([]) => keep(&header(&blocks, ZEROES)),
            Fill::Zeroes(metadata) => {
                keep(&header(&blocks, ZEROES_WITH_METADATA)).and_then(|()| keep(metadata))
            }
        })?;
        let outcome = match fill {
            Fill::Unwritten => self.deallocate(blocks),
            Fill::Unreadable => self.spoil(blocks),
            Fill::Zeroes(metadata) => self.write_zeroes(blocks, metadata),
        };
        self.end_change();
        outcome
    }

    #[inline]
    fn record(
        &mut self,
        blocks: &Range<u64>,
        snapshot: impl FnOnce(&mut Self, Keep<'_>) -> Result<(), DiskFault>,
    ) -> Result<(), DiskFault> {
        if self.region.is_in_memory() {
            return Ok(());
        }
        let mut journal = self.journal.take().ok_or(DiskFault)?;
        let outcome = journal.record(blocks, |keep| snapshot(self, keep));
        self.journal = Some(journal);
        outcome
    }

    #[inline]
    pub fn end_change(&mut self) {
        if let Some(journal) = &mut self.journal {
            // If the disk refuses this page, it refused the record too.
            let _ = journal.set_length(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::store::tests::{get, put};
    use crate::{BlockStore, DiskFault, Geometry, Image};

    #[test]
    fn only_an_unfinished_change_is_undone_on_opening() {
        let directory = tempfile::tempdir().unwrap();
        let image = Image::lock(directory.path(), false).unwrap();
        let geometry = Geometry { blocks: 8, block_size: 4096, metadata_size: 8, annex: 0 };
        drop(image.create_store(1, geometry.bytes()).unwrap());
        let open = || {
            let region = image.open_store(1, geometry.bytes()).unwrap();
            let mut store = BlockStore::over(geometry, region);
            store.take_up(image.journal(1).unwrap()).unwrap();
            store
        };
        let mut store = open();
        store.begin_change(&(0..2)).unwrap();
        put(&mut store, 0..2, 1).unwrap();
        store.end_change();

        store = open();
        store.begin_change(&(1..4)).unwrap();
        put(&mut store, 1..3, 2).unwrap();

        assert_eq!(get(&mut open(), 0..4).unwrap(), [Some(1), Some(1), None, None]);
    }

    #[test]
    fn a_change_is_refused_without_a_journal_or_without_room_in_it() {
        let directory = tempfile::tempdir().unwrap();
        let image = Image::lock(directory.path(), false).unwrap();
        let geometry = Geometry { blocks: 8, block_size: 4096, metadata_size: 0, annex: 0 };
        let mut store =
            BlockStore::over(geometry, image.create_store(1, geometry.bytes()).unwrap());
        put(&mut store, 0..8, 1).unwrap();
        assert_eq!(store.begin_change(&(0..1)), Err(DiskFault));

        store.take_up(image.journal(1).unwrap()).unwrap();
        image.journal_file(1).unwrap().set_len(8192).unwrap();

        assert_eq!(store.begin_change(&(0..2)), Err(DiskFault));
        assert_eq!(store.begin_change(&(0..1)), Ok(()));
        assert_eq!(store.fill(0..8, super::Fill::Zeroes(&[])), Ok(()), "zeroing needs one page");
    }
}
