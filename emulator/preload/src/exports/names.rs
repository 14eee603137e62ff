//! libc's functions that take a path, and the rest of the `stat` family.

use std::ptr::null_mut;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_char, c_int};
use rustix::io::{Errno, Result};

use super::{errno, failed_with, or_fail, to_c};
use crate::node::Target;
use crate::path::{Found, canonical, resolve, resolve_for_open};
use crate::{marks, stat as status};

type Text = *const c_char;
const CREAT: c_int = libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC;

fn on(found: Found, real: impl Fn() -> c_int, own: impl Fn(Target) -> Result<c_int>) -> c_int {
    found.map_or_else(real, |target| to_c(target.and_then(own)))
}

unsafe fn opening(directory: c_int, path: Text, flags: c_int, real: impl Fn() -> c_int) -> c_int {
    let real = || marks::opened(real());
    // SAFETY: the caller passes the program's path.
    on(unsafe { resolve_for_open(directory, path, flags) }, real, |target| target.open(flags))
}

unsafe fn stating(
    at: c_int,
    path: Text,
    out: u64,
    flags: c_int,
    real: impl Fn() -> c_int,
) -> c_int {
    // SAFETY: the caller passes the program's path.
    on(unsafe { resolve(at, path, flags) }, real, |target| status::stat(target, out))
}

/// For a call that the kernel answers well enough, unless it has no such node.
unsafe fn missing(path: Text, flags: c_int, result: isize, own: Result<isize>) -> isize {
    if !failed_with(&result, Errno::NOENT) {
        return result;
    }
    // SAFETY: the caller passes the program's path.
    let found = unsafe { resolve(AT_FDCWD, path, flags) }.unwrap_or(Err(Errno::NOENT));
    to_c(found.and_then(Target::facts).and(own))
}

unsafe fn canonising(path: Text, out: *mut c_char, result: *mut c_char) -> *mut c_char {
    if !result.is_null() || *errno() != libc::ENOENT {
        return result;
    }
    let mut name = [0; 32];
    // SAFETY: the caller passes the program's path, and room for any path or else null.
    unsafe {
        let found = resolve(AT_FDCWD, path, 0).unwrap_or(Err(Errno::NOENT));
        let found = found.and_then(|target| target.facts().and(canonical(target, &mut name)));
        let name = name.as_ptr().cast();
        let copy = |()| if out.is_null() { libc::strdup(name) } else { libc::strcpy(out, name) };
        or_fail(found.map(copy), null_mut())
    }
}

take_over! {
    open | open64 | __open | __open64 (path: Text, flags: c_int, mode: u32) -> c_int,
        real => opening(AT_FDCWD, path, flags, real);
    __open_2 | __open64_2 (path: Text, flags: c_int) -> c_int,
        real => opening(AT_FDCWD, path, flags, real);
    openat | openat64 (at: c_int, path: Text, flags: c_int, mode: u32) -> c_int,
        real => opening(at, path, flags, real);
    __openat_2 | __openat64_2 (at: c_int, path: Text, flags: c_int) -> c_int,
        real => opening(at, path, flags, real);
    creat | creat64 (path: Text, mode: u32) -> c_int,
        real => opening(AT_FDCWD, path, CREAT, real);

    stat | stat64 (path: Text, out: u64) -> c_int,
        real => stating(AT_FDCWD, path, out, 0, real);
    lstat | lstat64 (path: Text, out: u64) -> c_int,
        real => stating(AT_FDCWD, path, out, AT_SYMLINK_NOFOLLOW, real);
    fstat | fstat64 (fd: c_int, out: u64) -> c_int,
        real => stating(fd, c"".as_ptr(), out, AT_EMPTY_PATH, real);
    fstatat | fstatat64 (at: c_int, path: Text, out: u64, flags: c_int) -> c_int,
        real => stating(at, path, out, flags, real);
    statx (at: c_int, path: Text, flags: c_int, mask: u32, out: u64) -> c_int,
        real => on(resolve(at, path, flags), real, |target| status::statx(target, out));

    // What programs that were built before glibc 2.33 call.
    __xstat | __xstat64 (version: c_int, path: Text, out: u64) -> c_int,
        real => stating(AT_FDCWD, path, out, 0, real);
    __lxstat | __lxstat64 (version: c_int, path: Text, out: u64) -> c_int,
        real => stating(AT_FDCWD, path, out, AT_SYMLINK_NOFOLLOW, real);
    __fxstat | __fxstat64 (version: c_int, fd: c_int, out: u64) -> c_int,
        real => stating(fd, c"".as_ptr(), out, AT_EMPTY_PATH, real);
    __fxstatat | __fxstatat64 (version: c_int, at: c_int, path: Text, out: u64, flags: c_int) -> c_int,
        real => stating(at, path, out, flags, real);

    access | eaccess | euidaccess (path: Text, mode: c_int) -> c_int,
        real => on(resolve(AT_FDCWD, path, 0), real, |target| status::access(target, mode));
    faccessat (at: c_int, path: Text, mode: c_int, flags: c_int) -> c_int,
        real => on(resolve(at, path, flags), real, |target| status::access(target, mode));
    realpath (path: Text, out: *mut c_char) -> *mut c_char,
        real => canonising(path, out, real());
    __realpath_chk (path: Text, out: *mut c_char, room: u64) -> *mut c_char,
        real => canonising(path, out, real());
    readlink (path: Text, out: u64, room: u64) -> isize,
        real => missing(path, AT_SYMLINK_NOFOLLOW, real(), Err(Errno::INVAL));
    getxattr | lgetxattr (path: Text, name: Text, out: u64, room: u64) -> isize,
        real => missing(path, 0, real(), Err(Errno::NODATA));
    listxattr | llistxattr (path: Text, out: u64, room: u64) -> isize,
        real => missing(path, 0, real(), Ok(0));
    truncate | truncate64 (path: Text, size: i64) -> c_int,
        real => on(resolve(AT_FDCWD, path, 0), real, |_| Err(Errno::INVAL));
}
