//! The memory that the controller sees: the driver's queues and PRP lists, and a window on each
//! buffer of each job. A window ends where its buffer does, and goes when its job does.

use nvmelab_controller::{Access, Host, Trouble};
use nvmelab_host::{Dma, Result};
use nvmelab_spec::command::{Flags, PointerKind, SglDescriptor, SglKind};
use nvmelab_spec::{Command, PAGE_SIZE};
use slab::Slab;
use vm_memory::VolatileSlice;

use crate::index;
use crate::job::Job;

/// Of each queue. A job's number is its CID.
pub const ENTRIES: u16 = 1024;
const MOST_JOBS: usize = 2 * ENTRIES as usize;
const QUEUE_BYTES: usize = ENTRIES as usize * size_of::<Command>();

const AREA_BITS: u32 = 48;
const QUEUES: u64 = 1;
const LISTS: u64 = 2;
const WINDOWS: u64 = 3;
const WINDOW_BITS: u32 = 28;

pub struct Bus {
    pub doorbells: Dma,
    queues: Dma,
    lists: Dma,
    /// The bytes of `lists` that each job has.
    list_size: usize,
    pub jobs: Slab<Job>,
}

fn window(job: usize, which: usize) -> u64 {
    WINDOWS << AREA_BITS | ((2 * job + which) as u64) << WINDOW_BITS
}

impl Bus {
    pub fn new(largest_transfer: usize) -> Result<Self> {
        let list_size = nvmelab_host::list_size(largest_transfer / PAGE_SIZE + 4);
        Ok(Self {
            doorbells: Dma::private(0, PAGE_SIZE)?,
            queues: Dma::private(QUEUES << AREA_BITS, 4 * QUEUE_BYTES)?,
            lists: Dma::private(LISTS << AREA_BITS, MOST_JOBS * list_size)?,
            list_size,
            jobs: Slab::new(),
        })
    }

    /// Zeroed memory for queue pair 0 or 1.
    pub fn fresh_queues(&self, id: u16) -> [Dma; 2] {
        [0, 1].map(|which| {
            let part = self.queues.part((2 * usize::from(id) + which) * QUEUE_BYTES, QUEUE_BYTES);
            let part = part.expect("there are two pairs");
            part.slice().copy_from(&[0u8; QUEUE_BYTES]);
            part
        })
    }

    /// A job's command, with its CID and its pointers.
    #[inline]
    pub fn command(&self, number: usize, use_sgl: bool) -> Command {
        let job = &self.jobs[number];
        let mut command = Command { cid: u16::try_from(number).unwrap_or(0), ..job.command };
        command.mptr = job.memory(1).map_or(0, |_| window(number, 1));
        if job.owner.is_some() {
            command.dptr = [0; 2];
        }
        let Some(data) = job.memory(0) else { return command };
        let (address, length) = (window(number, 0), data.len());
        if use_sgl {
            let (length, kind) = (u32::try_from(length).unwrap_or(0), SglKind::DataBlock);
            command.flags = Flags::new().with_psdt(PointerKind::Sgl.0);
            command.dptr =
                zerocopy::transmute!(SglDescriptor { address, length, reserved: [0; 3], kind });
        } else {
            let room = self.lists.part(number * self.list_size, self.list_size);
            let room = |_| room.ok_or(nvmelab_host::Error::Silent);
            command.dptr = nvmelab_host::describe(address, length, room).unwrap_or_default();
        }
        command
    }
}

impl Host for Bus {
    #[inline]
    fn memory(&self, address: u64, access: Access) -> Option<VolatileSlice<'_>> {
        let offset = index(address & ((1 << AREA_BITS) - 1));
        let (memory, offset) = match address >> AREA_BITS {
            WINDOWS => {
                let window = offset >> WINDOW_BITS;
                (self.jobs.get(window / 2)?.memory(window % 2)?, offset & ((1 << WINDOW_BITS) - 1))
            }
            QUEUES => (self.queues.slice(), offset),
            // A command that is shorter than its buffer takes the list for a page of data.
            LISTS if access == Access::Read => (self.lists.slice(), offset),
            _ => return None,
        };
        memory.offset(offset).ok().filter(|rest| !rest.is_empty())
    }

    /// One that is longer takes a page of the client's for a list.
    fn may_hold_pointers(&self, address: u64) -> bool {
        address >> AREA_BITS == LISTS
    }

    #[inline]
    fn doorbells(&self) -> VolatileSlice<'_> {
        self.doorbells.slice()
    }

    fn interrupt(&self, _vector: u16) {}

    fn report(&self, trouble: Trouble) {
        log::debug!("preload: {trouble:?}");
    }
}
