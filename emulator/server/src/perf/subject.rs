//! A device under measurement, with its queues and their work.

use std::time::Duration;

use anyhow::{Context, Result};
use nvmelab_host::Driver;

use super::commands::{self, Work};
use super::cores::Cores;
use super::job::{Job, Pattern};
use super::load::{self, Lane, Measured, Until};
use super::spinner::Spinner;
use super::verify::Ledger;
use super::{Options, plan};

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
            let ledger = verify.then(Ledger::new);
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
            self.fill(options.verify)?;
        } else if job.pattern.reads() && job.namespace.used_blocks < job.span_blocks() {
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
            load::run(lane, &mut [work], Until::SpanCovered, 1, &self.cores)?;
        }
        Ok(())
    }

    pub fn measure(&mut self, duration: Duration) -> Result<Measured> {
        let Self { lanes, timed, reading_back, threads, cores, .. } = self;
        let mut measured = load::run(lanes, timed, Until::Elapsed(duration), *threads, cores)?;
        if !reading_back.is_empty() {
            measured.verified =
                load::run(lanes, reading_back, Until::SpanCovered, *threads, cores)?.verified;
        }
        Ok(measured)
    }
}
