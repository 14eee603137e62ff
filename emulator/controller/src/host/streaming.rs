//! A copy that goes round the processor's caches, and so does not first fetch what it replaces.

#![expect(unsafe_code)]

use vm_memory::VolatileSlice;

/// Copies as many bytes as both have.
#[cfg(target_arch = "x86_64")]
#[inline]
pub fn copy(from: VolatileSlice<'_>, to: &mut [u8]) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

    let length = from.len().min(to.len());
    // SAFETY: any 16 bytes are a valid vector.
    let ([], vectors, []) = (unsafe { to[..length].align_to_mut::<__m128i>() }) else {
        from.copy_to(to);
        return;
    };
    let guard = from.ptr_guard();
    for (index, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: both places are within `length`, and the one that is written is aligned.
        unsafe {
            _mm_stream_si128(vector, _mm_loadu_si128(guard.as_ptr().cast::<__m128i>().add(index)));
        }
    }
    // SAFETY: every x86-64 processor has it. It orders those stores before any later access.
    unsafe { _mm_sfence() };
}

#[cfg(not(target_arch = "x86_64"))]
pub fn copy(from: VolatileSlice<'_>, to: &mut [u8]) {
    from.copy_to(to);
}

#[cfg(test)]
mod tests {
    #[test]
    fn copies_just_what_fits_at_any_alignment() {
        let mut source: Vec<u8> = (1..=100).collect();
        for (start, length) in (0..32).flat_map(|start| (0..70).map(move |length| (start, length)))
        {
            let (mut found, mut expected) = (vec![0; 200], vec![0; 200]);
            expected[start..][..length].copy_from_slice(&source[3..][..length]);

            super::copy((&mut source[3..][..length]).into(), &mut found[start..]);
            super::copy((&mut source[3..]).into(), &mut found[start..][..length]);

            assert_eq!(found, expected);
        }
    }
}
