//! `nvmelab preload`: opens a session with an emulator, and runs a program in it.

mod child;
mod fence;
mod locks;
mod program;

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Error, Result, ensure};
use nvmelab_broker::{Grant, Terms};
use nvmelab_config::{Choice, check_combination};
use nvmelab_files::{Kind, Recording, Selection, SharedOutputs};
use nvmelab_link::{MOST_MOUNTS, Ticket};
use rustix::process::DumpableBehavior;
use rustix::rand::GetRandomFlags;
use zerocopy::IntoBytes;

use self::child::Child;
use self::program::Program;
use crate::control::{Control, Scope};
use crate::event_loop::{self, Sources};
use crate::file_limit::allow_many_files;
use crate::preload_socket::PreloadSocket;
use crate::profile::{self, Overrides};
use crate::record;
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
    /// Use this one of the drive's controllers [default: that of the programs which are running, or
    /// the first that no vfio-user client has]
    #[arg(long, value_name = "CNTLID")]
    controller: Option<u16>,
    /// Allow only this: NSID, NSID:FIRST-LAST or all, with :ro for reading alone; or none;
    /// repeatable [default: the whole drive]
    #[arg(long = "grant", value_name = "WHAT")]
    grants: Vec<Grant>,
    /// Serve an ordinary file through the drive, also if it is removed and made again; repeatable
    #[arg(long = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Serve a file for reading alone; repeatable
    #[arg(long = "read-only-file", value_name = "PATH")]
    read_only_files: Vec<PathBuf>,
    /// Serve every file under a directory, those made later too; repeatable
    #[arg(long = "dir", value_name = "DIR")]
    directories: Vec<PathBuf>,
    #[command(flatten)]
    recording: record::Options,
    /// For `nvmelab crash`: record the run in a new file, with the size of the program's output
    #[arg(long, hide = true, num_args = 2, value_names = ["FILE", "OUTPUT"], conflicts_with = "socket")]
    crash_log: Vec<PathBuf>,
    /// A program and its arguments. To see the drive's nodes it has to be dynamically linked
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Options {
    /// The files and directories to serve, in the order in which they get their NSIDs.
    fn selection(&self) -> Result<Selection> {
        let kinds = [
            (Kind::File, &self.files),
            (Kind::ReadOnlyFile, &self.read_only_files),
            (Kind::Directory, &self.directories),
        ];
        Selection::new(
            kinds.into_iter().flat_map(|(kind, all)| all.iter().map(move |it| (kind, &**it))),
        )
    }
}

/// Returns the program's exit status.
pub fn run(options: &Options) -> Result<ExitCode> {
    ensure!(
        options.socket.is_none() || !options.recording.is_wanted(),
        "--record is for a drive that preload starts; record this one with \
         `nvmelab record --control PATH -- nvmelab preload --socket ...`"
    );
    let selection = options.selection()?;
    let program = Program::find(&options.command, !selection.is_empty())?;
    let recorder = options.recording.prepare(&options.command)?;
    let sockets: Vec<_> = options.control.iter().chain(&options.socket).map(|it| &**it).collect();
    let child = Child::fork(&program, &selection, &sockets)?;
    let _outputs = SharedOutputs::take(&selection)?;
    allow_many_files();
    let session = |emulator: BorrowedFd<'_>, recording| {
        run_session(emulator, options, (&program, child), &selection, recording)
    };
    if let Some(socket) = &options.socket {
        return session(PreloadSocket::connect_beside(socket)?.as_fd(), None);
    }
    let profile = options.profile.as_deref().unwrap_or(Path::new("nvm"));
    let mut config = profile::load(profile, &options.overrides)?;
    config.expect_power_cuts(options.control.is_some() || !options.crash_log.is_empty())?;
    check_combination(&config.of_controller(), [Choice::OnlyPreload])?;
    let mut drive = options.storage.open(&config)?;
    let control = match &options.control {
        Some(path) => Some(Control::listen(path, Scope::Everything).context("--control")?),
        None => recorder.is_some().then(Control::private).transpose()?,
    };
    let client =
        control.as_ref().filter(|_| recorder.is_some()).map(Control::connect).transpose()?;
    drive.power_on();
    let mut recording: Option<Recording> = None;
    if let [path, output] = &options.crash_log[..] {
        let recorder = drive.start_recording(path, output).map_err(Error::msg)?;
        drive.end_set_up().map_err(Error::msg)?;
        recording = Some(Box::new(move |event| {
            recorder.note(event, &[]);
        }));
    }
    let (inside, outside) = UnixDatagram::pair()?;
    let (ended, running) = std::io::pipe()?;
    let mut following = None;
    let outcome = std::thread::scope(|scope| {
        let session = scope.spawn(|| {
            let _running = running;
            if let Some((recorder, client)) = recorder.zip(client) {
                following = Some(recorder.follow(client)?);
            }
            session(outside.as_fd(), recording)
        });
        let (applications, finished) = (Some(inside.as_fd()), Some(ended.as_fd()));
        let sources =
            Sources { control: control.as_ref(), applications, finished, ..Default::default() };
        event_loop::run(&mut drive, sources)?;
        session.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    control.into_iter().for_each(|control| control.finish(&mut drive));
    let logged = drive.stop_recording().map_err(Error::msg);
    let outcome = options.storage.close(&mut drive).and(logged).and(outcome);
    drop(drive);
    record::status_after(outcome, following.map_or(Ok(()), record::Following::finish))
}

fn run_session(
    emulator: BorrowedFd<'_>,
    options: &Options,
    (program, child): (&Program, Child),
    selection: &Selection,
    recording: Option<Recording>,
) -> Result<ExitCode> {
    let mut ticket =
        Ticket { session: fastrand::u32(..), token: [0; 2], devices: [0; MOST_MOUNTS] };
    rustix::rand::getrandom(ticket.token.as_mut_bytes(), GetRandomFlags::empty())?;
    let listener = nvmelab_link::listen(&ticket.address()?)?;
    let (controller, grants) = (options.controller, options.grants.clone());
    let admission = nvmelab_broker::open_session(
        emulator,
        (listener, ticket.token),
        Terms { controller, grants, file_namespaces: selection.len() },
    )?;
    if !options.grants.is_empty() {
        // Or the program could read the drive from this process's memory.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    locks::serve(&ticket)?;
    fence::without_stray_files(|| child.run(program, selection, &ticket, &admission, recording))
}
