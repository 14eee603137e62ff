//! The direct way from a ring to a served file.
//!
//! Such a file is a real one, on a FUSE mount, and every call on it works without the library. A
//! plain read or write is only quicker if it goes straight to the drive. One that passes the
//! file's end is left to the kernel, which has to know the size.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};

use libc::c_int;
use nvmelab_link::{DIRECT_ALIGNMENT, Flags, Op, Request};
use rustix::fs::{OFlags, Statx};
use rustix::io::{Errno, Result};

use crate::memory::{Buffer, Piece};
use crate::task::Task;
use crate::{borrow, call, glance, kernel, session};

/// How many answers a ring remembers.
const REMEMBERED: usize = 4096;

pub fn are_any() -> bool {
    session::ticket().is_some_and(|ticket| ticket.devices().next().is_some())
}

fn is_on_served_mount(found: &Statx) -> bool {
    let device = libc::makedev(found.stx_dev_major, found.stx_dev_minor);
    session::ticket().is_some_and(|ticket| ticket.devices().any(|own| own == device))
}

/// Tells the launcher that files will be used by entries that the library cannot follow. It then
/// has them opened through the page cache, where an offset of -1 works.
pub fn give_up_positions() {
    if are_any() {
        // SAFETY: a ring of no entries is refused.
        let _ = unsafe { kernel::call(libc::SYS_io_uring_setup, [0; 6]) };
    }
}

/// Precedes an entry that opens `path` straight into a ring's slot.
pub fn before_opening_into_slot(directory: c_int, path: &CStr) {
    let bytes = path.to_bytes();
    let end = bytes.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
    let parent = CString::new(&bytes[..end]).unwrap_or_default();
    let found =
        glance(directory, path, 0).or_else(|_| glance(directory, &parent, libc::AT_EMPTY_PATH));
    if found.is_ok_and(|found| is_on_served_mount(&found)) {
        give_up_positions();
    }
}

/// A descriptor of a regular file on one of the session's mounts.
#[derive(Clone, Copy)]
pub struct ServedFile {
    fd: c_int,
    inode: u64,
    flags: OFlags,
    /// As the kernel last heard.
    size: u64,
}

/// What the emulator has said of the files that a ring has used: by inode and whether for writing,
/// the NSID and the open file to name, or None if they have to go through the kernel.
#[derive(Default)]
pub struct DirectWays {
    known: BTreeMap<(u64, bool), Option<(u32, u64)>>,
    epoch: Option<u32>,
}

impl DirectWays {
    /// Precedes a submission, with the epoch of the ring's link if it has one.
    #[inline]
    pub fn follow(&mut self, epoch: Option<u32>) {
        if std::mem::replace(&mut self.epoch, epoch) != epoch || self.known.len() > REMEMBERED {
            self.known.clear();
        }
    }

    fn find(&mut self, inode: u64, write: bool) -> Option<(u32, u64)> {
        *self.known.entry((inode, write)).or_insert_with(|| {
            let request =
                Request { position: inode, length: write.into(), ..Request::new(Op::Find, 0) };
            let reply = call::exchange(&request).ok().filter(|reply| reply.status == 0)?;
            Some((reply.count.try_into().ok()?, reply.value))
        })
    }
}

impl ServedFile {
    pub fn from_statx(fd: c_int, found: &Statx) -> Option<Self> {
        is_on_served_mount(found).then_some(())?;
        let flags = rustix::fs::fcntl_getfl(borrow(fd)).ok()?;
        let is_file = u32::from(found.stx_mode) & libc::S_IFMT == libc::S_IFREG;
        (is_file && !flags.contains(OFlags::PATH)).then_some(Self {
            fd,
            inode: found.stx_ino,
            flags,
            size: found.stx_size,
        })
    }

    /// As it is now, unless its descriptor has come to stand for something else.
    pub fn again(self) -> Option<Self> {
        let now = Self::from_statx(self.fd, &glance(self.fd, c"", libc::AT_EMPTY_PATH).ok()?)?;
        ((now.inode, now.flags) == (self.inode, self.flags)).then_some(now)
    }

    /// For a slot that may or may not hold it. Its entries are never taken the direct way.
    pub fn without_descriptor(self) -> Self {
        Self { fd: -1, ..self }
    }

    pub fn is_direct(self) -> bool {
        self.flags.contains(OFlags::DIRECT)
    }

    /// None if the kernel has to do it.
    pub fn task(
        self,
        write: bool,
        buffer: Buffer,
        position: u64,
        ways: &mut DirectWays,
    ) -> Option<Task> {
        let end = position.checked_add(buffer.length()).filter(|end| *end <= self.size)?;
        let is_allowed = match self.flags & OFlags::ACCMODE {
            OFlags::RDWR | OFlags::RDONLY if !write => true,
            OFlags::RDWR | OFlags::WRONLY if write => {
                !self.flags.intersects(OFlags::APPEND | OFlags::SYNC)
            }
            _ => false,
        };
        let is_aligned = !self.is_direct() || (position | end).is_multiple_of(DIRECT_ALIGNMENT);
        let (nsid, file) = (is_allowed && is_aligned).then(|| ways.find(self.inode, write))??;
        let (op, flags) =
            (if write { Op::Write } else { Op::Read }, Flags::new().with_from_ring(true));
        let request = Request { flags, position, file, ..Request::new(op, nsid) };
        let mut task = Task::with_buffers(request, buffer, Buffer::default()).ok()?;
        task.served = Some(self);
        Some(task)
    }

    /// For an entry that was on its way when the file was first mapped.
    pub fn through_kernel(self, read: bool, pieces: &[Piece], position: u64) -> Result<u64> {
        self.again().ok_or(Errno::AGAIN)?.transfer(read, pieces, position.cast_signed(), 0)
    }

    /// As `preadv2` or `pwritev2`.
    pub fn transfer(self, read: bool, pieces: &[Piece], offset: i64, flags: c_int) -> Result<u64> {
        let call = if read { libc::preadv2 } else { libc::pwritev2 };
        let count = c_int::try_from(pieces.len()).map_err(|_| Errno::INVAL)?;
        // SAFETY: a piece is laid out as an `iovec`, and the program has given these for the entry.
        let moved = unsafe { call(self.fd, pieces.as_ptr().cast(), count, offset, flags) };
        let error = || Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO);
        u64::try_from(moved).map_err(|_| error())
    }
}
