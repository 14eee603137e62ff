//! The Zoned Namespace command set: what it adds to the NVM command set.

pub mod changes;
pub mod identify;
pub mod receive;
pub mod send;

use nvmelab_spec::Status;
use nvmelab_spec::command::qword;
use nvmelab_spec::nvm::IoCdw12;
use nvmelab_spec::zoned::Opcode;

use super::Context;
use super::table::Row;
use crate::error::{Reply, Result, require, require_field};
use crate::subsystem::blocks::protection::Expected;
use crate::subsystem::meter::Work;
use crate::subsystem::timing::Class;
use crate::transfer::Request;

pub const COMMANDS: &[Row] = &[
    Row::new(Opcode::ManagementSend.0, send::send).changes_data().timed_as(Class::Zone),
    Row::new(Opcode::ManagementReceive.0, receive::receive).reads(),
    Row::new(Opcode::Append.0, append).writes_blocks().only_if(|config| config.zone_append),
];

/// ZNS §3.4.1.
fn append(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (command, features, subsystem) =
        (request.command, &context.controller.live.features, &mut *context.subsystem);
    let namespace = subsystem.namespaces.for_write(context.id, command.nsid, features)?;
    let (zslba, cdw12) = (qword(command.cdw10, command.cdw11), IoCdw12::from(command.cdw12));
    let (count, remaps, expected) =
        (usize::from(cdw12.nlb()) + 1, cdw12.deac(), Expected::of(command));
    namespace.range(zslba, 1)?;
    if let Some(limit) = context.config.max_append {
        let length = namespace.layout.buffer_size(count, &expected);
        require_field(length <= limit.bytes(), "the transfer is larger than ZASL")?;
    }
    require(
        !matches!((namespace.shape.format.protection, remaps), (1, false) | (3, true)),
        Status::InvalidProtectionInformation,
        "type 1 needs PIREMAP, and type 3 forbids it",
    )?;
    let start = namespace.zoned()?.0.append_point(zslba).map_err(|failure| failure.at(zslba))?;
    let (blocks, remap) = (start..start + count as u64, remaps.then_some(start - zslba));

    namespace.write_with(blocks.clone(), |namespace, blocks| {
        namespace.receive(request, context.staging, blocks, &expected, remap)
    })?;
    namespace.commit(features, cdw12.fua());
    subsystem.health.count_write(namespace.bytes(&blocks));
    subsystem.meter.note(command.nsid, Work::Write, namespace.span(&blocks));
    Ok(Reply::Value(start))
}
