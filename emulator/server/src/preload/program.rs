//! Starting the program with the library in it.

use std::convert::Infallible;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nvmelab_link::Ticket;
use object::elf::{ELFMAG, FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};
use rustix::fs::Access;
use tempfile::TempDir;

use crate::relay::Relay;

const LIBRARY_VARIABLE: &str = "NVMELAB_PRELOAD_LIBRARY";

pub struct Program {
    path: PathBuf,
    command: Vec<OsString>,
    pub library: PathBuf,
    /// Holds a link to the library, if that has a path which `LD_PRELOAD` cannot take.
    _detour: Option<TempDir>,
    pub relay: Relay,
}

fn locate(name: &OsStr) -> Option<PathBuf> {
    let runs = |path: &PathBuf| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    if name.as_bytes().contains(&b'/') {
        return Some(name.into()).filter(runs);
    }
    env::split_paths(&env::var_os("PATH")?)
        .map(|directory| Path::new(".").join(directory).join(name))
        .find(runs)
}

/// A script passes, as does the dynamic loader itself.
fn takes_libraries(path: &Path) -> bool {
    let mut head = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(64 << 10).read_to_end(&mut head));
    let segments = FileHeader64::<object::NativeEndian>::parse(&*head)
        .and_then(|header| header.program_headers(object::NativeEndian, &*head));
    !head.starts_with(&ELFMAG)
        || path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"ld-"))
        || segments
            .is_ok_and(|all| all.iter().any(|one| one.p_type(object::NativeEndian) == PT_INTERP))
}

fn library() -> Result<PathBuf> {
    let beside = env::current_exe()?.with_file_name("libnvmelab_preload.so");
    let path = env::var_os(LIBRARY_VARIABLE).map_or(beside, PathBuf::from);
    path.canonicalize().with_context(|| {
        format!("reinstall nvmelab, or correct {LIBRARY_VARIABLE}; cannot find {}", path.display())
    })
}

impl Program {
    /// Call it before any thread is started, since it blocks the signals that are for the program.
    /// One that `has_files` has a use for the drive even without the library.
    pub fn find(command: &[OsString], has_files: bool) -> Result<Self> {
        let name = command[0].display();
        let path = locate(&command[0]).with_context(|| {
            format!("{name}: no such program; check its name, its mode and PATH")
        })?;
        ensure!(
            has_files || takes_libraries(&path),
            "{name} is not a dynamically linked 64-bit program, so the drive's nodes cannot appear \
             in it; serve its files with --dir, link it dynamically, or use `nvmelab shell`. If it \
             only starts others, put `env` before it"
        );
        let mut library = library()?;
        // LD_PRELOAD has no way to quote its separators.
        let awkward = library.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte));
        let detour = awkward.then(tempfile::tempdir).transpose()?;
        if let Some(link) = detour.as_ref().map(|directory| directory.path().join("preload.so")) {
            std::os::unix::fs::symlink(&library, &link)?;
            library = link;
        }
        Ok(Self { path, command: command.into(), library, _detour: detour, relay: Relay::new() })
    }

    pub fn exec(&self, ticket: &Ticket) -> Result<Infallible> {
        let mut libraries = self.library.clone().into_os_string();
        if let Some(others) = env::var_os("LD_PRELOAD") {
            // Those stay first, as a sanitizer's runtime has to.
            libraries = [others, libraries].join(OsStr::new(":"));
        }
        let mut command = Command::new(&self.path);
        command.arg0(&self.command[0]).args(&self.command[1..]).env("LD_PRELOAD", libraries);
        command.env(OsStr::from_bytes(nvmelab_link::VARIABLE.to_bytes()), ticket.to_string());
        Err(self.relay.unblock_in(&mut command).exec())
            .with_context(|| format!("cannot run {}", self.path.display()))
    }
}
