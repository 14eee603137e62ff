//! A `FILE` on a stand-in. glibc's own would read and write it without the library's knowledge.

use std::ffi::{CStr, c_void};

use libc::{FILE, c_char, c_int};
use rustix::io::{Errno, Result};

use crate::node::Target;

/// Where `_fileno` is in glibc's public `struct _IO_FILE`.
const FILENO: usize = 14 * size_of::<usize>();

#[repr(C)]
struct Functions {
    read: unsafe extern "C" fn(isize, *mut c_void, usize) -> isize,
    write: unsafe extern "C" fn(isize, *const c_void, usize) -> isize,
    seek: unsafe extern "C" fn(isize, &mut i64, c_int) -> c_int,
    close: unsafe extern "C" fn(isize) -> c_int,
}

unsafe extern "C" {
    fn fopencookie(cookie: isize, mode: *const c_char, functions: Functions) -> *mut FILE;
}

fn descriptor(cookie: isize) -> c_int {
    c_int::try_from(cookie).unwrap_or(-1)
}

unsafe extern "C" fn read(cookie: isize, buffer: *mut c_void, count: usize) -> isize {
    // SAFETY: glibc passes its buffer.
    unsafe { libc::read(descriptor(cookie), buffer, count) }
}

unsafe extern "C" fn write(cookie: isize, buffer: *const c_void, count: usize) -> isize {
    // SAFETY: as above.
    unsafe { libc::write(descriptor(cookie), buffer, count) }.max(0)
}

unsafe extern "C" fn seek(cookie: isize, offset: &mut i64, whence: c_int) -> c_int {
    // SAFETY: it takes no pointer.
    *offset = unsafe { libc::lseek(descriptor(cookie), *offset, whence) };
    if *offset < 0 { -1 } else { 0 }
}

unsafe extern "C" fn close(cookie: isize) -> c_int {
    // SAFETY: the stream owns it.
    unsafe { libc::close(descriptor(cookie)) }
}

pub fn adopt(fd: c_int, mode: &CStr) -> Result<*mut FILE> {
    // SAFETY: the functions fit, and the stream that comes back is glibc's.
    unsafe {
        let stream =
            fopencookie(fd as isize, mode.as_ptr(), Functions { read, write, seek, close });
        crate::require(!stream.is_null(), Errno::INVAL)?;
        stream.byte_add(FILENO).cast::<c_int>().write(fd);
        Ok(stream)
    }
}

pub fn open(target: Target, mode: &CStr) -> Result<*mut FILE> {
    let letters = mode.to_bytes().split(|letter| *letter == b',').next().unwrap_or_default();
    let first = match letters.first() {
        Some(b'r') => libc::O_RDONLY,
        Some(b'w') => libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC,
        Some(b'a') => libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND,
        _ => return Err(Errno::INVAL),
    };
    let flags = letters.iter().fold(first, |flags, letter| match letter {
        b'+' => flags & !libc::O_ACCMODE | libc::O_RDWR,
        b'x' => flags | libc::O_EXCL,
        b'e' => flags | libc::O_CLOEXEC,
        _ => flags,
    });
    let fd = target.open(flags)?;
    // SAFETY: nothing else has it.
    adopt(fd, mode).inspect_err(|_| unsafe { rustix::io::close(fd) })
}
