//! The admin command set (Base §5).

pub mod attachment;
pub mod features;
pub mod firmware;
pub mod format;
pub mod health_logs;
pub mod identify;
pub mod identify_controller;
pub mod logs;
pub mod namespaces;
pub mod queues;
pub mod sanitize;
pub mod self_test;

use nvmelab_config::ControllerConfig;
use nvmelab_spec::Status;
use nvmelab_spec::admin::{AbortCdw10, Opcode};

use super::Context;
use super::compute::management;
use super::nvm::lba_status;
use super::placement::directives;
use super::table::{Handler, Row};
use crate::controller::in_flight::Wait;
use crate::error::{Reply, Result, require};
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
    Row::new(Opcode::EventRequest.0, request_event).without_nsid().during_sanitize(),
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
    of_compute(Opcode::LoadProgram, management::load),
    of_compute(Opcode::ProgramActivation, management::activation),
    of_compute(Opcode::RangeSetManagement, management::range_sets),
];

const fn of_compute(opcode: Opcode, handler: Handler) -> Row {
    Row::new(opcode.0, handler).only_if(|config| config.derived.compute)
}

/// How many event requests may be outstanding.
pub const EVENT_REQUEST_LIMIT: u8 = 4;

/// The only one.
pub const ENDURANCE_GROUP: u16 = 1;

/// Base §5.1.1. Commands take effect as they are fetched, so there are only event requests,
/// running programs and held commands to abort.
fn abort(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let target = AbortCdw10::from(request.command.cdw10);
    Reply::dword(!context.controller.live.in_flight.abort(target.sqid(), target.cid()))
}

/// Asynchronous Event Request (Base §5.1.2).
fn request_event(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let has_room = context.controller.live.in_flight.event_requests() < EVENT_REQUEST_LIMIT.into();
    require(has_room, Status::EventRequestLimitExceeded, "too many are outstanding")?;
    context.keep(request, Wait::Event)
}

/// Pads text with a byte, to the width of its field.
pub fn padded<const WIDTH: usize>(text: &str, padding: u8) -> [u8; WIDTH] {
    std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(padding))
}

/// A structure for the host, or the start of one whose remainder is zeroes.
pub(super) type Page = Vec<u8>;

pub(super) fn page(structure: &(impl zerocopy::IntoBytes + zerocopy::Immutable + ?Sized)) -> Page {
    structure.as_bytes().to_vec()
}
