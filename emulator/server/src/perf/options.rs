//! The command line, and which of its options go together.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{ArgGroup, value_parser};
use nvmelab_config::Size;

use super::job::Pattern;
use crate::profile::Overrides;
use crate::serve::DoorbellMode;

const USUAL_RUN: Duration = Duration::from_secs(3);
const LONGEST_RUN: f64 = 86400.0;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("others").args(["socket", "against"]).multiple(true)))]
pub struct Options {
    /// Measure the device on this socket, instead of an emulator of its own
    #[arg(long, value_name = "PATH", conflicts_with_all = ["profile", "settings", "doorbells"])]
    pub(super) socket: Option<PathBuf>,
    /// Compare it with the device on this socket, in alternating runs
    #[arg(long, value_name = "PATH")]
    pub(super) against: Option<PathBuf>,
    /// With --against: how many runs each device gets
    #[arg(long, requires = "against", default_value_t = 5, value_parser = value_parser!(u16).range(1..=1000))]
    pub(super) rounds: u16,
    /// With --against: stop each server's process while it waits its turn, in case it polls
    #[arg(long, requires = "against")]
    pub(super) pause: bool,
    /// Overwrite the span on --socket and --against first, so that reads do not meet holes
    #[arg(long, requires = "others")]
    pub(super) fill: bool,
    /// Leave its own emulator empty, as a new drive is
    #[arg(long, conflicts_with_all = ["socket", "fill"])]
    pub(super) no_fill: bool,
    /// After the fill, overwrite the span N times at random, to bring flash to its steady state [N: 2]
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "2", value_parser = value_parser!(u16).range(1..=1000))]
    pub(super) precondition: Option<u16>,
    /// Check the data of every read, and read writes back; this lowers the rate
    #[arg(long)]
    pub(super) verify: bool,
    /// The profile of its own emulator, which is filled first
    #[arg(long, default_value = "nvm")]
    pub(super) profile: PathBuf,
    #[command(flatten)]
    pub(super) overrides: Overrides,
    /// The doorbells of its own emulator [default: mapped, or trapped for --replay]
    #[arg(long, value_enum, ignore_case = true)]
    doorbells: Option<DoorbellMode>,
    /// Run its own emulator on a simulated clock: nothing sleeps, and the same options give the same figures
    #[arg(long)]
    pub(super) virtual_time: bool,
    /// With --virtual-time: also print, on standard error, the real time and memory that it took
    #[arg(long, requires = "virtual_time")]
    pub(super) wall_time: bool,
    /// What to do; the write patterns destroy the span's contents [default: randread]
    #[arg(long, value_enum, ignore_case = true)]
    pattern: Option<Pattern>,
    /// Bytes in each command [default: one block, or a 4 KiB value]
    #[arg(long)]
    pub(super) size: Option<Size>,
    /// Commands in flight in each queue; with --replay, the most
    #[arg(long, default_value_t = 128, value_parser = value_parser!(u16).range(1..))]
    pub(super) depth: u16,
    /// Queue pairs, each with an equal share of the span
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub(super) queues: u16,
    /// Threads of its own that share the queues; each needs a core
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub(super) threads: u16,
    /// How long to measure, in simulated time with --virtual-time [default: 3, or all of a trace]
    #[arg(long, value_parser = seconds)]
    seconds: Option<Duration>,
    /// How much of the namespace to use, from its start [default: up to 512 MiB, or all with --replay or --precondition]
    #[arg(long)]
    pub(super) span: Option<Size>,
    /// The namespace to use
    #[arg(long, default_value_t = 1)]
    pub(super) nsid: u32,
    /// For the random addresses; vary it between runs that age one drive
    #[arg(long, default_value_t = 1)]
    pub(super) seed: u64,
    /// Meanwhile, keep an endless program running in slot 4 of this compute namespace
    #[arg(long, value_name = "NSID")]
    pub(super) beside_program: Option<u32>,
    /// Print JSON instead of text
    #[arg(long)]
    pub(super) json: bool,
    /// Take the load from a fio iolog or from blkparse's text; - is standard input. Its writes destroy the span's contents
    #[arg(long, value_name = "FILE")]
    pub(super) replay: Option<PathBuf>,
    /// With --replay: ignore the trace's times, and go as fast as --depth allows
    #[arg(long, requires = "replay")]
    pub(super) no_stall: bool,
    /// With --replay: take only this file or device of the trace, such as 259,0; several get equal shares of the span
    #[arg(long = "source", value_name = "NAME", requires = "replay")]
    pub(super) sources: Vec<String>,
    /// With --replay: fold addresses that are past the span into it
    #[arg(long, requires = "replay")]
    pub(super) wrap: bool,
    /// With --replay: ignore the trace's placement identifiers
    #[arg(long, requires = "replay")]
    pub(super) no_placement: bool,
    #[command(flatten)]
    pub(super) record: crate::record::Options,
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=LONGEST_RUN).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or(format!("give a number from 0.01 to {LONGEST_RUN}"))
}

/// Each row has whether another option was given, its name, and why it cannot go with `option`.
fn refuse(option: &str, conflicts: &[(bool, &str, &str)]) -> Result<()> {
    match conflicts.iter().find(|(is_given, ..)| *is_given) {
        Some((_, other, reason)) => bail!("{other} cannot go with {option}: {reason}"),
        None => Ok(()),
    }
}

impl Options {
    pub(super) fn pattern(&self) -> Pattern {
        self.pattern.unwrap_or(Pattern::Randread)
    }

    pub(super) fn duration(&self) -> Duration {
        self.seconds.unwrap_or(if self.replay.is_some() { Duration::MAX } else { USUAL_RUN })
    }

    /// An idle emulator naps between looks at mapped doorbells, and a trace has pauses.
    pub(super) fn doorbells(&self) -> DoorbellMode {
        let usual =
            if self.replay.is_some() { DoorbellMode::Trapped } else { DoorbellMode::Mapped };
        self.doorbells.unwrap_or(usual)
    }

    /// Whether the first device is filled. That of --against is filled only by --fill.
    pub(super) fn fills(&self) -> bool {
        self.fill || (self.socket.is_none() && !self.no_fill)
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { queues, threads, .. } = *self;
        if self.virtual_time {
            self.check_virtual_time()?;
        }
        if self.replay.is_some() {
            self.check_replay()?;
        }
        ensure!(
            !self.record.is_wanted() || (self.socket.is_none() && self.against.is_none()),
            "--record is for a run on perf's own emulator alone; for another, use `nvmelab record \
             --control PATH -- nvmelab perf --socket ...`"
        );
        ensure!(
            threads <= queues,
            "--threads {threads} needs a queue for each; add --queues {threads}"
        );
        let fix = if self.no_fill { "leave out --no-fill" } else { "add --fill to allow that" };
        let fills_all = self.fills() && (self.fill || self.against.is_none());
        ensure!(
            !self.verify || fills_all,
            "--verify must first overwrite the span with data that it knows; {fix}"
        );
        ensure!(
            self.precondition.is_none() || fills_all,
            "--precondition must first overwrite the span in order; {fix}"
        );
        if let (Some(socket), Some(against)) = (&self.socket, &self.against) {
            ensure!(
                socket.canonicalize().ok().is_none_or(|it| against.canonicalize().ok() != Some(it)),
                "--against is the same as --socket; name a second device"
            );
        }
        Ok(())
    }

    fn check_virtual_time(&self) -> Result<()> {
        let elsewhere = "a device on a socket keeps real time; simulate one with --profile";
        let bells = "no time passes between the host and the drive; leave it out";
        let threads = "the simulated host is never busy, so one thread keeps up; leave it out";
        let program = "a program takes this machine's time, which is not simulated; leave it out";
        let conflicts = [
            (self.socket.is_some(), "--socket", elsewhere),
            (self.against.is_some(), "--against", elsewhere),
            (self.doorbells.is_some(), "--doorbells", bells),
            (self.threads > 1, "--threads", threads),
            (self.beside_program.is_some(), "--beside-program", program),
        ];
        refuse("--virtual-time", &conflicts)
    }

    fn check_replay(&self) -> Result<()> {
        let decided = "the trace decides that; leave it out";
        let ordered = "a trace is replayed in order on one queue; raise --depth instead";
        let conflicts = [
            (self.pattern.is_some(), "--pattern", decided),
            (self.size.is_some(), "--size", decided),
            (self.queues > 1, "--queues", ordered),
            (self.threads > 1, "--threads", ordered),
            (self.against.is_some(), "--against", "replay on each device by --socket instead"),
            (self.verify, "--verify", "a trace's writes may overlap in flight; leave it out"),
            (self.beside_program.is_some(), "--beside-program", "use it with a --pattern"),
        ];
        refuse("--replay", &conflicts)
    }
}
