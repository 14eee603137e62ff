//! What `stat`, `statx` and `access` say of a node, or of an entry of sysfs.

use libc::c_int;
use rustix::fs::{Access, AtFlags, CWD, FileType, StatxFlags};
use rustix::io::{Errno, Result};

use crate::node::Target;
use crate::path::Named;
use crate::sysfs::{self, Entry};
use crate::{memory, require};

fn blank() -> libc::stat {
    // SAFETY: it is all integers.
    let mut found: libc::stat = unsafe { std::mem::zeroed() };
    (found.st_nlink, found.st_blksize) = (1, 4096);
    found
}

fn of_node(target: Target) -> Result<libc::stat> {
    let (facts, mut found) = (target.facts()?, blank());
    let permissions = if target.permits(&facts, true).is_ok() { 0o600 } else { 0o400 };
    found.st_mode = target.file_type().as_raw_mode() | permissions;
    found.st_dev = libc::makedev(Target::CONTROLLER.major(), 0);
    (found.st_ino, found.st_rdev) = (target.inode(), libc::makedev(target.major(), target.nsid));
    found.st_uid = rustix::process::geteuid().as_raw();
    found.st_gid = rustix::process::getegid().as_raw();
    Ok(found)
}

fn of_entry(entry: &Entry, file_type: FileType) -> libc::stat {
    let (permissions, size) = match file_type {
        FileType::Directory => (0o555, 0),
        FileType::Symlink => (0o777, 0),
        _ => (0o444, 4096),
    };
    let mut found = blank();
    (found.st_mode, found.st_size) = (file_type.as_raw_mode() | permissions, size);
    (found.st_dev, found.st_ino) = (sysfs::device().unwrap_or(0), entry.inode());
    found
}

/// Calls `own` with what the library knows, or `kernel` with the path that only the kernel knows.
fn describe(
    named: Named,
    own: impl FnOnce(libc::stat) -> Result<()>,
    kernel: impl FnOnce(&str, AtFlags) -> Result<()>,
) -> Result<c_int> {
    match named {
        Named::Node(target) => own(of_node(target)?),
        Named::Sysfs(entry) => match entry.file_type() {
            Some(file_type) => own(of_entry(&entry, file_type)),
            None => kernel(&entry.path, AtFlags::SYMLINK_NOFOLLOW),
        },
    }
    .map(|()| 0)
}

pub fn stat(named: Named, address: u64) -> Result<c_int> {
    let kernel = |path: &str, flags| memory::store(address, rustix::fs::statat(CWD, path, flags)?);
    describe(named, |found| memory::store(address, found), kernel)
}

fn widen(found: libc::stat) -> libc::statx {
    // SAFETY: it is all integers.
    let mut wide: libc::statx = unsafe { std::mem::zeroed() };
    wide.stx_mask = libc::STATX_BASIC_STATS;
    (wide.stx_nlink, wide.stx_blksize, wide.stx_size) = (1, 4096, found.st_size.cast_unsigned());
    (wide.stx_uid, wide.stx_gid, wide.stx_ino) = (found.st_uid, found.st_gid, found.st_ino);
    wide.stx_mode = u16::try_from(found.st_mode).unwrap_or(0);
    let numbers = |device| (libc::major(device), libc::minor(device));
    (wide.stx_dev_major, wide.stx_dev_minor) = numbers(found.st_dev);
    (wide.stx_rdev_major, wide.stx_rdev_minor) = numbers(found.st_rdev);
    wide
}

pub fn statx(named: Named, address: u64) -> Result<c_int> {
    let kernel = |path: &str, flags| {
        memory::store(address, rustix::fs::statx(CWD, path, flags, StatxFlags::BASIC_STATS)?)
    };
    describe(named, |found| memory::store(address, widen(found)), kernel)
}

/// Everyone has the owner's permissions.
pub fn access(named: Named, mode: c_int) -> Result<c_int> {
    let mode = mode.cast_unsigned();
    let own = |found: libc::stat| require(mode & !(found.st_mode >> 6) & 0o7 == 0, Errno::ACCESS);
    describe(named, own, |path, _| rustix::fs::access(path, Access::from_bits_retain(mode)))
}
