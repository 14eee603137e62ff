//! The options that say where a drive is kept, which `serve` and `preload` share.

use std::path::PathBuf;

use anyhow::{Context, Result};
use nvmelab_config::Config;
use nvmelab_controller::{Controller, Storage};

#[derive(clap::Args)]
pub struct StorageOptions {
    /// Keep the drive in this directory, across restarts; otherwise it lives in memory
    #[arg(long, value_name = "DIR")]
    image: Option<PathBuf>,
    /// Make Flush, FUA and writes without the write cache wait for this machine's disk [default]
    #[arg(long, requires = "image", overrides_with = "no_sync")]
    sync: bool,
    /// Do not wait: this is faster, but a crash of this machine can lose flushed writes
    #[arg(long, requires = "image", overrides_with = "sync")]
    no_sync: bool,
}

impl StorageOptions {
    fn name(&self) -> String {
        self.image.as_ref().map(|path| format!("image {}", path.display())).unwrap_or_default()
    }

    pub fn open(&self, config: &Config) -> Result<Controller> {
        let Some(path) = self.image.clone() else {
            return Ok(Controller::new(config, &Storage::Memory)?);
        };
        let storage = Storage::Image { path, sync: self.sync || !self.no_sync };
        Controller::new(config, &storage).with_context(|| self.name())
    }

    /// Shuts the drive down, and waits for the image's disk.
    pub fn close(&self, controller: &mut Controller) -> Result<()> {
        controller.shut_down();
        controller.wait_for_disk().with_context(|| format!("{}: writes may be lost", self.name()))
    }
}
