//! The Subsystem Local Memory command set. A memory namespace is volatile, and is not in an image.

pub mod copy;

use std::ops::Range;

use nvmelab_config::ControllerConfig;
use nvmelab_media::{Region, reserve_pages};
use nvmelab_spec::Command;
use nvmelab_spec::command::qword;
use nvmelab_spec::compute::{MemoryNamespace, MemoryOpcode as Opcode};

use super::table::Row;
use super::{Context, nvm, sets};
use crate::error::{DONE, Failure, Reply, Result};
use crate::host::Access;
use crate::index;
use crate::subsystem::meter::Work;
use crate::subsystem::timing::Class;
use crate::transfer::Request;

pub const COMMANDS: &[Row] = &[
    Row::new(Opcode::Flush.0, sets::flush_nothing).timed_as(Class::Memory),
    Row::new(Opcode::MemoryCopy.0, copy::copy).changes_data().timed_as(Class::Memory),
    Row::new(Opcode::MemoryRead.0, read).timed_as(Class::Memory),
    Row::new(Opcode::MemoryFill.0, fill).changes_data().timed_as(Class::Memory),
    Row::new(Opcode::MemoryWrite.0, write).changes_data().timed_as(Class::Memory),
];

/// Some bytes of a memory namespace, if they are whole dwords and it has them all.
pub fn dwords_in(memory: &Region, start: u64, length: u64) -> Result<Range<usize>> {
    let end = start.checked_add(length).filter(|end| *end <= memory.bytes().len() as u64);
    let end = end.filter(|_| (start | length).is_multiple_of(4));
    end.map(|end| index(start)..index(end))
        .ok_or(Failure::invalid_field("the range is not whole dwords, or passes the end"))
}

/// Runs `work` on the bytes in a command's SB and length fields, and counts it.
fn on_bytes(
    context: &mut Context<'_>,
    command: &Command,
    kind: Work,
    work: impl FnOnce(&mut Region, Range<usize>) -> Result<()>,
) -> Result<Reply> {
    let memory = context.subsystem.namespaces.active(context.id, command.nsid)?.memory_mut()?;
    let bytes = dwords_in(memory, qword(command.cdw10, command.cdw11), command.cdw12.into())?;
    work(memory, bytes)?;
    context.subsystem.meter.count(command.nsid, kind, command.cdw12.into());
    DONE
}

fn read(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    on_bytes(context, request.command, Work::Read, |memory, bytes| {
        request.data(bytes.len(), Access::Write)?.send(&memory.bytes()[bytes])
    })
}

fn write(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    on_bytes(context, request.command, Work::Write, |memory, bytes| {
        reserve_pages(bytes.len())?;
        request.receive(&mut memory.bytes_mut()[bytes])
    })
}

fn fill(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    on_bytes(context, request.command, Work::Write, |memory, bytes| {
        memory.zero(bytes);
        Ok(())
    })
}

/// CNS 05h. There is one format, of single bytes.
pub fn identify(config: &ControllerConfig, size: usize) -> MemoryNamespace {
    let mut page = MemoryNamespace {
        nsze: size as u64,
        mcmcl: config.max_transfer.0,
        mcmssrl: config.max_transfer.0.try_into().unwrap_or(u32::MAX),
        mcmsrc: nvm::copy::MAX_RANGES - 1,
        ..Default::default()
    };
    page.formats[0][15] = 0x80;
    page
}
