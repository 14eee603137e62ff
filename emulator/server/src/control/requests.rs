//! What the control socket can be asked. docs/reference/control.md describes each request.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use nvmelab_config::{Percent, profile};
use nvmelab_drive::{AnaState, Drive, Outages, PowerCut, QueueCounters, ZoneFate};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Deserialize, Serialize)]
#[serde(tag = "command", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Request {
    Counters {},
    Sample {},
    Latency {
        replace: Option<toml::Table>,
        #[serde(default)]
        set: Vec<String>,
    },
    Trace {
        enable: Option<bool>,
        #[serde(default)]
        after: u64,
    },
    Zone {
        nsid: u32,
        zone: usize,
        r#become: ZoneFate,
    },
    Faults {},
    FaultAdd {
        name: String,
        #[serde(default)]
        rule: toml::Table,
        #[serde(default)]
        set: Vec<String>,
    },
    FaultRemove {
        name: Option<String>,
    },
    FaultRelease {
        name: Option<String>,
    },
    Condition {
        replace: Option<toml::Table>,
        #[serde(default)]
        set: Vec<String>,
    },
    Fatal {
        #[serde(default)]
        controller: u16,
    },
    Ana {
        controller: Option<u16>,
        group: Option<u32>,
        state: Option<AnaState>,
    },
    PowerCut(PowerCut),
    PowerOn {},
    Power {},
    /// A drive that is out of its slot is a drive without power, so this is a cut that stays off.
    Remove {
        seed: Option<u64>,
        keep: Option<Percent>,
    },
    Insert {},
    Lost {},
    Snapshot {
        #[serde(default)]
        name: String,
    },
    Restore {
        name: Option<String>,
    },
    ForgetSnapshots {},
    /// This and the next three are for `nvmelab crash`.
    Record {
        path: PathBuf,
        output: PathBuf,
    },
    EndSetUp {},
    EndRecording {},
    Replay {
        path: PathBuf,
        point: usize,
        /// A file that lists the lost pieces as JSON, since there can be more than a request holds.
        lost: PathBuf,
        #[serde(default)]
        power_cycle: bool,
    },
}

impl Request {
    /// `count` asks the transports for their counters.
    pub fn run(
        self,
        drive: &mut Drive,
        count: impl FnOnce(&mut Drive) -> QueueCounters,
    ) -> Result<Value> {
        Ok(match self {
            Self::Counters {} => {
                let transports = count(drive);
                drive.counters(&transports)
            }
            Self::Sample {} => json!(drive.sample()),
            Self::Latency { replace, set } => {
                if replace.is_some() || !set.is_empty() {
                    let base =
                        replace.map_or_else(|| toml::Table::try_from(drive.latency()), Ok)?;
                    drive.set_latency(&profile::section(&["latency"], base, &set)?.latency)?;
                }
                json!(drive.latency())
            }
            Self::Trace { enable, after } => {
                enable.into_iter().for_each(|on| drive.set_tracing(on));
                json!(drive.trace(after))
            }
            Self::Zone { nsid, zone, r#become } => {
                drive.change_zone(nsid, zone, r#become).map_err(Error::msg)?;
                Value::Null
            }
            Self::Faults {} => json!(drive.rules()),
            Self::FaultAdd { name, rule, set } => {
                let name = profile::normalise(&name);
                let mut config = profile::section(&["fault", &name], rule, &set)?;
                drive
                    .add_rule(&name, config.rules.remove(&name).context("give the rule a name")?)?;
                json!(name)
            }
            Self::FaultRemove { name } => {
                let name = name.as_deref().map(profile::normalise);
                drive.release_held(name.as_deref()).map_err(Error::msg)?;
                drive.remove_rules(name.as_deref());
                Value::Null
            }
            Self::FaultRelease { name } => {
                let name = name.as_deref().map(profile::normalise);
                json!(drive.release_held(name.as_deref()).map_err(Error::msg)?)
            }
            Self::Condition { replace, set } => {
                let base = replace.map_or_else(|| toml::Table::try_from(drive.condition()), Ok)?;
                drive.set_condition(profile::section(&["condition"], base, &set)?.condition)?;
                json!(drive.condition())
            }
            Self::Ana { controller: id, group, state } => {
                json!(drive.change_ana(id, group, state).map_err(Error::msg)?)
            }
            Self::Fatal { controller: id } => {
                drive.config().check_controller(id).map_err(Error::msg)?;
                drive.fail_fatally(id);
                Value::Null
            }
            Self::PowerCut(cut) => json!(drive.cut_power(cut).map_err(Error::msg)?),
            Self::Remove { seed, keep } => {
                let usual = PowerCut::default();
                let (seed, keep) = (seed.unwrap_or(usual.seed), keep.unwrap_or(usual.keep));
                json!(drive.remove(seed, keep).map_err(Error::msg)?)
            }
            Self::PowerOn {} | Self::Insert {} => json!(drive.restore_power().map_err(Error::msg)?),
            Self::Lost {} => json!(drive.lost()),
            Self::Snapshot { name } => json!(drive.take_snapshot(&name).map_err(Error::msg)?),
            Self::Restore { name } => json!(drive.restore(name.as_deref()).map_err(Error::msg)?),
            Self::ForgetSnapshots {} => json!(drive.forget_snapshots()),
            Self::Record { path, output } => {
                json!(drive.start_recording(&path, &output).map(drop).map_err(Error::msg)?)
            }
            Self::EndSetUp {} => json!(drive.end_set_up().map_err(Error::msg)?),
            Self::EndRecording {} => json!(drive.stop_recording().map_err(Error::msg)?),
            Self::Replay { path, point, lost, power_cycle } => {
                let list = File::open(&lost).with_context(|| lost.display().to_string())?;
                let lost = serde_json::from_reader(BufReader::new(list))?;
                if power_cycle {
                    let cut = PowerCut { keep: Percent::whole(100), ..Default::default() };
                    drive.cut_power(cut).map_err(Error::msg)?;
                }
                json!(drive.replay(&path, point, &lost).map_err(Error::msg)?)
            }
            Self::Power {} => {
                let Outages { removed, cuts, removals } = drive.outages();
                json!({ "on": drive.is_powered(), "removed": removed, "cuts": cuts, "removals": removals })
            }
        })
    }
}
