//! Times I/O commands, from their fetch until the transport gets their completions, for as long as
//! anyone holds a [`super::sample::Sample`].
//!
//! A burst is fetched and answered as a whole, so the clock is read twice for each burst and not for
//! each command. Only a command that outlasts its burst is looked up in a table.

use std::collections::HashMap;
use std::sync::Arc;

use hdrhistogram::Histogram;
use nvmelab_spec::{Command, Completion, Status};
use serde::{Deserialize, Serialize};

use super::Drive;
use crate::queues::QueueId;
use crate::subsystem::timing::Class;

/// A longer latency, of over an hour, is counted as this one.
const LONGEST: u64 = 1 << 42;
const SIGNIFICANT_DIGITS: u8 = 2;

/// The latencies of some commands, in nanoseconds.
#[derive(Clone, Deserialize, Serialize)]
#[serde(from = "Buckets", into = "Buckets")]
pub struct Latencies {
    histogram: Histogram<u64>,
    total: u128,
}

/// Latencies as they are sent: only the buckets that are not empty, each as its middle and its count.
#[derive(Deserialize, Serialize)]
struct Buckets {
    total_ns: u128,
    buckets: Vec<(u64, u64)>,
}

impl From<Latencies> for Buckets {
    fn from(Latencies { histogram, total }: Latencies) -> Self {
        let buckets = histogram
            .iter_recorded()
            .map(|it| (histogram.median_equivalent(it.value_iterated_to()), it.count_at_value()));
        Self { total_ns: total, buckets: buckets.collect() }
    }
}

impl From<Buckets> for Latencies {
    fn from(Buckets { total_ns, buckets }: Buckets) -> Self {
        let mut latencies = Self::default();
        buckets.into_iter().for_each(|(latency, count)| latencies.add(latency, count));
        Self { total: total_ns, ..latencies }
    }
}

impl Default for Latencies {
    fn default() -> Self {
        let histogram = Histogram::new_with_max(LONGEST, SIGNIFICANT_DIGITS);
        Self { histogram: histogram.expect("the bounds are valid"), total: 0 }
    }
}

impl Latencies {
    #[inline]
    pub fn add(&mut self, latency: u64, count: u64) {
        if count > 0 {
            self.histogram.saturating_record_n(latency, count);
            self.total += u128::from(latency) * u128::from(count);
        }
    }

    /// Those that have been added since. None if `earlier` is no earlier state of these.
    pub fn since(&self, earlier: &Self) -> Option<Self> {
        let mut histogram = self.histogram.clone();
        histogram.subtract(&earlier.histogram).ok()?;
        Some(Self { histogram, total: self.total.checked_sub(earlier.total)? })
    }

    pub fn count(&self) -> u64 {
        self.histogram.len()
    }

    pub fn mean(&self) -> f64 {
        self.total as f64 / self.count() as f64
    }

    /// The least latency that this share of the commands did not exceed, to within 0.4%.
    pub fn quantile(&self, share: f64) -> u64 {
        self.histogram.median_equivalent(self.histogram.value_at_quantile(share))
    }
}

/// The I/O commands that have completed since the stopwatch was started.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Completed {
    pub reads: Latencies,
    pub writes: Latencies,
    pub others: u64,
    /// A command that has failed is counted only here.
    pub errors: u64,
}

/// How many commands of each kind have had one latency.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub reads: u64,
    pub writes: u64,
    pub others: u64,
    pub errors: u64,
}

impl Tally {
    #[inline]
    fn count(&mut self, class: Class, completion: &Completion) {
        *match class {
            _ if completion.status.code() != Status::Success.0 => &mut self.errors,
            Class::Read => &mut self.reads,
            Class::Write => &mut self.writes,
            _ => &mut self.others,
        } += 1;
    }
}

impl Completed {
    #[inline]
    pub(super) fn add(&mut self, latency: u64, tally: Tally) {
        self.reads.add(latency, tally.reads);
        self.writes.add(latency, tally.writes);
        self.others += tally.others;
        self.errors += tally.errors;
    }
}

#[derive(Default)]
pub struct Stopwatch {
    pub completed: Completed,
    /// When each command in flight was fetched, by its CNTLID, SQID and CID.
    in_flight: HashMap<[u16; 3], (u64, Class)>,
    /// Each sample has a clone.
    pub holders: Arc<()>,
}

impl Stopwatch {
    /// A reset drops a controller's commands.
    pub fn forget(&mut self, id: u16) {
        self.in_flight.retain(|[controller, ..], _| *controller != id);
    }

    /// Admin commands, and those fetched before the stopwatch was started, are not in the table.
    fn end(&mut self, id: u16, completion: &Completion, now: u64) {
        let key = [id, completion.sqid, completion.cid];
        if let Some((fetched, class)) = self.in_flight.remove(&key) {
            let mut tally = Tally::default();
            tally.count(class, completion);
            self.completed.add(now - fetched, tally);
        }
    }
}

impl Drive {
    /// The time, if commands are being timed.
    #[inline]
    pub(super) fn burst_starts(&self) -> Option<u64> {
        self.stopwatch.as_ref().map(|_| self.subsystem.clock.now())
    }

    /// Times a burst that has been run, and whose completions are about to be delivered.
    #[inline(never)]
    pub(super) fn time_burst(&mut self, queue: QueueId, commands: &[Command], fetched: u64) {
        let Self { stopwatch: Some(stopwatch), subsystem, controllers, sets, .. } = self else {
            return;
        };
        let (id, now, mut tally) = (queue.controller, subsystem.clock.now(), Tally::default());
        let mut completions =
            controllers[id].live.completions.iter().map(|answer| &answer.completion).peekable();
        for command in if queue.sqid == 0 { &[] } else { commands } {
            let table = sets.table(sets.set_of(&subsystem.namespaces, id, command));
            let row = table.and_then(|table| table.get(command.opcode));
            let class = row.map_or(Class::Other, |row| row.class);
            match completions.next_if(|next| (next.sqid, next.cid) == (queue.sqid, command.cid)) {
                Some(completion) => tally.count(class, completion),
                None => {
                    stopwatch.in_flight.insert([id, queue.sqid, command.cid], (fetched, class));
                }
            }
        }
        stopwatch.completed.add(now - fetched, tally);
        completions.for_each(|completion| stopwatch.end(id, completion, now));
    }

    /// Times the commands whose waits have ended, or stops timing if no sample is held any more.
    #[inline(never)]
    pub(super) fn time_waits(&mut self, id: u16) {
        self.stopwatch.take_if(|stopwatch| Arc::strong_count(&stopwatch.holders) == 1);
        let answers = &self.controllers[id].live.completions;
        if let Some(stopwatch) = self.stopwatch.as_mut().filter(|_| !answers.is_empty()) {
            let now = self.subsystem.clock.now();
            answers.iter().for_each(|answer| stopwatch.end(id, &answer.completion, now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latencies_that_are_sent_keep_their_count_mean_and_quantiles() {
        let (mut sent, mut random) = (Latencies::default(), fastrand::Rng::with_seed(1));
        let mut exact: Vec<u64> =
            (0..1000).map(|_| random.u64(..1 << 40) >> random.u32(..40)).collect();
        exact.iter().for_each(|latency| sent.add(*latency, 3));
        exact.sort_unstable();

        let text = serde_json::to_string(&sent).expect("it is plain data");
        let received: Latencies = serde_json::from_str(&text).expect("it is what was written");

        assert_eq!((received.count(), received.mean()), (3000, sent.mean()));
        for (share, rank) in [(0.25, 250), (0.5, 500), (0.75, 750), (1.0, 1000)] {
            let (found, wanted) = (received.quantile(share), exact[rank - 1]);
            assert!(found.abs_diff(wanted) <= wanted / 250, "{found} is not {wanted}");
        }
    }
}
