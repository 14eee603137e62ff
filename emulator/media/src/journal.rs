//! Completing or undoing the write that a killed process left half done.
//!
//! Before blocks in an image change, a snapshot goes to a file of its own, and one store of its length
//! makes it count. Another such store ends that. Opening the image restores a snapshot that counts, so
//! it may be of the blocks as they were or as they are to become. docs/reference/images.md gives the layout.

use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use crate::region::Region;
use crate::{DiskFault, index};

/// Twice the largest transfer, which leaves room for its metadata.
pub const BYTES: usize = 64 << 20;
/// The record's length and its checksum. The record is the range of blocks, and their snapshot.
const HEADER: usize = 16;
const RANGE: usize = 16;

pub struct Journal {
    pub(crate) region: Region,
    /// How many of its bytes the disk has given room to, as far as is known.
    used: usize,
}

/// Takes the next piece of a snapshot, and may refuse it for lack of room.
pub type Keep<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), DiskFault>;

fn checksum(record: &[u8]) -> [u8; 8] {
    u64::from(crc_fast::crc32_iscsi(record)).to_le_bytes()
}

fn range_of(blocks: &Range<u64>) -> [u8; RANGE] {
    zerocopy::transmute!([blocks.start, blocks.end].map(u64::to_le_bytes))
}

impl Journal {
    pub(crate) fn over(region: Region) -> Self {
        let used = region.next_extent(0).filter(|extent| extent.start == 0).map_or(0, |it| it.end);
        Self { region, used }
    }

    #[inline]
    pub(crate) fn set_length(&mut self, length: usize) -> Result<(), DiskFault> {
        compiler_fence(Ordering::SeqCst);
        self.region.bytes_mut().as_chunks_mut().0[0] = (length as u64).to_le_bytes();
        self.region.settle()
    }

    /// Makes a record of a snapshot that comes in pieces.
    pub(crate) fn record(
        &mut self,
        blocks: &Range<u64>,
        snapshot: impl FnOnce(Keep<'_>) -> Result<(), DiskFault>,
    ) -> Result<(), DiskFault> {
        let (room, mut length) = (&mut self.region.bytes_mut()[HEADER + RANGE..], 0);
        let kept = snapshot(&mut |piece: &[u8]| {
            room.get_mut(length..length + piece.len()).ok_or(DiskFault)?.copy_from_slice(piece);
            length += piece.len();
            Ok(())
        });
        self.commit(blocks, length, kept)
    }

    /// Makes a record of the snapshot of so many bytes that `fill` writes, and returns the snapshot.
    #[inline]
    pub(crate) fn record_in_place<E: From<DiskFault>>(
        &mut self,
        blocks: &Range<u64>,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<&[u8], E> {
        let place = HEADER + RANGE..HEADER + RANGE + length;
        let filled = fill(self.region.bytes_mut().get_mut(place.clone()).ok_or(DiskFault)?);
        self.commit(blocks, length, filled)?;
        Ok(&self.region.bytes()[place])
    }

    /// Makes the snapshot of so many bytes count, unless its writing has failed.
    #[inline]
    fn commit<E: From<DiskFault>>(
        &mut self,
        blocks: &Range<u64>,
        length: usize,
        written: Result<(), E>,
    ) -> Result<(), E> {
        let (header, room) = self.region.bytes_mut().split_at_mut(HEADER);
        let record = &mut room[..RANGE + length];
        if written.is_ok() {
            record[..RANGE].copy_from_slice(&range_of(blocks));
            header[8..].copy_from_slice(&checksum(record));
        }
        if let Err(error) = self.region.settle().map_err(E::from).and(written) {
            // The record may have taken the last of the disk.
            self.region.release(self.used.max(HEADER)..BYTES);
            return Err(error);
        }
        self.used = self.used.max(HEADER + RANGE + length);
        Ok(self.set_length(RANGE + length)?)
    }

    /// The blocks and their snapshot. A crash of the machine can leave only part of a record.
    pub(crate) fn unfinished(&self) -> Option<(Range<u64>, &[u8])> {
        let (header, room) = self.region.bytes()[..if self.used > 0 { BYTES } else { 0 }]
            .split_at_checked(HEADER)?;
        let record = room.get(..index(u64::from_le_bytes(*header.first_chunk()?)))?;
        let (start, rest) = record.split_first_chunk()?;
        let (end, snapshot) = rest.split_first_chunk()?;
        (header[8..] == checksum(record))
            .then(|| (u64::from_le_bytes(*start)..u64::from_le_bytes(*end), snapshot))
    }
}
