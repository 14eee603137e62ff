//! What the control socket can be asked. docs/control.md describes each request.

use anyhow::{Context, Error, Result};
use nvmelab_controller::{Controller, Host, PowerCut, ZoneFate};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::profile;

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
    Fatal {},
    PowerCut(PowerCut),
    PowerOn {},
}

impl Request {
    pub fn run(self, controller: &mut Controller, host: &dyn Host) -> Result<Value> {
        Ok(match self {
            Self::Counters {} => controller.counters(),
            Self::Latency { replace, set } => {
                if replace.is_some() || !set.is_empty() {
                    let base =
                        replace.map_or_else(|| toml::Table::try_from(controller.latency()), Ok)?;
                    controller.set_latency(&profile::section(&["latency"], base, &set)?.latency)?;
                }
                json!(controller.latency())
            }
            Self::Trace { enable, after } => {
                enable.into_iter().for_each(|on| controller.set_tracing(on));
                json!(controller.trace(after))
            }
            Self::Zone { nsid, zone, r#become } => {
                controller.change_zone(nsid, zone, r#become).map_err(Error::msg)?;
                Value::Null
            }
            Self::Faults {} => json!(controller.rules()),
            Self::FaultAdd { name, rule, set } => {
                let name = profile::normalise(&name);
                let mut config = profile::section(&["fault", &name], rule, &set)?;
                controller
                    .add_rule(&name, config.rules.remove(&name).context("give the rule a name")?)?;
                json!(name)
            }
            Self::FaultRemove { name } => {
                let name = name.as_deref().map(profile::normalise);
                json!(controller.remove_rules(host, name.as_deref()).map_err(Error::msg)?)
            }
            Self::FaultRelease { name } => {
                let name = name.as_deref().map(profile::normalise);
                json!(controller.release_held(host, name.as_deref()).map_err(Error::msg)?)
            }
            Self::Condition { replace, set } => {
                let base =
                    replace.map_or_else(|| toml::Table::try_from(controller.condition()), Ok)?;
                controller
                    .set_condition(profile::section(&["condition"], base, &set)?.condition)?;
                json!(controller.condition())
            }
            Self::Fatal {} => {
                controller.fail_fatally();
                Value::Null
            }
            Self::PowerCut(cut) => json!(controller.cut_power(host, cut).map_err(Error::msg)?),
            Self::PowerOn {} => json!(controller.restore_power(host).map_err(Error::msg)?),
        })
    }
}
