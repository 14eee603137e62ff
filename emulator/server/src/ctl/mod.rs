//! `nvmelab ctl`: a client of the control socket.

mod faults;
mod tables;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nvmelab_config::LatencyConfig;
use nvmelab_drive::{AnaState, TraceEntry, TracePage, ZoneFate};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::control::{Client, Request};
use crate::profile::{self, Overrides};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Options {
    /// The socket that was given to `nvmelab serve --control`
    #[arg(long, value_name = "PATH", global = true)]
    control: Option<PathBuf>,
    /// Print JSON instead of text
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show what each namespace, each handle and the flash have done
    Counters,
    /// Show the latency settings, after any changes
    Latency {
        /// Keys of a profile's [latency] table, as in read=20us; KEY= removes one
        #[arg(value_name = "KEY=VALUE")]
        settings: Vec<String>,
        /// Start from no latency
        #[arg(long)]
        off: bool,
        /// Start from this profile's latency
        #[arg(long, conflicts_with = "off")]
        profile: Option<PathBuf>,
    },
    /// Record commands and completions, and show them decoded
    Trace {
        /// What to do with the trace
        #[arg(value_enum, ignore_case = true)]
        mode: TraceMode,
    },
    /// Change a zone as failing media might
    Zone {
        /// The zoned namespace
        nsid: u32,
        /// The zone's number, from 0
        zone: usize,
        /// read-only, offline, finished, or new to undo any of those
        #[arg(value_name = "STATE", value_parser = word::<ZoneFate>)]
        fate: ZoneFate,
    },
    /// Show the ANA states, after any change
    Ana {
        /// optimized, non-optimized, inaccessible, persistent-loss or change
        #[arg(value_parser = word::<AnaState>)]
        state: Option<AnaState>,
        /// Only on this controller
        #[arg(long, value_name = "CNTLID")]
        controller: Option<u16>,
        /// Only of this group
        #[arg(long)]
        group: Option<u32>,
    },
    #[command(flatten)]
    Faults(faults::Action),
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum TraceMode {
    /// Start a new recording
    On,
    /// Stop recording, and keep what there is
    Off,
    /// Print what has been recorded
    Show,
    /// Switch it on, and print entries as they come, until interrupted
    Follow,
}

fn word<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_value(text.to_lowercase().replace('_', "-").into())
}

pub fn run(options: &Options) -> Result<()> {
    let path =
        options.control.as_ref().context("name the emulator's socket with --control PATH")?;
    let (mut client, mut out) = (Client::connect(path)?, io::stdout().lock());
    match &options.action {
        Action::Counters => match client.ask::<Value>(&Request::Counters {})? {
            counters if options.json => writeln!(out, "{counters:#}")?,
            counters => write!(out, "{}", tables::render(&counters))?,
        },
        Action::Latency { settings, off, profile } => {
            let loaded = profile.as_ref().map(|name| profile::load(name, &Overrides::default()));
            let base =
                loaded.transpose()?.map(|config| config.latency).or(off.then(Default::default));
            let (replace, set) = (base.map(toml::Table::try_from).transpose()?, settings.clone());
            match client.ask::<LatencyConfig>(&Request::Latency { replace, set })? {
                latency if options.json => writeln!(out, "{:#}", json!(latency))?,
                latency if latency.is_off() => writeln!(out, "# no latency")?,
                latency => {
                    let table = std::collections::BTreeMap::from([("latency", latency)]);
                    write!(out, "{}", toml::to_string(&table)?)?;
                }
            }
        }
        &Action::Ana { state, controller, group } => {
            match client.ask::<Value>(&Request::Ana { controller, group, state })? {
                rows if options.json => writeln!(out, "{rows:#}")?,
                rows => write!(out, "{}", tables::render(&json!({ "ana": rows })))?,
            }
        }
        Action::Faults(action) => action.run(&mut client, options.json, &mut out)?,
        Action::Trace { mode } => trace(&mut client, *mode, options.json, &mut out)?,
        &Action::Zone { nsid, zone, fate } => {
            client.ask(&Request::Zone { nsid, zone, r#become: fate })?
        }
    }
    Ok(())
}

fn trace(client: &mut Client, mode: TraceMode, json: bool, out: &mut impl Write) -> Result<()> {
    let enable = match mode {
        TraceMode::Show => None,
        mode => Some(!matches!(mode, TraceMode::Off)),
    };
    let first: TracePage = client.ask(&Request::Trace { enable, after: u64::MAX })?;
    let (mut after, last) = match mode {
        TraceMode::On | TraceMode::Off => return Ok(()),
        TraceMode::Show if first.newest == 0 && !first.enabled => {
            bail!("nothing has been recorded; run `nvmelab ctl trace on` first")
        }
        TraceMode::Show => (0, first.newest),
        TraceMode::Follow => (first.newest, u64::MAX),
    };
    while after < last {
        let page: TracePage = client.ask(&Request::Trace { enable: None, after })?;
        if page.lost > 0 {
            log::warn!("{} entries were overwritten before they could be shown", page.lost);
        }
        for entry in &page.entries {
            writeln!(out, "{}", if json { json!(entry).to_string() } else { line(entry) })?;
        }
        match page.entries.last() {
            Some(entry) => after = entry.number,
            None if !page.enabled || page.newest < after => break,
            None => std::thread::sleep(FOLLOW_INTERVAL),
        }
    }
    Ok(())
}

fn line(
    TraceEntry { time_us, controller, sqid, cid, nsid, name, detail, .. }: &TraceEntry,
) -> String {
    let what = match nsid {
        Some(0) => format!("> {name}"),
        Some(u32::MAX) => format!("> {name} nsid=all"),
        Some(nsid) => format!("> {name} nsid={nsid}"),
        None => format!("< {name}"),
    };
    let line = format!("{:13.6}  sq {sqid:<3} cid {cid:<5} {what} {detail}", time_us / 1e6);
    match controller {
        0 => line.trim_end().into(),
        _ => format!("{} (controller {controller})", line.trim_end()),
    }
}
