//! Decisions, drawn from an input's bytes. When those run out, each is its first alternative.

use std::ops::Range;

use arbitrary::{Arbitrary, Unstructured};

pub struct Choices<'a>(Unstructured<'a>);

impl<'a> Choices<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self(Unstructured::new(input))
    }

    pub fn remain(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn any<T: Arbitrary<'a>>(&mut self) -> T {
        self.0.arbitrary().unwrap()
    }

    pub fn below(&mut self, end: u32) -> u32 {
        self.0.int_in_range(0..=end.saturating_sub(1)).unwrap()
    }

    pub fn within(&mut self, range: Range<u64>) -> u64 {
        self.0.int_in_range(range.start..=range.end - 1).unwrap()
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.below(count) == count - 1
    }

    pub fn item<'b, T>(&mut self, items: &'b [T]) -> &'b T {
        &items[self.below(items.len() as u32) as usize]
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        *self.item(items)
    }

    /// One of the words in a text.
    pub fn word(&mut self, words: &'static str) -> &'static str {
        self.pick(&words.split_whitespace().collect::<Vec<_>>())
    }

    pub fn bytes(&mut self, most: u32) -> &'a [u8] {
        let length = self.below(most + 1) as usize;
        self.0.bytes(length.min(self.0.len())).unwrap()
    }

    /// Mostly small, or near a power of two, since wild values seldom get past a first check.
    pub fn dword(&mut self) -> u32 {
        match self.below(8) {
            0 => 0,
            1..4 => self.below(32),
            4 | 5 => (1u32 << self.below(32)).wrapping_add(self.below(4)).wrapping_sub(1),
            6 => u32::MAX - self.below(2),
            _ => self.any(),
        }
    }

    pub fn qword(&mut self) -> u64 {
        match self.below(8) {
            0..4 => self.dword().into(),
            4 | 5 => (1u64 << self.below(64)).wrapping_add(self.within(0..3)).wrapping_sub(1),
            6 => u64::MAX - self.within(0..0x2000),
            _ => self.any(),
        }
    }
}
