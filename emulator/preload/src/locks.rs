//! POSIX locks on a served file. They are put on the file itself, so other programs see them.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use libc::c_int;
use nvmelab_link::{FileId, MOST_FILES, Op};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::node::{Node, Target};
use crate::{borrow, call, memory, require, session};

/// For each served file, this process's own descriptor of it, or -1.
static HOLDERS: [AtomicI32; MOST_FILES] = [const { AtomicI32::new(-1) }; _];

fn holder_of(target: Target) -> Option<(&'static AtomicI32, &'static FileId)> {
    HOLDERS.iter().zip(session::files()).find(|(_, file)| file.nsid == target.nsid)
}

/// A program may close descriptors that it knows nothing of, and use their numbers again.
fn is_of(fd: c_int, file: &FileId) -> bool {
    let found = rustix::fs::fstat(borrow(fd));
    found.is_ok_and(|found| (found.st_dev, found.st_ino) == (file.device, file.inode))
}

fn holder(target: Target) -> Result<c_int> {
    let (slot, file) = holder_of(target).ok_or(Errno::NOLCK)?;
    let kept = slot.load(Relaxed);
    if is_of(kept, file) {
        return Ok(kept);
    }
    let path: [u8; 4096] = call::ask(Op::Name, target.nsid)?;
    let path = CStr::from_bytes_until_nul(&path).map_err(|_| Errno::NOLCK)?;
    let access = if target.facts()?.may_write == 0 { OFlags::RDONLY } else { OFlags::RDWR };
    let fd = rustix::fs::open(path, access | OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty());
    let fd = fd.ok().filter(|fd| is_of(fd.as_raw_fd(), file)).ok_or(Errno::NOLCK)?;
    // It stays open even if another thread was first, since closing it would drop that one's locks.
    let fd = fd.into_raw_fd();
    Ok(slot.compare_exchange(kept, fd, Relaxed, Relaxed).map_or_else(|first| first, |_| fd))
}

/// `F_GETLK`, `F_SETLK` and `F_SETLKW`.
pub fn lock(fd: c_int, node: Node, command: c_int, address: u64) -> Result<c_int> {
    // SAFETY: it is all integers.
    let mut lock: libc::flock = unsafe { std::mem::transmute(memory::load::<[u64; 4]>(address)?) };
    let (kind, asks) = (c_int::from(lock.l_type), command == libc::F_GETLK);
    require(asks || kind == libc::F_UNLCK || node.is_open_for(kind == libc::F_WRLCK), Errno::BADF)?;
    let holder = holder(node.target)?;
    // So that `close` knows it.
    crate::marks::set(fd);
    if c_int::from(lock.l_whence) == libc::SEEK_CUR {
        let position = rustix::fs::tell(borrow(fd))?.cast_signed();
        lock.l_start = lock.l_start.checked_add(position).ok_or(Errno::OVERFLOW)?;
        lock.l_whence = 0;
    }
    // SAFETY: these commands take a `flock`.
    if unsafe { libc::fcntl(holder, command, &raw mut lock) } < 0 {
        return Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::NOLCK));
    }
    if asks { memory::store(address, lock).map(|()| 0) } else { Ok(0) }
}

/// Closing any descriptor of a file drops the process's locks on it.
pub fn release(target: Target) {
    let Some((slot, file)) = holder_of(target).filter(|_| session::owns_memory()) else { return };
    let fd = slot.swap(-1, Relaxed);
    if is_of(fd, file) {
        // SAFETY: it is the library's, and has left its slot.
        unsafe { rustix::io::close(fd) };
    }
}
