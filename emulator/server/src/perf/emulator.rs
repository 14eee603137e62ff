//! An emulator of the benchmark's own, in a process of its own.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use nvmelab_host::Driver;
use rustix::process::{Pid, Signal, set_parent_process_death_signal};
use tempfile::TempDir;

use super::options::Options;
use crate::control::Client;

const SAMPLES: &str = "samples";

pub struct Emulator {
    process: Child,
    directory: TempDir,
}

impl Emulator {
    /// If it `is_watched`, it gives counters and samples to [`Self::watch`].
    #[expect(unsafe_code)]
    pub fn start(options: &Options, is_watched: bool) -> Result<Self> {
        let (Options { profile, overrides, .. }, doorbells) = (options, options.doorbells());
        let directory = tempfile::Builder::new().prefix("nvmelab-perf-").tempdir()?;
        let doorbells = doorbells.to_possible_value().context("an unnamed doorbell mode")?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["serve", "--doorbells", doorbells.get_name(), "--socket"])
            .arg(socket_in(&directory));
        if is_watched {
            command.arg("--samples").arg(directory.path().join(SAMPLES));
        }
        // Ctrl-C must not reach it before a recording has its last sample.
        command.process_group(0);
        command.args(overrides.settings.iter().map(|setting| format!("--set={setting}")));
        command.arg("--").arg(profile).env("NVMELAB_LOG", "info").stderr(Stdio::piped());
        command.env(crate::serve::SCRATCH_VARIABLE, "1");
        // SAFETY: the closure makes one system call, and touches no memory.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
        let mut emulator = Self { process: command.spawn()?, directory };

        // Its first line says that it is listening, or begins to say why not.
        let mut lines = BufReader::new(emulator.process.stderr.take().context("no pipe")?).lines();
        let first = lines.next().transpose()?.unwrap_or_default();
        let problem = || {
            lines
                .map_while(Result::ok)
                .fold(first.replacen("nvmelab: ", "", 1), |all, line| all + "\n" + &line)
        };
        ensure!(socket_in(&emulator.directory).exists(), problem());
        Ok(emulator)
    }

    /// This must come before [`Self::attach`].
    pub fn watch(&self) -> Result<Client> {
        Client::connect(&self.directory.path().join(SAMPLES))
    }

    /// Connects, and then removes the socket's name, so that not even a kill leaves it behind.
    pub fn attach(&self) -> Result<Driver> {
        let driver = super::attach(&socket_in(&self.directory))?;
        std::fs::remove_dir_all(&self.directory)?;
        Ok(driver)
    }

    /// Its first thread, and those of `controller.threads`. They exist once it has answered a client.
    pub fn polling_threads(&self) -> Vec<Pid> {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", self.process.id()));
        let workers = tasks.into_iter().flatten().flatten().filter_map(|task| {
            let name = std::fs::read_to_string(task.path().join("comm")).ok()?;
            let id = task.file_name().to_str()?.parse().ok()?;
            Pid::from_raw(id).filter(|_| name.starts_with("queues-"))
        });
        std::iter::once(Pid::from_child(&self.process)).chain(workers).collect()
    }
}

fn socket_in(directory: &TempDir) -> PathBuf {
    directory.path().join("cntrl")
}

impl Drop for Emulator {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
