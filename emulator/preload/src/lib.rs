//! The library that `nvmelab preload` puts into a program. It takes over the calls of libc and
//! liburing that concern the drive, and sends them to the emulator.
//!
//! It is a convenience and no guard: it runs with the program's rights, and the emulator checks
//! all that it sends. Its own system calls are made directly, so they do not come back to it.
//!
//! | Module | Job |
//! |---|---|
//! | `exports` | The functions that are taken over |
//! | `path`, `node`, `marks` | Which names and descriptors are the drive's |
//! | `file`, `position`, `locks`, `stat`, `stream`, `ioctl`, `passthrough` | What the calls on them do |
//! | `task`, `memory` | One operation, and the program's buffers |
//! | `link`, `arena`, `call`, `session` | Reaching the emulator |
//! | `ring` | The same through an io_uring |

#![expect(unsafe_code)]

mod arena;
mod call;
mod exports;
mod file;
mod ioctl;
mod link;
mod locks;
mod marks;
mod memory;
mod node;
mod passthrough;
mod path;
mod position;
mod ring;
mod session;
mod stat;
mod stream;
mod task;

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
