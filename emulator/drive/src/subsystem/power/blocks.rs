//! What a power cut does to logical blocks (NVM §2.1.4) and to zones.

use std::collections::BTreeMap;
use std::ops::Range;

use nvmelab_media::{DiskFault, Mark, SnapshotPlace};
use rangemap::RangeSet;

use super::recording::{AtRisk, Event, sum};
use super::{Choice, Undone};
use crate::error::Result;
use crate::numbers::overlap;
use crate::subsystem::blocks::BlockNamespace;
use crate::subsystem::blocks::atomicity::Atomicity;
use crate::subsystem::meter::Work;
use crate::subsystem::zones::Zone;

/// What a change does to its blocks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// It gives all of them new data, and does not read the old.
    Data,
    /// It writes them in some other way.
    Fill,
    Deallocation,
}

pub struct BlockChange {
    blocks: Range<u64>,
    /// Where the namespace's queue has what the blocks held before.
    snapshot: SnapshotPlace,
    /// The zone as it was before the change.
    zone: Option<Zone>,
    may_tear: bool,
    /// It has been forced to the media. It stays listed, since it hides older changes.
    kept: bool,
    recorded: Option<AtRisk>,
}

impl BlockChange {
    fn keep(&mut self) {
        (self.kept, self.recorded) = (true, None);
    }

    /// The stretches that are each kept or lost whole.
    fn pieces(&self, atomicity: &Atomicity) -> Vec<Range<u64>> {
        match self.may_tear && !self.kept {
            true => atomicity.split(&self.blocks),
            false => vec![self.blocks.clone()],
        }
    }
}

fn name(blocks: &Range<u64>) -> String {
    format!("blocks {}-{}", blocks.start, blocks.end - 1)
}

impl BlockNamespace {
    /// Makes a change so that a power cut can undo it.
    #[inline]
    pub fn revocably(
        &mut self,
        effect: Effect,
        blocks: &Range<u64>,
        change: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let is_followed = self.cache.size() > 0 || self.cache.tape.is_some();
        let snapshot = is_followed.then(|| self.snapshot(effect, blocks));
        let outcome = change(self);
        match (snapshot, &outcome) {
            (Some(snapshot), Ok(())) => self.remember(effect, blocks, snapshot),
            (Some(Some(place)), Err(_)) => self.replaced.give_back(&mut self.store, blocks, &place),
            _ => {}
        }
        outcome
    }

    /// None if the cache or the host has no room for it.
    fn snapshot(&mut self, effect: Effect, blocks: &Range<u64>) -> Option<SnapshotPlace> {
        self.drop_unused_snapshots();
        let Self { replaced, store, cache, .. } = self;
        // A recording tells equal states by their snapshots, which differ if pages have moved.
        match effect == Effect::Data && cache.tape.is_none() {
            true => replaced.take(store, blocks, cache.size()).ok(),
            false => replaced.push(store, blocks, cache.size()).ok(),
        }
    }

    /// Those are the snapshots of changes that have failed, or have left the cache.
    #[inline]
    fn drop_unused_snapshots(&mut self) {
        let ends = self.cache.ends().map(|ends| ends.map(|change| &change.snapshot));
        self.replaced.retain(&mut self.store, ends);
    }

    fn remember(&mut self, effect: Effect, blocks: &Range<u64>, snapshot: Option<SnapshotPlace>) {
        let work = if effect == Effect::Deallocation { Work::Deallocate } else { Work::Write };
        let has_room = snapshot.is_some() && self.cache.size() > 0;
        let snapshot = snapshot.unwrap_or_default();
        let zone = self.zones.as_ref().map(|zones| zones.get(zones.number_of(blocks.start)));
        let written = if work == Work::Write { self.bytes(blocks) } else { 0 };
        // Part of a write could lie beyond a ZRWA, if the rest had not moved it along.
        let may_tear = work == Work::Write && !zone.is_some_and(Zone::has_zrwa);
        let (bytes, blocks) = ((written as u64).max(snapshot.length()), blocks.clone());
        let mut change =
            BlockChange { blocks, snapshot, zone, may_tear, kept: false, recorded: None };
        if self.cache.tape.is_some() {
            change.recorded = self.record(work, &change);
        }
        if has_room { self.cache.push(bytes, change) } else { self.cache.flush() }
    }

    /// Follows a deallocation that no power cut undoes.
    pub fn record_deallocation(&mut self, blocks: Range<u64>) {
        let (snapshot, zone, recorded) = Default::default();
        let change = BlockChange { blocks, snapshot, zone, may_tear: false, kept: true, recorded };
        self.record(Work::Deallocate, &change);
    }

    fn record(&mut self, work: Work, change: &BlockChange) -> Option<AtRisk> {
        let tape = self.cache.tape.clone()?;
        let (mut data, mut pieces) = (Vec::new(), Vec::new());
        for piece in change.pieces(&Atomicity::of(&tape.recorder.config, self)) {
            let at = data.len();
            // Only a drive in memory is recorded, and its blocks can always be read.
            let _ = self.store.snapshot(&piece, |bytes| {
                data.extend_from_slice(bytes);
                Ok(())
            });
            pieces.push((piece.start, piece.end, sum(&data[at..])));
        }
        let deallocates = work != Work::Write;
        let zones = self.zones.as_ref().filter(|_| !deallocates);
        let zone = zones.map(|zones| zones.number_of(change.blocks.start));
        Some(tape.note_change(Event::Blocks { nsid: tape.nsid, pieces, zone, deallocates }, &data))
    }

    /// Forces the newest change to the media, which may be this machine's disk.
    pub fn force_newest(&mut self) {
        self.cache.note(|_| Event::Fua { file: None });
        self.cache.newest_first().take(1).for_each(BlockChange::keep);
        while self.cache.retire_if(|change| change.kept) {}
        self.store.start_sync();
    }

    /// Puts every change to some blocks beyond the reach of a power cut.
    pub fn keep(&mut self, blocks: &Range<u64>) {
        let changes = self.cache.newest_first();
        changes.filter(|change| overlap(&change.blocks, blocks)).for_each(BlockChange::keep);
        while self.cache.retire_if(|change| change.kept) {}
    }

    pub fn flush(&mut self) {
        self.cache.note(|nsid| Event::Flush { nsid: Some(nsid), file: None });
        self.cache.flush();
        self.drop_unused_snapshots();
        self.store.start_sync();
    }

    pub(super) fn lose_power(
        &mut self,
        atomicity: &Atomicity,
        choice: &mut Choice,
        undone: &mut Undone,
    ) -> std::result::Result<(), DiskFault> {
        let changes = self.cache.take();
        if self.zones.is_some() {
            return self.shorten_zones(&changes, atomicity, choice, undone);
        }
        // A block ends up as the newest piece that is kept has left it.
        let (mut settled, mut restored) = (RangeSet::new(), RangeSet::new());
        for (nth, change) in changes.iter().enumerate().rev() {
            let snapshot = self.replaced.get(&self.store, &change.blocks, &change.snapshot);
            for piece in change.pieces(atomicity) {
                if change.kept || undone.count(choice.keeps(nth, piece.start), || name(&piece)) {
                    settled.insert(piece);
                    continue;
                }
                for part in settled.gaps(&piece) {
                    self.store.restore(&snapshot, part.clone())?;
                    restored.insert(part);
                }
            }
        }
        restored.into_iter().for_each(|part| self.note_contents(part, undone));
        Ok(())
    }

    /// Notes for the flash's map what some blocks now hold. Zones are not in the map.
    pub(super) fn note_contents(&self, mut part: Range<u64>, undone: &mut Undone) {
        while !part.is_empty() && self.zones.is_none() {
            let written = self.store.stretch(part.clone(), Mark::Written);
            let written = written.unwrap_or(part.end..part.end);
            undone.note(Work::Deallocate, self.span(&(part.start..written.start)));
            undone.note(Work::Write, self.span(&written));
            part.start = written.end;
        }
    }

    /// A zone can have no gap, so each loses its newest writes.
    fn shorten_zones(
        &mut self,
        changes: &[BlockChange],
        atomicity: &Atomicity,
        choice: &mut Choice,
        undone: &mut Undone,
    ) -> std::result::Result<(), DiskFault> {
        let Self { zones: Some(zones), store, replaced, .. } = self else { return Ok(()) };
        zones.rest();
        // The full zones come last, so that they can have the resources which the others free.
        let mut at_risk = BTreeMap::<_, Vec<_>>::new();
        for (nth, change) in changes.iter().enumerate() {
            let number = zones.number_of(change.blocks.start);
            let full = !zones.get(number).state().is_active();
            let pieces = at_risk.entry((full, number)).or_default();
            pieces.extend(change.pieces(atomicity).into_iter().map(|piece| (change, piece, nth)));
            if change.kept {
                pieces.clear();
            }
        }
        for ((_, number), pieces) in at_risk {
            let starts = pieces.iter().map(|(_, piece, nth)| (*nth, piece.start));
            let mut lost = &pieces[choice.keeps_of(starts)..];
            if let Some((BlockChange { zone: Some(zone), .. }, piece, _)) = lost.first()
                && !zones.rewind(store, number, *zone, piece.start)?
            {
                lost = &[];
            }
            undone.kept += pieces.len() - lost.len();
            for of_change in lost.chunk_by(|(.., one), (.., next)| one == next).rev() {
                let (change, ..) = of_change[0];
                let snapshot = replaced.get(store, &change.blocks, &change.snapshot);
                for (_, piece, _) in of_change.iter().rev() {
                    undone.count(false, || name(piece));
                    store.restore(&snapshot, piece.clone())?;
                }
            }
        }
        Ok(())
    }
}
