//! A die, which works through its queue in order. A host's read can go ahead of that.

use std::collections::VecDeque;

use super::NandSettings;

#[derive(Clone, Copy)]
pub enum Operation {
    Read,
    Program,
    /// One or more erases in a row.
    Erases,
}

#[derive(Clone, Default)]
pub struct Die {
    /// Each queued operation, and when it ends, less `shift`.
    queue: VecDeque<(Operation, u64)>,
    /// How long reads have held the queue up, in all.
    shift: u64,
    reading_until: u64,
    pub idle_at: u64,
    pub suspensions: u64,
}

impl Die {
    #[inline]
    fn forget_before(&mut self, now: u64) {
        while self.queue.front().is_some_and(|(_, end)| end + self.shift <= now) {
            self.queue.pop_front();
        }
    }

    /// Queues an operation, and returns its end.
    #[inline]
    pub fn queue(&mut self, now: u64, ready: u64, operation: Operation, duration: u64) -> u64 {
        self.forget_before(now);
        self.idle_at = self.idle_at.max(ready) + duration;
        self.queue.push_back((operation, self.idle_at - self.shift));
        self.idle_at
    }

    /// Puts a read ahead of the queue, and returns its end.
    #[inline]
    pub fn read_first(&mut self, now: u64, duration: u64, settings: &NandSettings) -> u64 {
        self.forget_before(now);
        let start = match self.reading_until {
            until if until > now => until,
            _ => now + self.interrupt(now, settings),
        };
        (self.reading_until, self.idle_at) = (start, self.idle_at.max(start));
        self.prolong_first(duration);
        self.reading_until
    }

    /// Makes the operation that was queued last take longer.
    pub fn prolong_last(&mut self, time: u64) {
        self.idle_at += time;
        self.queue.back_mut().into_iter().for_each(|(_, end)| *end += time);
    }

    /// Makes the last read that went ahead of the queue take longer.
    #[inline]
    pub fn prolong_first(&mut self, time: u64) {
        self.shift += time;
        self.reading_until += time;
        self.idle_at += time;
    }

    /// Suspends the operation under way or lets it end, and returns how long that takes.
    fn interrupt(&mut self, now: u64, settings: &NandSettings) -> u64 {
        let Some(&(operation, end)) = self.queue.front() else { return 0 };
        let left = end + self.shift - now;
        let (wait, suspension) = match operation {
            Operation::Read => (left, None),
            Operation::Program => (left, settings.program_suspend),
            Operation::Erases => ((left - 1) % settings.erase.max(1) + 1, settings.erase_suspend),
        };
        if let Some(time) = suspension.filter(|time| *time < wait) {
            (self.shift, self.idle_at) = (self.shift + time, self.idle_at + time);
            self.suspensions += 1;
            return time;
        }
        if wait == left {
            self.queue.pop_front();
        }
        wait
    }
}
