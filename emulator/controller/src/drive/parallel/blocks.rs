//! Read and Write, on namespaces that several threads share.
//!
//! Nothing here fails a command. One that cannot succeed is declined, and the pipeline then runs it
//! from the start, gives it its status, and logs it.

use std::ops::Range;

use nvmelab_config::ControllerConfig;
use nvmelab_media::{SharedBlocks, reserve_pages};
use nvmelab_spec::Command;
use nvmelab_spec::command::PointerKind;
use nvmelab_spec::nvm::{IoCdw12, Opcode};

use crate::features::Features;
use crate::host::{Access, Host};
use crate::subsystem::blocks::BlockNamespace;
use crate::subsystem::blocks::io::{count, named_blocks};
use crate::subsystem::blocks::layout::{Layout, Staging};
use crate::subsystem::blocks::protection::Expected;
use crate::subsystem::meter::{Usage, Work};
use crate::subsystem::namespace::Namespace;
use crate::subsystem::namespaces::Namespaces;
use crate::subsystem::zones::Zones;
use crate::transfer::{Limits, Request, Scratch};

/// One thread's working memory, and its notes of a shift.
#[derive(Default)]
pub struct Desk {
    scratch: Scratch,
    staging: Staging,
    /// With their NSIDs, like the next.
    pub newly_written: Vec<(u32, Range<u64>)>,
    pub usage: Vec<(u32, Usage)>,
}

impl Desk {
    fn count(&mut self, nsid: u32, work: Work, bytes: usize) {
        let place = self.usage.iter().position(|(other, _)| *other == nsid).unwrap_or_else(|| {
            self.usage.push((nsid, Usage::default()));
            self.usage.len() - 1
        });
        self.usage[place].1.count(work, bytes as u64);
    }
}

struct SharedNamespace<'a> {
    blocks: u64,
    layout: &'a Layout,
    zones: Option<&'a Zones>,
    store: SharedBlocks<'a>,
    /// Whether a power cut can undo writes, so that each write and FUA changes the cache.
    is_cached: bool,
    is_protected: bool,
}

impl<'a> SharedNamespace<'a> {
    fn of(namespace: &'a mut Namespace, features: &Features) -> Option<Self> {
        let is_protected = namespace.require_writable().is_err();
        let BlockNamespace { blocks, layout, zones, store, cache, .. } =
            namespace.blocks_mut().ok()?;
        features.require_extensions(layout.is_extension).ok()?;
        let (blocks, zones, is_cached) = (*blocks, zones.as_ref(), cache.size() > 0);
        Some(Self { blocks, layout, zones, store: store.share()?, is_cached, is_protected })
    }

    fn read(&self, request: &mut Request<'_>, blocks: &Range<u64>, moves: bool) -> Option<()> {
        let (layout, expected) = (self.layout, Expected::of(request.command));
        if self.is_cached && IoCdw12::from(request.command.cdw12).fua() {
            return None;
        }
        let mut wire = layout.wire(request, count(blocks), &expected, Access::Write).ok()?;
        if !moves {
            return Some(());
        }
        layout.check_command(&expected, blocks.start).ok()?;
        self.zones.map_or(Ok(()), |zones| zones.check_read(blocks)).ok()?;
        // Another lane may have written a block that still seems to be a hole.
        self.store.are_sound(blocks).then_some(())?;
        let sent = self.store.read(blocks, |contents| {
            layout.check(&expected, blocks.start, 0, contents)?;
            wire.send(layout, contents)
        });
        sent.ok()
    }

    fn write(
        &self,
        request: &mut Request<'_>,
        staging: &mut Staging,
        blocks: &Range<u64>,
        moves: bool,
    ) -> Option<()> {
        let (layout, expected) = (self.layout, Expected::of(request.command));
        if self.is_cached || self.is_protected || self.zones.is_some() {
            return None;
        }
        if !moves {
            return layout.wire(request, count(blocks), &expected, Access::Read).ok().map(drop);
        }
        if !self.store.are_sound(blocks) {
            reserve_pages(count(blocks) * (layout.block_size + layout.metadata_size)).ok()?;
        }
        let fill = layout.incoming(request, staging, blocks, &expected, None).ok()?;
        self.store.write(blocks, fill).ok()
    }
}

/// The drive, as all lanes see it in a shift.
pub struct Shared<'a> {
    /// By NSID.
    namespaces: Vec<Option<SharedNamespace<'a>>>,
    config: &'a ControllerConfig,
    limits: Limits,
}

impl<'a> Shared<'a> {
    pub fn new(
        all: &'a mut Namespaces,
        controller: u16,
        features: &Features,
        config: &'a ControllerConfig,
        page_size: usize,
    ) -> Self {
        let mut namespaces = Vec::new();
        for (nsid, namespace) in all.active_mut(controller) {
            namespaces.resize_with(nsid as usize, || None);
            namespaces.push(SharedNamespace::of(namespace, features));
        }
        let limits = Limits { page_size, max_transfer: config.max_transfer.bytes() };
        Self { namespaces, config, limits }
    }

    /// Returns the bytes that a command has moved, or None to decline it.
    pub fn run(
        &self,
        host: &dyn Host,
        desk: &mut Desk,
        sqid: u16,
        command: &Command,
    ) -> Option<usize> {
        let namespace = self.namespaces.get(command.nsid as usize)?.as_ref()?;
        let blocks = named_blocks(command).filter(|blocks| blocks.end <= namespace.blocks)?;
        if command.flags.fuse() != 0 || !self.config.allows(PointerKind(command.flags.psdt())) {
            return None;
        }
        let moves = self.config.move_data;
        desk.scratch.metadata.clear();
        let mut request = Request::new(host, sqid, command, self.limits, &mut desk.scratch);
        let (work, access) = match Opcode(command.opcode) {
            Opcode::Read => {
                namespace.read(&mut request, &blocks, moves)?;
                (Work::Read, Access::Write)
            }
            Opcode::Write => {
                namespace.write(&mut request, &mut desk.staging, &blocks, moves)?;
                (Work::Write, Access::Read)
            }
            _ => return None,
        };
        let bytes = count(&blocks) * namespace.layout.block_size;
        if moves {
            // If the client has truncated a buffer, another lane may have taken the fault.
            request.check_buffers(access).ok()?;
            if work == Work::Write && !namespace.store.are_sound(&blocks) {
                desk.newly_written.push((command.nsid, blocks));
            }
        }
        desk.count(command.nsid, work, bytes);
        Some(bytes)
    }
}
