//! Lays out PRPs and SGLs: mostly sound ones, of every shape, and some that are spoilt or loop.

use nvmelab_spec::Command;
use nvmelab_testkit::layout::{DATA, MEMORY};
use nvmelab_testkit::machine::Machine;

use crate::choices::Choices;

/// Lists go below this address, and buffers above it.
const BUFFERS: u64 = DATA + 0x10000;
const LONGEST: u64 = 0x40000;
const BIT_BUCKET: u64 = 0x10 << 56;
const SEGMENT: u64 = 0x20 << 56;
const LAST_SEGMENT: u64 = 0x30 << 56;

/// Anywhere at all.
pub fn address(choices: &mut Choices<'_>) -> u64 {
    match choices.below(8) {
        0..3 => choices.within(DATA..MEMORY) & !0xfff,
        3 => choices.within(DATA..MEMORY + 64),
        4 => MEMORY - choices.within(0..4) * 0x800,
        5 => !0xfff,
        _ => choices.qword(),
    }
}

pub struct Pointers<'a, 'b> {
    pub choices: &'a mut Choices<'b>,
    pub machine: &'a Machine,
    pub page: u64,
}

impl Pointers<'_, '_> {
    /// Gives a command buffers of these lengths. The one for data starts with `payload`.
    pub fn point(&mut self, command: &mut Command, [data, metadata]: [u64; 2], payload: &[u8]) {
        let offset = if self.choices.one_in(3) { self.choices.within(0..1024) * 4 } else { 0 };
        let (start, data) = (self.buffer() + offset, data.min(LONGEST));
        self.machine.put(start, payload);
        let (psdt, scattered) =
            (command.flags.psdt(), payload.is_empty() && self.choices.one_in(2));
        command.dptr = match psdt {
            0 => self.prps(start, data, scattered),
            _ => self.sgl(start, data, scattered),
        };
        if metadata > 0 {
            command.mptr = self.buffer();
            if psdt == 2 {
                let first = self.sgl(command.mptr, metadata, true);
                command.mptr = self.list(first.to_vec());
            }
        }
    }

    fn buffer(&mut self) -> u64 {
        BUFFERS + self.choices.within(0..32) * self.page
    }

    fn list_page(&mut self) -> u64 {
        DATA + self.choices.within(0..(BUFFERS - DATA) / self.page) * self.page
    }

    fn list(&mut self, words: Vec<u64>) -> u64 {
        let address = self.list_page() + self.choices.within(0..16) * 128;
        self.write_list(address, words)
    }

    fn write_list(&mut self, at: u64, mut words: Vec<u64>) -> u64 {
        if self.choices.one_in(16) {
            let place = self.choices.below(words.len() as u32) as usize;
            words[place] = match self.choices.below(3) {
                0 => at,
                1 => address(self.choices),
                _ => words[place] ^ 1 << self.choices.below(64),
            };
        }
        self.machine.put(at, &words[..]);
        at
    }

    fn prps(&mut self, start: u64, length: u64, scattered: bool) -> [u64; 2] {
        let (page, first) = (self.page, start / self.page);
        let mut pages: Vec<_> = (first + 1..(start + length).div_ceil(page))
            .map(|number| if scattered { self.buffer() } else { number * page })
            .collect();
        let second = match pages[..] {
            [] => 0,
            [only] => only,
            _ if self.choices.one_in(3) => {
                // So near the end of a page that it has to go on in another, or in the same.
                let here = self.choices.below(pages.len() as u32 - 1) as usize;
                let (next, rest) = (self.list_page(), pages.split_off(here));
                pages.push(self.write_list(next, rest));
                let at = self.list_page() + page - 8 * pages.len() as u64;
                self.write_list(at, pages)
            }
            _ => self.list(pages),
        };
        [start, second]
    }

    /// Built from its end to its start, so that each segment can point to the next.
    fn sgl(&mut self, start: u64, length: u64, scattered: bool) -> [u64; 2] {
        if self.choices.one_in(128) {
            let (at, each) = (self.list_page(), self.choices.pick(&[512, 512, 16, 0]));
            let link = [at, SEGMENT | 32];
            self.write_list(at, [[start, each], link].concat());
            return link;
        }
        let (mut words, mut rest, mut kind) = (Vec::new(), length, LAST_SEGMENT);
        for _ in 0..self.choices.below(6) {
            let piece = self.choices.within(0..rest + 1);
            rest -= piece;
            let address = if scattered { self.buffer() } else { start + rest };
            let bucket = if scattered && self.choices.one_in(8) { BIT_BUCKET } else { 0 };
            words.splice(..0, [address, bucket | piece]);
            if self.choices.one_in(3) {
                let size = kind | (8 * words.len() as u64);
                (words, kind) = (vec![self.list(words), size], SEGMENT);
            }
        }
        if words.is_empty() {
            return [start, rest];
        }
        words.splice(..0, [start, rest]);
        let size = kind | (8 * words.len() as u64);
        [self.list(words), size]
    }
}
