//! liburing's ways of waiting, for a ring that has entries with the drive.
//!
//! The waiting thread takes the replies itself for a short time. Then it sleeps in the kernel, as
//! liburing would have, and the pump takes over.

use std::cell::Cell;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use libc::{c_int, c_long};
use rustix::io::{Errno, Result};

use super::abi::{Cqe, Handle, setup};
use super::engine::Engine;
use super::{Ring, entry};
use crate::call::SPIN;

const GETEVENTS: c_long = 1;
const EXT_ARG: c_long = 8;

#[derive(Clone, Copy, Default)]
pub struct Wait {
    pub count: u32,
    pub time: Option<Duration>,
    /// After this long, one completion is enough.
    pub batching: Option<Duration>,
    /// The address of a signal mask, or 0.
    pub mask: u64,
}

impl Wait {
    pub fn new(count: u32, time: Option<&[i64; 2]>, batching_microseconds: u32, mask: u64) -> Self {
        let time = time.map(|time| entry::duration(*time).unwrap_or_default());
        let batching = Duration::from_micros(batching_microseconds.into());
        Self { count, time, batching: Some(batching).filter(|it| !it.is_zero()), mask }
    }
}

/// The ring, unless the real liburing can wait on it.
#[inline]
pub fn needed(handle: Handle) -> Option<Arc<Ring>> {
    let ring = Ring::involved(handle)?;
    let is_needed = ring.lock().engine.as_ref().is_some_and(|engine| !engine.is_idle());
    is_needed.then_some(ring)
}

fn enter(fd: &OwnedFd, count: u32, time: Option<Duration>, mask: u64) -> Result<()> {
    let time = time.map(|time| [time.as_secs(), time.subsec_nanos().into()]);
    let time = time.as_ref().map_or(0, |time| time.as_ptr().expose_provenance() as u64);
    // `struct io_uring_getevents_arg`: the mask, its size and the timeout.
    let details: [u64; 3] = [mask, 8, time];
    let (fd, count, size) =
        (c_long::from(fd.as_raw_fd()), c_long::from(count), size_of_val(&details));
    // SAFETY: the kernel only reads the details.
    let result = unsafe {
        libc::syscall(
            libc::SYS_io_uring_enter,
            fd,
            0usize,
            count,
            GETEVENTS | EXT_ARG,
            details.as_ptr(),
            size,
        )
    };
    let error = || Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO);
    if result < 0 { Err(error()) } else { Ok(()) }
}

impl Ring {
    fn with_engine<T>(&self, action: impl FnOnce(&mut Engine) -> T) -> Result<T> {
        self.lock().engine.as_mut().map(action).ok_or(Errno::BADF)
    }

    /// Takes the replies that are there, and returns whether more are to come.
    pub fn reap(&self) -> Result<bool> {
        self.with_engine(|engine| {
            engine.pump.is_relieved |= engine.progress() > 0;
            engine.is_busy()
        })
    }

    /// Like the kernel, it may return before there are `count` completions.
    fn await_count(
        &self,
        handle: Handle,
        count: u32,
        end: Option<Instant>,
        mask: u64,
    ) -> Result<()> {
        let count = count.min(handle.queue().mask + 1);
        let fd = || self.with_engine(|engine| Arc::clone(&engine.mailbox.ring));
        let mut start = None;
        loop {
            let is_busy = self.reap()?;
            if handle.ready().1 < count.max(1) && handle.needs_entering() {
                enter(&*fd()?, 0, None, 0)?;
                self.reap()?;
            }
            if handle.ready().1 >= count {
                return Ok(());
            }
            let now = Instant::now();
            crate::require(end.is_none_or(|end| now < end), Errno::TIME)?;
            let is_polled = handle.flags() & setup::IOPOLL != 0;
            if !is_busy || (!is_polled && now > *start.get_or_insert(now) + SPIN) {
                break;
            }
            rustix::thread::sched_yield();
        }
        let fd = fd()?;
        self.with_engine(|engine| {
            engine.pump.hand_over();
            engine.fall_asleep();
            engine.progress();
        })?;
        let result = enter(&fd, count, end.map(|end| end - end.min(Instant::now())), mask);
        self.with_engine(|engine| engine.pump.take_back())?;
        self.reap()?;
        result
    }

    /// As `io_uring_submit_and_wait` does after it has submitted.
    pub fn await_events(&self, handle: Handle, count: u32) -> Result<()> {
        self.await_count(handle, count, None, 0)
    }

    /// As `io_uring_wait_cqes`. If there is any completion, it is no error that time ran out.
    pub fn await_cqe(&self, handle: Handle, wait: Wait, found: &Cell<*mut Cqe>) -> Result<()> {
        let end = wait.time.map(|time| Instant::now() + time);
        let first_end = wait.batching.map(|time| Instant::now() + time).or(end);
        let mut result = self.await_count(handle, wait.count, first_end, wait.mask);
        if wait.batching.is_some() && result == Err(Errno::TIME) {
            result = Ok(());
        }
        while result.is_ok() && wait.count > 0 && handle.ready().1 == 0 {
            result = self.await_count(handle, 1, end, wait.mask);
        }
        let (cqe, count) = handle.ready();
        found.set(if count > 0 { cqe } else { std::ptr::null_mut() });
        if count > 0 { Ok(()) } else { result.and(Err(Errno::AGAIN)) }
    }
}

/// As liburing reports a call that has submitted so many entries, and then waited.
pub fn report(submitted: c_int, waited: Result<()>) -> c_int {
    match waited {
        Err(errno) if submitted == 0 => -errno.raw_os_error(),
        _ => submitted,
    }
}
