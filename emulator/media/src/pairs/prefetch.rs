//! Fetching from memory what finding some keys will need.
//!
//! One lookup waits in turn for the index, the entry and the value. The waits of different keys
//! overlap if each step is taken for all of them before the next.

use std::hash::BuildHasher;

use super::entry::Word;
use super::{CHUNK, Key, PairStore};
use crate::{Hint, index, prefetch};

/// So many keys take each step together.
const GROUP: usize = 32;

impl PairStore {
    /// Prepares for finding some keys, which need not exist. `found` gets the number of each that seems
    /// to, and where its value then starts. Nothing changes.
    pub fn look_up(
        &mut self,
        mut keys: impl ExactSizeIterator<Item = Option<Key>>,
        mut found: impl FnMut(usize, Hint),
    ) {
        for first in (0..keys.len()).step_by(GROUP) {
            let (mut hashes, mut entries, count) =
                ([None; GROUP], [None; GROUP], keys.len().min(GROUP));
            for (hash, key) in hashes.iter_mut().zip(keys.by_ref()) {
                *hash = key.map(|key| self.hasher.hash_one(key));
            }
            // The first entry whose hash looks right is nearly always the key's own.
            for (entry, hash) in entries.iter_mut().zip(&hashes[..count]) {
                *entry = hash.and_then(|hash| self.index.find(hash, |_| true).copied());
            }
            entries[..count].iter().flatten().for_each(|entry| prefetch(self.entry(*entry)));
            for (number, entry) in (first..).zip(&entries[..count]) {
                if let Some(hint) = entry.and_then(|entry| self.hint_for(entry)) {
                    found(number, hint);
                }
            }
        }
        // An entry that the disk cannot give is to fail its own command, and not the next one.
        let _ = self.region.settle();
    }

    #[inline]
    fn hint_for(&self, entry: u32) -> Option<Hint> {
        let Word { chunk, length, whole } = Word::of(self.entry(entry))?;
        let length = if whole { length as usize } else { CHUNK };
        self.region.bytes().get(index(chunk) * CHUNK..)?.get(..length).map(Hint::of)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DiskFault, PairGeometry, Region};

    #[test]
    fn the_hints_are_of_the_values_of_nearly_all_keys_that_exist() {
        let geometry = PairGeometry { capacity: 1 << 20, longest_value: 1000 };
        let region = Region::anonymous(geometry.bytes()).unwrap();
        let mut store = PairStore::over(geometry, region, &[]).unwrap();
        let key = |number: usize| Key::new(&number.to_le_bytes());
        for number in (0..1000_usize).step_by(2) {
            let length = number.try_into().unwrap();
            store.write(key(number).unwrap(), length, |_| Ok::<_, DiskFault>(())).unwrap();
        }
        let mut right = 0;

        store.look_up((0..1000).map(key), |number, hint| {
            right += usize::from(hint.length() == number)
        });

        // About one key in twenty shares its short hash with a neighbour in the index.
        assert!(right > 400, "only {right} of 500 hints are right");
    }
}
