//! Keeping queues full, and timing each command.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nvmelab_host::{Clock, Error, QueuePair, RealClock, nanoseconds};
use nvmelab_spec::Status;

use super::commands::{self, Work};
use super::cores::Cores;
use super::spinner::Spinner;
use super::tally::{CoreShare, Measured, Operation};
use super::verify::Ledger;
use super::zones;
use crate::signals::is_stop_requested;

/// Completions taken before their replacements are rung, so that the device is never left dry.
pub const BATCH: usize = 32;
pub const UNSENT: &str = "the device completed a command that was not in flight";
pub const SILENT: &str = "no command has completed for 10 s";
/// A write buffer may take so many commands in no time. Beyond them, a run that has completed more
/// than one command in each nanosecond is not going to reach its end.
const INSTANT_COMMANDS: u64 = 1 << 21;

/// A queue pair, and what goes with it.
pub struct Lane {
    pub main: QueuePair,
    /// Zone management has this queue pair to itself.
    pub side: Option<QueuePair>,
    pub spinner: Option<Spinner>,
    pub ledger: Option<Ledger>,
}

#[derive(Clone, Copy)]
pub enum Until {
    Elapsed(Duration),
    /// So many commands for each place of the span.
    Passes(u16),
}

/// Runs each lane's work. The lanes are dealt to the threads, of which the caller's is the first.
/// Only real time can have more than one.
pub fn run(
    lanes: &mut [Lane],
    work: &mut [Work],
    until: Until,
    (threads, cores): (u16, &Cores),
    clock: &dyn Clock,
) -> Result<Measured> {
    let mut hands: Vec<Vec<Flow<'_>>> = (0..threads).map(|_| Vec::new()).collect();
    for (index, (lane, work)) in lanes.iter_mut().zip(work).enumerate() {
        hands[index % usize::from(threads)].push(Flow::new(lane, work, until));
    }
    let failed = &AtomicBool::new(false);
    let play = &|number, mut flows: Vec<Flow<'_>>, clock: &dyn Clock| {
        let measured =
            cores.pin_load(number).and_then(|()| drive(&mut flows, until, clock, failed));
        measured.inspect_err(|_| failed.store(true, Ordering::Relaxed))
    };
    let own = hands.swap_remove(0);
    thread::scope(|scope| {
        let others: Vec<_> = (1..)
            .zip(hands)
            .map(|(number, flows)| scope.spawn(move || play(number, flows, &RealClock::start())))
            .collect();
        let mut all = play(0, own, clock)?;
        for other in others {
            all.add(&other.join().ok().context("a thread of the load has ended")??)?;
        }
        Ok(all)
    })
}

fn drive(
    flows: &mut [Flow<'_>],
    until: Until,
    clock: &dyn Clock,
    failed: &AtomicBool,
) -> Result<Measured> {
    let duration = if let Until::Elapsed(time) = until { Some(nanoseconds(time)) } else { None };
    let (mut measured, core_share, started) = (Measured::new()?, CoreShare::start(), clock.now());
    let (mut now, mut completed) = (started, 0);
    flows.iter_mut().for_each(|flow| flow.last_completion = started);
    loop {
        let (mut busy, before) = (false, completed);
        for flow in &mut *flows {
            let is_over = duration.is_some_and(|it| now - started >= it || is_stop_requested());
            if is_over || failed.load(Ordering::Relaxed) {
                flow.budget = 0;
            }
            flow.submit(now, clock)?;
            if let free = flow.free.len()
                && free < flow.submitted.len()
            {
                now = flow.reap(&mut measured, clock)?;
                completed += (flow.free.len() - free) as u64;
                busy = true;
            }
        }
        if !busy {
            let elapsed = Duration::from_nanos(now - started);
            return Ok(Measured { elapsed, core_share: core_share.so_far(), ..measured });
        }
        if completed == before {
            clock.wait(None)?;
        }
        ensure!(
            duration.is_none() || completed < INSTANT_COMMANDS + (now - started),
            "these commands take no time on this drive, so virtual time would never pass; give \
             them a latency, as with --set latency.default=100us"
        );
    }
}

/// One lane's part in a run.
struct Flow<'a> {
    lane: &'a mut Lane,
    work: &'a mut Work,
    /// Commands yet to be submitted.
    budget: usize,
    free: Vec<u16>,
    /// When each command in flight was submitted, by its identifier.
    submitted: Vec<Option<u64>>,
    last_completion: u64,
}

impl<'a> Flow<'a> {
    fn new(lane: &'a mut Lane, work: &'a mut Work, until: Until) -> Self {
        Self {
            budget: match until {
                Until::Passes(passes) => work.job.places().saturating_mul(passes.into()),
                Until::Elapsed(_) => usize::MAX,
            },
            free: (0..work.job.depth).collect(),
            submitted: vec![None; work.commands.len()],
            last_completion: 0,
            lane,
            work,
        }
    }

    fn submit(&mut self, now: u64, clock: &dyn Clock) -> Result<()> {
        let (Lane { main, side, spinner, ledger }, work) = (&mut *self.lane, &mut *self.work);
        while self.budget > 0
            && let Some(cid) = self.free.pop().map(usize::from)
        {
            let mut place = work.visits.next();
            if let Some(ledger) = ledger {
                place = ledger.submit(work, cid, place)?;
            }
            let command = &mut work.commands[cid];
            if let (Some(zslba), Some(side)) =
                (commands::aim(command, &work.job, place), &mut *side)
            {
                main.ring()?;
                zones::reset(side, work.job.nsid, zslba, clock)?;
            }
            main.push(command)?;
            self.submitted[cid] = Some(now);
            self.budget -= 1;
        }
        main.ring()?;
        spinner.as_mut().map_or(Ok(()), Spinner::tend)
    }

    /// Takes a batch of completions, and returns the time.
    fn reap(&mut self, measured: &mut Measured, clock: &dyn Clock) -> Result<u64> {
        let before = self.free.len();
        while self.free.len() < before + BATCH
            && let Some(completion) = self.lane.main.pop()?
        {
            let command = self.work.commands.get(usize::from(completion.cid)).context(UNSENT)?;
            let status = Status(completion.status.code());
            if status != Status::Success {
                return Err(Error::Failed { opcode: command.opcode, status }.into());
            }
            self.free.push(completion.cid);
        }
        let (now, job) = (clock.now(), &self.work.job);
        let (reads, size) = (job.pattern.reads(), job.size as u64);
        let operation = if reads { Operation::Read } else { Operation::Write };
        for cid in self.free[before..].iter().map(|&cid| usize::from(cid)) {
            let submitted = self.submitted[cid].take().context(UNSENT)?;
            measured.of(operation).record(now - submitted, size)?;
            self.last_completion = now;
            if let Some(ledger) = &mut self.lane.ledger {
                ledger.complete(self.work, cid)?;
                measured.verified += u64::from(reads);
            }
        }
        if now - self.last_completion > clock.patience() {
            return Err(Error::Silent).context(SILENT);
        }
        Ok(now)
    }
}
