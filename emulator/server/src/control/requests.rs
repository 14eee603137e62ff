//! What the control socket can be asked. docs/control.md describes each request.

use anyhow::{Context, Error, Result};
use nvmelab_config::profile;
use nvmelab_controller::{AnaState, PowerCut, ZoneFate};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Hosted;

#[derive(Deserialize, Serialize)]
#[serde(tag = "command", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Request {
    Counters {},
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
}

/// Runs the commands that one rule or any holds, each with its own host, and counts them.
fn release_held(device: &mut impl Hosted, name: Option<&str>) -> Result<usize> {
    let ids = device.drive().config().controllers();
    let release = |id| device.with_host(id, |drive, host| drive.release_held(id, host, name));
    ids.map(release).sum::<Result<_, _>>().map_err(Error::msg)
}

impl Request {
    pub fn run(self, device: &mut impl Hosted) -> Result<Value> {
        let drive = device.drive();
        Ok(match self {
            Self::Counters {} => drive.counters(),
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
                release_held(device, name.as_deref())?;
                device.drive().remove_rules(name.as_deref());
                Value::Null
            }
            Self::FaultRelease { name } => {
                let name = name.as_deref().map(profile::normalise);
                json!(release_held(device, name.as_deref())?)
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
            Self::PowerOn {} => json!(drive.restore_power().map_err(Error::msg)?),
        })
    }
}
