//! What an older glibc than 2.36 lacks, or finds wrongly. A wheel's library runs on 2.28 and later.

use std::ffi::{CStr, c_void};

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_char, c_int, c_long};

type Text = *const c_char;

/// The layout of `struct stat` that x86-64 programs ask `__fxstatat` for.
const STAT_VERSION: c_int = 1;

/// Before 2.36, `RTLD_NEXT` finds a function's oldest version and not its default one (glibc's bug
/// 14932). Of those that the library hides, these changed their behaviour with their version.
pub fn in_current_version(name: &CStr, found: *mut c_void) -> *mut c_void {
    let current = match name.to_bytes() {
        b"realpath" => c"GLIBC_2.3",
        b"glob" => c"GLIBC_2.27",
        _ => return found,
    };
    // SAFETY: both texts end with NUL.
    let find =
        |version: &CStr| unsafe { libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), version.as_ptr()) };
    // Anything else that was found is another library's, which is to be called first.
    if found == find(c"GLIBC_2.2.5") { find(current) } else { found }
}

/// A function that came with glibc 2.33 or 2.34. The library calls some of them itself, and a
/// program that looks for one at run time finds the library's.
pub fn substitute(name: &CStr) -> *mut c_void {
    let function = match name.to_bytes() {
        b"stat" | b"stat64" => stat as *const (),
        b"lstat" | b"lstat64" => lstat as *const (),
        b"fstat" | b"fstat64" => fstat as *const (),
        b"fstatat" | b"fstatat64" => fstatat as *const (),
        b"mknod" => mknod as *const (),
        b"mknodat" => mknodat as *const (),
        b"closefrom" => closefrom as *const (),
        _ => std::ptr::null(),
    };
    function.cast_mut().cast()
}

extern "C" fn fstatat(at: c_int, path: Text, out: u64, flags: c_int) -> c_int {
    let version = STAT_VERSION;
    next!(__fxstatat(version: c_int, at: c_int, path: Text, out: u64, flags: c_int) -> c_int)
}

extern "C" fn stat(path: Text, out: u64) -> c_int {
    fstatat(AT_FDCWD, path, out, 0)
}

extern "C" fn lstat(path: Text, out: u64) -> c_int {
    fstatat(AT_FDCWD, path, out, AT_SYMLINK_NOFOLLOW)
}

extern "C" fn fstat(fd: c_int, out: u64) -> c_int {
    // No negative descriptor is open, but one of them would mean the working directory.
    fstatat(fd.max(-1), c"".as_ptr(), out, AT_EMPTY_PATH)
}

extern "C" fn mknodat(at: c_int, path: Text, mode: u32, device: u64) -> c_int {
    let (version, device) = (0, &device);
    next!(__xmknodat(version: c_int, at: c_int, path: Text, mode: u32, device: &u64) -> c_int)
}

extern "C" fn mknod(path: Text, mode: u32, device: u64) -> c_int {
    mknodat(AT_FDCWD, path, mode, device)
}

extern "C" fn closefrom(first: c_int) {
    let (number, last, flags) = (libc::SYS_close_range, u32::MAX, 0);
    if next!(syscall(number: c_long, first: c_int, last: u32, flags: u32) -> c_long) != 0 {
        // SAFETY: it only reads a limit.
        for fd in first..unsafe { libc::getdtablesize() } {
            next!(close(fd: c_int) -> c_int);
        }
    }
}
