//! The few system calls of which a FUSE mount has to hear, and would not. A seccomp filter holds
//! each until it has been seen to, and lets all others through unexamined.

#![expect(unsafe_code)]

use std::io;
use std::mem;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use crate::fuse::Tree;
use crate::syncs;

const X86_64: u32 = 0xc000_003e;
const I386: u32 = 0x4000_0003;

#[derive(Clone, Copy)]
enum Call {
    Sync,
    SyncFs,
    IoUringSetup,
}

/// Each call that is held, with an architecture and its number there.
const CALLS: [(Call, u32, u32); 6] = [
    (Call::Sync, X86_64, 162),
    (Call::SyncFs, X86_64, 306),
    (Call::IoUringSetup, X86_64, 425),
    (Call::Sync, I386, 36),
    (Call::SyncFs, I386, 344),
    (Call::IoUringSetup, I386, 425),
];

pub struct Supervisor {
    pub tree: std::sync::Arc<Tree>,
    pub roots: Vec<PathBuf>,
    /// The preloaded library.
    pub library: PathBuf,
}

fn filter() -> Vec<libc::sock_filter> {
    let step =
        |code: u32, jf, k| libc::sock_filter { code: code.try_into().unwrap_or(0), jt: 0, jf, k };
    let load = |offset| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, offset);
    let skip_unless = |value, count| step(libc::BPF_JMP | libc::BPF_JEQ, count, value);
    let end = |action| step(libc::BPF_RET, 0, action);
    // These are the places of the architecture and the number in `struct seccomp_data`.
    let for_each = |(_, architecture, number)| {
        let hold = end(libc::SECCOMP_RET_USER_NOTIF);
        [load(4), skip_unless(architecture, 3), load(0), skip_unless(number, 1), hold]
    };
    CALLS.into_iter().flat_map(for_each).chain([end(libc::SECCOMP_RET_ALLOW)]).collect()
}

/// Binds this process and its children, and returns the descriptor for [`Supervisor::run`].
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

/// Whether the library will see the entries of a ring that a process sets up from this address.
fn is_seen(pid: u32, address: u64, library: &Path) -> bool {
    let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let (maps, library) = (String::from_utf8_lossy(&maps), library.to_string_lossy());
    let holds_address = |line: &&str| {
        let mut ends = line.split(['-', ' ']).map(|end| u64::from_str_radix(end, 16).unwrap_or(0));
        (ends.next().unwrap_or(0)..ends.next().unwrap_or(0)).contains(&address)
    };
    // Before glibc 2.34, its file has a name such as libc-2.28.so.
    let followed = [&library, "/libc.so", "/libc-2.", "/liburing"];
    let is_followed = |line: &str| followed.iter().any(|it| line.contains(it));
    maps.contains(&*library) && maps.lines().find(holds_address).is_some_and(is_followed)
}

impl Supervisor {
    fn handle_call(
        &self,
        &libc::seccomp_notif { pid, data, .. }: &libc::seccomp_notif,
    ) -> Result<(), Errno> {
        let is_it = |it: &(Call, u32, u32)| (it.1, it.2.cast_signed()) == (data.arch, data.nr);
        match CALLS.into_iter().find(is_it).map(|(call, ..)| call) {
            Some(Call::SyncFs) if !syncs::is_near(pid, data.args[0], &self.roots) => {}
            Some(Call::Sync | Call::SyncFs) => syncs::sync(pid, &self.tree, &self.roots)?,
            // The library asks for a ring of no entries to say that it cannot follow a ring.
            Some(Call::IoUringSetup)
                if data.args[0] == 0 || !is_seen(pid, data.instruction_pointer, &self.library) =>
            {
                self.tree.handles.expect_unseen_ring();
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns when the program and its children have ended.
    pub fn run(&self, listener: &OwnedFd) {
        loop {
            let mut events = [PollFd::new(listener, PollFlags::IN)];
            match rustix::event::poll(&mut events, None) {
                Err(Errno::INTR) => continue,
                Ok(_) if events[0].revents().contains(PollFlags::IN) => {}
                _ => return,
            }
            let fd = listener.as_raw_fd();
            // SAFETY: both are all integers, and are what these requests take.
            unsafe {
                let mut call: libc::seccomp_notif = mem::zeroed();
                if libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) < 0 {
                    continue;
                }
                let go_on = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE.try_into().unwrap_or(0);
                let (flags, error) = self
                    .handle_call(&call)
                    .map_or_else(|it| (0, -it.raw_os_error()), |()| (go_on, 0));
                let mut answer = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
                libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer);
            }
        }
    }
}
