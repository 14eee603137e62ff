//! Undoing the write that a killed process left half done.
//!
//! Before blocks in an image change, their snapshot goes to a file of its own, and one store of its
//! length makes it count. Another such store ends that. docs/images.md gives the layout.

use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use crate::region::Region;
use crate::store::BlockStore;
use crate::{DiskFault, index};

/// Twice the largest transfer, which leaves room for its metadata.
pub const BYTES: usize = 64 << 20;
/// The record's length and its checksum. The record is the range of blocks, and their snapshot.
const HEADER: usize = 16;

pub struct Journal(pub(crate) Region);

fn checksum(record: &[u8]) -> [u8; 8] {
    u64::from(crc_fast::crc32_iscsi(record)).to_le_bytes()
}

impl Journal {
    fn set_length(&mut self, length: usize) -> Result<(), DiskFault> {
        compiler_fence(Ordering::SeqCst);
        self.0.bytes_mut().as_chunks_mut().0[0] = (length as u64).to_le_bytes();
        self.0.settle()
    }

    fn record(&mut self, store: &mut BlockStore, blocks: &Range<u64>) -> Result<(), DiskFault> {
        let ((header, room), mut length) = (self.0.bytes_mut().split_at_mut(HEADER), 0);
        let mut keep = |piece: &[u8]| {
            room.get_mut(length..length + piece.len()).ok_or(DiskFault)?.copy_from_slice(piece);
            length += piece.len();
            Ok(())
        };
        let kept = keep([blocks.start, blocks.end].map(u64::to_le_bytes).as_flattened())
            .and_then(|()| store.snapshot(blocks, keep));
        header[8..].copy_from_slice(&checksum(&room[..length]));
        self.0.settle().and(kept)?;
        self.set_length(length)
    }

    /// The blocks and their snapshot. A crash of the machine can leave only part of a record.
    fn unfinished(&self) -> Option<(Range<u64>, &[u8])> {
        let (header, room) = self.0.bytes().split_at(HEADER);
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
        journal.0.settle()?;
        self.journal = Some(Box::new(journal));
        Ok(())
    }

    /// Until [`Self::end_change`], a killed process leaves these blocks as they are now.
    ///
    /// Without room for that, the change goes ahead unprotected, since it may be what makes room.
    #[inline]
    pub fn begin_change(&mut self, blocks: &Range<u64>) {
        if self.journal.is_some() {
            self.record(blocks);
        }
    }

    fn record(&mut self, blocks: &Range<u64>) {
        if let Some(mut journal) = self.journal.take() {
            let _ = journal.record(self, blocks);
            self.journal = Some(journal);
        }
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
    use crate::{BlockStore, Geometry, Image};

    #[test]
    fn only_an_unfinished_change_is_undone_on_opening() {
        let directory = tempfile::tempdir().unwrap();
        let image = Image::lock(directory.path()).unwrap();
        let geometry = Geometry { blocks: 8, block_size: 4096, metadata_size: 8, annex: 0 };
        drop(image.create_store(1, geometry.bytes()).unwrap());
        let open = || {
            let region = image.open_store(1, geometry.bytes()).unwrap();
            let mut store = BlockStore::over(geometry, region);
            store.take_up(image.journal(1).unwrap()).unwrap();
            store
        };
        let mut store = open();
        store.begin_change(&(0..2));
        put(&mut store, 0..2, 1).unwrap();
        store.end_change();

        store = open();
        store.begin_change(&(1..4));
        put(&mut store, 1..3, 2).unwrap();

        assert_eq!(get(&mut open(), 0..4).unwrap(), [Some(1), Some(1), None, None]);
    }
}
