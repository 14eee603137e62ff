//! Keeps the locks that a run's programs take on nodes.
//!
//! Each open of a node has a stand-in of its own, so the kernel cannot lock one against another. It
//! does tell, through inotify, when a stand-in's last descriptor is closed, and that ends its locks.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nvmelab_link::{LockRequest, Ticket, Token};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::Mode;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::{Errno, Result};
use rustix::net::{RecvFlags, SendFlags};
use zerocopy::{FromBytes, IntoBytes};

#[derive(Clone, Copy)]
struct Lock {
    /// The watch of its stand-in.
    owner: i32,
    subject: u64,
    is_exclusive: bool,
}

struct Waiter {
    lock: Lock,
    is_patient: bool,
    socket: OwnedFd,
}

#[derive(Default)]
struct Locks {
    /// A user can have few of these, so it is made when the first lock is asked for.
    watches: Option<OwnedFd>,
    held: Vec<Lock>,
    waiting: Vec<Waiter>,
}

/// Returns whether the program has been told.
fn answer(socket: &OwnedFd, result: Result<()>) -> bool {
    let errno = result.err().map_or(0, Errno::raw_os_error);
    nvmelab_link::send(socket, errno.as_bytes(), &[], SendFlags::DONTWAIT).is_ok()
}

impl Locks {
    /// It closes the stand-in, which must not outlive the program's descriptors.
    fn watch(&mut self, stand_in: OwnedFd) -> Result<i32> {
        let watches = match &mut self.watches {
            Some(watches) => watches,
            none => none.insert(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?),
        };
        // Only a file that can be read can be watched.
        rustix::fs::fchmod(&stand_in, Mode::RUSR)?;
        let path = format!("/proc/self/fd/{}", stand_in.as_raw_fd());
        let watch = inotify::add_watch(&*watches, path, WatchFlags::DELETE_SELF);
        rustix::fs::fchmod(&stand_in, Mode::empty()).and(watch)
    }

    fn take_request(&mut self, listener: &OwnedFd, token: Token) -> Option<()> {
        let mut bytes = [0; size_of::<LockRequest>()];
        let (bytes, fds) = nvmelab_link::receive(listener, &mut bytes, RecvFlags::DONTWAIT).ok()?;
        let request = LockRequest::read_from_bytes(bytes).ok().filter(|it| it.token == token)?;
        let [socket, stand_in] = fds.try_into().ok()?;
        let has = |flag: libc::c_int| request.operation & i64::from(flag) != 0;
        let (owner, subject) = (self.watch(stand_in).ok()?, request.subject);
        // As in Linux, a lock is given up before it is changed.
        self.held.retain(|held| (held.owner, held.subject) != (owner, subject));
        if has(libc::LOCK_UN) {
            answer(&socket, Ok(()));
        } else {
            // It goes first, so that asking again for a lock that it has does not lose it.
            let lock = Lock { owner, subject, is_exclusive: has(libc::LOCK_EX) };
            self.waiting.insert(0, Waiter { lock, is_patient: !has(libc::LOCK_NB), socket });
        }
        Some(())
    }

    fn forget_the_closed(&mut self) {
        let Some(watches) = &self.watches else { return };
        let mut space = [MaybeUninit::uninit(); 1024];
        let mut events = inotify::Reader::new(watches, &mut space);
        while let Ok(event) = events.next() {
            self.held.retain(|lock| lock.owner != event.wd());
            self.waiting.retain(|waiter| waiter.lock.owner != event.wd());
        }
    }

    fn grant(&mut self) {
        self.waiting.retain(|Waiter { lock, is_patient, socket }| {
            let mut others =
                self.held.iter().filter(|it| it.subject == lock.subject && it.owner != lock.owner);
            if !others.any(|other| other.is_exclusive || lock.is_exclusive) {
                self.held.extend(answer(socket, Ok(())).then_some(lock));
                return false;
            }
            if !is_patient {
                answer(socket, Err(Errno::AGAIN));
            }
            *is_patient && nvmelab_link::drain(socket)
        });
    }

    fn run(mut self, listener: &OwnedFd, token: Token) -> ! {
        loop {
            let watches = self.watches.as_ref().unwrap_or(listener);
            let sources = [listener.as_fd(), watches.as_fd()];
            let mut sources = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let _ = rustix::event::poll(&mut sources, None);
            self.take_request(listener, token);
            self.forget_the_closed();
            self.grant();
        }
    }
}

/// Starts a thread that lasts as long as this process.
pub fn serve(ticket: &Ticket) -> std::io::Result<()> {
    let (listener, token) = (nvmelab_link::listen(&ticket.lock_address()?)?, ticket.token);
    let thread = std::thread::Builder::new().name("locks".into());
    thread.spawn(move || Locks::default().run(&listener, token)).map(drop)
}
