//! The steps that commands on logical blocks share.

use std::ops::Range;

use nvmelab_media::{Blocks, Mark};
use nvmelab_spec::command::qword;
use nvmelab_spec::nvm::IoCdw12;
use nvmelab_spec::{Command, Status};

use super::BlockNamespace;
use super::layout::{Layout, Staging, Wire};
use super::protection::Expected;
use crate::error::{Failure, Result, require};
use crate::features::Features;
use crate::host::Access;
use crate::subsystem::namespaces::Namespaces;
use crate::transfer::Request;

const DISK_FAULT_ON_READ: Failure =
    Failure::new(Status::UnrecoveredReadError, "the image's disk failed");

/// The number of blocks in a range, which a command cannot make large.
#[expect(clippy::cast_possible_truncation, reason = "only 64-bit hosts are supported")]
#[inline]
pub fn count(blocks: &Range<u64>) -> usize {
    (blocks.end - blocks.start) as usize
}

/// The blocks in the SLBA and NLB fields, unless they pass the last address.
#[inline]
pub fn named_blocks(command: &Command) -> Option<Range<u64>> {
    let first = qword(command.cdw10, command.cdw11);
    Some(first..first.checked_add(u64::from(IoCdw12::from(command.cdw12).nlb()) + 1)?)
}

impl Layout {
    /// Checks a write, and returns what puts its blocks in their place in a store.
    ///
    /// With `remap`, the host made their PI for a place that many blocks earlier (ZNS §3.4.1.1).
    #[inline]
    pub fn incoming(
        &self,
        request: &mut Request<'_>,
        staging: &mut Staging,
        blocks: &Range<u64>,
        expected: &Expected,
        remap: Option<u64>,
    ) -> Result<impl FnOnce(Blocks<&mut [u8]>) -> Result<()>> {
        let generates = self.generates(expected);
        let mut wire = self.wire(request, count(blocks), expected, Access::Read)?;
        let remapped = self.protection.zip(remap).map(|(pi, by)| pi.advanced(expected, by));
        let mut staged = None;
        if self.protection.is_some() && !generates && expected.checks_anything() {
            // The one write that is copied twice: a block that fails its check must not be stored.
            let room = staged.insert(staging.room(self, count(blocks)));
            wire.receive(self, room)?;
            self.check_command(expected, blocks.start - remap.unwrap_or(0))?;
            self.check(expected, blocks.start, 0, room.view())?;
        }
        Ok(move |mut place: Blocks<&mut [u8]>| {
            match (staged, &mut wire) {
                (Some(staged), _) => place.copy_from(staged.view()),
                (None, Wire::DataOnly(buffer)) if !generates => buffer.store(place.data)?,
                (None, wire) => wire.receive(self, &mut place)?,
            }
            match &remapped {
                _ if generates => self.generate(remapped.as_ref().unwrap_or(expected), place),
                Some(remapped) => self.retag(remapped, place.metadata),
                None => {}
            }
            Ok(())
        })
    }
}

impl Namespaces {
    /// An active namespace in a format that this host has said it understands (NVM §4.1.3.6.1).
    #[inline]
    pub fn for_io(
        &mut self,
        controller: u16,
        nsid: u32,
        features: &Features,
    ) -> Result<&mut BlockNamespace> {
        self.active(controller, nsid)?.blocks_mut()?.usable(features)
    }

    /// Likewise, if it is not write protected.
    #[inline]
    pub fn for_write(
        &mut self,
        controller: u16,
        nsid: u32,
        features: &Features,
    ) -> Result<&mut BlockNamespace> {
        self.writable(controller, nsid)?.blocks_mut()?.usable(features)
    }
}

impl BlockNamespace {
    #[inline]
    fn usable(&mut self, features: &Features) -> Result<&mut Self> {
        features.require_extensions(self.layout.is_extension).map(|()| self)
    }

    /// The blocks in the SLBA and NLB fields.
    #[inline]
    pub fn extent(&self, command: &Command) -> Result<Range<u64>> {
        self.range(
            qword(command.cdw10, command.cdw11),
            u64::from(IoCdw12::from(command.cdw12).nlb()) + 1,
        )
    }

    #[inline]
    pub fn bytes(&self, blocks: &Range<u64>) -> usize {
        count(blocks) * self.layout.block_size
    }

    /// Where some blocks' data is, in bytes.
    #[inline]
    pub fn span(&self, blocks: &Range<u64>) -> Range<u64> {
        let size = self.layout.block_size as u64;
        blocks.start * size..blocks.end * size
    }

    /// A span of deallocated blocks, widened to the pages that it has left unused.
    pub fn unused_around(&self, span: &Range<u64>) -> Range<u64> {
        let size = self.layout.block_size as u64;
        self.span(&self.store.unused_around(span.start / size..span.end / size))
    }

    /// Reads blocks with all of a read's checks, and shows them to `visit` in order, in pieces.
    #[inline]
    pub fn read(
        &mut self,
        blocks: Range<u64>,
        expected: &Expected,
        mut visit: impl FnMut(&Layout, Blocks<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        let (layout, slba, dulbe) = (&self.layout, blocks.start, self.error_recovery.dulbe());
        layout.check_command(expected, slba)?;
        self.zones.as_ref().map_or(Ok(()), |zones| zones.check_read(&blocks))?;
        if let Some(lba) = self.store.find(blocks.clone(), Mark::Unreadable, true) {
            return Err(
                Failure::new(Status::UnrecoveredReadError, "by Write Uncorrectable").at(lba)
            );
        }
        let outcome = self.store.read(blocks, |run, contents| {
            if let Some(contents) = contents {
                layout.check(expected, slba, run.start - slba, contents)?;
                return visit(layout, contents);
            }
            require(!dulbe, Status::DeallocatedBlock, "DULBE is set")
                .map_err(|failure| failure.at(run.start))?;
            // Their PI is all ones, which escapes every check.
            let mut left = count(&run);
            while left > 0 {
                let piece = layout.unwritten(left);
                left -= piece.data.len() / layout.block_size;
                visit(layout, piece)?;
            }
            Ok(())
        });
        outcome.map_err(|failure| failure.on_read(DISK_FAULT_ON_READ.at(slba)))
    }

    /// Stores the blocks in a command's buffers. `remap` is as in [`Layout::incoming`].
    #[inline]
    pub fn receive(
        &mut self,
        request: &mut Request<'_>,
        staging: &mut Staging,
        blocks: Range<u64>,
        expected: &Expected,
        remap: Option<u64>,
    ) -> Result<()> {
        let fill = self.layout.incoming(request, staging, &blocks, expected, remap)?;
        self.store.write(blocks.clone(), fill)
    }

    /// Stores staged blocks: with new PI if the command asks for that, or else checked first.
    pub fn write_staged(
        &mut self,
        blocks: Range<u64>,
        expected: &Expected,
        staged: Blocks<&[u8]>,
    ) -> Result<()> {
        let (layout, generates) = (&self.layout, self.layout.generates(expected));
        if !generates {
            layout.check_command(expected, blocks.start)?;
            layout.check(expected, blocks.start, 0, staged)?;
        }
        self.store.write(blocks, |mut place| {
            place.copy_from(staged);
            if generates {
                layout.generate(expected, place);
            }
            Ok(())
        })
    }
}
