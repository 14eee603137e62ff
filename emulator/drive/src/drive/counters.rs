//! What the drive has done, for the control socket.
//! docs/reference/control.md describes each member.

use nvmelab_config::LAST_LENT;
use nvmelab_media::flash::{PAGE, Wear};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Drive;
use crate::queues::QueueCounters;
use crate::subsystem::Subsystem;
use crate::subsystem::flash::points::Destination;
use crate::subsystem::flash::{Flash, PointUsage};
use crate::subsystem::health::Counter;
use crate::subsystem::meter::Usage;

#[derive(Serialize)]
struct NamespaceRow {
    nsid: u32,
    #[serde(flatten)]
    usage: Usage,
}

/// What has been written through one reclaim unit handle or stream resource.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct HandleRow {
    pub endurance_group: u16,
    #[serde(flatten)]
    pub destination: Destination,
    #[serde(flatten)]
    pub usage: PointUsage,
}

pub(super) fn handles(flash: &Flash) -> impl Iterator<Item = HandleRow> {
    let row = |(point, usage): (u32, &PointUsage)| {
        let destination = flash.points.destination(point)?;
        Some(HandleRow { endurance_group: flash.group, destination, usage: *usage })
    };
    (0..).zip(&flash.usage).filter(|(_, usage)| usage.host_bytes > 0).filter_map(row)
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

pub(super) fn flash_sample(Subsystem { flash, health, .. }: &Subsystem) -> Option<FlashSample> {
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

/// Adds the wear to a sample, which means looking at each erase unit.
fn totals(flash: &[Flash], sample: FlashSample) -> Value {
    let (host, media) = (sample.host_bytes, sample.media_bytes);
    let wear: Vec<Wear> = flash.iter().map(|flash| flash.translation.wear()).collect();
    let used = || wear.iter().filter(|wear| wear.units > 0);
    json!({
        "host_bytes": host,
        "media_bytes": media,
        "erased_bytes": sample.erased_bytes,
        "moved_bytes": sample.moved_bytes,
        "folded_bytes": sample.folded_bytes,
        "idle_bytes": sample.idle_bytes,
        "slc_bytes": sample.slc_bytes,
        "slc_used_bytes": sample.slc_used_bytes,
        "write_amplification": (host > 0).then(|| media as f64 / host as f64),
        "live_bytes": sample.live_bytes,
        "units_used": used().fold(0, |sum, wear| sum + wear.units),
        "erases": used().fold(0, |sum, wear| sum + wear.total),
        "least_erases": used().map(|wear| wear.least).min().unwrap_or(0),
        "most_erases": used().map(|wear| wear.most).max().unwrap_or(0),
    })
}

impl Drive {
    /// Returns the drive's own counters, together with those of its transports.
    pub fn counters(&self, transports: &QueueCounters) -> Value {
        let Subsystem { namespaces, meter, flash, .. } = &self.subsystem;
        let nsids = (1..=LAST_LENT).filter(|id| namespaces.get(*id).is_some() || self.is_lent(*id));
        let row = |nsid| NamespaceRow { nsid, usage: meter.usage(nsid) };
        json!({
            "namespaces": nsids.map(row).collect::<Vec<_>>(),
            "handles": flash.iter().flat_map(handles).collect::<Vec<_>>(),
            "flash": flash_sample(&self.subsystem).map(|sample| totals(flash, sample)),
            "dies": self.subsystem.die_operations(),
            "timing": self.lateness,
            "queues": transports.queues,
            "interrupts": transports.interrupts,
        })
    }
}
