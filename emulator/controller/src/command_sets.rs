//! The I/O command sets, and which of them a command belongs to (Base §3.5.1, §5.1.13.2.19).

use nvmelab_config::ControllerConfig;
use nvmelab_spec::identify::Csi;
use nvmelab_spec::{Command, Status};

use crate::controller::Controller;
use crate::dispatch::{Row, Table};
use crate::error::{DONE, Reply, Result, require};
use crate::transfer::Request;
use crate::{compute, kv, memory, nvm, reservations, zoned};

/// By CSI.
const SETS: [&[&[Row]]; 5] = [
    &[nvm::COMMANDS, reservations::COMMANDS],
    &[kv::COMMANDS, reservations::COMMANDS],
    &[nvm::COMMANDS, zoned::COMMANDS, reservations::COMMANDS],
    &[memory::COMMANDS],
    &[compute::COMMANDS],
];

/// Which command sets have a certain log or feature.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Sets(u8);

impl Sets {
    pub const ALL: Self = Self(u8::MAX);
    pub const OF_BLOCKS: Self = Self(1 << Csi::Nvm.0 | 1 << Csi::Zoned.0);
    pub const OF_STORAGE: Self = Self(Self::OF_BLOCKS.0 | 1 << Csi::KeyValue.0);

    pub const fn only(csi: Csi) -> Self {
        Self(1 << csi.0)
    }

    pub fn contains(self, csi: Csi) -> bool {
        self.0.unbounded_shr(csi.0.into()) & 1 == 1
    }
}

/// A table for each set that the profile has.
pub struct CommandSets([Option<Table>; SETS.len()]);

impl CommandSets {
    pub fn new(config: &ControllerConfig) -> Self {
        let mut csis = (0..).map(Csi);
        Self(SETS.map(|rows| {
            csis.next().filter(|csi| config.has_set(*csi)).map(|_| Table::new(rows, config))
        }))
    }

    #[inline]
    pub fn table(&self, csi: Csi) -> Option<&Table> {
        self.0.get(usize::from(csi.0))?.as_ref()
    }

    pub fn has(&self, csi: Csi, opcode: u8) -> bool {
        self.table(csi).is_some_and(|table| table.has(opcode))
    }

    /// The one combination that is offered, which has them all.
    pub fn vector(&self) -> u64 {
        (0..).zip(&self.0).map(|(csi, table)| u64::from(table.is_some()) << csi).sum()
    }
}

/// Flush, in a set that has nothing on the media.
pub fn flush_nothing(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    controller.subsystem.namespaces.active(request.command.nsid).and(DONE)
}

/// The I/O Command Set Profile feature, which means nothing unless CC.CSS selects all sets.
pub fn set_profile(
    controller: &mut Controller,
    request: &mut Request<'_>,
    _: bool,
) -> Result<Reply> {
    let harmless = request.command.cdw11 & 0x1ff == 0 || !controller.subsystem.namespaces.all_sets;
    require(harmless, Status::CommandSetCombinationRejected, "there is one combination").and(DONE)
}

impl Controller {
    /// Whether the profile has a set, and the host has chosen it in CC.CSS.
    pub(crate) fn is_enabled(&self, csi: Csi) -> bool {
        self.config.has_set(csi) && self.subsystem.namespaces.is_selected(csi)
    }

    /// The set of an I/O command's namespace. If there is no such namespace, it is any set that has
    /// the opcode, whose handler will say what is wrong with the NSID.
    #[inline]
    pub(crate) fn set_of(&self, command: &Command) -> Csi {
        match self.subsystem.namespaces.get_active(command.nsid) {
            Some(namespace) => namespace.csi(),
            None => (0..)
                .map(Csi)
                .take(SETS.len())
                .find(|csi| self.is_enabled(*csi) && self.io_commands.has(*csi, command.opcode))
                .unwrap_or(Csi::Nvm),
        }
    }
}
