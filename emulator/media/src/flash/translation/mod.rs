//! Page-mapped flash translation, with garbage collection.
//!
//! Pages are appended at *write points*, each of which has an open erase unit of its own. Beyond
//! those there is a *pool* of units, and collection starts when the written pages would fill it.
//! Garbage in open units cannot be collected, so it counts only up to half of the spare pages. So
//! if the pool is larger than the live data, a closed unit then has garbage, and collection ends.
//!
//! An SLC cache is a queue of further units. Pages are appended to its last, and *folding* moves
//! the valid pages of its first to write point 0.
//!
//! The region keeps the map and a table of units. All else is rebuilt from them on opening, and
//! each change to the map is one store, so it can be opened whenever the process was killed.

mod collection;
mod map;
#[cfg(test)]
mod tests;
mod victims;

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use self::collection::{Collected, Moves};
use self::map::{PageMap, STRETCH};
pub use self::victims::Collector;
use self::victims::{Candidate, Victims};
use crate::region::Region;
use crate::{DiskFault, reserve_memory};

const FREE: u32 = 0;
const OPEN: u32 = 1;
const CLOSED: u32 = 2;
const IN_CACHE: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct FlashLayout {
    pub logical_pages: u32,
    pub unit_pages: u32,
    /// At least the largest pool, the SLC cache, and one for each write point. Their pages number
    /// below 2^32.
    pub units: u32,
    /// How many of them the SLC cache can have.
    pub cache_units: u32,
}

impl FlashLayout {
    pub const MOST_LOGICAL_PAGES: u32 = u32::MAX / STRETCH * STRETCH;

    /// Where the table of units starts, and where the store ends. The map is first.
    fn offsets(self) -> [usize; 2] {
        Region::sections([self.logical_pages as usize * 4, self.units as usize * size_of::<Unit>()])
    }

    pub fn bytes(self) -> usize {
        self.offsets()[1]
    }
}

#[derive(Clone, Copy, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Unit {
    state: u32,
    point: u32,
    filled: u32,
    erases: u32,
    /// How many pages had been programmed when the unit was closed or, in the cache, last written.
    closed_at: u64,
}

/// Erase counts, over the units that have ever been written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wear {
    pub units: usize,
    pub least: u32,
    pub most: u32,
    pub total: u64,
}

/// Methods panic on a page or a write point that does not exist.
pub struct Translation {
    layout: FlashLayout,
    collector: Collector,
    map: PageMap,
    units_offset: usize,
    /// Those that have ever been used, with how many valid pages each has.
    units: Vec<(Unit, u32)>,
    free: VecDeque<u32>,
    victims: Victims,
    /// The open unit of each write point.
    open: Vec<Option<u32>>,
    /// The write point to which collection moves the pages of each.
    routes: Vec<u32>,
    /// The units of the SLC cache, from the oldest on.
    cache: VecDeque<u32>,
    pool: u32,
    closed: u32,
    live: u64,
    /// How many of the live pages are in the SLC cache.
    cached: u64,
    /// How many pages of the open units are written, and how many of those are still valid.
    open_filled: u64,
    open_valid: u64,
    clock: u64,
}

impl Translation {
    /// Takes up the state in a region of [`FlashLayout::bytes`], without changing it.
    pub fn over(
        layout: FlashLayout,
        collector: Collector,
        routes: Vec<u32>,
        region: Region,
    ) -> io::Result<Self> {
        let places = layout.units as usize * layout.unit_pages as usize;
        let mut flash = Self {
            layout,
            collector,
            map: PageMap::over(region, layout.logical_pages, places)?,
            units_offset: layout.offsets()[0],
            units: Vec::new(),
            free: VecDeque::new(),
            victims: Victims::default(),
            open: vec![None; routes.len()],
            routes,
            cache: VecDeque::new(),
            pool: layout.units,
            closed: 0,
            live: 0,
            cached: 0,
            open_filled: 0,
            open_valid: 0,
            clock: 0,
        };
        flash.load_units();
        let mut at = 0;
        while let Some(pages) = flash.map.next_stored(at) {
            at = pages.end;
            pages.for_each(|page| flash.load_page(page));
        }
        (0..flash.units.len()).for_each(|number| flash.offer(number));
        flash.map.region.settle()?;
        Ok(flash)
    }

    fn load_units(&mut self) {
        let table = self.map.region.bytes()[self.units_offset..].chunks_exact(size_of::<Unit>());
        let stored = table.filter_map(|bytes| Unit::read_from_bytes(bytes).ok());
        for (number, mut unit) in
            (0..self.layout.units).zip(stored.take_while(|unit| *unit != Unit::default()))
        {
            unit.filled = unit.filled.min(self.layout.unit_pages);
            match (unit.state, self.open.get_mut(unit.point as usize)) {
                (FREE, _) => {
                    unit.filled = 0;
                    self.free.push_back(number);
                }
                (OPEN, Some(open @ None)) if unit.filled < self.layout.unit_pages => {
                    *open = Some(number);
                    self.open_filled += u64::from(unit.filled);
                }
                (IN_CACHE, _) if self.cache.len() < self.layout.cache_units as usize => {
                    self.cache.push_back(number);
                }
                _ => {
                    unit.state = CLOSED;
                    self.closed += 1;
                }
            }
            self.clock = self.clock.max(unit.closed_at.min(u64::MAX / 2));
            self.units.push((unit, 0));
        }
        self.cache.make_contiguous().sort_by_key(|number| self.units[*number as usize].0.closed_at);
    }

    fn load_page(&mut self, page: u32) {
        let size = self.layout.unit_pages;
        let is_written = |place: u32| {
            let unit = self.units.get((place / size) as usize);
            unit.is_some_and(|(unit, _)| place % size < unit.filled)
        };
        if let Some(place) = self.map.take_up(page, is_written) {
            self.occupy(place / size, 1);
        }
    }

    /// Sets how many units there are beyond the open ones. They must exceed the live data.
    pub fn set_pool(&mut self, units: u32) {
        self.pool = units;
    }

    /// Closes every open unit, and starts again with other write points.
    pub fn set_routes(&mut self, routes: Vec<u32>) {
        for point in (0..).take(self.open.len()) {
            self.close(point);
        }
        (self.open, self.routes) = (vec![None; routes.len()], routes);
    }

    pub fn live_pages(&self) -> u64 {
        self.live
    }

    /// How many pages of the SLC cache have been written, and not yet erased.
    pub fn cache_pages_used(&self) -> u64 {
        let room = self.cache.back().map_or(0, |last| self.room_in(*last));
        self.cache.len() as u64 * u64::from(self.layout.unit_pages) - u64::from(room)
    }

    /// The pool's pages that are erased, and so need no collection; and all that hold no live data.
    fn erased_and_spare(&self) -> (u64, u64) {
        let size = u64::from(self.layout.unit_pages);
        let pool = u64::from(self.pool) * size;
        let erased = pool.saturating_sub(u64::from(self.closed) * size + self.open_filled);
        (erased, pool.saturating_sub(self.live - self.cached).max(1))
    }

    /// How much of the room that holds no live data is erased.
    pub fn erased_share(&self) -> f64 {
        let (erased, spare) = self.erased_and_spare();
        erased as f64 / spare as f64
    }

    pub fn percent_free(&self) -> u8 {
        let (erased, spare) = self.erased_and_spare();
        (erased * 100 / spare).try_into().unwrap_or(0)
    }

    pub fn wear(&self) -> Wear {
        let erases = || self.units.iter().map(|(unit, _)| unit.erases);
        Wear {
            units: self.units.len(),
            least: erases().min().unwrap_or(0),
            most: erases().max().unwrap_or(0),
            total: erases().map(u64::from).sum(),
        }
    }

    /// How many more pages fit in a write point's unit.
    #[inline]
    pub fn room(&self, point: u32) -> u32 {
        self.open[point as usize].map_or(self.layout.unit_pages, |open| self.room_in(open))
    }

    #[inline]
    fn room_in(&self, number: u32) -> u32 {
        self.layout.unit_pages - self.units[number as usize].0.filled
    }

    /// Where a logical page is, counting pages from the start of the first unit.
    #[inline]
    pub fn locate(&self, page: u32) -> Option<u32> {
        self.map.locate(page)
    }

    #[inline]
    pub fn is_in_cache(&self, place: u32) -> bool {
        !self.cache.is_empty()
            && self.units[(place / self.layout.unit_pages) as usize].0.state == IN_CACHE
    }

    /// Starts fetching a page's entry from memory. The page need not exist.
    #[inline]
    pub fn prefetch(&self, page: u32) {
        self.map.prefetch(page);
    }

    /// Appends the first of some pages, and as many more as go before the unit is full or collection
    /// may be needed. Returns their places. Call [`Self::collect`] afterwards.
    #[inline]
    pub fn write(&mut self, point: u32, pages: Range<u32>) -> Result<Range<u32>, DiskFault> {
        self.map.reserve(&pages)?;
        let (number, count) = (self.open_unit(point)?, pages.end - pages.start);
        if count == 1 {
            // This copy of the work is compiled without its loops.
            return Ok(self.write_to(number, pages.start..pages.start + 1));
        }
        let headroom = self.headroom().try_into().unwrap_or(u32::MAX);
        let count = count.min(headroom).clamp(1, self.room_in(number));
        Ok(self.write_to(number, pages.start..pages.start + count))
    }

    /// As [`Self::write`], in the SLC cache. None if that is full.
    pub fn write_to_cache(&mut self, pages: Range<u32>) -> Result<Option<Range<u32>>, DiskFault> {
        self.map.reserve(&pages)?;
        let number = match self.cache.back() {
            Some(&last) if self.room_in(last) > 0 => last,
            _ if self.cache.len() >= self.layout.cache_units as usize => return Ok(None),
            _ => {
                let number = self.take_unit(IN_CACHE, 0)?;
                self.cache.push_back(number);
                number
            }
        };
        let count = self.room_in(number).min(pages.end - pages.start);
        Ok(Some(self.write_to(number, pages.start..pages.start + count)))
    }

    #[inline(always)]
    fn write_to(&mut self, number: u32, pages: Range<u32>) -> Range<u32> {
        let count = pages.end - pages.start;
        self.invalidate(pages.clone());
        let first = self.append(number, count);
        self.map.set(pages, first);
        first..first + count
    }

    /// Frees the pages, wherever they are.
    pub fn trim(&mut self, pages: Range<u32>) {
        for stretch in pages.start / STRETCH..pages.end.div_ceil(STRETCH) {
            let first = stretch * STRETCH;
            let part = pages.start.max(first)..pages.end.min(first.saturating_add(STRETCH));
            if self.map.is_in_use(stretch) && !part.is_empty() {
                self.invalidate(part.clone());
                self.map.clear(part);
            }
        }
    }

    #[inline(always)]
    fn invalidate(&mut self, mut pages: Range<u32>) {
        while !pages.is_empty() {
            let (unit, count) = self.map.vacate(pages.clone(), self.layout.unit_pages);
            if let Some(number) = unit {
                self.vacate(number, count);
            }
            pages.start += count;
        }
    }

    /// Takes a unit's next places for valid pages, and returns the first. A full unit is closed.
    #[inline(always)]
    fn append(&mut self, number: u32, count: u32) -> u32 {
        self.occupy(number, count);
        self.clock += u64::from(count);
        let (unit, _) = &mut self.units[number as usize];
        let first = number * self.layout.unit_pages + unit.filled;
        unit.filled += count;
        if unit.state == IN_CACHE {
            unit.closed_at = self.clock;
        } else {
            self.open_filled += u64::from(count);
            if let (point, true) = (unit.point, unit.filled == self.layout.unit_pages) {
                self.close(point);
            }
        }
        self.persist(number);
        first
    }

    #[inline]
    fn occupy(&mut self, number: u32, count: u32) {
        let (unit, valid) = &mut self.units[number as usize];
        (*valid, self.live) = (*valid + count, self.live + u64::from(count));
        match unit.state {
            OPEN => self.open_valid += u64::from(count),
            IN_CACHE => self.cached += u64::from(count),
            _ => {}
        }
    }

    #[inline(always)]
    fn vacate(&mut self, number: u32, count: u32) {
        let (unit, valid) = &mut self.units[number as usize];
        (*valid, self.live) = (*valid - count, self.live - u64::from(count));
        match unit.state {
            OPEN => self.open_valid -= u64::from(count),
            IN_CACHE => self.cached -= u64::from(count),
            _ => self.offer(number as usize),
        }
    }

    #[inline]
    fn offer(&mut self, number: usize) {
        if let Some(candidate) = candidate(&self.units, number) {
            self.victims.offer(number, candidate);
        }
    }

    #[inline]
    fn persist(&mut self, number: u32) {
        let at = self.units_offset + number as usize * size_of::<Unit>();
        let bytes = self.units[number as usize].0.as_bytes();
        self.map.region.bytes_mut()[at..][..bytes.len()].copy_from_slice(bytes);
    }

    /// A write point's unit, which is opened if it has none.
    #[inline]
    fn open_unit(&mut self, point: u32) -> Result<u32, DiskFault> {
        if let Some(number) = self.open[point as usize] {
            return Ok(number);
        }
        let number = self.take_unit(OPEN, point)?;
        Ok(*self.open[point as usize].insert(number))
    }

    /// There is always one, unless the disk has spoilt the map or memory has run out.
    #[cold]
    fn take_unit(&mut self, state: u32, point: u32) -> Result<u32, DiskFault> {
        let unused = u32::try_from(self.units.len()).ok().filter(|next| *next < self.layout.units);
        let number = self.free.pop_front().or(unused).ok_or(DiskFault)?;
        if Some(number) == unused {
            reserve_memory(self.layout.unit_pages as usize * 4 + size_of::<(Unit, u32)>())?;
            self.units.push(Default::default());
        }
        let (unit, _) = &mut self.units[number as usize];
        (unit.state, unit.point) = (state, point);
        Ok(number)
    }

    /// Ends a write point's unit, however full, and returns whether it had been written at all.
    /// Call [`Self::collect`] afterwards.
    pub fn close(&mut self, point: u32) -> bool {
        let Some(number) = self.open[point as usize].take() else { return false };
        let (unit, valid) = &mut self.units[number as usize];
        (unit.state, unit.closed_at) = (CLOSED, self.clock);
        self.open_filled -= u64::from(unit.filled);
        self.open_valid -= u64::from(*valid);
        self.closed += 1;
        self.persist(number);
        self.offer(number as usize);
        true
    }

    /// Says whether the changes since the last call all reached the image.
    #[inline]
    pub fn settle(&mut self) -> Result<(), DiskFault> {
        self.map.region.settle()
    }
}

#[inline]
fn candidate(units: &[(Unit, u32)], number: usize) -> Option<Candidate> {
    let (unit, valid) = units.get(number)?;
    (unit.state == CLOSED).then_some(Candidate { valid: *valid, closed_at: unit.closed_at })
}
