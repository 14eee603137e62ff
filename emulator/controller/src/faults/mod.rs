//! Faults on demand. The rules are consulted only on the `modelled` way, which a command does not
//! take for their sake unless there is one.

mod condition;
mod corrupt;
mod rules;

use std::collections::HashMap;

use nvmelab_config::{ConfigError, Dropped, MAX_RULES, RuleConfig, Then};
use nvmelab_spec::{Command, Status};
use serde::{Deserialize, Serialize};

pub use self::rules::{Plan, Rule, Rules};
use self::rules::{Subject, consult};
use crate::controller::Controller;
use crate::error::{Failure, Result};
use crate::host::Host;
use crate::power::PowerCut;
use crate::transfer::Scratch;

/// A command that has been fetched and not run. It has a slot promised in its completion queue.
struct Held {
    sqid: u16,
    command: Command,
    plan: Box<Plan>,
}

/// The commands in flight on which a rule has fired.
#[derive(Default)]
pub struct Afflicted {
    held: Vec<Held>,
    /// By queue and command identifier. A handler may keep a command, and complete it later.
    running: HashMap<(u16, u16), Box<Plan>>,
}

impl Afflicted {
    /// Forgets a submission queue's, and returns how many of them were held.
    pub fn discard(&mut self, sqid: u16) -> usize {
        self.running.retain(|(queue, _), _| *queue != sqid);
        self.held.extract_if(.., |held| held.sqid == sqid).count()
    }
}

#[derive(Deserialize, Serialize)]
pub struct RuleStatus {
    pub name: String,
    pub matched: u64,
    pub fired: u64,
    pub held: usize,
    pub rule: RuleConfig,
}

impl Held {
    fn is_by(&self, rule: Option<&str>) -> bool {
        self.plan.hold.as_ref().is_some_and(|(name, _)| rule.is_none_or(|rule| rule == name))
    }
}

impl Controller {
    pub fn rules(&self) -> Vec<RuleStatus> {
        let status = |(name, rule): (&String, &Rule)| RuleStatus {
            name: name.clone(),
            matched: rule.matched,
            fired: rule.fired,
            held: self
                .lives()
                .flat_map(|(_, live)| &live.afflicted.held)
                .filter(|held| held.is_by(Some(name)))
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
        if self.rules.contains_key(name) {
            return refuse(
                "there is such a rule already; remove it, or choose another name".into(),
            );
        }
        if self.rules.len() == MAX_RULES {
            return refuse(format!("there are {MAX_RULES} rules already; remove one"));
        }
        self.rules.insert(name.into(), rule);
        self.choose_way();
        Ok(())
    }

    /// Removes one rule or all, and releases the commands that they hold on the selected controller.
    /// Those on the other must have been released.
    pub fn remove_rules(
        &mut self,
        host: &dyn Host,
        name: Option<&str>,
    ) -> std::result::Result<(), String> {
        self.release_held(host, name)?;
        self.rules.retain(|other, _| name.is_some_and(|name| name != other));
        self.choose_way();
        Ok(())
    }

    /// Runs the selected controller's commands that one rule or any holds, oldest first, and returns
    /// how many there were.
    pub fn release_held(
        &mut self,
        host: &dyn Host,
        name: Option<&str>,
    ) -> std::result::Result<usize, String> {
        if let Some(name) = name.filter(|name| !self.rules.contains_key(*name)) {
            return Err(format!("there is no rule {name:?}; `fault list` shows those that exist"));
        }
        let held = &mut self.live.afflicted.held;
        let released: Vec<_> = held.extract_if(.., |held| held.is_by(name)).collect();
        let (mut count, mut scratch) = (0, Scratch::default());
        // One of them may delete the queue of another.
        released.iter().for_each(|held| self.free_slot(held.sqid));
        for Held { sqid, command, plan } in released {
            if self.is_running() && self.live.queues.has_sq(sqid) {
                self.follow_plan(host, &mut scratch, sqid, &command, plan);
                count += 1;
            }
        }
        Ok(count)
    }

    /// Fails a namespace's held I/O commands, and returns how many there were.
    pub(crate) fn fail_held(&mut self, nsid: u32, failure: Failure) -> usize {
        let chosen = |held: &mut Held| held.sqid != 0 && held.command.nsid == nsid;
        let failed: Vec<_> = self.live.afflicted.held.extract_if(.., chosen).collect();
        for Held { sqid, command, .. } in &failed {
            self.free_slot(*sqid);
            self.finish(*sqid, command, Err(failure), 0);
        }
        failed.len()
    }

    /// Ends a held command for Abort, if its rule allows that, and returns whether it did.
    pub(crate) fn abort_held(&mut self, sqid: u16, cid: u16) -> bool {
        let abortable = |held: &mut Held| {
            (held.sqid, held.command.cid) == (sqid, cid)
                && matches!(held.plan.hold, Some((_, true)))
        };
        let found = self.live.afflicted.held.extract_if(.., abortable).next();
        found.is_some_and(|Held { command, .. }| {
            self.free_slot(sqid);
            self.finish(sqid, &command, Err(crate::admin::ABORTED), 0);
            true
        })
    }

    fn consult(
        &mut self,
        sqid: u16,
        command: &Command,
        outcome: Option<Status>,
        plan: &mut Option<Box<Plan>>,
    ) {
        let set = (sqid != 0).then(|| self.set_of(command));
        let subject = Subject { controller: self.id(), sqid, set, command };
        consult(&mut self.rules, subject, outcome, plan);
    }

    /// As [`Self::execute`], on a drive that has rules.
    #[cold]
    pub(crate) fn execute_by_rules(
        &mut self,
        host: &dyn Host,
        scratch: &mut Scratch,
        sqid: u16,
        command: &Command,
    ) -> bool {
        // A rule may have stopped the controller, part of the way through a burst.
        if !self.is_running() {
            return true;
        }
        let mut plan = None;
        self.consult(sqid, command, None, &mut plan);
        match (plan, self.live.queues.pair(sqid)) {
            (Some(plan), Some((_, cq))) if plan.hold.is_some() => {
                cq.delayed += 1;
                self.live.afflicted.held.push(Held { sqid, command: *command, plan });
                true
            }
            (plan, _) => self.follow_plan(host, scratch, sqid, command, plan.unwrap_or_default()),
        }
    }

    fn follow_plan(
        &mut self,
        host: &dyn Host,
        scratch: &mut Scratch,
        sqid: u16,
        command: &Command,
        plan: Box<Plan>,
    ) -> bool {
        self.live.afflicted.running.insert((sqid, command.cid), plan.clone());
        let (seen, before) = (plan.alter(command), self.last_sync());
        let mut ending = match plan.skip {
            true => Some((Ok(0), 0)),
            false => self.run_modelled(host, scratch, sqid, &seen),
        };
        if let (Some(how), Some((outcome @ Ok(_), _))) = (&plan.corruption, &mut ending)
            && !plan.skip
        {
            *outcome = self.corrupt(host, scratch, (sqid, &seen), how).and(*outcome);
        }
        match plan.then {
            None => {
                return ending.is_none_or(|(outcome, due)| {
                    self.finish_synced(before, (sqid, command), outcome, due)
                });
            }
            Some((Then::Fatal, _)) => self.fail_fatally(),
            Some((then, seed)) => {
                let cut = PowerCut { seed, stay_off: then == Then::PowerOff, ..Default::default() };
                // It is refused only if the power is off, and then nothing runs.
                let _ = self.cut_power(host, cut);
            }
        }
        true
    }

    /// Completes a command at a time, or now for zero, as the rules amend it. Returns whether the
    /// host is told of success.
    #[inline]
    pub(crate) fn finish(
        &mut self,
        sqid: u16,
        command: &Command,
        outcome: Result<u64>,
        due: u64,
    ) -> bool {
        if !self.rules.is_empty() || !self.live.afflicted.running.is_empty() {
            return self.finish_by_rules(sqid, command, outcome, due);
        }
        let completion = self.conclude(sqid, command, outcome);
        self.deliver(completion, command.nsid, due);
        outcome.is_ok()
    }

    #[cold]
    fn finish_by_rules(
        &mut self,
        sqid: u16,
        command: &Command,
        outcome: Result<u64>,
        due: u64,
    ) -> bool {
        let mut plan = self.live.afflicted.running.remove(&(sqid, command.cid));
        let status = outcome.map_or_else(|failure| failure.status, |_| Status::Success);
        self.consult(sqid, command, Some(status), &mut plan);
        let plan = plan.unwrap_or_default();
        let outcome = plan.amend(command, outcome);
        let mut completion = self.conclude(sqid, command, outcome);
        completion.status.set_phase(plan.drop == Some(Dropped::Interrupt));
        let due = if plan.delay == 0 {
            due
        } else {
            due.max(self.clock.now()).saturating_add(plan.delay)
        };
        if plan.drop != Some(Dropped::Completion) {
            self.deliver(completion, command.nsid, due);
        }
        outcome.is_ok()
    }
}
