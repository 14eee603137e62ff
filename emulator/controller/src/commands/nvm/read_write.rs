//! Read, Verify, Write and Flush (NVM §3.3.4 to §3.3.6; Base §7.2).

use nvmelab_spec::ALL_NAMESPACES;
use nvmelab_spec::nvm::IoCdw12;

use crate::commands::{Context, files};
use crate::error::{DONE, Reply, Result, require_field};
use crate::host::Access;
use crate::subsystem::blocks::io::count;
use crate::subsystem::blocks::protection::Expected;
use crate::subsystem::health::Counter;
use crate::subsystem::meter::Work;
use crate::transfer::Request;

pub fn read(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    if context.subsystem.namespaces.is_lent(request.command.nsid) {
        return files::read(context, request);
    }
    let (command, features, subsystem) =
        (request.command, &context.controller.live.features, &mut *context.subsystem);
    let namespace = subsystem.namespaces.for_io(context.id, command.nsid, features)?;
    let (blocks, expected) = (namespace.extent(command)?, Expected::of(command));
    let mut wire = namespace.layout.wire(request, count(&blocks), &expected, Access::Write)?;
    if IoCdw12::from(command.cdw12).fua() {
        namespace.force(&blocks);
    }
    if context.config.move_data {
        namespace.read(blocks.clone(), &expected, |layout, piece| wire.send(layout, piece))?;
    }
    subsystem.meter.note(command.nsid, Work::Read, namespace.span(&blocks));
    subsystem.health.count_read(namespace.bytes(&blocks));
    DONE
}

pub fn verify(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (command, features, subsystem) =
        (request.command, &context.controller.live.features, &mut *context.subsystem);
    let namespace = subsystem.namespaces.for_io(context.id, command.nsid, features)?;
    let (blocks, expected) = (namespace.extent(command)?, Expected::of(command));
    require_field(!namespace.layout.generates(&expected), "Verify does not take PRACT")?;
    if IoCdw12::from(command.cdw12).fua() {
        namespace.force(&blocks);
    }
    namespace.read(blocks.clone(), &expected, |_, _| Ok(()))?;
    subsystem.health.add(Counter::SectorsRead, namespace.bytes(&blocks) as u64 / 512);
    subsystem.meter.note(command.nsid, Work::Read, namespace.span(&blocks));
    subsystem.health.add(Counter::Verifies, 1);
    DONE
}

pub fn write(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    if context.subsystem.namespaces.is_lent(request.command.nsid) {
        return files::write(context, request);
    }
    let (command, features, subsystem) =
        (request.command, &context.controller.live.features, &mut *context.subsystem);
    let namespace = subsystem.namespaces.for_write(context.id, command.nsid, features)?;
    let (blocks, expected) = (namespace.extent(command)?, Expected::of(command));
    namespace.write_with(blocks.clone(), |namespace, blocks| {
        if !context.config.move_data {
            return namespace
                .layout
                .wire(request, count(&blocks), &expected, Access::Read)
                .map(drop);
        }
        namespace.receive(request, context.staging, blocks, &expected, None)
    })?;
    namespace.commit(features, IoCdw12::from(command.cdw12).fua());
    subsystem.meter.note(command.nsid, Work::Write, namespace.span(&blocks));
    subsystem.health.count_write(namespace.bytes(&blocks));
    DONE
}

pub fn flush(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    if context.subsystem.namespaces.is_lent(request.command.nsid) {
        return files::flush(context, request);
    }
    let (features, subsystem) = (&context.controller.live.features, &mut *context.subsystem);
    match request.command.nsid {
        ALL_NAMESPACES => subsystem.flush(),
        nsid => subsystem.namespaces.for_io(context.id, nsid, features)?.flush(),
    }
    DONE
}
