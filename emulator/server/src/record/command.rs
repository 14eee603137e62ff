//! `nvmelab record`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nvmelab_config::Time;
use rustix::process::Pid;

use super::page;
use super::recorder::{Plan, Recorder, USUAL_INTERVAL, interval};
use crate::control::{Client, Request};
use crate::relay::Relay;
use crate::signals::Stop;

const LONGEST: f64 = 1e8;

#[derive(clap::Args)]
#[command(after_help = "With a command, the exit status is the command's. Without one, it \
    records until --seconds have passed, it is interrupted or the drive stops.")]
pub struct CommandOptions {
    /// The drive's socket, which its --control or --samples names
    #[arg(long, value_name = "PATH", required_unless_present = "plot")]
    control: Option<PathBuf>,
    /// Where samples.csv and index.html go [default: recording; with --plot, beside the one
    /// recording, or comparison]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Stop after so long
    #[arg(long, value_parser = seconds, conflicts_with = "command")]
    seconds: Option<Duration>,
    /// The time between samples
    #[arg(long, value_name = "TIME", default_value = USUAL_INTERVAL, value_parser = interval)]
    interval: Time,
    /// What the plots call the recording [default: its directory's name]; with --plot, give one for
    /// each
    #[arg(long = "label", value_name = "TEXT")]
    labels: Vec<String>,
    /// Write no page, and so need no matplotlib
    #[arg(long)]
    no_page: bool,
    /// Record nothing, but draw a recording again, or up to four side by side; each is a directory
    /// or a CSV file
    #[arg(long, visible_alias = "compare", value_name = "RECORDING", num_args = 1..,
        conflicts_with_all = ["control", "seconds", "interval", "no_page", "command"])]
    plot: Vec<PathBuf>,
    /// For `nvmelab shell`: start at the first line of the input, and end at its end
    #[arg(long, hide = true, conflicts_with_all = ["command", "seconds"])]
    paced: bool,
    /// For `nvmelab shell`: a word of the command line that the page shows
    #[arg(long, hide = true, allow_hyphen_values = true)]
    job: Vec<OsString>,
    /// Run this, and record until it ends
    #[arg(value_name = "COMMAND", last = true)]
    command: Vec<OsString>,
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=LONGEST).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or(format!("give a number from 0.01 to {LONGEST}"))
}

/// A job's failure comes before its recording's, which is then only reported.
pub fn status_after(job: Result<ExitCode>, recording: Result<()>) -> Result<ExitCode> {
    match (job, recording) {
        (Ok(ExitCode::SUCCESS), Err(error)) => Err(error),
        (job, recording) => {
            recording.unwrap_or_else(|error| log::error!("{error:#}"));
            job
        }
    }
}

pub fn run(options: &CommandOptions) -> Result<ExitCode> {
    let Some(control) = &options.control else { return plot(options) };
    ensure!(options.labels.len() <= 1, "--label is given twice, but there is one recording");
    let plan = Plan {
        directory: options.out.as_deref().unwrap_or(Path::new("recording")),
        interval: options.interval,
        label: options.labels.first().map(String::as_str),
        job: if options.command.is_empty() { &options.job } else { &options.command },
        has_page: !options.no_page,
    };
    let mut client = Client::connect(control)?;
    if options.paced {
        return record_paced(&plan, client);
    }
    let Some((program, arguments)) = options.command.split_first() else {
        let (stop, mut recorder) = (Stop::on_signals()?, Recorder::new(&plan)?);
        recorder.add(client.ask(&Request::Sample {})?)?;
        if options.seconds.is_none() {
            log::info!("recording in {}; Ctrl-C ends it", plan.directory.display());
        }
        let ending = recorder.watch(&mut client, stop.descriptor(), options.seconds)?;
        return recorder.end(ending).map(|()| ExitCode::SUCCESS);
    };
    let relay = Relay::new();
    let following = Recorder::new(&plan)?.follow(client)?;
    match relay.unblock_in(Command::new(program).args(arguments)).spawn() {
        Ok(child) => {
            let status = relay.stand_for(Pid::from_child(&child));
            status_after(status.map_err(Into::into), following.finish())
        }
        Err(error) => {
            following.discard();
            let name = program.display();
            Err(error).context(format!("cannot run {name}; check its name, its mode and PATH"))
        }
    }
}

/// Prints a line once the options have been checked, and another once the recording has started.
fn record_paced(plan: &Plan<'_>, client: Client) -> Result<ExitCode> {
    let (recorder, mut lines) = (Recorder::new(plan)?, io::stdin().lines());
    writeln!(io::stdout(), "ready")?;
    if lines.next().is_some() {
        let following = recorder.follow(client)?;
        writeln!(io::stdout(), "started")?;
        lines.next();
        following.finish()?;
    }
    Ok(ExitCode::SUCCESS)
}

fn plot(options: &CommandOptions) -> Result<ExitCode> {
    let mut command = page::command()?;
    command.args(options.labels.iter().map(|label| format!("--label={label}")));
    if let Some(out) = &options.out {
        command.arg([OsString::from("--out="), out.into()].into_iter().collect::<OsString>());
    }
    Err(command.arg("--").args(&options.plot).exec()).context("cannot run Python")
}
