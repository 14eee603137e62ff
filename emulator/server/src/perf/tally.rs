//! What a run has measured.

use std::time::Duration;

use anyhow::Result;
use hdrhistogram::Histogram;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Read,
    Write,
    Trim,
    Flush,
}

/// The commands of one operation, or of several. Times are in nanoseconds.
#[derive(Clone)]
pub struct Tally {
    latencies: Histogram<u64>,
    /// The histogram is right to 0.1%, and these two are exact.
    sum: u128,
    longest: u64,
    pub bytes: u64,
}

impl Tally {
    pub fn new() -> Result<Self> {
        Ok(Self { latencies: Histogram::new(3)?, sum: 0, longest: 0, bytes: 0 })
    }

    #[inline]
    pub fn record(&mut self, latency: u64, bytes: u64) -> Result<()> {
        self.sum += u128::from(latency);
        self.longest = self.longest.max(latency);
        self.bytes = self.bytes.saturating_add(bytes);
        Ok(self.latencies.record(latency)?)
    }

    pub fn add(&mut self, other: &Self) -> Result<()> {
        self.sum += other.sum;
        self.longest = self.longest.max(other.longest);
        self.bytes = self.bytes.saturating_add(other.bytes);
        Ok(self.latencies.add(&other.latencies)?)
    }

    pub fn count(&self) -> u64 {
        self.latencies.len()
    }

    pub fn mean(&self) -> f64 {
        self.sum as f64 / self.count() as f64
    }

    pub fn percentile(&self, percentile: f64) -> u64 {
        self.latencies.value_at_percentile(percentile).min(self.longest)
    }
}

/// What the host has written, and what the flash has programmed for that.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct FlashBytes {
    pub host_bytes: u64,
    pub media_bytes: u64,
}

impl FlashBytes {
    pub fn between(before: Option<Self>, after: Option<Self>) -> Option<Self> {
        before.zip(after).map(|(before, after)| Self {
            host_bytes: after.host_bytes - before.host_bytes,
            media_bytes: after.media_bytes - before.media_bytes,
        })
    }

    pub fn amplification(self) -> Option<f64> {
        (self.host_bytes > 0).then(|| self.media_bytes as f64 / self.host_bytes as f64)
    }
}

pub struct Measured {
    pub elapsed: Duration,
    /// One for each [`Operation`].
    pub tallies: [Tally; 4],
    /// Reads whose data was checked.
    pub verified: u64,
    /// How much of the time the least lucky thread had a core. They all poll.
    pub core_share: f64,
    pub flash: Option<FlashBytes>,
}

impl Measured {
    pub fn new() -> Result<Self> {
        let empty = Tally::new()?;
        let tallies = std::array::from_fn(|_| empty.clone());
        Ok(Self { elapsed: Duration::ZERO, tallies, verified: 0, core_share: 1.0, flash: None })
    }

    #[inline]
    pub fn of(&mut self, operation: Operation) -> &mut Tally {
        &mut self.tallies[operation as usize]
    }

    pub fn count(&self) -> u64 {
        self.tallies.iter().map(Tally::count).sum()
    }

    /// Adds what another thread has measured at the same time.
    pub fn add(&mut self, other: &Self) -> Result<()> {
        self.elapsed = self.elapsed.max(other.elapsed);
        self.verified += other.verified;
        self.core_share = self.core_share.min(other.core_share);
        self.tallies.iter_mut().zip(&other.tallies).try_for_each(|(own, other)| own.add(other))
    }
}

/// Measures how much of the machine's time the calling thread has a core for.
pub struct CoreShare([Duration; 2]);

impl CoreShare {
    pub fn start() -> Self {
        let read = |clock| clock_gettime(clock).try_into().unwrap_or_default();
        Self([ClockId::ThreadCPUTime, ClockId::Monotonic].map(read))
    }

    pub fn so_far(&self) -> f64 {
        let (Self([on_core, all]), Self(before)) = (Self::start(), self);
        on_core.saturating_sub(before[0]).div_duration_f64(all.saturating_sub(before[1]))
    }
}
