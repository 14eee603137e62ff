//! Keys, and the entries and links that say where their values are.

use std::hash::{Hash, Hasher};

/// The bytes of a key, its length, and from byte 24 a [`Word`].
pub type Entry = [u8; 32];

const LENGTH_BITS: u32 = 26;
const CHUNK_BITS: u32 = 36;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    /// Zero beyond the length.
    bytes: [u8; 16],
    length: u8,
}

impl Hash for Key {
    /// One write is much faster than one for each field.
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.bytes());
    }
}

impl Key {
    /// None if it is longer than 16 bytes.
    #[inline]
    pub fn new(key: &[u8]) -> Option<Self> {
        let mut bytes = [0; 16];
        bytes.get_mut(..key.len())?.copy_from_slice(key);
        Some(Self { bytes, length: key.len().try_into().ok()? })
    }

    /// The first `length` of some bytes. None if that is more than they are.
    #[inline]
    pub fn at_start_of(bytes: [u8; 16], length: u8) -> Option<Self> {
        let beyond = u128::MAX.unbounded_shl(8 * u32::from(length));
        let bytes = (u128::from_le_bytes(bytes) & !beyond).to_le_bytes();
        (length <= 16).then_some(Self { bytes, length })
    }

    #[inline]
    pub(super) fn of(entry: &Entry) -> Option<Self> {
        Self::at_start_of(*entry.first_chunk()?, entry[16])
    }

    pub(super) fn put_in(&self, entry: &mut Entry) {
        entry[..16].copy_from_slice(&self.bytes);
        entry[16] = self.length;
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

/// In an entry, a value's first chunk and its bytes. In a link, the next run and this one's chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word {
    pub chunk: u64,
    pub length: u32,
    /// Whether no link follows.
    pub whole: bool,
}

impl Word {
    pub fn pack(self) -> [u8; 8] {
        let flags = (0b10 | u64::from(self.whole)) << (CHUNK_BITS + LENGTH_BITS);
        (flags | self.chunk << LENGTH_BITS | u64::from(self.length)).to_le_bytes()
    }

    /// None if it is not in use.
    #[inline]
    pub fn unpack(word: [u8; 8]) -> Option<Self> {
        let word = u64::from_le_bytes(word);
        let length = u32::try_from(word & ((1 << LENGTH_BITS) - 1)).ok()?;
        let chunk = word >> LENGTH_BITS & ((1 << CHUNK_BITS) - 1);
        (word >> 63 == 1).then_some(Self { chunk, length, whole: word >> 62 & 1 == 1 })
    }

    #[inline]
    pub fn of(entry: &Entry) -> Option<Self> {
        Self::unpack(*entry.last_chunk()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_ignores_the_bytes_beyond_its_length() {
        let bytes = [0xa5; 256];
        for length in 0..=u8::MAX {
            assert_eq!(Key::at_start_of([0xa5; 16], length), Key::new(&bytes[..length.into()]));
        }
    }
}
