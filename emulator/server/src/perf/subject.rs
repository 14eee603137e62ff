//! A device under measurement, with its queues and their work.

use std::time::Duration;

use anyhow::{Context, Result};
use nvmelab_config::Size;
use nvmelab_host::{Driver, QueuePair};

use super::commands::{self, Work};
use super::cores::Cores;
use super::job::{Job, Pattern};
use super::load::{self, Lane, Until};
use super::options::Options;
use super::plan;
use super::spinner::Spinner;
use super::tally::Measured;
use super::verify::Ledger;

/// Filling more than this takes long enough to deserve a word.
const LONG_FILL: Size = Size(64 << 30);

pub struct Subject {
    pub driver: Driver,
    /// That of all the queues together.
    pub job: Job,
    pub queues: u16,
    pub threads: u16,
    pub cores: Cores,
    pub is_filled: bool,
    lanes: Vec<Lane>,
    timed: Vec<Work>,
    /// Empty unless writes are verified.
    reading_back: Vec<Work>,
}

impl Subject {
    /// Checks the options against the device, and writes nothing.
    pub fn new(
        options: &Options,
        mut driver: Driver,
        cores: Cores,
        like: Option<&Job>,
    ) -> Result<Self> {
        let Options { queues, threads, verify, .. } = *options;
        let (job, mut sides) = plan::job(options, &mut driver, like)?;
        let (mut lanes, mut timed, mut reading_back) = (vec![], vec![], vec![]);
        for share in (0..queues).map(|index| job.share(index, queues)) {
            let main = driver.create_queues(job.depth.max(plan::FILL_DEPTH))?;
            let ledger = verify.then(|| Ledger::new(options.virtual_time.then_some(share.seed)));
            lanes.push(Lane { main, side: sides.pop(), spinner: None, ledger });
            timed.push(commands::prepare(&mut driver, share)?);
            if verify && !job.pattern.reads() {
                let reads = Job { pattern: Pattern::Read, ..share };
                reading_back.push(commands::prepare(&mut driver, reads)?);
            }
        }
        Ok(Self {
            driver,
            job,
            queues,
            threads,
            cores,
            is_filled: false,
            lanes,
            timed,
            reading_back,
        })
    }

    pub fn doorbells(&self) -> &'static str {
        self.lanes[0].main.doorbells()
    }

    /// Does what comes before the first measurement.
    pub fn prepare(&mut self, options: &Options, fill: bool) -> Result<()> {
        let job = self.job;
        self.is_filled = fill;
        if fill {
            if let span = Size(job.span as u64)
                && span > LONG_FILL
            {
                log::info!("filling {span} first; --span or --no-fill shortens that");
            }
            self.fill(options.verify)?;
            options.precondition.map_or(Ok(()), |passes| self.age(passes))?;
        } else if job.pattern.reads()
            && job.namespace.used_blocks < job.span_blocks()
            && options.replay.is_none()
            && !options.no_fill
        {
            log::warn!(
                "some of the span was never written, and reading holes proves little; add --fill"
            );
        }
        for (lane, work) in self.lanes.iter_mut().zip(&self.reading_back) {
            lane.ledger.iter_mut().for_each(|ledger| ledger.follow_writes(work.job.places()));
        }
        if let Some(nsid) = options.beside_program {
            let spinner = Spinner::start(&mut self.driver, nsid)
                .with_context(|| format!("--beside-program {nsid}: name a compute namespace"))?;
            self.lanes[0].spinner = Some(spinner);
        }
        Ok(())
    }

    /// A share at a time, so that few zones are open at once.
    fn fill(&mut self, verify: bool) -> Result<()> {
        for (lane, timed) in self.lanes.chunks_mut(1).zip(&self.timed) {
            let filling = plan::filling(&self.driver, &timed.job, verify);
            let work = commands::prepare(&mut self.driver, filling)?;
            let clock = self.driver.clock();
            load::run(lane, &mut [work], Until::Passes(1), (1, &self.cores), &*clock)?;
        }
        Ok(())
    }

    fn age(&mut self, passes: u16) -> Result<()> {
        let Self { driver, lanes, timed, threads, cores, .. } = self;
        let work = timed.iter().map(|timed| commands::prepare(driver, plan::ageing(&timed.job)));
        let mut work = work.collect::<Result<Vec<_>>>()?;
        load::run(lanes, &mut work, Until::Passes(passes), (*threads, cores), &*driver.clock())
            .map(drop)
    }

    pub fn measure(&mut self, duration: Duration) -> Result<Measured> {
        let Self { driver, lanes, timed, threads, cores, .. } = self;
        load::run(lanes, timed, Until::Elapsed(duration), (*threads, cores), &*driver.clock())
    }

    /// Reads the span back if writes are verified, and adds the count of those reads.
    pub fn read_back(&mut self, measured: &mut Measured) -> Result<()> {
        let Self { driver, lanes, reading_back: work, threads, cores, .. } = self;
        if !work.is_empty() {
            let clock = driver.clock();
            measured.verified +=
                load::run(lanes, work, Until::Passes(1), (*threads, cores), &*clock)?.verified;
        }
        Ok(())
    }

    /// For a load that is not the job's.
    pub fn first_queue(&mut self) -> (&mut Driver, &mut QueuePair) {
        (&mut self.driver, &mut self.lanes[0].main)
    }
}
