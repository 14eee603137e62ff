//! A trace as the load. Its requests go in order on one queue, each as one command or as several.
//!
//! A request that has a time arrives then, and any wait for room in the queue counts in its latency.
//! Otherwise a slow device would hide its delays by holding up the requests that would have met them.

mod encoder;
mod extent;
mod placement;
mod summary;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nvmelab_host::{Clock, Driver, Error, QueuePair, nanoseconds};
use nvmelab_spec::Status;
use nvmelab_spec::placement::Directive;
use slab::Slab;

use self::encoder::{Encoder, Manner};
use self::extent::{Area, Extent};
use self::placement::Placement;
use self::summary::Part;
pub use self::summary::{Replayed, requests};
use super::load::{BATCH, SILENT, UNSENT};
use super::options::Options;
use super::subject::Subject;
use super::tally::{CoreShare, FlashBytes, Measured, Operation};
use super::trace::{Entry, Request, Start, Trace};
use crate::signals::is_stop_requested;

/// A request that has been begun, and has not ended.
struct Open {
    operation: Operation,
    arrival: u64,
    bytes: u64,
    line: u64,
    /// Its commands in flight, and one more while any is yet to be sent.
    unfinished: u32,
}

/// What is left to send of an open request.
struct Unsent {
    key: usize,
    manner: Manner,
    extent: Extent,
}

/// Times are those of the driver's clock.
pub struct Replay {
    trace: Trace,
    /// What comes next in the trace. None is its end.
    upcoming: Option<Entry>,
    area: Area,
    encoder: Encoder,
    /// None if the trace's placement is ignored.
    placement: Option<Placement>,
    keeps_times: bool,
    duration: u64,

    open: Slab<Open>,
    unsent: Option<Unsent>,
    free: Vec<u16>,
    /// The request and the opcode of each command in flight, by its identifier.
    in_flight: Vec<Option<(usize, u8)>>,
    /// When the queue was last full.
    full_until: u64,
    measured: Measured,
    replayed: Replayed,
}

impl Replay {
    /// Checks as much of the trace as is cheap, and writes nothing.
    pub fn open(path: &Path, options: &Options, subject: &mut Subject) -> Result<Self> {
        let (mut trace, job) = (Trace::open(path, &options.sources)?, subject.job);
        let area = Area {
            shift: job.namespace.block_size.trailing_zeros(),
            share: job.span_blocks() / trace.shares() as u64,
            wraps: options.wrap,
        };
        ensure!(area.share > 0, "--span has less than a block for each --source; use a larger one");
        // In real time, a mistake near the end would cost as long as the trace lasts.
        if !options.virtual_time && path != Path::new("-") && path.is_file() {
            while let Some(entry) = trace.next()? {
                if let Entry::Request(request) = entry {
                    area.extent(&request).with_context(|| trace.place(request.line))?;
                }
            }
            trace = Trace::open(path, &options.sources)?;
        }
        let (driver, queue) = subject.first_queue();
        let placement =
            (!options.no_placement).then(|| Placement::discover(driver, queue, job.nsid));
        Ok(Self {
            placement: placement.transpose()?,
            encoder: Encoder::new(driver, &job)?,
            upcoming: trace.next()?,
            trace,
            area,
            keeps_times: !options.no_stall,
            duration: nanoseconds(options.duration()),
            open: Slab::new(),
            unsent: None,
            free: (0..job.depth).collect(),
            in_flight: vec![None; job.depth.into()],
            full_until: 0,
            measured: Measured::new()?,
            replayed: Replayed::default(),
        })
    }

    /// Each part starts when the one before it has completed.
    pub fn run(
        mut self,
        subject: &mut Subject,
        flash_bytes: &dyn Fn() -> Result<Option<FlashBytes>>,
    ) -> Result<(Measured, Replayed)> {
        let (driver, queue) = subject.first_queue();
        let (clock, core_share) = (driver.clock(), CoreShare::start());
        let started = clock.now();
        let (end, mut last) = (started.saturating_add(self.duration), started);
        loop {
            let (count, flash) = (self.measured.count(), flash_bytes()?);
            let origin = clock.now();
            let finished = self.play_part(driver, queue, &*clock, (origin, end))?;
            if let commands @ 1.. = self.measured.count() - count {
                let flash = FlashBytes::between(flash, flash_bytes()?);
                let write_amplification = flash.and_then(FlashBytes::amplification);
                let seconds = Duration::from_nanos(finished - origin).as_secs_f64();
                self.replayed.parts.push(Part { commands, seconds, write_amplification, flash });
                last = finished;
            }
            if self.upcoming != Some(Entry::NextPart) {
                break;
            }
            self.upcoming = self.trace.next()?;
        }
        let Self { mut measured, mut replayed, trace, .. } = self;
        ensure!(
            measured.count() > 0,
            "--replay: no request was sent; each has no whole block, or comes after --seconds"
        );
        measured.elapsed = Duration::from_nanos(last - started);
        measured.core_share = core_share.so_far();
        (replayed.format, replayed.skipped) = (trace.format(), replayed.skipped + trace.skipped());
        replayed.unterminated = trace.is_unterminated();
        Ok((measured, replayed))
    }

    /// Plays the requests from `origin` on that start before `end`. Returns when the last has ended.
    fn play_part(
        &mut self,
        driver: &mut Driver,
        queue: &mut QueuePair,
        clock: &dyn Clock,
        (origin, end): (u64, u64),
    ) -> Result<u64> {
        let (mut now, mut last_completion, mut busy_since) = (origin, origin, origin);
        loop {
            if self.open.is_empty() {
                busy_since = now;
            }
            let next = self.submit(driver, queue, now, (origin, end))?;
            queue.ring()?;
            if self.open.is_empty() && next.is_none() {
                return Ok(last_completion);
            }
            if let Some(time) = self.reap(queue, clock)? {
                (now, last_completion, busy_since) = (time, time, time);
                continue;
            }
            clock.wait(next)?;
            if now - busy_since > clock.patience() {
                return Err(Error::Silent).context(SILENT);
            }
            now = clock.now();
        }
    }

    /// Sends all that is due, while there is room. Returns the time of a request that is not due yet.
    #[inline]
    fn submit(
        &mut self,
        driver: &mut Driver,
        queue: &mut QueuePair,
        now: u64,
        (origin, end): (u64, u64),
    ) -> Result<Option<u64>> {
        while let Some(&cid) = self.free.last() {
            if let Some(Unsent { key, manner, extent }) = &mut self.unsent {
                let blocks = self.area.take(extent, self.encoder.most_blocks(manner.operation));
                let command = self.encoder.encode(driver, cid, *manner, blocks)?;
                queue.push(&command)?;
                self.free.pop();
                self.in_flight[usize::from(cid)] = Some((*key, command.opcode));
                match extent.blocks {
                    0 => self.unsent = None,
                    _ => self.open[*key].unfinished += 1,
                }
                continue;
            }
            let Some(Entry::Request(request)) = self.upcoming else { break };
            let arrival = match request.start {
                _ if !self.keeps_times => now,
                Start::At(time) => origin.saturating_add(time),
                Start::After(time) => origin.saturating_add(time).max(now),
            };
            if arrival >= end || is_stop_requested() {
                self.upcoming = None;
            } else if arrival > now {
                return Ok(Some(arrival));
            } else {
                let begun = self.begin(driver, &request, arrival);
                begun.with_context(|| self.trace.place(request.line))?;
                self.upcoming = self.trace.next()?;
            }
        }
        Ok(None)
    }

    #[inline]
    fn begin(&mut self, driver: &mut Driver, request: &Request, arrival: u64) -> Result<()> {
        let Request { operation, fua, plid, line, .. } = *request;
        let (extent, counts) = (self.area.extent(request)?, &mut self.replayed);
        if extent.blocks == 0 && operation != Operation::Flush {
            counts.skipped += 1;
            return Ok(());
        }
        let mut directive = (Directive::Identify, 0);
        if let (Some(placement), Some(plid)) = (&mut self.placement, plid) {
            directive = placement.resolve(driver, plid)?;
            counts.placed += 1;
        }
        let mut rest = extent;
        self.area.take(&mut rest, self.encoder.most_blocks(operation));
        counts.timed |= self.keeps_times && matches!(request.start, Start::At(_));
        counts.queued += u64::from(arrival < self.full_until);
        counts.split += u64::from(rest.blocks > 0);
        counts.unaligned += u64::from(extent.is_unaligned);
        counts.wrapped += u64::from(extent.is_wrapped);
        let bytes = extent.blocks << self.area.shift;
        let key = self.open.insert(Open { operation, arrival, bytes, line, unfinished: 1 });
        self.unsent = Some(Unsent { key, manner: Manner { operation, fua, directive }, extent });
        Ok(())
    }

    /// Takes a batch of completions, and returns the time if there were any.
    #[inline]
    fn reap(&mut self, queue: &mut QueuePair, clock: &dyn Clock) -> Result<Option<u64>> {
        let before = self.free.len();
        while self.free.len() < before + BATCH
            && let Some(completion) = queue.pop()?
        {
            let sent = self.in_flight.get(usize::from(completion.cid)).copied().flatten();
            let ((key, opcode), status) = (sent.context(UNSENT)?, Status(completion.status.code()));
            if status != Status::Success {
                let place = self.trace.place(self.open[key].line);
                return Err(Error::Failed { opcode, status }).context(place);
            }
            self.free.push(completion.cid);
        }
        if self.free.len() == before {
            return Ok(None);
        }
        let now = clock.now();
        if before == 0 {
            self.full_until = now;
        }
        for cid in &self.free[before..] {
            let (key, _) = self.in_flight[usize::from(*cid)].take().context(UNSENT)?;
            self.open[key].unfinished -= 1;
            if self.open[key].unfinished == 0 {
                let Open { operation, arrival, bytes, .. } = self.open.remove(key);
                self.measured.of(operation).record(now - arrival, bytes)?;
            }
        }
        Ok(Some(now))
    }
}
