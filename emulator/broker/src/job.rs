//! One command, from its making to its reply.

use std::rc::Rc;
use std::time::{Duration, Instant};

use nvmelab_controller::FileOutcome;
use nvmelab_host::Dma;
use nvmelab_link::{Reply, Span, errno_of};
use nvmelab_spec::{Command, Completion, Status};
use rustix::io::Errno;
use vm_memory::VolatileSlice;

use crate::Checked;
use crate::bytes::Transfer;
use crate::link::Link;

/// Linux's defaults.
const IO_PATIENCE: Duration = Duration::from_secs(30);
const ADMIN_PATIENCE: Duration = Duration::from_secs(60);
const RETRIES: u8 = 5;

#[derive(Default)]
pub enum Buffer {
    #[default]
    None,
    /// In the owner's arena.
    Client(Span),
    /// Out of the client's reach.
    Own(Dma),
}

impl Buffer {
    /// Zeroed.
    pub fn own(length: usize) -> Checked<Dma> {
        Ok(Dma::private(0, length).map_err(|_| Errno::NOMEM)?)
    }
}

pub enum Kind {
    /// Part of bringing the controller up.
    Setup,
    Abort,
    /// With the bytes that a successful Read has filled.
    Passthrough(u64),
    Bytes(Transfer),
    /// Of a served file, with the bytes that it is to move.
    File(u32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Queue {
    Admin = 0,
    Io = 1,
}

pub struct Job {
    /// The link, and the request's tag.
    pub owner: Option<(Rc<Link>, u32)>,
    pub kind: Kind,
    pub queue: Queue,
    /// Without its CID and pointers.
    pub command: Command,
    /// The data and the metadata.
    pub buffers: [Buffer; 2],
    pub patience: Duration,
    /// None while the controller does not have it.
    pub deadline: Option<Instant>,
    pub aborted: bool,
    retries: u8,
}

/// What follows a command's end.
#[derive(PartialEq, Eq)]
pub enum Next {
    Done,
    Submit,
}

impl Job {
    #[inline]
    pub fn new(kind: Kind, queue: Queue, command: Command) -> Self {
        let patience = if queue == Queue::Admin { ADMIN_PATIENCE } else { IO_PATIENCE };
        let (owner, buffers, deadline, aborted, retries) = Default::default();
        Self { owner, kind, queue, command, buffers, patience, deadline, aborted, retries }
    }

    /// One of the two buffers.
    #[inline]
    pub fn memory(&self, which: usize) -> Option<VolatileSlice<'_>> {
        match self.buffers.get(which)? {
            Buffer::None => None,
            Buffer::Client(span) => self.owner.as_ref()?.0.shared.slice(*span),
            Buffer::Own(memory) => Some(memory.slice()),
        }
    }

    #[inline]
    pub fn complete(&mut self, Completion { result, status, .. }: Completion) -> Next {
        let Some((link, tag)) = &self.owner else { return Next::Done };
        let (tag, succeeded) = (*tag, status.code() == 0);
        match &mut self.kind {
            Kind::Passthrough(count) => link.reply(Reply {
                tag,
                value: result,
                count: if succeeded { *count } else { 0 },
                status: (status.into_bits() >> 1).into(),
            }),
            Kind::Bytes(transfer) if succeeded => match transfer.proceed(link) {
                Some(write) => {
                    self.command = write;
                    return Next::Submit;
                }
                None => link.reply(Reply { tag, ..transfer.reply }),
            },
            Kind::File(length) if succeeded => {
                let FileOutcome { shortfall, errno } = result.into();
                let count = length.saturating_sub(shortfall).into();
                // A fault rule can make the result anything.
                let errno =
                    if (0..4096).contains(&errno) { errno } else { Errno::IO.raw_os_error() };
                link.reply(Reply { tag, count, status: -errno, value: 0 });
            }
            _ => return self.retry_or_fail(!status.dnr(), errno_of(Status(status.code()))),
        }
        Next::Done
    }

    /// The controller has been reset, or has lost its power.
    pub fn interrupt(&mut self) -> Next {
        let is_block_io = matches!(self.kind, Kind::Bytes(_) | Kind::File(_));
        self.retry_or_fail(is_block_io, if is_block_io { Errno::IO } else { Errno::INTR })
    }

    pub fn retry_or_fail(&mut self, may_retry: bool, errno: Errno) -> Next {
        if may_retry && self.retries < RETRIES {
            self.retries += 1;
            return Next::Submit;
        }
        if let Some((link, tag)) = &self.owner {
            link.fail(*tag, errno);
        }
        Next::Done
    }
}
