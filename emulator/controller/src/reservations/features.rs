//! Host Identifier, Reservation Notification Mask and Reservation Persistence
//! (Base §5.1.25.1.28 to §5.1.25.1.30).

use nvmelab_spec::{ALL_NAMESPACES, Status};
use zerocopy::IntoBytes;

use super::state::{Aftermath, HostId};
use crate::admin::features::Which;
use crate::command_sets::Sets;
use crate::controller::Controller;
use crate::error::{DONE, Reply, Result, require, require_field};
use crate::transfer::Request;

const MASKABLE: u32 = 0b1110;

impl HostId {
    pub(super) fn qwords(self) -> [u64; 2] {
        match self {
            Self::Anonymous(_) => [0; 2],
            Self::Short(id) => [id, 0],
            Self::Extended(id) => id,
        }
    }

    /// Whether it can be spoken of in that size.
    pub(super) fn suits(self, extended: bool) -> bool {
        matches!(self, Self::Anonymous(_)) || matches!(self, Self::Extended(_)) == extended
    }
}

/// Whether EXHID is set, and how many bytes the identifier then has.
fn size(request: &Request<'_>) -> (bool, usize) {
    if request.command.cdw11 & 1 == 1 { (true, 16) } else { (false, 8) }
}

pub fn host(controller: &mut Controller, request: &mut Request<'_>, which: Which) -> Result<Reply> {
    let (extended, length) = size(request);
    let host = controller.live.host_id.filter(|_| which == Which::Current);
    let suits = host.is_none_or(|host| host.suits(extended));
    require(suits, Status::HostIdentifierInconsistent, "it has the other size")?;
    request.send_padded(host.map_or([0; 2], HostId::qwords).as_bytes(), length).and(DONE)
}

pub fn set_host(controller: &mut Controller, request: &mut Request<'_>, _: bool) -> Result<Reply> {
    let ((extended, length), mut id) = (size(request), [0u64; 2]);
    let unset = controller.live.host_id.is_none();
    require(unset, Status::CommandSequenceError, "it is set, until the controller is reset")?;
    let suits = controller.host_ids().all(|(_, host)| host.suits(extended));
    require(suits, Status::HostIdentifierInconsistent, "the other controller's differs in size")?;
    request.receive(&mut id.as_mut_bytes()[..length])?;
    if id != [0; 2] {
        controller.live.host_id =
            Some(if extended { HostId::Extended(id) } else { HostId::Short(id[0]) });
        // They were the anonymous host's.
        for (nsid, _) in controller.subsystem.namespaces.allocated() {
            controller.live.streams.release_resources(nsid);
        }
    }
    DONE
}

impl Controller {
    /// One namespace that can be reserved or, for the broadcast value, all that are attached.
    fn reservable(&self, nsid: u32) -> Result<Vec<u32>> {
        let attached = self.subsystem.namespaces.attached();
        let able = attached.filter(|(_, namespace)| Sets::OF_STORAGE.contains(namespace.csi()));
        let nsids: Vec<_> =
            able.map(|(id, _)| id).filter(|id| [*id, ALL_NAMESPACES].contains(&nsid)).collect();
        let found = nsid == ALL_NAMESPACES || !nsids.is_empty();
        require_field(found, "it is not an active namespace that can be reserved").map(|()| nsids)
    }

    fn feature_of(&self, nsid: u32, which: Which, current: Option<u32>) -> Result<Reply> {
        require_field(nsid != ALL_NAMESPACES, "name one namespace")?;
        self.reservable(nsid)?;
        Reply::dword(current.filter(|_| which == Which::Current).unwrap_or(0))
    }
}

pub fn mask(controller: &mut Controller, request: &mut Request<'_>, which: Which) -> Result<Reply> {
    let nsid = request.command.nsid;
    controller.feature_of(nsid, which, controller.common.reservation_masks.get(&nsid).copied())
}

pub fn set_mask(controller: &mut Controller, request: &mut Request<'_>, _: bool) -> Result<Reply> {
    for nsid in controller.reservable(request.command.nsid)? {
        controller.common.reservation_masks.insert(nsid, request.command.cdw11 & MASKABLE);
    }
    DONE
}

pub fn persistence(
    controller: &mut Controller,
    request: &mut Request<'_>,
    which: Which,
) -> Result<Reply> {
    let nsid = request.command.nsid;
    let current = controller.reservations.get(&nsid).map(|state| state.persistent.into());
    controller.feature_of(nsid, which, current)
}

pub fn set_persistence(
    controller: &mut Controller,
    request: &mut Request<'_>,
    _: bool,
) -> Result<Reply> {
    for nsid in controller.reservable(request.command.nsid)? {
        controller.change_reservations(nsid, controller.host_id(), |state, _| {
            state.persistent = request.command.cdw11 & 1 == 1;
            Ok(Aftermath::default())
        })?;
    }
    DONE
}
