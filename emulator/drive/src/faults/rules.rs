//! Which rules fire on a command, and what they add up to.

use nvmelab_config::{Config, ConfigError, ControllerConfig, Percent, RuleConfig};
use nvmelab_spec::identify::Csi;
use nvmelab_spec::{Command, Status};

use super::selection::select;
use crate::commands::sets::{TABLES, demand, find_row, table_of};
use crate::commands::typed::Operand;
use crate::numbers::overlap;
use crate::plan::{Corruption, Plan};
use crate::queues::QueueId;

/// A command, with its queue and its set. An admin command has no set.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub queue: QueueId,
    pub set: Option<Csi>,
    pub command: &'a Command,
}

impl Subject<'_> {
    pub fn operand(&self) -> Operand {
        demand(self.set, self.command).operand
    }
}

/// Refuses a profile with a rule that names no command, or that cannot apply to those that it names.
pub fn check_rules(config: &Config) -> Result<(), ConfigError> {
    let controller = config.of_controller();
    config.rules.iter().try_for_each(|(name, rule)| select(name, rule, &controller).map(drop))
}

type FindOperand = fn(&Command) -> Operand;

pub struct Rule {
    pub name: String,
    pub config: RuleConfig,
    /// For each opcode of each table that the rule can apply to, how to tell what a command acts on.
    commands: Box<[[Option<FindOperand>; 256]; TABLES.len()]>,
    random: fastrand::Rng,
    pub matched: u64,
    pub fired: u64,
}

impl Rule {
    pub fn new(
        name: &str,
        config: RuleConfig,
        controller: &ControllerConfig,
    ) -> Result<Self, ConfigError> {
        config.validate(name, controller)?;
        let mut commands = Box::new([[None; 256]; TABLES.len()]);
        for (set, opcode) in select(name, &config, controller)? {
            let unknown: FindOperand = |_| Operand::Drive;
            let operand = find_row(set, opcode).map_or(unknown, |row| row.operand);
            commands[table_of(set)][usize::from(opcode)] = Some(operand);
        }
        let random = fastrand::Rng::with_seed(config.seed.unwrap_or(1));
        Ok(Self { name: name.into(), config, commands, random, matched: 0, fired: 0 })
    }

    /// The tests that most commands fail come first.
    #[inline]
    fn matches(&self, Subject { queue, set, command }: Subject<'_>) -> bool {
        let Some(operand) = self.commands[table_of(set)][usize::from(command.opcode)] else {
            return false;
        };
        let (rule, blocks) = (&self.config, || operand(command).blocks().unwrap_or_default());
        rule.lba.as_ref().is_none_or(|lba| overlap(&lba.0, &blocks()))
            && rule.nsid.is_none_or(|nsid| nsid == command.nsid)
            && rule.controller.is_none_or(|id| id == queue.controller)
            && rule.queue.is_none_or(|sqid| sqid == queue.sqid)
            && self.matches_dwords(command)
            // Holding one half of a fused pair would let other commands come between the two.
            && !(rule.holds() && command.flags.fuse() != 0)
    }

    fn matches_dwords(&self, command: &Command) -> bool {
        let rule = &self.config;
        let dwords = [
            (rule.cdw10, command.cdw10),
            (rule.cdw11, command.cdw11),
            (rule.cdw12, command.cdw12),
            (rule.cdw13, command.cdw13),
            (rule.cdw14, command.cdw14),
            (rule.cdw15, command.cdw15),
        ];
        dwords.iter().all(|(pattern, dword)| pattern.is_none_or(|bits| bits.is(*dword)))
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

    fn add_to(&mut self, plan: &mut Plan) {
        let rule = &self.config;
        plan.skip |= !rule.executes();
        plan.ignored.iter_mut().zip(rule.ignored()).for_each(|(mask, more)| *mask |= more);
        if rule.holds() {
            plan.hold.get_or_insert_with(|| (self.name.clone(), rule.abortable.unwrap_or(true)));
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

/// A drive's rules, in the order of their names.
#[derive(Default)]
pub struct Rules {
    list: Vec<Rule>,
    awaits_outcomes: bool,
}

impl Rules {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Rule> {
        self.list.iter()
    }

    pub fn has(&self, name: &str) -> bool {
        self.iter().any(|rule| rule.name == name)
    }

    pub fn insert(&mut self, rule: Rule) {
        self.awaits_outcomes |= rule.config.outcome.is_some();
        self.list.insert(self.list.partition_point(|other| other.name < rule.name), rule);
    }

    /// Removes one rule or all.
    pub fn remove(&mut self, name: Option<&str>) {
        self.list.retain(|rule| name.is_some_and(|name| name != rule.name));
        self.awaits_outcomes = self.iter().any(|rule| rule.config.outcome.is_some());
    }

    /// Whether any rule has to see how commands end.
    #[inline]
    pub fn awaits_outcomes(&self) -> bool {
        self.awaits_outcomes
    }

    /// If not, [`Self::consult`] would neither count the command nor plan anything for it.
    #[inline]
    pub fn any_matches(&self, subject: Subject<'_>) -> bool {
        self.iter().any(|rule| rule.matches(subject))
    }

    /// Adds the rules that fire to a plan: those that wait for an outcome if there is one, or else
    /// the others.
    pub fn consult(
        &mut self,
        subject: Subject<'_>,
        outcome: Option<Status>,
        plan: &mut Option<Box<Plan>>,
    ) {
        for rule in &mut self.list {
            let due = match (rule.config.outcome, outcome) {
                (Some(wanted), Some(status)) => wanted.is(status),
                (wanted, status) => wanted.is_none() && status.is_none(),
            };
            if due && rule.matches(subject) && rule.fires() {
                rule.add_to(plan.get_or_insert_default());
            }
        }
    }
}
