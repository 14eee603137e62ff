//! The signals that the library shares with the program: SIGSYS for `trap`, and SIGSEGV and SIGBUS
//! for `guard`. None is claimed until it is needed.
//!
//! The program still sets and reads its own action, and gets every signal that is not the
//! library's. It cannot block one, since Linux kills a thread that causes a signal that it blocks.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::{mem, ptr};

use libc::{c_int, sigaction, siginfo_t, sigset_t, ucontext_t};

use crate::{kernel, real, session};

type SetAction = extern "C" fn(c_int, Option<&sigaction>, Option<&mut sigaction>) -> c_int;

unsafe extern "C" {
    fn __sigaction();
}

/// This is libc's own `sigaction`. A sanitizer's would wrap the handler, and block every signal for
/// it. libpthread's would have the handler return by a system call that may itself be trapped.
fn real_sigaction(signal: c_int, new: Option<&sigaction>, old: Option<&mut sigaction>) {
    static FUNCTION: OnceLock<SetAction> = OnceLock::new();
    let function = FUNCTION.get_or_init(|| {
        let address = real::in_libc(c"__sigaction", __sigaction as *const c_void);
        // SAFETY: that is the function's type.
        unsafe { mem::transmute::<*const c_void, SetAction>(address) }
    });
    function(signal, new, old);
}

type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// The library's handler for a signal. It gets the `si_code` and the interrupted context, and
/// returns whether the signal was the library's.
pub type Filter = unsafe fn(c_int, &mut ucontext_t) -> bool;

/// The program's action for a signal.
struct Action {
    handler: AtomicUsize,
    flags: AtomicI32,
    mask: AtomicU64,
}

static FILTERS: [OnceLock<Filter>; 32] = [const { OnceLock::new() }; _];
/// The claimed signals, as the kernel lays out a set.
static CLAIMED: AtomicU64 = AtomicU64::new(0);
static ACTIONS: [Action; 32] = [const {
    Action { handler: AtomicUsize::new(0), flags: AtomicI32::new(0), mask: AtomicU64::new(0) }
}; _];

/// The part of a set that the kernel uses.
pub fn bits(set: &mut sigset_t) -> &mut u64 {
    // SAFETY: a set is an array of these.
    unsafe { &mut *ptr::from_mut(set).cast() }
}

pub fn plain_action(handler: usize, flags: c_int) -> sigaction {
    // SAFETY: zeroes are an empty mask and no restorer.
    sigaction { sa_sigaction: handler, sa_flags: flags, ..unsafe { mem::zeroed() } }
}

impl Action {
    fn of(signal: c_int) -> &'static Self {
        &ACTIONS[signal.unsigned_abs() as usize]
    }

    fn get(&self) -> sigaction {
        let mut action = plain_action(self.handler.load(SeqCst), self.flags.load(SeqCst));
        *bits(&mut action.sa_mask) = self.mask.load(SeqCst);
        action
    }
}

pub fn are_any_claimed() -> bool {
    CLAIMED.load(SeqCst) != 0
}

pub fn is_claimed(signal: c_int) -> bool {
    (1..32).contains(&signal) && CLAIMED.load(SeqCst) & 1 << (signal - 1) != 0
}

/// Takes the claimed signals out of a set that is to be blocked.
pub fn deliverable(mut set: sigset_t) -> sigset_t {
    *bits(&mut set) &= !CLAIMED.load(SeqCst);
    set
}

/// Unblocks the claimed signals in the calling thread, which may have blocked them earlier.
pub fn unblock() {
    let set = CLAIMED.load(SeqCst);
    let arguments = [libc::SIG_UNBLOCK as u64, kernel::address(&set), 0, 8, 0, 0];
    // SAFETY: the kernel only reads the set.
    let _ = unsafe { kernel::call(libc::SYS_rt_sigprocmask, arguments) };
}

fn own_handler() -> usize {
    handle as Handler as usize
}

fn installed(signal: c_int) -> sigaction {
    let mut action = plain_action(libc::SIG_DFL, 0);
    real_sigaction(signal, None, Some(&mut action));
    action
}

/// Shows `filter` each such signal before the program gets it.
pub fn claim(signal: c_int, filter: Filter) {
    let _ = FILTERS[signal.unsigned_abs() as usize].set(filter);
    let theirs = installed(signal);
    if theirs.sa_sigaction != own_handler() {
        stand_in_for(signal, theirs);
    }
    CLAIMED.fetch_or(1 << (signal - 1), SeqCst);
}

fn stand_in_for(signal: c_int, mut theirs: sigaction) {
    let kept = Action::of(signal);
    kept.flags.store(theirs.sa_flags, SeqCst);
    kept.mask.store(*bits(&mut theirs.sa_mask), SeqCst);
    kept.handler.store(theirs.sa_sigaction, SeqCst);
    // A trapped call runs with the program's own stack and mask. A fault's handler gets those that
    // the program has chosen, which it may need to survive the overflow of a stack.
    let mut own = plain_action(own_handler(), libc::SA_SIGINFO);
    if signal == libc::SIGSYS {
        own.sa_flags |= libc::SA_NODEFER | libc::SA_RESTART;
    } else {
        own.sa_flags |= theirs.sa_flags & !libc::SA_RESETHAND;
        own.sa_mask = theirs.sa_mask;
        *bits(&mut own.sa_mask) &= !(1 << (libc::SIGSYS - 1));
    }
    real_sigaction(signal, Some(&own), None);
}

/// Sets the program's action for a claimed signal, and returns the one before.
pub fn exchange(signal: c_int, new: Option<sigaction>) -> sigaction {
    let old = installed(signal);
    let old = if old.sa_sigaction == own_handler() { Action::of(signal).get() } else { old };
    match new {
        Some(new) if session::owns_memory() => stand_in_for(signal, new),
        // A child of `vfork` must leave its parent's table alone.
        Some(new) => real_sigaction(signal, Some(&new), None),
        None => {}
    }
    old
}

unsafe extern "C" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel has passed these.
    unsafe {
        let (code, interrupted) = ((*info).si_code, &mut *context.cast::<ucontext_t>());
        let filter = FILTERS[signal.unsigned_abs() as usize].get();
        if filter.is_some_and(|filter| filter(code, interrupted)) {
            *bits(&mut interrupted.uc_sigmask) &= !CLAIMED.load(SeqCst);
        } else {
            pass_on(signal, info, context);
        }
    }
}

unsafe fn pass_on(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let action = Action::of(signal).get();
    // SAFETY: the kernel has passed these, and a handler ignores arguments that it does not take.
    unsafe {
        let was_sent = (*info).si_code <= 0;
        match action.sa_sigaction {
            libc::SIG_IGN if was_sent => {}
            libc::SIG_IGN | libc::SIG_DFL => {
                real_sigaction(signal, Some(&plain_action(libc::SIG_DFL, 0)), None);
                // A fault comes again by itself.
                if was_sent || signal == libc::SIGSYS {
                    libc::raise(signal);
                }
            }
            handler => {
                if action.sa_flags & libc::SA_RESETHAND != 0 {
                    Action::of(signal).handler.store(libc::SIG_DFL, SeqCst);
                }
                mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
        }
    }
}
