//! `nvmelab preload`: opens a session with an emulator, and runs a program in it.

mod door;
mod fence;
mod program;
mod serving;

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use nvmelab_broker::{Broker, Grant};
use nvmelab_link::{FileId, Ticket};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::DumpableBehavior;
use rustix::rand::GetRandomFlags;
use zerocopy::IntoBytes;

pub use self::door::Door;
use self::program::Program;
use crate::control::Control;
use crate::profile::{self, Overrides};
use crate::storage::StorageOptions;

#[derive(clap::Args)]
pub struct Options {
    /// Start a drive from a stock profile's name, or a TOML file [default: nvm]
    #[arg(long, value_name = "PROFILE")]
    profile: Option<PathBuf>,
    /// Use the drive of a running `nvmelab serve` instead
    #[arg(long, value_name = "PATH", conflicts_with_all = ["profile", "settings", "image", "sync", "no_sync", "control"])]
    socket: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    storage: StorageOptions,
    /// Listen here for `nvmelab ctl`
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,
    /// Allow only this: NSID, NSID:FIRST-LAST or all, with :ro for reading alone; or none;
    /// repeatable [default: the whole drive]
    #[arg(long = "grant", value_name = "WHAT")]
    grants: Vec<Grant>,
    /// Serve an ordinary file through the drive; repeatable
    #[arg(long = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Likewise, for reading alone
    #[arg(long = "read-only-file", value_name = "PATH")]
    read_only_files: Vec<PathBuf>,
    /// A dynamically linked program, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Returns the program's exit status.
pub fn run(options: &Options) -> Result<ExitCode> {
    let (program, files) = (Program::find(&options.command)?, open_files(options)?);
    if let Some(socket) = &options.socket {
        return run_session(Door::knock(socket)?.as_fd(), options, &program, &files);
    }
    let profile = options.profile.as_deref().unwrap_or(Path::new("nvm"));
    let mut config = profile::load(profile, &options.overrides)?;
    config.expect_power_cuts(options.control.is_some())?;
    ensure!(
        config.controller.threads == 1,
        "controller.threads: preloaded programs share one queue; leave it at 1"
    );
    let mut controller = options.storage.open(&config)?;
    let control =
        options.control.as_deref().map(Control::listen).transpose().context("--control")?;
    let broker = Broker::new(&controller)?;
    controller.power_on(broker.host());
    let (door, outside) = UnixDatagram::pair()?;
    let (ended, running) = std::io::pipe()?;
    let outcome = std::thread::scope(|scope| {
        let session = scope.spawn(|| {
            let _running = running;
            run_session(outside.as_fd(), options, &program, &files)
        });
        let rivals = [Some(ended.as_fd()), None];
        serving::run(broker, &mut controller, door.as_fd(), rivals, control.as_ref(), None)?;
        session.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    options.storage.close(&mut controller).and(outcome)
}

fn open_files(options: &Options) -> Result<Vec<(File, FileId)>> {
    let mut files: Vec<(File, FileId)> = Vec::new();
    let writable = options.files.iter().map(|path| (path, true));
    for (path, write) in writable.chain(options.read_only_files.iter().map(|path| (path, false))) {
        let name = format!("--{}file {}", if write { "" } else { "read-only-" }, path.display());
        let found = path.metadata().with_context(|| format!("{name}: name a file that exists"))?;
        ensure!(found.is_file(), "{name}: it is not a regular file; name one that is");
        let mut open = File::options();
        let file = open.read(true).write(write).custom_flags(libc::O_NONBLOCK).open(path);
        let id = FileId { nsid: 0, device: found.dev(), inode: found.ino() };
        if files.iter().any(|(_, other)| (other.device, other.inode) == (id.device, id.inode)) {
            bail!("{name}: that file is served already; name it once");
        }
        files.push((file.with_context(|| format!("{name}: cannot open it that way"))?, id));
    }
    Ok(files)
}

fn run_session(
    door: BorrowedFd<'_>,
    options: &Options,
    program: &Program,
    files: &[(File, FileId)],
) -> Result<ExitCode> {
    let mut ticket =
        Ticket { session: fastrand::u32(..), token: [0; 2], files: Default::default() };
    rustix::rand::getrandom(ticket.token.as_mut_bytes(), GetRandomFlags::empty())?;
    let listener = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    rustix::net::bind(&listener, &ticket.address()?)?;
    let descriptors: Vec<_> = files.iter().map(|(file, _)| file.as_fd()).collect();
    let admission = nvmelab_broker::open_session(
        door,
        (listener, ticket.token),
        &options.grants,
        &descriptors,
    )?;
    for (place, (&nsid, (_, id))) in ticket.files.iter_mut().zip(admission.nsids.iter().zip(files))
    {
        *place = Some(FileId { nsid, ..*id });
    }
    if !options.grants.is_empty() {
        // Or the program could read the drive from this process's memory.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    fence::keep_from_real_drives()?;
    program.run(&ticket)
}
