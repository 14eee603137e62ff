//! One bit for each block, kept in part of a region.
//!
//! A count of the set bits in each page stays in memory. With it, a search passes over empty and
//! full pages without touching them, which is faster and leaves holes alone.

use std::ops::Range;

use crate::index;
use crate::region::Region;

const PAGE_BYTES: usize = 4096;
const PAGE_BITS: u16 = 32768;

pub struct Bitmap {
    /// Where the bits start in the region.
    offset: usize,
    counts: Vec<u16>,
    total: u64,
}

/// Cuts a range at the multiples of `size`, and numbers the pieces.
#[inline]
fn pieces(bits: Range<u64>, size: u64) -> impl Iterator<Item = (usize, Range<u64>)> {
    let numbers = if bits.is_empty() { 0..0 } else { bits.start / size..bits.end.div_ceil(size) };
    numbers.map(move |n| (index(n), bits.start.max(n * size)..bits.end.min(n * size + size)))
}

/// The words that `bits` touches, each with the mask of its bits that are inside.
fn masks(bits: Range<u64>) -> impl Iterator<Item = (usize, u64)> {
    pieces(bits, 64)
        .map(|(word, bits)| (word, u64::MAX >> (64 - (bits.end - bits.start)) << (bits.start % 64)))
}

#[inline]
fn word_of(bytes: &[u8], word: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[word])
}

impl Bitmap {
    pub fn bytes_for(bits: u64) -> usize {
        index(bits.div_ceil(PAGE_BITS.into())) * PAGE_BYTES
    }

    /// Takes up the bits that the region has at `offset`, reading only where it is not sparse.
    pub fn open(region: &Region, offset: usize, bits: u64) -> Self {
        let (mut at, end) = (offset, offset + Self::bytes_for(bits));
        let mut bitmap = Self { offset, counts: vec![0; (end - offset) / PAGE_BYTES], total: 0 };
        while let Some(extent) = region.next_extent(at).filter(|extent| extent.start < end) {
            at = extent.end.min(end);
            let bit = |byte: usize| (byte - offset) as u64 * 8;
            bitmap.recount(region, bit(extent.start)..bit(at));
        }
        bitmap
    }

    /// Counts afresh the pages that hold `bits`.
    pub fn recount(&mut self, region: &Region, bits: Range<u64>) {
        for (page, _) in pieces(bits, PAGE_BITS.into()) {
            let words = page * PAGE_BYTES / 8..(page + 1) * PAGE_BYTES / 8;
            let count = words.map(|word| self.word(region, word).count_ones()).sum();
            self.set_count(page, count);
        }
    }

    fn set_count(&mut self, page: usize, count: u32) {
        self.total = self.total + u64::from(count) - u64::from(self.counts[page]);
        self.counts[page] = u16::try_from(count).unwrap_or(PAGE_BITS);
    }

    /// Where the bits are in the region.
    #[inline]
    pub fn place(&self) -> Range<usize> {
        self.offset..self.offset + self.counts.len() * PAGE_BYTES
    }

    /// How many bits are set.
    #[inline]
    pub fn count(&self) -> u64 {
        self.total
    }

    #[inline]
    fn word(&self, region: &Region, word: usize) -> u64 {
        word_of(&region.bytes()[self.offset..], word)
    }

    /// The first of `bits` that has this value.
    #[inline]
    pub fn find(&self, region: &Region, bits: Range<u64>, value: bool) -> Option<u64> {
        match self.uniform(&bits) {
            Some(all) => (all == value).then_some(bits.start),
            None => self.find_in(&region.bytes()[self.offset..], bits, value),
        }
    }

    /// The value of all of `bits`, if they are in one page that is empty or full, as most are.
    #[inline]
    fn uniform(&self, bits: &Range<u64>) -> Option<bool> {
        let page = bits.start / u64::from(PAGE_BITS);
        if bits.is_empty() || (bits.end - 1) / u64::from(PAGE_BITS) != page {
            return None;
        }
        match self.counts[index(page)] {
            0 => Some(false),
            count => (count == PAGE_BITS).then_some(true),
        }
    }

    /// The first of `bits` that has this value, given the region's bytes from where the bits start.
    pub fn find_in(&self, bytes: &[u8], bits: Range<u64>, value: bool) -> Option<u64> {
        if value && self.total == 0 {
            return None;
        }
        pieces(bits, PAGE_BITS.into()).find_map(|(page, bits)| match self.counts[page] {
            0 => (!value).then_some(bits.start),
            PAGE_BITS => value.then_some(bits.start),
            _ => masks(bits).find_map(|(word, mask)| {
                let all = word_of(bytes, word);
                let matching = if value { all } else { !all } & mask;
                (matching != 0).then(|| word as u64 * 64 + u64::from(matching.trailing_zeros()))
            }),
        })
    }

    /// Gives all of `bits` this value, and returns whether any changed.
    #[inline]
    pub fn fill(&mut self, region: &mut Region, bits: Range<u64>, value: bool) -> bool {
        let first = self.find(region, bits.clone(), !value);
        first.map(|first| self.change(region, first..bits.end, value)).is_some()
    }

    fn change(&mut self, region: &mut Region, bits: Range<u64>, value: bool) {
        for (page, bits) in pieces(bits, PAGE_BITS.into()) {
            if self.counts[page] == if value { PAGE_BITS } else { 0 } {
                continue;
            }
            let mut count = u32::from(self.counts[page]);
            for (word, mask) in masks(bits) {
                let old = self.word(region, word);
                let new = if value { old | mask } else { old & !mask };
                region.bytes_mut()[self.offset..].as_chunks_mut().0[word] = new.to_le_bytes();
                count = (count + new.count_ones()).saturating_sub(old.count_ones());
            }
            self.set_count(page, count.min(PAGE_BITS.into()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_vector_of_booleans() {
        const BITS: u64 = 100_000;
        let mut random = fastrand::Rng::with_seed(1);
        let mut region = Region::anonymous(PAGE_BYTES + Bitmap::bytes_for(BITS)).unwrap();
        let (mut bitmap, mut model) =
            (Bitmap::open(&region, PAGE_BYTES, BITS), vec![false; index(BITS)]);
        for _ in 0..500 {
            let start = random.u64(0..BITS);
            let longest = [3, 200, BITS][random.usize(..3)];
            let (bits, value) = (start..BITS.min(start + random.u64(..longest)), random.bool());
            let window = &mut model[index(bits.start)..index(bits.end)];
            let first = window.iter().position(|bit| *bit == value);
            assert_eq!(
                bitmap.find(&region, bits.clone(), value),
                first.map(|at| start + at as u64)
            );
            assert_eq!(bitmap.fill(&mut region, bits, value), window.contains(&!value));
            window.fill(value);
            assert_eq!(bitmap.count(), model.iter().filter(|bit| **bit).count() as u64);
        }
    }
}
