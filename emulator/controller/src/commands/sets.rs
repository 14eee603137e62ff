//! The I/O command sets, and which of them a command belongs to (Base §3.5.1, §5.1.13.2.19).

use nvmelab_config::ControllerConfig;
use nvmelab_spec::identify::Csi;
use nvmelab_spec::{Command, Status};

use super::table::{Row, Table};
use super::{Context, admin, compute, kv, memory, nvm, reservations, zoned};
use crate::error::{DONE, Reply, Result, require};
use crate::subsystem::namespace::Namespace;
use crate::subsystem::namespaces::Namespaces;
use crate::transfer::Request;

/// By CSI.
const SETS: [&[&[Row]]; 5] = [
    &[nvm::COMMANDS, reservations::COMMANDS],
    &[kv::COMMANDS, reservations::COMMANDS],
    &[nvm::COMMANDS, zoned::COMMANDS, reservations::COMMANDS],
    &[memory::COMMANDS],
    &[compute::COMMANDS],
];

/// The admin commands, and a table for each I/O command set that the profile has.
pub struct CommandSets {
    pub admin: Table,
    io: [Option<Table>; SETS.len()],
}

impl CommandSets {
    pub fn new(config: &ControllerConfig) -> Self {
        let mut csis = (0..).map(Csi);
        let io = SETS.map(|rows| {
            csis.next().filter(|csi| config.has_set(*csi)).map(|_| Table::new(rows, config))
        });
        Self { admin: Table::new(&[admin::COMMANDS], config), io }
    }

    #[inline]
    pub fn table(&self, csi: Csi) -> Option<&Table> {
        self.io.get(usize::from(csi.0))?.as_ref()
    }

    pub fn has(&self, csi: Csi, opcode: u8) -> bool {
        self.table(csi).is_some_and(|table| table.has(opcode))
    }

    /// Whether the profile has a set, and a controller's host has chosen it in CC.CSS.
    pub fn is_enabled(&self, namespaces: &Namespaces, id: u16, csi: Csi) -> bool {
        self.table(csi).is_some() && namespaces.is_selected(id, csi)
    }

    /// The set of an I/O command's namespace. If there is no such namespace, it is any set that has
    /// the opcode, whose handler will say what is wrong with the NSID.
    #[inline(always)]
    pub fn set_of(&self, namespaces: &Namespaces, id: u16, command: &Command) -> Csi {
        let namespace = namespaces.get_active(id, command.nsid);
        namespace.map_or_else(|| self.set_with(namespaces, id, command.opcode), Namespace::csi)
    }

    #[cold]
    fn set_with(&self, namespaces: &Namespaces, id: u16, opcode: u8) -> Csi {
        let mut csis = (0..).map(Csi).take(SETS.len());
        let found =
            csis.find(|csi| self.is_enabled(namespaces, id, *csi) && self.has(*csi, opcode));
        found.unwrap_or(Csi::Nvm)
    }

    /// The one combination that is offered, which has them all.
    pub fn vector(&self) -> u64 {
        (0..).zip(&self.io).map(|(csi, table)| u64::from(table.is_some()) << csi).sum()
    }
}

/// Flush, in a set that has nothing on the media.
pub fn flush_nothing(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    context.subsystem.namespaces.active(context.id, request.command.nsid).and(DONE)
}

/// The I/O Command Set Profile feature, which means nothing unless CC.CSS selects all sets.
pub fn set_profile(context: &mut Context<'_>, request: &mut Request<'_>, _: bool) -> Result<Reply> {
    let harmless = request.command.cdw11 & 0x1ff == 0
        || !context.subsystem.namespaces.selects_all_sets(context.id);
    require(harmless, Status::CommandSetCombinationRejected, "there is one combination").and(DONE)
}
