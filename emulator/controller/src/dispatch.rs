//! From a fetched command to its handler, and from the handler's outcome to a completion.

use nvmelab_config::ControllerConfig;
use nvmelab_spec::command::{PointerKind, StatusField};
use nvmelab_spec::log::{Effects, ErrorEntry};
use nvmelab_spec::{Command, Completion, Status};

use crate::controller::Controller;
use crate::error::{Failure, Reply, Result, require, require_field};
use crate::host::Host;
use crate::reservations::Use;
use crate::subsystem::health::Counter;
use crate::timing::Class;
use crate::transfer::{Limits, Request, Scratch};

pub type Handler = fn(&mut Controller, &mut Request<'_>) -> Result<Reply>;

/// One command. The rows decide what is dispatched, and what Identify and the effects log claim.
#[derive(Clone, Copy)]
pub struct Row {
    opcode: u8,
    handler: Handler,
    effects: Effects,
    uses_nsid: bool,
    during_sanitize: bool,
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

    pub fn has(&self, opcode: u8) -> bool {
        self.0[usize::from(opcode)].is_some()
    }

    /// This table's half of the Commands Supported and Effects log.
    pub fn effects(&self) -> [u32; 256] {
        self.0.map(|row| row.map_or(0, |row| row.effects.into()))
    }
}

impl Controller {
    /// Runs a command, whatever its FUSE field, and returns whether it did not fail.
    #[inline]
    pub(crate) fn execute(
        &mut self,
        host: &dyn Host,
        scratch: &mut Scratch,
        sqid: u16,
        command: &Command,
    ) -> bool {
        if self.subsystem.meter.listing {
            return self.execute_modelled(host, scratch, sqid, command);
        }
        let before = self.last_sync();
        let outcome = self
            .choose_row(sqid, command)
            .and_then(|row| self.run(row, host, scratch, sqid, command));
        match outcome {
            Ok(Reply::Held) => {}
            Ok(Reply::Value(result)) if self.last_sync() != before => {
                self.finish_synced(before, (sqid, command), Ok(result), 0);
            }
            Ok(Reply::Value(result)) => self.complete(sqid, command, Ok(result)),
            Err(failure) => self.complete(sqid, command, Err(failure)),
        }
        outcome.is_ok()
    }

    /// Makes the checks that are the same for every command.
    #[inline]
    pub(crate) fn choose_row(&self, sqid: u16, command: &Command) -> Result<&'static Row> {
        let table = match sqid {
            0 => Some(&self.admin_commands),
            _ => self.io_commands.table(self.set_of(command)),
        };
        let row = table
            .and_then(|table| table.0[usize::from(command.opcode)])
            .ok_or(Failure::new(Status::InvalidOpcode, "no such command"))?;
        self.require_no_sanitize(row.during_sanitize)?;
        let pointer = PointerKind(command.flags.psdt());
        let pointer_allowed =
            pointer == PointerKind::Prp || sqid != 0 && self.config.allows(pointer);
        require_field(pointer_allowed, "PSDT is reserved, or SGLs are not allowed here")?;
        require_field(row.uses_nsid || command.nsid == 0, "the command takes no NSID")?;
        Ok(row)
    }

    #[inline]
    pub(crate) fn run(
        &mut self,
        row: &Row,
        host: &dyn Host,
        scratch: &mut Scratch,
        sqid: u16,
        command: &Command,
    ) -> Result<Reply> {
        let limits = Limits {
            page_size: self.registers.page_size(),
            max_transfer: self.config.max_transfer.bytes(),
        };
        (row.handler)(self, &mut Request::new(host, sqid, command, limits, scratch))
    }

    /// Completes a command with no delay.
    #[inline]
    pub(crate) fn complete(&mut self, sqid: u16, command: &Command, outcome: Result<u64>) {
        let completion = self.conclude(sqid, command, outcome);
        self.hand_over(completion);
    }

    /// The one place where an outcome becomes a status, is logged and is counted.
    #[inline]
    pub(crate) fn conclude(
        &mut self,
        sqid: u16,
        command: &Command,
        outcome: Result<u64>,
    ) -> Completion {
        let (result, status) = match outcome {
            Ok(result) => (result, StatusField::new()),
            Err(failure) => (0, self.record_failure(sqid, command, failure)),
        };
        Completion { result, sqhd: 0, sqid, cid: command.cid, status }
    }

    /// Hands a completion over at a time, or now for zero.
    #[inline]
    pub(crate) fn deliver(&mut self, completion: Completion, nsid: u32, due: u64) {
        if due == 0 { self.hand_over(completion) } else { self.delay(completion, nsid, due) }
    }

    #[inline]
    pub(crate) fn hand_over(&mut self, completion: Completion) {
        self.trace_completion(completion);
        if let Some((sq, cq)) = self.live.queues.pair(completion.sqid) {
            cq.push(Completion { sqhd: sq.head(), ..completion });
        }
    }

    #[cold]
    fn record_failure(&mut self, sqid: u16, command: &Command, failure: Failure) -> StatusField {
        let (
            Failure { status, cause, lba, detail, do_not_retry },
            Command { opcode, nsid, cid, .. },
        ) = (failure, *command);
        log::debug!("queue {sqid}, opcode {opcode:#04x}, NSID {nsid:#x}: {status:?}: {cause}");
        let passing =
            [Status::AbortRequested, Status::SanitizeInProgress, Status::SelfTestInProgress];
        // Linux tries the other form of Reservation Report only if this status has no flags.
        let flagged = status != Status::HostIdentifierInconsistent;
        let field = StatusField::new()
            .with_code(status.0)
            .with_more(flagged)
            .with_dnr(do_not_retry.unwrap_or(flagged && !passing.contains(&status)));
        if status.is_media_error()
            && ![Status::CompareFailure, Status::DeallocatedBlock].contains(&status)
        {
            self.subsystem.health.add(Counter::MediaErrors, 1);
        }
        self.log_error(ErrorEntry {
            sqid,
            cid,
            nsid,
            opcode,
            csi: if sqid == 0 { 0 } else { self.set_of(command).0 },
            lba,
            csinfo: detail,
            status: field.into(),
            ..Default::default()
        });
        field
    }

    #[inline]
    pub(crate) fn require_no_sanitize(&self, exempt: bool) -> Result<()> {
        require(
            exempt || self.background.sanitize.is_none(),
            Status::SanitizeInProgress,
            "wait for its end",
        )
    }
}
