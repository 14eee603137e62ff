//! The command sets: a table of rows for each, and the handlers that the rows name.
//!
//! A handler acts on one controller and on the subsystem. It says how its command has ended, and
//! leaves the completion, and whatever other controllers have to hear, to the drive.

pub mod admin;
pub mod admission;
pub mod compute;
pub mod files;
pub mod kv;
pub mod memory;
pub mod nvm;
pub mod placement;
pub mod reservations;
pub mod sets;
pub mod table;
pub mod zoned;

use nvmelab_config::ControllerConfig;
use nvmelab_spec::identify::Csi;
use nvmelab_spec::{Command, Status};

use self::sets::CommandSets;
use crate::controller::Controller;
use crate::controller::in_flight::{Pending, Wait};
use crate::error::{Failure, Reply, Result};
use crate::subsystem::Subsystem;
use crate::subsystem::blocks::layout::Staging;
use crate::transfer::Request;

/// What a handler acts on.
pub struct Context<'a> {
    /// The CNTLID of the controller that has fetched the command.
    pub id: u16,
    pub controller: &'a mut Controller,
    pub subsystem: &'a mut Subsystem,
    pub config: &'a ControllerConfig,
    pub sets: &'a CommandSets,
    pub staging: &'a mut Staging,
}

impl Context<'_> {
    /// Whether the profile has a command set, and the host has chosen it in CC.CSS.
    fn is_enabled(&self, csi: Csi) -> bool {
        self.sets.is_enabled(&self.subsystem.namespaces, self.id, csi)
    }

    /// The command set that an I/O command belongs to.
    #[inline(always)]
    pub fn set_of(&self, command: &Command) -> Csi {
        self.sets.set_of(&self.subsystem.namespaces, self.id, command)
    }

    /// Ends a handler whose command has to wait.
    fn keep(&mut self, request: &Request<'_>, wait: Wait) -> Result<Reply> {
        let pending = Pending { sqid: request.sqid, command: *request.command, plan: None, wait };
        let key = self.controller.live.keep(pending);
        key.map(Reply::Kept).ok_or(Failure::new(Status::InternalError, "its queue has gone"))
    }
}
