//! The stages that every command goes through: trace, fault rules, admission, its handler, the
//! media model and completion. A stage that has nothing to do costs a branch.
//!
//! The stages are inlined, so that the compiler drops from the loop what only a fault rule's plan
//! or a failure needs. tools/instructions.py measures that.

use nvmelab_config::Dropped;
use nvmelab_media::Ticket;
use nvmelab_spec::command::StatusField;
use nvmelab_spec::identify::Csi;
use nvmelab_spec::log::ErrorEntry;
use nvmelab_spec::nvm::IoCdw12;
use nvmelab_spec::{Command, Completion, Status};

use super::Drive;
use crate::commands::context::Context;
use crate::commands::placement::PlacementHint;
use crate::controller::error_log::NONE;
use crate::controller::in_flight::{Pending, Wait};
use crate::error::{DONE, Failure, Reply, Result};
use crate::plan::Plan;
use crate::queues::{QueueChange, QueueId};
use crate::request::Request;
use crate::subsystem::Subsystem;
use crate::subsystem::health::Counter;
use crate::subsystem::media::MediaRequest;
use crate::subsystem::sets::Sets;
use crate::subsystem::timing::{Class, Transfer};
use crate::transport::{Answer, Transport};

/// How a command has ended.
#[derive(Clone, Copy)]
pub struct Ending {
    pub outcome: Result<u64>,
    /// When the host is to hear of it, unless that is now.
    pub due: Option<u64>,
}

impl Ending {
    pub fn now(outcome: Result<u64>) -> Self {
        Self { outcome, due: None }
    }
}

/// What the pipeline notes of a command on its way.
#[derive(Clone, Copy)]
struct Progress {
    class: Class,
    /// When it was fetched, if commands take time.
    arrival: u64,
    /// When the flash has done its part.
    media_done: u64,
    /// The last sync that had been started before it ran.
    last_sync: Ticket,
    /// The length of its data transfer.
    moved: usize,
}

/// A command, with what it needs in every stage.
pub struct Fetched<'a> {
    pub transport: &'a mut dyn Transport,
    pub queue: QueueId,
    pub command: &'a Command,
}

impl Drive {
    /// Takes a command that has been fetched, whatever its FUSE field. Returns false if the host is
    /// told that it has failed.
    #[inline(always)]
    pub(super) fn execute(&mut self, Fetched { transport, queue, command }: Fetched<'_>) -> bool {
        self.trace_command(queue, command);
        if self.rules.is_empty() || self.escapes_rules(queue, command) {
            self.carry_out(Fetched { transport, queue, command }, None)
        } else {
            self.apply_rules(Fetched { transport, queue, command })
        }
    }

    /// The stages after the fault rules, which may have made a plan for the command.
    #[inline(always)]
    pub(super) fn carry_out(&mut self, fetched: Fetched<'_>, plan: Option<Box<Plan>>) -> bool {
        let Fetched { transport, queue, command } = fetched;
        let subsystem = &mut self.subsystem;
        let arrival = if subsystem.timing.is_some() { subsystem.clock.now() } else { 0 };
        let mut progress = Progress {
            class: Class::Other,
            arrival,
            media_done: arrival,
            last_sync: subsystem.last_sync(),
            moved: 0,
        };
        subsystem.meter.touches.clear();

        let altered = plan.as_ref().map(|plan| plan.alter(command));
        let seen = Fetched { transport, queue, command: altered.as_ref().unwrap_or(command) };
        let reply = match &plan {
            Some(plan) if plan.skip => DONE,
            _ => dispatch(&mut self.context(queue.controller), seen, &mut progress),
        };
        let fetched = Fetched { transport, queue, command };
        match reply {
            Ok(Reply::Value(result)) => self.conclude(fetched, plan, progress, Ok(result)),
            Err(failure) => self.conclude_rare(fetched, plan, progress, Err(failure)),
            Ok(Reply::Kept(key)) => self.leave_in_flight(queue.controller, key, plan),
            Ok(Reply::Queues(change)) => {
                let outcome = self.change_queues(queue.controller, change, fetched.transport);
                self.conclude_rare(fetched, plan, progress, outcome)
            }
        }
    }

    #[cold]
    fn change_queues(
        &mut self,
        id: u16,
        change: QueueChange,
        transport: &mut dyn Transport,
    ) -> Result<u64> {
        transport.change_queues(change)?;
        let live = &mut self.controllers[id].live;
        match change {
            QueueChange::CreateCq { .. } => live.features.note_queue_created(),
            QueueChange::DeleteSq(sqid) => live.forget_queue(sqid),
            _ => {}
        }
        Ok(0)
    }

    /// Keeps the stages for an outcome that is rare out of the loop's own code.
    #[cold]
    fn conclude_rare(
        &mut self,
        fetched: Fetched<'_>,
        plan: Option<Box<Plan>>,
        progress: Progress,
        outcome: Result<u64>,
    ) -> bool {
        self.conclude(fetched, plan, progress, outcome)
    }

    /// The handler has put its command in the table of those in flight. The plan goes with it.
    #[cold]
    fn leave_in_flight(&mut self, id: u16, key: usize, plan: Option<Box<Plan>>) -> bool {
        let then = plan.as_ref().and_then(|plan| plan.then);
        self.controllers[id].live.in_flight.set_plan(key, plan);
        self.deliver_events(id);
        then.into_iter().for_each(|then| self.stop(id, then));
        true
    }

    /// The stages after the handler: notices, the latency model, the plan, and any wait for the disk.
    #[inline(always)]
    fn conclude(
        &mut self,
        fetched: Fetched<'_>,
        plan: Option<Box<Plan>>,
        progress: Progress,
        mut outcome: Result<u64>,
    ) -> bool {
        let Fetched { queue, command, .. } = fetched;
        let is_admin = queue.sqid == 0;
        let has_cut_short = (is_admin || !self.subsystem.notices.is_empty()) && self.settle();
        let due = if has_cut_short && !is_admin {
            // Those commands must be posted first. The least delay lets each controller have a turn.
            Some(self.subsystem.clock.now())
        } else if self.subsystem.timing.is_some() && !plan.as_ref().is_some_and(|plan| plan.skip) {
            let class = if is_admin { Class::Admin } else { progress.class };
            self.due(
                queue.controller,
                Progress { class, ..progress },
                command,
                outcome.is_ok().then_some(progress.moved),
            )
        } else {
            None
        };
        if let Some(plan) = &plan {
            outcome = outcome
                .and_then(|result| self.corrupt(fetched, plan, progress.moved).map(|()| result));
            if let Some(then) = plan.then {
                self.stop(queue.controller, then);
                return true;
            }
        }
        let ticket = self.subsystem.last_sync();
        match outcome {
            // A handler only starts syncs. Its command waits for the last, while the drive goes on.
            Ok(result) if ticket != progress.last_sync => {
                self.keep(queue, command, plan, Wait::Sync { ticket, result, due });
                true
            }
            _ => self.finish(queue, command, plan, Ending { outcome, due }),
        }
    }

    /// When the latency model wants a command completed, which has `moved` so many bytes or failed.
    fn due(
        &mut self,
        id: u16,
        progress: Progress,
        command: &Command,
        moved: Option<usize>,
    ) -> Option<u64> {
        let Progress { class, arrival, mut media_done, .. } = progress;
        let is_paced = self.config.is_paced() && class != Class::Admin;
        let start = if is_paced { self.start_io(id, arrival) } else { arrival };
        let timing = self.subsystem.timing.as_mut()?;
        if class == Class::Memory && moved.is_some() && !self.subsystem.meter.touches.is_empty() {
            // A Memory Copy has read blocks.
            media_done = timing.due(Class::Read, Transfer::default(), arrival, media_done);
        }
        // The lowest bit of an opcode is set if its data comes from the host.
        let (bytes, from_host) = (moved.unwrap_or(0) as u64, command.opcode & 1 == 1);
        let mut due = timing.due(class, Transfer { bytes, from_host }, start, media_done);
        if is_paced {
            self.end_io(id, command, moved.is_some(), due);
        } else if class == Class::Admin && moved.is_some() {
            due = due.max(self.admin_due(command).unwrap_or(0));
        }
        (due > arrival).then_some(due)
    }

    /// Puts a command in its controller's table of those in flight.
    #[inline(never)]
    pub(super) fn keep(
        &mut self,
        queue: QueueId,
        command: &Command,
        plan: Option<Box<Plan>>,
        wait: Wait,
    ) {
        let pending = Pending { queue, command: *command, plan, wait };
        self.controllers[queue.controller].live.in_flight.insert(pending);
    }

    /// Completes a command as the fault rules amend it. Returns whether the host is told of success.
    #[inline(always)]
    pub(super) fn finish(
        &mut self,
        queue: QueueId,
        command: &Command,
        plan: Option<Box<Plan>>,
        Ending { outcome, due }: Ending,
    ) -> bool {
        if plan.is_some() || self.rules.awaits_outcomes() {
            return self.amend(queue, command, plan, Ending { outcome, due });
        }
        self.complete(queue, command, Ending { outcome, due }, None)
    }

    /// The one place where an outcome becomes a completion. Returns whether that is a success.
    #[inline(always)]
    pub(super) fn complete(
        &mut self,
        queue: QueueId,
        command: &Command,
        ending: Ending,
        dropped: Option<Dropped>,
    ) -> bool {
        let (result, status) = match ending.outcome {
            Ok(result) => (result, StatusField::new()),
            Err(failure) => (0, self.record_failure(queue, command, failure)),
        };
        // Each arm makes its own, so that the usual one can stay in registers.
        let answer = || Answer {
            completion: Completion { result, sqhd: 0, sqid: queue.sqid, cid: command.cid, status },
            interrupts: dropped != Some(Dropped::Interrupt),
        };
        match ending.due {
            _ if dropped == Some(Dropped::Completion) => {}
            None => self.hand_over(queue.controller, answer()),
            Some(due) => self.delay(queue, command, due, answer()),
        }
        ending.outcome.is_ok()
    }

    #[inline(never)]
    fn delay(&mut self, queue: QueueId, command: &Command, due: u64, answer: Answer) {
        self.note_delay(queue, command, due);
        self.keep(queue, command, None, Wait::Time { due, answer });
    }

    /// The transport takes the completion at the end of its burst, or in its next turn.
    #[inline(always)]
    pub(super) fn hand_over(&mut self, id: u16, answer: Answer) {
        self.trace_completion(id, answer.completion);
        self.controllers[id].live.completions.push(answer);
    }

    /// Logs and counts a failure, and returns its status.
    #[cold]
    fn record_failure(
        &mut self,
        queue: QueueId,
        command: &Command,
        failure: Failure,
    ) -> StatusField {
        let Failure { status, cause, lba, detail, byte, do_not_retry, is_strict } = failure;
        let (Command { opcode, nsid, cid, .. }, sqid) = (*command, queue.sqid);
        log::debug!("queue {sqid}, opcode {opcode:#04x}, NSID {nsid:#x}: {status:?}: {cause}");
        if is_strict && self.warnings.admits(cause, self.subsystem.clock.now()) {
            log::warn!(
                "{status:?} for NSID {nsid:#x}: {cause}. QEMU and many drives accept this; to do \
                 the same, use --set controller.lenient=true"
            );
        }
        let passing = [
            Status::AbortRequested,
            Status::FormatInProgress,
            Status::SanitizeInProgress,
            Status::SelfTestInProgress,
        ];
        // Linux tries the other form of Reservation Report only if this status has no flags.
        let flagged = status != Status::HostIdentifierInconsistent;
        let field = StatusField::new()
            .with_code(status.0)
            .with_more(flagged)
            .with_dnr(do_not_retry.unwrap_or(flagged && !passing.contains(&status)));
        let group = self.subsystem.group_of(nsid);
        let of_media = status.is_media_error()
            && ![Status::CompareFailure, Status::DeallocatedBlock].contains(&status);
        if of_media {
            let completion = Completion { sqid, cid, status: field, ..Default::default() };
            self.log_media_error(queue.controller, completion);
        }
        let Subsystem { health, namespaces, .. } = &mut self.subsystem;
        health.add(Counter::UnrecoveredReads, (status == Status::UnrecoveredReadError).into());
        health.add_in(group, Counter::MediaErrors, of_media.into());
        if namespaces.get(nsid).is_some() {
            health.add_to_namespace(nsid, Counter::MediaErrors, of_media.into());
            health.add_to_namespace(nsid, Counter::ErrorEntries, 1);
        }
        let entry = ErrorEntry {
            sqid,
            cid,
            nsid,
            opcode,
            csi: self.set_of(queue, command).map_or(0, |csi| csi.0),
            lba,
            csinfo: detail,
            location: byte.map_or(NONE, u16::from),
            status: field.into(),
            ..Default::default()
        };
        self.controllers[queue.controller].errors.push(&mut self.subsystem.health, group, entry);
        field
    }

    /// The command set that a command belongs to. An admin command has none.
    #[inline]
    pub(super) fn set_of(&self, queue: QueueId, command: &Command) -> Option<Csi> {
        let namespaces = &self.subsystem.namespaces;
        (queue.sqid != 0).then(|| self.sets.set_of(namespaces, queue.controller, command))
    }
}

/// Admits a command and calls its handler. The flash then follows what an I/O command has done.
#[inline(always)]
fn dispatch(
    context: &mut Context<'_>,
    Fetched { transport, queue, command }: Fetched<'_>,
    progress: &mut Progress,
) -> Result<Reply> {
    let row = context.admit(queue.sqid, command)?;
    let (mut hint, mut is_modelled) = (PlacementHint::None, false);
    if context.subsystem.models_media() {
        context.require_ready(queue.sqid, command)?;
        is_modelled = queue.sqid != 0;
    }
    // Only a drive with the flash model has directives.
    if is_modelled {
        hint = context.for_io().read_directive(row, command)?;
        progress.class = row.class;
    }
    let mut request =
        Request::new(queue, command, context.config.derived.longest_transfer, transport);
    let reply = match &(row.handler)(context, &mut request) {
        Ok(Reply::Value(result)) => Reply::Value(*result),
        rare => copy_rare(rare)?,
    };
    progress.moved = request.length;
    if is_modelled {
        progress.media_done = model_media(context, command, hint, *progress)?;
    }
    Ok(reply)
}

/// Keeps the copy of a whole reply out of the loop. A load that is wider than the store before it has
/// to wait until that store has left the core, and with it all of the command's data.
#[cold]
#[inline(never)]
fn copy_rare(reply: &Result<Reply>) -> Result<Reply> {
    *reply
}

/// Takes what a command has done to the flash, and returns when the flash has done its part.
fn model_media(
    context: &mut Context<'_>,
    command: &Command,
    hint: PlacementHint,
    Progress { class, arrival, .. }: Progress,
) -> Result<u64> {
    let has_fua =
        Sets::OF_BLOCKS.contains(context.set_of(command)) && IoCdw12::from(command.cdw12).fua();
    let mut context = context.for_io();
    // Without a volatile cache, the buffer is protected against a loss of power.
    let is_volatile = context.config.write_cache;
    let request = MediaRequest {
        arrival,
        point: context.choose_point(command.nsid, hint),
        durable: is_volatile && (has_fua || !context.features.write_cache),
        flushes: is_volatile && class == Class::Flush,
    };
    let done = context.subsystem.follow_touches(request);
    context.subsystem.report_incidents(command.nsid, context.features);
    Ok(done?)
}
