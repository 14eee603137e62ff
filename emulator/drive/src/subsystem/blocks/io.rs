//! The steps that commands on logical blocks share.

use std::ops::Range;

use nvmelab_media::Blocks;

use super::BlockNamespace;
use super::command::BlockCommand;
use super::layout::{Layout, Staging, Wire};
use super::protection::Expected;
use crate::error::Result;
use crate::features::Features;
use crate::request::Request;
use crate::subsystem::namespaces::Namespaces;
use crate::transport::Access;

/// glibc makes a longer copy with `rep movsb`, which first waits for the uncached copy of the command
/// before. That wait is as long as all the rest of a write.
const UNFENCED: usize = 2048;

/// The number of blocks in a range, which a command cannot make large.
#[expect(clippy::cast_possible_truncation, reason = "only 64-bit hosts are supported")]
#[inline]
pub fn count(blocks: &Range<u64>) -> usize {
    (blocks.end - blocks.start) as usize
}

/// The blocks in a command's buffers, on their way to a store.
pub struct Incoming<'a, 'r> {
    pub request: &'a mut Request<'r>,
    pub staging: &'a mut Staging,
    pub expected: &'a Expected,
    /// The host may have made their PI for a place that many blocks earlier (ZNS §3.4.1.1).
    pub remap: Option<u64>,
}

impl Layout {
    /// Checks a write, and returns what puts its blocks in their place in a store. If that place
    /// `is_read_back` at once, they stay in the processor's caches.
    #[inline]
    pub fn incoming(
        &self,
        Incoming { request, staging, expected, remap }: Incoming<'_, '_>,
        blocks: &Range<u64>,
        is_read_back: bool,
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
                (None, Wire::DataOnly(buffer)) if is_read_back => {
                    place.data.chunks_mut(UNFENCED).try_for_each(|piece| buffer.receive(piece))?;
                }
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
}

impl BlockNamespace {
    #[inline]
    pub fn usable(&mut self, features: &Features) -> Result<&mut Self> {
        features.require_extensions(self.layout.is_extension).map(|()| self)
    }

    /// The blocks that a command names, if the namespace has them all.
    #[inline]
    pub fn extent(&self, command: &BlockCommand) -> Result<Range<u64>> {
        self.range(command.lba, command.count)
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
        if !self.keeps_data {
            return Ok(self.store.mark_written(blocks)?);
        }
        self.store.write_atomically(blocks, |mut place| {
            place.copy_from(staged);
            if generates {
                layout.generate(expected, place);
            }
            Ok(())
        })
    }
}
