//! Changes to zones that no command asked for, with their log and notice (ZNS §4.1.1, §4.1.4.1).

use nvmelab_media::DiskFault;
use nvmelab_spec::Command;
use nvmelab_spec::admin::Event;
use nvmelab_spec::log::LogCdw10;
use nvmelab_spec::zoned::ChangedZones;
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use super::table::{State, Zones};
use crate::controller::Controller;
use crate::error::Result;

const LISTED: usize = 511;

/// What can befall a zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ZoneFate {
    ReadOnly,
    Offline,
    /// By a zone active excursion.
    Finished,
    /// Empty, whatever it was, and with no notice.
    New,
}

impl Zones {
    /// One more than the log can list is enough to show that it has overflowed.
    fn note_change(&mut self, number: usize) {
        if self.changed.len() <= LISTED {
            self.changed.insert(number);
        }
    }
}

impl Controller {
    /// Changes a zone as the media might. An error says why not, and what to do.
    pub fn change_zone(
        &mut self,
        nsid: u32,
        number: usize,
        fate: ZoneFate,
    ) -> std::result::Result<(), String> {
        let namespace = self.subsystem.namespaces.existing(nsid);
        let (zones, store) = namespace
            .and_then(|namespace| namespace.blocks_mut()?.zoned())
            .map_err(|_| format!("NSID {nsid} is not a zoned namespace; name one that is"))?;
        if number >= zones.count() {
            return Err(format!("there is no zone {number}; use 0 to {}", zones.count() - 1));
        }
        let (zone, blocks) = (zones.get(number), zones.writable(number));
        let stored = match fate {
            ZoneFate::New => zones.wipe(store, number, State::Empty),
            ZoneFate::Offline => zones.wipe(store, number, State::Offline),
            ZoneFate::ReadOnly if zone.state() == State::Offline => {
                return Err("an offline zone stays offline; make it new first".into());
            }
            ZoneFate::ReadOnly => zones.set(store, number, zone.retired(State::ReadOnly)),
            ZoneFate::Finished if !zones.zoning.active_excursions => {
                return Err(format!("it needs namespace.{nsid}.active_excursions = true"));
            }
            ZoneFate::Finished if !zone.state().is_active() => {
                return Err("only an active zone can be finished; open it first".into());
            }
            ZoneFate::Finished => {
                let attributes = zone.attributes().with_finished_by_controller(true);
                let full = zone.with_attributes(attributes).with_written(zones.capacity);
                zones.set(store, number, full.retired(State::Full))
            }
        };
        stored.map_err(|DiskFault| "the image's disk is full or failing; make room on it")?;
        if fate == ZoneFate::New {
            zones.changed.remove(&number);
        } else if zones.get(number) != zone {
            zones.note_change(number);
            self.announce_zones(nsid);
        }
        // A power cut must not take the zone back to before this.
        let namespace = self.subsystem.namespaces.existing(nsid);
        namespace
            .and_then(|namespace| namespace.blocks_mut())
            .map(|namespace| namespace.keep(&blocks))
            .map_err(|failure| failure.cause.into())
    }

    /// Write protection finishes the active zones (ZNS §2.1.1.4.1). Other namespaces have none.
    pub(crate) fn finish_active_zones(&mut self, nsid: u32) -> Result<()> {
        let namespace = self.subsystem.namespaces.existing(nsid)?;
        let zoned = namespace.blocks_mut().and_then(|blocks| blocks.zoned());
        let Some((zones, store)) = zoned.ok().filter(|(zones, _)| zones.active > 0) else {
            return Ok(());
        };
        for number in 0..zones.count() {
            if zones.get(number).state().is_active() {
                zones.finish(store, number)?;
                zones.note_change(number);
            }
        }
        self.announce_zones(nsid);
        Ok(())
    }

    fn announce_zones(&mut self, nsid: u32) {
        self.as_each(|this| {
            let active = this.subsystem.namespaces.get_active(nsid).is_some();
            if active && this.live.features.event_mask.zone_changed() {
                this.raise_for(Event::ZONE_CHANGED, nsid);
            }
        });
    }
}

/// Reading empties the list, unless the event is to be retained.
pub fn log(controller: &mut Controller, command: &Command) -> Result<Vec<u8>> {
    let namespace = controller.subsystem.namespaces.active(command.nsid)?;
    let (zones, _) = namespace.blocks_mut()?.zoned()?;
    let mut page = ChangedZones { count: u16::MAX, ..Default::default() };
    if zones.changed.len() <= LISTED {
        let mut starts = zones.changed.iter().map(|number| zones.start(*number));
        page.count = starts.len().try_into().unwrap_or(u16::MAX);
        page.starts = std::array::from_fn(|_| starts.next().unwrap_or(0));
    }
    if !LogCdw10::from(command.cdw10).rae() {
        zones.changed.clear();
    }
    Ok(page.as_bytes().to_vec())
}
