//! The drive that `perf` starts when it is given no socket.

use std::rc::Rc;

use anyhow::Result;
use nvmelab_config::{Choice, check_combination};
use nvmelab_host::Driver;

use super::emulator::Emulator;
use super::options::Options;
use super::simulation::Simulation;
use super::tally::FlashBytes;
use crate::{profile, serve};

pub enum OwnDrive {
    Process(Emulator),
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
        let emulator = Emulator::start(&options.profile, &options.overrides, options.doorbells())?;
        let driver = emulator.attach()?;
        Ok((Self::Process(emulator), driver))
    }

    /// Does the work that comes before the measurement, in no time if that is possible.
    pub fn prepare(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        match self {
            Self::Process(_) => work(),
            Self::Simulated(simulation) => simulation.untimed(work),
        }
    }

    /// None without the flash model.
    pub fn flash_bytes(&self) -> Option<FlashBytes> {
        match self {
            Self::Process(_) => None,
            Self::Simulated(simulation) => simulation.flash_bytes(),
        }
    }
}
