//! `nvmelab perf`: a load generator for any NVMe device on a vfio-user socket, and for the drive in
//! virtual time.

mod commands;
mod comparison;
mod cores;
mod emulator;
mod job;
mod load;
mod memcpy;
mod options;
mod own;
mod plan;
mod replay;
mod report;
mod server;
mod simulation;
mod spinner;
mod subject;
mod tally;
mod trace;
mod verify;
mod zones;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nvmelab_host::Driver;

use self::cores::Cores;
use self::emulator::Emulator;
pub use self::options::Options;
use self::own::OwnDrive;
use self::replay::Replay;
use self::report::Report;
use self::server::Server;
use self::subject::Subject;
use self::tally::FlashBytes;
pub use self::verify::WrongData;
use crate::signals::Stop;

pub fn run(options: &Options) -> Result<()> {
    options.check()?;
    let started = Instant::now();
    let job = std::iter::once("nvmelab".into()).chain(std::env::args_os().skip(1));
    let recorder = options.record.prepare(&job.collect::<Vec<_>>())?;
    let (own, driver) = match &options.socket {
        Some(socket) => (None, attach(socket)?),
        None => OwnDrive::start(options).map(|(own, driver)| (Some(own), driver))?,
    };
    let other = options.against.as_deref().map(attach).transpose()?;
    let cores = match &own {
        Some(OwnDrive::Simulated(_)) => Cores::default(),
        Some(OwnDrive::Process { emulator, .. }) => {
            pin(options, Some(emulator), &driver, other.as_ref())?
        }
        None => pin(options, None, &driver, other.as_ref())?,
    };
    let mut subject = Subject::new(options, driver, cores, None)?;
    if let (Some(other), Some(against)) = (other, &options.against) {
        return comparison::run(options, subject, other, against);
    }
    let replay = options.replay.as_deref().map(|path| Replay::open(path, options, &mut subject));
    let replay = replay.transpose()?;
    let mut prepare = || subject.prepare(options, options.fills());
    match &own {
        Some(own) => own.prepare(prepare)?,
        None => prepare()?,
    }

    let flash_bytes = || own.as_ref().map_or(Ok(None), OwnDrive::flash_bytes);
    let slc_in_use = own.as_ref().map_or(Ok(false), OwnDrive::has_data_in_slc)?;
    let (preparation, before) = (started.elapsed(), flash_bytes()?);
    let measure = || {
        let (measured, replayed) = match replay {
            Some(replay) => {
                replay.run(&mut subject, &flash_bytes).map(|(it, how)| (it, Some(how)))?
            }
            None => (subject.measure(options.duration())?, None),
        };
        Ok((measured, replayed, started.elapsed() - preparation))
    };
    let (mut measured, replayed, measurement) = match own.as_ref().zip(recorder) {
        Some((own, recorder)) => {
            // A signal then ends the measurement early, and the recording is kept.
            Stop::on_signals()?;
            own.record(recorder, measure)?
        }
        None => measure()?,
    };
    measured.flash = FlashBytes::between(before, flash_bytes()?);
    subject.read_back(&mut measured)?;

    let report = Report::new(options, &subject, &measured)?.with_slc_in_use(slc_in_use);
    let report = match replayed {
        Some(replayed) => report.with_replay(replayed),
        None if options.virtual_time => report,
        None => report.with_memcpy(memcpy::rate(&subject.job, options.duration())?),
    };
    report.print(options.json)?;
    if options.wall_time {
        print_cost(measured.count(), measurement, preparation);
    }
    Ok(())
}

fn print_cost(commands: u64, measurement: Duration, preparation: Duration) {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next());
    let peak = peak.and_then(|kibibytes| kibibytes.parse::<u64>().ok());
    let memory = peak.map(|it| format!("; {} MiB of memory", it >> 10)).unwrap_or_default();
    let [measurement, preparation] = [measurement, preparation].map(|it| it.as_secs_f64());
    eprintln!(
        "wall     {measurement:.2} s for {commands} commands, {:.0} a second, after {preparation:.2} s of preparation{memory}",
        commands as f64 / measurement
    );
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
