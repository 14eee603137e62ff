//! Reservations (Base §8.1.22), on namespaces of blocks and of pairs.

pub mod state;

use nvmelab_spec::Status;

use self::state::{Aftermath, HostId, Reservations, Use};
use super::Subsystem;
use super::notices::Notice;
use crate::error::{Result, require};

/// RESCAP: persistence, all six types, and the present meaning of IEKEY.
pub const RESERVATION_CAPABILITIES: u8 = 0xff;

impl Subsystem {
    /// Fails if a reservation on any of these namespaces keeps a controller's host out.
    #[inline]
    pub fn require_right(&self, controller: u16, nsids: &[u32], usage: Use) -> Result<()> {
        let mut states = nsids.iter().filter_map(|nsid| self.reservations.get(nsid));
        let allowed = states.all(|state| state.allows(self.host_of(controller), usage));
        require(allowed, Status::ReservationConflict, "another host has reserved the namespace")
    }

    /// Makes a host's change, whole or not at all, and returns the hosts that it has preempted.
    pub fn change_reservations(
        &mut self,
        nsid: u32,
        host: HostId,
        change: impl FnOnce(&mut Reservations, HostId) -> Result<Aftermath>,
    ) -> Result<Vec<HostId>> {
        let mut state = self.reservations.get(&nsid).cloned().unwrap_or_default();
        let Aftermath { notices, preempted } = change(&mut state, host)?;
        let lasting = state.lasting();
        if lasting.as_ref() != self.record.reservations.get(&nsid) {
            self.update(|record| match lasting {
                Some(lasting) => record.reservations.insert(nsid, lasting),
                None => record.reservations.remove(&nsid),
            })?;
        }
        self.reservations.insert(nsid, state);
        for (told, kind) in notices.into_iter().filter(|(told, _)| *told != host) {
            self.notify(self.controllers_of(&[told]), Notice::Reservation { nsid, kind });
        }
        Ok(preempted)
    }

    /// Part of every reset, after which a host with no identifier is another (Base §5.1.25.1.28).
    pub fn forget_host(&mut self, controller: u16) {
        self.path_mut(controller).host = None;
        let host = HostId::Anonymous(controller);
        let registered = self.reservations.iter().filter(|(_, state)| state.find(host).is_some());
        for nsid in registered.map(|(nsid, _)| *nsid).collect::<Vec<_>>() {
            // It was never in the record, so there is nothing to save, and nothing can fail.
            let _ = self.change_reservations(nsid, host, |state, host| Ok(state.unregister(host)));
        }
    }

    /// Keeps only those that persist through a loss of power.
    pub fn restore_reservations(&mut self) {
        self.reservations = self.record.reservations.clone();
        self.reservations.values_mut().for_each(|state| state.persistent = true);
    }
}
