//! The library that `nvmelab preload` puts into a program. It takes over the calls of libc and
//! liburing that concern the drive, and sends them to the emulator.
//!
//! It is a convenience and no guard: it runs with the program's rights, and the emulator checks
//! all that it sends. Its own system calls are made directly, so they do not come back to it.
//!
//! | Module | Job |
//! |---|---|
//! | `exports` | The functions that are taken over |
//! | `path`, `node`, `stand_in`, `marks` | Which names and descriptors are the drive's |
//! | `file`, `position`, `stat`, `stream`, `locks`, `ioctl`, `passthrough` | What the calls on them do |
//! | `block`, `drive` | What Linux's block layer and driver would add, made of commands |
//! | `sysfs`, `listing` | How programs find the drive |
//! | `task`, `memory`, `guard` | One operation, and the program's buffers |
//! | `link`, `call`, `session` | Reaching the emulator |
//! | `ring`, `aio` | The same through an io_uring, or through libaio |
//! | `pipeline`, `pump`, `token`, `closing` | What those two share: tasks under way, a thread, and descriptors |
//! | `survey`, `trap`, `shortcut`, `signals`, `syscalls`, `kernel` | System calls that a program makes itself |
//! | `served` | The direct way from a ring to a served file, whose other calls are the kernel's |

#![expect(unsafe_code)]

mod aio;
mod block;
mod call;
mod closing;
mod drive;
mod exports;
mod file;
mod guard;
mod ioctl;
mod kernel;
mod link;
mod listing;
mod locks;
mod marks;
mod memory;
mod node;
mod passthrough;
mod path;
mod pipeline;
mod position;
mod pump;
mod ring;
mod served;
mod session;
mod shortcut;
mod signals;
mod stand_in;
mod stat;
mod stream;
mod survey;
mod syscalls;
mod sysfs;
mod task;
mod token;
mod trap;

use rustix::io::{Errno, Result};

fn require(condition: bool, otherwise: Errno) -> Result<()> {
    if condition { Ok(()) } else { Err(otherwise) }
}

#[expect(clippy::cast_possible_truncation, reason = "only 64-bit hosts are supported")]
const fn index(number: u64) -> usize {
    number as usize
}

/// A descriptor that the program has named. If it is not open, calls on it fail.
fn borrow(fd: libc::c_int) -> std::os::fd::BorrowedFd<'static> {
    if fd < 0 && fd != libc::AT_FDCWD {
        return rustix::fs::ABS;
    }
    // SAFETY: it is not -1, and is only used during the program's call.
    unsafe { std::os::fd::BorrowedFd::borrow_raw(fd) }
}

/// What the kernel knows of a file without asking its file system, which for a served file is slow.
/// `flags` are those of the `*at` calls.
fn glance(at: libc::c_int, path: &std::ffi::CStr, flags: libc::c_int) -> Result<rustix::fs::Statx> {
    use rustix::fs::{AtFlags, StatxFlags};
    let flags = AtFlags::from_bits_retain(flags.cast_unsigned()) | AtFlags::STATX_DONT_SYNC;
    rustix::fs::statx(borrow(at), path, flags, StatxFlags::BASIC_STATS)
}

fn device_of(found: &rustix::fs::Statx) -> u64 {
    libc::makedev(found.stx_dev_major, found.stx_dev_minor)
}
