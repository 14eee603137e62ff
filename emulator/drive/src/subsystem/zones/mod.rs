//! The state of every zone, and the resources that they hold (ZNS §2.1.1.3, §2.1.1.4).
//!
//! A zone is 8 bytes. Each change goes first to the store's annex, in one store to memory, so a
//! killed emulator leaves every zone as it was before or after a command.

pub mod actions;
pub mod changes;
pub mod rules;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::ops::Range;

use bitfield_struct::bitfield;
use nvmelab_config::{NamespaceConfig, Size, Zoning};
use nvmelab_media::{BlockStore, DiskFault, Geometry, Mark};
use nvmelab_spec::zoned::Attributes;

use crate::numbers::index;
use crate::subsystem::power::recording::{Event, Tape};

/// The numbers are those of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty = 0,
    ImplicitlyOpened = 1,
    ExplicitlyOpened = 2,
    Closed = 3,
    Full = 4,
    ReadOnly = 5,
    Offline = 6,
}

impl State {
    const fn into_bits(self) -> u8 {
        self as u8
    }

    const fn from_bits(bits: u8) -> Self {
        match bits {
            0 => Self::Empty,
            1 => Self::ImplicitlyOpened,
            2 => Self::ExplicitlyOpened,
            3 => Self::Closed,
            4 => Self::Full,
            5 => Self::ReadOnly,
            _ => Self::Offline,
        }
    }

    pub fn is_open(self) -> bool {
        matches!(self, Self::ImplicitlyOpened | Self::ExplicitlyOpened)
    }

    pub fn is_active(self) -> bool {
        self.is_open() || self == Self::Closed
    }
}

#[bitfield(u64)]
#[derive(PartialEq, Eq)]
pub struct Zone {
    /// The write pointer, in blocks from the zone's start.
    #[bits(48)]
    pub written: u64,
    #[bits(8)]
    pub attributes: Attributes,
    #[bits(8)]
    pub state: State,
}

impl Zone {
    pub fn has_zrwa(self) -> bool {
        self.attributes().zrwa()
    }

    /// In a state that is not active, which ends its hold on a ZRWA.
    pub fn retired(self, state: State) -> Self {
        self.with_state(state).with_attributes(self.attributes().with_zrwa(false))
    }

    /// As a shutdown or a loss of power leaves it.
    pub(super) fn at_rest(self) -> Self {
        let blank = self.written() == 0 && !self.attributes().extension() && !self.has_zrwa();
        match self.state().is_active() {
            true if blank => Self::new(),
            true => self.with_state(State::Closed),
            false => self,
        }
    }
}

pub struct Zones {
    pub zoning: Zoning,
    /// A zone's size, its capacity and the sizes of a ZRWA are all in blocks.
    pub size: u64,
    pub capacity: u64,
    pub zrwa_size: u64,
    pub zrwa_granularity: u64,
    table: Vec<u64>,
    pub open: u32,
    pub active: u32,
    pub zrwas: u32,
    pub offline: u32,
    /// How many zones are in each state, by its number.
    pub in_state: [u64; 7],
    /// How many times a zone has become Empty.
    pub emptied: u64,
    /// The implicitly opened zones, oldest first. Kept only where there is a limit on open zones.
    pub closable: VecDeque<usize>,
    /// How many zones have been wiped since someone last took this.
    pub wiped: u64,
    /// The zones that the Changed Zone List log has.
    pub changed: BTreeSet<usize>,
    /// It is there while the namespace is being recorded.
    pub tape: Option<Tape>,
}

impl Zones {
    /// The table, and then every zone's extension.
    pub fn annex_size(zoning: &Zoning, size: Size) -> usize {
        index(size.0 / zoning.zone_size.0) * (8 + zoning.zone_extension.bytes())
    }

    /// Reads the table, and changes nothing.
    pub fn load(zoning: Zoning, geometry: Geometry, store: &BlockStore) -> io::Result<Self> {
        let blocks = |size: Size| size.0 / geometry.block_size as u64;
        let count = index(geometry.blocks / blocks(zoning.zone_size));
        let mut zones = Self {
            zoning,
            size: blocks(zoning.zone_size),
            capacity: blocks(zoning.zone_capacity),
            zrwa_size: blocks(zoning.zrwa_size),
            zrwa_granularity: blocks(zoning.zrwa_granularity),
            table: vec![0; count],
            open: 0,
            active: 0,
            zrwas: 0,
            offline: 0,
            in_state: [count as u64, 0, 0, 0, 0, 0, 0],
            emptied: 0,
            closable: VecDeque::new(),
            wiped: 0,
            changed: BTreeSet::new(),
            tape: None,
        };
        let mut table = vec![[0; 8]; count];
        store.read_annex(table.as_flattened_mut())?;
        for (number, bytes) in table.into_iter().enumerate() {
            let zone = Zone::from(u64::from_le_bytes(bytes));
            if !zones.is_plausible(zone) {
                let problem = format!("the state of zone {number} cannot be right");
                return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
            }
            if zone != Zone::new() {
                zones.remember(number, zone.at_rest());
            }
        }
        Ok(zones)
    }

    /// Whether this controller could have stored it.
    fn is_plausible(&self, zone: Zone) -> bool {
        match zone.state() {
            state if zone.with_state(state) != zone => false,
            State::Empty => zone == Zone::new(),
            state if state.is_active() => {
                zone.written() < self.capacity && (self.zrwa_size > 0 || !zone.has_zrwa())
            }
            _ => zone.written() <= self.capacity && !zone.has_zrwa(),
        }
    }

    pub fn count(&self) -> usize {
        self.table.len()
    }

    #[inline]
    pub fn get(&self, number: usize) -> Zone {
        self.table[number].into()
    }

    /// The zone that holds a block of the namespace.
    #[inline]
    pub fn number_of(&self, lba: u64) -> usize {
        index(lba / self.size)
    }

    #[inline]
    pub fn start(&self, number: usize) -> u64 {
        number as u64 * self.size
    }

    /// The blocks of a zone that can be written.
    pub fn writable(&self, number: usize) -> Range<u64> {
        self.start(number)..self.start(number) + self.capacity
    }

    /// Where a zone's extension is in the annex.
    pub fn extension(&self, number: usize) -> Range<usize> {
        let (table, size) = (self.count() * 8, self.zoning.zone_extension.bytes());
        table + number * size..table + (number + 1) * size
    }

    /// The one way in which a zone changes. The caller has checked the resources.
    #[inline]
    pub fn set(
        &mut self,
        store: &mut BlockStore,
        number: usize,
        zone: Zone,
    ) -> Result<(), DiskFault> {
        store.write_annex(number * 8, &zone.0.to_le_bytes())?;
        if let Some(Tape { recorder, nsid }) = &self.tape
            && zone.at_rest() != self.get(number).at_rest()
        {
            let (word, state) = (zone.0, format!("{:?}", zone.state()));
            let event = Event::Zone { nsid: *nsid, zone: number, word, state };
            store.with_annex(|annex| recorder.note(event, &annex[self.extension(number)]))?;
        }
        self.remember(number, zone);
        Ok(())
    }

    /// Makes a recorded change again, unless it cannot be one of these zones'.
    pub fn repeat(
        &mut self,
        store: &mut BlockStore,
        number: usize,
        zone: Zone,
        extension: &[u8],
    ) -> Option<()> {
        let is_sound = number < self.count() && self.is_plausible(zone);
        (is_sound && extension.len() == self.extension(number).len()).then_some(())?;
        if zone.attributes().extension() {
            store.write_annex(self.extension(number).start, extension).ok()?;
        }
        match zone.state() {
            state @ (State::Empty | State::Offline) => self.wipe(store, number, state).ok(),
            _ => self.set(store, number, zone).ok(),
        }
    }

    /// Follows the annex, of which some bytes have been put back.
    pub fn reload(
        &mut self,
        store: &mut BlockStore,
        bytes: &Range<usize>,
    ) -> Result<(), DiskFault> {
        for number in bytes.start / 8..self.count().min(bytes.end / 8) {
            let word = store.with_annex(|annex| u64::from_le_bytes(annex.as_chunks().0[number]))?;
            self.remember(number, Zone::from(word).at_rest());
        }
        Ok(())
    }

    #[inline]
    fn remember(&mut self, number: usize, new: Zone) {
        let old = Zone::from(std::mem::replace(&mut self.table[number], new.into()));
        let adjust = |count: &mut u32, holds: fn(Zone) -> bool| {
            *count = *count + u32::from(holds(new)) - u32::from(holds(old));
        };
        adjust(&mut self.open, |zone| zone.state().is_open());
        adjust(&mut self.active, |zone| zone.state().is_active());
        adjust(&mut self.zrwas, Zone::has_zrwa);
        adjust(&mut self.offline, |zone| zone.state() == State::Offline);
        if old.state() == new.state() {
            return;
        }
        self.in_state[old.state() as usize] -= 1;
        self.in_state[new.state() as usize] += 1;
        self.emptied += u64::from(new.state() == State::Empty);
        if self.zoning.max_open > 0 {
            if new.state() == State::ImplicitlyOpened {
                self.closable.push_back(number);
            } else if old.state() == State::ImplicitlyOpened {
                self.closable.retain(|other| *other != number);
            }
        }
    }

    pub fn finish(&mut self, store: &mut BlockStore, number: usize) -> Result<(), DiskFault> {
        self.set(store, number, self.get(number).retired(State::Full).with_written(self.capacity))
    }

    /// Makes a zone Empty or Offline, in which it has no contents.
    pub fn wipe(
        &mut self,
        store: &mut BlockStore,
        number: usize,
        state: State,
    ) -> Result<(), DiskFault> {
        self.set(store, number, Zone::new().with_state(state))?;
        self.wiped += 1;
        store.recycle(self.writable(number))
    }

    /// Gives a new namespace the bad zones of its profile.
    pub fn add_defects(
        &mut self,
        store: &mut BlockStore,
        settings: &NamespaceConfig,
    ) -> Result<(), DiskFault> {
        let lists = [
            (settings.read_only_zones(), State::ReadOnly),
            (settings.offline_zones(), State::Offline),
        ];
        lists.into_iter().try_for_each(|(numbers, state)| {
            let zone = Zone::new().with_state(state);
            numbers.into_iter().try_for_each(|number| self.set(store, number as usize, zone))
        })
    }

    /// An erased namespace has only Empty and Offline zones, and the bad ones are the latter.
    pub fn inherit_defects(&mut self, store: &mut BlockStore, old: &Self) -> Result<(), DiskFault> {
        (0..old.count())
            .filter(|number| matches!(old.get(*number).state(), State::ReadOnly | State::Offline))
            .try_for_each(|number| self.set(store, number, Zone::new().with_state(State::Offline)))
    }

    /// Makes each Empty zone Full, as a sanitize operation does that deallocates nothing (ZNS §4.1.7).
    pub fn fill_empty(&mut self, store: &mut BlockStore) -> Result<(), DiskFault> {
        let full = Zone::new().with_state(State::Full).with_written(self.capacity);
        (0..self.count()).try_for_each(|number| match self.get(number).state() {
            State::Empty => self.set(store, number, full),
            _ => Ok(()),
        })
    }

    /// Closes the open zones, as a shutdown does (ZNS §2.1.1.3). Loading does the same.
    pub fn rest(&mut self) {
        let mut numbers = 0..self.count();
        for _ in 0..self.active {
            if let Some(number) = numbers.find(|number| self.get(*number).state().is_active()) {
                self.remember(number, self.get(number).at_rest());
            }
        }
    }

    /// Drops the blocks that a killed emulator left beyond a write pointer.
    pub fn tidy(&self, store: &mut BlockStore) -> Result<(), DiskFault> {
        let (mut from, end) = (0, self.start(self.count()));
        while let Some(lba) = store.find(from..end, Mark::Written, true) {
            let number = self.number_of(lba);
            let zone = self.get(number);
            from = self.start(number + 1);
            let beyond = self.start(number) + zone.written()..from;
            let keeps = zone.has_zrwa() || zone.state() == State::ReadOnly;
            if !keeps && store.find(beyond.clone(), Mark::Written, true).is_some() {
                store.deallocate(beyond)?;
            }
        }
        Ok(())
    }
}
