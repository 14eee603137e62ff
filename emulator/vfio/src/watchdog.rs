//! Ends libvfio-user's wait for a client that has stalled, once another client wants its place.
//!
//! The library blocks for a client's greeting, for the rest of a message, for room to reply, and on
//! an interrupt's descriptor. A signal ends each of those waits, and costs nothing until it is sent.
//! A client may only have been paused, so it is waited for until then, and for as long as its process
//! is stopped.

#![expect(unsafe_code)]

use std::io;
use std::os::fd::RawFd;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering};
use std::time::Duration;

/// In seconds. They are counted and not read from a clock, so a stopped process blames no one.
const PATIENCE: u32 = 3;
const SIGNAL: libc::c_int = libc::SIGURG;

/// How often the serving thread has entered or left the library. It is odd while that is inside.
static CROSSINGS: AtomicU64 = AtomicU64::new(0);
static STALLED: AtomicBool = AtomicBool::new(false);
static STOPPING: AtomicBool = AtomicBool::new(false);
/// The [`Party`] that the library was last called for.
static LISTENER: AtomicI32 = AtomicI32::new(-1);
static CLIENT: AtomicI32 = AtomicI32::new(0);

/// Who may keep the library waiting.
#[derive(Clone, Copy)]
pub struct Party {
    /// The socket at which other clients would wait.
    pub listener: RawFd,
    /// The client's process, or zero if that is not known.
    pub client: libc::pid_t,
}

impl Party {
    /// Runs a call into the library.
    #[inline]
    pub fn waited_for<T>(self, call: impl FnOnce() -> T) -> T {
        LISTENER.store(self.listener, Ordering::Relaxed);
        CLIENT.store(self.client, Ordering::Relaxed);
        crossing(call)
    }
}

/// The process at the other end of a socket, or zero if it is in a PID namespace that is out of sight.
pub fn peer(socket: RawFd) -> libc::pid_t {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer).try_into().unwrap_or(0);
    // SAFETY: the kernel writes at most `size` bytes.
    unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &raw mut size,
        )
    };
    peer.pid
}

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

/// Waits for no client any more, since the program is stopping. A signal handler may call this.
///
/// The signal that asks for the stop ends a wait that has begun, but not one that is about to.
pub fn stop_waiting() {
    STOPPING.store(true, Ordering::Relaxed);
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

/// The letter for the state of a process's main thread.
fn state_of(process: &str) -> Option<char> {
    let stat = std::fs::read(format!("/proc/{process}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.chars().next()
}

/// Whether the main thread is asleep, and not merely slow, as when it unmaps a large guest.
fn is_waiting() -> bool {
    state_of("self").is_none_or(|state| state == 'S')
}

/// Whether another client is waiting, and neither a signal nor a debugger has stopped this one.
fn must_give_way() -> bool {
    let fd = LISTENER.load(Ordering::Relaxed);
    let mut listener = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    // SAFETY: it is one valid `pollfd`.
    unsafe { libc::poll(&raw mut listener, 1, 0) };
    let client = CLIENT.load(Ordering::Relaxed).to_string();
    listener.revents & libc::POLLIN != 0 && !matches!(state_of(&client), Some('T' | 't'))
}

fn watch(server: libc::pthread_t) {
    let (mut last, mut seconds) = (0, 0);
    loop {
        std::thread::sleep(Duration::from_secs(1));
        let now = CROSSINGS.load(Ordering::Relaxed);
        seconds = if now == last && now % 2 == 1 && is_waiting() { seconds + 1 } else { 0 };
        last = now;
        if seconds == PATIENCE {
            log::warn!("the client has paused in mid-exchange, and the drive waits for it");
        }
        let stalled = seconds >= PATIENCE && must_give_way();
        if stalled {
            STALLED.store(true, Ordering::Release);
        }
        if stalled || (seconds > 0 && STOPPING.load(Ordering::Relaxed)) {
            // SAFETY: that thread is inside the library, so it exists.
            unsafe { libc::pthread_kill(server, SIGNAL) };
        }
    }
}
