//! The drive that `perf` starts when it is given no socket.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result};
use nvmelab_config::{Choice, check_combination};
use nvmelab_host::Driver;
use serde_json::Value;

use super::emulator::Emulator;
use super::options::Options;
use super::simulation::Simulation;
use super::tally::FlashBytes;
use crate::control::{Client, Request};
use crate::record::Recorder;
use crate::{profile, serve};

pub enum OwnDrive {
    Process {
        emulator: Emulator,
        /// It is there if the drive has the flash model.
        counters: Option<RefCell<Client>>,
        /// It is there until a recording takes it.
        samples: RefCell<Option<Client>>,
    },
    Simulated(Rc<Simulation>),
}

impl OwnDrive {
    pub fn start(options: &Options) -> Result<(Self, Driver)> {
        let config = profile::load(&options.profile, &options.overrides)?;
        serve::check_scratch(&config)?;
        check_combination(&config.of_controller(), Choice::Verify.only_if(options.verify))?;
        if options.virtual_time {
            let (driver, simulation) = Simulation::start(options, config)?;
            return Ok((Self::Simulated(simulation), driver));
        }
        let needs = [config.flash.is_some(), options.record.is_wanted()];
        let emulator = Emulator::start(options, needs.contains(&true))?;
        let [counters, samples] = needs.map(|it| it.then(|| emulator.watch()).transpose());
        let (counters, samples) = (counters?.map(RefCell::new), RefCell::new(samples?));
        let driver = emulator.attach()?;
        Ok((Self::Process { emulator, counters, samples }, driver))
    }

    /// Does the work that comes before the measurement, in no time if that is possible.
    pub fn prepare(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        match self {
            Self::Process { .. } => work(),
            Self::Simulated(simulation) => simulation.untimed(work),
        }
    }

    /// Records the drive while `work` runs, and finishes the recording even if that fails.
    pub fn record<T>(&self, recorder: Recorder, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (outcome, recorded) = match self {
            Self::Process { samples, .. } => {
                let following =
                    recorder.follow(samples.take().context("nothing gives samples")?)?;
                (work(), following.finish())
            }
            Self::Simulated(simulation) => {
                simulation.start_recording(recorder)?;
                (work(), simulation.finish_recording())
            }
        };
        outcome.and_then(|outcome| recorded.map(|()| outcome))
    }

    /// None without the flash model.
    pub fn flash_bytes(&self) -> Result<Option<FlashBytes>> {
        Ok(serde_json::from_value(self.flash_counters()?)?)
    }

    pub fn has_data_in_slc(&self) -> Result<bool> {
        Ok(self.flash_counters()?["slc_used_bytes"].as_u64().is_some_and(|bytes| bytes > 0))
    }

    fn flash_counters(&self) -> Result<Value> {
        let mut counters: Value = match self {
            Self::Process { counters: None, .. } => return Ok(Value::Null),
            Self::Process { counters: Some(client), .. } => {
                client.borrow_mut().ask(&Request::Counters {})?
            }
            Self::Simulated(simulation) => simulation.counters(),
        };
        Ok(counters["flash"].take())
    }
}
