//! A descriptor's position, which threads and processes may share.

use std::os::fd::AsFd;

use rustix::fs::{SeekFrom, seek, tell};
use rustix::io::Result;

use crate::task::{Outcome, Task};

/// The bytes that a read or write has taken at the position. They are taken in one step before it
/// starts, so no other gets the same.
pub struct Claim<F> {
    fd: F,
    /// None for an append, which the emulator places.
    end: Option<u64>,
    length: u64,
}

impl<F: AsFd> Claim<F> {
    pub fn make(fd: F, task: &mut Task) -> Result<Self> {
        let (length, mut end) = (task.request.length, None);
        if !task.request.flags.append() {
            let after = seek(&fd, SeekFrom::Current(length.cast_signed()))?;
            (task.request.position, end) = (after - length, Some(after));
        }
        Ok(Self { fd, end, length })
    }

    /// Gives back what was not moved. After an error, others' later claims stay where they are.
    pub fn settle(self, outcome: Outcome) {
        let moved = u64::try_from(outcome.result).ok();
        let back = |count: u64| SeekFrom::Current(-count.cast_signed());
        let step = match (self.end, moved) {
            (None, Some(1..)) => SeekFrom::Start(outcome.value),
            (Some(_), Some(moved)) if moved < self.length => back(self.length - moved),
            (Some(end), None) if tell(&self.fd) == Ok(end) => back(self.length),
            _ => return,
        };
        let _ = seek(&self.fd, step);
    }
}
