//! Closing descriptors. Those of the library's rings are spared, and a program's ring is let go.

use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use libc::c_int;
use rustix::io::{Errno, Result};

use crate::session::{self, Notice};
use crate::{kernel, require, ring};

static SPARED: [AtomicBool; 1 << 16] = [const { AtomicBool::new(false) }; _];
/// No descriptor from this one on has ever been spared.
static END: AtomicUsize = AtomicUsize::new(0);

static IN_USE: Notice = Notice::new(
    "dup2 cannot replace a descriptor that joins a ring to the drive; choose a number below 512",
);

fn slot(fd: c_int) -> Option<&'static AtomicBool> {
    SPARED.get(usize::try_from(fd).ok()?)
}

pub fn is_spared(fd: c_int) -> bool {
    slot(fd).is_some_and(|slot| slot.load(Relaxed))
}

/// Makes the program's calls pass over a descriptor, as if it were not open.
pub fn spare(fd: BorrowedFd<'_>) {
    if let Some(slot) = slot(fd.as_raw_fd()) {
        END.fetch_max(fd.as_raw_fd().unsigned_abs() as usize + 1, Relaxed);
        slot.store(true, Relaxed);
    }
}

/// Undoes [`spare`], and returns whether the program has had no chance to close the descriptor.
pub fn release(fd: BorrowedFd<'_>) -> bool {
    slot(fd.as_raw_fd()).is_none_or(|slot| slot.swap(false, Relaxed))
}

/// For a new child, which has no use for its parent's.
pub fn release_all() {
    SPARED[..END.swap(0, Relaxed)].iter().for_each(|slot| slot.store(false, Relaxed));
}

/// A descriptor of the library's that the program cannot close.
pub struct Private(ManuallyDrop<OwnedFd>);

impl Private {
    pub fn copy_of(fd: impl AsFd) -> Result<Self> {
        let copy = session::put_aside(fd)?;
        spare(copy.as_fd());
        Ok(Self(ManuallyDrop::new(copy)))
    }

    pub fn number(&self) -> c_int {
        self.0.as_raw_fd()
    }
}

impl AsFd for Private {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Private {
    fn drop(&mut self) {
        if release(self.as_fd()) {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}

pub fn before_close(fd: c_int) -> Result<()> {
    require(!is_spared(fd), Errno::BADF)?;
    ring::registry::forget_descriptor(fd);
    Ok(())
}

pub fn before_dup(from: c_int, to: c_int) -> Result<()> {
    // A child of `vfork` has descriptors of its own, and only its parent's memory.
    if is_spared(to) && session::owns_memory() {
        IN_USE.give();
        return Err(Errno::BUSY);
    }
    if from != to && ring::registry::may_be_ring(to) {
        rustix::io::fcntl_getfd(crate::borrow(from))?;
        ring::registry::forget_descriptor(to);
    }
    Ok(())
}

/// Calls `close` with each run of descriptors that the program may close.
pub fn each_run(
    mut first: u32,
    last: u32,
    mut close: impl FnMut(u32, u32) -> Result<()>,
) -> Result<()> {
    ring::registry::forget_descriptors(first, last);
    let end = u32::try_from(END.load(Relaxed)).unwrap_or(u32::MAX);
    for fd in (first..end).take_while(|fd| *fd <= last).filter(|fd| is_spared(fd.cast_signed())) {
        if first < fd {
            close(first, fd - 1)?;
        }
        first = fd + 1;
    }
    if first <= last { close(first, last) } else { Ok(()) }
}

pub fn close_range(first: u32, last: u32, flags: u32) -> Result<()> {
    let close = |first: u32, last: u32| {
        let arguments = [first.into(), last.into(), flags.into(), 0, 0, 0];
        // SAFETY: the program has asked for it.
        unsafe { kernel::call(libc::SYS_close_range, arguments) }.map(drop)
    };
    if flags != 0 && flags != libc::CLOSE_RANGE_UNSHARE || first > last {
        return close(first, last);
    }
    each_run(first, last, close)
}
