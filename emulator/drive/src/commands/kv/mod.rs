//! The Key Value command set (KV §3.2).

pub mod identify;

use nvmelab_media::{Key, PairStore, Value};
use nvmelab_spec::kv::{KeyCdw11, LONGEST_KEY, Opcode};
use nvmelab_spec::{Command, Status};
use zerocopy::IntoBytes;

use super::context::Io;
use super::table::{Payload, Row, on_namespace};
use super::typed::{Bare, Operand, Typed};
use crate::error::{DONE, Failure, Reply, Result, require, require_field};
use crate::request::Request;
use crate::subsystem::meter::Work;
use crate::subsystem::pairs::{PairNamespace, key_field, key_of};
use crate::subsystem::timing::Class;
use crate::transport::Access;

pub const COMMANDS: &[Row] = &[
    on_namespace!(Opcode::Flush, "flush", flush).timed_as(Class::Flush),
    on_namespace!(Opcode::Store, "store", store)
        .changes_data()
        .carries(Payload::Bytes)
        .timed_as(Class::Write),
    on_namespace!(Opcode::Retrieve, "retrieve", retrieve).timed_as(Class::Read),
    on_namespace!(Opcode::List, "list", list),
    on_namespace!(Opcode::Delete, "delete", delete)
        .changes_data()
        .timed_as(Class::Deallocate)
        .described_by(describe_key),
    on_namespace!(Opcode::Exist, "exist", exist).described_by(describe_key),
];

const ABSENT: Failure = Failure::new(Status::KeyDoesNotExist, "no such key");
const UNREADABLE: Failure = Failure::new(Status::UnrecoveredError, "the image's disk failed");
const LIST_HEADER: usize = 4;

struct KeyCommand {
    /// None if it is longer than any key can be.
    key: Option<Key>,
    options: KeyCdw11,
    /// The size of the value or of the buffer, in the commands that have either.
    size: u32,
}

impl Typed for KeyCommand {
    #[inline]
    fn parse(command: &Command) -> Self {
        Self { key: key_of(command), options: command.cdw11.into(), size: command.cdw10 }
    }

    fn operand(&self) -> Operand {
        Operand::Namespace
    }

    fn describe(command: &Command) -> String {
        format!("{} bytes={}", describe_key(command), command.cdw10)
    }
}

fn describe_key(command: &Command) -> String {
    let length = KeyCdw11::from(command.cdw11).length().min(LONGEST_KEY);
    format!("key=\"{}\"", key_field(command)[..length.into()].escape_ascii())
}

impl KeyCommand {
    #[inline]
    fn key(&self) -> Result<Key> {
        self.key.ok_or(Failure::invalid_field("the key is longer than 16 bytes"))
    }

    /// The key, if its length is at least `shortest` and the namespace's format allows it.
    #[inline]
    fn key_in(&self, namespace: &PairNamespace, shortest: u8) -> Result<Key> {
        let key = self.key()?;
        let fits = (shortest..=namespace.shape.kv_format.max_key).contains(&self.options.length());
        require(fits, Status::InvalidKeySize, "the key is empty, or too long for the format")?;
        Ok(key)
    }
}

/// Follows a change that has replaced or deleted `old`.
fn note_freed(io: &mut Io<'_>, store: &PairStore, old: Option<Value>) {
    if let Some(old) = old {
        io.meter.note_pieces(io.nsid, Work::Deallocate, old.length() as u64, store.freed());
    }
}

fn store(
    namespace: &mut PairNamespace,
    command: &KeyCommand,
    request: &mut Request<'_>,
    io: &mut Io<'_>,
) -> Result<Reply> {
    let (key, format) = (command.key_in(namespace, 1)?, namespace.shape.kv_format);
    let (length, options) = (command.size as usize, command.options);
    require(length <= format.max_value.bytes(), Status::InvalidValueSize, "the value is too long")?;
    let old = namespace.store.find(&key);
    match old {
        Some(_) => require(!options.only_if_absent(), Status::KeyExists, "the key exists")?,
        None if options.only_if_present() => return Err(ABSENT),
        None => {}
    }
    namespace.require_room(old, length)?;
    let mut buffer = request.data(length, Access::Read)?;
    namespace.revocably((key, length), io.features.write_cache, |namespace| {
        namespace.store.write(key, command.size, |piece| buffer.receive(piece))
    })?;
    note_freed(io, &namespace.store, old);
    io.meter.note_pieces(io.nsid, Work::Write, length as u64, namespace.store.places(length));
    io.health.count_write(io.owner(), length.next_multiple_of(512) as u64);
    DONE
}

fn retrieve(
    namespace: &mut PairNamespace,
    command: &KeyCommand,
    request: &mut Request<'_>,
    io: &mut Io<'_>,
) -> Result<Reply> {
    let key = command.key_in(namespace, 1)?;
    let mut buffer = request.data(command.size as usize, Access::Write)?;
    let value = namespace.store.find(&key).ok_or(ABSENT)?;
    let length = value.length().min(command.size as usize);
    let sent = namespace.store.read(value, length, |piece| buffer.send(piece));
    sent.map_err(|failure| failure.on_read(UNREADABLE))?;
    io.health.count_read(io.owner(), length.next_multiple_of(512) as u64);
    io.meter.note_pieces(io.nsid, Work::Read, length as u64, namespace.store.places(length));
    Ok(Reply::Value(value.length() as u64))
}

/// A start key that is empty or does not exist lists from the first key.
fn list(
    namespace: &mut PairNamespace,
    command: &KeyCommand,
    request: &mut Request<'_>,
    io: &mut Io<'_>,
) -> Result<Reply> {
    let (start, length) =
        (namespace.store.find(&command.key_in(namespace, 0)?), command.size as usize);
    require_field(length >= LIST_HEADER, "the buffer has no room for the count")?;
    let mut buffer = request.data(length, Access::Write)?;
    let (page, mut used, mut count) = (io.staging.bytes(length), LIST_HEADER, 0u32);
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
fn delete(
    namespace: &mut PairNamespace,
    command: &KeyCommand,
    _: &mut Request<'_>,
    io: &mut Io<'_>,
) -> Result<Reply> {
    let key = command.key()?;
    let old = namespace.revocably((key, 0), io.features.write_cache, |it| it.store.delete(&key))?;
    note_freed(io, &namespace.store, old);
    if old.is_some() || !namespace.shape.error_on_absent_delete { DONE } else { Err(ABSENT) }
}

fn flush(
    namespace: &mut PairNamespace,
    _: &Bare,
    _: &mut Request<'_>,
    _: &mut Io<'_>,
) -> Result<Reply> {
    namespace.flush();
    DONE
}

fn exist(
    namespace: &mut PairNamespace,
    command: &KeyCommand,
    _: &mut Request<'_>,
    _: &mut Io<'_>,
) -> Result<Reply> {
    namespace.store.find(&command.key()?).ok_or(ABSENT).and(DONE)
}
