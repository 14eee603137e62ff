//! Who has which part of a link's arena.

use crate::{ARENA, Span};

pub const PAGE: u32 = 4096;

/// Parts are powers of two. The last to be given back is the next to be lent, while it is cached.
#[derive(Default)]
pub struct Arena {
    free: [Vec<u32>; 32],
    end: u32,
    lent: u32,
}

impl Arena {
    /// None until others have been given back.
    pub fn lend(&mut self, bytes: u32) -> Option<Span> {
        let length = bytes.max(PAGE).checked_next_power_of_two()?;
        let offset = self.free[length.ilog2() as usize].pop().or_else(|| self.carve(length))?;
        self.lent += 1;
        Some(Span { offset, length })
    }

    fn carve(&mut self, length: u32) -> Option<u32> {
        if length > ARENA - self.end && self.lent == 0 {
            *self = Self::default();
        }
        let offset = self.end;
        self.end = offset.checked_add(length).filter(|end| *end <= ARENA)?;
        Some(offset)
    }

    pub fn give_back(&mut self, part: Span) {
        self.free[part.length.ilog2() as usize].push(part.offset);
        self.lent -= 1;
    }
}
