//! Self-tests, formats and sanitize operations, which end at a time and not with a command.

use std::ops::Deref;
use std::time::Duration;

use nvmelab_config::{Condition, ControllerConfig};
use nvmelab_spec::ALL_NAMESPACES;
use nvmelab_spec::admin::{Event, SanitizeCdw10, SelfTestCode};
use nvmelab_spec::log::SelfTestOutcome;

use super::Subsystem;
use super::notices::Notice;
use super::record::{FinishedSelfTest, RunningSelfTest, Sanitize};
use super::sharing::ControllerSet;
use crate::clock::{Clock, nanoseconds};
use crate::error::Result;

/// How long to wait before trying again to store an operation's end.
const RETRY: Duration = Duration::from_secs(1);
const SHORT: Duration = Duration::from_millis(100);
/// The Persistent Event log gets a copy of the SMART log this often.
const SNAPSHOT_INTERVAL: Duration = Duration::from_hours(24);
const RESULTS_KEPT: usize = 20;

#[derive(Clone, Copy)]
pub struct Operation {
    started: u64,
    pub ends: u64,
}

impl Operation {
    pub fn lasting(duration: Duration, clock: &Clock) -> Self {
        let started = clock.now();
        Self { started, ends: started + nanoseconds(duration) }
    }

    /// How much is done, out of `whole`. It never reaches that.
    pub fn progress(self, clock: &Clock, whole: u16) -> u16 {
        let done = u128::from(clock.now() - self.started) * u128::from(whole)
            / u128::from(self.ends - self.started).max(1);
        u16::try_from(done).unwrap_or(whole).min(whole.saturating_sub(1))
    }

    fn extended(self, clock: &Clock) -> Self {
        Self { ends: clock.after(RETRY), ..self }
    }
}

pub struct Formatting {
    pub operation: Operation,
    pub controller: u16,
    /// The NSID in the command, and the namespaces that it has come to.
    pub nsid: u32,
    pub namespaces: Vec<u32>,
}

#[derive(Default)]
pub struct Operations {
    pub self_test: Option<Operation>,
    pub sanitize: Option<Operation>,
    pub formats: Vec<Formatting>,
    snapshot_due: Option<u64>,
}

/// The operations that are running, which outlast a reset.
#[derive(Default)]
pub struct Background {
    operations: Operations,
    /// When the first of them ends. Every turn asks, so the answer is kept.
    first_end: Option<u64>,
    /// When the flash next collects or folds, unless a command comes first.
    pub idle_work: Option<u64>,
}

impl Deref for Background {
    type Target = Operations;

    #[inline]
    fn deref(&self) -> &Operations {
        &self.operations
    }
}

impl Background {
    /// When there is next something to do.
    #[inline]
    pub fn deadline(&self) -> Option<u64> {
        match (self.first_end, self.idle_work) {
            (Some(end), Some(work)) => Some(end.min(work)),
            (end, work) => end.or(work),
        }
    }

    pub fn change(&mut self, change: impl FnOnce(&mut Operations)) {
        change(&mut self.operations);
        let formats = self.formats.iter().map(|format| format.operation);
        let operations = [self.self_test, self.sanitize].into_iter().flatten().chain(formats);
        self.first_end = operations.map(|operation| operation.ends).chain(self.snapshot_due).min();
    }
}

impl Subsystem {
    /// Ends whatever is due, and returns whether anything was. It reads the clock only if something
    /// is running.
    #[inline]
    pub fn advance_background(&mut self, config: &ControllerConfig) -> bool {
        let due = self.background.deadline().is_some_and(|due| due <= self.clock.now());
        if due {
            self.end_due_work(config);
        }
        due
    }

    #[cold]
    fn end_due_work(&mut self, config: &ControllerConfig) {
        let now = self.clock.now();
        self.use_idle_time(now);
        let due =
            |operation: Option<Operation>| operation.filter(|operation| operation.ends <= now);
        if let Some(test) = due(self.background.self_test)
            && self.end_self_test(self.self_test_verdict(config)).is_err()
        {
            self.background.change(|all| all.self_test = Some(test.extended(&self.clock)));
        }
        if let Some(sanitize) = due(self.background.sanitize)
            && self.end_sanitize(config).is_err()
        {
            self.background.change(|all| all.sanitize = Some(sanitize.extended(&self.clock)));
        }
        self.background.change(|all| {
            for ended in all.formats.extract_if(.., |format| format.operation.ends <= now) {
                let notice = Notice::FormatEnded { nsid: ended.nsid };
                self.notices.push_back((ControllerSet::only(ended.controller), notice));
            }
        });
        if self.background.snapshot_due.is_some_and(|due| due <= now) {
            self.ask_for_snapshot();
        }
    }

    /// Has each controller log its health now, and again in a day.
    pub fn ask_for_snapshot(&mut self) {
        self.background.change(|all| all.snapshot_due = Some(self.clock.after(SNAPSHOT_INTERVAL)));
        self.notify_all(Notice::SnapshotDue);
    }

    /// The format that a namespace is in, or that any is in for the broadcast value.
    pub fn formatting(&self, nsid: u32) -> Option<Operation> {
        let has = |it: &&Formatting| nsid == ALL_NAMESPACES || it.namespaces.contains(&nsid);
        let mut operations = self.background.formats.iter().filter(has).map(|it| it.operation);
        operations.find(|operation| operation.ends > self.clock.now())
    }

    /// FPI, which has the percentage that remains.
    pub fn format_progress(&self, config: &ControllerConfig, nsid: u32) -> u8 {
        let left = self.formatting(nsid).map_or(0, |it| 100 - it.progress(&self.clock, 100));
        config.format_time.map_or(0, |_| 0x80 | left.to_le_bytes()[0])
    }

    /// A test fails while the media has a critical warning.
    fn self_test_verdict(&self, config: &ControllerConfig) -> SelfTestOutcome {
        let Condition { degraded, read_only, available_spare, .. } = self.condition;
        match degraded || read_only || available_spare < config.spare_threshold {
            true => SelfTestOutcome::SegmentFailed,
            false => SelfTestOutcome::Passed,
        }
    }

    /// Starts the clock of the sanitize operation that the record says is running.
    pub fn resume_sanitize(&mut self, config: &ControllerConfig) {
        let start = || Operation::lasting(config.sanitize_duration(), &self.clock);
        self.background.change(|all| all.sanitize = self.record.sanitize.running.then(start));
    }

    fn end_sanitize(&mut self, config: &ControllerConfig) -> Result<()> {
        self.update(|record| record.sanitize.running = false)?;
        self.background.change(|all| all.sanitize = None);
        let Sanitize { cdw10, controller, .. } = self.record.sanitize;
        let unexpected = SanitizeCdw10::from(cdw10).ndas() && !config.can_keep_allocation();
        let event = if unexpected { Event::SANITIZED_WITH_DEALLOCATION } else { Event::SANITIZED };
        self.notify(ControllerSet::only(controller), Notice::SanitizeEnded(event));
        Ok(())
    }

    /// Starts the clock of the self-test that the record says is running.
    pub fn resume_self_test(&mut self, config: &ControllerConfig) {
        let test = self.record.self_tests.running.map(|test| {
            let duration = match SelfTestCode(test.code) {
                SelfTestCode::Short => SHORT,
                _ => Duration::from_mins(config.self_test_minutes.into()),
            };
            Operation::lasting(duration, &self.clock)
        });
        self.background.change(|all| all.self_test = test);
    }

    /// Does nothing if no test is running.
    pub fn end_self_test(&mut self, outcome: SelfTestOutcome) -> Result<()> {
        if let Some(RunningSelfTest { code, .. }) = self.record.self_tests.running {
            let result = FinishedSelfTest {
                code,
                outcome: outcome.0,
                power_on_hours: self.health.power_on_hours(),
            };
            self.update(|record| {
                record.self_tests.running = None;
                record.self_tests.newest_first.truncate(RESULTS_KEPT - 1);
                record.self_tests.newest_first.insert(0, result);
            })?;
        }
        self.background.change(|all| all.self_test = None);
        Ok(())
    }

    /// Aborts the running test if it passes `affected`. If that cannot be stored, the test goes on.
    pub fn abort_self_test_if(
        &mut self,
        outcome: SelfTestOutcome,
        affected: impl FnOnce(RunningSelfTest) -> bool,
    ) {
        if self.record.self_tests.running.is_some_and(affected) {
            let _ = self.end_self_test(outcome);
        }
    }

    pub fn abort_self_test_of(&mut self, nsids: &[u32], outcome: SelfTestOutcome) {
        self.abort_self_test_if(outcome, |test| {
            test.nsid == ALL_NAMESPACES || nsids.contains(&test.nsid)
        });
    }

    /// Every reset aborts its controller's short self-test. An extended test outlasts it.
    pub fn abort_short_self_test(&mut self, controller: u16) {
        self.abort_self_test_if(SelfTestOutcome::AbortedByReset, |test| {
            SelfTestCode(test.code) == SelfTestCode::Short && test.controller == controller
        });
    }
}
