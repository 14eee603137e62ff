//! The Key Value command set (KV §3.2).

pub mod identify;

use nvmelab_media::{Key, PairStore, Value};
use nvmelab_spec::kv::{KeyCdw11, Opcode};
use nvmelab_spec::{Command, Status};
use zerocopy::IntoBytes;

use super::Context;
use super::table::Row;
use crate::error::{DONE, Failure, Reply, Result, require, require_field};
use crate::host::Access;
use crate::subsystem::meter::{Meter, Work};
use crate::subsystem::pairs::PairNamespace;
use crate::subsystem::timing::Class;
use crate::transfer::Request;

pub const COMMANDS: &[Row] = &[
    Row::new(Opcode::Flush.0, flush).timed_as(Class::Flush),
    Row::new(Opcode::Store.0, store).changes_data().timed_as(Class::Write),
    Row::new(Opcode::Retrieve.0, retrieve).timed_as(Class::Read),
    Row::new(Opcode::List.0, list),
    Row::new(Opcode::Delete.0, delete).changes_data().timed_as(Class::Deallocate),
    Row::new(Opcode::Exist.0, exist),
];

const ABSENT: Failure = Failure::new(Status::KeyDoesNotExist, "no such key");
const UNREADABLE: Failure = Failure::new(Status::UnrecoveredError, "the image's disk failed");
const LIST_HEADER: usize = 4;

impl PairNamespace {
    /// The command's key, if its length is at least `shortest` and the format allows it.
    #[inline]
    fn key(&self, command: &Command, shortest: u8) -> Result<Key> {
        let key = key_of(command)?;
        let allowed = usize::from(shortest)..=self.shape.kv_format.max_key.into();
        let fits = allowed.contains(&key.bytes().len());
        require(fits, Status::InvalidKeySize, "the key is empty, or too long for the format")?;
        Ok(key)
    }
}

#[inline]
fn key_of(command: &Command) -> Result<Key> {
    let dwords = [command.cdw2, command.cdw3, command.cdw14, command.cdw15];
    let bytes = dwords.as_bytes().get(..KeyCdw11::from(command.cdw11).length().into());
    bytes.and_then(Key::new).ok_or(Failure::invalid_field("the key is longer than 16 bytes"))
}

/// After a change that has replaced or deleted `old`.
fn note_freed(meter: &mut Meter, nsid: u32, store: &PairStore, old: Option<Value>) {
    if let Some(old) = old {
        meter.note_pieces(nsid, Work::Deallocate, old.length() as u64, store.freed());
    }
}

fn store(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (command, subsystem) = (request.command, &mut *context.subsystem);
    let namespace = subsystem.namespaces.writable(context.id, command.nsid)?.pairs_mut()?;
    let (key, format) = (namespace.key(command, 1)?, namespace.shape.kv_format);
    let (length, options) = (command.cdw10 as usize, KeyCdw11::from(command.cdw11));
    require(length <= format.max_value.bytes(), Status::InvalidValueSize, "the value is too long")?;
    let old = namespace.store.find(&key);
    match old {
        Some(_) => require(!options.only_if_absent(), Status::KeyExists, "the key exists")?,
        None if options.only_if_present() => return Err(ABSENT),
        None => {}
    }
    namespace.require_room(old, length)?;
    let mut buffer = request.data(length, Access::Read)?;
    namespace.revocably(
        (key, length),
        context.controller.live.features.write_cache,
        |namespace| namespace.store.write(key, command.cdw10, |piece| buffer.receive(piece)),
    )?;
    note_freed(&mut subsystem.meter, command.nsid, &namespace.store, old);
    subsystem.meter.note_pieces(
        command.nsid,
        Work::Write,
        length as u64,
        namespace.store.places(length),
    );
    subsystem.health.count_write(length.next_multiple_of(512));
    DONE
}

fn retrieve(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (command, subsystem) = (request.command, &mut *context.subsystem);
    let namespace = subsystem.namespaces.active(context.id, command.nsid)?.pairs_mut()?;
    let key = namespace.key(command, 1)?;
    let mut buffer = request.data(command.cdw10 as usize, Access::Write)?;
    let value = namespace.store.find(&key).ok_or(ABSENT)?;
    let length = value.length().min(command.cdw10 as usize);
    let sent = namespace.store.read(value, length, |piece| buffer.send(piece));
    sent.map_err(|failure| failure.on_read(UNREADABLE))?;
    subsystem.health.count_read(length.next_multiple_of(512));
    subsystem.meter.note_pieces(
        command.nsid,
        Work::Read,
        length as u64,
        namespace.store.places(length),
    );
    Ok(Reply::Value(value.length() as u64))
}

/// A start key that is empty or does not exist lists from the first key.
fn list(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (command, length) = (request.command, request.command.cdw10 as usize);
    let namespace = context.subsystem.namespaces.active(context.id, command.nsid)?.pairs_mut()?;
    let start = namespace.store.find(&namespace.key(command, 0)?);
    require_field(length >= LIST_HEADER, "the buffer has no room for the count")?;
    let mut buffer = request.data(length, Access::Write)?;

    let (page, mut used, mut count) = (context.staging.bytes(length), LIST_HEADER, 0u32);
    let listed = namespace.store.list(start, |key| {
        let size = (2 + key.len()).next_multiple_of(4);
        let Some(entry) = page.get_mut(used..used + size) else { return false };
        entry.fill(0);
        entry[0] = key.len().to_le_bytes()[0];
        entry[2..][..key.len()].copy_from_slice(key);
        (used, count) = (used + size, count + 1);
        true
    });
    listed.map_err(|_| UNREADABLE)?;
    page[..LIST_HEADER].copy_from_slice(count.as_bytes());
    buffer.send_padded(&page[..used], length)?;
    DONE
}

/// Like Exist, it has no status for a key that is too long for the format; that is merely absent.
fn delete(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (command, subsystem) = (request.command, &mut *context.subsystem);
    let namespace = subsystem.namespaces.writable(context.id, command.nsid)?.pairs_mut()?;
    let (key, cached) = (key_of(command)?, context.controller.live.features.write_cache);
    let old = namespace.revocably((key, 0), cached, |it| it.store.delete(&key))?;
    note_freed(&mut subsystem.meter, command.nsid, &namespace.store, old);
    if old.is_some() || !namespace.shape.error_on_absent_delete { DONE } else { Err(ABSENT) }
}

fn flush(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    context.subsystem.namespaces.active(context.id, request.command.nsid)?.pairs_mut()?.flush();
    DONE
}

fn exist(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let namespace =
        context.subsystem.namespaces.active(context.id, request.command.nsid)?.pairs_mut()?;
    namespace.store.find(&key_of(request.command)?).ok_or(ABSENT).and(DONE)
}
