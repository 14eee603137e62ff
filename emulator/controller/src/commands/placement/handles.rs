//! Reclaim unit handles: giving them to a namespace, their log, and I/O Management Send and Receive
//! (NVM §4.1.6; Base §5.1.12.1.29, §7.3, §7.4).

use std::collections::BTreeSet;

use nvmelab_config::{Handles, LbaFormat, MAX_PLACEMENT_HANDLES};
use nvmelab_media::flash::PAGE;
use nvmelab_spec::placement::{EventType, HandleStatus, HandleStatusHeader, ManagementCdw10};
use nvmelab_spec::{ALL_NAMESPACES, Command, Status, nvm};
use zerocopy::IntoBytes;

use super::fdp::DISABLED;
use crate::commands::Context;
use crate::error::{DONE, Failure, Reply, Result, require, require_field};
use crate::subsystem::flash::record::Placement;
use crate::transfer::Request;

const HOST_SPECIFIED: u64 = 1;
const CONTROLLER_SPECIFIED: u64 = 2;
const INVALID_LIST: Failure =
    Failure::new(Status::InvalidPlacementHandleList, "a handle is unknown, repeated or reserved");

impl Context<'_> {
    fn placements(&self) -> impl Iterator<Item = (&u32, &Placement)> {
        self.subsystem.record().flash.iter().flat_map(|flash| &flash.placements)
    }

    fn handles_chosen(&self, by_host: bool) -> BTreeSet<u16> {
        let placements = self.placements().filter(|(_, ns)| ns.chosen_by_host == by_host);
        placements.flat_map(|(_, placement)| placement.handles.iter().copied()).collect()
    }

    /// The handles of a new namespace, or None if FDP is disabled.
    pub fn choose_handles(
        &self,
        wanted: &nvm::Namespace,
        format: LbaFormat,
    ) -> Result<Option<Placement>> {
        let Some(fdp) = self.subsystem.flash.as_ref().and_then(|flash| flash.fdp()) else {
            return Ok(None);
        };
        let (hosts, ours) = (self.handles_chosen(true), self.handles_chosen(false));
        let handles = match wanted.nphndls {
            0 => {
                let unused = || (0..fdp.handles).rfind(|handle| !hosts.contains(handle));
                vec![ours.first().copied().or_else(unused).ok_or(INVALID_LIST)?]
            }
            count @ ..=MAX_PLACEMENT_HANDLES => {
                let (listed, mut taken) = ({ wanted.phndl }[..count.into()].to_vec(), ours);
                let valid =
                    listed.iter().all(|handle| *handle < fdp.handles && taken.insert(*handle));
                valid.then_some(listed).ok_or(INVALID_LIST)?
            }
            _ => return Err(INVALID_LIST),
        };
        self.require_shared_format(&handles, format, &[])?;
        Ok(Some(Placement { handles, chosen_by_host: wanted.nphndls > 0, directive: false }))
    }

    /// Whether one of the namespaces that are being formatted together can have this format.
    pub fn check_format(&self, nsid: u32, format: LbaFormat, together: &[u32]) -> Result<()> {
        let placement = self.placement(nsid);
        placement
            .map_or(Ok(()), |(_, ns)| self.require_shared_format(&ns.handles, format, together))
    }

    fn require_shared_format(
        &self,
        handles: &[u16],
        format: LbaFormat,
        except: &[u32],
    ) -> Result<()> {
        let shares =
            |other: &Placement| other.handles.iter().any(|handle| handles.contains(handle));
        let same = self
            .placements()
            .filter(|(nsid, other)| !except.contains(nsid) && shares(other))
            .filter_map(|(nsid, _)| self.subsystem.namespaces.get(*nsid)?.blocks().ok())
            .all(|other| other.shape.format.lba == format);
        require(
            same,
            Status::InvalidFormat,
            "it shares a handle with a namespace of another format",
        )
    }

    /// What I/O Management acts on, or None if it is to do nothing.
    fn managed(&mut self, command: &Command) -> Result<Option<(Handles, Placement)>> {
        require(command.nsid != ALL_NAMESPACES, Status::InvalidNamespace, "name one namespace")?;
        self.subsystem.namespaces.active(self.id, command.nsid)?;
        match ManagementCdw10::from(command.cdw10).operation() {
            0 => Ok(None),
            1 => self
                .placement(command.nsid)
                .map(|(fdp, ns)| Some((fdp, ns.clone())))
                .ok_or(DISABLED),
            _ => Err(Failure::invalid_field("the operation is reserved")),
        }
    }
}

pub fn usage_log(context: &mut Context<'_>, command: &Command) -> Result<Vec<u8>> {
    let (fdp, _) = context.for_fdp_log(command)?;
    let (hosts, ours) = (context.handles_chosen(true), context.handles_chosen(false));
    let usage = |handle| match (hosts.contains(&handle), ours.contains(&handle)) {
        (true, _) => HOST_SPECIFIED,
        (_, true) => CONTROLLER_SPECIFIED,
        _ => 0,
    };
    let entries = [fdp.handles.into()].into_iter().chain((0..fdp.handles).map(usage));
    Ok(entries.flat_map(u64::to_le_bytes).collect())
}

pub fn receive(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let Some((fdp, placement)) = context.managed(request.command)? else { return DONE };
    let subsystem = &mut *context.subsystem;
    let block =
        subsystem.namespaces.active(context.id, request.command.nsid)?.blocks()?.layout.block_size;
    let translation = &subsystem.flash.as_ref().ok_or(DISABLED)?.translation;
    let mut list = Vec::new();
    for (index, &ruhid) in (0..).zip(&placement.handles) {
        list.extend((0..fdp.groups).map(|group| HandleStatus {
            pid: fdp.identifier(group, index),
            ruhid,
            ruamw: u64::from(translation.room(fdp.point(group, ruhid))) * PAGE / block as u64,
            ..Default::default()
        }));
    }
    let header =
        HandleStatusHeader { count: list.len().try_into().unwrap_or(0), ..Default::default() };
    let length = (request.command.cdw11 as usize + 1) * 4;
    request.send_padded(&[header.as_bytes(), list.as_bytes()].concat(), length).and(DONE)
}

pub fn send(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let command = request.command;
    let Some((fdp, placement)) = context.managed(command)? else { return DONE };
    let count = u32::from(ManagementCdw10::from(command.cdw10).identifiers()) + 1;
    require_field(count <= fdp.identifiers(), "there are more identifiers than MAXPIDS")?;
    let mut pids = vec![0u16; count as usize];
    request.receive(pids.as_mut_bytes())?;
    let places: Option<Vec<_>> =
        pids.iter().map(|pid| fdp.resolve(&placement.handles, *pid)).collect();
    for (group, handle) in places.ok_or(Failure::invalid_field("an identifier is invalid"))? {
        let point = fdp.point(group, handle);
        if context.subsystem.close_point(point)? {
            context.log_fdp_event(EventType::NotFullyWritten, point, command.nsid, |_| ());
        }
    }
    DONE
}
