//! Time as a polling driver sees it. It is counted in nanoseconds from any fixed moment.

use std::time::{Duration, Instant};

use crate::{PATIENCE, Result};

pub fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

pub trait Clock {
    fn now(&self) -> u64;

    /// A driver calls this when it has found no completion. It returns when there may be one, and
    /// by the deadline at the latest. It fails if it knows that none will ever come.
    fn wait(&self, deadline: Option<u64>) -> Result<()>;

    fn sleep(&self, duration: Duration) -> Result<()>;

    /// How long a device may be silent before it is given up.
    fn patience(&self) -> u64;
}

/// The machine's own time, in which a device works while the driver polls.
pub struct RealClock(Instant);

impl RealClock {
    pub fn start() -> Self {
        Self(Instant::now())
    }
}

impl Clock for RealClock {
    fn now(&self) -> u64 {
        nanoseconds(self.0.elapsed())
    }

    fn wait(&self, _: Option<u64>) -> Result<()> {
        Ok(())
    }

    fn sleep(&self, duration: Duration) -> Result<()> {
        std::thread::sleep(duration);
        Ok(())
    }

    fn patience(&self) -> u64 {
        nanoseconds(PATIENCE)
    }
}
