//! The drive's totals at one moment, from two of which `nvmelab record` makes a row.
//! docs/reference/control.md describes each member.
//!
//! Commands wait while a sample is taken, so nothing here looks at each zone or erase unit.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Drive;
use super::counters::{FlashSample, HandleRow, flash_sample, handles};
use super::stopwatch::Completed;
use crate::clock::Clock;
use crate::subsystem::Subsystem;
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
            flash: flash_sample(subsystem),
            zones: zones(subsystem),
            handles: placing.flat_map(handles).collect(),
            hold: Arc::clone(&stopwatch.holders),
        }
    }
}
