//! Emptying units: garbage collection, and folding the SLC cache.

use super::{CLOSED, Translation, Unit, candidate};
use crate::DiskFault;

/// How many places are looked at together.
const BATCH: u32 = 256;

/// A unit that has been emptied and erased.
#[derive(Clone, Copy, Debug)]
pub struct Collected {
    pub unit: u32,
    /// The write point that filled it.
    pub point: u32,
    pub moved: u32,
}

/// One or more pages of a unit that have moved, in order, to the places from `to` on.
#[derive(Clone, Copy)]
pub struct Moves<'a> {
    pub pages: &'a [u32],
    pub from: &'a [u32],
    pub to: u32,
}

impl Translation {
    /// How many more pages can be written before collection may be needed.
    #[inline]
    pub(super) fn headroom(&self) -> u64 {
        let size = u64::from(self.layout.unit_pages);
        let (pool, stuck) = (u64::from(self.pool) * size, self.open_filled - self.open_valid);
        let spare = pool.saturating_sub(self.live - self.cached);
        pool.saturating_sub(u64::from(self.closed) * size + self.open_valid + stuck.min(spare / 2))
    }

    #[inline]
    pub fn needs_collection(&self) -> bool {
        self.headroom() == 0
    }

    /// Collects one unit if that is needed. Call it until it gives None.
    pub fn collect(
        &mut self,
        moved: impl FnMut(Moves<'_>),
    ) -> Result<Option<Collected>, DiskFault> {
        if !self.needs_collection() {
            return Ok(None);
        }
        self.collect_early(moved)?.ok_or(DiskFault).map(Some)
    }

    /// Collects one unit, needed or not, unless no closed unit has garbage.
    pub fn collect_early(
        &mut self,
        moved: impl FnMut(Moves<'_>),
    ) -> Result<Option<Collected>, DiskFault> {
        let (size, units) = (self.layout.unit_pages, &self.units);
        let score = |candidate| self.collector.score(candidate, size, self.clock);
        let Some(victim) = self.victims.best(|number| candidate(units, number), score) else {
            return Ok(None);
        };
        let point = self.units[victim].0.point as usize;
        let to = self.routes.get(point).copied().unwrap_or(self.routes[0]);
        self.empty(victim.try_into().map_err(|_| DiskFault)?, to, moved).map(Some)
    }

    /// Moves the valid pages of the SLC cache's oldest unit to write point 0, unless that unit is
    /// still being written. Call [`Self::collect`] afterwards.
    pub fn fold(&mut self, moved: impl FnMut(Moves<'_>)) -> Result<Option<Collected>, DiskFault> {
        let is_finished = |number: &u32| self.cache.len() > 1 || self.room_in(*number) == 0;
        let Some(oldest) = self.cache.front().copied().filter(is_finished) else { return Ok(None) };
        let folded = self.empty(oldest, 0, moved)?;
        self.cache.pop_front();
        Ok(Some(folded))
    }

    /// Moves a unit's valid pages to a write point, and erases it.
    fn empty(
        &mut self,
        number: u32,
        point: u32,
        mut moved: impl FnMut(Moves<'_>),
    ) -> Result<Collected, DiskFault> {
        let (unit, valid) = self.units[number as usize];
        let first = number * self.layout.unit_pages;
        let (mut at, end) = (first, first + unit.filled);
        let (mut pages, mut from) = ([0; BATCH as usize], [0; BATCH as usize]);
        while at < end && self.units[number as usize].1 > 0 {
            let batch = at..at + (end - at).min(BATCH);
            at = batch.end;
            let count = self.map.list_valid(batch, &mut pages, &mut from);
            let (mut pages, mut from) = (&pages[..count], &from[..count]);
            while !pages.is_empty() {
                let open = self.open_unit(point)?;
                let count = self.room_in(open).min(pages.len().try_into().unwrap_or(BATCH));
                let to = self.append(open, count);
                let moves =
                    Moves { pages: &pages[..count as usize], from: &from[..count as usize], to };
                self.map.relocate(moves.pages, moves.from, to);
                self.vacate(number, count);
                moved(moves);
                (pages, from) = (&pages[count as usize..], &from[count as usize..]);
            }
        }
        let lost = self.units[number as usize].1;
        if lost > 0 {
            self.map.abandon(first..end);
            self.vacate(number, lost);
        }
        self.units[number as usize].0 =
            Unit { erases: unit.erases.saturating_add(1), ..Unit::default() };
        self.persist(number);
        self.free.push_back(number);
        self.closed -= u32::from(unit.state == CLOSED);
        Ok(Collected { unit: number, point: unit.point, moved: valid - lost })
    }
}
