//! Stopping cleanly on SIGINT, SIGTERM and SIGHUP.

#![expect(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::EventfdFlags;

const STOP_SIGNALS: [libc::c_int; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];

static REQUESTED: AtomicBool = AtomicBool::new(false);
static WAKER: OnceLock<OwnedFd> = OnceLock::new();

extern "C" fn on_signal(_: libc::c_int) {
    REQUESTED.store(true, Ordering::Relaxed);
    nvmelab_vfio::stop_waiting();
    if let Some(waker) = WAKER.get() {
        let _ = rustix::io::write(waker, &1u64.to_ne_bytes());
    }
}

/// Leaves the stop signals to the main thread, whose system calls they must interrupt. Threads that
/// the caller starts do likewise.
pub fn block_in_this_thread() {
    // SAFETY: the set is initialised before it is used.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&raw mut set);
        for signal in STOP_SIGNALS {
            libc::sigaddset(&raw mut set, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut());
    }
}

/// This is never so before [`Stop::on_signals`].
#[inline]
pub fn is_stop_requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

#[derive(Clone, Copy)]
pub struct Stop(BorrowedFd<'static>);

impl Stop {
    /// The handlers do not restart system calls, so a signal also ends libvfio-user's wait for
    /// a client that has gone quiet in the middle of a message.
    pub fn on_signals() -> io::Result<Self> {
        let waker = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let waker = WAKER.get_or_init(|| waker);
        // SAFETY: ignoring a signal is always sound. `ulimit -f` then gives an error, not death.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        for signal in STOP_SIGNALS {
            // SAFETY: zeroes are a valid `sigaction`, and the handler is async-signal-safe.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &raw mut action);
                // Under nohup, a hang-up stays ignored.
                if signal != libc::SIGHUP || action.sa_sigaction != libc::SIG_IGN {
                    (action.sa_sigaction, action.sa_flags) = (on_signal as *const () as usize, 0);
                    libc::sigaction(signal, &raw const action, std::ptr::null_mut());
                }
            }
        }
        Ok(Self(waker.as_fd()))
    }

    pub fn is_requested(self) -> bool {
        is_stop_requested()
    }

    /// Becomes readable when a stop is requested.
    pub fn descriptor(self) -> BorrowedFd<'static> {
        self.0
    }
}
