//! Device Self-test and its log (Base §5.1.5, §5.1.12.1.7). A test takes its time, and passes.

use std::time::Duration;

use nvmelab_spec::admin::{SelectCdw10, SelfTestCode};
use nvmelab_spec::log::{SelfTestLog, SelfTestOutcome, SelfTestResult};
use nvmelab_spec::{ALL_NAMESPACES, Command, Status};

use super::{Page, page};
use crate::background::Operation;
use crate::controller::Controller;
use crate::error::{DONE, Failure, Reply, Result, require};
use crate::subsystem::record::{FinishedSelfTest, RunningSelfTest};
use crate::transfer::Request;

pub const EXTENDED_MINUTES: u16 = 1;
const SHORT: Duration = Duration::from_millis(100);
const RESULTS_KEPT: usize = 20;

pub fn command(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    let (code, nsid) = (SelectCdw10::from(request.command.cdw10).sel(), request.command.nsid);
    if ![0, ALL_NAMESPACES].contains(&nsid) {
        controller.subsystem.namespaces.active(nsid)?;
    }
    match SelfTestCode(code) {
        SelfTestCode::Abort => controller.end_self_test(SelfTestOutcome::AbortedByCommand)?,
        SelfTestCode::Short | SelfTestCode::Extended => {
            let idle = controller.background.self_test.is_none();
            require(idle, Status::SelfTestInProgress, "one is running")?;
            let test = RunningSelfTest { code, nsid, controller: controller.id() };
            controller.subsystem.update(|record| record.self_tests.running = Some(test))?;
            controller.resume_self_test();
        }
        _ => return Err(Failure::invalid_field("the self-test code is not supported")),
    }
    DONE
}

impl Controller {
    /// Starts the clock of the test that the record says is running.
    pub(crate) fn resume_self_test(&mut self) {
        self.background.self_test = self.subsystem.record().self_tests.running.map(|test| {
            let short = SelfTestCode(test.code) == SelfTestCode::Short;
            Operation::lasting(if short {
                SHORT
            } else {
                Duration::from_secs(60) * EXTENDED_MINUTES.into()
            })
        });
    }

    /// Does nothing if no test is running.
    pub(crate) fn end_self_test(&mut self, outcome: SelfTestOutcome) -> Result<()> {
        if let Some(RunningSelfTest { code, .. }) = self.subsystem.record().self_tests.running {
            let result = FinishedSelfTest {
                code,
                outcome: outcome.0,
                power_on_hours: self.subsystem.health.power_on_hours(),
            };
            self.subsystem.update(|record| {
                record.self_tests.running = None;
                record.self_tests.newest_first.truncate(RESULTS_KEPT - 1);
                record.self_tests.newest_first.insert(0, result);
            })?;
        }
        self.background.self_test = None;
        Ok(())
    }

    /// Aborts the running test if it passes `affected`. If that cannot be stored, the test goes on.
    pub(crate) fn abort_self_test_if(
        &mut self,
        outcome: SelfTestOutcome,
        affected: impl FnOnce(RunningSelfTest) -> bool,
    ) {
        if self.subsystem.record().self_tests.running.is_some_and(affected) {
            let _ = self.end_self_test(outcome);
        }
    }

    pub(super) fn abort_self_test_of(&mut self, nsids: &[u32], outcome: SelfTestOutcome) {
        self.abort_self_test_if(outcome, |test| {
            test.nsid == ALL_NAMESPACES || nsids.contains(&test.nsid)
        });
    }

    /// Part of every reset, which an extended test outlasts.
    pub(crate) fn abort_short_self_test(&mut self) {
        let id = self.id();
        self.abort_self_test_if(SelfTestOutcome::AbortedByReset, |test| {
            SelfTestCode(test.code) == SelfTestCode::Short && test.controller == id
        });
    }
}

pub fn log(controller: &mut Controller, _: &Command) -> Result<Page> {
    let tests = &controller.subsystem.record().self_tests;
    let result = |index: usize| match tests.newest_first.get(index) {
        Some(test) => SelfTestResult {
            status: test.code << 4 | test.outcome,
            power_on_hours: test.power_on_hours,
            ..Default::default()
        },
        None => SelfTestResult { status: SelfTestOutcome::Unused.0, ..Default::default() },
    };
    Ok(page(&SelfTestLog {
        running: tests.running.map_or(0, |test| test.code),
        percent_complete: controller
            .background
            .self_test
            .map_or(0, |test| test.progress(100).to_le_bytes()[0]),
        results: std::array::from_fn(result),
        ..Default::default()
    }))
}
