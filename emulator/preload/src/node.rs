//! A node, and the descriptor that stands in for it.
//!
//! The stand-in is an empty memory file that is open neither for reading nor for writing, so a call
//! that the library misses fails. What it stands for is in its timestamps. Thus the kernel does
//! `dup`, `close`, `fork`, `exec` and the file position.

use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd, OwnedFd};

use libc::c_int;
use nvmelab_link::Facts;
use rustix::fs::{MemfdFlags, Mode, OFlags, SealFlags, Statx, Timespec, Timestamps};
use rustix::io::{DupFlags, Errno, Result};

use crate::session::{self, Notice};
use crate::{borrow, call, glance, marks, require};

const SIGNATURE: i64 = 0x4e56_4d65 << 32;
/// The flags that `F_SETFL` changes.
const ADJUSTABLE: c_int = libc::O_APPEND | libc::O_DIRECT | libc::O_NONBLOCK | libc::O_NOATIME;

static NO_PROC: Notice = Notice::new("the drive cannot be opened without /proc; mount it");

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Controller,
    Generic,
    Block,
}

#[derive(Clone, Copy)]
pub struct Target {
    pub kind: Kind,
    /// Zero for the controller.
    pub nsid: u32,
}

impl Target {
    /// Fails if it does not exist now.
    pub fn facts(self) -> Result<Facts> {
        let facts = call::describe(self.nsid)?;
        require(self.kind != Kind::Block || facts.block_size > 0, Errno::NOENT)?;
        Ok(facts)
    }

    pub fn permits(self, facts: &Facts, write: bool) -> Result<()> {
        require(!write || self.kind == Kind::Controller || facts.may_write != 0, Errno::ACCESS)
    }

    pub fn has_bytes(self) -> bool {
        self.kind == Kind::Block
    }

    pub fn open(self, mut flags: c_int) -> Result<c_int> {
        let has = |wanted| flags & wanted == wanted;
        let facts = self.facts()?;
        require(!has(libc::O_CREAT | libc::O_EXCL), Errno::EXIST)?;
        require(!has(libc::O_DIRECTORY), Errno::NOTDIR)?;
        require(self.has_bytes() || !has(libc::O_DIRECT), Errno::INVAL)?;
        let inherited = !has(libc::O_CLOEXEC);
        if has(libc::O_PATH) {
            flags = libc::O_PATH;
        } else {
            self.permits(&facts, flags & libc::O_ACCMODE != libc::O_RDONLY)?;
        }
        flags &= libc::O_ACCMODE | libc::O_SYNC | libc::O_PATH | ADJUSTABLE;
        let node = Node { target: self, flags, of_blocks: facts.block_size > 0 };
        let fd = node.stand_in(inherited)?;
        marks::opened_node(fd.as_raw_fd());
        Ok(fd.into_raw_fd())
    }
}

/// A target that is open.
#[derive(Clone, Copy)]
pub struct Node {
    pub target: Target,
    /// As `F_GETFL` gives them.
    pub flags: c_int,
    pub of_blocks: bool,
}

impl Node {
    pub fn of(fd: c_int) -> Option<Self> {
        Self::from_statx(&glance(fd, c"", libc::AT_EMPTY_PATH).ok()?)
    }

    pub fn from_statx(found: &Statx) -> Option<Self> {
        let (accessed, modified) = (found.stx_atime, found.stx_mtime);
        if u32::from(found.stx_mode) != libc::S_IFREG
            || found.stx_nlink != 0
            || modified.tv_sec != signature()
        {
            return None;
        }
        let kind =
            *[Kind::Controller, Kind::Generic, Kind::Block].get(modified.tv_nsec as usize)?;
        Some(Self {
            target: Target { kind, nsid: u32::try_from(accessed.tv_sec >> 32).ok()? },
            flags: c_int::try_from(accessed.tv_sec & 0x7fff_ffff).ok()?,
            of_blocks: accessed.tv_nsec != 0,
        })
    }

    fn inscribe(self, fd: impl AsFd) -> Result<()> {
        let Target { kind, nsid } = self.target;
        let times = Timestamps {
            last_access: Timespec {
                tv_sec: i64::from(nsid) << 32 | i64::from(self.flags),
                tv_nsec: self.of_blocks.into(),
            },
            last_modification: Timespec { tv_sec: signature(), tv_nsec: kind as i64 },
        };
        rustix::fs::futimens(fd, &times)
    }

    fn stand_in(self, inherited: bool) -> Result<OwnedFd> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let mut fd = rustix::fs::memfd_create(c"nvmelab-node", flags)?;
        rustix::fs::fcntl_add_seals(&fd, SealFlags::GROW | SealFlags::WRITE | SealFlags::SEAL)?;
        let mut path = [0; 40];
        let _ = write!(&mut path[..], "/proc/thread-self/fd/{}", fd.as_raw_fd());
        let path = std::ffi::CStr::from_bytes_until_nul(&path).map_err(|_| Errno::INVAL)?;
        // Linux takes both access bits to mean neither.
        let neither = rustix::fs::open(path, OFlags::ACCMODE | OFlags::CLOEXEC, Mode::empty())
            .inspect_err(|errno| {
                if *errno == Errno::NOENT {
                    NO_PROC.give();
                }
            })?;
        rustix::fs::fchmod(&fd, Mode::empty())?;
        self.inscribe(&fd)?;
        // It takes the first one's number, which is the lowest.
        let flags = if inherited { DupFlags::empty() } else { DupFlags::CLOEXEC };
        rustix::io::dup3(neither, &mut fd, flags)?;
        Ok(fd)
    }

    pub fn set_flags(self, fd: c_int, flags: c_int) -> Result<()> {
        require(self.target.has_bytes() || flags & libc::O_DIRECT == 0, Errno::INVAL)?;
        Self { flags: self.flags & !ADJUSTABLE | flags & ADJUSTABLE, ..self }.inscribe(borrow(fd))
    }

    pub fn has(self, flag: c_int) -> bool {
        self.flags & flag != 0
    }

    pub fn is_open_for(self, write: bool) -> bool {
        let alone = if write { libc::O_WRONLY } else { libc::O_RDONLY };
        !self.has(libc::O_PATH) && [alone, libc::O_RDWR].contains(&(self.flags & libc::O_ACCMODE))
    }
}

/// Another session's stand-ins are not this one's.
fn signature() -> i64 {
    SIGNATURE | session::ticket().map_or(0, |ticket| ticket.session.into())
}
