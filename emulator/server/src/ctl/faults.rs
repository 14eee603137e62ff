//! The `ctl` commands for faults and power.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use nvmelab_config::{Condition, Percent};
use nvmelab_drive::{PowerCut, RuleStatus};
use serde_json::{Value, json};

use super::tables;
use crate::control::{Client, Request};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Add, list and remove rules that make chosen commands go wrong
    #[command(subcommand)]
    Fault(RuleAction),
    /// Show the drive's health, media and readiness, after any changes
    Condition {
        /// Keys of a profile's [condition] table, as in read_only=true; KEY= restores one
        #[arg(value_name = "KEY=VALUE")]
        settings: Vec<String>,
        /// Start from a drive with nothing wrong
        #[arg(long)]
        healthy: bool,
    },
    /// Set a controller's fatal status, until the host resets it
    Fatal {
        /// Which, on a drive that has several
        #[arg(long, value_name = "CNTLID", default_value_t = 0)]
        controller: u16,
    },
    /// Cut the power, losing some of what is not flushed, and switch it on again
    PowerCut {
        #[command(flatten)]
        loss: Loss,
        /// Leave it off until power-on
        #[arg(long)]
        stay_off: bool,
    },
    /// End a power cut that was to stay off
    PowerOn,
    /// Show whether the power is on
    Power,
    /// Pull the drive out of its slot by surprise, which cuts its power
    Remove(Loss),
    /// Put a removed drive back
    Insert,
    /// List what the last power cut has lost
    Lost,
    /// Remember what the namespaces hold now
    Snapshot {
        /// What `restore` can call it
        name: Option<String>,
        /// Take none, but drop all snapshots and free their memory
        #[arg(long, conflicts_with = "name")]
        forget: bool,
    },
    /// Go back to a snapshot, by way of a power cycle
    Restore {
        /// The snapshot to go back to [default: the newest]
        name: Option<String>,
    },
}

#[derive(Clone, Copy, clap::Args)]
pub struct Loss {
    /// Chooses what is lost
    #[arg(long, default_value_t = PowerCut::default().seed)]
    seed: u64,
    /// How much of the write cache reaches the media
    #[arg(long, value_name = "PERCENT", default_value_t = PowerCut::default().keep)]
    keep: Percent,
}

#[derive(clap::Subcommand)]
pub enum RuleAction {
    /// Add a rule
    Add {
        /// What the other commands call the rule
        #[arg(value_parser = name)]
        name: String,
        /// Keys of a profile's [fault.NAME] table, as in command=read status=internal-error
        #[arg(value_name = "KEY=VALUE", required = true)]
        settings: Vec<String>,
    },
    /// Show the rules, and how often each has matched and fired
    List,
    /// Run the commands that a rule holds, or that any does
    Release {
        /// The rule [default: every rule]
        name: Option<String>,
    },
    /// Remove a rule, and run the commands that it holds
    Remove {
        /// The rule
        name: String,
    },
    /// Remove every rule
    Clear,
}

fn name(text: &str) -> Result<String, &'static str> {
    if text.contains('=') {
        Err("put a name for the rule before its keys")
    } else {
        Ok(text.into())
    }
}

impl Action {
    fn request(&self) -> Request {
        match self {
            Self::Fault(RuleAction::Add { name, settings }) => Request::FaultAdd {
                name: name.clone(),
                rule: Default::default(),
                set: settings.clone(),
            },
            Self::Fault(RuleAction::List) => Request::Faults {},
            Self::Fault(RuleAction::Release { name }) => {
                Request::FaultRelease { name: name.clone() }
            }
            Self::Fault(RuleAction::Remove { name }) => {
                Request::FaultRemove { name: Some(name.clone()) }
            }
            Self::Fault(RuleAction::Clear) => Request::FaultRemove { name: None },
            Self::Condition { settings, healthy } => Request::Condition {
                replace: healthy.then(Default::default),
                set: settings.clone(),
            },
            &Self::Fatal { controller } => Request::Fatal { controller },
            &Self::PowerCut { loss: Loss { seed, keep }, stay_off } => {
                Request::PowerCut(PowerCut { seed, keep, stay_off })
            }
            Self::PowerOn => Request::PowerOn {},
            Self::Power => Request::Power {},
            &Self::Remove(Loss { seed, keep }) => {
                Request::Remove { seed: Some(seed), keep: Some(keep) }
            }
            Self::Insert => Request::Insert {},
            Self::Lost => Request::Lost {},
            Self::Snapshot { forget: true, .. } => Request::ForgetSnapshots {},
            Self::Snapshot { name, .. } => {
                Request::Snapshot { name: name.clone().unwrap_or_default() }
            }
            Self::Restore { name } => Request::Restore { name: name.clone() },
        }
    }

    pub(super) fn run(&self, client: &mut Client, json: bool, out: &mut impl Write) -> Result<()> {
        let answer: Value = client.ask(&self.request())?;
        let is_empty = answer.as_array().is_some_and(Vec::is_empty);
        let text = match self {
            _ if answer.is_null() => String::new(),
            _ if json => format!("{answer:#}\n"),
            Self::Fault(RuleAction::Add { .. }) => String::new(),
            Self::Fault(RuleAction::List) if is_empty => "# no rules\n".into(),
            Self::Fault(RuleAction::List) => {
                let rules: Vec<RuleStatus> = serde_json::from_value(answer)?;
                rules.iter().map(rule_as_toml).collect::<Result<Vec<_>>>()?.join("\n")
            }
            Self::Condition { .. } => {
                let condition: Condition = serde_json::from_value(answer)?;
                toml::to_string(&BTreeMap::from([("condition", condition)]))?
            }
            Self::PowerCut { .. } | Self::Remove(_) if is_empty => {
                "the write cache was empty\n".into()
            }
            Self::Power => if answer["on"] == true { "on\n" } else { "off\n" }.into(),
            Self::PowerCut { .. } | Self::Remove(_) => {
                let lost: Value = client.ask(&Request::Lost {})?;
                tables::render(&json!({ "write cache": answer, "lost": lost }))
            }
            Self::Lost if is_empty => "nothing was lost\n".into(),
            Self::Lost => tables::render(&json!({ "lost": answer })),
            _ => format!("released {answer}\n"),
        };
        Ok(out.write_all(text.as_bytes())?)
    }
}

/// As a profile would have it.
fn rule_as_toml(RuleStatus { name, matched, fired, held, rule }: &RuleStatus) -> Result<String> {
    let table = toml::to_string(&BTreeMap::from([("fault", BTreeMap::from([(name, rule)]))]))?;
    Ok(format!("# matched {matched}, fired {fired}, holding {held}\n{table}"))
}
