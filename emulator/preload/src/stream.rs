//! A `FILE` on a stand-in. glibc's own would read and write it without the library's knowledge.

use std::ffi::{CStr, c_void};

use libc::{FILE, c_char, c_int};
use rustix::io::{Errno, Result};

use crate::node::{Node, Target};

/// Places in glibc's public `struct _IO_FILE`, whose flags come first.
const FILENO: usize = 14 * size_of::<usize>();
const CODECVT: usize = 19 * size_of::<usize>();
const WIDE_DATA: usize = 20 * size_of::<usize>();
const ERROR_SEEN: c_int = 0x20;
/// More than `struct _IO_wide_data` needs.
const WIDE_SIZE: usize = 1024;

/// Its address is in the `_codecvt` of the library's streams, which glibc uses only for wide ones.
static MARK: u8 = 0;

#[repr(C)]
struct Functions {
    read: unsafe extern "C" fn(isize, *mut c_void, usize) -> isize,
    write: unsafe extern "C" fn(isize, *const c_void, usize) -> isize,
    seek: unsafe extern "C" fn(isize, &mut i64, c_int) -> c_int,
    close: unsafe extern "C" fn(isize) -> c_int,
}

unsafe extern "C" {
    fn fopencookie(cookie: isize, mode: *const c_char, functions: Functions) -> *mut FILE;
    fn __fpending(stream: *mut FILE) -> usize;
    fn __fbufsize(stream: *mut FILE) -> usize;
    fn __flbf(stream: *mut FILE) -> c_int;
    pub static mut stdin: *mut FILE;
    pub static mut stdout: *mut FILE;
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
        field(stream, CODECVT).write((&raw const MARK).cast());
        Ok(stream)
    }
}

fn field(stream: *mut FILE, place: usize) -> *mut *const c_void {
    stream.wrapping_byte_add(place).cast()
}

unsafe fn is_own(stream: *mut FILE) -> bool {
    // SAFETY: the caller passes a stream.
    unsafe { field(stream, CODECVT).read() == (&raw const MARK).cast() }
}

/// Sets the error indicator of a stream that is the library's, and returns whether it is.
pub unsafe fn fail_if_own(stream: *mut FILE) -> bool {
    // SAFETY: the caller passes a stream.
    unsafe { is_own(stream).then(|| *stream.cast::<c_int>() |= ERROR_SEEN).is_some() }
}

/// Gives one of the library's streams what `freopen` expects of any. That is never freed.
pub unsafe fn disown(stream: *mut FILE) {
    // SAFETY: the caller passes a stream.
    unsafe {
        if is_own(stream) {
            field(stream, CODECVT).write(std::ptr::null());
            field(stream, WIDE_DATA).write(libc::calloc(1, WIDE_SIZE));
        }
    }
}

/// For a process that is starting. It replaces `stdin`, if that is a stand-in.
pub fn serve_input() {
    let own = Node::of(libc::STDIN_FILENO).and_then(|_| adopt(libc::STDIN_FILENO, c"r").ok());
    // SAFETY: glibc lets a program assign to it.
    own.inspect(|own| unsafe { stdin = *own });
}

/// Likewise `stdout`, also later on, unless it holds output that would lose its place.
pub fn serve_output() {
    // SAFETY: as above.
    unsafe {
        let old = stdout;
        if Node::of(libc::STDOUT_FILENO).is_some()
            && crate::session::owns_memory()
            && old.byte_add(FILENO).cast::<c_int>().read() == libc::STDOUT_FILENO
            && !is_own(old)
            && __fpending(old) == 0
            && let Ok(own) = adopt(libc::STDOUT_FILENO, c"w")
        {
            let mode = match (__flbf(old), __fbufsize(old)) {
                (0, 1) => libc::_IONBF,
                (0, _) => libc::_IOFBF,
                _ => libc::_IOLBF,
            };
            libc::setvbuf(own, std::ptr::null_mut(), mode, 0);
            stdout = own;
        }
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
