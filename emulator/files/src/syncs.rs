//! `sync` and `syncfs`. Linux does not pass them on to a FUSE mount, so a seccomp filter holds each
//! until the served files have been flushed. It lets every other call through unexamined.

#![expect(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::mem;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{AtFlags, CWD, StatxFlags};
use rustix::io::Errno;

use crate::fuse::Tree;

const X86_64: u32 = 0xc000_003e;
const I386: u32 = 0x4000_0003;
/// The numbers of `sync` and `syncfs` in each.
const CALLS: [(u32, [u32; 2]); 2] = [(X86_64, [162, 306]), (I386, [36, 344])];

fn filter() -> Vec<libc::sock_filter> {
    let step =
        |code: u32, jt, jf, k| libc::sock_filter { code: code.try_into().unwrap_or(0), jt, jf, k };
    let load = |offset| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, offset);
    let skip = |value, if_so, if_not| step(libc::BPF_JMP | libc::BPF_JEQ, if_so, if_not, value);
    let end = |action| step(libc::BPF_RET, 0, 0, action);
    let (number, architecture) = (0, 4);
    let for_each = |(own, [sync, syncfs]): (u32, [u32; 2])| {
        let hold = end(libc::SECCOMP_RET_USER_NOTIF);
        [
            load(architecture),
            skip(own, 0, 4),
            load(number),
            skip(sync, 1, 0),
            skip(syncfs, 0, 1),
            hold,
        ]
    };
    CALLS.into_iter().flat_map(for_each).chain([end(libc::SECCOMP_RET_ALLOW)]).collect()
}

/// Binds this process and its children, and returns the descriptor for [`serve`].
pub fn intercept() -> Result<OwnedFd> {
    let mut steps = filter();
    let program = libc::sock_fprog { len: steps.len().try_into()?, filter: steps.as_mut_ptr() };
    let install = |more: libc::c_ulong| {
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: the kernel copies the program, and what it returns is a new descriptor.
        unsafe {
            let fd = libc::syscall(libc::SYS_seccomp, mode, flags | more, &raw const program);
            let fd = i32::try_from(fd).ok().filter(|fd| *fd >= 0);
            fd.map(|fd| OwnedFd::from_raw_fd(fd)).ok_or_else(io::Error::last_os_error)
        }
    };
    // From Linux 5.19, a signal need not end the wait.
    install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0)).context(
        "serving files takes a seccomp listener, and there can be only one: do not run it inside \
         another `nvmelab preload` that serves files, or a sandbox that has one",
    )
}

/// Has the kernel send the dirty pages of mapped files. A process of its own does the waiting.
fn write_back(pid: u32, roots: &[PathBuf]) {
    let inside = |root: &PathBuf| {
        [format!("/proc/{pid}/root").as_bytes(), root.as_os_str().as_bytes()].concat()
    };
    let paths: Vec<_> = roots.iter().map(inside).flat_map(CString::new).collect();
    // SAFETY: the child makes only async-signal-safe calls, and never returns.
    unsafe {
        match libc::fork() {
            0 => {
                // With the mounts' connections, it would keep them alive for its own wait.
                libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0);
                for path in &paths {
                    let fd = libc::open(path.as_ptr(), libc::O_RDONLY);
                    libc::syscall(libc::SYS_syncfs, fd);
                    // This is answered only after the writes that went before it have been sent on.
                    libc::fstatfs(fd, &mut mem::zeroed());
                }
                libc::_exit(0)
            }
            -1 => {}
            child => drop(libc::waitpid(child, std::ptr::null_mut(), 0)),
        }
    }
}

/// Without a request to the file system, which may be one of the mounts.
fn device_of(path: impl AsRef<Path>) -> Option<(u32, u32)> {
    let found =
        rustix::fs::statx(CWD, path.as_ref(), AtFlags::STATX_DONT_SYNC, StatxFlags::empty());
    found.ok().map(|found| (found.stx_dev_major, found.stx_dev_minor))
}

/// Whether a call is a `syncfs` of a file system that has no served files.
fn is_for_another(call: &libc::seccomp_notif, roots: &[PathBuf]) -> bool {
    let (pid, fd) = (call.pid, call.data.args[0]);
    let is_syncfs = CALLS
        .iter()
        .any(|(own, [_, syncfs])| (*own, syncfs.cast_signed()) == (call.data.arch, call.data.nr));
    let Some((major, minor)) = device_of(format!("/proc/{pid}/fd/{fd}")).filter(|_| is_syncfs)
    else {
        return false;
    };
    let mounts = std::fs::read(format!("/proc/{pid}/mountinfo")).unwrap_or_default();
    let (mounts, device) = (String::from_utf8_lossy(&mounts), format!("{major}:{minor}"));
    let is_mount =
        |line: &str| line.split(' ').nth(2) == Some(&device) && line.contains(" - fuse.nvmelab ");
    !mounts.lines().any(is_mount)
        && roots.iter().all(|root| device_of(root) != Some((major, minor)))
}

fn sync(call: &libc::seccomp_notif, tree: &Tree, roots: &[PathBuf]) -> rustix::io::Result<()> {
    if is_for_another(call, roots) {
        return Ok(());
    }
    if tree.handles.any_cached.load(Relaxed) {
        write_back(call.pid, roots);
    }
    tree.flush_all()?;
    let mut real = roots.iter().flat_map(std::fs::File::open);
    real.try_for_each(rustix::fs::syncfs)
}

/// Returns when the program and its children have ended.
pub fn serve(listener: &OwnedFd, tree: &Tree, roots: &[PathBuf]) {
    loop {
        let mut events = [PollFd::new(listener, PollFlags::IN)];
        match rustix::event::poll(&mut events, None) {
            Err(Errno::INTR) => continue,
            Ok(_) if events[0].revents().contains(PollFlags::IN) => {}
            _ => return,
        }
        // SAFETY: both are all integers, and are what these requests take.
        unsafe {
            let mut call: libc::seccomp_notif = mem::zeroed();
            if libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) < 0
            {
                continue;
            }
            let mut answer = libc::seccomp_notif_resp { id: call.id, ..mem::zeroed() };
            match sync(&call, tree, roots) {
                Ok(()) => {
                    answer.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE.try_into().unwrap_or(0)
                }
                Err(errno) => answer.error = -errno.raw_os_error(),
            }
            libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer);
        }
    }
}
