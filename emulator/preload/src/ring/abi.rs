//! liburing's `struct io_uring`, whose layout its inline functions fix, and the kernel's entries.

use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub mod op {
    pub const NOP: u8 = 0;
    pub const READV: u8 = 1;
    pub const WRITEV: u8 = 2;
    pub const FSYNC: u8 = 3;
    pub const READ_FIXED: u8 = 4;
    pub const WRITE_FIXED: u8 = 5;
    pub const ACCEPT: u8 = 13;
    pub const LINK_TIMEOUT: u8 = 15;
    pub const FALLOCATE: u8 = 17;
    pub const OPENAT: u8 = 18;
    pub const CLOSE: u8 = 19;
    pub const FILES_UPDATE: u8 = 20;
    pub const STATX: u8 = 21;
    pub const READ: u8 = 22;
    pub const WRITE: u8 = 23;
    pub const RECV: u8 = 27;
    pub const OPENAT2: u8 = 28;
    pub const SOCKET: u8 = 45;
    pub const URING_CMD: u8 = 46;
    pub const FTRUNCATE: u8 = 55;
    pub const READV_FIXED: u8 = 60;
    pub const WRITEV_FIXED: u8 = 61;
}

pub mod setup {
    pub const IOPOLL: u32 = 1 << 0;
    pub const SQE128: u32 = 1 << 10;
    pub const CQE32: u32 = 1 << 11;
    pub const DEFER_TASKRUN: u32 = 1 << 13;
    /// Entries of two sizes in one queue.
    pub const MIXED: u32 = 3 << 18;
}

pub mod flag {
    pub const FIXED_FILE: u8 = 1 << 0;
    pub const DRAIN: u8 = 1 << 1;
    pub const LINK: u8 = 1 << 2;
    pub const HARDLINK: u8 = 1 << 3;
    pub const BUFFER_SELECT: u8 = 1 << 5;
    pub const SKIP_SUCCESS: u8 = 1 << 6;
}

const OVERFLOW_OR_TASKRUN: u32 = 6;

/// The first 64 bytes. Each field has other meanings for some opcodes.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Sqe {
    pub opcode: u8,
    pub flags: u8,
    pub priority: u16,
    pub fd: i32,
    pub offset: u64,
    pub address: u64,
    pub length: u32,
    pub op_flags: u32,
    pub user_data: u64,
    pub buffer_index: u16,
    pub personality: u16,
    pub file_index: u32,
    /// Where a command starts.
    pub rest: [u64; 2],
}

impl Sqe {
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

#[repr(C)]
pub struct Cqe {
    pub user_data: u64,
    pub result: i32,
    pub flags: u32,
}

#[repr(C)]
struct Submissions {
    head: *const AtomicU32,
    tail: *const AtomicU32,
    mask: *const u32,
    entries: *const u32,
    flags: *const AtomicU32,
    unused: [usize; 2],
    sqes: *mut Sqe,
    /// The entries that have been filled in and not yet submitted.
    first: u32,
    end: u32,
    rest: [usize; 4],
}

#[repr(C)]
struct Completions {
    head: *const AtomicU32,
    tail: AtomicPtr<AtomicU32>,
    mask: *const u32,
    entries: *const u32,
    unused: [usize; 2],
    cqes: *mut Cqe,
    rest: [usize; 4],
}

#[repr(C)]
struct Raw {
    sq: Submissions,
    cq: Completions,
    flags: u32,
    fd: i32,
}

/// A program's pointer to a ring that liburing has set up. It is good during the one call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(*mut Raw);

/// Reads a field. Another thread may be using the other queue, so no reference covers the whole.
macro_rules! field {
    ($handle:expr, $($path:tt)+) => {
        // SAFETY: see `Handle`.
        unsafe { (*$handle.0).$($path)+ }
    };
}

impl Handle {
    /// The same for as long as the ring lives, even if the program moves the structure.
    pub fn key(self) -> usize {
        field!(self, sq.head).addr()
    }

    pub fn flags(self) -> u32 {
        field!(self, flags)
    }

    pub fn fd(self) -> i32 {
        field!(self, fd)
    }

    pub fn unsubmitted(self) -> u32 {
        field!(self, sq.end).wrapping_sub(field!(self, sq.first))
    }

    fn width(self) -> usize {
        if self.flags() & setup::SQE128 == 0 { 1 } else { 2 }
    }

    fn slot(self, place: u32) -> *mut Sqe {
        let slot = field!(self, sq.first).wrapping_add(place) & field!(self, sq.mask.read());
        field!(self, sq.sqes).wrapping_add(slot as usize * self.width())
    }

    /// By its place among the unsubmitted.
    pub fn sqe(self, place: u32) -> Sqe {
        // SAFETY: the slot is inside the queue.
        unsafe { self.slot(place).read() }
    }

    pub fn set_sqe(self, place: u32, sqe: Sqe) {
        // SAFETY: as above.
        unsafe { self.slot(place).write(sqe) }
    }

    /// None unless the entries are big enough for one.
    pub fn command<T: FromBytes>(self, place: u32) -> Option<T> {
        const START: usize = std::mem::offset_of!(Sqe, rest);
        // SAFETY: the bytes are those of the slot.
        let bytes = unsafe {
            std::slice::from_raw_parts(self.slot(place).cast(), size_of::<Sqe>() * self.width())
        };
        T::read_from_prefix(&bytes[START..]).ok().map(|(command, _)| command)
    }

    pub fn move_sqe(self, from: u32, to: u32) {
        if from != to {
            // SAFETY: both slots are inside the queue.
            unsafe { self.slot(from).copy_to(self.slot(to), self.width()) }
        }
    }

    /// Drops all but the first `count` of the unsubmitted.
    pub fn keep(self, count: u32) {
        // SAFETY: the caller is the ring's submitter.
        unsafe { (*self.0).sq.end = (*self.0).sq.first.wrapping_add(count) }
    }

    /// Whether the kernel has completions that it only posts when it is entered.
    pub fn needs_entering(self) -> bool {
        let flags = field!(self, sq.flags);
        // SAFETY: it points into the ring.
        let flags = unsafe { (*flags).load(Ordering::Relaxed) };
        flags & OVERFLOW_OR_TASKRUN != 0
            || self.flags() & (setup::IOPOLL | setup::DEFER_TASKRUN) != 0
    }

    /// Makes the program take the end of its completion queue from another word.
    pub fn set_tail(self, tail: *const AtomicU32) {
        field!(self, cq.tail.store(tail.cast_mut(), Ordering::Release));
    }

    /// The oldest completion that the program can see, and how many there are.
    pub fn ready(self) -> (*mut Cqe, u32) {
        let queue = self.queue();
        let head = field!(self, cq.head);
        // SAFETY: it points into the ring.
        let head = unsafe { (*head).load(Ordering::Relaxed) };
        (queue.cqe(head), queue.end().wrapping_sub(head))
    }

    pub fn queue(self) -> Queue {
        Queue {
            tail: field!(self, cq.tail.load(Ordering::Acquire)),
            cqes: field!(self, cq.cqes),
            mask: field!(self, cq.mask.read()),
            is_big: self.flags() & setup::CQE32 != 0,
        }
    }
}

/// A completion queue's memory, which stays until `io_uring_queue_exit`.
#[derive(Clone, Copy)]
pub struct Queue {
    pub tail: *const AtomicU32,
    cqes: *mut Cqe,
    pub mask: u32,
    pub is_big: bool,
}

// SAFETY: the memory belongs to no one thread.
unsafe impl Send for Queue {}

impl Queue {
    pub fn end(&self) -> u32 {
        // SAFETY: see `Queue`.
        unsafe { (*self.tail).load(Ordering::Acquire) }
    }

    pub fn cqe(&self, number: u32) -> *mut Cqe {
        self.cqes.wrapping_add(((number & self.mask) as usize) << usize::from(self.is_big))
    }
}
