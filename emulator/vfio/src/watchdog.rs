//! Ends libvfio-user's wait for a client that has stalled.
//!
//! The library blocks for a client's greeting, for the rest of a message, for room to reply, and on
//! an interrupt's descriptor. A signal ends each of those waits, and costs nothing until it is sent.

#![expect(unsafe_code)]

use std::io;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

/// In seconds. They are counted and not read from a clock, so a stopped process blames no one.
pub const PATIENCE: u32 = 3;
const SIGNAL: libc::c_int = libc::SIGURG;

/// How often the serving thread has entered or left the library. It is odd while that is inside.
static CROSSINGS: AtomicU64 = AtomicU64::new(0);
static STALLED: AtomicBool = AtomicBool::new(false);

/// Runs a call into the library, or one back from it.
#[inline]
pub fn crossing<T>(call: impl FnOnce() -> T) -> T {
    let cross = || CROSSINGS.store(CROSSINGS.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    cross();
    let result = call();
    cross();
    result
}

/// Whether a wait has been ended since this was last asked.
#[inline]
pub fn take_stall() -> bool {
    STALLED.load(Ordering::Acquire) && STALLED.swap(false, Ordering::Relaxed)
}

extern "C" fn on_signal(_: libc::c_int) {}

/// Watches the calling thread, which must be the main one, and the only one that serves.
pub fn start() -> io::Result<()> {
    static START: Once = Once::new();
    let mut started = Ok(());
    // SAFETY: zeroes are a valid `sigaction` and `sigset_t`, and the handler does nothing.
    START.call_once(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        libc::sigaction(SIGNAL, &raw const action, std::ptr::null_mut());
        // The new thread inherits a mask that leaves every signal to the others.
        let (server, mut all, mut usual) =
            (libc::pthread_self(), std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut usual);
        started = std::thread::Builder::new().spawn(move || watch(server)).map(drop);
        libc::sigdelset(&raw mut usual, SIGNAL);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const usual, std::ptr::null_mut());
    });
    started
}

/// Whether the main thread is asleep, and not merely slow, as when it unmaps a large guest.
fn is_waiting() -> bool {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    stat.rsplit_once(") ").is_none_or(|(_, fields)| fields.starts_with('S'))
}

fn watch(server: libc::pthread_t) {
    let (mut last, mut seconds) = (0, 0);
    loop {
        std::thread::sleep(Duration::from_secs(1));
        let now = CROSSINGS.load(Ordering::Relaxed);
        seconds = if now == last && now % 2 == 1 && is_waiting() { seconds + 1 } else { 0 };
        last = now;
        if seconds >= PATIENCE {
            STALLED.store(true, Ordering::Release);
            // SAFETY: that thread is inside the library, so it exists.
            unsafe { libc::pthread_kill(server, SIGNAL) };
        }
    }
}
