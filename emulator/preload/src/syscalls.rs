//! The system calls that are served when a program makes them by number.

use libc::c_long;
use rustix::io::Result;

use crate::kernel::{self, Arguments, signed, unsigned};
use crate::ring::{enter, raw};
use crate::{aio, closing, marks};

/// # Safety
/// The arguments are as the call requires.
#[inline]
pub unsafe fn carry_out(number: c_long, arguments: Arguments) -> Result<u64> {
    let [first, second, third, ..] = arguments;
    // SAFETY: the caller's.
    unsafe {
        let real = || kernel::call(number, arguments);
        let follow_copy = |copy: &u64| _ = marks::copy(signed(first), signed(*copy));
        match number {
            libc::SYS_io_uring_setup => raw::setup(arguments),
            libc::SYS_io_uring_enter => enter::enter(arguments),
            libc::SYS_io_uring_register => raw::register(arguments),
            libc::SYS_io_setup => real().inspect(|_| marks::note_inherited()),
            libc::SYS_io_submit => aio::submit(arguments),
            libc::SYS_io_getevents | aio::SYS_IO_PGETEVENTS => aio::get_events(number, arguments),
            libc::SYS_io_destroy => {
                aio::destroy(first);
                real()
            }
            libc::SYS_close => closing::before_close(signed(first)).and_then(|()| real()),
            libc::SYS_close_range => {
                closing::close_range(unsigned(first), unsigned(second), unsigned(third)).map(|()| 0)
            }
            libc::SYS_dup => real().inspect(follow_copy),
            libc::SYS_dup2 | libc::SYS_dup3 => closing::before_dup(signed(first), signed(second))
                .and_then(|()| real())
                .inspect(follow_copy),
            _ => real(),
        }
    }
}
