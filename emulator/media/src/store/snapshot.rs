//! What some blocks held, as bytes from which they can be put back.
//!
//! Each stretch of written blocks is a [`Header`], followed by its data and then its metadata, as far
//! as its kind has them. Blocks that no stretch covers were unwritten.

use std::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{BlockStore, Blocks, Mark};
use crate::{DiskFault, index};

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    start: u64,
    end: u64,
    kind: u64,
}

pub const HEADER: usize = size_of::<Header>();

/// A longer stretch that becomes unwritten gives its memory back at once.
const MOST_RECYCLED: u64 = 256;

/// The kinds of stretch.
pub const DATA: u64 = 0;
pub const UNREADABLE: u64 = 1;
pub const ZEROES_WITH_METADATA: u64 = 2;
pub const ZEROES: u64 = 3;

/// The header of a stretch.
pub fn header(run: &Range<u64>, kind: u64) -> [u8; HEADER] {
    zerocopy::transmute!(Header { start: run.start, end: run.end, kind })
}

#[inline]
fn is_zero(bytes: &[u8]) -> bool {
    bytes.first().is_none_or(|byte| *byte == 0)
        && bytes.chunks(4096).all(|piece| *piece == crate::ZEROES[..piece.len()])
}

#[inline]
fn keep_stretch(
    run: &Range<u64>,
    Blocks { data, metadata }: Blocks<&[u8]>,
    keep: &mut impl FnMut(&[u8]) -> Result<(), DiskFault>,
) -> Result<(), DiskFault> {
    let (kind, pieces): (_, &[_]) = match is_zero(data) {
        false => (DATA, &[data, metadata]),
        true if is_zero(metadata) => (ZEROES, &[]),
        true => (ZEROES_WITH_METADATA, &[metadata]),
    };
    keep(&header(run, kind))?;
    pieces.iter().try_for_each(|piece| keep(piece))
}

impl BlockStore {
    /// Gives `keep` a snapshot of some blocks, in pieces. It may refuse one, for lack of room.
    #[inline]
    pub fn snapshot(
        &mut self,
        blocks: &Range<u64>,
        mut keep: impl FnMut(&[u8]) -> Result<(), DiskFault>,
    ) -> Result<(), DiskFault> {
        if !blocks.is_empty() && self.has_data_for(blocks) && !self.is_scattered(blocks) {
            let metadata = &self.region.bytes()[self.places.of(blocks).metadata];
            let contents = Blocks { data: self.place_of(blocks), metadata };
            let outcome = keep_stretch(blocks, contents, &mut keep);
            return self.region.settle().and(outcome);
        }
        let mut from = blocks.start;
        while let Some(written) = self.stretch(from..blocks.end, Mark::Written) {
            let (run, unreadable) = match self.stretch(written.clone(), Mark::Unreadable) {
                Some(spoilt) if spoilt.start == written.start => (spoilt, true),
                spoilt => (written.start..spoilt.map_or(written.end, |run| run.start), false),
            };
            from = run.end.max(from + 1);
            if unreadable {
                keep(&header(&run, UNREADABLE))?;
                continue;
            }
            self.read(run, |run, it| keep_stretch(&run, it.ok_or(DiskFault)?, &mut keep))?;
        }
        Ok(())
    }

    /// Puts back some of the blocks of a snapshot.
    pub fn restore(&mut self, mut snapshot: &[u8], mut part: Range<u64>) -> Result<(), DiskFault> {
        let geometry = self.geometry();
        while let Ok((Header { start, end, kind }, rest)) = Header::read_from_prefix(snapshot)
            && start < part.end
        {
            let count = end.checked_sub(start).filter(|_| end <= geometry.blocks);
            let count = index(count.ok_or(DiskFault)?);
            let data_size = if kind == DATA { geometry.block_size } else { 0 };
            let has_metadata = [DATA, ZEROES_WITH_METADATA].contains(&kind);
            let metadata_size = if has_metadata { geometry.metadata_size } else { 0 };
            let split =
                |bytes, size| <[u8]>::split_at_checked(bytes, count * size).ok_or(DiskFault);
            let (data, rest) = split(rest, data_size)?;
            let (metadata, rest) = split(rest, metadata_size)?;
            snapshot = rest;
            let run = start.max(part.start)..end.min(part.end);
            if run.is_empty() {
                continue;
            }
            self.forget(part.start..run.start)?;
            part.start = run.end;
            let of = |size| index(run.start - start) * size..index(run.end - start) * size;
            let (data, metadata) = (&data[of(data_size)], &metadata[of(metadata_size)]);
            match kind {
                DATA => self.write(run, |mut place| {
                    place.copy_from(Blocks { data, metadata });
                    Ok::<_, DiskFault>(())
                })?,
                ZEROES | ZEROES_WITH_METADATA => self.write_zeroes(run, metadata)?,
                _ => self.spoil(run)?,
            }
        }
        self.forget(part)
    }

    /// A host that has lost a write is likely to make it again.
    fn forget(&mut self, blocks: Range<u64>) -> Result<(), DiskFault> {
        match self.find(blocks.clone(), Mark::Written, true) {
            Some(_) if blocks.end - blocks.start <= MOST_RECYCLED => self.recycle(blocks),
            None if blocks.is_empty() || self.region.is_in_memory() => Ok(()),
            _ => self.deallocate(blocks),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Geometry;
    use crate::store::tests::{get, put};

    #[test]
    fn any_part_of_a_snapshot_comes_back_and_nothing_else_does() {
        const BLOCKS: u64 = 200;
        let geometry = Geometry { blocks: BLOCKS, block_size: 512, metadata_size: 8, annex: 0 };
        let (mut store, mut random) =
            (BlockStore::in_memory(geometry).unwrap(), fastrand::Rng::with_seed(1));
        let mut some = move |within: &Range<u64>| {
            let start = random.u64(within.clone());
            start..random.u64(start + 1..=within.end)
        };
        let state = |store: &mut BlockStore| -> Vec<_> {
            let of_block = |lba| {
                let readable = store.find(lba..lba + 1, Mark::Unreadable, true).is_none();
                readable.then(|| get(store, lba..lba + 1).unwrap()[0])
            };
            (0..BLOCKS).map(of_block).collect()
        };
        let all = 0..BLOCKS;
        for round in 1..=250 {
            put(&mut store, some(&all), round).unwrap();
            let (half, other) = (some(&all), some(&all));
            let quarter = some(&half);
            store.spoil(some(&quarter)).unwrap();
            store.deallocate(some(&other)).unwrap();
            let other = some(&all);
            store.write_zeroes(some(&other), &[]).unwrap();
            let (blocks, before, mut snapshot) = (some(&all), state(&mut store), Vec::new());
            let keep = |piece: &[u8]| {
                snapshot.extend_from_slice(piece);
                Ok(())
            };
            store.snapshot(&blocks, keep).unwrap();
            put(&mut store, blocks.clone(), 255).unwrap();
            let (mut expected, part) = (state(&mut store), some(&blocks));

            store.restore(&snapshot, part.clone()).unwrap();

            let part = index(part.start)..index(part.end);
            expected[part.clone()].copy_from_slice(&before[part]);
            assert_eq!(state(&mut store), expected);
        }
    }
}
