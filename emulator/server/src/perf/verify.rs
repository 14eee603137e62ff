//! Data that can be checked: each block's is noise, seeded by the run, the block's address and how
//! often it has been overwritten. So a stale or misplaced block is as wrong as a damaged one.

use std::fmt;

use anyhow::{Result, ensure};
use nvmelab_config::Size;
use nvmelab_host::Kind;

use super::commands::Work;
use super::job::Job;

/// Counting the writes to each takes 1 GiB.
const MOST_PLACES: usize = 1 << 28;
/// Set in a place's count while a write to it is in flight.
const BUSY: u32 = 1 << 31;

#[derive(Debug)]
pub struct WrongData {
    place: String,
    byte: usize,
    found: u8,
    expected: u8,
}

impl fmt::Display for WrongData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { place, byte, found, expected } = self;
        write!(f, "wrong data in {place}: byte {byte} is {found:#04x}, and not {expected:#04x}")
    }
}

impl std::error::Error for WrongData {}

pub fn check_plan(job: &Job, share: &Job) -> Result<()> {
    if job.pattern.reads() {
        return Ok(());
    }
    ensure!(!job.appends(), "--verify cannot follow appends; on zones, use it with reads");
    ensure!(
        share.places() >= job.depth.into(),
        "--verify keeps writes in flight apart; use a larger --span, or less --depth"
    );
    ensure!(
        job.places() <= MOST_PLACES,
        "--verify follows writes over at most {}; use a smaller --span, or a larger --size",
        Size((MOST_PLACES * job.size) as u64)
    );
    Ok(())
}

/// What one queue's share of the span should hold.
pub struct Ledger {
    run: u64,
    /// How often each place has been written since the fill. [`Self::follow_writes`] starts the count.
    writes: Vec<u32>,
    /// The place of each command, by its identifier.
    places: Vec<usize>,
    expected: Vec<u8>,
    found: Vec<u8>,
}

impl Ledger {
    /// Without a seed, the data differs from that of any earlier run on the device.
    pub fn new(seed: Option<u64>) -> Self {
        let run = seed.unwrap_or_else(|| fastrand::u64(..));
        Self { run, writes: vec![], places: vec![], expected: vec![], found: vec![] }
    }

    pub fn follow_writes(&mut self, places: usize) {
        self.writes = vec![0; places];
    }

    /// Readies a command's buffer. Returns its place, which is a later one than was wanted if a
    /// write to that is in flight, since the device may run two in either order.
    pub fn submit(&mut self, work: &Work, cid: usize, mut place: usize) -> Result<usize> {
        if !work.job.pattern.reads() && !self.writes.is_empty() {
            while self.writes[place] & BUSY != 0 {
                place = (place + 1) % self.writes.len();
            }
            self.writes[place] = (self.writes[place] + 1) | BUSY;
        }
        self.places.resize(work.commands.len(), 0);
        self.places[cid] = place;
        self.expected.clear();
        self.expected.resize(work.length, 0);
        // A read's buffer is blanked, so that one that moves nothing cannot pass.
        if !work.job.pattern.reads() {
            self.expect(work, place);
        }
        work.data.slice().offset(cid * work.stride)?.copy_from(&self.expected);
        Ok(place)
    }

    /// Checks a read's data, or notes that a write has ended.
    pub fn complete(&mut self, work: &Work, cid: usize) -> Result<()> {
        let place = self.places[cid];
        if !work.job.pattern.reads() {
            if let Some(count) = self.writes.get_mut(place) {
                *count &= !BUSY;
            }
            return Ok(());
        }
        self.expect(work, place);
        self.found.resize(work.length, 0);
        work.data.slice().offset(cid * work.stride)?.copy_to(&mut self.found);
        let Units { first, size, stride } = Units::of(work, place);
        let pairs = self.found.chunks(stride).zip(self.expected.chunks(stride));
        for (unit, (found, expected)) in (first..).zip(pairs) {
            if found[..size] != expected[..size]
                && let Some(byte) = (0..size).find(|&byte| found[byte] != expected[byte])
            {
                let place = name(&work.job, unit);
                let (found, expected) = (found[byte], expected[byte]);
                return Err(WrongData { place, byte, found, expected }.into());
            }
        }
        Ok(())
    }

    fn expect(&mut self, work: &Work, place: usize) {
        let writes = self.writes.get(place).map_or(0, |count| count & !BUSY);
        let Units { first, size, stride } = Units::of(work, place);
        for (unit, bytes) in (first..).zip(self.expected.chunks_mut(stride)) {
            let seed = self.run ^ unit ^ u64::from(writes).reverse_bits();
            fastrand::Rng::with_seed(seed).fill(&mut bytes[..size]);
        }
    }
}

/// The blocks of a command's buffer, which metadata may separate, or else its one value.
struct Units {
    first: u64,
    size: usize,
    stride: usize,
}

impl Units {
    fn of(Work { job, length, .. }: &Work, place: usize) -> Self {
        let count = if let Kind::Pairs { .. } = job.namespace.kind { 1 } else { job.blocks() };
        let first = ((job.first_place + place) * count) as u64;
        Self { first, size: job.size / count, stride: length / count }
    }
}

fn name(job: &Job, unit: u64) -> String {
    match job.namespace.kind {
        Kind::Blocks => format!("block {unit}"),
        Kind::Zones { size } => {
            format!("block {}", unit / job.zone_capacity * size + unit % job.zone_capacity)
        }
        Kind::Pairs { .. } => format!("the value of key {unit}"),
    }
}
