//! Which paths name the drive. Nothing here allocates, since an allocator may open files.

use std::ffi::CStr;
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;

use libc::{c_char, c_int};
use rustix::fs::{AtFlags, FileType};
use rustix::io::{Errno, Result};

use crate::node::{Kind, Node, Target};
use crate::{borrow, glance};

const LONGEST: usize = 4096;
const MOST_LINKS: usize = 40;

/// None if the path is no concern of the library's. An error if it must not reach the kernel.
pub type Found = Option<Result<Target>>;

/// `flags` are those of the `*at` calls.
///
/// # Safety
/// `path` is null or a string.
pub unsafe fn resolve(directory: c_int, path: *const c_char, flags: c_int) -> Found {
    // SAFETY: the caller's.
    let path = unsafe { text(path) };
    if path.is_empty() {
        let node = (flags & libc::AT_EMPTY_PATH != 0).then(|| Node::of(directory))??;
        return Some(Ok(node.target));
    }
    by_name(borrow(directory), path.to_bytes()).or_else(|| {
        let follow = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
        let found = glance(directory, path, flags & libc::AT_SYMLINK_NOFOLLOW);
        match found.map(|found| (FileType::from_raw_mode(found.stx_mode.into()), found)) {
            Ok((FileType::RegularFile, found)) => Node::from_statx(&found).map(|it| Ok(it.target)),
            Ok((FileType::BlockDevice | FileType::CharacterDevice, _)) | Err(Errno::NOENT)
                if follow =>
            {
                by_links(borrow(directory), path.to_bytes())
            }
            _ => None,
        }
    })
}

/// The same, with the flags of `open`.
///
/// # Safety
/// As above.
pub unsafe fn resolve_for_open(directory: c_int, path: *const c_char, flags: c_int) -> Found {
    let flags = if flags & libc::O_NOFOLLOW == 0 { 0 } else { libc::AT_SYMLINK_NOFOLLOW };
    // SAFETY: the caller's.
    unsafe { resolve(directory, path, flags) }
}

unsafe fn text<'a>(path: *const c_char) -> &'a CStr {
    // SAFETY: the caller's.
    if path.is_null() { c"" } else { unsafe { CStr::from_ptr(path) } }
}

fn name_start(path: &[u8]) -> usize {
    path.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1)
}

fn by_name(directory: BorrowedFd<'_>, path: &[u8]) -> Found {
    let is_nvme = |name: &[u8]| {
        let rest = name.strip_prefix(b"nvme").or(name.strip_prefix(b"ng"));
        rest.and_then(<[u8]>::first).is_some_and(u8::is_ascii_digit)
    };
    // What sysfs has under these names describes a real drive.
    if path.starts_with(b"/sys/") && path.split(|byte| *byte == b'/').any(is_nvme) {
        return Some(Err(Errno::NOENT));
    }
    let (parent, name) = path.split_at(name_start(path));
    (is_nvme(name) && is_dev(directory, parent)).then(|| node_named(name).ok_or(Errno::NOENT))
}

#[cold]
fn is_dev(directory: BorrowedFd<'_>, path: &[u8]) -> bool {
    let identity = |directory, path: &[u8]| {
        let found = rustix::fs::statat(directory, path, AtFlags::EMPTY_PATH).ok()?;
        Some((found.st_dev, found.st_ino))
    };
    path == b"/dev/"
        || identity(directory, path).is_some_and(|it| Some(it) == identity(directory, b"/dev"))
}

fn node_named(name: &[u8]) -> Option<Target> {
    let name = std::str::from_utf8(name).ok()?;
    if name == "nvme0" {
        return Some(Target { kind: Kind::Controller, nsid: 0 });
    }
    let (kind, number) = match name.strip_prefix("ng0n") {
        Some(number) => (Kind::Generic, number),
        None => (Kind::Block, name.strip_prefix("nvme0n")?),
    };
    let nsid = number.parse().ok().filter(|_| !number.starts_with(['0', '+']))?;
    Some(Target { kind, nsid })
}

/// What `realpath` gives for a node.
pub fn canonical(Target { kind, nsid }: Target, mut into: &mut [u8]) -> Result<()> {
    let written = match kind {
        Kind::Controller => write!(into, "/dev/nvme0\0"),
        Kind::Generic => write!(into, "/dev/ng0n{nsid}\0"),
        Kind::Block => write!(into, "/dev/nvme0n{nsid}\0"),
    };
    written.map_err(|_| Errno::NAMETOOLONG)
}

/// A symbolic link to a node dangles as far as the kernel knows, or leads to a real drive.
#[inline(never)]
fn by_links(directory: BorrowedFd<'_>, start: &[u8]) -> Found {
    let (mut path, mut length) = ([0; LONGEST], start.len());
    path.get_mut(..length)?.copy_from_slice(start);
    for _ in 0..MOST_LINKS {
        *path.get_mut(length)? = 0;
        let mut space = [MaybeUninit::uninit(); LONGEST];
        let link = CStr::from_bytes_until_nul(&path).ok()?;
        let (text, _) = rustix::fs::readlinkat_raw(directory, link, &mut space).ok()?;
        let kept = if text.starts_with(b"/") { 0 } else { name_start(&path[..length]) };
        length = kept + text.len();
        path.get_mut(kept..length)?.copy_from_slice(text);
        if let Some(found) = by_name(directory, &path[..length]) {
            return Some(found);
        }
    }
    None
}
