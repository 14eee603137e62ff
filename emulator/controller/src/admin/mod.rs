//! The admin command set (Base §5).

mod attachment;
pub mod features;
mod firmware;
mod format;
mod health_logs;
mod identify;
mod identify_controller;
mod logs;
pub mod namespaces;
mod queues;
pub mod reachability;
mod sanitize;
mod self_test;

use nvmelab_config::ControllerConfig;
use nvmelab_spec::Status;
use nvmelab_spec::admin::{AbortCdw10, Opcode};

pub use self::firmware::Download;
use crate::compute::{programs, ranges};
use crate::controller::Controller;
use crate::dispatch::{Handler, Row};
use crate::error::{Failure, Reply, Result};
use crate::events;
use crate::nvm::lba_status;
use crate::placement::directives;
use crate::transfer::Request;

pub const COMMANDS: &[Row] = &[
    Row::new(Opcode::DeleteSq.0, queues::delete_sq).without_nsid().during_sanitize(),
    Row::new(Opcode::CreateSq.0, queues::create_sq).without_nsid().during_sanitize(),
    Row::new(Opcode::GetLogPage.0, logs::get).during_sanitize(),
    Row::new(Opcode::DeleteCq.0, queues::delete_cq).without_nsid().during_sanitize(),
    Row::new(Opcode::CreateCq.0, queues::create_cq).without_nsid().during_sanitize(),
    Row::new(Opcode::Identify.0, identify::identify).during_sanitize(),
    Row::new(Opcode::Abort.0, abort).without_nsid().during_sanitize(),
    Row::new(Opcode::SetFeatures.0, features::set).during_sanitize(),
    Row::new(Opcode::GetFeatures.0, features::get).during_sanitize(),
    Row::new(Opcode::EventRequest.0, events::request).without_nsid().during_sanitize(),
    Row::new(Opcode::NamespaceManagement.0, namespaces::manage)
        .changes_data()
        .changes_inventory()
        .only_if(|config| config.namespace_management),
    Row::new(Opcode::FirmwareCommit.0, firmware::commit)
        .without_nsid()
        .only_if(|config| config.firmware_update),
    Row::new(Opcode::FirmwareDownload.0, firmware::download)
        .without_nsid()
        .only_if(|config| config.firmware_update),
    Row::new(Opcode::SelfTest.0, self_test::command).only_if(|config| config.self_test),
    Row::new(Opcode::NamespaceAttachment.0, attachment::command)
        .changes_inventory()
        .only_if(|config| config.namespace_management),
    Row::new(Opcode::DirectiveSend.0, directives::send).only_if(ControllerConfig::has_directives),
    Row::new(Opcode::DirectiveReceive.0, directives::receive)
        .only_if(ControllerConfig::has_directives),
    Row::new(Opcode::DoorbellBufferConfig.0, queues::configure_shadow)
        .without_nsid()
        .only_if(|config| config.shadow_doorbells),
    Row::new(Opcode::Format.0, format::format)
        .changes_data()
        .changes_namespace()
        .only_if(|config| config.format),
    Row::new(Opcode::Sanitize.0, sanitize::command)
        .without_nsid()
        .changes_data()
        .only_if(|config| config.sanitize),
    Row::new(Opcode::GetLbaStatus.0, lba_status::get).only_if(|config| config.lba_status),
    of_compute(Opcode::LoadProgram, programs::load),
    of_compute(Opcode::ProgramActivation, programs::activation),
    of_compute(Opcode::RangeSetManagement, ranges::manage),
];

const fn of_compute(opcode: Opcode, handler: Handler) -> Row {
    Row::new(opcode.0, handler).only_if(|config| config.derived.compute)
}

pub const ABORTED: Failure = Failure::new(Status::AbortRequested, "by Abort");

/// The only one.
pub const ENDURANCE_GROUP: u16 = 1;

/// Base §5.1.1. Commands take effect as they are fetched, so there are only event requests,
/// running programs and held commands to abort.
fn abort(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    let target = AbortCdw10::from(request.command.cdw10);
    let events = &mut controller.live.events;
    let found = (target.sqid() == 0).then(|| events.withdraw(target.cid())).flatten();
    if let Some(command) = &found {
        controller.finish(0, command, Err(ABORTED), 0);
    }
    let (sqid, cid) = (target.sqid(), target.cid());
    let aborted =
        found.is_some() || controller.abort_program(sqid, cid) || controller.abort_held(sqid, cid);
    Reply::dword(!aborted)
}

/// Pads text with a byte, to the width of its field.
pub fn padded<const WIDTH: usize>(text: &str, padding: u8) -> [u8; WIDTH] {
    std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(padding))
}

/// A structure for the host, or the start of one whose remainder is zeroes.
type Page = Vec<u8>;

fn page(structure: &(impl zerocopy::IntoBytes + zerocopy::Immutable + ?Sized)) -> Page {
    structure.as_bytes().to_vec()
}
