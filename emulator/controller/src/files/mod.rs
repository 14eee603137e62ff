//! Ordinary files that are served through the drive.
//!
//! A namespace of files has no record, takes no capacity and is in no list. Its owner sends it only
//! Read, Write and Flush, each of which names an open file and exact bytes of it. Those are moved
//! by the file's own system calls, so sizes, times, appends and a full disk are as Linux has them.

mod command;
mod lending;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nvmelab_media::{DiskFault, MappedFile};
use rustix::io::ReadWriteFlags;

pub use self::command::{FileCommand, FileOutcome, FileTransfer};
use crate::controller::Controller;
use crate::error::{DONE, Failure, Reply, Result};
use crate::host::Access;
use crate::power::{Cache, FileChange};
use crate::subsystem::meter::Work;
use crate::transfer::Request;

/// In bytes.
pub const BLOCK: u64 = 512;
/// In `pwritev2`, the offset that stands for the descriptor's own.
const HERE: u64 = u64::MAX;
const NOT_LENT: Failure = Failure::invalid_field("no such file has been lent");

/// The device and inode.
pub type FileId = (u64, u64);

/// The bytes of some blocks.
pub fn span(blocks: &Range<u64>) -> Range<u64> {
    blocks.start.saturating_mul(BLOCK)..blocks.end.saturating_mul(BLOCK)
}

struct OpenFile {
    id: FileId,
    file: Arc<File>,
    mapped: MappedFile,
    /// The number of the last append, and where it went.
    appended: Option<(u32, u64)>,
}

pub struct FileNamespace {
    open: BTreeMap<u64, OpenFile>,
    pub cache: Cache<FileChange>,
    /// The descriptors that are only kept for the cache's sake, the first to be closed first.
    closed: Vec<std::sync::Weak<File>>,
    scratch: Vec<u8>,
}

impl OpenFile {
    /// Returns where the data went and how much of it, and what was there if `revocably`.
    fn write(
        &mut self,
        transfer: FileTransfer,
        data: &[u8],
        revocably: bool,
    ) -> io::Result<(u64, usize, Option<Vec<u8>>)> {
        let retried = self.appended.filter(|(number, _)| Some(*number) == transfer.append);
        if let (Some(number), None) = (transfer.append, retried) {
            let flags = ReadWriteFlags::APPEND;
            let count = rustix::io::pwritev2(&self.file, &[IoSlice::new(data)], HERE, flags)?;
            let position = rustix::fs::tell(&self.file)? - count as u64;
            self.appended = Some((number, position));
            return Ok((position, count, revocably.then(Vec::new)));
        }
        let position = retried.map_or(transfer.position, |(_, position)| position);
        let old = revocably.then(|| {
            let mut old = vec![0; data.len()];
            let count = self.file.read_at(&mut old, position).ok()?;
            old.truncate(count);
            Some(old)
        });
        Ok((position, self.file.write_at(data, position)?, old.flatten()))
    }
}

impl FileNamespace {
    /// Flips bits in one byte of a file.
    pub fn flip(&self, handle: u64, at: u64, bits: u8) -> std::result::Result<(), DiskFault> {
        let (file, mut byte) = (&self.open.get(&handle).ok_or(DiskFault)?.file, [0]);
        file.read_exact_at(&mut byte, at)
            .and_then(|()| file.write_all_at(&[byte[0] ^ bits], at))
            .map_err(|_| DiskFault)
    }
}

fn reply(transfer: FileTransfer, moved: io::Result<usize>) -> Result<Reply> {
    Ok(Reply::Value(FileOutcome::of(transfer.length, moved).into()))
}

/// The drive moves whole blocks, whatever part of them is wanted.
fn whole_blocks(bytes: &Range<u64>) -> usize {
    crate::index(bytes.end.next_multiple_of(BLOCK) - bytes.start / BLOCK * BLOCK)
}

pub fn read(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    let (nsid, subsystem) = (request.command.nsid, &mut controller.subsystem);
    let FileCommand { handle, transfer } = request.command.into();
    let FileNamespace { open, scratch, .. } = subsystem.namespaces.active(nsid)?.files_mut()?;
    let OpenFile { file, mapped, .. } = open.get_mut(&handle).ok_or(NOT_LENT)?;
    let sent = mapped.read(file, transfer.bytes(), scratch, |data| {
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

pub fn write(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    let (nsid, subsystem) = (request.command.nsid, &mut controller.subsystem);
    let FileCommand { handle, transfer } = request.command.into();
    let files = subsystem.namespaces.active(nsid)?.files_mut()?;
    let open = files.open.get_mut(&handle).ok_or(NOT_LENT)?;
    files.scratch.resize(transfer.length as usize, 0);
    request.data(files.scratch.len(), Access::Read)?.receive(&mut files.scratch)?;
    let is_volatile = controller.live.features.write_cache && !transfer.fua;
    let revocably = is_volatile && files.cache.size() > 0;
    let (position, count, old) = match open.write(transfer, &files.scratch, revocably) {
        Ok(written) => written,
        Err(error) => return reply(transfer, Err(error)),
    };
    let (bytes, id, file) = (position..position + count as u64, open.id, Arc::clone(&open.file));
    files.remember(id, file, bytes.clone(), old);
    subsystem.health.count_write(whole_blocks(&bytes));
    subsystem.meter.note(nsid, Work::Write, bytes);
    reply(transfer, Ok(count))
}

pub fn flush(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    let files = controller.subsystem.namespaces.active(request.command.nsid)?.files_mut()?;
    match FileCommand::from(request.command).handle {
        0 => files.cache.flush(),
        handle => files.flush(files.open.get(&handle).ok_or(NOT_LENT)?.id),
    }
    DONE
}
