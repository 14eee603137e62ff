//! `nvmelab serve`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use nvmelab_vfio::{Device, Doorbells, Port};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::control::Control;
use crate::event_loop;
use crate::preload::Door;
use crate::profile::{self, Overrides};
use crate::signals::Stop;
use crate::storage::StorageOptions;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum DoorbellMode {
    /// Each write is a message, unless the host uses shadow doorbells; best for QEMU
    Trapped,
    /// The client stores to a shared page, which is polled; needed by SPDK
    Mapped,
}

#[derive(clap::Args)]
pub struct Options {
    /// A stock profile's name, or a TOML file
    profile: PathBuf,
    /// Where to listen for a vfio-user client
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// Where the second controller listens, if the profile has one [default: the first's, plus ".1"]
    #[arg(long, value_name = "PATH")]
    second_socket: Option<PathBuf>,
    #[command(flatten)]
    storage: StorageOptions,
    /// Also listen here, for requests that change or inspect the running drive
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,
    /// How the client reaches the doorbell registers
    #[arg(long, value_enum, ignore_case = true, default_value = "trapped")]
    doorbells: DoorbellMode,
    #[command(flatten)]
    overrides: Overrides,
}

impl Options {
    /// None for a drive with one controller.
    fn second_socket(&self, controllers: u16) -> Result<Option<PathBuf>> {
        ensure!(
            controllers > 1 || self.second_socket.is_none(),
            "--second-socket: the profile has one controller; add --set controller.count=2"
        );
        ensure!(
            self.second_socket.as_ref() != Some(&self.socket),
            "--second-socket: it is the same as --socket; give each controller its own"
        );
        let mut beside = self.socket.clone().into_os_string();
        beside.push(".1");
        Ok((controllers > 1).then(|| self.second_socket.clone().unwrap_or(beside.into())))
    }
}

/// Each region that a client maps may hold a descriptor, and the usual soft limit is 1024.
pub(crate) fn allow_many_files() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

pub fn run(options: &Options) -> Result<()> {
    let doorbells = match options.doorbells {
        DoorbellMode::Trapped => Doorbells::Trapped,
        DoorbellMode::Mapped => Doorbells::Mapped,
    };
    let mut config = profile::load(&options.profile, &options.overrides)?;
    config.expect_power_cuts(options.control.is_some())?;
    let second = options.second_socket(config.controller.count)?;
    allow_many_files();
    let stop = Stop::on_signals()?;
    let drive = options.storage.open(&config)?;
    let control =
        options.control.as_deref().map(Control::listen).transpose().context("--control")?;
    let listen = |path| Port::listen(path, drive.config(), doorbells);
    // The others come first, so that whoever waits for --socket finds them all.
    let door = Door::beside(&options.socket);
    let second_port = second.as_deref().map(listen).transpose().context("--second-socket")?;
    let ports = [listen(&options.socket).context("--socket")?].into_iter().chain(second_port);
    let mut device = Device::new(drive, ports.collect());
    device.drive().power_on();
    log::info!("serving {} on {}", options.profile.display(), options.socket.display());
    second.inspect(|path| log::info!("controller 1 is on {}", path.display()));
    config.unshared_work().inspect(|it| log::warn!("controller.threads: one thread runs {it}"));
    let door = door.inspect_err(|error| log::warn!("nvmelab preload cannot attach: {error}")).ok();
    let outcome = event_loop::run(&mut device, doorbells, control.as_ref(), door.as_ref(), stop);
    let closed = options.storage.close(device.drive());
    outcome?;
    closed
}
