//! Giving each thread that polls a core of its own, among those that the process may use.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use serde::Serialize;

use super::server::Server;

/// Both lists are empty if there are too few cores, since the scheduler shares those out better.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Cores {
    /// One for each thread of the load.
    pub load: Vec<usize>,
    /// Those of the emulator, if `perf` has started it.
    pub emulator: Vec<usize>,
}

impl Cores {
    /// The `others` are servers that `perf` has not started. They are left where they are, and the
    /// load keeps off the cores that they are confined to.
    pub fn choose(load: usize, emulator: usize, others: &[Server]) -> Self {
        // The scheduler has found this core free, so two runs on a large machine do not collide.
        let (mut allowed, current) = (allowed_to(None), sched_getcpu());
        let first = allowed.partition_point(|core| *core < current);
        allowed.rotate_left(first);
        let confined = others.iter().map(|server| allowed_to(Some(server.pid())));
        let taken: Vec<_> =
            confined.filter(|cores| cores.len() < allowed.len()).flatten().collect();
        allowed.retain(|core| !taken.contains(core));
        Self::deal(siblings_last(allowed, siblings), load, emulator)
    }

    fn deal(cores: Vec<usize>, load: usize, emulator: usize) -> Self {
        match cores.get(..load + emulator).map(|cores| cores.split_at(load)) {
            Some((load, emulator)) => Self { load: load.into(), emulator: emulator.into() },
            None => Self::default(),
        }
    }

    /// Pins the calling thread, which has this number among the load's.
    pub fn pin_load(&self, thread: usize) -> Result<()> {
        self.load.get(thread).map_or(Ok(()), |core| pin(None, &[*core]))
    }

    pub fn pin_emulator(&self, threads: &[Pid]) -> Result<()> {
        let threads = if self.emulator.is_empty() { &[] } else { threads };
        threads.iter().try_for_each(|thread| pin(Some(*thread), &self.emulator))
    }
}

fn allowed_to(process: Option<Pid>) -> Vec<usize> {
    let set = sched_getaffinity(process).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|core| set.is_set(*core)).collect()
}

fn pin(thread: Option<Pid>, cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cores.iter().for_each(|core| set.set(*core));
    sched_setaffinity(thread, &set).with_context(|| format!("cannot pin a thread to {cores:?}"))
}

/// This is the same for all the hardware threads of one physical core.
fn siblings(core: usize) -> Option<String> {
    fs::read_to_string(format!("/sys/devices/system/cpu/cpu{core}/topology/core_cpus_list")).ok()
}

/// Puts one hardware thread of each physical core first, since two on one core slow each other.
fn siblings_last(cores: Vec<usize>, siblings: impl Fn(usize) -> Option<String>) -> Vec<usize> {
    let mut seen = BTreeSet::new();
    let (first, rest): (Vec<_>, _) =
        cores.into_iter().partition(|core| siblings(*core).is_none_or(|list| seen.insert(list)));
    [first, rest].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_get_separate_physical_cores_while_there_are_any() {
        let order = siblings_last(vec![3, 4, 5, 2], |core| Some((core / 2).to_string()));

        assert_eq!(Cores::deal(order, 1, 2), Cores { load: vec![3], emulator: vec![4, 5] });
    }

    #[test]
    fn nothing_is_pinned_with_too_few_cores() {
        assert_eq!(Cores::deal(vec![0, 1], 2, 1), Cores::default());
    }
}
