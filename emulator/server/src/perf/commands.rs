//! A job's commands and buffers.
//!
//! On a protected namespace, writes have the controller make the PI, and reads fetch it and turn
//! on every check. On zones, writes are appends. On pairs, a place's number is its key.

use anyhow::Result;
use nvmelab_host::{Dma, Driver, Kind, NamespaceInfo};
use nvmelab_spec::command::dwords;
use nvmelab_spec::nvm::{ApplicationTag, IoCdw12, Opcode, Prinfo};
use nvmelab_spec::{Command, kv, zoned};

use super::job::{Job, Visits};

/// A job that is ready to run, and that carries on where it left off if it is run again.
pub struct Work {
    pub job: Job,
    /// One, with its own buffers, for each place in the queue.
    pub commands: Vec<Command>,
    pub visits: Visits,
    pub data: Dma,
    /// From one command's data to the next's.
    pub stride: usize,
    /// Of each command's data, with any metadata that is interleaved.
    pub length: usize,
}

/// How reads, or writes, treat a namespace's metadata.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub cdw12: IoCdw12,
    pub cdw15: u32,
    /// The bytes that each block takes in the data buffer, and in the metadata buffer.
    pub data: usize,
    pub metadata: usize,
}

impl Transfer {
    pub fn new(namespace: &NamespaceInfo, reads: bool) -> Self {
        let (mut cdw12, mut metadata) = (IoCdw12::new(), namespace.metadata_size);
        if let Some(protection) = namespace.protection {
            let checks = Prinfo::new()
                .with_check_guard(true)
                .with_check_application(true)
                .with_check_reference(protection.kind != 3);
            let appends = !reads && matches!(namespace.kind, Kind::Zones { .. });
            cdw12 = cdw12
                .with_prinfo(if reads { checks } else { Prinfo::new().with_pract(true) })
                .with_stc(reads)
                // PIREMAP.
                .with_deac(appends && protection.kind != 3);
            if !reads && protection.size == namespace.metadata_size {
                metadata = 0;
            }
        }
        let block = namespace.block_size;
        let (data, metadata) =
            if namespace.extended { (block + metadata, 0) } else { (block, metadata) };
        let cdw15 = ApplicationTag::new().with_tag(1).with_mask(u16::MAX).into();
        Self { cdw12, cdw15, data, metadata }
    }
}

pub fn prepare(driver: &mut Driver, job: Job) -> Result<Work> {
    let (namespace, reads) = (job.namespace, job.pattern.reads());
    let Transfer { cdw12, cdw15, data, metadata } = Transfer::new(&namespace, reads);
    let (length, separate) = (job.blocks() * data, job.blocks() * metadata);
    // Buffers start on cache lines, so that no two share one.
    let strides = [length, separate].map(|bytes| bytes.next_multiple_of(64));
    let [data, metadata] = strides.map(|stride| driver.allocate(stride * usize::from(job.depth)));
    let (data, metadata) = (data?, metadata?);
    let mut noise = vec![0; length];
    fastrand::Rng::with_seed(job.seed).fill(&mut noise);

    let common = match namespace.kind {
        Kind::Pairs { .. } => Command {
            opcode: if reads { kv::Opcode::Retrieve.0 } else { kv::Opcode::Store.0 },
            nsid: job.nsid,
            cdw10: job.size.try_into()?,
            cdw11: kv::KeyCdw11::new().with_length(8).into(),
            ..Default::default()
        },
        _ => Command {
            opcode: match (reads, job.appends()) {
                (true, _) => Opcode::Read.0,
                (_, true) => zoned::Opcode::Append.0,
                _ => Opcode::Write.0,
            },
            nsid: job.nsid,
            cdw12: cdw12.with_nlb(u16::try_from(job.blocks() - 1)?).into(),
            cdw15,
            ..Default::default()
        },
    };
    let commands = (0..job.depth)
        .map(|cid| {
            let [offset, metadata_offset] = strides.map(|stride| stride * usize::from(cid));
            data.slice().offset(offset)?.copy_from(&noise);
            let dptr = driver.describe(data.address() + offset as u64, length)?;
            let mptr = if separate > 0 { metadata.address() + metadata_offset as u64 } else { 0 };
            Ok(Command { cid, dptr, mptr, ..common })
        })
        .collect::<Result<_>>()?;
    let visits = job.visits(job.places());
    Ok(Work { job, commands, visits, data, stride: strides[0], length })
}

/// Points a command at one of the job's places. Returns the zone that must first be reset, if any.
#[inline]
pub fn aim(command: &mut Command, job: &Job, place: usize) -> Option<u64> {
    let place = (job.first_place + place) as u64;
    let (blocks, mut to_reset) = (job.blocks() as u64, None);
    let lba = match job.namespace.kind {
        Kind::Blocks => place * blocks,
        Kind::Zones { size } => {
            let per_zone = job.zone_capacity / blocks;
            let (zslba, offset) = (place / per_zone * size, place % per_zone * blocks);
            to_reset = (job.appends() && offset == 0).then_some(zslba);
            if job.appends() { zslba } else { zslba + offset }
        }
        Kind::Pairs { .. } => {
            [command.cdw2, command.cdw3] = dwords(place);
            return None;
        }
    };
    set_address(command, &job.namespace, lba);
    to_reset
}

/// Gives a command its first block, and the reference tag that goes with that.
#[inline]
pub fn set_address(command: &mut Command, namespace: &NamespaceInfo, lba: u64) {
    [command.cdw10, command.cdw11] = dwords(lba);
    if let Some(protection) = namespace.protection.filter(|protection| protection.kind != 3) {
        [command.cdw14, command.cdw3] =
            dwords(lba & !u64::MAX.unbounded_shl(protection.reference_bits.into()));
    }
}
