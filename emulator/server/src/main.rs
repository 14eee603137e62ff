//! The part of the `nvmelab` command that is written in Rust.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use nvmelab_server::{COULD_NOT_RUN, ctl, describe, perf, preload, profile, record, repair, serve};

#[derive(Parser)]
#[command(name = "nvmelab", bin_name = "nvmelab", version)]
enum Subcommand {
    /// Serve an emulated SSD on a vfio-user socket
    Serve(serve::Options),
    /// Show or change a running emulator: counters, trace, latency, faults and power
    Ctl(ctl::Options),
    /// Measure IOPS and latency of a vfio-user NVMe device
    Perf(perf::Options),
    /// Run a program on the emulator, with no VM and no root
    Preload(preload::Options),
    /// Record a running emulator while any job uses it, and plot the result
    Record(record::CommandOptions),
    /// List the stock profiles, or check one profile and show all of its settings
    Profiles(profile::ShowOptions),
    /// Drop the damaged key-value pairs for which an image is refused
    Repair(repair::Options),
    /// Print the subcommands and the profile keys as JSON, for the manual and for completion
    #[command(hide = true)]
    Describe,
}

fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("NVMELAB_LOG", "info"))
        // It warns of each request that is left to the kernel's own fallback.
        .filter_module("fuser", log::LevelFilter::Off)
        .format(|out, record| writeln!(out, "nvmelab: {}", record.args()))
        .init();
    let outcome = match Subcommand::parse() {
        Subcommand::Serve(options) => serve::run(&options),
        Subcommand::Ctl(options) => ctl::run(&options),
        Subcommand::Perf(options) => perf::run(&options),
        Subcommand::Preload(options) => match preload::run(&options) {
            Ok(status) => return status,
            Err(error) => Err(error),
        },
        Subcommand::Record(options) => match record::run(&options) {
            Ok(status) => return status,
            Err(error) => Err(error),
        },
        Subcommand::Profiles(options) => profile::show(&options),
        Subcommand::Repair(options) => repair::run(&options),
        Subcommand::Describe => describe::run(Subcommand::command()),
    };
    let reader_left = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match outcome {
        Err(error) if !error.downcast_ref().is_some_and(reader_left) => {
            eprintln!("nvmelab: {error:#}");
            let failed = error.is::<perf::WrongData>();
            if failed { ExitCode::FAILURE } else { ExitCode::from(COULD_NOT_RUN) }
        }
        _ => ExitCode::SUCCESS,
    }
}
