//! Values of any size, found by short keys.
//!
//! A value is a chain of runs of chunks, so free space is never too scattered to use. A new value
//! is written beside the old one, and one 8-byte store to its key's entry then makes it current.
//! The index and the maps of used chunks and entries are in memory, and are rebuilt on opening.

mod entry;
mod journal;
mod prefetch;
mod repair;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use hashbrown::HashTable;

pub use self::entry::Key;
use self::entry::{Entry, Word};
use self::journal::Mode;
pub use self::repair::DamagedPair;
use crate::headroom::reserve_memory;
use crate::region::{HUGE_PAGE, Region};
use crate::space::Space;
use crate::syncer::Job;
use crate::{DiskFault, index};

/// A value takes a whole number of these.
pub const CHUNK: usize = 512;
/// What a key takes.
const ENTRY: usize = size_of::<Entry>();
const CHUNKS_IN_A_PAGE: u64 = 8;
/// In memory, deleting fewer bytes than this in a row is not worth a system call.
const WORTH_RELEASING: u64 = 65536;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PairGeometry {
    /// The bytes that keys and values may take together, which are at most 16 TiB.
    pub capacity: u64,
    /// Below 64 MiB.
    pub longest_value: usize,
}

impl PairGeometry {
    /// A full store still has room for a value's replacement.
    fn chunks(self) -> u64 {
        self.capacity / CHUNK as u64 + chunks_for(self.longest_value)
    }

    /// The bytes of all the chunks.
    pub fn heap(self) -> u64 {
        self.chunks() * CHUNK as u64
    }

    fn entries(self) -> u64 {
        (self.capacity / ENTRY as u64).min(u32::MAX.into())
    }

    /// Where the links and the entries start, and where the store ends. The chunks are first.
    fn offsets(self) -> [usize; 3] {
        let chunks = index(self.chunks());
        Region::sections([chunks * CHUNK, chunks * 8, index(self.entries()) * ENTRY])
    }

    pub fn bytes(self) -> usize {
        self.offsets()[2]
    }
}

fn chunks_for(length: usize) -> u64 {
    length.div_ceil(CHUNK) as u64
}

/// What a pair takes of the capacity.
fn charge(length: usize) -> u64 {
    (ENTRY + length.next_multiple_of(CHUNK)) as u64
}

/// Where a value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    word: Word,
    entry: u32,
}

impl Value {
    pub fn length(self) -> usize {
        self.word.length as usize
    }
}

/// Methods that take a [`Value`] need one from [`Self::find`], with no change since.
pub struct PairStore {
    geometry: PairGeometry,
    region: Region,
    links_offset: usize,
    entries_offset: usize,
    /// The numbers of the entries in use, by their keys' hashes.
    index: HashTable<u32>,
    hasher: RandomState,
    chunks: Space,
    entries: Space,
    used: u64,
    is_damaged: bool,
    mode: Mode,
    /// The entries that are newer than those in the region.
    unwritten: BTreeMap<u32, Entry>,
    /// The runs of the value in hand, and of one that it has replaced. They keep their capacity.
    runs: Vec<Range<u64>>,
    freed: Vec<Range<u64>>,
}

#[inline]
fn entry_in<'a>(table: &'a [u8], unwritten: &'a BTreeMap<u32, Entry>, entry: u32) -> &'a Entry {
    unwritten.get(&entry).unwrap_or_else(|| &table.as_chunks().0[entry as usize])
}

impl PairStore {
    /// Takes up the pairs in a region of [`PairGeometry::bytes`] and in what its journal holds,
    /// without changing either.
    pub fn over(geometry: PairGeometry, region: Region, journal: &[u8]) -> io::Result<Self> {
        let [links_offset, entries_offset, _] = geometry.offsets();
        let mut store = Self {
            geometry,
            region,
            links_offset,
            entries_offset,
            index: HashTable::new(),
            hasher: RandomState::new(),
            chunks: Space::new(geometry.chunks())?,
            entries: Space::new(geometry.entries())?,
            used: 0,
            is_damaged: false,
            mode: Mode::Direct,
            unwritten: BTreeMap::new(),
            runs: Vec::new(),
            freed: Vec::new(),
        };
        store.replay(journal);
        let found = store.stored_values().into_iter().filter_map(|value| store.take_up(value));
        let found = found.collect();
        store.index_all(found);
        store.region.settle()?;
        Ok(store)
    }

    /// Whether some entry cannot be right. Such a store is good only for [`Self::damaged_pairs`].
    pub fn is_damaged(&self) -> bool {
        self.is_damaged
    }

    /// The values of all entries that are in use, sound or not.
    fn stored_values(&self) -> Vec<Value> {
        let (first, mut values) = (self.entries_offset, Vec::new());
        let (mut at, end) = (first, first + index(self.geometry.entries()) * ENTRY);
        let number = |byte: usize| u32::try_from((byte - first) / ENTRY).unwrap_or(u32::MAX);
        let value = |entry| Some(Value { word: Word::of(self.entry(entry))?, entry });
        while let Some(extent) = self.region.next_extent(at).filter(|extent| extent.start < end) {
            at = extent.end.min(end);
            let entries = number(extent.start)..number(at);
            values.extend(entries.filter(|it| !self.unwritten.contains_key(it)).filter_map(value));
        }
        values.extend(self.unwritten.keys().copied().filter_map(value));
        values
    }

    /// Returns the key of an entry that makes sense by itself, and puts its runs in `self.runs`.
    fn check(&mut self, value: Value) -> Result<Key, &'static str> {
        let key = Key::of(self.entry(value.entry)).filter(|key| !key.bytes().is_empty());
        let key = key.ok_or("its key has an impossible length")?;
        if value.length() > self.geometry.longest_value {
            return Err("its value is longer than the format allows");
        }
        self.trace(value).map(|()| key).map_err(|_| "its value is not where the entry says")
    }

    /// Claims a sound entry and its chunks, and returns it with its key's hash.
    fn take_up(&mut self, value: Value) -> Option<(u64, u32)> {
        let fits = self.used + charge(value.length()) <= self.geometry.capacity;
        let key = self.check(value).ok().filter(|_| fits && self.chunks.claim_all(&self.runs));
        self.is_damaged |= key.is_none();
        let hash = self.hasher.hash_one(key?);
        self.entries.claim(value.entry.into()..u64::from(value.entry) + 1);
        self.used += charge(value.length());
        Some((hash, value.entry))
    }

    /// Goes in the order of the index's buckets, since a large index is not in the cache.
    fn index_all(&mut self, mut found: Vec<(u64, u32)>) {
        self.reserve(found.len());
        let mask = self.index.capacity().next_power_of_two() as u64 - 1;
        found.sort_unstable_by_key(|&(hash, entry)| (hash & mask) << 32 | u64::from(entry));
        for (hash, entry) in found {
            let same = |other: &u32| Key::of(self.entry(*other)) == Key::of(self.entry(entry));
            if self.index.find(hash, same).is_none() {
                self.index.insert_unique(hash, entry, |_| 0);
            } else {
                self.is_damaged = true;
            }
        }
    }

    fn reserve(&mut self, more: usize) {
        let Self { region, entries_offset, unwritten, hasher, .. } = self;
        let key =
            |entry: &u32| Key::of(entry_in(&region.bytes()[*entries_offset..], unwritten, *entry));
        self.index.reserve(more, |entry| key(entry).map_or(0, |key| hasher.hash_one(key)));
    }

    fn add(&mut self, key: Key, entry: u32) {
        self.reserve(1);
        // With room reserved, nothing is hashed again.
        self.index.insert_unique(self.hasher.hash_one(key), entry, |_| 0);
        let (run, first_page) =
            (entry.into()..u64::from(entry) + 1, self.entries_offset / HUGE_PAGE);
        let promote = |page| self.region.promote(first_page + page);
        self.entries.claim_noting_pages(run, (HUGE_PAGE / ENTRY) as u64, promote);
    }

    #[inline]
    fn entry(&self, entry: u32) -> &Entry {
        entry_in(&self.region.bytes()[self.entries_offset..], &self.unwritten, entry)
    }

    fn entry_mut(&mut self, entry: u32) -> &mut Entry {
        &mut self.region.bytes_mut()[self.entries_offset..].as_chunks_mut().0[entry as usize]
    }

    fn link(&mut self, chunk: u64) -> &mut [u8; 8] {
        &mut self.region.bytes_mut()[self.links_offset..].as_chunks_mut().0[index(chunk)]
    }

    /// Puts a value's runs in `self.runs`.
    #[inline]
    fn trace(&mut self, value: Value) -> Result<(), DiskFault> {
        self.runs.clear();
        let (mut start, mut left) = (value.word.chunk, chunks_for(value.length()));
        while left > 0 {
            let (next, count) = match value.word.whole {
                true => (0, left),
                false if start >= self.geometry.chunks() => return Err(DiskFault),
                false => Word::unpack(*self.link(start))
                    .map_or((0, 0), |link| (link.chunk, link.length.into())),
            };
            if !(1..=left).contains(&count) || start + count > self.geometry.chunks() {
                return self.region.settle().and(Err(DiskFault));
            }
            self.runs.push(start..start + count);
            (start, left) = (next, left - count);
        }
        Ok(())
    }

    /// Links `self.runs` into a chain, if there are several, and returns what their entry holds.
    fn chain(&mut self, length: u32) -> Word {
        let (whole, mut chunk) = (self.runs.len() <= 1, 0);
        for nth in (0..self.runs.len()).rev() {
            let Range { start, end } = self.runs[nth];
            if !whole {
                *self.link(start) =
                    Word { chunk, length: (end - start).try_into().unwrap_or(0), whole }.pack();
            }
            chunk = start;
        }
        Word { chunk, length, whole }
    }

    pub fn count(&self) -> usize {
        self.index.len()
    }

    /// How much of the capacity is taken.
    pub fn used(&self) -> u64 {
        self.used
    }

    #[inline]
    pub fn find(&self, key: &Key) -> Option<Value> {
        let holds = |entry: &u32| Key::of(self.entry(*entry)) == Some(*key);
        let entry = *self.index.find(self.hasher.hash_one(key), holds)?;
        Some(Value { word: Word::of(self.entry(entry))?, entry })
    }

    /// Where the first `length` bytes of the value last read or written lie among the chunks.
    pub fn places(&self, length: usize) -> impl Iterator<Item = Range<u64>> {
        pieces(&self.runs, length).map(|piece| piece.start as u64..piece.end as u64)
    }

    /// The first stretch of the chunks' bytes that values take, at or after `from`.
    pub fn next_in_use(&self, from: u64) -> Option<Range<u64>> {
        let run = self.chunks.next_run(from / CHUNK as u64)?;
        Some(run.start * CHUNK as u64..run.end * CHUNK as u64)
    }

    /// The bytes that the last write or deletion freed, with the rest of the pages that it emptied.
    pub fn freed(&self) -> impl Iterator<Item = Range<u64>> {
        let around = self.freed.iter().map(|run| self.chunks.free_around(run, CHUNKS_IN_A_PAGE));
        around.map(|run| run.start * CHUNK as u64..run.end * CHUNK as u64)
    }

    /// Shows `visit` the first `length` bytes of a value, in pieces.
    #[inline]
    pub fn read<E: From<DiskFault>>(
        &mut self,
        value: Value,
        length: usize,
        mut visit: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.trace(value)?;
        let bytes = self.region.bytes();
        let outcome = pieces(&self.runs, length).try_for_each(|piece| visit(&bytes[piece]));
        self.region.settle()?;
        outcome
    }

    /// Flips bits in one of the bytes that [`Self::places`] has listed.
    pub fn flip(&mut self, place: u64, bits: u8) -> Result<(), DiskFault> {
        self.region.bytes_mut()[index(place)] ^= bits;
        self.region.settle()
    }

    /// Whether a value of this length fits, in the place of `old`.
    pub fn has_room(&self, old: Option<Value>, length: usize) -> bool {
        let freed = old.map_or(0, |old| charge(old.length()));
        length <= self.geometry.longest_value
            && self.used - freed + charge(length) <= self.geometry.capacity
            && (old.is_some() || (self.count() as u64) < self.geometry.entries())
    }

    /// Gives a key the value that `fill` writes, in pieces, or else changes nothing.
    ///
    /// There must be room for it. In a synced image, it starts a job that makes the change durable.
    pub fn write<E: From<DiskFault>>(
        &mut self,
        key: Key,
        length: u32,
        mut fill: impl FnMut(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.prepare_change(charge(length as usize))?;
        let old = self.find(&key);
        let growth =
            charge(length as usize).saturating_sub(old.map_or(0, |old| charge(old.length())));
        if growth > 0 && self.region.takes_memory() {
            reserve_memory(index(growth))?;
        }
        let entry =
            old.map(|old| old.entry).or_else(|| self.vacant_entry(&key)).ok_or(DiskFault)?;
        self.trace_for_freeing(old);
        self.sparing_replaced(|this| {
            this.chunks.choose(chunks_for(length as usize), &mut this.runs)
        });
        let bytes = self.region.bytes_mut();
        let filled =
            pieces(&self.runs, length as usize).try_for_each(|piece| fill(&mut bytes[piece]));
        let word = self.chain(length);
        let stored = self.region.settle().map_err(E::from).and(filled);
        if let Err(error) = stored.and_then(|()| Ok(self.set((entry, key), Some(word), old)?)) {
            std::mem::swap(&mut self.runs, &mut self.freed);
            self.release_freed();
            return Err(error);
        }

        self.used += charge(length as usize);
        for run in &self.runs {
            let per_page = (HUGE_PAGE / CHUNK) as u64;
            self.chunks.claim_noting_pages(run.clone(), per_page, |page| self.region.promote(page));
        }
        match old {
            Some(old) => self.free(old),
            None => self.add(key, entry),
        }
        Ok(())
    }

    /// Returns the value, if the key was there.
    pub fn delete(&mut self, key: &Key) -> Result<Option<Value>, DiskFault> {
        self.prepare_change(0)?;
        let old = self.find(key);
        self.trace_for_freeing(old);
        let Some(old) = old else { return Ok(None) };
        self.set((old.entry, *key), None, Some(old))?;
        if let Ok(found) =
            self.index.find_entry(self.hasher.hash_one(key), |entry| *entry == old.entry)
        {
            found.remove();
        }
        self.entries.release(old.entry.into()..u64::from(old.entry) + 1);
        self.free(old);
        if matches!(self.mode, Mode::Direct) {
            self.release_freed();
        }
        Ok(Some(old))
    }

    /// Puts a value's runs in `self.freed`. If the disk has lost a link, the rest of the chain
    /// stays taken until the next opening.
    fn trace_for_freeing(&mut self, old: Option<Value>) {
        self.runs.clear();
        let _ = old.map(|old| self.trace(old));
        self.freed.clone_from(&self.runs);
    }

    fn free(&mut self, old: Value) {
        self.used = self.used.saturating_sub(charge(old.length()));
        self.freed.iter().for_each(|run| self.chunks.release(run.clone()));
    }

    /// Gives the host back the pages that [`Self::freed`] lists.
    fn release_freed(&mut self) {
        let freed = std::mem::take(&mut self.freed);
        self.release(&freed);
        self.freed = freed;
    }

    /// Gives the host back the pages of some free runs.
    fn release(&mut self, runs: &[Range<u64>]) {
        let least = if self.region.is_in_memory() { WORTH_RELEASING / CHUNK as u64 } else { 1 };
        self.sparing_replaced(|this| {
            for run in runs.iter().filter(|run| run.end - run.start >= least) {
                let run = this.chunks.free_around(run, CHUNKS_IN_A_PAGE);
                this.region.release(index(run.start) * CHUNK..index(run.end) * CHUNK);
            }
        });
    }

    /// Gives an entry a key and a value, or no value, in the place of `old`.
    #[inline]
    fn set(
        &mut self,
        (entry, key): (u32, Key),
        word: Option<Word>,
        old: Option<Value>,
    ) -> Result<(), DiskFault> {
        if !matches!(self.mode, Mode::Direct) {
            return self.commit_later((entry, key), word, old);
        }
        if old.is_none() {
            key.put_in(self.entry_mut(entry));
            self.region.settle()?;
        }
        self.commit(entry, word.map_or([0; 8], Word::pack))
    }

    fn commit(&mut self, entry: u32, word: [u8; 8]) -> Result<(), DiskFault> {
        compiler_fence(Ordering::SeqCst);
        self.entry_mut(entry).as_chunks_mut().0[3] = word;
        self.region.settle()
    }

    /// Shows `visit` the keys from `start` on, or from the first, until it returns false.
    ///
    /// A key keeps its place in the order for as long as it exists.
    pub fn list(
        &mut self,
        start: Option<Value>,
        mut visit: impl FnMut(&[u8]) -> bool,
    ) -> Result<(), DiskFault> {
        let mut from = start.map_or(0, |value| value.entry.into());
        while let Some(entry) = self.entries.next_taken(from)
            && entry
                .try_into()
                .ok()
                .and_then(|entry| Key::of(self.entry(entry)))
                .is_some_and(|key| visit(key.bytes()))
        {
            from = entry + 1;
        }
        self.region.settle()
    }

    /// Has the syncer, if there is one, bring all that has been written to the host's disk.
    pub fn start_sync(&self) {
        if let Some(syncer) = self.region.syncer() {
            syncer.submit(Job { first: self.region.files().collect(), ..Default::default() });
        }
    }
}

/// The places of the first `length` bytes of some runs.
#[inline]
fn pieces(runs: &[Range<u64>], mut length: usize) -> impl Iterator<Item = Range<usize>> {
    runs.iter().map(move |run| {
        let (start, count) = (index(run.start) * CHUNK, index(run.end - run.start) * CHUNK);
        let count = count.min(length);
        length -= count;
        start..start + count
    })
}
