//! What one thread does in a time slice: it fetches, runs and posts the commands of its own queues.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use nvmelab_drive::{Access, Answer, BURST, Drive, QueueId, SharedDrive, WorkerState};
use nvmelab_spec::Command;
use vm_memory::VolatileSlice;

use crate::cmb::Window;
use crate::doorbell::Shadow;
use crate::host::{Host, SharedHost, Trouble, Unreachable};
use crate::queue::{CompletionQueue, SubmissionQueue};
use crate::transfer::{Scratch, Transfer};

/// A burst ends once it has moved this many bytes, so that the slice can end.
const LONGEST_BURST: usize = 256 << 10;

/// What every worker sees.
pub struct Slice<'a> {
    pub host: &'a dyn SharedHost,
    pub controller: u16,
    pub shadow: Option<Shadow>,
    pub page_size: usize,
    pub restricted_cmb: Option<Window>,
    pub drive: SharedDrive<'a>,
    /// Whether a worker with empty queues stays until the end.
    pub waits_for_work: bool,
    pub over: AtomicBool,
}

impl Slice<'_> {
    pub fn end(&self) {
        self.over.store(true, Ordering::Relaxed);
    }
}

/// Queues and transfers use only a host's memory and doorbells. The rest waits for the first thread.
impl Host for Slice<'_> {
    fn memory(&self, address: u64, access: Access) -> Option<VolatileSlice<'_>> {
        self.host.memory(address, access)
    }

    fn doorbells(&self) -> VolatileSlice<'_> {
        self.host.doorbells()
    }

    fn cmb(&self) -> VolatileSlice<'_> {
        self.host.cmb()
    }

    fn erase_cmb(&self, _: Range<usize>) {
        unreachable!("the buffer is erased between slices");
    }

    fn interrupt(&self, _: u16) -> bool {
        unreachable!("a worker counts its interrupts in `QueueGroup::owed`");
    }

    fn report(&self, _: Trouble) {
        unreachable!("a worker keeps its trouble in `Worker::lost`");
    }
}

/// A completion queue, and the submission queues that use it.
pub struct QueueGroup<'a> {
    pub cq: &'a mut CompletionQueue,
    pub sqs: Vec<&'a mut SubmissionQueue>,
    /// How many slots are kept for commands in flight.
    pub held: usize,
    /// How many posted completions have yet to be counted towards an interrupt.
    pub owed: &'a AtomicUsize,
}

/// Each is on cache lines of its own.
#[repr(align(128))]
pub struct Worker {
    commands: [Command; BURST],
    scratch: Scratch,
    pub state: WorkerState,
    /// How many commands it has run in this slice.
    pub done: usize,
    /// The submission queues whose next command it cannot run.
    pub declined: Vec<u16>,
    /// Where a queue could not be reached.
    pub lost: Option<Unreachable>,
}

impl Worker {
    pub fn new(drive: &Drive) -> Self {
        let (commands, scratch, done, declined, lost) = Default::default();
        Self { commands, scratch, state: WorkerState::new(drive), done, declined, lost }
    }

    /// Gives each of its queues one turn, and returns whether to go on.
    pub fn take_turn(&mut self, slice: &Slice<'_>, groups: &mut [QueueGroup<'_>]) -> bool {
        let before = self.done;
        self.lost = groups.iter_mut().try_for_each(|group| self.serve(slice, group)).err();
        if self.lost.is_some() || !self.declined.is_empty() {
            slice.end();
        }
        if slice.over.load(Ordering::Relaxed) {
            return false;
        }
        if self.done == before && slice.waits_for_work {
            // There may be more threads than cores.
            std::thread::yield_now();
        }
        self.done > before || slice.waits_for_work
    }

    fn serve(&mut self, slice: &Slice<'_>, group: &mut QueueGroup<'_>) -> Result<(), Unreachable> {
        group.sqs.sort_unstable_by_key(|sq| sq.last_turn);
        for sq in &mut group.sqs {
            self.run_burst(slice, sq, group.cq, group.held)?;
            if let Some(count @ 1..) = group.cq.post(slice, slice.shadow)? {
                group.owed.fetch_add(count, Ordering::Release);
            }
        }
        Ok(())
    }

    fn run_burst(
        &mut self,
        slice: &Slice<'_>,
        sq: &mut SubmissionQueue,
        cq: &mut CompletionQueue,
        held: usize,
    ) -> Result<(), Unreachable> {
        let wanted = slice.drive.features.burst().min(sq.waiting(slice, slice.shadow)? as usize);
        if wanted == 0 {
            return Ok(());
        }
        let commands = &mut self.commands[..cq.admit(slice, slice.shadow, held, wanted)?];
        sq.peek(slice, commands)?;
        let queue = QueueId { controller: slice.controller, sqid: sq.id, cqid: cq.id };
        let (Slice { page_size, restricted_cmb, .. }, scratch) = (slice, &mut self.scratch);
        let (mut buffers, mut moved) = (
            Transfer {
                host: slice,
                page_size: *page_size,
                restricted_cmb: *restricted_cmb,
                scratch,
                beside_threads: true,
            },
            0,
        );
        let (fetched, before) = (slice.drive.burst_starts(), self.done);
        for command in &*commands {
            let Some((mut completion, bytes)) =
                slice.drive.run(&mut self.state, queue, command, &mut buffers)
            else {
                self.declined.push(sq.id);
                break;
            };
            sq.advance(1);
            cq.count_turn(sq);
            sq.in_parallel += 1;
            self.done += 1;
            completion.sqhd = sq.head();
            cq.complete(slice, Answer { completion, interrupts: true })?;
            moved += bytes;
            if moved >= LONGEST_BURST {
                break;
            }
        }
        if let Some(fetched) = fetched {
            slice.drive.time_burst(&mut self.state, &commands[..self.done - before], fetched);
        }
        Ok(())
    }
}
