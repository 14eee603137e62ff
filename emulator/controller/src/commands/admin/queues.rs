//! Creating and deleting I/O queues, and Doorbell Buffer Config (Base §5.2.1 to §5.2.5).

use nvmelab_spec::admin::{CreateCqCdw11, CreateSqCdw11, QueueCdw10};
use nvmelab_spec::registers::Cc;
use nvmelab_spec::{PAGE_SIZE, Status};

use crate::commands::Context;
use crate::controller::Live;
use crate::controller::doorbell::{Doorbell, Shadow};
use crate::controller::queue::{CompletionQueue, SubmissionQueue};
use crate::error::{DONE, Failure, Reply, Result, require, require_field};
use crate::host::{Access, Host, Unreachable};
use crate::transfer::Request;

const NO_SUCH_QUEUE: Failure = Failure::new(Status::InvalidQueueIdentifier, "no such I/O queue");

fn bad_address(_: Unreachable) -> Failure {
    Failure::invalid_field("the host has no memory at that address")
}

/// What the two create commands share.
struct NewQueue {
    id: u16,
    base: u64,
    entries: u32,
}

impl NewQueue {
    /// `highest` is the last identifier that Number of Queues allows.
    fn parse(
        context: &Context<'_>,
        request: &Request<'_>,
        highest: u32,
        contiguous: bool,
    ) -> Result<Self> {
        let cdw10 = QueueCdw10::from(request.command.cdw10);
        let (id, base, entries) =
            (cdw10.qid(), request.command.dptr[0], u32::from(cdw10.qsize()) + 1);
        let in_range = (1..=highest).contains(&id.into());
        require(in_range, Status::InvalidQueueIdentifier, "the identifier is not allocated")?;
        let supported = (2..=context.config.queue_entries).contains(&entries);
        require(supported, Status::InvalidQueueSize, "the size is not within 2 and CAP.MQES")?;
        require_field(contiguous, "queues must be contiguous")?;
        let aligned = base.is_multiple_of(context.controller.registers.page_size() as u64);
        require(aligned, Status::PrpOffsetInvalid, "the queue is not page aligned")?;
        Ok(Self { id, base, entries })
    }
}

fn start_doorbell(doorbell: &mut Doorbell, host: &dyn Host, shadow: Option<Shadow>) -> Result<()> {
    doorbell.clear(host);
    shadow.map_or(Ok(()), |shadow| doorbell.attach(host, shadow, 0)).map_err(bad_address)
}

pub fn create_cq(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let cdw11 = CreateCqCdw11::from(request.command.cdw11);
    let highest = context.controller.live.features.completion_queues();
    let new = NewQueue::parse(context, request, highest, cdw11.pc())?;
    let Live { queues, shadow, features, .. } = &mut context.controller.live;
    require(!queues.has_cq(new.id), Status::InvalidQueueIdentifier, "the queue exists")?;
    let sized = context.controller.registers.cc.iocqes() == Cc::IOCQES;
    require(sized, Status::InvalidQueueSize, "CC.IOCQES is not 16 bytes")?;
    let vector = cdw11.ien().then_some(cdw11.iv());
    let exists = vector.is_none_or(|vector| vector < context.config.vectors());
    require(exists, Status::InvalidInterruptVector, "the MSI-X table is smaller than that")?;

    let mut queue = CompletionQueue::new(new.id, new.base, new.entries, vector);
    queue.check_memory(request.host).map_err(bad_address)?;
    start_doorbell(&mut queue.doorbell, request.host, *shadow)?;
    queues.add_cq(queue);
    features.note_queue_created();
    DONE
}

pub fn create_sq(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let cdw11 = CreateSqCdw11::from(request.command.cdw11);
    let highest = context.controller.live.features.submission_queues();
    let new = NewQueue::parse(context, request, highest, cdw11.pc())?;
    let Live { queues, shadow, features, .. } = &mut context.controller.live;
    require(!queues.has_sq(new.id), Status::InvalidQueueIdentifier, "the queue exists")?;
    let sized = context.controller.registers.cc.iosqes() == Cc::IOSQES;
    require(sized, Status::InvalidQueueSize, "CC.IOSQES is not 64 bytes")?;
    let in_range = (1..=features.completion_queues()).contains(&cdw11.cqid().into());
    require(in_range, Status::InvalidQueueIdentifier, "CQID is not allocated")?;
    require(queues.has_cq(cdw11.cqid()), Status::CompletionQueueInvalid, "CQID was not created")?;

    let mut queue = SubmissionQueue::new(new.id, new.base, new.entries, cdw11.cqid());
    queue.check_memory(request.host).map_err(bad_address)?;
    start_doorbell(&mut queue.doorbell, request.host, *shadow)?;
    queues.add_sq(queue);
    DONE
}

fn io_queue_id(request: &Request<'_>) -> Result<u16> {
    Some(QueueCdw10::from(request.command.cdw10).qid()).filter(|id| *id != 0).ok_or(NO_SUCH_QUEUE)
}

/// Commands that were not fetched, or whose completions are delayed or do not fit, end implicitly.
pub fn delete_sq(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let id = io_queue_id(request)?;
    let queues = &mut context.controller.live.queues;
    let (sq, cq) = queues.pair(id).ok_or(NO_SUCH_QUEUE)?;
    sq.doorbell.clear(request.host);
    cq.discard(id);
    context.controller.live.in_flight.take_all(|pending| pending.sqid == id);
    queues.remove_sq(id);
    DONE
}

pub fn delete_cq(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let id = io_queue_id(request)?;
    let queues = &mut context.controller.live.queues;
    let unused = queues.sqs().all(|sq| sq.cqid != id);
    require(unused, Status::InvalidQueueDeletion, "a submission queue still uses it")?;
    queues.remove_cq(id).ok_or(NO_SUCH_QUEUE)?.doorbell.clear(request.host);
    DONE
}

pub fn configure_shadow(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (host, [doorbells, event_indexes]) = (request.host, request.command.dptr);
    let aligned =
        (doorbells | event_indexes).is_multiple_of(context.controller.registers.page_size() as u64);
    require_field(aligned, "a buffer is not page aligned")?;
    require_field(doorbells != event_indexes, "the two buffers are the same")?;
    host.check(doorbells, PAGE_SIZE, Access::Read).map_err(bad_address)?;
    host.check(event_indexes, PAGE_SIZE, Access::Write).map_err(bad_address)?;

    let shadow = Shadow { doorbells, event_indexes };
    context.controller.live.shadow = Some(shadow);
    for sq in context.controller.live.queues.sqs() {
        sq.doorbell.attach(host, shadow, sq.tail())?;
    }
    for cq in context.controller.live.queues.cqs() {
        cq.doorbell.attach(host, shadow, cq.head())?;
    }
    DONE
}
