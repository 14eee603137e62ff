//! libc's functions that change a name or what it stands for. The drive's names are fixed, and the
//! kernel would change a stand-in or a real device instead, so these fail.

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_char, c_int};
use rustix::io::Errno;

use super::to_c;
use crate::path::{Found, by_spelling, resolve, text};
use crate::session::Notice;

type Text = *const c_char;

static NO_SPAWN: Notice = Notice::new(
    "an open action of posix_spawn cannot open the drive; open it first and use a dup2 action",
);
static NO_CHDIR: Notice =
    Notice::new("the drive's part of sysfs cannot be the working directory; use whole paths");

fn refuse(found: Found, errno: Errno, real: impl Fn() -> c_int) -> c_int {
    found.map_or_else(real, |named| to_c(named.and_then(|it| it.exists()).and(Err(errno))))
}

/// Resolves the path of a call that acts on the name itself.
unsafe fn name(at: c_int, path: Text) -> Found {
    // SAFETY: the caller passes the program's path.
    unsafe { by_spelling(at, path, AT_SYMLINK_NOFOLLOW) }
}

/// Resolves a path and follows its links. Only `/proc` and `/dev` have links to descriptors.
unsafe fn object(at: c_int, path: Text, flags: c_int) -> Found {
    // SAFETY: the caller passes the program's path.
    unsafe {
        let text = text(path).unwrap_or_default();
        let may_be_open =
            text.is_empty() || text.starts_with(b"/proc/") || text.starts_with(b"/dev/");
        if may_be_open { resolve(at, path, flags) } else { by_spelling(at, path, flags) }
    }
}

fn fixed(found: Found, real: impl Fn() -> c_int) -> c_int {
    refuse(found, Errno::PERM, real)
}

fn taken(found: Found, real: impl Fn() -> c_int) -> c_int {
    refuse(found, Errno::EXIST, real)
}

take_over! {
    unlink | rmdir | remove (path: Text) -> c_int,
        real => fixed(name(AT_FDCWD, path), real);
    unlinkat (at: c_int, path: Text, flags: c_int) -> c_int,
        real => fixed(name(at, path), real);
    rename | link (old: Text, new: Text) -> c_int,
        real => fixed(name(AT_FDCWD, old).or_else(|| name(AT_FDCWD, new)), real);
    renameat | renameat2 | linkat (from: c_int, old: Text, to: c_int, new: Text, flags: u32) -> c_int,
        real => fixed(name(from, old).or_else(|| name(to, new)), real);

    mkdir | mkfifo | mknod (path: Text, mode: u32, device: u64) -> c_int,
        real => taken(name(AT_FDCWD, path), real);
    mkdirat | mkfifoat | mknodat (at: c_int, path: Text, mode: u32, device: u64) -> c_int,
        real => taken(name(at, path), real);
    // What programs that were built before glibc 2.33 call.
    __xmknod (version: c_int, path: Text, mode: u32, device: u64) -> c_int,
        real => taken(name(AT_FDCWD, path), real);
    __xmknodat (version: c_int, at: c_int, path: Text, mode: u32, device: u64) -> c_int,
        real => taken(name(at, path), real);
    symlink (to: Text, path: Text) -> c_int,
        real => taken(name(AT_FDCWD, path), real);
    symlinkat (to: Text, at: c_int, path: Text) -> c_int,
        real => taken(name(at, path), real);

    // The arguments after the path are only passed on, and each has a register of its own.
    chmod | chown | utime | utimes | setxattr | removexattr (path: Text, a: u64, b: u64, c: u64, d: u64) -> c_int,
        real => fixed(object(AT_FDCWD, path, 0), real);
    lchmod | lchown | lutimes | lsetxattr | lremovexattr (path: Text, a: u64, b: u64, c: u64, d: u64) -> c_int,
        real => fixed(name(AT_FDCWD, path), real);
    fchmod | fchown | futimens | futimes | fsetxattr | fremovexattr (fd: c_int, a: u64, b: u64, c: u64, d: u64) -> c_int,
        real => fixed(resolve(fd, c"".as_ptr(), AT_EMPTY_PATH), real);
    fchmodat | utimensat (at: c_int, path: Text, value: u64, flags: c_int) -> c_int,
        real => fixed(object(at, path, flags), real);
    fchownat (at: c_int, path: Text, user: u32, group: u32, flags: c_int) -> c_int,
        real => fixed(object(at, path, flags), real);
    futimesat (at: c_int, path: Text, times: u64) -> c_int,
        real => fixed(object(at, path, AT_EMPTY_PATH), real);
    truncate | truncate64 (path: Text, size: i64) -> c_int,
        real => refuse(resolve(AT_FDCWD, path, 0), Errno::INVAL, real);

    chdir (path: Text) -> c_int,
        real => by_spelling(AT_FDCWD, path, 0).map_or_else(real, |named| {
            to_c(named.and_then(|named| named.exists()).and_then(|()| {
                NO_CHDIR.give();
                Err(Errno::NOTDIR)
            }))
        });
    // The child would open it without the library.
    posix_spawn_file_actions_addopen (actions: u64, fd: c_int, path: Text, flags: c_int, mode: u32) -> c_int,
        real => resolve(AT_FDCWD, path, 0).map_or_else(real, |_| {
            NO_SPAWN.give();
            libc::EOPNOTSUPP
        });
}
