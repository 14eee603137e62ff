//! How a transport's queues are named, changed and counted.

use serde::Serialize;

/// A submission queue of one of the controllers. It is aligned to travel as one word.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub struct QueueId {
    pub controller: u16,
    pub sqid: u16,
    /// The queue that its completions go to.
    pub cqid: u16,
}

#[derive(Clone, Copy, Debug)]
pub struct NewQueue {
    pub id: u16,
    /// A page-aligned address in the host's memory.
    pub base: u64,
    pub entries: u32,
}

/// What an admin command asks of the transport. The drive has checked it against its own limits.
#[derive(Clone, Copy, Debug)]
pub enum QueueChange {
    /// A queue without a vector is polled.
    CreateCq {
        queue: NewQueue,
        vector: Option<u16>,
    },
    CreateSq {
        queue: NewQueue,
        cqid: u16,
        /// QPRIO, which counts only under weighted round robin.
        priority: u8,
    },
    DeleteCq(u16),
    DeleteSq(u16),
    /// The two pages of Doorbell Buffer Config.
    ShadowDoorbells {
        doorbells: u64,
        event_indexes: u64,
    },
}

/// What the transports have counted, for the control socket.
/// docs/reference/control.md describes each member.
#[derive(Default)]
pub struct QueueCounters {
    pub queues: Vec<QueueCount>,
    pub interrupts: Vec<VectorCount>,
}

#[derive(Serialize)]
pub struct QueueCount {
    pub controller: u16,
    pub sqid: u16,
    pub cqid: u16,
    pub vector: Option<u16>,
    pub commands: u64,
    pub in_parallel: u64,
}

#[derive(Serialize)]
pub struct VectorCount {
    pub controller: u16,
    pub vector: u16,
    pub count: u64,
}
