//! The two ways in which a Read or a Write can hold its namespace: alone, or beside other threads.

use std::ops::Range;

use nvmelab_media::{Blocks, Mark, SharedBlocks};
use nvmelab_spec::Status;

use super::BlockNamespace;
use super::io::{Incoming, count};
use super::layout::Layout;
use super::protection::Expected;
use crate::error::{Failure, Result, require};
use crate::features::Features;
use crate::subsystem::power::blocks::Effect;

const DISK_FAULT_ON_READ: Failure =
    Failure::new(Status::UnrecoveredReadError, "the image's disk failed");

pub trait BlockAccess {
    fn namespace(&self) -> &BlockNamespace;

    fn first_unreadable(&self, blocks: &Range<u64>) -> Option<u64>;

    /// Shows `visit` some blocks in order, in runs that either have contents or are unwritten.
    fn read_runs(
        &mut self,
        blocks: Range<u64>,
        visit: impl FnMut(&Layout, Range<u64>, Option<Blocks<&[u8]>>) -> Result<()>,
    ) -> Result<()>;

    /// Stores the blocks in a command's buffers.
    fn write(&mut self, blocks: Range<u64>, incoming: Incoming<'_, '_>) -> Result<()>;

    /// Ends a change, which FUA or a disabled write cache forces to the media.
    fn commit(&mut self, features: &Features, fua: bool);

    /// Forces every change to some blocks to the media, which may be this machine's disk.
    fn force(&mut self, blocks: &Range<u64>);

    /// Reads blocks with all of a read's checks, and shows them to `visit` in order, in pieces.
    #[inline(always)]
    fn read(
        &mut self,
        blocks: Range<u64>,
        expected: &Expected,
        mut visit: impl FnMut(&Layout, Blocks<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        let (namespace, slba) = (self.namespace(), blocks.start);
        namespace.layout.check_command(expected, slba)?;
        namespace.zones.as_ref().map_or(Ok(()), |zones| zones.check_read(&blocks))?;
        if let Some(lba) = self.first_unreadable(&blocks) {
            return Err(
                Failure::new(Status::UnrecoveredReadError, "by Write Uncorrectable").at(lba)
            );
        }
        let (dulbe, keeps_data) = (namespace.error_recovery.dulbe(), namespace.keeps_data);
        let outcome = self.read_runs(
            blocks,
            #[inline(always)]
            |layout, run, contents| {
                if let Some(contents) = contents.filter(|_| keeps_data) {
                    layout.check(expected, slba, run.start - slba, contents)?;
                    return visit(layout, contents);
                }
                require(!dulbe || contents.is_some(), Status::DeallocatedBlock, "DULBE is set")
                    .map_err(|failure| failure.at(run.start))?;
                // Their PI is all ones, which escapes every check.
                let mut left = count(&run);
                while left > 0 {
                    let piece = layout.unwritten(left);
                    left -= piece.data.len() / layout.block_size;
                    visit(layout, piece)?;
                }
                Ok(())
            },
        );
        outcome.map_err(|failure| failure.on_read(DISK_FAULT_ON_READ.at(slba)))
    }
}

impl BlockAccess for BlockNamespace {
    #[inline]
    fn namespace(&self) -> &BlockNamespace {
        self
    }

    #[inline]
    fn first_unreadable(&self, blocks: &Range<u64>) -> Option<u64> {
        let has_any = self.store.count(Mark::Unreadable) > 0;
        has_any.then(|| self.store.find(blocks.clone(), Mark::Unreadable, true))?
    }

    #[inline]
    fn read_runs(
        &mut self,
        blocks: Range<u64>,
        mut visit: impl FnMut(&Layout, Range<u64>, Option<Blocks<&[u8]>>) -> Result<()>,
    ) -> Result<()> {
        if self.shape.sanitized.is_some() {
            return self.read_sanitized(blocks, &mut visit);
        }
        self.store.read(
            blocks,
            #[inline(always)]
            |run, contents| visit(&self.layout, run, contents),
        )
    }

    #[inline]
    fn write(&mut self, blocks: Range<u64>, incoming: Incoming<'_, '_>) -> Result<()> {
        if !self.keeps_data {
            return self.change(&blocks, Effect::Fill, |this| {
                // This checks the buffers and any PI. What would move the data is dropped.
                drop(this.layout.incoming(incoming, &blocks, false)?);
                Ok(this.store.mark_written(blocks.clone())?)
            });
        }
        self.change(&blocks, Effect::Data, |Self { layout, store, .. }| {
            let fill = layout.incoming(incoming, &blocks, store.stages(&blocks))?;
            store.write_atomically(blocks.clone(), fill)
        })
    }

    #[inline]
    fn commit(&mut self, features: &Features, fua: bool) {
        if !features.write_cache {
            self.flush();
        } else if fua {
            self.force_newest();
        }
    }

    fn force(&mut self, blocks: &Range<u64>) {
        self.keep(blocks);
        self.store.start_sync();
    }
}

/// A namespace that other threads may be using. Only a command that changes nothing but the
/// contents of its blocks can have one.
pub struct SharedAccess<'a> {
    namespace: &'a BlockNamespace,
    store: SharedBlocks<'a>,
}

impl<'a> SharedAccess<'a> {
    /// Returns None if a command on these blocks needs the namespace for itself. The command must
    /// not be one that waits for an image's disk.
    ///
    /// # Safety
    ///
    /// While any thread has such access to a namespace, no thread uses its store in another way.
    #[expect(unsafe_code)]
    #[inline]
    pub unsafe fn new(
        namespace: &'a BlockNamespace,
        blocks: &Range<u64>,
        Usage { writes, fua, moves_data }: Usage,
    ) -> Option<Self> {
        // SAFETY: the caller has promised this.
        let store = unsafe { SharedBlocks::of(&namespace.store) };
        let is_uncached = namespace.cache.size() == 0 && namespace.cache.tape.is_none();
        let is_possible = match writes {
            _ if !moves_data => true,
            _ if namespace.shape.sanitized.is_some() || !namespace.keeps_data => false,
            true => is_uncached && namespace.zones.is_none() && store.can_write(blocks),
            false => (is_uncached || !fua) && store.can_read(blocks),
        };
        is_possible.then_some(Self { namespace, store })
    }
}

/// What a command will do with its blocks.
pub struct Usage {
    pub writes: bool,
    pub fua: bool,
    pub moves_data: bool,
}

/// [`SharedAccess::new`] has made sure that no block is unreadable, and that nothing is cached which
/// would have to be forced.
impl BlockAccess for SharedAccess<'_> {
    #[inline]
    fn namespace(&self) -> &BlockNamespace {
        self.namespace
    }

    fn first_unreadable(&self, _: &Range<u64>) -> Option<u64> {
        None
    }

    #[inline]
    fn read_runs(
        &mut self,
        blocks: Range<u64>,
        mut visit: impl FnMut(&Layout, Range<u64>, Option<Blocks<&[u8]>>) -> Result<()>,
    ) -> Result<()> {
        self.store.read(&blocks, |contents| visit(&self.namespace.layout, blocks.clone(), contents))
    }

    #[inline]
    fn write(&mut self, blocks: Range<u64>, incoming: Incoming<'_, '_>) -> Result<()> {
        self.store.write(&blocks, self.namespace.layout.incoming(incoming, &blocks, false)?)
    }

    fn commit(&mut self, _: &Features, _: bool) {}

    fn force(&mut self, _: &Range<u64>) {}
}
