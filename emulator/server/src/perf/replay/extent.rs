//! From a request's bytes to the namespace's blocks.

use anyhow::{Context, Result, ensure};
use nvmelab_config::Size;

use crate::perf::tally::Operation;
use crate::perf::trace::Request;

/// The part of the namespace that a trace is replayed on.
#[derive(Clone, Copy)]
pub struct Area {
    /// A block has two to this power of bytes.
    pub shift: u32,
    /// How many blocks each of the trace's sources has.
    pub share: u64,
    pub wraps: bool,
}

/// The blocks of a request that are yet to be sent. They go on from the start of their share if
/// they reach its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    base: u64,
    at: u64,
    pub blocks: u64,
    pub is_unaligned: bool,
    pub is_wrapped: bool,
}

impl Area {
    /// A read or write covers every block that it touches, and a trim only its whole blocks.
    #[inline]
    pub fn extent(&self, request: &Request) -> Result<Extent> {
        let Request { operation, offset, length, source, .. } = *request;
        if length == 0 {
            return Ok(Extent::default());
        }
        let end = offset.checked_add(length).context("it ends past 2^64 bytes; correct it")?;
        let rest = (1 << self.shift) - 1;
        let (down, up) =
            (|at| at >> self.shift, |at| (at >> self.shift) + u64::from(at & rest > 0));
        let (first, last): (u64, u64) = if operation == Operation::Trim {
            (up(offset), down(end))
        } else {
            (down(offset), up(end))
        };
        let (blocks, is_wrapped) = (last.saturating_sub(first), last > self.share);
        let size = Size(self.share << self.shift);
        ensure!(
            !is_wrapped || self.wraps,
            "it ends at byte {end}, past the {size} that it has of the namespace; use a larger \
             namespace or --span, or add --wrap"
        );
        ensure!(
            blocks <= self.share,
            "it is longer than the {size} that it has; use a larger span"
        );
        Ok(Extent {
            base: source as u64 * self.share,
            at: if first < self.share { first } else { first % self.share },
            blocks,
            is_unaligned: (offset | length) & rest != 0,
            is_wrapped,
        })
    }

    /// Takes the next command's blocks off an extent, and returns the first and their number.
    #[inline]
    pub fn take(&self, extent: &mut Extent, most: u64) -> (u64, u64) {
        let (first, count) = (extent.at, extent.blocks.min(most).min(self.share - extent.at));
        extent.blocks -= count;
        extent.at = if first + count == self.share { 0 } else { first + count };
        (extent.base + first, count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perf::trace::Start;

    const AREA: Area = Area { shift: 12, share: 100, wraps: true };

    /// The commands of a request from the second source, if each can have 8 blocks.
    fn commands(operation: Operation, offset: u64, length: u64) -> Vec<(u64, u64)> {
        let request = Request { offset, length, ..Request::new(Start::At(0), operation, 1, 1) };
        let mut extent = AREA.extent(&request).unwrap();
        std::iter::from_fn(|| (extent.blocks > 0).then(|| AREA.take(&mut extent, 8))).collect()
    }

    #[test]
    fn an_unaligned_write_grows_and_an_unaligned_trim_shrinks() {
        assert_eq!(commands(Operation::Write, 4095, 4098), [(100, 3)]);
        assert_eq!(commands(Operation::Trim, 4095, 4098), [(101, 1)]);
        assert_eq!(commands(Operation::Trim, 512, 512), []);
    }

    #[test]
    fn a_request_is_split_at_the_largest_transfer_and_where_it_wraps() {
        assert_eq!(commands(Operation::Read, 390 << 12, 13 << 12), [(190, 8), (198, 2), (100, 3)]);
    }
}
