//! What the drive has done, for the control socket. docs/control.md describes each member.

use nvmelab_config::LAST_LENT;
use nvmelab_media::flash::{PAGE, Wear};
use serde::Serialize;
use serde_json::{Value, json};

use super::Drive;
use crate::controller::Controller;
use crate::subsystem::flash::points::Destination;
use crate::subsystem::flash::{Flash, PointUsage};
use crate::subsystem::health::Health;
use crate::subsystem::meter::Usage;

#[derive(Serialize)]
struct NamespaceRow {
    nsid: u32,
    #[serde(flatten)]
    usage: Usage,
}

#[derive(Serialize)]
struct HandleRow {
    #[serde(flatten)]
    destination: Destination,
    #[serde(flatten)]
    usage: PointUsage,
}

fn handles(flash: &Flash) -> Vec<HandleRow> {
    let row = |(point, usage): (u32, &PointUsage)| {
        Some(HandleRow { destination: flash.points.destination(point)?, usage: *usage })
    };
    (0..).zip(&flash.usage).filter(|(_, usage)| usage.host_bytes > 0).filter_map(row).collect()
}

fn totals(flash: &Flash, health: &Health) -> Value {
    let [host, media, erased] = health.flash_bytes();
    let Wear { units, least, most, total } = flash.translation.wear();
    json!({
        "host_bytes": host,
        "media_bytes": media,
        "erased_bytes": erased,
        "write_amplification": (host > 0).then(|| media as f64 / host as f64),
        "live_bytes": flash.translation.live_pages() * PAGE,
        "units_used": units,
        "erases": total,
        "least_erases": least,
        "most_erases": most,
    })
}

impl Drive {
    pub fn counters(&self) -> Value {
        let subsystem = &self.subsystem;
        let nsids = (1..=LAST_LENT).filter(|nsid| subsystem.namespaces.get(*nsid).is_some());
        let row = |nsid| NamespaceRow { nsid, usage: subsystem.meter.usage(nsid) };
        let queues = self.controllers.iter().flat_map(|Controller { id, live, .. }| {
            live.queues.pairs().map(move |(sq, cq)| {
                json!({
                    "controller": id,
                    "sqid": sq.id,
                    "cqid": cq.id,
                    "vector": cq.vector,
                    "commands": sq.fetched,
                    "in_parallel": sq.in_parallel,
                })
            })
        });
        let interrupts = self.controllers.iter().flat_map(|Controller { id, live, .. }| {
            let raised = live.interrupts.raised.iter().enumerate().filter(|(_, count)| **count > 0);
            raised.map(move |(vector, count)| json!({ "controller": id, "vector": vector, "count": count }))
        });
        json!({
            "namespaces": nsids.map(row).collect::<Vec<_>>(),
            "handles": subsystem.flash.as_deref().map(handles).unwrap_or_default(),
            "flash": subsystem.flash.as_ref().map(|flash| totals(flash, &subsystem.health)),
            "timing": self.lateness,
            "queues": queues.collect::<Vec<_>>(),
            "interrupts": interrupts.collect::<Vec<_>>(),
        })
    }
}
