//! Undoing the write that a killed process left half done.
//!
//! Before blocks in an image change, their snapshot goes to a file of its own, and one store of its
//! length makes it count. Another such store ends that. A change that brings no data records what the
//! blocks are to become instead, which needs no room. docs/reference/images.md gives the layout.

use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use crate::region::Region;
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

/// Takes the next piece of a snapshot, and may refuse it for lack of room.
pub type Keep<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), DiskFault>;

fn checksum(record: &[u8]) -> [u8; 8] {
    u64::from(crc_fast::crc32_iscsi(record)).to_le_bytes()
}

impl Journal {
    pub(crate) fn over(region: Region) -> Self {
        let used = region.next_extent(0).filter(|extent| extent.start == 0).map_or(0, |it| it.end);
        Self { region, used }
    }

    pub(crate) fn set_length(&mut self, length: usize) -> Result<(), DiskFault> {
        compiler_fence(Ordering::SeqCst);
        self.region.bytes_mut().as_chunks_mut().0[0] = (length as u64).to_le_bytes();
        self.region.settle()
    }

    pub(crate) fn record(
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
