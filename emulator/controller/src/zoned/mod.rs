//! The Zoned Namespace command set: what it adds to the NVM command set.

pub mod changes;
pub mod identify;
mod receive;
mod rules;
mod send;
mod table;

use nvmelab_media::BlockStore;
use nvmelab_spec::Status;
use nvmelab_spec::command::qword;
use nvmelab_spec::nvm::IoCdw12;
use nvmelab_spec::zoned::Opcode;

pub use self::table::{Zone, Zones};
use crate::controller::Controller;
use crate::dispatch::Row;
use crate::error::{Failure, Reply, Result, require, require_field};
use crate::nvm::BlockNamespace;
use crate::nvm::protection::Expected;
use crate::subsystem::meter::Work;
use crate::timing::Class;
use crate::transfer::Request;

pub const COMMANDS: &[Row] = &[
    Row::new(Opcode::ManagementSend.0, send::send).changes_data().timed_as(Class::Zone),
    Row::new(Opcode::ManagementReceive.0, receive::receive).reads(),
    Row::new(Opcode::Append.0, append).writes_blocks().only_if(|config| config.zone_append),
];

impl BlockNamespace {
    #[inline]
    fn zoned(&mut self) -> Result<(&mut Zones, &mut BlockStore)> {
        let zones = self.zones.as_mut().ok_or(Failure::invalid_field("it has no zones"))?;
        Ok((zones, &mut self.store))
    }
}

/// ZNS §3.4.1.
fn append(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    let (command, features, subsystem) =
        (request.command, &controller.live.features, &mut controller.subsystem);
    let namespace = subsystem.namespaces.for_write(command.nsid, features)?;
    let (zslba, cdw12) = (qword(command.cdw10, command.cdw11), IoCdw12::from(command.cdw12));
    let (count, remaps, expected) =
        (usize::from(cdw12.nlb()) + 1, cdw12.deac(), Expected::of(command));
    namespace.range(zslba, 1)?;
    if let Some(limit) = controller.config.max_append {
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
        namespace.receive(request, &mut controller.staging, blocks, &expected, remap)
    })?;
    namespace.commit(features, cdw12.fua());
    subsystem.health.count_write(namespace.bytes(&blocks));
    subsystem.meter.note(command.nsid, Work::Write, namespace.span(&blocks));
    Ok(Reply::Value(start))
}
