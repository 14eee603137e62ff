//! libc's functions that make a `FILE`, or cannot work on the library's.

use std::ffi::CStr;
use std::ptr::null_mut;

use libc::{AT_FDCWD, FILE, c_char, c_int};
use rustix::io::Errno;

use super::or_fail;
use crate::node::Node;
use crate::path::resolve;
use crate::session::Notice;
use crate::stream::{self, stdin, stdout};

type Text = *const c_char;
type Stream = *mut FILE;

static NO_WIDE: Notice = Notice::new(
    "the wide functions of <wchar.h> cannot use the drive; put `cat` and a pipe between",
);
static NO_REOPEN: Notice =
    Notice::new("freopen cannot open the drive; redirect the program's input or output instead");

unsafe fn wide<T>(stream: Stream, failure: T, real: impl Fn() -> T) -> T {
    // SAFETY: the caller passes the program's stream.
    if unsafe { stream::fail_if_own(stream) } {
        NO_WIDE.give();
        return or_fail(Err(Errno::OPNOTSUPP), failure);
    }
    real()
}

unsafe fn reopening(path: Text, stream: Stream, real: impl Fn() -> Stream) -> Stream {
    // SAFETY: the caller passes the program's path and stream.
    unsafe {
        let is_refused = match resolve(AT_FDCWD, path, 0) {
            Some(_) => true,
            None => path.is_null() && Node::of(libc::fileno(stream)).is_some(),
        };
        if is_refused {
            NO_REOPEN.give();
            return or_fail(Err(Errno::OPNOTSUPP), null_mut());
        }
        stream::disown(stream);
    }
    real()
}

take_over! {
    fopen | fopen64 (path: Text, mode: Text) -> Stream,
        real => resolve(AT_FDCWD, path, 0).map_or_else(real, |target| {
            or_fail(target.and_then(|it| stream::open(it, CStr::from_ptr(mode))), null_mut())
        });
    fdopen (fd: c_int, mode: Text) -> Stream,
        real => Node::of(fd).map_or_else(real, |_| {
            or_fail(stream::adopt(fd, CStr::from_ptr(mode)), null_mut())
        });
    freopen | freopen64 (path: Text, mode: Text, stream: Stream) -> Stream,
        real => reopening(path, stream, real);

    // On a stream of `fopencookie`'s, these would crash or fail unnoticed.
    fgetwc | getwc | fgetwc_unlocked | getwc_unlocked (stream: Stream) -> c_int,
        real => wide(stream, -1, real);
    getwchar | getwchar_unlocked () -> c_int,
        real => wide(stdin, -1, real);
    fgetws | fgetws_unlocked (into: u64, count: c_int, stream: Stream) -> u64,
        real => wide(stream, 0, real);
    __fgetws_chk | __fgetws_unlocked_chk (into: u64, room: u64, count: c_int, stream: Stream) -> u64,
        real => wide(stream, 0, real);
    fputwc | putwc | fputwc_unlocked | putwc_unlocked | ungetwc (letter: u32, stream: Stream) -> c_int,
        real => wide(stream, -1, real);
    putwchar | putwchar_unlocked (letter: u32) -> c_int,
        real => wide(stdout, -1, real);
    fputws | fputws_unlocked (text: u64, stream: Stream) -> c_int,
        real => wide(stream, -1, real);
}
