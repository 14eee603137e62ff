//! The default output of blkparse.
//!
//! An event is `MAJOR,MINOR CPU SEQUENCE SECONDS PID ACTION RWBS [SECTOR + COUNT] [NAME]`. A request
//! has several. The one that counts is D, its issue to the driver, which comes after merging and
//! splitting. A trace that has none, such as that of a device-mapper device, is read by its Q events.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};

use super::request::{Request, Start, digits, number, quoted, words};
use super::sink::Sink;
use crate::perf::tally::Operation;

const SECTOR: u64 = 512;
/// After so many Q events without a D event, the trace is taken to have none.
const LOOKAHEAD: usize = 65536;
/// No device has more requests than this waiting to be issued again.
const MOST_REQUEUED: usize = 4096;

pub struct Event<'a, Rest> {
    device: &'a [u8],
    time: u64,
    action: &'a [u8],
    rwbs: &'a [u8],
    rest: Rest,
}

/// None unless the line starts as an event does.
pub fn event(line: &[u8]) -> Option<Event<'_, impl Iterator<Item = &[u8]> + Clone>> {
    let mut rest = words(line);
    let device = rest.next()?;
    let (major, minor) = split_at(device, b',')?;
    [major, minor, rest.next()?, rest.next()?]
        .into_iter()
        .try_for_each(|it| digits(it).map(drop))?;
    let (seconds, fraction) = split_at(rest.next()?, b'.')?;
    let scale = 10u64.pow(9u32.checked_sub(fraction.len().try_into().ok()?)?);
    let time =
        digits(seconds)?.checked_mul(1_000_000_000)?.checked_add(digits(fraction)? * scale)?;
    digits(rest.next()?)?;
    Some(Event { device, time, action: rest.next()?, rwbs: rest.next()?, rest })
}

fn split_at(word: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    word.iter().position(|byte| *byte == separator).map(|at| (&word[..at], &word[at + 1..]))
}

/// blkparse names its input files in lines of their own, before or after all else.
pub fn names_input(line: &[u8]) -> bool {
    line.starts_with(b"Input file ")
}

/// The statistics start with a heading such as `CPU0 (8,0):`, or `fio (4711)` with `-s`.
fn starts_summary(line: &[u8]) -> bool {
    line.ends_with(b"):") || line.ends_with(b")")
}

#[derive(Default)]
pub struct Blkparse {
    /// The action of the events that are replayed, once that is known.
    pub action: Option<u8>,
    /// The requests of the Q events, until it is known, and how many of those events were skipped.
    queued: (Vec<Request>, u64),
    /// The source and the extent of each request that the driver has refused once.
    requeued: VecDeque<(usize, u64, u64)>,
    is_in_summary: bool,
}

impl Blkparse {
    /// Whether the line is the first event of another trace.
    pub fn is_followed_by(&self, line: &[u8]) -> bool {
        self.is_in_summary && event(line).is_some()
    }

    pub fn parse(&mut self, line: &[u8], sink: &mut Sink) -> Result<()> {
        let Some(event) = event(line) else {
            self.is_in_summary |= starts_summary(line);
            ensure!(
                self.is_in_summary || names_input(line),
                "{} is not an event in blkparse's default format; remove it, or run blkparse \
                 without -f",
                quoted(line)
            );
            return Ok(());
        };
        let action = match (event.action, self.action) {
            (&[action @ (b'D' | b'R')], None | Some(b'D')) => action,
            (b"Q", None | Some(b'Q')) => b'Q',
            _ => return Ok(()),
        };
        let Some(source) = sink.sources.number(event.device) else { return Ok(()) };
        let requests = requests(event, source, sink.line)?;
        let (is_skipped, requests) = (requests == [None; 2], requests.into_iter().flatten());
        match (action, self.action) {
            (b'R', _) => requests.for_each(|request| self.note_requeued(&request)),
            (b'Q', None) => {
                self.queued.0.extend(requests);
                self.queued.1 += u64::from(is_skipped);
                if self.queued.0.len() >= LOOKAHEAD {
                    self.finish(sink);
                }
            }
            _ => {
                (self.action, self.queued) = (Some(action), Default::default());
                sink.skipped += u64::from(is_skipped);
                requests.filter(|it| !self.is_reissued(it)).for_each(|it| sink.push(it));
            }
        }
        Ok(())
    }

    /// Falls back on the Q events, if there has been no D event.
    pub fn finish(&mut self, sink: &mut Sink) {
        let (requests, skipped) = std::mem::take(&mut self.queued);
        requests.into_iter().for_each(|request| sink.push(request));
        sink.skipped += skipped;
        self.action.get_or_insert(b'Q');
    }

    fn note_requeued(&mut self, request: &Request) {
        // Until the first D event, what comes back was issued before the trace began.
        if self.action.is_some() {
            self.requeued.truncate(MOST_REQUEUED);
            self.requeued.push_front((request.source, request.offset, request.length));
        }
    }

    /// Such a request has been replayed for its first D event.
    fn is_reissued(&mut self, request: &Request) -> bool {
        let key = (request.source, request.offset, request.length);
        let at = self.requeued.iter().position(|requeued| *requeued == key);
        at.and_then(|at| self.requeued.remove(at)).is_some()
    }
}

/// An event's flush, and then its transfer. RWBS has an F for a flush, the operation, and an F for FUA.
fn requests<'a>(
    Event { time, rwbs, mut rest, .. }: Event<'a, impl Iterator<Item = &'a [u8]> + Clone>,
    source: usize,
    line: u64,
) -> Result<[Option<Request>; 2]> {
    let new = |operation| Request::new(Start::At(time), operation, source, line);
    let flush = rwbs.starts_with(b"F").then(|| new(Operation::Flush));
    let (operation, flags) = match &rwbs[rwbs.iter().take_while(|it| **it == b'F').count()..] {
        [b'R', flags @ ..] => (Operation::Read, flags),
        [b'W', flags @ ..] => (Operation::Write, flags),
        [b'D', flags @ ..] => (Operation::Trim, flags),
        [] | [b'N', ..] => return Ok([flush, None]),
        [b'Z', ..] => {
            bail!("it is a request to a zone; replay the trace of a device without zones")
        }
        _ => bail!("{} is not an operation of blkparse's; use R, W, D, F or N", quoted(rwbs)),
    };
    let (sector, sign) = (rest.next(), rest.next());
    if sign != Some(&b"+"[..]) {
        // A passthrough command has a count of bytes, and a flush or an empty write has nothing.
        let has_name = [sector, sign].into_iter().flatten().chain(rest).any(|it| it[0] == b'[');
        ensure!(has_name || flush.is_some(), "it lacks SECTOR + COUNT; complete or remove it");
        return Ok([flush, None]);
    }
    let bytes = |word, what| {
        number(word, what)?.checked_mul(SECTOR).with_context(|| format!("its {what} is too large"))
    };
    let (offset, length) = (bytes(sector, "sector")?, bytes(rest.next(), "count of sectors")?);
    let mut request = Request { offset, length, fua: flags.starts_with(b"F"), ..new(operation) };
    if let Some(last) = rest.last() {
        request.place_by(last)?;
    }
    Ok([flush, (length > 0).then_some(request)])
}
