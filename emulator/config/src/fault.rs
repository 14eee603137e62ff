//! The `[fault.NAME]` tables.

use nvmelab_spec::Status;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::{Checked, ConfigError, check, check_range};
use crate::names::{Outcome, Pattern, Span, StatusName};
use crate::units::{Percent, Time};
use crate::{Choice, ControllerConfig, LAST_LENT, check_combination};

pub const MAX_RULES: usize = 256;
const LONGEST_NAME: usize = 64;
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Dropped {
    Completion,
    Interrupt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    Data,
    Metadata,
    Guard,
    ApplicationTag,
    ReferenceTag,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Then {
    Fatal,
    PowerCut,
    PowerOff,
}

/// A name, or several in a list or between commas: `"read"`, `["read", "write"]`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(untagged, expecting = "expected a command's name, or a list of them")]
pub enum Names {
    Separated(String),
    Listed(Vec<String>),
}

/// Declares a table whose keys may all be left out.
macro_rules! optional_keys {
    ($name:ident { $($(#[$doc:meta])* $key:ident: $type:ty,)* }) => {
        #[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$doc])* #[serde(skip_serializing_if = "Option::is_none")] pub $key: Option<$type>,)*
        }
    };
}

optional_keys! {
    Masks {
        /// The bits of dword 10.
        cdw10: u32,
        /// The bits of dword 11.
        cdw11: u32,
        /// The bits of dword 12.
        cdw12: u32,
        /// The bits of dword 13.
        cdw13: u32,
        /// The bits of dword 14.
        cdw14: u32,
        /// The bits of dword 15.
        cdw15: u32,
    }
}

optional_keys! {
    RuleConfig {
        /// Matches these commands, by the trace's names with hyphens: `read`, `write-zeroes`,
        /// `zone-append`, `get-log-page`. The error for an unknown name suggests the nearest.
        command: Names,
        /// Matches this opcode, in the place of `command`. It may be one that the drive does not
        /// have.
        opcode: u8,
        /// Matches this NSID field.
        nsid: u32,
        /// Matches commands to this controller, counting from 0.
        controller: u16,
        /// Matches this submission queue, of which 0 is the admin queue.
        queue: u16,
        /// Matches a command whose blocks overlap these. For Zone Append they start at the zone's
        /// start. Copy has only its first destination block, and zone management the block that it
        /// names. Dataset Management never matches.
        lba: Span,
        /// Matches dword 10. With `get-log-page`, `"0x02/0xff"` is the SMART log.
        cdw10: Pattern,
        /// Matches dword 11.
        cdw11: Pattern,
        /// Matches dword 12.
        cdw12: Pattern,
        /// Matches dword 13.
        cdw13: Pattern,
        /// Matches dword 14.
        cdw14: Pattern,
        /// Matches dword 15.
        cdw15: Pattern,
        /// Matches the status that the command would get without the rule. The only effects that
        /// such a rule can have are `status`, `result`, `delay` and `drop`. A fused command that is
        /// aborted without running matches only rules with this key.
        outcome: Outcome,

        /// Fires on this match, counting from 1, and on those that follow until it has fired
        /// `times` times.
        nth: u64,
        /// Fires with this chance, from `"0.01%"`. By default every match fires.
        probability: Percent,
        /// The seed of `probability`, `corrupt` and `then`, which is 1 by default. The same seed
        /// and commands give the same faults.
        seed: u64,
        /// Fires at most so often. The default is once with `nth`, and otherwise no limit.
        times: u64,

        /// The command is not executed, and gets this status. An error is logged and counted like
        /// any other. With `"success"`, the drive acknowledges a command that it has not run.
        status: StatusName,
        /// The Do Not Retry bit of an error `status`. The default is true.
        do_not_retry: bool,
        /// True runs the command in spite of `status`. False, with no `status`, reports success
        /// without running the command.
        execute: bool,
        /// Replaces dwords 0 and 1 of a successful completion, with a number below 2^63.
        result: u64,
        /// Adds this time. The command takes effect at once, and cannot be aborted.
        delay: Time,
        /// True keeps the command, unexecuted, until `ctl fault release`, or until the rule is
        /// removed. A reset or the deletion of its queue drops it. Fused commands are never held.
        hold: bool,
        /// Whether Abort ends a held command. The default is true.
        abortable: bool,
        /// With `"completion"`, the command runs and is never answered. With `"interrupt"`, its
        /// completion raises none, though a later one may.
        drop: Dropped,
        /// Flips bits of one byte of this part of the command's blocks.
        corrupt: Part,
        /// Which byte `corrupt` changes, counted from the command's first block, or the first in
        /// `lba`. By default the seed chooses.
        offset: u64,
        /// Which bits of that byte are flipped. By default the seed chooses.
        flip: u8,
        /// What happens once the command has run, in the place of its completion. `"power-off"` is
        /// a cut that stays off. A cut keeps half of the cache.
        then: Then,
        /// Bits of the command that the drive takes for zero. `ignore.cdw12 = 0x4000_0000` ignores
        /// FUA.
        ignore: Masks,
    }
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

    /// The bits that the rule hides in each dword from 10 on.
    pub fn ignored(&self) -> [u32; 6] {
        let Masks { cdw10, cdw11, cdw12, cdw13, cdw14, cdw15 } =
            self.ignore.clone().unwrap_or_default();
        [cdw10, cdw11, cdw12, cdw13, cdw14, cdw15].map(Option::unwrap_or_default)
    }

    /// The names in its `command` key.
    pub fn command_names(&self) -> Vec<&str> {
        match &self.command {
            Some(Names::Separated(names)) => names.split(',').collect(),
            Some(Names::Listed(names)) => names.iter().map(String::as_str).collect(),
            None => Vec::new(),
        }
    }

    /// Whether its commands exist and suit it is for the drive to say, since that has their rows.
    pub fn validate(&self, name: &str, controller: &ControllerConfig) -> Checked {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        check(plain && (1..=LONGEST_NAME).contains(&name.len()), "fault", || {
            format!("{name:?} cannot name a rule; use 1 to {LONGEST_NAME} letters, digits, - and _")
        })?;
        let key = |key: &str| format!("fault.{name}.{key}");
        let names = self.command_names().len();
        check_range(&key("command (how many)"), names, self.command.iter().len()..=64)?;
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
        check_combination(controller, Choice::Corruption.only_if(self.corrupt.is_some()))?;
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
