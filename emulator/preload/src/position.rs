//! A descriptor's position, which threads and processes may share.

use std::os::fd::AsFd;

use rustix::fs::{SeekFrom, seek, tell};
use rustix::io::Result;

use crate::task::{Outcome, Task};

/// The bytes that a read or write has taken at the position. They are taken in one step before it
/// starts, so no other gets the same.
pub struct Claim<F> {
    fd: F,
    end: u64,
    length: u64,
}

impl<F: AsFd> Claim<F> {
    pub fn make(fd: F, task: &mut Task) -> Result<Self> {
        let length = task.request.length;
        let end = seek(&fd, SeekFrom::Current(length.cast_signed()))?;
        task.request.position = end - length;
        Ok(Self { fd, end, length })
    }

    /// Gives back what was not moved. After an error, others' later claims stay where they are.
    pub fn settle(self, outcome: Outcome) {
        let moved = u64::try_from(outcome.result).ok();
        let back = |count: u64| SeekFrom::Current(-count.cast_signed());
        let step = match moved {
            Some(moved) if moved < self.length => back(self.length - moved),
            None if tell(&self.fd) == Ok(self.end) => back(self.length),
            _ => return,
        };
        let _ = seek(&self.fd, step);
    }
}
