//! Putting completions into the program's ring.
//!
//! A message to a ring carries a `user_data` and a status, but no command result. While one may be
//! needed the queue is *veiled*: the program reads its end from a word of the library's, which only
//! advances over entries that have been looked at. A completion with a result is posted under a
//! token, and is rewritten before the program can see it. So is a gate's.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use io_uring::{IoUring, opcode, squeue, types};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::{Errno, Result};

use super::abi::{Handle, Queue};
use super::gate::{Gates, Token, Tokens};
use super::tables::Tables;
use crate::session::{self, Notice};
use crate::task::Outcome;

static UNDELIVERED: Notice = Notice::new(
    "Linux would not put a completion into the program's ring; this needs Linux 5.18 or later",
);

pub struct Mailbox {
    /// The program's ring.
    pub ring: Arc<OwnedFd>,
    pub gates: Gates,
    queue: Queue,
    sender: IoUring,
    /// The end of the queue as the program sees it while it is veiled.
    shown: Box<AtomicU32>,
    is_veiled: bool,
    tokens: Tokens,
    /// The `user_data` and outcome behind each token that has been posted.
    posted: BTreeMap<Token, (u64, Outcome)>,
    eventfd: Option<Arc<OwnedFd>>,
    events: Arc<OwnedFd>,
}

impl Mailbox {
    pub fn new(handle: Handle, events: &Arc<OwnedFd>) -> Result<Self> {
        let sender = IoUring::new(128);
        Ok(Self {
            ring: Arc::new(session::put_aside(crate::borrow(handle.fd()))?),
            gates: Gates::new(Arc::clone(events))?,
            queue: handle.queue(),
            sender: sender.map_err(|it| Errno::from_io_error(&it).unwrap_or(Errno::NOMEM))?,
            shown: Box::default(),
            is_veiled: false,
            tokens: Tokens::new()?,
            posted: BTreeMap::new(),
            eventfd: None,
            events: Arc::clone(events),
        })
    }

    pub fn follow(&mut self, tables: &Tables) {
        self.eventfd.clone_from(&tables.eventfd);
    }

    pub fn is_veiled(&self) -> bool {
        self.is_veiled
    }

    /// Whether a completion is on its way that has to be rewritten.
    pub fn awaits_any(&self) -> bool {
        !self.posted.is_empty() || !self.gates.is_empty()
    }

    pub fn veil(&mut self, handle: Handle) {
        if !std::mem::replace(&mut self.is_veiled, true) {
            self.shown.store(self.queue.end(), Ordering::Release);
            handle.set_tail(&raw const *self.shown);
            let flags = EventFlags::IN | EventFlags::ET;
            let _ = epoll::add(&self.events, &self.ring, EventData::new_u64(0), flags);
        }
    }

    pub fn unveil(&mut self, handle: Handle) {
        if std::mem::take(&mut self.is_veiled) {
            handle.set_tail(self.queue.tail);
            let _ = epoll::delete(&self.events, &self.ring);
        }
    }

    /// It is delivered by the next [`Self::send`] at the latest.
    pub fn post(&mut self, mut user_data: u64, outcome: Outcome) {
        if outcome.value != 0 && self.is_veiled {
            let token = self.tokens.take();
            self.posted.insert(token, (std::mem::replace(&mut user_data, token), outcome));
        }
        let target = types::Fd(self.ring.as_raw_fd());
        let message = opcode::MsgRingData::new(target, outcome.result, user_data, None);
        let message = message.build().flags(squeue::Flags::SKIP_SUCCESS);
        // SAFETY: a message points to nothing.
        while unsafe { self.sender.submission().push(&message) }.is_err() {
            self.send();
        }
    }

    pub fn send(&mut self) {
        while !self.sender.submission().is_empty() {
            let is_transient = |error: &std::io::Error| {
                let errno = Errno::from_io_error(error);
                matches!(errno, Some(Errno::INTR | Errno::AGAIN | Errno::BUSY | Errno::NOMEM))
            };
            if let Err(error) = self.sender.submit() {
                assert!(is_transient(&error), "the program has closed a descriptor of nvmelab's");
            }
            if self.sender.completion().count() > 0 {
                UNDELIVERED.give();
            }
        }
    }

    /// Lets the program see what is new. `cancelled` hears of gates that the kernel has given up.
    pub fn show(&mut self, mut cancelled: impl FnMut(Token)) {
        let (mut number, end) = (self.shown.load(Ordering::Relaxed), self.queue.end());
        if !self.is_veiled || number == end {
            return;
        }
        while number != end && self.awaits_any() {
            let place = self.queue.cqe(number);
            // SAFETY: the kernel has finished with the entry, and the program cannot see it yet.
            let cqe = unsafe { &mut *place };
            let token = cqe.user_data;
            let found = self.posted.remove(&token).or_else(|| {
                let (user_data, outcome) = self.gates.complete(token)?;
                let cut_short = || {
                    cancelled(token);
                    Gates::cut_short(cqe.result)
                };
                Some((user_data, outcome.unwrap_or_else(cut_short)))
            });
            if let Some((user_data, outcome)) = found {
                (cqe.user_data, cqe.result, cqe.flags) = (user_data, outcome.result, 0);
                if self.queue.is_big {
                    // SAFETY: a big entry's second half follows.
                    unsafe { place.add(1).cast::<u64>().write(outcome.value) };
                }
            }
            number = number.wrapping_add(1);
        }
        self.shown.store(end, Ordering::Release);
        // The kernel's own signal may have come too early to be of use.
        if let Some(eventfd) = &self.eventfd {
            let _ = rustix::io::write(eventfd.as_fd(), &1u64.to_ne_bytes());
        }
    }
}
