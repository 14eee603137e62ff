//! Pairing the two commands of a fused operation (Base §3.4.2).
//!
//! The controller does one thing at a time, so running them back to back is atomic.

use nvmelab_spec::command::Fuse;
use nvmelab_spec::{Command, Status};

use crate::controller::Controller;
use crate::error::Failure;
use crate::host::Host;
use crate::nvm;
use crate::transfer::Scratch;

const MISSING: Failure = Failure::new(Status::MissingFusedCommand, "its partner is not beside it");
const FAILED: Failure = Failure::new(Status::FailedFusedCommand, "its partner failed");

impl Controller {
    /// Takes a command that has a FUSE value, or that follows a first half.
    #[cold]
    pub(crate) fn execute_fused(
        &mut self,
        host: &dyn Host,
        scratch: &mut Scratch,
        sqid: u16,
        first: &mut Option<Command>,
        command: &Command,
    ) {
        let fuse = Fuse(command.flags.fuse());
        if fuse == Fuse::Second
            && let Some(first) = first.take()
        {
            return self.run_pair(host, scratch, sqid, &first, command);
        }
        self.abandon_fused(sqid, first);
        match fuse {
            Fuse::Normal => drop(self.execute(host, scratch, sqid, command)),
            Fuse::First | Fuse::Second if sqid != 0 && self.config.has_fused() => match fuse {
                Fuse::First => *first = Some(*command),
                _ => self.refuse(sqid, command, MISSING),
            },
            _ => self.refuse(
                sqid,
                command,
                Failure::invalid_field("FUSE is reserved, or not supported here"),
            ),
        }
    }

    fn refuse(&mut self, sqid: u16, command: &Command, failure: Failure) {
        self.finish(sqid, command, Err(failure), 0);
    }

    /// Fails a first half that has no second.
    pub(crate) fn abandon_fused(&mut self, sqid: u16, first: &mut Option<Command>) {
        if let Some(first) = first.take() {
            self.refuse(sqid, &first, MISSING);
        }
    }

    fn run_pair(
        &mut self,
        host: &dyn Host,
        scratch: &mut Scratch,
        sqid: u16,
        first: &Command,
        second: &Command,
    ) {
        if let Err(failure) = nvm::compare::check_fused(self, first, second) {
            self.refuse(sqid, first, failure);
            self.refuse(sqid, second, failure);
        } else if self.execute(host, scratch, sqid, first) {
            self.execute(host, scratch, sqid, second);
        } else {
            self.refuse(sqid, second, FAILED);
        }
    }
}
