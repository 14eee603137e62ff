//! The `[fault.NAME]` tables. docs/faults.md explains each key.

use nvmelab_spec::Status;
use nvmelab_spec::identify::Csi;
use serde::{Deserialize, Serialize};

use crate::check::{Checked, ConfigError, check, check_range};
use crate::names::{Outcome, Pattern, Span, StatusName, TABLES, command_name, commands_named};
use crate::units::{Percent, Time};
use crate::{ControllerConfig, LAST_LENT};

pub const MAX_RULES: usize = 256;
const LONGEST_NAME: usize = 64;
/// The commands that have the SLBA field.
const ADDRESSED: [&str; 10] = [
    "read",
    "write",
    "compare",
    "verify",
    "write-zeroes",
    "write-uncorrectable",
    "copy",
    "zone-append",
    "zone-management-send",
    "zone-management-receive",
];
const STORING_BLOCKS: [&str; 4] = ["write", "write-zeroes", "copy", "zone-append"];
const STORING_BYTES: [&str; 4] = ["store", "memory-write", "memory-fill", "memory-copy"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Dropped {
    Completion,
    Interrupt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    Data,
    Metadata,
    Guard,
    ApplicationTag,
    ReferenceTag,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Then {
    Fatal,
    PowerCut,
    PowerOff,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(untagged, expecting = "expected a command's name, or a list of them")]
pub enum Names {
    Separated(String),
    Listed(Vec<String>),
}

/// Declares a table whose keys may all be left out.
macro_rules! optional_keys {
    ($name:ident { $($key:ident: $type:ty,)* }) => {
        #[derive(Clone, Debug, Default, Deserialize, Serialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $key: Option<$type>,)*
        }
    };
}

optional_keys! {
    Masks { cdw10: u32, cdw11: u32, cdw12: u32, cdw13: u32, cdw14: u32, cdw15: u32, }
}

optional_keys! {
    RuleConfig {
        command: Names,
        opcode: u8,
        nsid: u32,
        controller: u16,
        queue: u16,
        lba: Span,
        cdw10: Pattern,
        cdw11: Pattern,
        cdw12: Pattern,
        cdw13: Pattern,
        cdw14: Pattern,
        cdw15: Pattern,
        outcome: Outcome,

        nth: u64,
        probability: Percent,
        seed: u64,
        times: u64,

        status: StatusName,
        do_not_retry: bool,
        execute: bool,
        result: u64,
        delay: Time,
        hold: bool,
        abortable: bool,
        drop: Dropped,
        corrupt: Part,
        offset: u64,
        flip: u8,
        then: Then,
        ignore: Masks,
    }
}

fn is_one_of(names: &[&str], (set, opcode): (Option<Csi>, u8)) -> bool {
    set.and(command_name(set, opcode)).is_some_and(|name| names.contains(&name.as_str()))
}

impl Part {
    fn is_in(self, command: (Option<Csi>, u8)) -> bool {
        is_one_of(&STORING_BLOCKS, command)
            || match self {
                Self::Data => sends_data(command.1) || is_one_of(&STORING_BYTES, command),
                _ => is_one_of(&["read"], command),
            }
    }
}

/// Whether an opcode's data goes to the host.
pub fn sends_data(opcode: u8) -> bool {
    opcode & 0b11 == 0b10
}

impl RuleConfig {
    pub fn executes(&self) -> bool {
        self.execute.unwrap_or(self.status.is_none() || self.outcome.is_some())
    }

    pub fn holds(&self) -> bool {
        self.hold == Some(true)
    }

    pub fn cuts_power(&self) -> bool {
        self.then.is_some_and(|then| then != Then::Fatal)
    }

    /// By dword, from 10.
    pub fn ignored(&self) -> [u32; 6] {
        let Masks { cdw10, cdw11, cdw12, cdw13, cdw14, cdw15 } =
            self.ignore.clone().unwrap_or_default();
        [cdw10, cdw11, cdw12, cdw13, cdw14, cdw15].map(Option::unwrap_or_default)
    }

    /// The tables and opcodes that it can apply to, which are never none.
    pub fn commands(
        &self,
        name: &str,
        controller: &ControllerConfig,
    ) -> Result<Vec<(Option<Csi>, u8)>, ConfigError> {
        let key = |key: &str| format!("fault.{name}.{key}");
        let names: Vec<&str> = match &self.command {
            Some(Names::Separated(names)) => names.split(',').collect(),
            Some(Names::Listed(names)) => names.iter().map(String::as_str).collect(),
            None => Vec::new(),
        };
        check_range(&key("command (how many)"), names.len(), self.command.iter().len()..=64)?;
        let named: Result<Vec<_>, _> = names.into_iter().map(commands_named).collect();
        // Each of these must have a command left at the end.
        let mut groups = named.map_err(|problem| ConfigError { key: key("command"), problem })?;
        if self.command.is_none() {
            let opcodes = self.opcode.map_or(0..=u8::MAX, |opcode| opcode..=opcode);
            let tables = TABLES.into_iter().filter(|set| set.is_none() == (self.queue == Some(0)));
            groups.push(
                tables.flat_map(|set| opcodes.clone().map(move |code| (set, code))).collect(),
            );
        }
        let mut narrow = |name, problem, test: &dyn Fn((Option<Csi>, u8)) -> bool| {
            groups.iter_mut().for_each(|group| group.retain(|command| test(*command)));
            check(!groups.iter().any(Vec::is_empty), &key(name), || problem)
        };
        narrow("command", "the drive does not have its command set; name another", &|(set, _)| {
            set.is_none_or(|set| controller.has_set(set))
        })?;
        narrow("queue", "admin commands are on queue 0, and no others are", &|(set, _)| {
            self.queue.is_none_or(|queue| set.is_none() == (queue == 0))
        })?;
        narrow("lba", "the command has no starting LBA; remove it", &|command| {
            self.lba.is_none() || is_one_of(&ADDRESSED, command)
        })?;
        narrow("corrupt", "the command neither stores nor returns that; remove it", &|command| {
            self.corrupt.is_none_or(|part| part.is_in(command))
        })?;
        Ok(groups.concat())
    }

    pub fn validate(&self, name: &str, controller: &ControllerConfig) -> Checked {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        check(plain && (1..=LONGEST_NAME).contains(&name.len()), "fault", || {
            format!("{name:?} cannot name a rule; use 1 to {LONGEST_NAME} letters, digits, - and _")
        })?;
        let key = |key: &str| format!("fault.{name}.{key}");
        self.commands(name, controller)?;
        let nsid = self.nsid.filter(|nsid| *nsid != nvmelab_spec::ALL_NAMESPACES);
        check_range(&key("nsid"), nsid.unwrap_or(0), 0..=LAST_LENT)?;
        let known = controller.check_controller(self.controller.unwrap_or(0));
        known.map_err(|problem| ConfigError { key: key("controller"), problem })?;
        check_range(&key("queue"), self.queue.unwrap_or(0), 0..=controller.io_queues)?;
        for (name, count) in [("nth", self.nth), ("times", self.times)] {
            check(count != Some(0), &key(name), || "it counts from 1; use that or more")?;
        }
        let chance = self.probability.unwrap_or(Percent::whole(100));
        check_range(&key("probability"), chance, Percent::LEAST..=Percent::whole(100))?;
        check_range(&key("flip"), self.flip.unwrap_or(1), 1..=u8::MAX)?;
        match self.conflicts().into_iter().find(|(_, applies, _)| *applies) {
            Some((name, _, problem)) => {
                Err(ConfigError { key: key(name), problem: problem.into() })
            }
            None => check(self.has_effect(), &format!("fault.{name}"), || {
                "the rule does nothing; give it status, execute, result, delay, hold, drop, \
                 corrupt, ignore or then"
            }),
        }
    }

    fn has_effect(&self) -> bool {
        self.alters_completion() || self.acts_early()
    }

    fn alters_completion(&self) -> bool {
        let delays = self.delay.is_some_and(|delay| delay.0 > 0);
        self.status.is_some() || self.result.is_some() || self.drop.is_some() || delays
    }

    /// Whether it must fire before the command's outcome is known.
    fn acts_early(&self) -> bool {
        !self.executes()
            || self.holds()
            || self.corrupt.is_some()
            || self.then.is_some()
            || self.ignored() != [0; 6]
    }

    /// Keys that another would leave without effect, each with whether that is so, and the fix.
    fn conflicts(&self) -> [(&'static str, bool, &'static str); 15] {
        let fails = self.status.is_some_and(|name| name.0 != Status::Success);
        let random_place = self.corrupt.is_some() && (self.offset.is_none() || self.flip.is_none());
        let failed = self.outcome.is_some_and(|outcome| !outcome.is(Status::Success));
        let unchanged = self.status.is_some_and(|name| self.outcome == Some(name.into()));
        let random = self.probability.is_some_and(|chance| chance < Percent::whole(100))
            || random_place
            || self.cuts_power();
        let completes = self.status.is_some()
            || self.result.is_some()
            || self.delay.is_some()
            || self.drop == Some(Dropped::Interrupt);
        let (no_corrupt, skipped) = (self.corrupt.is_none(), !self.executes());
        const NOT_RUN: &str = "the command is not executed; set execute = true";
        [
            ("opcode", self.opcode.is_some() && self.command.is_some(), "keep it or `command`"),
            ("nth", self.nth.is_some() && self.probability.is_some(), "keep it or `probability`"),
            ("seed", self.seed.is_some() && !random, "nothing in the rule is random; remove it"),
            ("do_not_retry", self.do_not_retry.is_some() && !fails, "it needs an error `status`"),
            (
                "result",
                self.result.is_some() && (fails || (failed && self.status.is_none())),
                "an error has no result; remove it",
            ),
            (
                "status",
                unchanged && self.do_not_retry.is_none(),
                "it is the `outcome`; give another",
            ),
            (
                "ignore",
                self.ignore.is_some() && self.ignored() == [0; 6],
                "it has no bits; give some",
            ),
            ("abortable", self.abortable.is_some() && !self.holds(), "it needs hold = true"),
            ("offset", self.offset.is_some() && no_corrupt, "it needs `corrupt`"),
            ("flip", self.flip.is_some() && no_corrupt, "it needs `corrupt`"),
            ("corrupt", !no_corrupt && skipped, NOT_RUN),
            ("ignore", self.ignore.is_some() && skipped, NOT_RUN),
            (
                "outcome",
                self.outcome.is_some() && self.acts_early(),
                "the command has run by then; use only status, result, delay and drop with it",
            ),
            (
                "drop",
                self.drop == Some(Dropped::Completion) && completes,
                "there is no completion to change; remove status, result and delay",
            ),
            (
                "then",
                self.then.is_some() && self.alters_completion(),
                "the command never completes; remove status, result, delay and drop",
            ),
        ]
    }
}
