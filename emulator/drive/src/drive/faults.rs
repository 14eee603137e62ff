//! The fault rules of a running drive, and the stages of the pipeline at which they act.

use nvmelab_config::{ConfigError, MAX_RULES, RuleConfig, Then};
use nvmelab_spec::{Command, Status};
use serde::{Deserialize, Serialize};

use super::Drive;
use super::pipeline::{Ending, Fetched};
use super::power::PowerCut;
use crate::controller::in_flight::{Pending, Wait};
use crate::error::Result;
use crate::faults::corrupt::corrupt;
use crate::faults::rules::{Rule, Subject};
use crate::plan::Plan;
use crate::queues::QueueId;
use crate::transport::Transport;

#[derive(Deserialize, Serialize)]
pub struct RuleStatus {
    pub name: String,
    pub matched: u64,
    pub fired: u64,
    pub held: usize,
    pub rule: RuleConfig,
}

impl Drive {
    pub fn rules(&self) -> Vec<RuleStatus> {
        let status = |rule: &Rule| RuleStatus {
            name: rule.name.clone(),
            matched: rule.matched,
            fired: rule.fired,
            held: (self.controllers.iter().flat_map(|controller| controller.live.in_flight.iter()))
                .filter(|pending| pending.is_held_by(Some(&rule.name)))
                .count(),
            rule: rule.config.clone(),
        };
        self.rules.iter().map(status).collect()
    }

    pub fn add_rule(
        &mut self,
        name: &str,
        rule: RuleConfig,
    ) -> std::result::Result<(), ConfigError> {
        let refuse = |problem| Err(ConfigError { key: format!("fault.{name}"), problem });
        let rule = Rule::new(name, rule, &self.config)?;
        if self.rules.has(name) {
            return refuse(
                "there is such a rule already; remove it, or choose another name".into(),
            );
        }
        if self.rules.iter().len() == MAX_RULES {
            return refuse(format!("there are {MAX_RULES} rules already; remove one"));
        }
        self.rules.insert(rule);
        Ok(())
    }

    /// Removes one rule or all. The commands that they hold must have been released.
    pub fn remove_rules(&mut self, name: Option<&str>) {
        self.rules.remove(name);
    }

    /// Releases the commands that one rule or any holds, and returns how many there were. They run,
    /// oldest first, in their controllers' next turns.
    pub fn release_held(&mut self, name: Option<&str>) -> std::result::Result<usize, String> {
        if let Some(name) = name.filter(|name| !self.rules.has(name)) {
            return Err(format!("there is no rule {name:?}; `fault list` shows those that exist"));
        }
        let running = self.controllers.iter_mut().filter(|it| it.properties.is_running());
        Ok(running.map(|controller| controller.live.in_flight.release(name)).sum())
    }

    /// Runs a controller's commands that have been released, and returns whether there were any.
    pub(super) fn run_released(&mut self, id: u16, transport: &mut dyn Transport) -> bool {
        let mut any = false;
        // One of them may stop the controller.
        while self.is_running(id)
            && let Some(Pending { queue, command, wait: Wait::Release(plan), .. }) =
                self.controllers[id].live.in_flight.take_released()
        {
            self.follow_plan(Fetched { transport, queue, command: &command }, Some(plan));
            any = true;
        }
        any
    }

    #[inline]
    fn subject<'a>(&self, queue: QueueId, command: &'a Command) -> Subject<'a> {
        Subject { queue, set: self.set_of(queue, command), command }
    }

    /// Whether a command can pass by the rules. One of them may have stopped its controller.
    #[inline(never)]
    pub(super) fn escapes_rules(&self, queue: QueueId, command: &Command) -> bool {
        self.is_running(queue.controller) && !self.rules.any_matches(self.subject(queue, command))
    }

    /// Makes a plan of the rules that fire on a command that has been fetched, and holds the command
    /// or carries it out. Returns false if the host is told that it has failed.
    #[cold]
    pub(super) fn apply_rules(&mut self, fetched: Fetched<'_>) -> bool {
        let Fetched { queue, command, .. } = fetched;
        // A rule may have stopped the controller, part of the way through a burst.
        if !self.is_running(queue.controller) {
            return true;
        }
        let (subject, mut plan) = (self.subject(queue, command), None);
        self.rules.consult(subject, None, &mut plan);
        match plan {
            Some(plan) if plan.hold.is_some() => {
                self.note_held(queue);
                self.keep(queue, command, None, Wait::Release(plan));
                true
            }
            _ => self.follow_plan(fetched, plan),
        }
    }

    #[inline(never)]
    fn follow_plan(&mut self, fetched: Fetched<'_>, plan: Option<Box<Plan>>) -> bool {
        self.carry_out(fetched, plan)
    }

    /// Flips the bits that a plan names in the data of a command that has succeeded.
    pub(super) fn corrupt(
        &mut self,
        fetched: Fetched<'_>,
        plan: &Plan,
        moved: usize,
    ) -> Result<()> {
        let Some(corruption) = plan.corruption.as_ref().filter(|_| !plan.skip) else {
            return Ok(());
        };
        let seen = plan.alter(fetched.command);
        let subject = self.subject(fetched.queue, &seen);
        corrupt(corruption, subject, &mut self.subsystem, fetched.transport, moved)
    }

    /// Stops a controller or the whole drive, as a plan says, with the seed of a power cut.
    pub(super) fn stop(&mut self, id: u16, (then, seed): (Then, u64)) {
        if then == Then::Fatal {
            return self.fail_fatally(id);
        }
        let cut = PowerCut { seed, stay_off: then == Then::PowerOff, ..Default::default() };
        // It is refused only for a `keep` that is out of range.
        let _ = self.cut_power(cut);
    }

    /// Adds the rules that wait for an outcome to a plan, and completes a command as that says.
    #[cold]
    pub(super) fn amend(
        &mut self,
        queue: QueueId,
        command: &Command,
        mut plan: Option<Box<Plan>>,
        Ending { outcome, mut due }: Ending,
    ) -> bool {
        let status = outcome.map_or_else(|failure| failure.status, |_| Status::Success);
        let subject = self.subject(queue, command);
        self.rules.consult(subject, Some(status), &mut plan);
        let Some(plan) = plan else {
            return self.complete(queue, command, Ending { outcome, due }, None);
        };
        if plan.delay > 0 {
            let start = self.subsystem.clock.now().max(due.unwrap_or(0));
            due = Some(start.saturating_add(plan.delay));
        }
        self.complete(
            queue,
            command,
            Ending { outcome: plan.amend(command, outcome), due },
            plan.drop,
        )
    }
}
