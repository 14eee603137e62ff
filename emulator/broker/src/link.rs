//! The emulator's end of a link.

use std::cell::Cell;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use nvmelab_link::{DEPTH, Reply, Request, Shared, Side, VERSION};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown};
use zerocopy::IntoBytes;

use crate::session::Session;

/// How long the requests of a client that has gone may wait for their turn.
pub const GRACE: Duration = Duration::from_secs(1);

pub struct Link {
    pub session: Rc<Session>,
    pub shared: Shared,
    pub socket: OwnedFd,
    taken: Cell<u32>,
    /// As it stands, and as the client last heard.
    answered: [Cell<u32>; 2],
    /// Once it is closed: how many requests it has in all, and when they are given up.
    end: Cell<Option<(u32, Instant)>>,
}

impl Link {
    /// Answers the next datagram on a session's listener, if it has the token.
    pub fn accept(session: &Rc<Session>, has_room: bool, largest: u64) -> Option<Self> {
        let mut bytes = [0; 32];
        let (token, mut sockets) =
            nvmelab_link::receive(&session.listener, &mut bytes, RecvFlags::DONTWAIT).ok()?;
        let socket = sockets.pop().filter(|_| has_room && token == session.token.as_bytes())?;
        let (shared, memory) = Shared::create().ok()?;
        let greeting = [VERSION, largest];
        nvmelab_link::send(&socket, greeting.as_bytes(), &[memory.as_fd()], SendFlags::DONTWAIT)
            .ok()?;
        let (taken, answered, end) = Default::default();
        Some(Self { session: Rc::clone(session), shared, socket, taken, answered, end })
    }

    /// The next request, which stays the next until [`Self::take`].
    #[inline]
    pub fn peek(&self) -> Option<Request> {
        let written = self.end.get().map_or_else(|| self.shared.written(Side::Client), |end| end.0);
        (written != self.taken.get()).then(|| self.shared.request(self.taken.get()))
    }

    #[inline]
    pub fn take(&self) {
        self.taken.update(|count| count.wrapping_add(1));
    }

    /// The client sees it at the next [`Self::publish`].
    #[inline]
    pub fn reply(&self, reply: Reply) {
        self.shared.set_reply(self.answered[0].get(), reply);
        self.answered[0].update(|count| count.wrapping_add(1));
    }

    pub fn fail(&self, tag: u32, errno: Errno) {
        self.reply(Reply { tag, status: -errno.raw_os_error(), ..Default::default() });
    }

    #[inline]
    pub fn publish(&self) {
        let count = self.answered[0].get();
        if self.answered[1].replace(count) != count && self.shared.publish(Side::Emulator, count) {
            nvmelab_link::nudge(&self.socket);
        }
    }

    /// What has been submitted so far is still run, as a kernel would have.
    pub fn close(&self) {
        let waiting = self.shared.written(Side::Client).wrapping_sub(self.taken.get()).min(DEPTH);
        let end = (self.taken.get().wrapping_add(waiting), Instant::now() + GRACE);
        self.end.set(self.end.get().or(Some(end)));
        let _ = rustix::net::shutdown(&self.socket, Shutdown::Both);
    }

    pub fn is_closed(&self) -> bool {
        self.end.get().is_some()
    }

    #[inline]
    pub fn is_finished(&self, now: Instant) -> bool {
        self.end.get().is_some_and(|(count, limit)| count == self.taken.get() || now >= limit)
    }
}
