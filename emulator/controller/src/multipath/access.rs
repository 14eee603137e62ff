//! Whether a command may use a namespace, by its ANA state and its reservation.

use nvmelab_spec::admin::Opcode;
use nvmelab_spec::feature::{FeatureCdw10, FeatureId};
use nvmelab_spec::{ALL_NAMESPACES, Command, Status};

use super::ana::AnaState;
use crate::controller::Controller;
use crate::dispatch::Row;
use crate::error::{Result, require};
use crate::reservations::Use;
use crate::timing::Class;

/// Base Figure 589, and NVM Figure 133.
const NEED_A_PATH: [FeatureId; 4] = [
    FeatureId::ErrorRecovery,
    FeatureId::KeyValueConfig,
    FeatureId::ReservationMask,
    FeatureId::ReservationPersistence,
];

impl Controller {
    /// The handlers of admin commands check reservations, since they know what they will change.
    #[inline]
    pub(crate) fn require_access(&self, row: &Row, sqid: u16, command: &Command) -> Result<()> {
        match (sqid, command.nsid) {
            _ if !self.config.restricts_access() => Ok(()),
            (0, _) => self.require_admin_path(command),
            (_, ALL_NAMESPACES) if row.class == Class::Flush => {
                let mut attached = self.subsystem.namespaces.attached();
                attached.try_for_each(|(nsid, _)| self.require_use(nsid, row.usage()))
            }
            (_, nsid) => self.require_use(nsid, row.usage()),
        }
    }

    /// Checks the namespaces that a copy reads.
    #[inline]
    pub(crate) fn require_sources(&self, mut nsids: impl Iterator<Item = u32>) -> Result<()> {
        nsids.try_for_each(|nsid| {
            require(!self.is_lent(nsid), Status::InvalidNamespace, "a source is a served file")?;
            if self.config.restricts_access() { self.require_use(nsid, Use::Read) } else { Ok(()) }
        })
    }

    /// An NSID that is not active is left for the handler to refuse.
    fn require_use(&self, nsid: u32, usage: Use) -> Result<()> {
        self.subsystem.namespaces.get_active(nsid).map_or(Ok(()), |namespace| {
            self.ana.of(&namespace.record).require_path()?;
            self.require_right(&[nsid], usage)
        })
    }

    /// Base §8.1.1.10.
    fn require_admin_path(&self, command: &Command) -> Result<()> {
        let (cdw10, all) = (FeatureCdw10::from(command.cdw10), command.nsid == ALL_NAMESPACES);
        let listed = NEED_A_PATH.contains(&FeatureId(cdw10.fid()));
        let applies = |state: &AnaState| match Opcode(command.opcode) {
            Opcode::Identify | Opcode::GetLogPage => false,
            // A host is advised to detach a namespace that it has lost (Base §8.1.2.3).
            Opcode::NamespaceAttachment | Opcode::NamespaceManagement => false,
            Opcode::GetFeatures => listed && !all,
            Opcode::SetFeatures => {
                listed || all || cdw10.sv() || *state == AnaState::PersistentLoss
            }
            _ => true,
        };
        let named =
            self.subsystem.namespaces.attached().filter(|(id, _)| all || *id == command.nsid);
        let states = named.map(|(_, namespace)| self.ana.of(&namespace.record));
        states.filter(applies).try_for_each(AnaState::require_path)
    }
}
