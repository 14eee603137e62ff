//! What commands do to the media: counted for each namespace, and listed for the command in hand.

use std::ops::Range;

use nvmelab_config::LAST_LENT;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Read,
    Write,
    Deallocate,
    /// Zones were reset. Only the length of the range means anything.
    Erase,
}

#[derive(Clone)]
pub struct Touch {
    pub nsid: u32,
    pub work: Work,
    /// These are bytes of the namespace's data, without metadata.
    pub bytes: Range<u64>,
}

/// What a namespace has done since the emulator started, or since it was made.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Usage {
    pub reads: u64,
    pub bytes_read: u64,
    pub writes: u64,
    pub bytes_written: u64,
    pub bytes_deallocated: u64,
}

impl Usage {
    #[inline]
    pub fn count(&mut self, work: Work, length: u64) {
        self.add(work, 1, length);
    }

    #[inline]
    fn add(&mut self, work: Work, commands: u64, length: u64) {
        let (count, total) = match work {
            Work::Read => (&mut self.reads, &mut self.bytes_read),
            Work::Write => (&mut self.writes, &mut self.bytes_written),
            Work::Deallocate | Work::Erase => (&mut 0, &mut self.bytes_deallocated),
        };
        (*count, *total) = (*count + commands, total.wrapping_add(length));
    }

    fn plus(mut self, more: &Self) -> Self {
        self.add(Work::Read, more.reads, more.bytes_read);
        self.add(Work::Write, more.writes, more.bytes_written);
        self.add(Work::Deallocate, 0, more.bytes_deallocated);
        self
    }
}

pub struct Meter {
    /// Each namespace's usage, by NSID.
    usage: Vec<Usage>,
    /// The usage of the namespaces that are gone.
    forgotten: Usage,
    /// What the command in hand has done so far.
    pub touches: Vec<Touch>,
}

impl Default for Meter {
    fn default() -> Self {
        let usage = vec![Usage::default(); LAST_LENT as usize + 1];
        Self { usage, forgotten: Usage::default(), touches: Vec::new() }
    }
}

impl Meter {
    /// Counts work that does not reach the flash. Here and below, the NSID has to be valid.
    #[inline]
    pub fn count(&mut self, nsid: u32, work: Work, length: u64) {
        self.usage[nsid as usize].count(work, length);
    }

    /// Moves here the reads and writes that a worker thread has counted.
    pub fn take_from(&mut self, worker: &mut Self) {
        for (usage, more) in self.usage.iter_mut().zip(&mut worker.usage) {
            if more.reads | more.writes != 0 {
                *usage = usage.plus(&std::mem::take(more));
            }
        }
    }

    /// Counts work, and lists it for the media model.
    #[inline]
    pub fn note(&mut self, nsid: u32, work: Work, bytes: Range<u64>) {
        self.count(nsid, work, bytes.end - bytes.start);
        if !bytes.is_empty() {
            self.touches.push(Touch { nsid, work, bytes });
        }
    }

    /// Counts and lists work on so many bytes that are scattered.
    #[inline]
    pub fn note_pieces(
        &mut self,
        nsid: u32,
        work: Work,
        length: u64,
        pieces: impl Iterator<Item = Range<u64>>,
    ) {
        self.count(nsid, work, length);
        let pieces = pieces.filter(|bytes| !bytes.is_empty());
        self.touches.extend(pieces.map(|bytes| Touch { nsid, work, bytes }));
    }

    pub fn usage(&self, nsid: u32) -> Usage {
        self.usage[nsid as usize]
    }

    /// What the whole drive has done since the emulator started.
    pub fn total(&self) -> Usage {
        self.usage.iter().fold(self.forgotten, Usage::plus)
    }

    pub fn forget(&mut self, nsid: u32) {
        self.forgotten = self.forgotten.plus(&std::mem::take(&mut self.usage[nsid as usize]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_total_keeps_what_a_deleted_namespace_has_done() {
        let mut meter = Meter::default();
        meter.count(1, Work::Write, 4096);
        meter.count(2, Work::Write, 512);

        meter.forget(1);

        assert_eq!((meter.usage(1).bytes_written, meter.total().bytes_written), (0, 4608));
    }

    #[test]
    fn a_workers_counts_move_whatever_their_mix() {
        for (reads, writes) in [(1, 0), (0, 1), (1, 1), (3, 2)] {
            let (mut drive, mut worker) = (Meter::default(), Meter::default());
            (0..reads).for_each(|_| worker.count(1, Work::Read, 512));
            (0..writes).for_each(|_| worker.count(1, Work::Write, 4096));

            drive.take_from(&mut worker);

            let (moved, left) = (drive.usage(1), worker.usage(1));
            assert_eq!((moved.reads, moved.bytes_read), (reads, reads * 512));
            assert_eq!((moved.writes, moved.bytes_written), (writes, writes * 4096));
            assert_eq!((left.reads, left.writes), (0, 0));
        }
    }
}
