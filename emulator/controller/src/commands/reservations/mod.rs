//! Reservation Acquire, Register, Release and Report (Base §7.5 to §7.8).

pub mod features;

use nvmelab_spec::Status;
use nvmelab_spec::nvm::Opcode;
use nvmelab_spec::reservation::{
    AcquireAction, ExtendedRegistrant, Persistence, RegisterAction, Registrant, ReleaseAction,
    ReportHeader, ReservationCdw10,
};
use zerocopy::IntoBytes;

use super::Context;
use super::table::{Handler, Row};
use crate::error::{DONE, Failure, Reply, Result, require, require_field};
use crate::subsystem::notices::Notice;
use crate::subsystem::reservations::state::{Aftermath, HostId, Kind, Reservations};
use crate::transfer::Request;

pub const COMMANDS: &[Row] = &[
    row(Opcode::ReservationRegister, register),
    row(Opcode::ReservationReport, report),
    row(Opcode::ReservationAcquire, acquire),
    row(Opcode::ReservationRelease, release),
];

const RESERVED_ACTION: Failure = Failure::invalid_field("the action is reserved");
/// For a registrant whose host has no controller.
const NO_CONTROLLER: u16 = 0xffff;

const fn row(opcode: Opcode, handler: Handler) -> Row {
    Row::new(opcode.0, handler).only_if(|config| config.reservations)
}

/// The NSID, dword 10 and keys of a command that changes something.
fn parse<const KEYS: usize>(
    context: &mut Context<'_>,
    request: &mut Request<'_>,
) -> Result<(u32, ReservationCdw10, [u64; KEYS])> {
    let (command, mut keys) = (request.command, [0; KEYS]);
    context.subsystem.namespaces.active(context.id, command.nsid)?;
    request.receive(keys.as_mut_bytes())?;
    Ok((command.nsid, command.cdw10.into(), keys))
}

fn register(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (nsid, cdw10, [current, new]) = parse(context, request)?;
    context.change_reservations(nsid, |state, host| {
        state.persistent = match Persistence(cdw10.cptpl()) {
            Persistence::Unchanged => state.persistent,
            Persistence::Off => false,
            Persistence::On => true,
            _ => return Err(Failure::invalid_field("CPTPL is reserved")),
        };
        state.count_change();
        let allowed =
            if cdw10.iekey() { Ok(()) } else { state.authenticate(host, current).map(drop) };
        match RegisterAction(cdw10.action()) {
            RegisterAction::Register => state.register(host, new)?,
            RegisterAction::Replace => allowed.and_then(|()| state.replace(host, new))?,
            RegisterAction::Unregister => return allowed.map(|()| state.unregister(host)),
            _ => return Err(RESERVED_ACTION),
        }
        Ok(Aftermath::default())
    })?;
    DONE
}

fn acquire(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (nsid, cdw10, [current, victim]) = parse(context, request)?;
    require_field(!cdw10.iekey(), "only Register can ignore the key")?;
    let action = AcquireAction(cdw10.action());
    let preempted = context.change_reservations(nsid, |state, host| {
        let own = state.authenticate(host, current);
        match action {
            AcquireAction::Acquire => {
                Kind::of(cdw10.rtype()).and_then(|kind| state.acquire(own?, kind))
            }
            AcquireAction::Preempt | AcquireAction::PreemptAndAbort => {
                state.preempt(own?, victim, cdw10.rtype())
            }
            _ => Err(RESERVED_ACTION),
        }
    })?;
    if action == AcquireAction::PreemptAndAbort {
        let victims = context.subsystem.controllers_of(&preempted);
        context.subsystem.notify(victims, Notice::Preempted { nsid });
    }
    DONE
}

fn release(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (nsid, cdw10, [current]) = parse(context, request)?;
    require_field(!cdw10.iekey(), "only Register can ignore the key")?;
    context.change_reservations(nsid, |state, host| {
        let own = state.authenticate(host, current);
        match ReleaseAction(cdw10.action()) {
            ReleaseAction::Release => state.release(own?, cdw10.rtype()),
            ReleaseAction::Clear => own.map(|_| state.clear()),
            _ => Err(RESERVED_ACTION),
        }
    })?;
    DONE
}

fn report(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (command, extended) = (request.command, request.command.cdw11 & 1 == 1);
    context.subsystem.namespaces.active(context.id, command.nsid)?;
    let suits = context.subsystem.host_of(context.id).suits(extended);
    require(suits, Status::HostIdentifierInconsistent, "EDS does not suit the Host Identifier")?;
    let state = context.subsystem.reservations.get(&command.nsid).cloned().unwrap_or_default();
    let header = ReportHeader {
        generation: state.generation,
        rtype: state.kind.map_or(0, |kind| kind as u8),
        registrants: state.registrants.len().try_into().unwrap_or(u16::MAX),
        ptpls: state.persistent.into(),
        ..Default::default()
    };
    let mut page = header.as_bytes().to_vec();
    if extended {
        page.resize(size_of::<ExtendedRegistrant>(), 0);
    }
    for registrant in state.registrants {
        let (cntlid, hostid) = (context.serving(registrant.host), registrant.host.qwords());
        let (rcsts, rkey) = (registrant.holds.into(), registrant.key);
        let long = ExtendedRegistrant { cntlid, rcsts, rkey, hostid, ..Default::default() };
        let short = Registrant { cntlid, rcsts, rkey, hostid: hostid[0], ..Default::default() };
        page.extend(if extended { long.as_bytes() } else { short.as_bytes() });
    }
    request.send_at_most(&page, (command.cdw10 as usize + 1) * 4).and(DONE)
}

impl Context<'_> {
    /// Makes a change on behalf of this controller's host, and returns the hosts that it has preempted.
    fn change_reservations(
        &mut self,
        nsid: u32,
        change: impl FnOnce(&mut Reservations, HostId) -> Result<Aftermath>,
    ) -> Result<Vec<HostId>> {
        self.subsystem.change_reservations(nsid, self.subsystem.host_of(self.id), change)
    }

    /// The CNTLID to report for a host: this controller's, if it has several.
    fn serving(&self, host: HostId) -> u16 {
        let own = self.subsystem.hosts().filter(|(_, other)| *other == host).map(|(id, _)| id);
        own.max_by_key(|id| *id == self.id).unwrap_or(NO_CONTROLLER)
    }
}
