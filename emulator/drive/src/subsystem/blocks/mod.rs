//! A namespace of logical blocks, with or without zones.

pub mod access;
pub mod atomicity;
pub mod command;
pub mod io;
pub mod layout;
pub mod prefetch;
pub mod protection;
pub mod sanitized;

use std::ops::Range;

use nvmelab_config::{LbaFormat, Size};
use nvmelab_media::{BlockStore, Fill, Geometry, Region, SnapshotQueue};
use nvmelab_spec::Status;
use nvmelab_spec::feature::ErrorRecovery;

use self::layout::Layout;
use super::power::blocks::{BlockChange, Effect};
use super::power::cache::Cache;
use super::shape::BlockShape;
use super::zones::Zones;
use crate::error::{Failure, Result};

impl BlockShape {
    pub fn geometry(&self, size: Size) -> Geometry {
        let LbaFormat { block_size, metadata, .. } = self.format.lba;
        let blocks = size.0 / block_size.0;
        let of_sanitize = self.sanitized.map_or(0, |_| sanitized::annex_size(blocks));
        Geometry {
            blocks,
            block_size: block_size.bytes(),
            metadata_size: metadata.bytes(),
            annex: self.zoning.map_or(0, |zoning| Zones::annex_size(&zoning, size)) + of_sanitize,
        }
    }
}

pub struct BlockNamespace {
    pub shape: BlockShape,
    pub blocks: u64,
    pub layout: Layout,
    /// When false, a write only marks its blocks, and they read as unwritten ones do.
    pub keeps_data: bool,
    pub store: BlockStore,
    pub error_recovery: ErrorRecovery,
    pub zones: Option<Zones>,
    pub cache: Cache<BlockChange>,
    /// What the changes in the cache have replaced.
    pub replaced: SnapshotQueue,
}

impl BlockNamespace {
    pub fn new(
        shape: BlockShape,
        size: Size,
        formats: &[LbaFormat],
        region: Region,
        cache: Size,
    ) -> std::io::Result<Self> {
        // A zone is hardly ever overwritten, and an image has each block in its own place.
        let store = if region.is_in_memory() && !cache.is_zero() && shape.zoning.is_none() {
            BlockStore::with_spare_frames(shape.geometry(size), cache.0)?
        } else {
            BlockStore::over(shape.geometry(size), region)
        };
        Self::over(shape, store, formats, cache)
    }

    pub fn over(
        shape: BlockShape,
        store: BlockStore,
        formats: &[LbaFormat],
        cache: Size,
    ) -> std::io::Result<Self> {
        let geometry = store.geometry();
        let zones = shape.zoning.map(|zoning| Zones::load(zoning, geometry, &store));
        Ok(Self {
            shape,
            blocks: geometry.blocks,
            layout: Layout::new(shape.format, shape.storage_tag_mask, formats),
            keeps_data: true,
            store,
            error_recovery: shape.saved_error_recovery.into(),
            zones: zones.transpose()?,
            cache: Cache::new(cache),
            replaced: SnapshotQueue::default(),
        })
    }

    /// So many blocks from the first, if the namespace has them all.
    #[inline]
    pub fn range(&self, first: u64, count: u64) -> Result<Range<u64>> {
        match first.checked_add(count) {
            Some(end) if end <= self.blocks => Ok(first..end),
            _ => Err(Failure::new(Status::LbaOutOfRange, "the range passes the namespace's end")
                .at(first.max(self.blocks))),
        }
    }

    /// Deallocates blocks, except in read-only zones. Write pointers stay where they are.
    pub fn discard(&mut self, blocks: Range<u64>) -> Result<()> {
        self.note_deallocated(&blocks)?;
        let Some(zones) = &self.zones else {
            let deallocate = |this: &mut Self| Ok(this.store.deallocate(blocks.clone())?);
            return self.revocably(Effect::Deallocation, &blocks, deallocate);
        };
        zones.changeable(blocks.clone()).try_for_each(|part| self.store.deallocate(part))?;
        self.keep(&blocks);
        self.record_deallocation(blocks);
        Ok(())
    }

    /// Writes some blocks without data for them.
    pub fn fill(&mut self, blocks: Range<u64>, fill: Fill<'_>) -> Result<()> {
        if matches!(fill, Fill::Unwritten) {
            self.note_deallocated(&blocks)?;
        }
        self.change(&blocks, Effect::Fill, |this| Ok(this.store.fill(blocks.clone(), fill)?))
    }

    /// Changes some blocks if their zone allows that, and then moves its write pointer.
    #[inline]
    pub fn change(
        &mut self,
        blocks: &Range<u64>,
        effect: Effect,
        change: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if let Some(zones) = &self.zones {
            zones.check_write(blocks).map_err(|failure| failure.at(blocks.start))?;
            if self.shape.sanitized.is_some() {
                self.note_rewritten(blocks.start)?;
            }
        }
        self.revocably(effect, blocks, change)?;
        self.zones.as_mut().map_or(Ok(()), |zones| zones.note_write(&mut self.store, blocks))
    }
}
