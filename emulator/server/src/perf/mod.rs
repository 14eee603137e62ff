//! `nvmelab perf`: a load generator for any NVMe device on a vfio-user socket.

mod commands;
mod comparison;
mod cores;
mod emulator;
mod job;
mod load;
mod memcpy;
mod plan;
mod report;
mod server;
mod spinner;
mod subject;
mod verify;
mod zones;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, value_parser};
use nvmelab_config::Size;
use nvmelab_host::Driver;

use self::cores::Cores;
use self::emulator::Emulator;
use self::job::{Job, Pattern};
use self::report::Report;
use self::server::Server;
use self::subject::Subject;
pub use self::verify::WrongData;
use crate::profile::Overrides;
use crate::serve::DoorbellMode;

const LONGEST_RUN: f64 = 86400.0;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("others").args(["socket", "against"]).multiple(true)))]
pub struct Options {
    /// Measure the device on this socket, instead of an emulator of its own
    #[arg(long, value_name = "PATH", conflicts_with_all = ["profile", "settings", "doorbells"])]
    socket: Option<PathBuf>,
    /// Compare it with the device on this socket, in alternating runs
    #[arg(long, value_name = "PATH")]
    against: Option<PathBuf>,
    /// With --against: how many runs each device gets
    #[arg(long, requires = "against", default_value_t = 5, value_parser = value_parser!(u16).range(1..=1000))]
    rounds: u16,
    /// With --against: stop each server's process while it waits its turn, in case it polls
    #[arg(long, requires = "against")]
    pause: bool,
    /// Overwrite the span on --socket and --against first, so that reads do not meet holes
    #[arg(long, requires = "others")]
    fill: bool,
    /// Check the data of every read, and read writes back; this lowers the rate
    #[arg(long)]
    verify: bool,
    /// The profile of its own emulator, which is always filled
    #[arg(long, default_value = "nvm")]
    profile: PathBuf,
    #[command(flatten)]
    overrides: Overrides,
    /// The doorbells of its own emulator
    #[arg(long, value_enum, ignore_case = true, default_value = "mapped")]
    doorbells: DoorbellMode,
    /// What to do; the write patterns destroy the span's contents
    #[arg(long, value_enum, ignore_case = true, default_value = "randread")]
    pattern: Pattern,
    /// Bytes in each command [default: one block, or a 4 KiB value]
    #[arg(long)]
    size: Option<Size>,
    /// Commands in flight in each queue
    #[arg(long, default_value_t = 128, value_parser = value_parser!(u16).range(1..))]
    depth: u16,
    /// Queue pairs, each with an equal share of the span
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    queues: u16,
    /// Threads of its own that share the queues; each needs a core
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    threads: u16,
    /// How long to measure
    #[arg(long, default_value = "3", value_parser = seconds)]
    seconds: Duration,
    /// How much of the namespace to use, from its start [default: up to 512 MiB]
    #[arg(long)]
    span: Option<Size>,
    /// The namespace to use
    #[arg(long, default_value_t = 1)]
    nsid: u32,
    /// For the random addresses; vary it between runs that age one drive
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Meanwhile, keep an endless program running in slot 4 of this compute namespace
    #[arg(long, value_name = "NSID")]
    beside_program: Option<u32>,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=LONGEST_RUN).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or(format!("give a number from 0.01 to {LONGEST_RUN}"))
}

pub fn run(options: &Options) -> Result<()> {
    let Options { queues, threads, .. } = *options;
    ensure!(
        threads <= queues,
        "--threads {threads} needs a queue for each; add --queues {threads}"
    );
    ensure!(
        !options.verify || options.fill || (options.socket.is_none() && options.against.is_none()),
        "--verify must first overwrite the span with data that it knows; add --fill to allow that"
    );
    if let (Some(socket), Some(against)) = (&options.socket, &options.against) {
        ensure!(
            socket.canonicalize().ok().is_none_or(|path| against.canonicalize().ok() != Some(path)),
            "--against is the same as --socket; name a second device"
        );
    }
    let (emulator, driver) = match &options.socket {
        Some(socket) => (None, attach(socket)?),
        None => {
            let emulator =
                Emulator::start(&options.profile, &options.overrides, options.doorbells)?;
            let driver = emulator.attach()?;
            (Some(emulator), driver)
        }
    };
    let other = options.against.as_deref().map(attach).transpose()?;
    let cores = pin(options, emulator.as_ref(), &driver, other.as_ref())?;
    let mut subject = Subject::new(options, driver, cores, None)?;
    if let (Some(other), Some(against)) = (other, &options.against) {
        return comparison::run(options, subject, other, against);
    }
    subject.prepare(options, options.fill || options.socket.is_none())?;
    let measured = subject.measure(options.seconds)?;
    Report::new(&subject, &measured, copy_rate(options, &subject.job)?).print(options.json)
}

/// Chooses the cores, and pins the calling thread and any emulator of its own.
fn pin(
    options: &Options,
    emulator: Option<&Emulator>,
    driver: &Driver,
    other: Option<&Driver>,
) -> Result<Cores> {
    let others = [emulator.is_none().then_some(driver), other];
    let others: Vec<_> = others.into_iter().flatten().filter_map(Server::of).collect();
    let polling = emulator.map(Emulator::polling_threads).unwrap_or_default();
    // A program's thread inherits the cores of the thread that starts it.
    let programs = usize::from(emulator.is_some() && options.beside_program.is_some());
    let cores = Cores::choose(options.threads.into(), polling.len() + programs, &others);
    cores.pin_emulator(&polling)?;
    cores.pin_load(0)?;
    Ok(cores)
}

fn attach(socket: &Path) -> Result<Driver> {
    Driver::attach(socket).with_context(|| format!("cannot attach to {}", socket.display()))
}

fn copy_rate(options: &Options, job: &Job) -> Result<f64> {
    memcpy::rate(job, options.seconds.min(Duration::from_secs(1)))
}
