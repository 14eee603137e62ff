//! Catching the system calls that a program makes with instructions of its own, by Syscall User
//! Dispatch. It is only used in a process where `survey` has found such calls for io_uring.
//!
//! Linux exempts one range of addresses. That is the widest around libc that has none of the code
//! that was found, so nearly all of a program's other system calls are not slowed. Each thread has
//! to ask for itself, and so has the child of a `fork`.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed};

use libc::{c_int, c_long, ucontext_t};

use crate::kernel::{self, Arguments};
use crate::{index, shortcut, signals, syscalls};

const PR_SET_SYSCALL_USER_DISPATCH: u64 = 59;
const DISPATCH_ON: u64 = 1;
/// The `si_code` of its signal.
const SYS_USER_DISPATCH: c_int = 2;
const ALLOW: u8 = 0;
const BLOCK: u8 = 1;
const SYSCALL_BYTES: i64 = 2;

static IS_NEEDED: AtomicBool = AtomicBool::new(false);
static IS_FORBIDDEN: AtomicBool = AtomicBool::new(false);
static EXEMPT: Range<AtomicUsize> = AtomicUsize::new(0)..AtomicUsize::new(usize::MAX);

thread_local! {
    /// The kernel reads it at each system call that is not exempt.
    static SELECTOR: AtomicU8 = const { AtomicU8::new(ALLOW) };
}

fn select(choice: u8) -> u8 {
    SELECTOR.with(|selector| selector.swap(choice, Relaxed))
}

pub fn libc_address() -> usize {
    (libc::gnu_get_libc_version as *const ()).addr()
}

/// Has this code trapped in the threads that [`arm`] from now on.
pub fn include(code: Range<usize>) {
    if code.start < libc_address() {
        EXEMPT.start.fetch_max(code.end + 1, Relaxed);
    } else {
        EXEMPT.end.fetch_min(code.start, Relaxed);
    }
}

pub fn forbid() {
    IS_FORBIDDEN.store(true, Relaxed);
    select(ALLOW);
}

pub fn start() {
    if !IS_FORBIDDEN.load(Relaxed) {
        signals::claim(libc::SIGSYS);
        IS_NEEDED.store(true, Relaxed);
        arm();
    }
}

pub fn is_on() -> bool {
    IS_NEEDED.load(Relaxed) && !IS_FORBIDDEN.load(Relaxed)
}

/// Has the calling thread's calls trapped, if that is needed. If Linux refuses, its rings go unseen.
pub fn arm() {
    if is_on() {
        signals::unblock();
        let (start, end) = (EXEMPT.start.load(Relaxed) as u64, EXEMPT.end.load(Relaxed) as u64);
        let selector = SELECTOR.with(|selector| kernel::address(selector));
        let arguments =
            [PR_SET_SYSCALL_USER_DISPATCH, DISPATCH_ON, start, end - start, selector, 0];
        // SAFETY: the selector lasts as long as the thread.
        let _ = unsafe { kernel::call(libc::SYS_prctl, arguments) };
        select(BLOCK);
    }
}

/// Runs code of the library's, whose own system calls may be outside the exempt range.
pub fn untrapped<T>(work: impl FnOnce() -> T) -> T {
    let here = (arm as *const ()).addr();
    if (EXEMPT.start.load(Relaxed)..EXEMPT.end.load(Relaxed)).contains(&here) {
        return work();
    }
    let before = select(ALLOW);
    let result = work();
    select(before);
    result
}

/// Whether the call cannot be made from a signal handler, or would remove the handler.
fn must_be_made_in_place(number: c_long, [first, second, ..]: Arguments) -> bool {
    match number {
        libc::SYS_clone | libc::SYS_clone3 | libc::SYS_vfork | libc::SYS_rt_sigreturn => true,
        libc::SYS_rt_sigaction => kernel::signed(first) == libc::SIGSYS && second != 0,
        _ => false,
    }
}

/// Returns what `syscall` would have, and leaves `errno` as it was.
///
/// # Safety
/// The program has made the call.
pub unsafe fn carry_out(number: c_long, arguments: Arguments) -> i64 {
    // SAFETY: the caller's, and `errno` is this thread's.
    unsafe {
        let errno = *libc::__errno_location();
        let result = untrapped(|| syscalls::carry_out(number, arguments));
        *libc::__errno_location() = errno;
        kernel::encode(result)
    }
}

/// Returns whether a SIGSYS was for a trapped call, which is then carried out.
///
/// # Safety
/// `code` and `context` are the signal's.
pub unsafe fn serve(code: c_int, context: &mut ucontext_t) -> bool {
    use libc::{REG_R8, REG_R9, REG_R10, REG_RAX, REG_RDI, REG_RDX, REG_RIP, REG_RSI};
    if code != SYS_USER_DISPATCH {
        return false;
    }
    let registers = &mut context.uc_mcontext.gregs;
    let number = registers[REG_RAX as usize];
    let arguments = [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9]
        .map(|name| registers[name.unsigned_abs() as usize].cast_unsigned());
    if must_be_made_in_place(number, arguments) {
        // The thread makes it again, and is not trapped until it next opens a node.
        select(ALLOW);
        registers[REG_RIP as usize] -= SYSCALL_BYTES;
        return true;
    }
    // SAFETY: the program has made the call. The queries fill fields of the right size.
    unsafe {
        if number == libc::SYS_io_uring_enter {
            shortcut::count(index((registers[REG_RIP as usize] - SYSCALL_BYTES).cast_unsigned()));
        }
        registers[REG_RAX as usize] = carry_out(number, arguments);
        // The return from a handler sets the mask and the alternate stack from its context.
        let (mask, stack) = (&raw mut context.uc_sigmask, &raw mut context.uc_stack);
        let _ = match number {
            libc::SYS_rt_sigprocmask => {
                kernel::call(number, [0, 0, kernel::address(mask), 8, 0, 0])
            }
            libc::SYS_sigaltstack => kernel::call(number, [0, kernel::address(stack), 0, 0, 0, 0]),
            _ => Ok(0),
        };
    }
    true
}
