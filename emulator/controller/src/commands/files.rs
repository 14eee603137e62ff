//! Read, Write and Flush of the ordinary files that are served through the drive.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::Context;
use crate::error::{DONE, Failure, Reply, Result};
use crate::host::Access;
use crate::subsystem::files::command::{FileCommand, FileOutcome, FileTransfer};
use crate::subsystem::files::{BLOCK, FileNamespace, OpenFile};
use crate::subsystem::meter::Work;
use crate::subsystem::power::files::Versions;
use crate::transfer::Request;

const NOT_LENT: Failure = Failure::invalid_field("no such file has been lent");

fn reply(transfer: FileTransfer, moved: io::Result<usize>) -> Result<Reply> {
    Ok(Reply::Value(FileOutcome::of(transfer.length, moved).into()))
}

/// The drive moves whole blocks, whatever part of them is wanted.
fn whole_blocks(bytes: &Range<u64>) -> usize {
    crate::index(bytes.end.next_multiple_of(BLOCK) - bytes.start / BLOCK * BLOCK)
}

pub fn read(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (nsid, subsystem) = (request.command.nsid, &mut *context.subsystem);
    let FileCommand { handle, transfer } = request.command.into();
    let FileNamespace { open, scratch, .. } =
        subsystem.namespaces.active(context.id, nsid)?.files_mut()?;
    let OpenFile { file, mapped, .. } = open.get_mut(&handle).ok_or(NOT_LENT)?;
    let sent = mapped.read(file, (transfer.bytes(), transfer.serial), scratch, |data| {
        request.send_at_most(data, transfer.length as usize).map(|()| data.len())
    });
    let count = match sent {
        Ok(count) => count?,
        Err(error) => return reply(transfer, Err(error)),
    };
    if count > 0 {
        let bytes = transfer.position..transfer.position + count as u64;
        subsystem.health.count_read(whole_blocks(&bytes));
        subsystem.meter.note(nsid, Work::Read, bytes);
    }
    reply(transfer, Ok(count))
}

pub fn write(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (nsid, subsystem) = (request.command.nsid, &mut *context.subsystem);
    let FileCommand { handle, transfer } = request.command.into();
    let files = subsystem.namespaces.active(context.id, nsid)?.files_mut()?;
    let open = files.open.get_mut(&handle).ok_or(NOT_LENT)?;
    files.scratch.resize(transfer.length as usize, 0);
    request.data(files.scratch.len(), Access::Read)?.receive(&mut files.scratch)?;
    let is_volatile = context.controller.live.features.write_cache && !transfer.fua;
    let revocably = is_volatile && files.cache.size() > 0;
    let (position, count, old) = match open.write(transfer, &files.scratch, revocably) {
        Ok(written) => written,
        Err(error) => return reply(transfer, Err(error)),
    };
    let (bytes, id, file) = (position..position + count as u64, open.id, Arc::clone(&open.file));
    let versions = old.map(|old| Versions { old, new: files.scratch[..count].to_vec() });
    files.remember(id, file, bytes.clone(), versions);
    subsystem.health.count_write(whole_blocks(&bytes));
    subsystem.meter.note(nsid, Work::Write, bytes);
    reply(transfer, Ok(count))
}

pub fn flush(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let files =
        context.subsystem.namespaces.active(context.id, request.command.nsid)?.files_mut()?;
    match FileCommand::from(request.command).handle {
        0 => files.cache.flush(),
        handle => {
            // Another run, or another option, may serve the same file.
            let id = files.open.get(&handle).ok_or(NOT_LENT)?.id;
            context.subsystem.namespaces.all_files().for_each(|files| files.flush(id));
        }
    }
    DONE
}
