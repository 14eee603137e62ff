//! The map from logical pages to places, and the reverse map.
//!
//! A place is valid if its page's entry names it. So an overwrite changes only that entry, and
//! collection finds out which places of a unit are still valid.
//!
//! A map in files is *checked*, because a file can be damaged and a failing disk loses stores. An
//! entry there counts only if the reverse map agrees, and that forgets each place as it is vacated.

use std::io;
use std::ops::Range;

use zerocopy::FromBytes;
use zerocopy::little_endian::U32;

use crate::prefetch::prefetch;
use crate::region::{HUGE_PAGE, Region};
use crate::{DiskFault, reserve_pages};

/// The logical pages whose entries share a page of memory.
pub const STRETCH: u32 = 1024;
const STRETCH_BYTES: usize = STRETCH as usize * size_of::<U32>();

/// Each entry is one more than its number, so that untouched memory holds none.
#[inline]
fn entries(region: &Region, count: usize) -> &[U32] {
    <[U32]>::ref_from_bytes(&region.bytes()[..count * 4]).unwrap_or_default()
}

#[inline]
fn entries_mut(region: &mut Region, count: usize) -> &mut [U32] {
    <[U32]>::mut_from_bytes(&mut region.bytes_mut()[..count * 4]).unwrap_or_default()
}

#[inline]
fn span(numbers: &Range<u32>) -> Range<usize> {
    numbers.start as usize..numbers.end as usize
}

#[inline]
fn count_up(entries: &mut [U32], first: u32) {
    entries.iter_mut().zip(first + 1..).for_each(|(entry, value)| entry.set(value));
}

pub struct PageMap {
    /// The map is at its start.
    pub region: Region,
    reverse: Region,
    pages: usize,
    places: usize,
    /// Which stretches may have entries. Reading any other could give room to a hole.
    in_use: Vec<bool>,
    is_checked: bool,
}

impl PageMap {
    /// No entry of the region counts until [`Self::take_up`] has been called for it.
    pub fn over(region: Region, pages: u32, places: usize) -> io::Result<Self> {
        Ok(Self {
            is_checked: !region.is_in_memory(),
            region,
            reverse: Region::anonymous(places * 4)?,
            pages: pages as usize,
            places,
            in_use: vec![false; pages.div_ceil(STRETCH) as usize],
        })
    }

    #[inline]
    fn forward(&self) -> &[U32] {
        entries(&self.region, self.pages)
    }

    #[inline]
    fn owner(&self, place: u32) -> Option<u32> {
        entries(&self.reverse, self.places).get(place as usize)?.get().checked_sub(1)
    }

    /// The first pages from this one on whose entries have room in the files.
    pub fn next_stored(&self, page: u32) -> Option<Range<u32>> {
        let bytes = self.region.next_extent(page as usize * 4)?;
        let number = |byte: usize| u32::try_from((byte / 4).min(self.pages)).ok();
        Some(number(bytes.start)?..number(bytes.end)?).filter(|pages| !pages.is_empty())
    }

    /// Accepts a stored entry if its place is written and no other page has it. Returns the place.
    pub fn take_up(&mut self, page: u32, is_written: impl Fn(u32) -> bool) -> Option<u32> {
        let place = self.forward()[page as usize].get().checked_sub(1);
        let place = place.filter(|place| is_written(*place) && self.owner(*place).is_none())?;
        entries_mut(&mut self.reverse, self.places)[place as usize].set(page + 1);
        self.in_use[(page / STRETCH) as usize] = true;
        Some(place)
    }

    #[inline]
    pub fn is_in_use(&self, stretch: u32) -> bool {
        self.in_use.get(stretch as usize) == Some(&true)
    }

    #[inline(always)]
    pub fn locate(&self, page: u32) -> Option<u32> {
        let entry = self.forward().get(page as usize).filter(|_| self.is_in_use(page / STRETCH))?;
        let place = entry.get().checked_sub(1)?;
        (!self.is_checked || self.owner(place) == Some(page)).then_some(place)
    }

    #[inline]
    pub fn prefetch(&self, page: u32) {
        prefetch(self.region.bytes().get(page as usize * 4..page as usize * 4 + 1).unwrap_or(&[]));
    }

    /// Makes sure that the machine has memory for the entries of some pages.
    #[inline]
    pub fn reserve(&mut self, pages: &Range<u32>) -> Result<(), DiskFault> {
        for stretch in pages.start / STRETCH..pages.end.div_ceil(STRETCH) {
            if !self.is_in_use(stretch) {
                self.begin_stretch(stretch as usize)?;
            }
        }
        Ok(())
    }

    /// Each 2 MiB of the map moves to a huge page once half of it is in use.
    #[cold]
    fn begin_stretch(&mut self, stretch: usize) -> Result<(), DiskFault> {
        const TOGETHER: usize = HUGE_PAGE / STRETCH_BYTES;
        if self.region.takes_memory() {
            reserve_pages(2 * STRETCH_BYTES)?;
        }
        self.in_use[stretch] = true;
        let neighbours = self.in_use[stretch - stretch % TOGETHER..].iter().take(TOGETHER);
        if neighbours.filter(|used| **used).count() == TOGETHER / 2 {
            self.region.promote(stretch / TOGETHER);
        }
        Ok(())
    }

    /// Gives up the places of the first few of some pages, which are all in one unit or all have no
    /// place. Returns that unit, and how many they are. The caller then sets or clears the entries.
    #[inline(always)]
    pub fn vacate(&mut self, pages: Range<u32>, unit_pages: u32) -> (Option<u32>, u32) {
        let place = self.locate(pages.start);
        let unit = place.map(|place| place / unit_pages);
        if self.is_checked {
            place.into_iter().for_each(|place| self.forget(place));
            return (unit, 1);
        }
        let alike = unit.map_or(0..1, |unit| unit * unit_pages + 1..(unit + 1) * unit_pages + 1);
        let others = &self.forward()[span(&pages)][1..];
        let more = others.iter().take_while(|entry| alike.contains(&entry.get()));
        (unit, more.fold(1, |count, _| count + 1))
    }

    #[inline]
    fn forget(&mut self, place: u32) {
        entries_mut(&mut self.reverse, self.places)[place as usize].set(0);
    }

    /// Puts vacated pages at the places from `first` on.
    #[inline(always)]
    pub fn set(&mut self, pages: Range<u32>, first: u32) {
        let owners = &mut entries_mut(&mut self.reverse, self.places)[first as usize..];
        count_up(&mut owners[..pages.len()], pages.start);
        count_up(&mut entries_mut(&mut self.region, self.pages)[span(&pages)], first);
    }

    /// Clears the entries of vacated pages, which are in one stretch.
    pub fn clear(&mut self, pages: Range<u32>) {
        let entries = &mut entries_mut(&mut self.region, self.pages)[span(&pages)];
        entries.iter_mut().filter(|entry| entry.get() != 0).for_each(|entry| entry.set(0));
        if pages.len() == STRETCH as usize {
            self.in_use[(pages.start / STRETCH) as usize] = false;
        }
    }

    /// Lists which of some written places are valid, and their pages. Returns how many are.
    pub fn list_valid(&self, places: Range<u32>, pages: &mut [u32], valid: &mut [u32]) -> usize {
        let (forward, owners) =
            (self.forward(), &entries(&self.reverse, self.places)[span(&places)]);
        // No branch or address in this loop depends on the map, so many entries are fetched at once.
        for ((owner, page), entry) in owners.iter().zip(&mut *pages).zip(&mut *valid) {
            *page = owner.get().wrapping_sub(1);
            *entry = forward.get(*page as usize).map_or(0, |entry| entry.get());
        }
        let mut count = 0;
        for (nth, place) in places.enumerate() {
            let is_valid = valid[nth] == place + 1;
            (pages[count], valid[count]) = (pages[nth], place);
            count += usize::from(is_valid);
        }
        count
    }

    /// Moves pages from their places to those from `first` on.
    pub fn relocate(&mut self, pages: &[u32], from: &[u32], first: u32) {
        if self.is_checked {
            from.iter().for_each(|place| self.forget(*place));
        }
        let owners = &mut entries_mut(&mut self.reverse, self.places)[first as usize..];
        owners.iter_mut().zip(pages).for_each(|(owner, page)| owner.set(page + 1));
        let forward = entries_mut(&mut self.region, self.pages);
        pages.iter().zip(first + 1..).for_each(|(page, entry)| forward[*page as usize].set(entry));
    }

    /// Forgets places whose pages the map has lost.
    pub fn abandon(&mut self, places: Range<u32>) {
        entries_mut(&mut self.reverse, self.places)[span(&places)].fill(U32::ZERO);
    }
}
