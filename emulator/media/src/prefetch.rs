//! Hints that have the processor fetch memory early, so that whatever reads it next waits less.

#![expect(unsafe_code)]

const CACHE_LINE: usize = 64;

/// Where some bytes were. It borrows nothing, since a hint is harmless at any address.
#[derive(Clone, Copy, Default)]
pub struct Hint {
    address: usize,
    length: usize,
}

impl Hint {
    #[inline]
    pub fn of(bytes: &[u8]) -> Self {
        Self::at(bytes.as_ptr(), bytes.len())
    }

    #[inline]
    pub fn at(start: *const u8, length: usize) -> Self {
        Self { address: start.addr(), length }
    }

    #[inline]
    pub fn length(self) -> usize {
        self.length
    }

    /// Its start, of at most this length.
    #[inline]
    pub fn first(self, length: usize) -> Self {
        Self { length: self.length.min(length), ..self }
    }

    #[inline]
    pub fn fetch(self) {
        // Every block is a multiple of this, so the loop's own work is shared by eight lines.
        const STEP: usize = 8 * CACHE_LINE;
        let mut done = 0;
        while done + STEP <= self.length {
            (0..8).for_each(|line| self.fetch_line(done + line * CACHE_LINE));
            done += STEP;
        }
        while done < self.length {
            self.fetch_line(done);
            done += CACHE_LINE;
        }
    }

    /// Takes the lines from any other core that has them, so that stores to them do not wait in turn.
    #[inline]
    pub fn claim(self) {
        #[cfg(target_arch = "x86_64")]
        for offset in (0..self.length).step_by(CACHE_LINE) {
            // SAFETY: it changes nothing, and never faults. An x86-64 processor without it ignores it.
            unsafe {
                std::arch::asm!(
                    "prefetchw [{}]",
                    in(reg) self.address.wrapping_add(offset),
                    options(nostack, readonly, preserves_flags),
                );
            }
        }
    }

    #[inline(always)]
    fn fetch_line(self, offset: usize) {
        let line = std::ptr::without_provenance::<i8>(self.address.wrapping_add(offset));
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has the instruction. It changes nothing, and never faults.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line);
        }
        let _ = line;
    }
}

#[inline]
pub fn prefetch(bytes: &[u8]) {
    Hint::of(bytes).fetch();
}
