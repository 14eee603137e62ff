//! The drive's entries in a chain that the kernel runs.
//!
//! Each is replaced by a *gate*: a receive of two bytes from a socket that has one. When the first
//! arrives, the entry's turn has come. The second is sent if it succeeds. If it fails the socket is
//! shut, and the short receive makes the kernel cancel the rest of the chain.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::{Errno, Result};
use rustix::net::{SendFlags, Shutdown, SocketType};

use super::abi::{Sqe, flag, op};
use super::entry::Work;
use crate::session::Notice;
use crate::task::Outcome;

/// How many gates are remembered that should have no completion, in case they are cancelled late.
const REMEMBERED: usize = 4096;

static NO_GATE: Notice = Notice::new(
    "an entry for the drive that is linked with the kernel's needs two descriptors while it waits; \
     raise `ulimit -n`",
);

/// Stands for a `user_data` in the real ring.
pub type Token = u64;

/// Unlike anything that a program would choose.
pub struct Tokens(Token);

impl Tokens {
    pub fn new() -> Result<Self> {
        let mut bytes = [0; 8];
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
        Ok(Self(Token::from_ne_bytes(bytes)))
    }

    pub fn take(&mut self) -> Token {
        self.0 = self.0.wrapping_add(1);
        self.0
    }
}

struct Gate {
    user_data: u64,
    is_quiet: bool,
    /// The library's end and the kernel's.
    sockets: Option<(OwnedFd, OwnedFd)>,
    received: Box<[AtomicU8; 2]>,
    outcome: Option<Outcome>,
}

pub struct Gates {
    all: BTreeMap<Token, Gate>,
    unreached: Vec<(Token, Work)>,
    remembered: VecDeque<Token>,
    tokens: Tokens,
    /// The pump's.
    events: Arc<OwnedFd>,
}

impl Gates {
    pub fn new(events: Arc<OwnedFd>) -> Result<Self> {
        let (all, unreached, remembered) = Default::default();
        Ok(Self { all, unreached, remembered, tokens: Tokens::new()?, events })
    }

    pub fn is_empty(&self) -> bool {
        self.all.len() == self.remembered.len()
    }

    fn sockets(&self) -> Result<(OwnedFd, OwnedFd)> {
        let (near, far) = nvmelab_link::pair(SocketType::STREAM)?;
        rustix::net::send(&near, &[1], SendFlags::NOSIGNAL)?;
        // The event comes again when the byte is taken.
        epoll::add(&self.events, &near, EventData::new_u64(0), EventFlags::OUT | EventFlags::ET)?;
        Ok((near, far))
    }

    /// Returns the entry to submit in place of `sqe`.
    pub fn add(&mut self, sqe: &Sqe, work: Work) -> Sqe {
        let (token, sockets) = (self.tokens.take(), self.sockets());
        let outcome = sockets.as_ref().err().map(|errno| Err(*errno).into());
        let sockets = sockets.inspect_err(|_| NO_GATE.give()).ok();
        let received = Box::<[AtomicU8; 2]>::default();
        let stand_in = Sqe {
            opcode: op::RECV,
            flags: sqe.flags & (flag::DRAIN | flag::LINK | flag::HARDLINK | flag::SKIP_SUCCESS),
            fd: sockets.as_ref().map_or(-1, |(_, far)| far.as_raw_fd()),
            address: received.as_ptr().expose_provenance() as u64,
            length: 2,
            op_flags: libc::MSG_WAITALL.cast_unsigned(),
            user_data: token,
            ..Sqe::default()
        };
        let (user_data, is_quiet) = (sqe.user_data, sqe.has(flag::SKIP_SUCCESS));
        self.all.insert(token, Gate { user_data, is_quiet, sockets, received, outcome });
        self.unreached.push((token, work));
        stand_in
    }

    /// The next whose turn has come.
    pub fn reached(&mut self) -> Option<(Token, Work)> {
        let is_reached = |token| self.all[token].received[0].load(Ordering::Acquire) != 0;
        let which = self.unreached.iter().position(|(token, _)| is_reached(token))?;
        Some(self.unreached.remove(which))
    }

    /// Lets the kernel go on with the chain, or makes it stop.
    pub fn finish(&mut self, token: Token, outcome: Outcome) {
        let Some(gate) = self.all.get_mut(&token) else { return };
        gate.outcome = Some(outcome);
        let Some((near, _)) = gate.sockets.take() else { return };
        let _ = epoll::delete(&self.events, &near);
        if outcome.breaks_chain {
            let _ = rustix::net::shutdown(near, Shutdown::Write);
            return;
        }
        let _ = rustix::net::send(near, &[1], SendFlags::NOSIGNAL);
        if gate.is_quiet {
            self.remembered.push_back(token);
            if self.remembered.len() > REMEMBERED {
                self.remembered.pop_front().and_then(|token| self.all.remove(&token));
            }
        }
    }

    /// Takes a gate's completion, and returns its `user_data` and, if it has one, its outcome.
    pub fn complete(&mut self, token: Token) -> Option<(u64, Option<Outcome>)> {
        let gate = self.all.remove(&token)?;
        self.unreached.retain(|(other, _)| *other != token);
        if gate.is_quiet {
            self.remembered.retain(|other| *other != token);
        }
        Some((gate.user_data, gate.outcome))
    }

    /// What an entry reports whose gate ended with `result` before it had finished.
    pub fn cut_short(result: i32) -> Outcome {
        Err(if result < 0 { Errno::from_raw_os_error(-result) } else { Errno::CANCELED }).into()
    }
}

impl Drop for Gates {
    fn drop(&mut self) {
        // The kernel takes a ring down in its own time, and may yet receive into these.
        std::mem::take(&mut self.all)
            .into_values()
            .for_each(|gate| std::mem::forget(gate.received));
    }
}
