//! Copy (NVM §3.3.2). All sources are read before anything is written, so it happens whole or not
//! at all, and a failure's dword 0 always names the first range.

use std::ops::Range;

use nvmelab_config::ControllerConfig;
use nvmelab_media::Blocks;
use nvmelab_spec::command::qword;
use nvmelab_spec::compute::MemoryCopyRange;
use nvmelab_spec::nvm::{CopyCdw12, NarrowCopyRange, WideCopyRange};
use nvmelab_spec::{ALL_NAMESPACES, Command, Status};
use zerocopy::IntoBytes;

use crate::commands::context::IoContext;
use crate::commands::memory;
use crate::commands::typed::{Operand, Typed, options};
use crate::error::{DONE, Reply, Result, require, require_field};
use crate::features::Features;
use crate::numbers::overlap;
use crate::request::Request;
use crate::subsystem::blocks::access::BlockAccess;
use crate::subsystem::blocks::io::count;
use crate::subsystem::blocks::layout::Layout;
use crate::subsystem::blocks::protection::{Expected, Protection};
use crate::subsystem::health::{Counter, Owner};
use crate::subsystem::meter::Work;
use crate::subsystem::power::blocks::Effect;
use crate::subsystem::reservations::state::Use;

/// So many descriptors fit the smallest MDTS.
pub const MAX_RANGES: u8 = 128;

/// The most blocks in one command: by default, what one Write could carry.
pub fn max_blocks(config: &ControllerConfig, layout: &Layout) -> usize {
    (config.max_copy.unwrap_or(config.max_transfer).bytes() / layout.block_size).max(1)
}

/// Bit n is set if descriptor format n is supported. A host enables 2 to 4 by Host Behavior.
pub fn formats(config: &ControllerConfig) -> u16 {
    match (config.copy, config.host_behavior && config.copy_across) {
        _ if config.derived.memory => 0b1_1100 | if config.copy { 0b0011 } else { 0 },
        (false, _) => 0,
        (true, false) => 0b0011,
        (true, true) => 0b1111,
    }
}

pub fn require_enabled(config: &ControllerConfig, features: &Features, format: u8) -> Result<()> {
    let enabled = formats(config) & (0b11 | features.host_behavior.cdfe);
    require_field(
        enabled >> format & 1 == 1,
        "the descriptor format is not supported, or not enabled",
    )
}

/// The fields that Copy and Memory Copy share.
pub struct CopyCommand {
    /// The first block that is written or, in Memory Copy, the first byte.
    pub start: u64,
    ranges: usize,
    pub cdw12: CopyCdw12,
}

impl Typed for CopyCommand {
    fn parse(command: &Command) -> Self {
        let cdw12 = CopyCdw12::from(command.cdw12);
        Self {
            start: qword(command.cdw10, command.cdw11),
            ranges: usize::from(cdw12.nr()) + 1,
            cdw12,
        }
    }

    fn operand(&self) -> Operand {
        Operand::Copy { lba: self.start, count: self.ranges, format: self.cdw12.desfmt() }
    }

    fn describe(command: &Command) -> String {
        let Self { start, ranges, .. } = Self::parse(command);
        format!("lba={start} ranges={ranges}{}", options(command))
    }
}

impl CopyCommand {
    /// The number of source ranges, if there are not too many.
    pub fn ranges(&self) -> Result<usize> {
        let is_allowed = self.ranges <= MAX_RANGES.into();
        require(is_allowed, Status::SizeLimitExceeded, "there are more ranges than MSRC")?;
        Ok(self.ranges)
    }
}

/// Fails if the controller may not read one of these namespaces.
pub fn require_sources(
    context: &IoContext<'_>,
    mut nsids: impl Iterator<Item = u32>,
) -> Result<()> {
    let is_restricted = context.config.restricts_access();
    nsids.try_for_each(|nsid| match is_restricted {
        true => context.subsystem.require_use(context.id, nsid, Use::Read),
        false => Ok(()),
    })
}

#[derive(Clone, Copy)]
pub struct Source {
    pub nsid: u32,
    pub slba: u64,
    pub count: u32,
    expected: Expected,
}

/// The list of source ranges, in any of the four descriptor formats for blocks.
pub struct Sources<'a> {
    command: &'a CopyCommand,
    nsid: u32,
    narrow: [NarrowCopyRange; MAX_RANGES as usize],
    wide: [WideCopyRange; MAX_RANGES as usize],
}

impl<'a> Sources<'a> {
    pub fn fetch(command: &'a CopyCommand, request: &mut Request<'_>) -> Result<Self> {
        let mut list = Self {
            command,
            nsid: request.command.nsid,
            narrow: [Default::default(); _],
            wide: [Default::default(); _],
        };
        let used = ..command.ranges()?;
        request.receive(if is_wide(command.cdw12) {
            list.wide[used].as_mut_bytes()
        } else {
            list.narrow[used].as_mut_bytes()
        })?;
        Ok(list)
    }

    pub fn iter(&self) -> impl Iterator<Item = Source> {
        let cdw12 = self.command.cdw12;
        (0..self.command.ranges).map(move |index| {
            let (snsid, slba, nlb, tags, application) = if is_wide(cdw12) {
                let range = self.wide[index];
                let tags = range.elbt.iter().fold(0, |tags, byte| tags << 8 | u128::from(*byte));
                (range.snsid, range.slba, range.nlb, tags, range.application)
            } else {
                let range = self.narrow[index];
                (range.snsid, range.slba, range.nlb, range.elbt.into(), range.application)
            };
            Source {
                nsid: if names_sources(cdw12) { snsid } else { self.nsid },
                slba,
                count: u32::from(nlb) + 1,
                expected: Expected {
                    prinfo: cdw12.prinfor(),
                    check_storage: cdw12.stcr(),
                    application: application.into(),
                    tags,
                },
            }
        })
    }
}

fn is_wide(cdw12: CopyCdw12) -> bool {
    cdw12.desfmt() & 1 == 1
}

fn names_sources(cdw12: CopyCdw12) -> bool {
    cdw12.desfmt() >= 2
}

/// What decides whether blocks can pass between two namespaces.
#[derive(Clone, Copy, PartialEq)]
struct Shape {
    block_size: usize,
    metadata_size: usize,
    protection: Option<Protection>,
}

impl Shape {
    fn of(layout: &Layout) -> Self {
        Self {
            block_size: layout.block_size,
            metadata_size: layout.metadata_size,
            protection: layout.protection,
        }
    }

    /// The same without its PI, if the metadata is nothing else.
    fn stripped(self) -> Option<Self> {
        let bare = Self { metadata_size: 0, protection: None, ..self };
        self.protection.filter(|protection| protection.size == self.metadata_size).map(|_| bare)
    }

    fn check_descriptor(self, cdw12: CopyCdw12) -> Result<()> {
        let suits =
            self.protection.is_none_or(|protection| is_wide(cdw12) == (protection.size == 16));
        require(suits, Status::InvalidNamespace, "the descriptor format does not suit the guard")
    }

    /// NVM §3.3.2.3 and §3.3.2.4.
    fn check_source(self, source: Self, cdw12: CopyCdw12) -> Result<()> {
        let (strips, inserts) = (cdw12.prinfor().pract(), cdw12.prinfow().pract());
        let compatible = match (source.protection, self.protection) {
            (Some(_), None) => strips && source.stripped() == Some(self),
            (None, Some(_)) => inserts && self.stripped() == Some(source),
            _ => source == self,
        };
        require(compatible, Status::IncompatibleFormat, "the namespaces' formats differ")?;
        source.check_descriptor(cdw12)?;
        require_field(
            source.protection.and(self.protection).is_none() || strips == inserts,
            "the two PRACT bits differ",
        )
    }
}

pub fn copy(
    context: &mut IoContext<'_>,
    command: &CopyCommand,
    request: &mut Request<'_>,
) -> Result<Reply> {
    let (nsid, features, cdw12) = (request.command.nsid, context.features, command.cdw12);
    let destination = context.subsystem.namespaces.for_io(context.id, nsid, features)?;
    require_enabled(context.config, features, cdw12.desfmt())?;
    if cdw12.desfmt() == MemoryCopyRange::FORMAT {
        return memory::copy::to_blocks(context, command, request);
    }
    let shape = Shape::of(&destination.layout);
    shape.check_descriptor(cdw12)?;

    let sources = Sources::fetch(command, request)?;
    require_sources(context, sources.iter().map(|source| source.nsid))?;
    let subsystem = &mut *context.subsystem;
    let destination = subsystem.namespaces.for_io(context.id, nsid, features)?;
    let total: usize = sources.iter().map(|source| source.count as usize).sum();
    let within = total <= max_blocks(context.config, &destination.layout)
        && sources.iter().all(|source| source.count <= u16::MAX.into());
    require(within, Status::SizeLimitExceeded, "the copy is longer than MCL or MSSRL")?;
    let target = destination.range(command.start, total as u64)?;
    let staged = context.staging.room(&destination.layout, total);

    let (mut filled, mut first_is_protected) = (0, None);
    for source in sources.iter() {
        require(
            source.nsid != ALL_NAMESPACES,
            Status::InvalidNamespace,
            "a source is all namespaces",
        )?;
        let has_blocks = subsystem.namespaces.active(context.id, source.nsid)?.blocks().is_ok();
        require(has_blocks, Status::InvalidNamespace, "a source has no logical blocks")?;
        let namespace = subsystem.namespaces.for_io(context.id, source.nsid, features)?;
        shape.check_source(Shape::of(&namespace.layout), cdw12)?;
        let protected = namespace.layout.protection.is_some();
        require(
            *first_is_protected.get_or_insert(protected) == protected,
            Status::IncompatibleFormat,
            "only some sources have PI",
        )?;
        let blocks = namespace.range(source.slba, source.count.into())?;
        let overlaps = names_sources(cdw12) && source.nsid == nsid && overlap(&blocks, &target);
        require(!overlaps, Status::OverlappingIoRange, "a source overlaps the destination")?;
        subsystem.meter.note(source.nsid, Work::Read, namespace.span(&blocks));
        namespace.read(blocks, &source.expected, |layout, Blocks { data, metadata }| {
            staged.data[filled * shape.block_size..][..data.len()].copy_from_slice(data);
            // The sizes differ only where PI is being stripped or inserted.
            if layout.metadata_size == shape.metadata_size {
                staged.metadata[filled * shape.metadata_size..][..metadata.len()]
                    .copy_from_slice(metadata);
            }
            filled += data.len() / shape.block_size;
            Ok(())
        })?;
    }

    finish(context, request.command, target)
}

/// Writes the blocks that a Copy has gathered in the staging room.
pub fn finish(context: &mut IoContext<'_>, command: &Command, target: Range<u64>) -> Result<Reply> {
    let (group, subsystem) = (context.subsystem.group_of(command.nsid), &mut *context.subsystem);
    let destination = subsystem.namespaces.for_io(context.id, command.nsid, context.features)?;
    let staged = context.staging.room(&destination.layout, count(&target));
    // PRINFOW and STCW sit where a Write has PRINFO and STC.
    destination.change(&target, Effect::Data, |destination| {
        destination.write_staged(target.clone(), &Expected::of(command), staged.view())
    })?;
    subsystem.meter.note(command.nsid, Work::Write, destination.span(&target));
    destination.commit(context.features, CopyCdw12::from(command.cdw12).fua());
    let owner = Owner { nsid: command.nsid, group };
    subsystem.health.add_for(owner, Counter::HostReads, 1);
    subsystem.health.count_write(owner, staged.data.len() as u64);
    DONE
}
