//! The lifetime counters of the drive and of each namespace (Base §5.1.12.1.3).

use std::io;

use nvmelab_config::{History, MAX_ENDURANCE_GROUPS, MAX_NAMESPACES};
use nvmelab_media::{Counters, Image};

use crate::clock::Clock;

const SECOND: u64 = 1_000_000_000;

/// Each endurance group has this many places in an image's `counters` file. What belongs to no group
/// is counted with the first.
const PLACES: usize = 32;
/// Each namespace has this many places in the `namespace-counters` file.
const NAMESPACE_PLACES: usize = Counters::OF_NAMESPACES / MAX_NAMESPACES as usize;

/// The numbers are places among those of a group. A namespace has those up to `ErrorEntries`.
#[derive(Clone, Copy)]
pub enum Counter {
    /// A sector is 512 bytes.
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
    /// The three counts of bytes are kept only with the flash model, and include metadata.
    HostBytes = 13,
    MediaBytes = 14,
    ErasedBytes = 15,
    /// What collection has moved.
    MovedBytes = 16,
    UnrecoveredReads = 17,
    PowerStateChanges = 18,
    /// Each start of light or heavy throttling counts here, and in one of the next two.
    Throttlings = 19,
    LightStarts = 20,
    HeavyStarts = 21,
    LightMilliseconds = 22,
    HeavyMilliseconds = 23,
    WarningMilliseconds = 24,
    CriticalMilliseconds = 25,
    /// What folding has moved out of the SLC cache.
    FoldedBytes = 26,
    /// What collection and folding have moved in idle time.
    IdleBytes = 27,
}

#[inline]
fn place(group: u16, counter: Counter) -> usize {
    // The remainder changes no valid group, and spares each use a bounds check.
    usize::from(group.wrapping_sub(1) % MAX_ENDURANCE_GROUPS) * PLACES + counter as usize
}

#[inline]
fn namespace_place(nsid: u32, counter: Counter) -> usize {
    debug_assert!((1..=MAX_NAMESPACES).contains(&nsid) && (counter as usize) < NAMESPACE_PLACES);
    let first = (nsid % MAX_NAMESPACES) as usize * NAMESPACE_PLACES;
    Counters::FIRST_OF_NAMESPACES + first + counter as usize
}

/// A namespace and its endurance group, which both count the namespace's commands.
#[derive(Clone, Copy)]
pub struct Owner {
    pub nsid: u32,
    pub group: u16,
}

pub struct Health {
    counters: Counters,
    /// It is added to what the logs report, and is never stored.
    pub history: History,
    /// How far the power-on time has been counted.
    counted_until: u64,
    clock: Clock,
}

impl Health {
    pub fn new(counters: Counters, clock: &Clock) -> Self {
        Self {
            counters,
            history: History::default(),
            counted_until: clock.now(),
            clock: clock.clone(),
        }
    }

    /// From now on, an image keeps the namespaces' counters too.
    pub fn take_up(&mut self, image: &Image) -> io::Result<()> {
        image.take_up_namespace_counters(&mut self.counters)
    }

    /// The count for the whole drive.
    pub fn get(&self, counter: Counter) -> u64 {
        (1..=MAX_ENDURANCE_GROUPS)
            .fold(0, |sum, group| self.get_in(group, counter).wrapping_add(sum))
    }

    pub fn get_in(&self, group: u16, counter: Counter) -> u64 {
        self.counters.get(place(group, counter))
    }

    /// As `get`, with the drive's history.
    pub fn lifetime(&self, counter: Counter) -> u64 {
        self.get(counter).wrapping_add(self.earlier(counter))
    }

    /// As `get_in`. The history is the first group's.
    pub fn lifetime_in(&self, group: u16, counter: Counter) -> u64 {
        self.get_in(group, counter).wrapping_add(if group == 1 { self.earlier(counter) } else { 0 })
    }

    fn earlier(&self, counter: Counter) -> u64 {
        let history = &self.history;
        match counter {
            Counter::SectorsRead => history.data_units_read * 1000,
            Counter::SectorsWritten => history.data_units_written * 1000,
            Counter::MediaBytes => history.data_units_written * 512_000,
            Counter::HostReads => history.host_reads,
            Counter::HostWrites => history.host_writes,
            Counter::MediaErrors => history.media_errors,
            Counter::ErrorEntries => history.error_entries,
            Counter::PowerCycles => history.power_cycles,
            Counter::PowerOnSeconds => u64::from(history.power_on_hours) * 3600,
            Counter::UnsafeShutdowns => history.unsafe_shutdowns,
            Counter::WarningMilliseconds => u64::from(history.warning_minutes) * 60_000,
            Counter::CriticalMilliseconds => u64::from(history.critical_minutes) * 60_000,
            _ => 0,
        }
    }

    pub fn get_of(&self, nsid: u32, counter: Counter) -> u64 {
        self.counters.get(namespace_place(nsid, counter))
    }

    /// Zeroes the counts of an NSID, which a new namespace is about to take.
    pub fn start_namespace(&mut self, nsid: u32) {
        let first = namespace_place(nsid, Counter::SectorsRead);
        (first..first + NAMESPACE_PLACES).for_each(|place| self.counters.set(place, 0));
    }

    pub fn add(&mut self, counter: Counter, amount: u64) {
        self.add_in(1, counter, amount);
    }

    #[inline(always)]
    pub fn add_in(&mut self, group: u16, counter: Counter, amount: u64) {
        self.counters.add([(place(group, counter), amount)]);
    }

    /// Counts for a namespace alone what its group has already counted.
    pub fn add_to_namespace(&mut self, nsid: u32, counter: Counter, amount: u64) {
        self.counters.add([(namespace_place(nsid, counter), amount)]);
    }

    pub fn add_for(&mut self, owner: Owner, counter: Counter, amount: u64) {
        self.add_in(owner.group, counter, amount);
        self.add_to_namespace(owner.nsid, counter, amount);
    }

    #[inline(always)]
    pub fn count_read(&mut self, owner: Owner, bytes: u64) {
        self.count(owner, [Counter::HostReads, Counter::SectorsRead], bytes);
    }

    #[inline(always)]
    pub fn count_write(&mut self, owner: Owner, bytes: u64) {
        self.count(owner, [Counter::HostWrites, Counter::SectorsWritten], bytes);
    }

    #[inline(always)]
    fn count(
        &mut self,
        Owner { nsid, group }: Owner,
        [commands, sectors]: [Counter; 2],
        bytes: u64,
    ) {
        self.counters.add([
            (place(group, commands), 1),
            (place(group, sectors), bytes / 512),
            (namespace_place(nsid, commands), 1),
            (namespace_place(nsid, sectors), bytes / 512),
        ]);
    }

    /// Moves here the reads and writes that a worker thread has counted for a namespace.
    pub fn take_from(&mut self, worker: &mut Self, owner: Owner) {
        use Counter::{HostReads, HostWrites, SectorsRead, SectorsWritten};
        for counter in [HostReads, HostWrites, SectorsRead, SectorsWritten] {
            self.add_for(owner, counter, worker.get_of(owner.nsid, counter));
            worker.counters.set(namespace_place(owner.nsid, counter), 0);
        }
    }

    /// The bytes that the host has written to a group, that its media has, and that were erased.
    pub fn flash_bytes(&self, group: u16) -> [u64; 3] {
        [Counter::HostBytes, Counter::MediaBytes, Counter::ErasedBytes]
            .map(|counter| self.get_in(group, counter))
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

    pub fn power_on_milliseconds(&self) -> u64 {
        let uncounted = (self.clock.now() - self.counted_until) / 1_000_000;
        self.lifetime(Counter::PowerOnSeconds).saturating_mul(1000).saturating_add(uncounted)
    }

    /// Brings the stored power-on time up to date, and returns it in hours.
    pub fn power_on_hours(&mut self) -> u64 {
        let seconds = (self.clock.now() - self.counted_until) / SECOND;
        self.counted_until += seconds * SECOND;
        self.add(Counter::PowerOnSeconds, seconds);
        self.lifetime(Counter::PowerOnSeconds) / 3600
    }
}
