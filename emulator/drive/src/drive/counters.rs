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
use crate::subsystem::health::{Counter, Health};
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
fn totals(flash: &[Flash], health: &Health) -> Value {
    let [host, media, erased] =
        [Counter::HostBytes, Counter::MediaBytes, Counter::ErasedBytes].map(|it| health.get(it));
    let wear: Vec<Wear> = flash.iter().map(|flash| flash.translation.wear()).collect();
    let used = || wear.iter().filter(|wear| wear.units > 0);
    json!({
        "host_bytes": host,
        "media_bytes": media,
        "erased_bytes": erased,
        "moved_bytes": health.get(Counter::MovedBytes),
        "folded_bytes": health.get(Counter::FoldedBytes),
        "idle_bytes": health.get(Counter::IdleBytes),
        "slc_bytes": flash.iter().filter_map(|it| it.config.slc_cache).map(|size| size.0).sum::<u64>(),
        "slc_used_bytes": flash.iter().map(|it| it.translation.cache_pages_used() * PAGE).sum::<u64>(),
        "write_amplification": (host > 0).then(|| media as f64 / host as f64),
        "live_bytes": flash.iter().map(|it| it.translation.live_pages() * PAGE).sum::<u64>(),
        "units_used": used().fold(0, |sum, wear| sum + wear.units),
        "erases": used().fold(0, |sum, wear| sum + wear.total),
        "least_erases": used().map(|wear| wear.least).min().unwrap_or(0),
        "most_erases": used().map(|wear| wear.most).max().unwrap_or(0),
    })
}

impl Drive {
    /// Returns the drive's own counters, together with those of its transports.
    pub fn counters(&self, transports: &QueueCounters) -> Value {
        let Subsystem { namespaces, meter, flash, health, .. } = &self.subsystem;
        let nsids = (1..=LAST_LENT).filter(|id| namespaces.get(*id).is_some() || self.is_lent(*id));
        let row = |nsid| NamespaceRow { nsid, usage: meter.usage(nsid) };
        json!({
            "namespaces": nsids.map(row).collect::<Vec<_>>(),
            "handles": flash.iter().flat_map(handles).collect::<Vec<_>>(),
            "flash": (!flash.is_empty()).then(|| totals(flash, health)),
            "dies": self.subsystem.die_operations(),
            "timing": self.lateness,
            "queues": transports.queues,
            "interrupts": transports.interrupts,
        })
    }
}
