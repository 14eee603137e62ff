//! `nvmelab serve`.

use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use nvmelab_config::Config;
use nvmelab_vfio::{Doorbells, Port};

use crate::control::{Control, Scope};
use crate::event_loop::{self, Sources};
use crate::file_limit::allow_many_files;
use crate::preload_socket::PreloadSocket;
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
    /// Where to listen for a vfio-user client; any further controller N listens at PATH.N
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// Where controller 1 listens instead
    #[arg(long, value_name = "PATH")]
    second_socket: Option<PathBuf>,
    #[command(flatten)]
    storage: StorageOptions,
    /// Also listen here, for requests that change or inspect the running drive
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,
    /// Listen here for `nvmelab record` alone, in the place of --control, which slows writes
    #[arg(long, value_name = "PATH", conflicts_with = "control")]
    samples: Option<PathBuf>,
    /// How the client reaches the doorbell registers
    #[arg(long, value_enum, ignore_case = true, default_value = "trapped")]
    doorbells: DoorbellMode,
    #[command(flatten)]
    overrides: Overrides,
}

impl Options {
    /// Each controller's socket, by CNTLID.
    fn sockets(&self, controllers: u16) -> Result<Vec<PathBuf>> {
        ensure!(
            controllers > 1 || self.second_socket.is_none(),
            "--second-socket: the profile has one controller; add --set controller.count=2"
        );
        let path = |id| match (id, &self.second_socket) {
            (0, _) => self.socket.clone(),
            (1, Some(path)) => path.clone(),
            _ => self.socket.with_added_extension(id.to_string()),
        };
        let paths: Vec<_> = (0..controllers).map(path).collect();
        ensure!(
            paths.iter().filter(|path| Some(*path) == self.second_socket.as_ref()).count() <= 1,
            "--second-socket: it is the same as --socket, or as one beside that; give each controller its own"
        );
        if let Some((option, ..)) = self.control().filter(|(_, path, _)| paths.contains(path)) {
            bail!(
                "{option}: a controller listens there, at --socket or beside it; choose another path"
            );
        }
        Ok(paths)
    }

    /// The option that has asked for a control socket, with the socket's path and scope.
    fn control(&self) -> Option<(&'static str, &PathBuf, Scope)> {
        let control = self.control.as_ref().map(|path| ("--control", path, Scope::Everything));
        control.or(self.samples.as_ref().map(|path| ("--samples", path, Scope::Samples)))
    }
}

/// Whoever starts a drive in order to overwrite it sets this variable.
pub const SCRATCH_VARIABLE: &str = "NVMELAB_SCRATCH_DRIVE";

/// Refuses a profile that is not fit for a drive which is started in order to be overwritten.
pub fn check_scratch(config: &Config) -> Result<()> {
    if let Some((nsid, _)) = config.namespaces.iter().find(|(_, it)| it.file.is_some()) {
        bail!(
            "namespace.{nsid}.file holds somebody's data, which this command would overwrite; remove \
             the key, or start the drive with `nvmelab serve` and name that as the target"
        );
    }
    Ok(())
}

pub fn run(options: &Options) -> Result<()> {
    let doorbells = match options.doorbells {
        DoorbellMode::Trapped => Doorbells::Trapped,
        DoorbellMode::Mapped => Doorbells::Mapped,
    };
    let mut config = profile::load(&options.profile, &options.overrides)?;
    config.expect_power_cuts(options.control.is_some())?;
    if std::env::var_os(SCRATCH_VARIABLE).is_some() {
        check_scratch(&config)?;
    }
    let sockets = options.sockets(config.controller.count)?;
    allow_many_files();
    let stop = Stop::on_signals()?;
    let mut drive = options.storage.open(&config)?;
    let control =
        options.control().map(|(option, path, scope)| Control::listen(path, scope).context(option));
    let control = control.transpose()?;
    // The others come first, so that whoever waits for --socket finds them all.
    let preload = PreloadSocket::bind_beside(&options.socket);
    let listen = |id: u16| {
        let is_second = id == 1 && options.second_socket.is_some();
        Port::listen(&sockets[usize::from(id)], id, drive.config(), doorbells)
            .context(if is_second { "--second-socket" } else { "--socket" })
    };
    let mut ports =
        config.controller.controllers().rev().map(listen).collect::<Result<Vec<_>>>()?;
    ports.reverse();
    drive.power_on();
    log::info!("serving {} on {}", options.profile.display(), options.socket.display());
    if !config.controller.keep_data {
        log::warn!("controller.keep_data is false, so every block reads as zeroes");
    }
    for (id, path) in sockets.iter().enumerate().skip(1) {
        log::info!("controller {id} is on {}", path.display());
    }
    let preload =
        preload.inspect_err(|error| log::warn!("nvmelab preload cannot attach: {error}")).ok();
    let (applications, stop) = (preload.as_ref().map(AsFd::as_fd), Some(stop));
    let sources =
        Sources { ports, doorbells, control: control.as_ref(), applications, stop, finished: None };
    let outcome = event_loop::run(&mut drive, sources);
    control.into_iter().for_each(|control| control.finish(&mut drive));
    let closed = options.storage.close(&mut drive);
    outcome?;
    closed
}
