//! Keeps even a program that the library cannot enter away from this machine's own NVMe drives,
//! and from making a plain file of a node's name in `/dev`.

#![expect(unsafe_code)]

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use landlock::{
    AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, path_beneath_rules,
};
use rustix::fs::{Access, StatVfsMountFlags};
use rustix::mount::MountFlags;
use rustix::thread::{UnshareFlags, unshare_unsafe};

fn entries(directory: &str) -> io::Result<Vec<PathBuf>> {
    std::fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect()
}

fn is_nvme(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    matches!(name, [b'n', b'v', b'm', b'e', b'0'..=b'9', ..] | [b'n', b'g', b'0'..=b'9', ..])
}

fn may_write_dev() -> bool {
    rustix::fs::access("/dev", Access::WRITE_OK).is_ok()
}

/// Its devices can still be written, and what is mounted below it stays as it is. The propagation
/// of mounts is left alone too, since a change of flags does not propagate.
fn make_dev_read_only(has_namespace: bool) -> io::Result<()> {
    let device = |path| rustix::fs::stat(path).map(|found| found.st_dev);
    if device("/dev/shm") == device("/dev") {
        // Programs could not share memory any more.
        return Ok(());
    }
    if !has_namespace {
        // SAFETY: descriptors stay as they are.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    }
    // These three have the same bits in both sets of flags.
    let kept = StatVfsMountFlags::NOSUID | StatVfsMountFlags::NODEV | StatVfsMountFlags::NOEXEC;
    let kept = (rustix::fs::statvfs("/dev")?.f_flag & kept).bits().try_into().unwrap_or(0);
    let flags = MountFlags::from_bits_retain(kept) | MountFlags::BIND | MountFlags::RDONLY;
    Ok(rustix::mount::mount_remount("/dev", flags, "")?)
}

/// Runs the program. If `/dev` could not be made read-only for it, as in most containers, a plain
/// file that it has made in a node's place is removed, and the run fails.
pub fn without_stray_files<T>(run: impl FnOnce() -> Result<T>) -> Result<T> {
    let plain_files = || {
        let all = if may_write_dev() { entries("/dev").unwrap_or_default() } else { Vec::new() };
        all.into_iter().filter(|path| is_nvme(path) && path.is_file() && !path.is_symlink())
    };
    let (before, outcome) = (plain_files().collect::<Vec<_>>(), run());
    let strays: Vec<_> = plain_files().filter(|path| !before.contains(path)).collect();
    strays.iter().try_for_each(std::fs::remove_file)?;
    ensure!(
        strays.is_empty(),
        "a program that the library cannot enter wrote to a plain file {}, not to the drive, and \
         the file has been removed; link that program dynamically, or use `nvmelab shell`",
        strays[0].display()
    );
    outcome
}

/// Binds this process, which has one thread, and what it starts. `has_namespace` says whether its
/// mounts are its own already.
pub fn keep_from_real_drives(has_namespace: bool) -> Result<()> {
    if may_write_dev() {
        // If this is not allowed, `without_stray_files` has to do.
        let _ = make_dev_read_only(has_namespace);
    }
    let (real, others): (Vec<_>, Vec<_>) =
        entries("/dev").unwrap_or_default().into_iter().partition(|path| is_nvme(path));
    if real.is_empty() {
        return Ok(());
    }
    // Landlock can only allow, so everything else is allowed. A link would allow what it leads to.
    let outside = entries("/").context("cannot list /")?.into_iter().filter(|path| path != "/dev");
    let allowed = outside.chain(others).filter(|path| !path.is_symlink());
    let opening = AccessFs::ReadFile | AccessFs::WriteFile;
    // Any ruleset forbids moving files between directories, unless it says otherwise.
    let ruleset = Ruleset::default().handle_access(opening | AccessFs::Refer)?.create()?;
    let ruleset = ruleset.add_rules(path_beneath_rules(allowed, opening))?;
    let status = ruleset.add_rules(path_beneath_rules(["/"], AccessFs::Refer))?.restrict_self()?;
    ensure!(
        status.ruleset != RulesetStatus::NotEnforced,
        "without Landlock a static program could open this machine's real {}; use Linux 5.13 or \
         later with `landlock` in its lsm= list, allow the landlock_* system calls, or run in a \
         container that has no NVMe nodes",
        real[0].display()
    );
    Ok(())
}
