//! A controller's queues as the drive sees them: it completes commands, and has queues made and deleted.

use nvmelab_drive::error::{Failure, Result, require};
use nvmelab_drive::{Access, Answer, BufferKind, Buffers, NewQueue, QueueChange, Transport};
use nvmelab_spec::{Command, Completion, PAGE_SIZE, Status};

use crate::arbiter::Arbiter;
use crate::cmb::Window;
use crate::config_space::Mechanism;
use crate::doorbell::{Doorbell, Shadow};
use crate::host::{Host, Unreachable};
use crate::interrupts::Interrupts;
use crate::pin::Pin;
use crate::queue::{CompletionQueue, Queues, SubmissionQueue};
use crate::transfer::{Scratch, Transfer};

const NO_SUCH_QUEUE: Failure = Failure::new(Status::InvalidQueueIdentifier, "no such I/O queue");

/// All of a function that a reset forgets.
#[derive(Default)]
pub struct Live {
    pub queues: Queues,
    pub shadow: Option<Shadow>,
    pub interrupts: Interrupts,
    pub mechanism: Mechanism,
    pub pin: Pin,
    /// Whether CC.AMS has chosen weighted round robin, and so whether `arbiter` is asked.
    pub is_weighted: bool,
    pub arbiter: Arbiter,
    pub page_size: usize,
    /// See [`crate::cmb::Cmb::restricted`].
    pub restricted_cmb: Option<Window>,
    /// Whether any command has been fetched.
    pub used: bool,
    /// Where a completion could not be posted, which is fatal.
    lost: Option<Unreachable>,
}

fn bad_address(_: Unreachable) -> Failure {
    Failure::invalid_field("the host has no memory at that address")
}

impl Live {
    pub fn new(vectors: u16, page_size: usize) -> Self {
        Self { interrupts: Interrupts::new(vectors), page_size, ..Self::default() }
    }

    #[inline]
    pub fn transport<'a>(
        &'a mut self,
        host: &'a dyn Host,
        scratch: &'a mut Scratch,
    ) -> PcieTransport<'a> {
        let (page_size, restricted_cmb) = (self.page_size, self.restricted_cmb);
        let transfer = Transfer { host, page_size, restricted_cmb, scratch, beside_threads: false };
        PcieTransport { transfer, live: self }
    }

    /// Posts what it can for a submission queue, and notes the interrupt that is then owed. Returns
    /// whether anything has been posted since the last call.
    #[inline]
    pub fn post(&mut self, host: &dyn Host, sqid: u16) -> std::result::Result<bool, Unreachable> {
        self.lost.map_or(Ok(()), Err)?;
        let Some((_, cq)) = self.queues.pair(sqid) else { return Ok(false) };
        let posted = cq.post(host, self.shadow)?;
        if let (Some(count @ 1..), Some(vector)) = (posted, cq.vector) {
            self.interrupts.note(vector, count, cq.id == 0);
        }
        Ok(posted.is_some())
    }

    /// Tries again each pending interrupt whose completions the host has yet to take.
    pub fn send_pending(&mut self, host: &dyn Host) {
        self.interrupts.send_pending(host, |vector| self.queues.has_unread(vector));
    }

    /// Refuses a queue of `T` that lies partly in the Controller Memory Buffer, if that is forbidden.
    fn check_place<T>(&self, new: NewQueue) -> Result<()> {
        let extent = (new.base, new.entries as usize * size_of::<T>());
        self.restricted_cmb.map_or(Ok(()), |cmb| cmb.require_one_side([extent].into_iter()))
    }

    fn start_doorbell(&self, host: &dyn Host, doorbell: &mut Doorbell) -> Result<()> {
        doorbell.clear(host);
        self.shadow.map_or(Ok(()), |shadow| doorbell.attach(host, shadow, 0)).map_err(bad_address)
    }

    fn create_cq(&mut self, host: &dyn Host, new: NewQueue, vector: Option<u16>) -> Result<()> {
        require(!self.queues.has_cq(new.id), Status::InvalidQueueIdentifier, "the queue exists")?;
        if let (Some(vector), Mechanism::Msix { vectors, .. } | Mechanism::Msi { vectors, .. }) =
            (vector, self.mechanism)
        {
            require(vector < vectors, Status::InvalidInterruptVector, "it is not enabled")?;
        }
        self.check_place::<Completion>(new)?;
        let mut queue = CompletionQueue::new(new.id, new.base, new.entries, vector);
        queue.check_memory(host).map_err(bad_address)?;
        self.start_doorbell(host, &mut queue.doorbell).map(|()| self.queues.add_cq(queue))
    }

    fn create_sq(&mut self, host: &dyn Host, new: NewQueue, cqid: u16, priority: u8) -> Result<()> {
        require(!self.queues.has_sq(new.id), Status::InvalidQueueIdentifier, "the queue exists")?;
        require(self.queues.has_cq(cqid), Status::CompletionQueueInvalid, "CQID was not created")?;
        self.check_place::<Command>(new)?;
        let mut queue = SubmissionQueue::new(new.id, new.base, new.entries, cqid);
        queue.check_memory(host).map_err(bad_address)?;
        self.start_doorbell(host, &mut queue.doorbell)?;
        self.queues.add_sq(queue);
        self.arbiter.add(new.id, priority);
        Ok(())
    }

    fn delete_sq(&mut self, host: &dyn Host, id: u16) -> Result<()> {
        let (sq, cq) = self.queues.pair(id).ok_or(NO_SUCH_QUEUE)?;
        sq.doorbell.clear(host);
        cq.discard(id);
        // What has been posted for it still gets its interrupt.
        self.lost = self.post(host, id).err();
        self.queues.remove_sq(id);
        self.arbiter.remove(id);
        Ok(())
    }

    fn delete_cq(&mut self, host: &dyn Host, id: u16) -> Result<()> {
        let unused = self.queues.sqs().all(|sq| sq.cqid != id);
        require(unused, Status::InvalidQueueDeletion, "a submission queue still uses it")?;
        self.queues.remove_cq(id).ok_or(NO_SUCH_QUEUE).map(|cq| cq.doorbell.clear(host))
    }

    fn configure_shadow(&mut self, host: &dyn Host, shadow: Shadow) -> Result<()> {
        host.check(shadow.doorbells, PAGE_SIZE, Access::Read).map_err(bad_address)?;
        host.check(shadow.event_indexes, PAGE_SIZE, Access::Write).map_err(bad_address)?;
        self.shadow = Some(shadow);
        self.queues.sqs().try_for_each(|sq| sq.doorbell.attach(host, shadow, sq.tail()))?;
        Ok(self.queues.cqs().try_for_each(|cq| cq.doorbell.attach(host, shadow, cq.head()))?)
    }
}

pub struct PcieTransport<'a> {
    transfer: Transfer<'a>,
    live: &'a mut Live,
}

impl Transport for PcieTransport<'_> {
    #[inline(always)]
    fn complete(&mut self, mut answer: Answer) {
        let Some((sq, cq)) = self.live.queues.pair(answer.completion.sqid) else { return };
        answer.completion.sqhd = sq.head();
        if let Err(unreachable) = cq.complete(self.transfer.host, answer) {
            self.live.lost = Some(unreachable);
        }
    }

    fn change_queues(&mut self, change: QueueChange) -> Result<()> {
        let (live, host) = (&mut *self.live, self.transfer.host);
        match change {
            QueueChange::CreateCq { queue, vector } => live.create_cq(host, queue, vector),
            QueueChange::CreateSq { queue, cqid, priority } => {
                live.create_sq(host, queue, cqid, priority)
            }
            QueueChange::DeleteCq(id) => live.delete_cq(host, id),
            QueueChange::DeleteSq(id) => live.delete_sq(host, id),
            QueueChange::ShadowDoorbells { doorbells, event_indexes } => {
                live.configure_shadow(host, Shadow { doorbells, event_indexes })
            }
        }
    }
}

impl Buffers for PcieTransport<'_> {
    fn open(
        &mut self,
        kind: BufferKind,
        command: &Command,
        length: usize,
        access: Access,
    ) -> Result<()> {
        self.transfer.open(kind, command, length, access)
    }

    fn send(&mut self, kind: BufferKind, bytes: &[u8]) -> Result<()> {
        self.transfer.send(kind, bytes)
    }

    fn receive(&mut self, kind: BufferKind, into: &mut [u8]) -> Result<()> {
        self.transfer.receive(kind, into)
    }

    fn store(&mut self, place: &mut [u8]) -> Result<()> {
        self.transfer.store(place)
    }

    fn flip(&mut self, kind: BufferKind, offset: u64, bits: u8) -> Result<()> {
        self.transfer.flip(kind, offset, bits)
    }
}
