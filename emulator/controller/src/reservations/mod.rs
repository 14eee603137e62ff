//! Reservations (Base §8.1.22), on namespaces of blocks and of pairs.

mod commands;
pub mod features;
pub mod notifications;
mod state;

use nvmelab_spec::Status;

pub use self::commands::COMMANDS;
use self::state::Aftermath;
pub use self::state::{HostId, Reservations, Use};
use crate::controller::Controller;
use crate::error::{Result, require};

/// RESCAP: persistence, all six types, and the present meaning of IEKEY.
pub const CAPABILITIES: u8 = 0xff;

impl Controller {
    #[inline]
    fn host_id(&self) -> HostId {
        self.live.host_id.unwrap_or(HostId::Anonymous(self.id()))
    }

    /// With the CNTLID of each.
    fn host_ids(&self) -> impl Iterator<Item = (u16, HostId)> {
        self.lives().map(|(id, live)| (id, live.host_id.unwrap_or(HostId::Anonymous(id))))
    }

    /// Fails if a reservation on any of these namespaces keeps the host out.
    #[inline]
    pub(crate) fn require_right(&self, nsids: &[u32], usage: Use) -> Result<()> {
        let mut states = nsids.iter().filter_map(|nsid| self.reservations.get(nsid));
        let allowed = states.all(|state| state.allows(self.host_id(), usage));
        require(allowed, Status::ReservationConflict, "another host has reserved the namespace")
    }

    /// Makes a host's change, whole or not at all, and returns the hosts that it has preempted.
    fn change_reservations(
        &mut self,
        nsid: u32,
        host: HostId,
        change: impl FnOnce(&mut Reservations, HostId) -> Result<Aftermath>,
    ) -> Result<Vec<HostId>> {
        let mut state = self.reservations.get(&nsid).cloned().unwrap_or_default();
        let Aftermath { notices, preempted } = change(&mut state, host)?;
        let lasting = state.lasting();
        if lasting.as_ref() != self.subsystem.record().reservations.get(&nsid) {
            self.subsystem.update(|record| match lasting {
                Some(lasting) => record.reservations.insert(nsid, lasting),
                None => record.reservations.remove(&nsid),
            })?;
        }
        self.reservations.insert(nsid, state);
        self.as_each(|this| {
            let own = this.host_id();
            for (_, kind) in notices.iter().filter(|(told, _)| *told == own && own != host) {
                this.notify(nsid, *kind);
            }
        });
        Ok(preempted)
    }

    /// Part of every reset, after which a host with no identifier is another (Base §5.1.25.1.28).
    pub(crate) fn forget_anonymous_host(&mut self) {
        let host = HostId::Anonymous(self.id());
        let registered = self.reservations.iter().filter(|(_, state)| state.find(host).is_some());
        for nsid in registered.map(|(nsid, _)| *nsid).collect::<Vec<_>>() {
            // It was never in the record, so there is nothing to save, and nothing can fail.
            let _ = self.change_reservations(nsid, host, |state, host| Ok(state.unregister(host)));
        }
    }

    /// Keeps only those that persist through a loss of power.
    pub(crate) fn restore_reservations(&mut self) {
        self.reservations = self.subsystem.record().reservations.clone();
        self.reservations.values_mut().for_each(|state| state.persistent = true);
    }
}
