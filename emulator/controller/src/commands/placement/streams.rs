//! The Streams directive (Base §8.1.8.3).

use std::collections::BTreeSet;

use nvmelab_media::flash::PAGE;
use nvmelab_spec::identify::Csi;
use nvmelab_spec::placement::StreamParameters;
use nvmelab_spec::{ALL_NAMESPACES, Command, Status};

use crate::commands::Context;
use crate::error::{Reply, Result, require, require_field};
use crate::subsystem::namespace::Namespace;

const STATUS_SIZE: usize = 131072;

/// Zones and pairs are placed by other means.
pub fn suits(namespace: &Namespace) -> bool {
    namespace.csi() == Csi::Nvm
}

impl Context<'_> {
    /// Opens the stream if need be. With no resource to be had, it is the point of plain writes.
    pub(super) fn stream_point(&mut self, nsid: u32, id: u16) -> u32 {
        let streams = &mut self.controller.live.streams;
        if let Some(point) = streams.touch(nsid, id) {
            return point;
        }
        let Some(point) = streams.open(nsid, id, self.config.derived.streams) else { return 0 };
        // A new stream shares no unit with the last. A failing disk fails the write itself.
        let _ = self.subsystem.close_point(point);
        point
    }

    fn require_streams(&mut self, nsid: u32, allow_all: bool) -> Result<()> {
        let enabled = if nsid == ALL_NAMESPACES && allow_all {
            !self.controller.live.streams.allocated.is_empty()
        } else {
            self.subsystem.namespaces.active(self.id, nsid)?;
            self.controller.live.streams.is_enabled(nsid)
        };
        require_field(enabled, "the Streams directive is not enabled")
    }
}

pub fn enable(context: &mut Context<'_>, nsid: u32, on: bool) -> Result<()> {
    let (subsystem, streams) = (&mut *context.subsystem, &mut context.controller.live.streams);
    let mut nsids = subsystem.namespaces.addressed(context.id, nsid)?;
    if !on {
        nsids.into_iter().for_each(|nsid| streams.disable(nsid));
        return Ok(());
    }
    let fdp = subsystem.flash.as_ref().and_then(|flash| flash.fdp());
    require_field(fdp.is_none(), "Streams cannot be used with FDP")?;
    nsids.retain(|nsid| subsystem.namespaces.get(*nsid).is_some_and(suits));
    require_field(nsid == ALL_NAMESPACES || !nsids.is_empty(), "it is not an NVM namespace")?;
    for nsid in nsids {
        streams.allocated.entry(nsid).or_insert(0);
    }
    Ok(())
}

pub fn parameters(context: &mut Context<'_>, nsid: u32) -> Result<StreamParameters> {
    context.require_streams(nsid, true)?;
    let (streams, msl) = (&context.controller.live.streams, context.config.derived.streams);
    let (nssa, nsso) = (streams.available(msl), streams.count(ALL_NAMESPACES));
    let mut page = StreamParameters { msl, nssa, nsso, ..Default::default() };
    if let Some((namespace, flash)) =
        context.subsystem.namespaces.get(nsid).zip(context.subsystem.flash.as_ref())
    {
        let (block, unit) =
            (namespace.blocks()?.layout.block_size as u64, flash.config.erase_unit.0);
        // The least that is whole pages, and lets SGS fit its field.
        let write = unit.div_ceil(u16::MAX.into()).next_power_of_two().max(PAGE).max(block);
        page.sws = (write / block).try_into().unwrap_or(0);
        page.sgs = (unit / write).try_into().unwrap_or(0);
        (page.nsa, page.nso) = (streams.allocation(nsid), streams.count(nsid));
    }
    Ok(page)
}

pub fn status(context: &mut Context<'_>, nsid: u32) -> Result<Vec<u8>> {
    context.require_streams(nsid, true)?;
    let ids: BTreeSet<_> =
        context.controller.live.streams.open_in(nsid).map(|((_, id), _)| *id).collect();
    let count = u16::try_from(ids.len()).unwrap_or(u16::MAX);
    let mut page: Vec<_> = [count].into_iter().chain(ids).flat_map(u16::to_le_bytes).collect();
    page.resize(STATUS_SIZE, 0);
    Ok(page)
}

pub fn allocate(context: &mut Context<'_>, command: &Command) -> Result<Reply> {
    context.require_streams(command.nsid, false)?;
    let (streams, limit) = (&mut context.controller.live.streams, context.config.derived.streams);
    require_field(streams.allocation(command.nsid) == 0, "it has resources; release them first")?;
    let (wanted, available) = ((command.cdw12 & 0xffff) as u16, streams.available(limit));
    require(available > 0, Status::StreamAllocationFailed, "every resource is allocated")?;
    let granted = wanted.min(available);
    if granted > 0 {
        streams.allocated.insert(command.nsid, granted);
        streams.trim(command.nsid, granted);
        streams.trim(ALL_NAMESPACES, available - granted);
    }
    Reply::dword(granted)
}

pub fn release_identifier(context: &mut Context<'_>, nsid: u32, id: u16) -> Result<()> {
    context.require_streams(nsid, false)?;
    context.controller.live.streams.open.remove(&(nsid, id));
    Ok(())
}

pub fn release_resources(context: &mut Context<'_>, nsid: u32) -> Result<()> {
    context.require_streams(nsid, true)?;
    for nsid in context.subsystem.namespaces.addressed(context.id, nsid)? {
        if context.controller.live.streams.allocation(nsid) > 0 {
            context.controller.live.streams.release_resources(nsid);
        }
    }
    Ok(())
}
