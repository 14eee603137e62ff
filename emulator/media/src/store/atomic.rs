//! Changes to a store in an image that a killed process leaves whole or undone, by its journal.

use std::ops::Range;

use super::snapshot::{DATA, HEADER, UNREADABLE, ZEROES, ZEROES_WITH_METADATA, header};
use super::{BlockStore, Blocks};
use crate::journal::{Journal, Keep};
use crate::{DiskFault, uncached};

/// What a change that brings no data makes of some blocks.
#[derive(Clone, Copy)]
pub enum Fill<'a> {
    Unwritten,
    Unreadable,
    /// The data is zeroes. The bytes are the metadata of all the blocks, or empty for zeroes.
    Zeroes(&'a [u8]),
}

impl BlockStore {
    pub fn has_journal(&self) -> bool {
        self.journal.is_some()
    }

    /// Completes or undoes the change that the journal shows to be unfinished, and uses the journal
    /// from then on.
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

    /// Whether [`Self::write_atomically`] would have these blocks filled elsewhere, and then copy them
    /// to their place.
    #[inline]
    pub fn stages(&self, blocks: &Range<u64>) -> bool {
        self.writes_ahead(blocks) || self.is_scattered(blocks)
    }

    #[inline]
    fn writes_ahead(&self, blocks: &Range<u64>) -> bool {
        self.needs_journal() && self.has_data_for(blocks)
    }

    #[inline]
    fn needs_journal(&self) -> bool {
        !self.region.is_in_memory() && !self.region.is_raw_file()
    }

    /// As [`Self::write`], but a killed process leaves all of the blocks changed, or none. `fill` is
    /// not shown what they hold.
    #[inline]
    pub fn write_atomically<E: From<DiskFault>>(
        &mut self,
        blocks: Range<u64>,
        fill: impl FnOnce(Blocks<&mut [u8]>) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.writes_ahead(&blocks) {
            return self.overwrite(blocks, fill);
        }
        // Blocks without data cost the record next to nothing, and undoing them needs no room.
        self.record(&blocks, |store, keep| store.snapshot(&blocks, keep))?;
        let outcome = self.write(blocks, fill);
        self.end_change();
        outcome
    }

    /// Records the new contents, which the processor then has at hand. The old ones are never fetched.
    #[inline]
    fn overwrite<E: From<DiskFault>>(
        &mut self,
        blocks: Range<u64>,
        fill: impl FnOnce(Blocks<&mut [u8]>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.preserve(&blocks)?;
        let Blocks { data, metadata } = self.places.of(&blocks);
        // A disk may need room to change a page that it has. On tmpfs only a new page needs any.
        if !self.region.takes_memory() {
            self.region.touch(data.clone());
        }
        self.region.touch(metadata.clone());
        self.region.settle()?;

        let journal = self.journal.as_mut().ok_or(DiskFault)?;
        let length = HEADER + data.len() + metadata.len();
        let snapshot = journal.record_in_place(&blocks, length, |snapshot| {
            let (start, contents) = snapshot.split_at_mut(HEADER);
            start.copy_from_slice(&header(&blocks, DATA));
            let (data, metadata) = contents.split_at_mut(data.len());
            fill(Blocks { data, metadata })
        })?;
        let (new_data, new_metadata) = snapshot[HEADER..].split_at(data.len());
        uncached::start_copy(new_data, &mut self.region.bytes_mut()[data]);
        self.region.bytes_mut()[metadata].copy_from_slice(new_metadata);
        self.end_change();
        Ok(self.region.settle()?)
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
        if !self.needs_journal() {
            return Ok(());
        }
        let mut journal = self.journal.take().ok_or(DiskFault)?;
        let outcome = journal.record(blocks, |keep| snapshot(self, keep));
        self.journal = Some(journal);
        outcome
    }

    #[inline]
    fn end_change(&mut self) {
        if let Some(journal) = &mut self.journal {
            // If the disk refuses this page, it refused the record too.
            let _ = journal.set_length(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

    use super::*;
    use crate::store::tests::{get, put};
    use crate::{Geometry, Image, index};

    const GEOMETRY: Geometry = Geometry { blocks: 8, block_size: 4096, metadata_size: 8, annex: 0 };

    fn new_image() -> (tempfile::TempDir, Image) {
        let directory = tempfile::tempdir().unwrap();
        let image = Image::lock(directory.path(), false).unwrap();
        drop(image.create_store(1, GEOMETRY.bytes()).unwrap());
        (directory, image)
    }

    fn without_journal(image: &Image) -> BlockStore {
        BlockStore::over(GEOMETRY, image.open_store(1, GEOMETRY.bytes()).unwrap())
    }

    fn open(image: &Image) -> BlockStore {
        let mut store = without_journal(image);
        store.take_up(image.journal(1).unwrap()).unwrap();
        store
    }

    fn write(store: &mut BlockStore, blocks: Range<u64>, byte: u8) -> Result<(), DiskFault> {
        store.write_atomically(blocks, |place| {
            place.data.fill(byte);
            place.metadata.fill(byte);
            Ok(())
        })
    }

    /// A write that stops, as at a kill, when only its data has arrived.
    fn interrupt(store: &mut BlockStore, blocks: Range<u64>, byte: u8) {
        let fill = |place: Blocks<&mut [u8]>| -> Result<(), DiskFault> {
            place.data.fill(byte);
            resume_unwind(Box::new(()))
        };
        catch_unwind(AssertUnwindSafe(|| store.write_atomically(blocks, fill))).unwrap_err();
    }

    #[test]
    fn an_interrupted_write_is_whole_or_absent_on_opening() {
        let ((_directory, image), mut random) = (new_image(), fastrand::Rng::with_seed(1));
        let (mut store, mut model, mut seen) = (open(&image), [None; 8], [[0; 2]; 3]);
        for byte in 1..=250 {
            let start = random.u64(..8);
            let blocks = start..random.u64(start + 1..=8.min(start + 3));
            let (ahead, step) = (store.writes_ahead(&blocks), random.usize(..3));
            let modelled = &mut model[index(blocks.start)..index(blocks.end)];
            seen[step][usize::from(ahead)] += 1;
            match step {
                0 => {
                    interrupt(&mut store, blocks, byte);
                    store = open(&image);
                }
                1 if random.bool() => {
                    let (fill, result) =
                        [(Fill::Unwritten, None), (Fill::Zeroes(&[]), Some(0))][random.usize(..2)];
                    store.fill(blocks, fill).unwrap();
                    modelled.fill(result);
                }
                1 if ahead => {
                    // The kill comes when the record counts, and part of it has been copied.
                    write(&mut store, blocks.clone(), byte).unwrap();
                    put(&mut store, start..start + 1, 255).unwrap();
                    let length = 16 + HEADER + modelled.len() * (4096 + 8);
                    image.journal_file(1).unwrap().write_all_at(&length.to_le_bytes(), 0).unwrap();
                    store = open(&image);
                    modelled.fill(Some(byte));
                }
                _ => {
                    write(&mut store, blocks, byte).unwrap();
                    modelled.fill(Some(byte));
                    assert!(image.journal(1).unwrap().unfinished().is_none());
                }
            }
            assert_eq!(get(&mut store, 0..8).unwrap(), model);
        }
        assert!(seen.as_flattened().iter().all(|count| *count > 10), "{seen:?}");
    }

    #[test]
    fn an_overwrite_whose_data_does_not_all_arrive_changes_nothing() {
        let (_directory, image) = new_image();
        let mut store = open(&image);
        write(&mut store, 0..2, 1).unwrap();

        let outcome = store.write_atomically(0..2, |place| {
            place.data[..5000].fill(2);
            Err(DiskFault)
        });

        assert_eq!(outcome, Err(DiskFault));
        assert_eq!(get(&mut store, 0..2).unwrap(), [Some(1); 2]);
        assert_eq!(get(&mut open(&image), 0..2).unwrap(), [Some(1); 2]);
    }

    #[test]
    fn a_change_is_refused_without_a_journal_or_without_room_in_it() {
        let (_directory, image) = new_image();
        let mut store = without_journal(&image);
        put(&mut store, 0..4, 1).unwrap();
        assert_eq!(write(&mut store, 0..1, 2), Err(DiskFault));
        assert_eq!(write(&mut store, 4..5, 2), Err(DiskFault));

        store.take_up(image.journal(1).unwrap()).unwrap();
        image.journal_file(1).unwrap().set_len(8192).unwrap();

        assert_eq!(write(&mut store, 0..2, 2), Err(DiskFault), "the new data has no room");
        assert_eq!(write(&mut store, 2..5, 2), Err(DiskFault), "the old data has no room");
        assert_eq!(write(&mut store, 0..1, 3), Ok(()));
        assert_eq!(get(&mut store, 0..5).unwrap(), [Some(3), Some(1), Some(1), Some(1), None]);
        assert_eq!(store.fill(0..8, Fill::Zeroes(&[])), Ok(()), "zeroing needs one page");
    }
}
