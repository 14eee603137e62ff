//! Keeping queues full, and timing each command.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use nvmelab_host::{Error, PATIENCE, QueuePair};
use nvmelab_spec::Status;
use rustix::time::{ClockId, clock_gettime};

use super::commands::{self, Work};
use super::cores::Cores;
use super::spinner::Spinner;
use super::verify::Ledger;
use super::zones;

/// Completions taken before their replacements are rung, so that the device is never left dry.
const BATCH: usize = 32;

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
    /// One pass over a span that is a whole number of commands.
    SpanCovered,
}

pub struct Measured {
    pub elapsed: Duration,
    /// Each command adds its latency, in nanoseconds.
    pub latencies: Histogram<u64>,
    /// Reads whose data was checked.
    pub verified: u64,
    /// How much of the time the least lucky thread had a core. They all poll.
    pub core_share: f64,
}

fn time_on_core() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// Runs each lane's work. The lanes are dealt to the threads, of which the caller's is the first.
pub fn run(
    lanes: &mut [Lane],
    work: &mut [Work],
    until: Until,
    threads: u16,
    cores: &Cores,
) -> Result<Measured> {
    let mut hands: Vec<Vec<Flow<'_>>> = (0..threads).map(|_| Vec::new()).collect();
    for (index, (lane, work)) in lanes.iter_mut().zip(work).enumerate() {
        hands[index % usize::from(threads)].push(Flow::new(lane, work, until));
    }
    let duration = if let Until::Elapsed(duration) = until { duration } else { Duration::MAX };
    let failed = &AtomicBool::new(false);
    let play = &|number, mut flows: Vec<Flow<'_>>| {
        let measured = cores.pin_load(number).and_then(|()| drive(&mut flows, duration, failed));
        measured.inspect_err(|_| failed.store(true, Ordering::Relaxed))
    };
    let own = hands.swap_remove(0);
    thread::scope(|scope| {
        let others: Vec<_> = (1..)
            .zip(hands)
            .map(|(number, flows)| scope.spawn(move || play(number, flows)))
            .collect();
        let mut all = play(0, own)?;
        for other in others {
            let measured = other.join().ok().context("a thread of the load has ended")??;
            all.elapsed = all.elapsed.max(measured.elapsed);
            all.latencies.add(measured.latencies)?;
            all.verified += measured.verified;
            all.core_share = all.core_share.min(measured.core_share);
        }
        Ok(all)
    })
}

fn drive(flows: &mut [Flow<'_>], duration: Duration, failed: &AtomicBool) -> Result<Measured> {
    let mut latencies = Histogram::new_with_max(2 * nanoseconds(PATIENCE), 3)?;
    let (started, before) = (Instant::now(), time_on_core());
    let mut now = started;
    flows.iter_mut().for_each(|flow| flow.last_completion = started);
    loop {
        let mut busy = false;
        for flow in &mut *flows {
            if now - started >= duration || failed.load(Ordering::Relaxed) {
                flow.budget = 0;
            }
            flow.submit(now)?;
            if flow.free.len() < flow.submitted.len() {
                now = flow.reap(&mut latencies)?;
                busy = true;
            }
        }
        if !busy {
            let verified = flows.iter().map(|flow| flow.verified).sum();
            let on_core = time_on_core().saturating_sub(before);
            let core_share = on_core.div_duration_f64(started.elapsed());
            return Ok(Measured { elapsed: now - started, latencies, verified, core_share });
        }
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
    submitted: Vec<Option<Instant>>,
    last_completion: Instant,
    verified: u64,
}

impl<'a> Flow<'a> {
    fn new(lane: &'a mut Lane, work: &'a mut Work, until: Until) -> Self {
        Self {
            budget: if let Until::SpanCovered = until { work.job.places() } else { usize::MAX },
            free: (0..work.job.depth).collect(),
            submitted: vec![None; work.commands.len()],
            last_completion: Instant::now(),
            verified: 0,
            lane,
            work,
        }
    }

    fn submit(&mut self, now: Instant) -> Result<()> {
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
                zones::reset(side, work.job.nsid, zslba)?;
            }
            main.push(command)?;
            self.submitted[cid] = Some(now);
            self.budget -= 1;
        }
        main.ring()?;
        spinner.as_mut().map_or(Ok(()), Spinner::tend)
    }

    /// Takes a batch of completions, and returns the time.
    fn reap(&mut self, latencies: &mut Histogram<u64>) -> Result<Instant> {
        const UNSENT: &str = "the device completed a command that was not in flight";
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
        let now = Instant::now();
        for cid in self.free[before..].iter().map(|&cid| usize::from(cid)) {
            let submitted = self.submitted[cid].take().context(UNSENT)?;
            latencies.saturating_record(nanoseconds(now - submitted));
            self.last_completion = now;
            if let Some(ledger) = &mut self.lane.ledger {
                ledger.complete(self.work, cid)?;
                self.verified += u64::from(self.work.job.pattern.reads());
            }
        }
        if now - self.last_completion > PATIENCE {
            return Err(Error::Silent).context("no command has completed for 10 s");
        }
        Ok(now)
    }
}

fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
