//! What `stat`, `statx` and `access` say of a node.

use libc::c_int;
use rustix::io::{Errno, Result};

use crate::node::{Kind, Target};
use crate::{memory, require};

/// Linux leaves this major number for local use, so no real driver's sysfs entries answer to it.
const MAJOR: u32 = 60;

fn describe(target: Target) -> Result<libc::stat> {
    let facts = target.facts()?;
    // SAFETY: it is all integers.
    let mut found: libc::stat = unsafe { std::mem::zeroed() };
    (found.st_nlink, found.st_blksize) = (1, 4096);
    let format = if target.kind == Kind::Block { libc::S_IFBLK } else { libc::S_IFCHR };
    found.st_mode = format | if target.permits(&facts, true).is_ok() { 0o600 } else { 0o400 };
    (found.st_dev, found.st_rdev) = (libc::makedev(MAJOR, 0), libc::makedev(MAJOR, target.nsid));
    found.st_ino = (u64::from(target.nsid) + 1) << 2 | target.kind as u64;
    found.st_uid = rustix::process::geteuid().as_raw();
    found.st_gid = rustix::process::getegid().as_raw();
    Ok(found)
}

pub fn stat(target: Target, address: u64) -> Result<c_int> {
    memory::store(address, describe(target)?).map(|()| 0)
}

pub fn statx(target: Target, address: u64) -> Result<c_int> {
    let found = describe(target)?;
    // SAFETY: it is all integers.
    let mut wide: libc::statx = unsafe { std::mem::zeroed() };
    wide.stx_mask = libc::STATX_BASIC_STATS;
    (wide.stx_nlink, wide.stx_blksize) = (1, 4096);
    (wide.stx_uid, wide.stx_gid, wide.stx_ino) = (found.st_uid, found.st_gid, found.st_ino);
    wide.stx_mode = u16::try_from(found.st_mode).unwrap_or(0);
    let numbers = |device| (libc::major(device), libc::minor(device));
    (wide.stx_dev_major, wide.stx_dev_minor) = numbers(found.st_dev);
    (wide.stx_rdev_major, wide.stx_rdev_minor) = numbers(found.st_rdev);
    memory::store(address, wide).map(|()| 0)
}

pub fn access(target: Target, mode: c_int) -> Result<c_int> {
    target.permits(&target.facts()?, mode & libc::W_OK != 0)?;
    require(mode & libc::X_OK == 0, Errno::ACCESS).map(|()| 0)
}
