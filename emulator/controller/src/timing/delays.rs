//! Completions that are waiting for their time. Each has a slot promised in its queue.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use nvmelab_spec::Completion;
use serde::Serialize;

use crate::controller::Controller;

/// A completion that is later than this, in nanoseconds, counts as late.
const TOLERANCE: u64 = 2000;

struct Delayed {
    /// The time, and then the order of arrival.
    due: (u64, u64),
    completion: Completion,
    nsid: u32,
}

impl Ord for Delayed {
    fn cmp(&self, other: &Self) -> Ordering {
        other.due.cmp(&self.due)
    }
}

impl PartialOrd for Delayed {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Delayed {
    fn eq(&self, other: &Self) -> bool {
        self.due == other.due
    }
}

impl Eq for Delayed {}

#[derive(Default)]
pub struct Delays {
    soonest_first: BinaryHeap<Delayed>,
    arrivals: u64,
}

impl Delays {
    #[inline]
    pub fn next_due(&self) -> Option<u64> {
        self.soonest_first.peek().map(|delayed| delayed.due.0)
    }

    /// Drops a submission queue's, and returns how many there were.
    pub fn discard(&mut self, sqid: u16) -> usize {
        let before = self.soonest_first.len();
        self.soonest_first.retain(|delayed| delayed.completion.sqid != sqid);
        before - self.soonest_first.len()
    }
}

/// How well this machine has kept up with the model.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Lateness {
    delayed: u64,
    late: u64,
    total_lateness_ns: u64,
    worst_lateness_ns: u64,
}

impl Controller {
    pub(crate) fn delay(&mut self, completion: Completion, nsid: u32, due: u64) {
        if let Some((_, cq)) = self.live.queues.pair(completion.sqid) {
            cq.delayed += 1;
            let delays = &mut self.live.delays;
            delays.arrivals += 1;
            delays.soonest_first.push(Delayed { due: (due, delays.arrivals), completion, nsid });
        }
    }

    /// Hands the completions whose time has come to their queues. With none, it reads no clock.
    #[inline]
    pub(crate) fn release_due(&mut self) {
        if self.live.delays.next_due().is_some() {
            self.release(self.clock.now());
        }
    }

    fn release(&mut self, now: u64) {
        while self.live.delays.next_due().is_some_and(|due| due <= now)
            && let Some(Delayed { due, completion, .. }) = self.live.delays.soonest_first.pop()
        {
            let (lateness, by) = (&mut self.lateness, now - due.0);
            lateness.delayed += 1;
            lateness.late += u64::from(by > TOLERANCE);
            lateness.total_lateness_ns = lateness.total_lateness_ns.saturating_add(by);
            lateness.worst_lateness_ns = lateness.worst_lateness_ns.max(by);
            self.free_slot(completion.sqid);
            self.hand_over(completion);
        }
    }

    /// Ends the wait of a namespace's I/O commands, and returns how many there were.
    pub(crate) fn hasten(&mut self, nsid: u32) -> usize {
        let waiting = std::mem::take(&mut self.live.delays.soonest_first).into_iter();
        let (chosen, others): (Vec<_>, _) =
            waiting.partition(|delayed| delayed.nsid == nsid && delayed.completion.sqid != 0);
        self.live.delays.soonest_first = others.into();
        for Delayed { completion, .. } in &chosen {
            self.free_slot(completion.sqid);
            self.hand_over(*completion);
        }
        chosen.len()
    }

    /// Takes back the slot that a waiting command was promised.
    pub(crate) fn free_slot(&mut self, sqid: u16) {
        self.live.queues.pair(sqid).into_iter().for_each(|(_, cq)| cq.delayed -= 1);
    }
}
