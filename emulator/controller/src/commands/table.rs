//! The rows that describe commands, and a table of them by opcode.

use nvmelab_config::ControllerConfig;
use nvmelab_spec::log::Effects;

use super::Context;
use crate::error::{Reply, Result};
use crate::subsystem::reservations::state::Use;
use crate::subsystem::timing::Class;
use crate::transfer::Request;

pub type Handler = fn(&mut Context<'_>, &mut Request<'_>) -> Result<Reply>;

/// One command. The rows decide what is dispatched, and what Identify and the effects log claim.
#[derive(Clone, Copy)]
pub struct Row {
    opcode: u8,
    pub handler: Handler,
    effects: Effects,
    pub uses_nsid: bool,
    pub during_sanitize: bool,
    reads: bool,
    pub class: Class,
    pub takes_directive: bool,
    enabled: fn(&ControllerConfig) -> bool,
}

impl Row {
    pub const fn new(opcode: u8, handler: Handler) -> Self {
        let effects = Effects::new().with_supported(true);
        Self {
            opcode,
            handler,
            effects,
            uses_nsid: true,
            during_sanitize: false,
            reads: false,
            class: Class::Other,
            takes_directive: false,
            enabled: |_| true,
        }
    }

    pub const fn changes_data(self) -> Self {
        Self { effects: self.effects.with_changes_data(true), ..self }
    }

    pub const fn changes_namespace(self) -> Self {
        Self { effects: self.effects.with_changes_namespace(true), ..self }
    }

    pub const fn changes_inventory(self) -> Self {
        Self { effects: self.effects.with_changes_inventory(true), ..self }
    }

    /// The command is allowed while a sanitize operation is in progress (Base Figure 143).
    pub const fn during_sanitize(self) -> Self {
        Self { during_sanitize: true, ..self }
    }

    /// The command has no use for the NSID, which must then be zero (Base §4.1.1).
    pub const fn without_nsid(self) -> Self {
        Self { uses_nsid: false, ..self }
    }

    /// An I/O command that has the latency of this kind.
    pub const fn timed_as(self, class: Class) -> Self {
        Self { class, ..self }
    }

    /// A command that writes blocks, and has the DTYPE and DSPEC fields.
    pub const fn writes_blocks(self) -> Self {
        Self { takes_directive: true, ..self.changes_data().timed_as(Class::Write) }
    }

    /// A command that reservations treat as a read, though it is not timed as one.
    pub const fn reads(self) -> Self {
        Self { reads: true, ..self }
    }

    /// Of an I/O command.
    pub fn usage(&self) -> Use {
        match self.class {
            class if class == Class::Flush || self.writes_media() => Use::Write,
            class if class == Class::Read || self.reads => Use::Read,
            _ => Use::Other,
        }
    }

    pub fn writes_media(&self) -> bool {
        self.effects.changes_data()
    }

    /// The command exists only in profiles that pass this test.
    pub const fn only_if(self, enabled: fn(&ControllerConfig) -> bool) -> Self {
        Self { enabled, ..self }
    }
}

/// The commands of one set that this profile has, by opcode.
pub struct Table(Box<[Option<&'static Row>; 256]>);

impl Table {
    pub fn new(rows: &[&'static [Row]], config: &ControllerConfig) -> Self {
        let mut table = Box::new([None; 256]);
        for row in rows.iter().copied().flatten().filter(|row| (row.enabled)(config)) {
            table[usize::from(row.opcode)] = Some(row);
        }
        Self(table)
    }

    #[inline]
    pub fn get(&self, opcode: u8) -> Option<&'static Row> {
        self.0[usize::from(opcode)]
    }

    pub fn has(&self, opcode: u8) -> bool {
        self.0[usize::from(opcode)].is_some()
    }

    /// This table's half of the Commands Supported and Effects log.
    pub fn effects(&self) -> [u32; 256] {
        self.0.map(|row| row.map_or(0, |row| row.effects.into()))
    }
}
