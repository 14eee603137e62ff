//! System calls by number. They are made from libc, whose code is never trapped.

use libc::{c_int, c_long};
use rustix::io::{Errno, Result};

pub type Arguments = [u64; 6];

/// It leaves `errno` as it was.
///
/// # Safety
/// The arguments are as the call requires.
pub unsafe fn call(number: c_long, arguments: Arguments) -> Result<u64> {
    // SAFETY: the caller's, and `errno` is this thread's.
    unsafe {
        let errno = libc::__errno_location();
        let before = *errno;
        let result = crate::exports::system::real_syscall(number, arguments);
        let error = errno.replace(before);
        if result == -1 { Err(Errno::from_raw_os_error(error)) } else { Ok(result.cast_unsigned()) }
    }
}

/// A result as the kernel puts it in a register.
pub fn encode(result: Result<u64>) -> i64 {
    result.map_or_else(|errno| (-errno.raw_os_error()).into(), u64::cast_signed)
}

/// What the kernel makes of an argument of 32 bits.
pub fn unsigned(argument: u64) -> u32 {
    nvmelab_spec::command::dwords(argument)[0]
}

pub fn signed(argument: u64) -> c_int {
    unsigned(argument).cast_signed()
}

pub fn descriptor(fd: c_int) -> u64 {
    fd.cast_unsigned().into()
}

pub fn address<T: ?Sized>(place: *const T) -> u64 {
    place.expose_provenance() as u64
}
