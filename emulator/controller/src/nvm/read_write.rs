//! Read, Verify, Write and Flush (NVM §3.3.4 to §3.3.6; Base §7.2).

use nvmelab_spec::ALL_NAMESPACES;
use nvmelab_spec::nvm::IoCdw12;

use super::media::count;
use super::protection::Expected;
use crate::controller::Controller;
use crate::error::{DONE, Reply, Result, require_field};
use crate::files;
use crate::host::Access;
use crate::subsystem::health::Counter;
use crate::subsystem::meter::Work;
use crate::transfer::Request;

pub fn read(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    if controller.is_lent(request.command.nsid) {
        return files::read(controller, request);
    }
    let (command, features, subsystem) =
        (request.command, &controller.live.features, &mut controller.subsystem);
    let namespace = subsystem.namespaces.for_io(command.nsid, features)?;
    let (blocks, expected) = (namespace.extent(command)?, Expected::of(command));
    let mut wire = namespace.layout.wire(request, count(&blocks), &expected, Access::Write)?;
    if IoCdw12::from(command.cdw12).fua() {
        namespace.force(&blocks);
    }
    if controller.config.move_data {
        namespace.read(blocks.clone(), &expected, |layout, piece| wire.send(layout, piece))?;
    }
    subsystem.meter.note(command.nsid, Work::Read, namespace.span(&blocks));
    subsystem.health.count_read(namespace.bytes(&blocks));
    DONE
}

pub fn verify(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    let (command, features, subsystem) =
        (request.command, &controller.live.features, &mut controller.subsystem);
    let namespace = subsystem.namespaces.for_io(command.nsid, features)?;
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

pub fn write(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    if controller.is_lent(request.command.nsid) {
        return files::write(controller, request);
    }
    let (command, features, subsystem) =
        (request.command, &controller.live.features, &mut controller.subsystem);
    let namespace = subsystem.namespaces.for_write(command.nsid, features)?;
    let (blocks, expected) = (namespace.extent(command)?, Expected::of(command));
    namespace.write_with(blocks.clone(), |namespace, blocks| {
        if !controller.config.move_data {
            return namespace
                .layout
                .wire(request, count(&blocks), &expected, Access::Read)
                .map(drop);
        }
        namespace.receive(request, &mut controller.staging, blocks, &expected, None)
    })?;
    namespace.commit(features, IoCdw12::from(command.cdw12).fua());
    subsystem.meter.note(command.nsid, Work::Write, namespace.span(&blocks));
    subsystem.health.count_write(namespace.bytes(&blocks));
    DONE
}

pub fn flush(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    if controller.is_lent(request.command.nsid) {
        return files::flush(controller, request);
    }
    let (features, subsystem) = (&controller.live.features, &mut controller.subsystem);
    match request.command.nsid {
        ALL_NAMESPACES => subsystem.flush(),
        nsid => subsystem.namespaces.for_io(nsid, features)?.flush(),
    }
    DONE
}
