//! The drive's lifetime counters (Base §5.1.12.1.3).

use nvmelab_media::Counters;

use super::meter::Usage;
use crate::clock::Clock;

const SECOND: u64 = 1_000_000_000;
pub const SPARE_THRESHOLD: u8 = 10;
/// In kelvins.
pub const CRITICAL_TEMPERATURE: u16 = 358;

/// The numbers are places in an image's `counters` file.
#[derive(Clone, Copy)]
pub enum Counter {
    /// In units of 512 bytes, like the next.
    SectorsRead = 0,
    SectorsWritten = 1,
    HostReads = 2,
    HostWrites = 3,
    Verifies = 4,
    MediaErrors = 5,
    ErrorEntries = 6,
    PowerCycles = 7,
    PowerOnSeconds = 8,
    UnsafeShutdowns = 9,
    /// 1 from when the controller is enabled until it is shut down.
    Active = 10,
    LbaStatusGeneration = 11,
    TelemetryGeneration = 12,
    /// Like the next two, it counts only with the flash model. Writes count with their metadata.
    HostBytes = 13,
    MediaBytes = 14,
    ErasedBytes = 15,
}

pub struct Health {
    counters: Counters,
    /// How far the power-on time has been counted.
    counted_until: u64,
    clock: Clock,
}

impl Health {
    pub fn new(counters: Counters, clock: &Clock) -> Self {
        Self { counters, counted_until: clock.now(), clock: clock.clone() }
    }

    #[inline]
    pub fn get(&self, counter: Counter) -> u64 {
        self.counters.get(counter as usize)
    }

    #[inline]
    pub fn add(&mut self, counter: Counter, amount: u64) {
        self.counters.set(counter as usize, self.get(counter).wrapping_add(amount));
    }

    #[inline]
    pub fn count_read(&mut self, bytes: usize) {
        self.add(Counter::HostReads, 1);
        self.add(Counter::SectorsRead, bytes as u64 / 512);
    }

    #[inline]
    pub fn count_write(&mut self, bytes: usize) {
        self.add(Counter::HostWrites, 1);
        self.add(Counter::SectorsWritten, bytes as u64 / 512);
    }

    /// Of Read and Write commands.
    pub fn count(&mut self, usage: Usage) {
        self.add(Counter::HostReads, usage.reads);
        self.add(Counter::SectorsRead, usage.bytes_read / 512);
        self.add(Counter::HostWrites, usage.writes);
        self.add(Counter::SectorsWritten, usage.bytes_written / 512);
    }

    pub fn flash_bytes(&self) -> [u64; 3] {
        [Counter::HostBytes, Counter::MediaBytes, Counter::ErasedBytes]
            .map(|counter| self.get(counter))
    }

    pub fn power_on(&mut self) {
        self.add(Counter::PowerCycles, 1);
        self.add(Counter::UnsafeShutdowns, u64::from(self.get(Counter::Active) != 0));
        self.set_active(false);
    }

    pub fn set_active(&mut self, active: bool) {
        self.counters.set(Counter::Active as usize, active.into());
        self.power_on_hours();
    }

    /// Also brings the stored time up to date.
    pub fn power_on_hours(&mut self) -> u64 {
        let seconds = (self.clock.now() - self.counted_until) / SECOND;
        self.counted_until += seconds * SECOND;
        self.add(Counter::PowerOnSeconds, seconds);
        self.get(Counter::PowerOnSeconds) / 3600
    }
}
