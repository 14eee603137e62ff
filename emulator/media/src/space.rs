//! Which of some numbered things are taken. The lowest free ones go first, so that a sparse store
//! touches no more pages than its fullest moment needed.

use std::io;
use std::ops::Range;

use crate::bitmap::Bitmap;
use crate::index;
use crate::region::Region;

pub struct Space {
    region: Region,
    taken: Bitmap,
    size: u64,
    /// Nothing below this is free.
    floor: u64,
}

impl Space {
    pub fn new(size: u64) -> io::Result<Self> {
        let region = Region::anonymous(Bitmap::bytes_for(size))?;
        Ok(Self { taken: Bitmap::open(&region, 0, size), region, size, floor: 0 })
    }

    #[inline]
    pub fn find(&self, within: Range<u64>, taken: bool) -> Option<u64> {
        self.taken.find(&self.region, within, taken)
    }

    pub fn next_taken(&self, from: u64) -> Option<u64> {
        self.find(from..self.size, true)
    }

    /// The first run of taken things at or after `from`.
    pub fn next_run(&self, from: u64) -> Option<Range<u64>> {
        let start = self.next_taken(from)?;
        Some(start..self.find(start..self.size, false).unwrap_or(self.size))
    }

    pub fn lowest_free(&mut self) -> Option<u64> {
        self.floor = self.find(self.floor..self.size, false)?;
        Some(self.floor)
    }

    /// Lists the lowest `count` free things as runs, or as many as there are, without taking them.
    pub fn choose(&mut self, mut count: u64, runs: &mut Vec<Range<u64>>) {
        runs.clear();
        let mut next = self.lowest_free();
        while let Some(start) = next.filter(|_| count > 0) {
            let limit = self.size.min(start + count);
            let end = self.find(start..limit, true).unwrap_or(limit);
            runs.push(start..end);
            count -= end - start;
            next = if count > 0 { self.find(end..self.size, false) } else { None };
        }
    }

    /// Some free things, with the rest of the groups at their ends where that is free too.
    pub fn free_around(&self, run: &Range<u64>, group: u64) -> Range<u64> {
        let (start, end) =
            (run.start / group * group, run.end.next_multiple_of(group).min(self.size));
        let start = if self.find(start..run.start, true).is_none() { start } else { run.start };
        start..if self.find(run.end..end, true).is_none() { end } else { run.end }
    }

    pub fn claim(&mut self, run: Range<u64>) {
        self.taken.fill(&mut self.region, run, true);
    }

    /// Claims a run, and tells `full` of each page of things whose last it is, if none is left free.
    pub fn claim_noting_pages(&mut self, run: Range<u64>, page: u64, mut full: impl FnMut(usize)) {
        self.claim(run.clone());
        for number in run.start / page..run.end / page {
            if self.find(number * page..(number + 1) * page, false).is_none() {
                full(index(number));
            }
        }
    }

    /// Claims every run, or none if any part of one is taken.
    pub fn claim_all(&mut self, runs: &[Range<u64>]) -> bool {
        for (nth, run) in runs.iter().enumerate() {
            if self.find(run.clone(), true).is_some() {
                runs[..nth].iter().for_each(|run| self.release(run.clone()));
                return false;
            }
            self.claim(run.clone());
        }
        true
    }

    pub fn release(&mut self, run: Range<u64>) {
        self.floor = self.floor.min(run.start);
        self.taken.fill(&mut self.region, run, false);
    }
}
