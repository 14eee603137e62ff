//! `nvmelab serve`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use nvmelab_controller::{Controller, Storage};
use nvmelab_vfio::{Device, Doorbells};

use crate::control::Control;
use crate::event_loop;
use crate::profile::{self, Overrides};
use crate::signals::Stop;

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
    /// Keep the drive in this directory, across restarts; otherwise it lives in memory
    #[arg(long, value_name = "DIR")]
    image: Option<PathBuf>,
    /// Make Flush, FUA and writes without the write cache wait for this machine's disk
    #[arg(long, requires = "image")]
    sync: bool,
    /// Also listen here, for requests that change or inspect the running drive
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,
    /// How the client reaches the doorbell registers
    #[arg(long, value_enum, ignore_case = true, default_value = "trapped")]
    doorbells: DoorbellMode,
    #[command(flatten)]
    overrides: Overrides,
}

pub fn run(options: &Options) -> Result<()> {
    let doorbells = match options.doorbells {
        DoorbellMode::Trapped => Doorbells::Trapped,
        DoorbellMode::Mapped => Doorbells::Mapped,
    };
    let mut config = profile::load(&options.profile, &options.overrides)?;
    config.expect_power_cuts(options.control.is_some())?;
    let stop = Stop::on_signals()?;
    let controller = match &options.image {
        Some(path) => {
            Controller::new(&config, &Storage::Image { path: path.clone(), sync: options.sync })
                .with_context(|| format!("image {}", path.display()))?
        }
        None => Controller::new(&config, &Storage::Memory)?,
    };
    let control =
        options.control.as_deref().map(Control::listen).transpose().context("--control")?;
    let mut device = Device::listen(&options.socket, controller, doorbells).context("--socket")?;
    device.with_host(Controller::power_on);
    log::info!("serving {} on {}", options.profile.display(), options.socket.display());
    let outcome = event_loop::run(&mut device, doorbells, control.as_ref(), stop);
    device.with_host(|controller, _| controller.shut_down());
    Ok(outcome?)
}
