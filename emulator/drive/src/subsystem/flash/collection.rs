//! Collection and folding: what they count, what the host hears of them, and their use of the dies.

use nvmelab_config::Percent;
use nvmelab_media::DiskFault;
use nvmelab_media::flash::{Cells, Moves, PAGE};

use super::{Extent, Flash, Incident};
use crate::subsystem::health::{Counter, Health};
use crate::subsystem::timing::media::Media;

/// Why a unit is emptied.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// Garbage has filled the spare space.
    Shortage,
    IdleCollection,
    Folding,
}

fn extent_of(extents: &[Extent], page: u32) -> Option<&Extent> {
    extents.get(extents.partition_point(|extent| extent.pages.end <= page))
}

/// The bytes in some pages, with their metadata.
fn bytes_in(extents: &[Extent], pages: &[u32]) -> u64 {
    if extents.iter().all(|extent| extent.metadata_size == 0) {
        return pages.len() as u64 * PAGE;
    }
    let bytes = |page: &u32| extent_of(extents, *page).map_or(PAGE, |it| it.with_metadata(PAGE));
    pages.iter().map(bytes).sum()
}

impl Flash {
    /// Collects for as long as that is needed.
    pub(super) fn collect(
        &mut self,
        health: &mut Health,
        media: &mut Media<'_>,
    ) -> Result<(), DiskFault> {
        while self.translation.needs_collection() {
            self.empty_unit(Cause::Shortage, health, media)?;
        }
        self.translation.settle()
    }

    /// Folds one unit of the SLC cache, and returns whether there was a full one.
    pub(super) fn fold(
        &mut self,
        health: &mut Health,
        media: &mut Media<'_>,
    ) -> Result<bool, DiskFault> {
        let folded = self.empty_unit(Cause::Folding, health, media)?;
        self.collect(health, media).map(|()| folded)
    }

    /// Folds or collects one unit, and returns whether there was any such work.
    pub(super) fn work_while_idle(
        &mut self,
        health: &mut Health,
        media: &mut Media<'_>,
    ) -> Result<bool, DiskFault> {
        let before = health.get_in(self.group, Counter::MediaBytes);
        let is_short = |target: Percent| self.translation.erased_share() < target.fraction();
        let wants_collection = self.config.idle_collection.is_some_and(is_short);
        let worked = self.fold(health, media)?
            || wants_collection && self.empty_unit(Cause::IdleCollection, health, media)?;
        self.collect(health, media)?;
        let moved = health.get_in(self.group, Counter::MediaBytes).wrapping_sub(before);
        health.add_in(self.group, Counter::IdleBytes, moved);
        Ok(worked)
    }

    /// Returns whether there was a unit to empty.
    fn empty_unit(
        &mut self,
        cause: Cause,
        health: &mut Health,
        media: &mut Media<'_>,
    ) -> Result<bool, DiskFault> {
        let (cells, counter) = match cause {
            Cause::Folding => (Cells::Slc, Counter::FoldedBytes),
            _ => (Cells::Native, Counter::MovedBytes),
        };
        let (mut first, mut bytes) = (None, 0);
        let moved = |moves: Moves<'_>| {
            bytes += bytes_in(&self.extents, moves.pages);
            first = first.or(moves.pages.first().copied());
            media.relocate(moves, cells);
        };
        let emptied = match cause {
            Cause::Shortage => self.translation.collect(moved),
            Cause::IdleCollection => self.translation.collect_early(moved),
            Cause::Folding => self.translation.fold(moved),
        };
        let Some(emptied) = emptied? else { return Ok(false) };
        media.erase_in_background(self.config.erase_unit.0);
        health.add_in(self.group, Counter::MediaBytes, bytes);
        health.add_in(self.group, counter, bytes);
        health.add_in(self.group, Counter::ErasedBytes, self.config.erase_unit.0);
        let origin = self.points.origin(emptied.point).filter(|_| cause != Cause::Folding);
        let Some(point) = origin else { return Ok(true) };
        self.usage[point as usize].moved_bytes += bytes;
        if let Some(page) = first.filter(|_| !self.points.is_persistent(point))
            && let Some(extent) = extent_of(&self.extents, page)
        {
            let blocks = |pages: u32| u64::from(pages) * PAGE / extent.block_size;
            let (nsid, lba) = (extent.nsid, blocks(page.saturating_sub(extent.pages.start)));
            self.incidents.push(Incident::Moved {
                point,
                nsid,
                lba,
                blocks: blocks(emptied.moved),
            });
        }
        Ok(true)
    }
}
