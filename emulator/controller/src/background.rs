//! Work that ends at a time, and not with a command.

use std::time::{Duration, Instant};

use nvmelab_spec::log::SelfTestOutcome;

use crate::controller::Controller;

/// How long to wait before trying again to store an operation's end.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Operation {
    started: Instant,
    ends: Instant,
}

impl Operation {
    pub fn lasting(duration: Duration) -> Self {
        let started = Instant::now();
        Self { started, ends: started + duration }
    }

    /// How much is done, out of `whole`. It never reaches that.
    pub fn progress(self, whole: u16) -> u16 {
        let done = self.started.elapsed().as_micros() * u128::from(whole)
            / (self.ends - self.started).as_micros();
        u16::try_from(done).unwrap_or(whole).min(whole.saturating_sub(1))
    }

    fn extended(self) -> Self {
        Self { ends: Instant::now() + RETRY, ..self }
    }
}

/// These outlast a reset.
#[derive(Default)]
pub struct Background {
    pub self_test: Option<Operation>,
    pub sanitize: Option<Operation>,
}

impl Controller {
    /// When [`Self::advance_background`] next has something to do.
    #[inline]
    pub(crate) fn background_deadline(&self) -> Option<Instant> {
        let ends = [self.background.self_test, self.background.sanitize]
            .map(|operation| Some(operation?.ends));
        ends.into_iter().chain([self.live.lba_alert_due]).flatten().min()
    }

    /// Ends whatever is due, and returns whether anything was. It reads the clock only if something
    /// is running.
    #[inline]
    pub(crate) fn advance_background(&mut self) -> bool {
        let due = self.background_deadline().is_some_and(|due| due <= Instant::now());
        if due {
            self.end_due_work(Instant::now());
        }
        due
    }

    #[cold]
    fn end_due_work(&mut self, now: Instant) {
        let due =
            |operation: Option<Operation>| operation.filter(|operation| operation.ends <= now);
        if let Some(test) = due(self.background.self_test)
            && self.end_self_test(SelfTestOutcome::Passed).is_err()
        {
            self.background.self_test = Some(test.extended());
        }
        if let Some(sanitize) = due(self.background.sanitize)
            && self.end_sanitize().is_err()
        {
            self.background.sanitize = Some(sanitize.extended());
        }
        if self.live.lba_alert_due.is_some_and(|due| due <= now) {
            self.send_lba_alert();
        }
    }
}
