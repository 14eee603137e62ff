//! When dies and channels can do what is asked of them. Times are in nanoseconds.
//!
//! A *row* is a flash page in each plane of a die, and one operation can read or program all of it.
//! Rows are striped over the dies in order of place, and the dies over the channels.

mod channel;
mod die;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use serde::Serialize;

use self::channel::Channel;
use self::die::{Die, Operation};
use super::PAGE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NandSettings {
    pub channels: usize,
    /// The number of dies on each channel.
    pub dies: usize,
    /// The number of planes in each die.
    pub planes: u64,
    /// The bytes in a flash page, which are [`PAGE`] times a power of two.
    pub page_size: u64,
    /// What one erase clears in each plane.
    pub block_size: u64,
    pub page_read: u64,
    pub page_program: u64,
    pub slc_read: u64,
    pub slc_program: u64,
    pub erase: u64,
    /// How long it takes to suspend a program, if a read can do that.
    pub program_suspend: Option<u64>,
    pub erase_suspend: Option<u64>,
    /// Whether a host's read goes ahead of the operations that have not begun.
    pub reads_first: bool,
    /// Whether a die can work while its channel carries the data of another operation.
    pub cache_register: bool,
    /// The time that [`PAGE`] bytes take on a channel.
    pub transfer: u64,
    pub write_buffer: u64,
}

/// How the cells of a page are used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cells {
    /// Each holds as many bits as it can.
    Native,
    /// Each holds one bit, in the SLC cache.
    Slc,
}

/// How many operations the dies have been given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Operations {
    pub reads: u64,
    pub programs: u64,
    pub erases: u64,
    /// Those of the three kinds above that used more than one plane.
    pub multi_plane: u64,
    pub suspensions: u64,
}

/// A place counts pages of [`PAGE`] bytes. `now` never goes back.
pub struct Nand {
    settings: NandSettings,
    /// The logarithm of the places in a flash page.
    page_bits: u32,
    row_places: u64,
    /// How many rows the write buffer holds.
    buffer_rows: usize,
    dies: Vec<Die>,
    channels: Vec<Channel>,
    /// When each row in the write buffer will have been programmed.
    buffered: BinaryHeap<Reverse<u64>>,
    /// When the last write found room in the buffer.
    admitted: u64,
    /// The written places of the last write's row, if it left that unfinished.
    unfinished: Option<(Range<u64>, Cells)>,
    drained: u64,
    /// The row that collection last read.
    sensed: Option<u64>,
    next_to_erase: usize,
    /// How many bytes have been given places by [`Self::take_places`].
    logged: u64,
    operations: Operations,
}

impl Nand {
    pub fn new(settings: NandSettings) -> Self {
        let row_bytes = settings.page_size * settings.planes;
        Self {
            settings,
            page_bits: (settings.page_size / PAGE).ilog2(),
            row_places: row_bytes / PAGE,
            buffer_rows: crate::index(settings.write_buffer / row_bytes),
            dies: vec![Die::default(); settings.channels * settings.dies],
            channels: vec![Channel::default(); settings.channels],
            buffered: BinaryHeap::new(),
            admitted: 0,
            unfinished: None,
            drained: 0,
            sensed: None,
            next_to_erase: 0,
            logged: 0,
            operations: Operations::default(),
        }
    }

    /// Forgets the work that is queued.
    pub fn drain(&mut self) {
        *self = Self { operations: self.operations(), ..Self::new(self.settings) };
    }

    #[inline]
    pub fn has_buffer(&self) -> bool {
        self.buffer_rows > 0
    }

    pub fn operations(&self) -> Operations {
        let since_draining: u64 = self.dies.iter().map(|die| die.suspensions).sum();
        Operations { suspensions: self.operations.suspensions + since_draining, ..self.operations }
    }

    /// When the last die has nothing more to do.
    pub fn idle_at(&self) -> u64 {
        self.dies.iter().map(|die| die.idle_at).max().unwrap_or(0)
    }

    /// Takes the next bytes of an endless log, for a write that no map places.
    pub fn take_places(&mut self, bytes: u64) -> Range<u64> {
        self.logged += bytes;
        self.logged - bytes..self.logged
    }

    /// The number of the row that holds a place, and all of its places.
    #[inline]
    fn row_of(&self, place: u64) -> (u64, Range<u64>) {
        let row = place / self.row_places;
        (row, row * self.row_places..(row + 1) * self.row_places)
    }

    /// The numbers of a row's die and channel.
    #[inline]
    fn path_to(&self, row: u64) -> (usize, usize) {
        let die = crate::index(row) % self.dies.len();
        (die, die % self.channels.len())
    }

    #[inline]
    fn read_time(&self, cells: Cells) -> u64 {
        if cells == Cells::Slc { self.settings.slc_read } else { self.settings.page_read }
    }

    /// Counts a read of a row, which takes in these two places.
    #[inline]
    fn count_read(&mut self, first: u64, last: u64) {
        self.operations.reads += 1;
        self.operations.multi_plane += u64::from((first ^ last) >> self.page_bits != 0);
    }

    /// Reads places for the host, and returns when they have arrived. Neighbours in one row are
    /// read together.
    pub fn read(&mut self, now: u64, places: impl Iterator<Item = (u64, Cells)>) -> u64 {
        let (mut places, mut done) = (places.peekable(), now);
        while let Some((first, cells)) = places.next() {
            let (row, together) = self.row_of(first);
            let others = std::iter::from_fn(|| places.next_if(|(next, _)| together.contains(next)));
            let (count, last) = others.fold((1, first), |(count, _), (next, _)| (count + 1, next));
            let ((die, channel), duration) = (self.path_to(row), self.read_time(cells));
            self.count_read(first, last);
            let sensed = match self.settings.reads_first {
                true => self.dies[die].read_first(now, duration, &self.settings),
                false => self.dies[die].queue(now, now, Operation::Read, duration),
            };
            let arrived = self.channels[channel].book(now, sensed, count * self.settings.transfer);
            match (self.settings.cache_register, self.settings.reads_first) {
                (true, _) => {}
                (false, true) => self.dies[die].prolong_first(arrived - sensed),
                (false, false) => self.dies[die].prolong_last(arrived - sensed),
            }
            done = done.max(arrived);
        }
        done
    }

    /// Programs the flash pages that some places of one row touch.
    #[inline]
    fn program(&mut self, now: u64, ready: u64, places: Range<u64>, cells: Cells) -> u64 {
        let NandSettings { page_program, slc_program, transfer, .. } = self.settings;
        let pages = ((places.end - 1) >> self.page_bits) - (places.start >> self.page_bits) + 1;
        self.operations.programs += 1;
        self.operations.multi_plane += u64::from(pages > 1);
        let (die, channel) = self.path_to(places.start / self.row_places);
        let (die, transfer) = (&mut self.dies[die], (pages << self.page_bits) * transfer);
        let overlap = if self.settings.cache_register { transfer } else { 0 };
        let wanted = ready.max(die.idle_at.saturating_sub(overlap));
        let loaded = self.channels[channel].book(now, wanted, transfer);
        let duration = if cells == Cells::Slc { slc_program } else { page_program };
        die.queue(now, loaded, Operation::Program, duration)
    }

    /// Takes a host's write, and returns when the buffer has room for it.
    ///
    /// A row is programmed once its last place is written.
    #[inline]
    pub fn write(&mut self, now: u64, places: Range<u64>, cells: Cells) -> u64 {
        self.admitted = self.admitted.max(now);
        let (_, mut row) = self.row_of(places.start);
        while row.end <= places.end {
            if self.buffered.len() >= self.buffer_rows {
                self.admitted = self.buffered.pop().map_or(0, |end| end.0).max(self.admitted);
            }
            let end = self.program(now, self.admitted, row.clone(), cells);
            self.drained = self.drained.max(end);
            self.buffered.push(Reverse(end));
            row = row.end..row.end + self.row_places;
        }
        self.unfinished = (row.start < places.end).then_some((row.start..places.end, cells));
        self.admitted
    }

    /// Takes a write that bypasses the buffer, and returns when it is programmed. `last` says
    /// that no more of the command follows, so that a row is programmed however full.
    pub fn write_through(
        &mut self,
        now: u64,
        mut places: Range<u64>,
        cells: Cells,
        last: bool,
    ) -> u64 {
        let mut done = now;
        while !places.is_empty() {
            let end = self.row_of(places.start).1.end;
            if last || end <= places.end {
                done = done.max(self.program(now, now, places.start..end.min(places.end), cells));
            }
            places.start = end;
        }
        done
    }

    /// Returns when all that is in the buffer has been programmed.
    pub fn flush(&mut self, now: u64) -> u64 {
        if let Some((places, cells)) = self.unfinished.take() {
            self.drained =
                self.program(now, self.admitted.max(now), places, cells).max(self.drained);
        }
        self.drained.max(now)
    }

    /// Queues the move of some places, which are in rising order, to those from `to` on.
    pub fn relocate(&mut self, now: u64, mut from: &[u32], cells: Cells, mut to: u64) {
        let (duration, (_, mut filling)) = (self.read_time(cells), self.row_of(to));
        while let Some(first) = from.first().copied().map(u64::from) {
            let (row, together) = self.row_of(first);
            let count = from.iter().take_while(|place| u64::from(**place) < together.end).count();
            let (die, channel) = self.path_to(row);
            let sensed = if self.sensed.replace(row) == Some(row) {
                self.dies[die].idle_at.max(now)
            } else {
                self.count_read(first, from[count - 1].into());
                self.dies[die].queue(now, now, Operation::Read, duration)
            };
            let transfer = count as u64 * self.settings.transfer;
            let arrived = self.channels[channel].book(now, sensed, transfer);
            if !self.settings.cache_register {
                self.dies[die].prolong_last(arrived - sensed);
            }
            (from, to) = (&from[count..], to + count as u64);
            if filling.end <= to {
                self.program(now, now, filling.clone(), Cells::Native);
                filling = filling.end..filling.end + self.row_places;
            }
        }
    }

    /// Queues the erasing of so many bytes' blocks, on the dies in turn, and returns its end.
    pub fn erase(&mut self, now: u64, bytes: u64) -> u64 {
        self.sensed = None;
        let NandSettings { block_size, planes, erase, .. } = self.settings;
        let blocks = bytes.div_ceil(block_size);
        let (erases, dies) = (blocks.div_ceil(planes), self.dies.len() as u64);
        self.operations.erases += erases;
        if planes > 1 {
            self.operations.multi_plane += erases - u64::from(blocks % planes == 1);
        }
        let ends = (0..erases.min(dies)).map(|nth| {
            self.next_to_erase = (self.next_to_erase + 1) % self.dies.len();
            let duration = (erases - nth).div_ceil(dies).saturating_mul(erase);
            self.dies[self.next_to_erase].queue(now, now, Operation::Erases, duration)
        });
        ends.max().unwrap_or(now)
    }
}
