//! A store in memory, lent to several threads at once.
//!
//! They may change what blocks hold, each under the locks of those blocks, but not which blocks are
//! written. The owner catches up with that afterwards.

#![expect(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{PoisonError, RwLock};

use crate::bitmap::Bitmap;
use crate::holes::Holes;
use crate::store::{Blocks, Places};

/// The bytes of data that one lock covers, with their metadata.
const STRIPE: usize = 256 << 10;
const LOCK_COUNT: usize = 1024;

/// On cache lines of its own.
#[repr(align(128))]
struct Lock(RwLock<()>);

/// For every store. A stripe's is chosen by its address.
static LOCKS: [Lock; LOCK_COUNT] = [const { Lock(RwLock::new(())) }; LOCK_COUNT];

/// Runs `work` with the guard that `take` makes of each lock that covers some addresses.
#[inline]
fn locked<Guard, T>(
    addresses: Range<usize>,
    take: impl Fn(&'static RwLock<()>) -> Guard,
    work: impl FnOnce() -> T,
) -> T {
    let first = addresses.start / STRIPE;
    let count = (addresses.end.div_ceil(STRIPE) - first).min(LOCK_COUNT);
    let (start, end) = (first % LOCK_COUNT, first % LOCK_COUNT + count);
    // In ascending order, so that no two threads wait for each other.
    let order = (0..end.saturating_sub(LOCK_COUNT)).chain(start..end.min(LOCK_COUNT));
    holding(order.map(|number| take(&LOCKS[number].0)), work)
}

/// Recursion keeps the guards without an allocation.
fn holding<T>(mut guards: impl Iterator, work: impl FnOnce() -> T) -> T {
    match guards.next() {
        Some(_guard) => holding(guards, work),
        None => work(),
    }
}

/// Methods panic on blocks outside the store.
pub struct SharedBlocks<'a> {
    /// All data and metadata.
    contents: NonNull<[u8]>,
    borrow: PhantomData<&'a mut [u8]>,
    places: Places,
    /// Each bitmap, with its bits.
    written: (&'a Bitmap, &'a [u8]),
    unreadable: (&'a Bitmap, &'a [u8]),
    holes: &'a Holes,
}

// SAFETY: the contents are borrowed exclusively, and reached only under the locks. The rest is only
// read, and belongs to regions in memory, which have no syncer.
unsafe impl Sync for SharedBlocks<'_> {}

impl<'a> SharedBlocks<'a> {
    pub(crate) fn new(
        contents: &'a mut [u8],
        places: Places,
        [written, unreadable]: [(&'a Bitmap, &'a [u8]); 2],
        holes: &'a Holes,
    ) -> Self {
        Self { contents: contents.into(), borrow: PhantomData, places, written, unreadable, holes }
    }

    /// Whether all of `blocks` were written, readable and no holes when the store was lent.
    #[inline]
    pub fn are_sound(&self, blocks: &Range<u64>) -> bool {
        let lacks = |(bitmap, bits): (&Bitmap, _), value| {
            bitmap.find_in(bits, blocks.clone(), value).is_none()
        };
        lacks(self.written, false) && lacks(self.unreadable, true) && !self.holes.may_be_in(blocks)
    }

    #[inline]
    fn parts(&self, blocks: &Range<u64>) -> Blocks<NonNull<[u8]>> {
        let Blocks { data, metadata } = self.places.of(blocks);
        assert!(blocks.start <= blocks.end && blocks.end <= self.places.blocks);
        assert!(data.end <= metadata.start && metadata.end <= self.contents.len());
        let part = |range: Range<usize>| {
            // SAFETY: the range is inside the contents.
            let start = unsafe { self.contents.cast::<u8>().add(range.start) };
            NonNull::slice_from_raw_parts(start, range.len())
        };
        Blocks { data: part(data), metadata: part(metadata) }
    }

    /// Shows `visit` whatever the blocks' memory holds, which means something only if they are
    /// [sound](Self::are_sound). It must not use a shared store itself.
    #[inline]
    pub fn read<T>(&self, blocks: &Range<u64>, visit: impl FnOnce(Blocks<&[u8]>) -> T) -> T {
        let Blocks { data, metadata } = self.parts(blocks);
        let take = |lock: &'static RwLock<()>| lock.read().unwrap_or_else(PoisonError::into_inner);
        locked(addresses(data), take, || {
            // SAFETY: whoever changes one of these blocks needs one of the locks that are held.
            visit(unsafe { Blocks { data: data.as_ref(), metadata: metadata.as_ref() } })
        })
    }

    /// Likewise, for `fill` to change them all at once. Blocks that were not sound stay so, until
    /// [`BlockStore::note_written`](crate::BlockStore::note_written).
    #[inline]
    pub fn write<T>(&self, blocks: &Range<u64>, fill: impl FnOnce(Blocks<&mut [u8]>) -> T) -> T {
        let Blocks { mut data, mut metadata } = self.parts(blocks);
        let take = |lock: &'static RwLock<()>| lock.write().unwrap_or_else(PoisonError::into_inner);
        locked(addresses(data), take, || {
            // SAFETY: whoever reaches one of these blocks needs one of the locks that are held.
            fill(unsafe { Blocks { data: data.as_mut(), metadata: metadata.as_mut() } })
        })
    }
}

#[inline]
fn addresses(bytes: NonNull<[u8]>) -> Range<usize> {
    bytes.addr().get()..bytes.addr().get() + bytes.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::tests::{get, put};
    use crate::{BlockStore, Geometry};

    const PER_STRIPE: u64 = STRIPE as u64 / 512;

    fn store(blocks: u64) -> BlockStore {
        let geometry = Geometry { blocks, block_size: 512, metadata_size: 8, annex: 0 };
        BlockStore::in_memory(geometry).unwrap()
    }

    /// Each thread gives up its core in the middle of a write, so the test needs only one.
    #[test]
    fn no_thread_sees_half_of_a_write_that_crosses_stripes() {
        let mut store = store((LOCK_COUNT as u64 + 2) * PER_STRIPE);
        let shared = &store.share().unwrap();
        let first = addresses(shared.parts(&(0..1)).data).start / STRIPE;
        let wrap = (LOCK_COUNT - first % LOCK_COUNT) as u64 * PER_STRIPE;
        let work = |byte: u8, edge: u64| {
            for _ in 0..25 {
                shared.write(&(edge - 1..edge + 1), |place| {
                    place.data.fill(byte);
                    std::thread::yield_now();
                    place.metadata.fill(byte);
                });
                for lba in [edge - 1, edge] {
                    shared.read(&(lba..lba + 1), |seen| assert_eq!(seen.data[0], seen.metadata[0]));
                }
            }
        };
        for edge in [PER_STRIPE, wrap] {
            std::thread::scope(|scope| {
                (1..5).for_each(|n| drop(scope.spawn(move || work(n, edge))))
            });
        }
    }

    #[test]
    fn blocks_become_sound_when_the_owner_notes_them() {
        let mut store = store(8);
        put(&mut store, 0..4, 1).unwrap();
        store.spoil(3..4).unwrap();

        let shared = store.share().unwrap();
        shared.write(&(3..5), |place| [place.data, place.metadata].map(|part| part.fill(2)));
        assert_eq!(
            [0..3, 2..4, 4..5].map(|blocks| shared.are_sound(&blocks)),
            [true, false, false]
        );
        store.note_written(3..5).unwrap();

        assert!(store.share().unwrap().are_sound(&(0..5)));
        assert_eq!(get(&mut store, 2..6).unwrap(), [Some(1), Some(2), Some(2), None]);
    }
}
