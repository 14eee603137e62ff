//! What one thread does in a shift: fetch, run and post, for its own queues.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use nvmelab_spec::command::StatusField;
use nvmelab_spec::{Command, Completion};
use vm_memory::VolatileSlice;

use super::blocks::{Desk, Shared};
use crate::controller::doorbell::Shadow;
use crate::controller::queue::{Answer, CompletionQueue, SubmissionQueue};
use crate::features::BURST;
use crate::host::{Access, Host, SharedHost, Trouble, Unreachable};

/// A burst ends once it has moved this many bytes, so that the shift can end.
const LONGEST_BURST: usize = 256 << 10;

/// What every lane sees.
pub struct Shift<'a> {
    pub host: &'a dyn SharedHost,
    pub shadow: Option<Shadow>,
    pub burst: usize,
    pub drive: Shared<'a>,
    /// Whether a lane with empty queues stays until the end.
    pub waits_for_work: bool,
    pub over: AtomicBool,
}

impl Shift<'_> {
    pub fn end(&self) {
        self.over.store(true, Ordering::Relaxed);
    }
}

/// Queues and transfers use only a host's memory and doorbells. The rest waits for the first thread.
impl Host for Shift<'_> {
    fn memory(&self, address: u64, access: Access) -> Option<VolatileSlice<'_>> {
        self.host.memory(address, access)
    }

    fn doorbells(&self) -> VolatileSlice<'_> {
        self.host.doorbells()
    }

    fn interrupt(&self, _: u16) {
        unreachable!("a lane counts its interrupts in `Post::owed`");
    }

    fn report(&self, _: Trouble) {
        unreachable!("a lane keeps its trouble in `Lane::lost`");
    }
}

/// A completion queue, and the submission queues that use it.
pub struct Post<'a> {
    pub cq: &'a mut CompletionQueue,
    pub sqs: Vec<&'a mut SubmissionQueue>,
    /// How many posted completions have yet to be counted towards an interrupt.
    pub owed: &'a AtomicUsize,
}

/// On cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct Lane {
    commands: [Command; BURST],
    pub desk: Desk,
    /// How many commands it has run in this shift.
    pub done: usize,
    /// The submission queues whose next command it cannot run.
    pub declined: Vec<u16>,
    /// Where a queue could not be reached.
    pub lost: Option<Unreachable>,
}

impl Lane {
    /// Gives each of its queues one turn, and returns whether to go on.
    pub fn take_turn(&mut self, shift: &Shift<'_>, posts: &mut [Post<'_>]) -> bool {
        let before = self.done;
        self.lost = posts.iter_mut().try_for_each(|post| self.serve(shift, post)).err();
        if self.lost.is_some() || !self.declined.is_empty() {
            shift.end();
        }
        if shift.over.load(Ordering::Relaxed) {
            return false;
        }
        if self.done == before && shift.waits_for_work {
            // There may be more threads than cores.
            std::thread::yield_now();
        }
        self.done > before || shift.waits_for_work
    }

    fn serve(&mut self, shift: &Shift<'_>, post: &mut Post<'_>) -> Result<(), Unreachable> {
        for sq in &mut post.sqs {
            self.run_burst(shift, sq, post.cq)?;
            if let (Some(count @ 1..), Some(_)) =
                (post.cq.post(shift, shift.shadow)?, post.cq.vector)
            {
                post.owed.fetch_add(count, Ordering::Release);
            }
        }
        Ok(())
    }

    fn run_burst(
        &mut self,
        shift: &Shift<'_>,
        sq: &mut SubmissionQueue,
        cq: &mut CompletionQueue,
    ) -> Result<(), Unreachable> {
        let waiting = sq.waiting(shift, shift.shadow)? as usize;
        if waiting == 0 {
            return Ok(());
        }
        // There is no shift while a command in flight holds a slot.
        let commands =
            &mut self.commands[..cq.admit(shift, shift.shadow, 0, waiting.min(shift.burst))?];
        sq.peek(shift, commands)?;
        let mut moved = 0;
        for command in &*commands {
            let ran =
                sq.fused.is_none().then(|| shift.drive.run(shift, &mut self.desk, sq.id, command));
            let Some(bytes) = ran.flatten() else {
                self.declined.push(sq.id);
                break;
            };
            sq.advance(1);
            sq.in_parallel += 1;
            self.done += 1;
            let (sqhd, sqid, cid) = (sq.head(), sq.id, command.cid);
            let completion = Completion { result: 0, sqhd, sqid, cid, status: StatusField::new() };
            cq.push(Answer { completion, interrupts: true });
            moved += bytes;
            if moved >= LONGEST_BURST {
                break;
            }
        }
        Ok(())
    }
}
