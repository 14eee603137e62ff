//! Which rules fire on a command, and what they add up to.

use std::collections::BTreeMap;
use std::ops::Range;

use nvmelab_config::{ConfigError, ControllerConfig, Dropped, Percent, RuleConfig, TABLES, Then};
use nvmelab_spec::command::qword;
use nvmelab_spec::identify::Csi;
use nvmelab_spec::nvm::IoCdw12;
use nvmelab_spec::{Command, Status, nvm, zoned};

use super::corrupt::Corruption;
use crate::error::{Failure, Result};
use crate::overlap;

/// A command, with its queue and its set. An admin command has no set.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub controller: u16,
    pub sqid: u16,
    pub set: Option<Csi>,
    pub command: &'a Command,
}

/// What is to befall a command. Where rules disagree, the first by name decides.
#[derive(Clone, Default)]
pub struct Plan {
    pub skip: bool,
    /// By dword, from 10.
    pub ignored: [u32; 6],
    /// The rule's name, and whether Abort succeeds.
    pub hold: Option<(String, bool)>,
    pub corruption: Option<Corruption>,
    /// With the seed of a power cut.
    pub then: Option<(Then, u64)>,
    /// With whether it has Do Not Retry.
    status: Option<(Status, bool)>,
    result: Option<u64>,
    pub delay: u64,
    pub drop: Option<Dropped>,
}

impl Plan {
    /// Whether one rule, or any, holds the command.
    pub fn is_held_by(&self, rule: Option<&str>) -> bool {
        self.hold.as_ref().is_some_and(|(name, _)| rule.is_none_or(|rule| rule == name))
    }

    /// The command as the controller is to see it.
    pub fn alter(&self, command: &Command) -> Command {
        let mut seen = *command;
        let Command { cdw10, cdw11, cdw12, cdw13, cdw14, cdw15, .. } = &mut seen;
        for (dword, mask) in
            [cdw10, cdw11, cdw12, cdw13, cdw14, cdw15].into_iter().zip(self.ignored)
        {
            *dword &= !mask;
        }
        seen
    }

    /// The outcome as the host is to see it.
    pub fn amend(&self, command: &Command, outcome: Result<u64>) -> Result<u64> {
        let outcome = match self.status {
            None => outcome,
            Some((Status::Success, _)) => outcome.or(Ok(0)),
            Some((status, do_not_retry)) => {
                let lba = if status.is_media_error() { blocks_of(command).start } else { 0 };
                let failure = Failure::new(status, "by a fault rule").at(lba);
                Err(Failure { do_not_retry: Some(do_not_retry), ..failure })
            }
        };
        outcome.map(|result| self.result.unwrap_or(result))
    }
}

/// Of a command that has the SLBA field. One without NLB has its first block.
fn blocks_of(command: &Command) -> Range<u64> {
    let uncounted =
        [nvm::Opcode::Copy.0, zoned::Opcode::ManagementSend.0, zoned::Opcode::ManagementReceive.0];
    let more =
        if uncounted.contains(&command.opcode) { 0 } else { IoCdw12::from(command.cdw12).nlb() };
    let first = qword(command.cdw10, command.cdw11);
    first..first.saturating_add(u64::from(more) + 1)
}

fn table_of(set: Option<Csi>) -> usize {
    set.map_or(0, |set| usize::from(set.0) + 1)
}

pub struct Rule {
    pub config: RuleConfig,
    /// By table and opcode.
    commands: Box<[[bool; 256]; TABLES.len()]>,
    random: fastrand::Rng,
    pub matched: u64,
    pub fired: u64,
}

impl Rule {
    pub fn new(
        name: &str,
        config: RuleConfig,
        controller: &ControllerConfig,
    ) -> std::result::Result<Self, ConfigError> {
        config.validate(name, controller)?;
        let mut commands = Box::new([[false; 256]; TABLES.len()]);
        for (set, opcode) in config.commands(name, controller)? {
            commands[table_of(set)][usize::from(opcode)] = true;
        }
        let random = fastrand::Rng::with_seed(config.seed.unwrap_or(1));
        Ok(Self { config, commands, random, matched: 0, fired: 0 })
    }

    fn matches(&self, Subject { controller, sqid, set, command }: Subject<'_>) -> bool {
        let rule = &self.config;
        let dwords = [
            (rule.cdw10, command.cdw10),
            (rule.cdw11, command.cdw11),
            (rule.cdw12, command.cdw12),
            (rule.cdw13, command.cdw13),
            (rule.cdw14, command.cdw14),
            (rule.cdw15, command.cdw15),
        ];
        self.commands[table_of(set)][usize::from(command.opcode)]
            && rule.controller.is_none_or(|id| id == controller)
            && rule.queue.is_none_or(|queue| queue == sqid)
            && rule.nsid.is_none_or(|nsid| nsid == command.nsid)
            && rule.lba.as_ref().is_none_or(|lba| overlap(&lba.0, &blocks_of(command)))
            && dwords.iter().all(|(pattern, dword)| pattern.is_none_or(|bits| bits.is(*dword)))
            // Holding one half of a fused pair would let other commands come between the two.
            && !(rule.holds() && command.flags.fuse() != 0)
    }

    /// Counts a match, and returns whether the rule fires on it.
    fn fires(&mut self) -> bool {
        let RuleConfig { nth, times, probability, .. } = self.config;
        self.matched += 1;
        let fires = self.matched >= nth.unwrap_or(1)
            && self.fired < times.or(nth.and(Some(1))).unwrap_or(u64::MAX)
            && probability.map(Percent::fraction).is_none_or(|chance| self.random.f64() < chance);
        self.fired += u64::from(fires);
        fires
    }

    fn add_to(&mut self, name: &str, plan: &mut Plan) {
        let rule = &self.config;
        plan.skip |= !rule.executes();
        plan.ignored.iter_mut().zip(rule.ignored()).for_each(|(mask, more)| *mask |= more);
        if rule.holds() {
            plan.hold.get_or_insert_with(|| (name.into(), rule.abortable.unwrap_or(true)));
        }
        if plan.corruption.is_none() {
            plan.corruption = Corruption::of(rule, &mut self.random);
        }
        plan.then = plan.then.or(rule.then.map(|then| (then, rule.seed.unwrap_or(1))));
        let status = rule.status.map(|name| (name.0, rule.do_not_retry.unwrap_or(true)));
        plan.status = plan.status.or(status);
        plan.result = plan.result.or(rule.result);
        plan.delay += rule.delay.unwrap_or_default().0;
        plan.drop = plan.drop.or(rule.drop);
    }
}

/// By name.
pub type Rules = BTreeMap<String, Rule>;

/// Adds the rules that fire to a plan: those that wait for an outcome if there is one, or else the
/// others.
pub fn consult(
    rules: &mut Rules,
    subject: Subject<'_>,
    outcome: Option<Status>,
    plan: &mut Option<Box<Plan>>,
) {
    for (name, rule) in rules {
        let due = match (rule.config.outcome, outcome) {
            (Some(wanted), Some(status)) => wanted.is(status),
            (wanted, status) => wanted.is_none() && status.is_none(),
        };
        if due && rule.matches(subject) && rule.fires() {
            rule.add_to(name, plan.get_or_insert_default());
        }
    }
}
