//! The drive's totals at one moment, from two of which `nvmelab record` makes a row.
//! docs/reference/control.md describes each member.
//!
//! Commands wait while a sample is taken, so nothing here looks at each zone or erase unit.

use std::sync::Arc;

use nvmelab_media::flash::PAGE;
use serde::{Deserialize, Serialize};

use super::Drive;
use super::counters::{HandleRow, handles};
use super::stopwatch::Completed;
use crate::clock::Clock;
use crate::subsystem::Subsystem;
use crate::subsystem::health::Counter;
use crate::subsystem::zones::State;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Sample {
    pub time_ns: u64,
    pub virtual_time: bool,
    pub model: String,
    pub completed: Completed,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub bytes_deallocated: u64,
    /// How many completions this machine has delivered later than the latency model wanted.
    pub late: u64,
    pub power_cuts: u64,
    pub flash: Option<FlashSample>,
    pub zones: Option<ZoneSample>,
    pub handles: Vec<HandleRow>,
    /// The drive times commands until the last of these is dropped.
    #[serde(skip)]
    pub hold: Arc<()>,
}

/// The flash of all endurance groups together.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct FlashSample {
    pub host_bytes: u64,
    pub media_bytes: u64,
    pub moved_bytes: u64,
    pub erased_bytes: u64,
    pub folded_bytes: u64,
    pub idle_bytes: u64,
    pub live_bytes: u64,
    pub slc_bytes: u64,
    pub slc_used_bytes: u64,
    /// How much of the room that holds no live data is erased, in the group that has the least.
    pub erased_share: f64,
}

/// The zones of all namespaces together.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct ZoneSample {
    pub empty: u64,
    pub open: u64,
    pub closed: u64,
    pub full: u64,
    pub read_only: u64,
    pub offline: u64,
    /// How many times a zone has become Empty.
    pub resets: u64,
}

fn flash(Subsystem { flash, health, .. }: &Subsystem) -> Option<FlashSample> {
    (!flash.is_empty()).then(|| FlashSample {
        host_bytes: health.get(Counter::HostBytes),
        media_bytes: health.get(Counter::MediaBytes),
        moved_bytes: health.get(Counter::MovedBytes),
        erased_bytes: health.get(Counter::ErasedBytes),
        folded_bytes: health.get(Counter::FoldedBytes),
        idle_bytes: health.get(Counter::IdleBytes),
        live_bytes: flash.iter().map(|it| it.translation.live_pages() * PAGE).sum(),
        slc_bytes: flash.iter().filter_map(|it| it.config.slc_cache).map(|size| size.0).sum(),
        slc_used_bytes: flash.iter().map(|it| it.translation.cache_pages_used() * PAGE).sum(),
        erased_share: flash.iter().map(|it| it.translation.erased_share()).fold(1.0, f64::min),
    })
}

fn zones(subsystem: &Subsystem) -> Option<ZoneSample> {
    let mut all = None;
    for (_, namespace) in subsystem.namespaces.allocated() {
        let Some(zones) = namespace.blocks().ok().and_then(|it| it.zones.as_ref()) else {
            continue;
        };
        let sum: &mut ZoneSample = all.get_or_insert_default();
        let count = |state| zones.in_state[state as usize];
        sum.empty += count(State::Empty);
        sum.open += count(State::ImplicitlyOpened) + count(State::ExplicitlyOpened);
        sum.closed += count(State::Closed);
        sum.full += count(State::Full);
        sum.read_only += count(State::ReadOnly);
        sum.offline += count(State::Offline);
        sum.resets += zones.emptied;
    }
    all
}

impl Drive {
    /// The drive times its commands for as long as any sample is kept.
    pub fn sample(&mut self) -> Sample {
        let (stopwatch, subsystem) = (self.stopwatch.get_or_insert_default(), &self.subsystem);
        let usage = subsystem.meter.total();
        // Flash with one write point has neither handles nor streams.
        let placing = subsystem.flash.iter().filter(|flash| flash.points.of_host() > 1);
        Sample {
            time_ns: subsystem.clock.now(),
            virtual_time: !matches!(subsystem.clock, Clock::Real(_)),
            model: self.config.model.to_string(),
            completed: stopwatch.completed.clone(),
            bytes_read: usage.bytes_read,
            bytes_written: usage.bytes_written,
            bytes_deallocated: usage.bytes_deallocated,
            late: self.lateness.late,
            power_cuts: self.outages.cuts,
            flash: flash(subsystem),
            zones: zones(subsystem),
            handles: placing.flat_map(handles).collect(),
            hold: Arc::clone(&stopwatch.holders),
        }
    }
}
