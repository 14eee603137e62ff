//! What the whole process has: its ticket, its place in a line of forks, and its error stream.

use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering};

use nvmelab_link::{Ticket, VARIABLE};
use rustix::io::{Result, fcntl_dupfd_cloexec};

static FORKS: AtomicU32 = AtomicU32::new(0);
static PID: AtomicI32 = AtomicI32::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;

extern "C" fn start() {
    // Before the program can change its environment.
    ticket();
    PID.store(pid(), Ordering::Relaxed);
    crate::stream::serve_input();
    crate::stream::serve_output();
    // SAFETY: the handler only stores to memory.
    unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
}

extern "C" fn after_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    PID.store(pid(), Ordering::Relaxed);
    crate::ring::forget_all();
}

fn pid() -> i32 {
    rustix::process::getpid().as_raw_pid()
}

/// Differs between a process and its child, which must not use the parent's links. `_Fork` and
/// `clone` run no handlers, and a child in another PID namespace can have its parent's number.
pub fn identity() -> (u32, i32) {
    (FORKS.load(Ordering::Relaxed), pid())
}

/// False in a child that did not come from `fork`, which may be running in its parent's memory.
pub fn owns_memory() -> bool {
    PID.load(Ordering::Relaxed) == pid()
}

pub fn ticket() -> Option<&'static Ticket> {
    static TICKET: OnceLock<Ticket> = OnceLock::new();
    if let Some(ticket) = TICKET.get() {
        return Some(ticket);
    }
    // SAFETY: what `getenv` returns is null or a string.
    let text = unsafe { libc::getenv(VARIABLE.as_ptr()).as_ref().map(|it| CStr::from_ptr(it)) };
    let ticket = Ticket::parse(text?.to_str().ok()?)?;
    Some(TICKET.get_or_init(|| ticket))
}

/// A copy of a descriptor, away from the low numbers that shells and `dup2` make free with.
pub fn put_aside(fd: impl AsFd) -> Result<OwnedFd> {
    fcntl_dupfd_cloexec(&fd, 512).or_else(|_| fcntl_dupfd_cloexec(&fd, 3))
}

/// Explains an error that the program is given, since an errno cannot.
pub struct Notice {
    text: &'static str,
    given: AtomicBool,
}

impl Notice {
    pub const fn new(text: &'static str) -> Self {
        Self { text, given: AtomicBool::new(false) }
    }

    /// Only the first time.
    pub fn give(&self) {
        if !self.given.swap(true, Ordering::Relaxed) {
            let parts = ["nvmelab preload: ", self.text, "\n"];
            let parts = parts.map(|part| std::io::IoSlice::new(part.as_bytes()));
            let _ = rustix::io::writev(crate::borrow(libc::STDERR_FILENO), &parts);
        }
    }
}
