//! What `stat`, `statx` and `access` say of a node or a served file.

use libc::c_int;
use rustix::io::{Errno, Result};

use crate::node::{Kind, Target};
use crate::{memory, require, session};

/// Linux leaves this major number for local use, so no real driver's sysfs entries answer to it.
const MAJOR: u32 = 60;

fn describe(target: Target) -> Result<libc::stat> {
    let facts = target.facts()?;
    // SAFETY: it is all integers.
    let mut found: libc::stat = unsafe { std::mem::zeroed() };
    (found.st_nlink, found.st_blksize) = (1, 4096);
    if let Some(file) = session::files().find(|file| file.nsid == target.nsid) {
        (found.st_dev, found.st_ino, found.st_mode) = (file.device, file.inode, facts.mode);
        (found.st_size, found.st_blocks) = (facts.bytes.cast_signed(), facts.sectors);
        [found.st_uid, found.st_gid] = facts.owner;
        [found.st_atime, found.st_atime_nsec] = facts.modified;
        [found.st_ctime, found.st_ctime_nsec] = facts.modified;
        [found.st_mtime, found.st_mtime_nsec] = facts.modified;
        return Ok(found);
    }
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
    wide.stx_size = found.st_size.cast_unsigned();
    wide.stx_blocks = found.st_blocks.cast_unsigned();
    wide.stx_mtime.tv_sec = found.st_mtime;
    wide.stx_mtime.tv_nsec = u32::try_from(found.st_mtime_nsec).unwrap_or(0);
    (wide.stx_atime, wide.stx_ctime) = (wide.stx_mtime, wide.stx_mtime);
    let numbers = |device| (libc::major(device), libc::minor(device));
    (wide.stx_dev_major, wide.stx_dev_minor) = numbers(found.st_dev);
    (wide.stx_rdev_major, wide.stx_rdev_minor) = numbers(found.st_rdev);
    memory::store(address, wide).map(|()| 0)
}

pub fn access(target: Target, mode: c_int) -> Result<c_int> {
    target.permits(&target.facts()?, mode & libc::W_OK != 0)?;
    require(mode & libc::X_OK == 0, Errno::ACCESS).map(|()| 0)
}
