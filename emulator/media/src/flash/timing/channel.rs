//! A channel, which carries one transfer at a time.

use std::collections::VecDeque;

/// The stretches of time that are taken, in order.
#[derive(Clone, Default)]
pub struct Channel(VecDeque<(u64, u64)>);

impl Channel {
    /// Takes the first gap from `ready` on that is long enough, and returns the transfer's end.
    pub fn book(&mut self, now: u64, ready: u64, duration: u64) -> u64 {
        if duration == 0 {
            return ready;
        }
        while self.0.front().is_some_and(|(_, end)| *end <= now) {
            self.0.pop_front();
        }
        let (mut at, mut start) = (self.0.partition_point(|(_, end)| *end <= ready), ready);
        while let Some((_, end)) = self.0.get(at).filter(|(next, _)| *next < start + duration) {
            (at, start) = (at + 1, *end);
        }
        match at.checked_sub(1).map(|before| &mut self.0[before]) {
            Some((_, end)) if *end == start => *end += duration,
            _ => self.0.insert(at, (start, start + duration)),
        }
        start + duration
    }
}
