//! Finding the entries that cannot be right, and dropping them.
//!
//! Values have no checksums. So where entries contradict each other, those with the most
//! contradictions go, and of two that contradict only each other, both.

use std::collections::{HashMap, HashSet};
use std::io;
use std::ops::Range;

use super::entry::{Entry, Key, Word};
use super::{PairStore, Value, charge};
use crate::DiskFault;

pub struct DamagedPair {
    /// The entry's number, and its bytes.
    pub entry: u32,
    pub contents: [u8; 32],
    /// None if the entry gives it an impossible length.
    pub key: Option<Key>,
    pub problem: &'static str,
}

/// An entry that makes sense by itself.
struct Claim {
    value: Value,
    key: Key,
    runs: Vec<Range<u64>>,
}

/// For each claim, how many times one of its runs overlaps another run.
fn overlaps(claims: &[Claim]) -> Vec<usize> {
    let sorted = |edge: fn(&Range<u64>) -> u64| {
        let mut edges: Vec<_> = claims.iter().flat_map(|claim| &claim.runs).map(edge).collect();
        edges.sort_unstable();
        edges
    };
    let (starts, ends) = (sorted(|run| run.start), sorted(|run| run.end));
    let of_run = |run: &Range<u64>| {
        let begun = starts.partition_point(|start| *start < run.end);
        begun - ends.partition_point(|end| *end <= run.start) - 1
    };
    claims.iter().map(|claim| claim.runs.iter().map(of_run).sum()).collect()
}

impl PairStore {
    /// The pairs without which the store is sound, in the order of their entries.
    pub fn damaged_pairs(&mut self) -> Result<Vec<DamagedPair>, DiskFault> {
        let (mut problems, mut claims) = (Vec::new(), Vec::new());
        let mut seen = HashSet::<Entry>::new();
        for value in self.stored_values() {
            match self.check(value) {
                Err(problem) => problems.push((value.entry, problem)),
                Ok(_) if !seen.insert(*self.entry(value.entry)) => {
                    problems.push((value.entry, "it is a copy of another entry, which stays"));
                }
                Ok(key) => claims.push(Claim { value, key, runs: self.runs.clone() }),
            }
        }
        let mut reject =
            |claims: &mut Vec<Claim>, problem, test: &mut dyn FnMut(&Claim) -> bool| {
                let rejected = claims.extract_if(.., |claim| test(claim));
                problems.extend(rejected.map(|claim| (claim.value.entry, problem)));
            };
        loop {
            let counts = overlaps(&claims);
            let Some(most @ 1..) = counts.iter().copied().max() else { break };
            let mut counts = counts.into_iter();
            reject(&mut claims, "its value overlaps another", &mut |_| counts.next() == Some(most));
        }
        let mut uses = HashMap::<Key, usize>::new();
        claims.iter().for_each(|claim| *uses.entry(claim.key).or_default() += 1);
        reject(&mut claims, "another entry has the same key", &mut |claim| uses[&claim.key] > 1);
        let mut room = self.geometry.capacity;
        reject(&mut claims, "the namespace has no room for it", &mut |claim| {
            room.checked_sub(charge(claim.value.length())).map(|left| room = left).is_none()
        });
        problems.sort_unstable();
        let describe = |(entry, problem)| {
            let contents = *self.entry(entry);
            DamagedPair { entry, contents, key: Key::of(&contents), problem }
        };
        let damaged = problems.into_iter().map(describe).collect();
        self.region.settle().map(|()| damaged)
    }

    /// The bytes to which a damaged pair's entry leads, if it leads to any.
    pub fn salvage(&mut self, pair: &DamagedPair) -> Option<Vec<u8>> {
        let (value, mut bytes) =
            (Value { word: Word::of(&pair.contents)?, entry: pair.entry }, Vec::new());
        let keep = |piece: &[u8]| {
            bytes.extend_from_slice(piece);
            Ok::<_, DiskFault>(())
        };
        self.read(value, value.length(), keep).ok().map(|()| bytes)
    }

    /// Clears these entries and nothing else. The journal must have been taken up.
    pub fn drop_pairs(mut self, pairs: &[DamagedPair]) -> io::Result<()> {
        pairs.iter().try_for_each(|pair| self.commit(pair.entry, [0; 8]))?;
        self.region.sync_now()
    }
}
