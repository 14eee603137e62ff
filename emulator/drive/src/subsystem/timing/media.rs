//! One command's use of the dies, if they take time.

use std::ops::Range;

use nvmelab_media::flash::{Cells, Moves, Nand, PAGE};

pub struct Media<'a> {
    nand: Option<&'a mut Nand>,
    now: u64,
    /// Whether writes must be programmed before they complete.
    write_through: bool,
    /// When all that the command waits for is done.
    pub done: u64,
}

impl<'a> Media<'a> {
    #[inline]
    pub fn new(nand: Option<&'a mut Nand>, now: u64, durable: bool) -> Self {
        let unbuffered = nand.as_ref().is_some_and(|nand| !nand.has_buffer());
        Self { nand, now, write_through: durable || unbuffered, done: now }
    }

    pub fn untimed() -> Self {
        Self::new(None, 0, false)
    }

    pub fn is_timed(&self) -> bool {
        self.nand.is_some()
    }

    #[inline]
    fn wait_for(&mut self, work: impl FnOnce(&mut Nand, u64) -> u64) {
        if let Some(nand) = &mut self.nand {
            self.done = self.done.max(work(nand, self.now));
        }
    }

    pub fn read(&mut self, places: impl Iterator<Item = (u64, Cells)>) {
        self.wait_for(|nand, now| nand.read(now, places));
    }

    /// `last` says that they are the command's last places.
    #[inline]
    pub fn write(&mut self, places: Range<u64>, cells: Cells, last: bool) {
        match self.write_through {
            true => self.wait_for(|nand, now| nand.write_through(now, places, cells, last)),
            false => self.wait_for(|nand, now| nand.write(now, places, cells)),
        }
    }

    /// Writes bytes that no map places. A zone's go to their own address, and others to a log.
    pub fn write_unmapped(&mut self, bytes: &Range<u64>, zoned: bool) {
        let Some(nand) = &mut self.nand else { return };
        let bytes = if zoned { bytes.clone() } else { nand.take_places(bytes.end - bytes.start) };
        // A place goes to the buffer when its last byte is written.
        let end = if self.write_through { bytes.end.div_ceil(PAGE) } else { bytes.end / PAGE };
        if bytes.start / PAGE < end {
            self.write(bytes.start / PAGE..end, Cells::Native, true);
        }
    }

    /// Adds to a place that the last write began, which costs nothing while that is in the buffer.
    pub fn rewrite(&mut self, place: u64, cells: Cells, last: bool) {
        if self.write_through {
            self.write(place..place + 1, cells, last);
        }
    }

    pub fn flush(&mut self) {
        self.wait_for(Nand::flush);
    }

    pub fn erase(&mut self, bytes: u64) {
        self.wait_for(|nand, now| nand.erase(now, bytes));
    }

    pub fn erase_in_background(&mut self, bytes: u64) {
        if let Some(nand) = &mut self.nand {
            nand.erase(self.now, bytes);
        }
    }

    #[inline]
    pub fn relocate(&mut self, moves: Moves<'_>, from: Cells) {
        if let Some(nand) = &mut self.nand {
            nand.relocate(self.now, moves.from, from, moves.to.into());
        }
    }
}
