//! Namespace Management (Base §5.1.21), and the notices of a namespace that has changed.

use std::collections::BTreeSet;

use nvmelab_config::{ANA_GROUPS, KvFormat, MAX_NAMESPACES, Size};
use nvmelab_spec::admin::{Event, SelectCdw10};
use nvmelab_spec::identify::{Csi, IdentifyCdw11};
use nvmelab_spec::log::{LogCdw10, SelfTestOutcome};
use nvmelab_spec::{ALL_NAMESPACES, Command, PAGE_SIZE, Status, kv, nvm};

use super::{ENDURANCE_GROUP, Page};
use crate::command_sets::Sets;
use crate::controller::Controller;
use crate::error::{DONE, Failure, Reply, Result, require, require_field};
use crate::flash::record::Placement;
use crate::reservations::Use;
use crate::subsystem::record::NamespaceRecord;
use crate::subsystem::shape::{BlockShape, PairShape, Shape};
use crate::subsystem::sharing::Sharing;
use crate::transfer::Request;

pub(super) const RESERVED_SELECT: Failure = Failure::invalid_field("SEL is reserved");

impl Controller {
    /// Lists a namespace as changed, and sends the notices that each host has asked for.
    pub(crate) fn announce(&mut self, nsid: u32, change: Change) {
        if let Some(namespace) = self.subsystem.namespaces.get(nsid) {
            let record = namespace.record;
            self.as_each(|this| this.announce_here(nsid, change, record.is_attached_to(this.id())));
        }
    }

    fn announce_deletion(&mut self, nsid: u32, record: &NamespaceRecord) {
        let deleter = self.id();
        self.as_each(|this| {
            let change = Change::Deleted { here: this.id() == deleter };
            this.announce_here(nsid, change, record.is_attached_to(this.id()));
        });
    }

    /// For the selected controller, to which the namespace may be, or have been, `attached`.
    pub(super) fn announce_here(&mut self, nsid: u32, change: Change, attached: bool) {
        let mask = self.live.features.event_mask;
        // The controller that deleted a namespace sends no notice of it.
        let silent = change == Change::Deleted { here: true };
        if change != Change::Attributes {
            self.forget_events_of(nsid);
            self.live.streams.disable(nsid);
            // Those notices take the place of reachability's, and ANA has none for this.
            let noticed = mask.attached_namespace() || mask.allocated_namespace();
            self.update_reachability(noticed && !silent);
            self.update_ana_log();
        }
        if attached {
            self.live.changed_attached.insert(nsid);
            if mask.attached_namespace() && !silent {
                self.raise(Event::ATTACHED_NAMESPACE_CHANGED);
            }
        }
        if self.config.namespace_management {
            self.live.changed_allocated.insert(nsid);
            if mask.allocated_namespace() && !silent {
                self.raise(Event::ALLOCATED_NAMESPACE_CHANGED);
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Attributes,
    Attachment,
    Deleted { here: bool },
}

/// Either log of changed namespaces, which reading empties unless the event is to be retained.
pub fn changed_list(changed: &mut BTreeSet<u32>, command: &Command) -> Page {
    let mut page: Page = changed.iter().flat_map(|nsid| nsid.to_le_bytes()).collect();
    page.resize(PAGE_SIZE, 0);
    if !LogCdw10::from(command.cdw10).rae() {
        changed.clear();
    }
    page
}

pub fn manage(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    match SelectCdw10::from(request.command.cdw10).sel() {
        0 => create(controller, request),
        1 => delete(controller, request.command.nsid),
        _ => Err(RESERVED_SELECT),
    }
}

/// What a host asks of a new namespace.
struct Wanted {
    size: Size,
    shape: Shape,
    placement: Option<Placement>,
}

fn wanted_blocks(controller: &Controller, csi: Csi, data: &nvm::Namespace) -> Result<Wanted> {
    let format = controller.choose_format(data.flbas.into(), data.dps.into())?;
    require_field(data.ncap > 0 && data.ncap <= data.nsze, "NCAP is zero, or above NSZE")?;
    require(
        data.ncap == { data.nsze },
        Status::ThinProvisioningNotSupported,
        "NCAP is below NSZE",
    )?;
    let zoning = (csi == Csi::Zoned).then_some(controller.subsystem.zoning);
    let shape = BlockShape { storage_tag_mask: data.lbstm, ..BlockShape::new(format, zoning) };
    let suits = zoning.is_none_or(|zoning| shape.fits(zoning.zone_size));
    require(suits, Status::InvalidFormat, "a zone is not a whole number of such blocks")?;
    let size = Size({ data.nsze }.saturating_mul(format.lba.block_size.0));
    let placement = controller.choose_handles(data, format.lba)?;
    Ok(Wanted { size, shape: Shape::Blocks(shape), placement })
}

fn wanted_pairs(controller: &Controller, data: &kv::Namespace) -> Result<Wanted> {
    let shape = Shape::Pairs(PairShape::new(controller.choose_kv_format(data.wanted_kvfc & 0xf)?));
    require_field(Size(data.nsze) >= KvFormat::SMALLEST_NAMESPACE, "NSZE is below 4 KiB")?;
    Ok(Wanted { size: Size(data.nsze), shape, placement: None })
}

/// The fields are in the same place for every command set.
fn wanted_sharing(controller: &Controller, data: &nvm::Namespace) -> Result<Sharing> {
    let config = &controller.config;
    let group = if config.ana { data.anagrpid.max(1) } else { 1 };
    require(group <= ANA_GROUPS, Status::AnaGroupInvalid, "it is above ANAGRPMAX")?;
    Ok(Sharing::new(config.count > 1 && data.nmic & 1 == 1, group))
}

fn create(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    let csi = Csi(IdentifyCdw11::from(request.command.cdw11).csi());
    let creatable = controller.config.has_set(csi) && Sets::OF_STORAGE.contains(csi);
    require(
        creatable,
        Status::CommandSetNotSupported,
        "no such set, or only a profile makes its kind",
    )?;
    let fdp = controller.subsystem.flash.as_ref().and_then(|flash| flash.fdp());
    require(csi == Csi::Nvm || fdp.is_none(), Status::CommandSetNotSupported, "FDP needs NVM")?;
    let mut data = [0u8; PAGE_SIZE];
    request.receive(&mut data)?;
    let Wanted { size, shape, placement } = match csi {
        Csi::KeyValue => wanted_pairs(controller, &zerocopy::transmute!(data))?,
        _ => wanted_blocks(controller, csi, &zerocopy::transmute!(data))?,
    };
    let sharing = wanted_sharing(controller, &zerocopy::transmute!(data))?;
    // Every set has ENDGID where NVM does, though a key-value Identify has it elsewhere.
    let nvm::Namespace { endgid: endurance_group, .. } = zerocopy::transmute!(data);
    let grouped = controller.config.endurance_group;
    require_field(!grouped || endurance_group <= ENDURANCE_GROUP, "no such endurance group")?;
    let subsystem = &mut controller.subsystem;
    if size.0 > subsystem.unallocated() {
        return Err(Failure::new(Status::InsufficientCapacity, "it is larger than UNVMCAP")
            .with_detail(size.0));
    }
    match shape {
        Shape::Blocks(shape) => {
            require_field(shape.fits(size), "NSZE is not whole zones, or is too many")?
        }
        _ => require_field(size <= KvFormat::LARGEST_NAMESPACE, "NSZE is above 16 TiB")?,
    }
    let nsid = (1..=MAX_NAMESPACES).find(|nsid| subsystem.namespaces.get(*nsid).is_none());
    let nsid = nsid.ok_or(Failure::new(Status::NsidUnavailable, "every NSID is allocated"))?;

    subsystem.update(|record| {
        record.add_namespace(nsid, size, shape).sharing = sharing;
        if let Some((flash, placement)) = record.flash.as_mut().zip(placement) {
            flash.placements.insert(nsid, placement);
        }
    })?;
    controller.announce(nsid, Change::Attributes);
    Reply::dword(nsid)
}

fn delete(controller: &mut Controller, nsid: u32) -> Result<Reply> {
    let namespaces = &mut controller.subsystem.namespaces;
    if nsid != ALL_NAMESPACES {
        namespaces.existing(nsid)?;
    }
    let doomed =
        namespaces.allocated().filter(|(other, _)| [*other, ALL_NAMESPACES].contains(&nsid));
    let (nsids, records): (Vec<_>, Vec<_>) =
        doomed.map(|(nsid, namespace)| (nsid, namespace.record)).unzip();
    namespaces.require_writable(&nsids)?;
    controller.require_right(&nsids, Use::Write)?;

    controller.subsystem.update(|record| {
        record.namespaces.retain(|nsid, _| !nsids.contains(nsid));
        record.reservations.retain(|nsid, _| !nsids.contains(nsid));
    })?;
    controller.abort_self_test_of(&nsids, SelfTestOutcome::AbortedByRemoval);
    for (nsid, record) in nsids.into_iter().zip(records) {
        controller.reservations.remove(&nsid);
        controller.common.reservation_masks.remove(&nsid);
        controller.announce_deletion(nsid, &record);
    }
    DONE
}
