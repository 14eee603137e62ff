//! A store that several threads use at once.
//!
//! They may change what written blocks hold, each under the locks of those blocks, but not which
//! blocks are written.

#![expect(unsafe_code)]

use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use super::{BlockStore, Blocks, Mark};
use crate::DiskFault;

/// The bytes of data that one lock covers, with their metadata.
const STRIPE: usize = 256 << 10;
const LOCK_COUNT: usize = 1024;

/// Each lock has cache lines of its own.
#[repr(align(128))]
struct Lock(RwLock<()>);

/// All stores share these. A stripe's lock is chosen by its address.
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
#[derive(Clone, Copy)]
pub struct SharedBlocks<'a>(&'a BlockStore);

impl<'a> SharedBlocks<'a> {
    /// # Safety
    ///
    /// While any thread has such a view, no thread calls a method of the store that reads its contents
    /// or its marks.
    #[inline]
    pub unsafe fn of(store: &'a BlockStore) -> Self {
        Self(store)
    }

    #[inline]
    fn has_any(self, blocks: &Range<u64>, mark: Mark, present: bool) -> bool {
        let bitmap = self.0.bitmap(mark);
        // SAFETY: only an exclusive borrow of the store can change its marks.
        let bits = unsafe { &*self.0.region.pointer_to(bitmap.place()) };
        bitmap.find_in(bits, blocks.clone(), present).is_some()
    }

    /// Whether they all have contents, and in one piece.
    #[inline]
    fn are_written(self, blocks: &Range<u64>) -> bool {
        !self.has_any(blocks, Mark::Written, false)
            && !self.0.holes.may_be_in(blocks)
            && !self.0.is_scattered(blocks)
    }

    /// Whether all of `blocks` are readable, and are alike in having contents or in being unwritten.
    #[inline]
    pub fn can_read(self, blocks: &Range<u64>) -> bool {
        !self.has_any(blocks, Mark::Unreadable, true)
            && (self.are_written(blocks) || !self.has_any(blocks, Mark::Written, true))
    }

    /// Whether writing `blocks` would change no mark, and need no journal.
    #[inline]
    pub fn can_write(self, blocks: &Range<u64>) -> bool {
        self.0.region.is_in_memory()
            && self.0.replaced.is_empty()
            && self.are_written(blocks)
            && !self.has_any(blocks, Mark::Unreadable, true)
    }

    #[inline]
    fn parts(self, blocks: &Range<u64>) -> Blocks<*mut [u8]> {
        assert!(blocks.end <= self.0.geometry().blocks);
        let (data, metadata) = (self.0.locate(blocks).1, self.0.places.of(blocks).metadata);
        let region = &self.0.region;
        Blocks { data: region.pointer_to(data), metadata: region.pointer_to(metadata) }
    }

    /// Shows `visit` the contents of blocks that it [can read](Self::can_read), or None if they are
    /// unwritten. `visit` must not use a shared store itself. After a [`DiskFault`], the store needs
    /// [`BlockStore::recover`].
    #[inline]
    pub fn read<E: From<DiskFault>>(
        self,
        blocks: &Range<u64>,
        visit: impl FnOnce(Option<Blocks<&[u8]>>) -> Result<(), E>,
    ) -> Result<(), E> {
        let Blocks { data, metadata } = self.parts(blocks);
        let take = |lock: &'static RwLock<()>| lock.read().unwrap_or_else(PoisonError::into_inner);
        let written = self.has_any(blocks, Mark::Written, true);
        locked(addresses(data), take, || {
            // SAFETY: whoever changes one of these blocks needs one of the locks that are held.
            visit(written.then(|| unsafe { Blocks { data: &*data, metadata: &*metadata } }))
        })?;
        if self.0.region.has_fault() { Err(DiskFault.into()) } else { Ok(()) }
    }

    /// Lets `fill` change, all at once, blocks that it [can write](Self::can_write).
    #[inline]
    pub fn write<T>(self, blocks: &Range<u64>, fill: impl FnOnce(Blocks<&mut [u8]>) -> T) -> T {
        let Blocks { data, metadata } = self.parts(blocks);
        let take = |lock: &'static RwLock<()>| lock.write().unwrap_or_else(PoisonError::into_inner);
        locked(addresses(data), take, || {
            // SAFETY: whoever reaches one of these blocks needs one of the locks that are held.
            fill(unsafe { Blocks { data: &mut *data, metadata: &mut *metadata } })
        })
    }
}

#[inline]
fn addresses(bytes: *mut [u8]) -> Range<usize> {
    bytes.addr()..bytes.addr() + bytes.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Geometry;
    use crate::store::tests::put;

    const PER_STRIPE: u64 = STRIPE as u64 / 512;

    fn store(blocks: u64) -> BlockStore {
        let geometry = Geometry { blocks, block_size: 512, metadata_size: 8, annex: 0 };
        BlockStore::in_memory(geometry).unwrap()
    }

    /// Each thread gives up its core in the middle of a write, so the test needs only one.
    #[test]
    fn no_thread_sees_half_of_a_write_that_crosses_stripes() {
        let mut store = store((LOCK_COUNT as u64 + 2) * PER_STRIPE);
        let first = store.place_of(&(0..1)).as_ptr().addr() / STRIPE;
        let wrap = (LOCK_COUNT - first % LOCK_COUNT) as u64 * PER_STRIPE;
        for edge in [PER_STRIPE, wrap] {
            put(&mut store, edge - 1..edge + 1, 0).unwrap();
        }
        // SAFETY: nothing else uses the store from here on.
        let shared = unsafe { SharedBlocks::of(&store) };
        let work = |byte: u8, edge: u64| {
            for _ in 0..25 {
                shared.write(&(edge - 1..edge + 1), |place| {
                    place.data.fill(byte);
                    std::thread::yield_now();
                    place.metadata.fill(byte);
                });
                for lba in [edge - 1, edge] {
                    let check = |seen: Option<Blocks<&[u8]>>| {
                        assert_eq!(seen.unwrap().data[0], seen.unwrap().metadata[0]);
                        Ok::<_, DiskFault>(())
                    };
                    shared.read(&(lba..lba + 1), check).unwrap();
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
    fn only_blocks_that_are_alike_are_shared() {
        let mut store = store(8);
        put(&mut store, 0..4, 1).unwrap();
        store.spoil(7..8).unwrap();
        // SAFETY: nothing else uses the store from here on.
        let shared = unsafe { SharedBlocks::of(&store) };

        let ranges = [0..4, 3..5, 4..7, 7..8];

        assert_eq!(ranges.clone().map(|it| shared.can_read(&it)), [true, false, true, false]);
        assert_eq!(ranges.map(|it| shared.can_write(&it)), [true, false, false, false]);
    }
}
