//! Commands that change blocks without data for them: Write Zeroes, Write Uncorrectable and
//! Dataset Management (NVM §3.3.8, §3.3.7, §3.3.3).

use nvmelab_media::{Fill, ZEROES};
use nvmelab_spec::Status;
use nvmelab_spec::nvm::{DatasetCdw11, DatasetRange, IoCdw12};
use zerocopy::IntoBytes;

use crate::commands::Context;
use crate::error::{DONE, Reply, Result, require};
use crate::subsystem::blocks::io::count;
use crate::subsystem::blocks::protection::Expected;
use crate::subsystem::health::Counter;
use crate::subsystem::meter::Work;
use crate::subsystem::notices::Notice;
use crate::transfer::Request;

pub fn write_zeroes(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (command, features, subsystem) =
        (request.command, &context.controller.live.features, &mut *context.subsystem);
    let namespace = subsystem.namespaces.for_write(context.id, command.nsid, features)?;
    let (blocks, expected, layout) =
        (namespace.extent(command)?, Expected::of(command), &namespace.layout);
    let checked = layout.protection.is_some() && expected.checks_anything();
    require(!checked, Status::InvalidProtectionInformation, "Write Zeroes has nothing to check")?;

    let cdw12 = IoCdw12::from(command.cdw12);
    let fill = match layout.protection.filter(|_| expected.prinfo.pract()) {
        _ if cdw12.deac() => Fill::Unwritten,
        None => Fill::Zeroes(&[]),
        Some(protection) => {
            let guard = protection.guard(&ZEROES[..layout.block_size], &ZEROES);
            let all = context.staging.bytes(count(&blocks) * layout.metadata_size);
            all.fill(0);
            for (nth, metadata) in (0..).zip(all.chunks_exact_mut(layout.metadata_size)) {
                protection.store(&expected, nth, guard, metadata);
            }
            Fill::Zeroes(all)
        }
    };
    namespace.fill(blocks.clone(), fill)?;
    let work = if cdw12.deac() { Work::Deallocate } else { Work::Write };
    subsystem.meter.note(command.nsid, work, namespace.span(&blocks));
    namespace.commit(features, cdw12.fua());
    DONE
}

pub fn write_uncorrectable(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (command, features, subsystem) =
        (request.command, &context.controller.live.features, &mut *context.subsystem);
    let namespace = subsystem.namespaces.for_write(context.id, command.nsid, features)?;
    let blocks = namespace.extent(command)?;
    namespace.fill(blocks.clone(), Fill::Unreadable)?;
    subsystem.meter.note(command.nsid, Work::Write, namespace.span(&blocks));
    namespace.commit(features, false);
    subsystem.health.add(Counter::LbaStatusGeneration, 1);
    subsystem.notify_all(Notice::UnreadableBlocks);
    DONE
}

/// Deallocates every range, or none if one is out of bounds. The hints make no difference.
pub fn dataset_management(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (command, features, subsystem) =
        (request.command, &context.controller.live.features, &mut *context.subsystem);
    let namespace = subsystem.namespaces.for_io(context.id, command.nsid, features)?;
    let mut ranges = [DatasetRange::default(); 256];
    let ranges = &mut ranges[..=usize::from(command.cdw10.to_le_bytes()[0])];
    request.receive(ranges.as_mut_bytes())?;
    let ranges = ranges.iter().filter(|range| range.blocks > 0);
    for range in ranges.clone() {
        let blocks = namespace.range(range.slba, range.blocks.into())?;
        namespace.zones.as_ref().map_or(Ok(()), |zones| zones.require_online(&blocks))?;
    }

    if DatasetCdw11::from(command.cdw11).deallocate() {
        let namespace = subsystem.namespaces.for_write(context.id, command.nsid, features)?;
        for range in ranges {
            let blocks = range.slba..range.slba + u64::from(range.blocks);
            namespace.discard(blocks.clone())?;
            subsystem.meter.note(command.nsid, Work::Deallocate, namespace.span(&blocks));
        }
        namespace.commit(features, false);
    }
    DONE
}
