//! A copy that goes round the processor's caches, and so does not first fetch what it replaces.

#![expect(unsafe_code)]

use std::cell::Cell;

/// A shorter copy is faster through the caches.
const SHORTEST: usize = 4096;

thread_local! {
    /// Whether this thread has started a copy since it last finished them.
    static UNFINISHED: Cell<bool> = const { Cell::new(false) };
}

/// Fills a place in a store from memory that another process may be changing.
///
/// # Safety
///
/// `from` is readable for as many bytes as `to` has, and does not overlap it.
#[inline]
pub unsafe fn copy_to_store(from: *const u8, to: &mut [u8]) {
    // SAFETY: the caller has promised the first condition, and the next line keeps the second.
    unsafe { start_copy_to_store(from, to) };
    finish_copies();
}

/// Does [`copy_to_store`] without waiting for the memory, which takes as long as the copy of a page.
/// This thread sees the new bytes at once, and a killed process does not lose them.
///
/// # Safety
///
/// `from` is readable for as many bytes as `to` has, and does not overlap it. This thread calls
/// [`finish_copies`] before another thread or process is let at those bytes.
#[inline]
pub unsafe fn start_copy_to_store(from: *const u8, to: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if to.len() >= SHORTEST && to.len().is_multiple_of(64) && to.as_ptr().addr().is_multiple_of(16)
    {
        UNFINISHED.set(true);
        // The intrinsic for these stores forbids even this thread to use the bytes before a fence.
        // SAFETY: the loop counts up to zero, through whole lines that are inside both places. The
        // place that is written is aligned, and every x86-64 processor has the instructions.
        return unsafe {
            std::arch::asm!(
                "2:",
                ".irp part, 0, 16, 32, 48",
                "movdqu {vector}, [{from_end} + {offset} + \\part]",
                "movntdq [{to_end} + {offset} + \\part], {vector}",
                ".endr",
                "add {offset}, 64",
                "jnz 2b",
                from_end = in(reg) from.add(to.len()),
                to_end = in(reg) to.as_mut_ptr_range().end,
                offset = inout(reg) to.len().wrapping_neg() => _,
                vector = out(xmm_reg) _,
                options(nostack),
            );
        };
    }
    // SAFETY: the caller has promised this.
    unsafe { from.copy_to_nonoverlapping(to.as_mut_ptr(), to.len()) };
}

/// Does [`start_copy_to_store`] from our own memory, with the same need for [`finish_copies`].
#[inline]
pub(crate) fn start_copy(from: &[u8], to: &mut [u8]) {
    assert_eq!(from.len(), to.len());
    // SAFETY: the borrows cannot overlap. A thread finishes its copies before it gives up a store.
    unsafe { start_copy_to_store(from.as_ptr(), to) };
}

/// Orders the copies that this thread has started before all that it does afterwards.
#[inline]
pub fn finish_copies() {
    if UNFINISHED.replace(false) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has the instruction.
        unsafe {
            std::arch::x86_64::_mm_sfence();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_just_what_fits_at_any_alignment() {
        let source: Vec<u8> = (1..=251).cycle().take(2 * SHORTEST).collect();
        for start in 0..32 {
            for length in (0..40).chain(SHORTEST - 1..SHORTEST + 70) {
                let (mut found, mut expected) = (vec![0; 2 * SHORTEST], vec![0; 2 * SHORTEST]);
                expected[start..][..length].copy_from_slice(&source[3..][..length]);

                // SAFETY: the source is longer than any length here.
                unsafe { copy_to_store(source[3..].as_ptr(), &mut found[start..][..length]) };

                assert_eq!(found, expected);
            }
        }
    }
}
