//! Ending the waits of commands in flight, and delivering the notices that may end some.

use nvmelab_spec::Status;
use serde::Serialize;

use super::Drive;
use super::pipeline::Ending;
use crate::controller::Live;
use crate::controller::in_flight::{Pending, Wait};
use crate::error::Failure;
use crate::transport::Transport;

/// A completion that is later than this, in nanoseconds, counts as late.
const TOLERANCE: u64 = 2000;
const UNSYNCED: &str = "the image's disk failed a sync";

/// How well this machine has kept up with the latency model.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Lateness {
    delayed: u64,
    pub late: u64,
    total_lateness_ns: u64,
    worst_lateness_ns: u64,
}

impl Lateness {
    fn count(&mut self, by: u64) {
        self.delayed += 1;
        self.late += u64::from(by > TOLERANCE);
        self.total_lateness_ns = self.total_lateness_ns.saturating_add(by);
        self.worst_lateness_ns = self.worst_lateness_ns.max(by);
    }
}

impl Drive {
    /// Ends the waits that are over for one controller. Returns whether it has done any work, apart
    /// from handing over completions.
    #[inline]
    pub(super) fn end_waits(&mut self, id: u16, transport: &mut dyn Transport) -> bool {
        let mut worked = self.advance_background();
        worked |= self.controllers[id].advance_lba_alert(&self.subsystem);
        if self.controllers[id].live.keep_alive_due.is_some() {
            self.check_keep_alive(id);
        }
        if self.controllers[id].live.events.are_waiting() {
            self.deliver_events(id);
        }
        if !self.controllers[id].live.in_flight.is_idle() {
            worked |= self.run_released(id, transport);
            worked |= self.advance_program(id) | self.release_synced(id);
            self.release_due(id);
        }
        worked
    }

    /// Ends the self-test or the sanitize operation if it is due, and returns whether one was.
    #[inline]
    pub(super) fn advance_background(&mut self) -> bool {
        let ended = self.subsystem.advance_background(&self.config);
        if ended {
            self.settle();
        }
        ended
    }

    /// Follows whatever may have queued a notice, raised an event or cut a command short. Returns
    /// whether any was cut short. Each completion is posted in its own controller's next turn.
    #[cold]
    pub(super) fn settle(&mut self) -> bool {
        while let Some((recipients, notice)) = self.subsystem.notices.pop_front() {
            for id in self.config.controllers().filter(|id| recipients.contains(*id)) {
                self.log_notice(id, notice);
                self.controllers[id].hear(notice, &self.config, &self.subsystem);
                self.deliver_events(id);
            }
        }
        self.follow_temperature();
        let mut any = false;
        for id in self.config.controllers() {
            while let Some((pending, failure)) =
                self.controllers[id].live.in_flight.take_cut_short()
            {
                self.cut_short(id, pending, failure);
                any = true;
            }
            self.deliver_events(id);
        }
        any
    }

    fn cut_short(&mut self, id: u16, pending: Pending, failure: Failure) {
        let failure = match &pending.wait {
            // It has had its effect, so only its delay is cut.
            Wait::Time { answer, .. } => return self.hand_over(id, *answer),
            Wait::Program(running) => running.locate(failure),
            _ => failure,
        };
        self.resume(pending, Ending::now(Err(failure)));
    }

    /// Takes a command that has waited back to the last stage of the pipeline.
    fn resume(&mut self, Pending { queue, command, plan, .. }: Pending, ending: Ending) {
        self.finish(queue, &command, plan, ending);
    }

    /// Answers event requests, oldest first, while there are events that are not masked.
    pub(super) fn deliver_events(&mut self, id: u16) {
        while let Live { events, in_flight, .. } = &mut self.controllers[id].live
            && in_flight.event_requests() > 0
            && let Some(result) = events.report_next()
            && let Some(request) = in_flight.take_event_request()
        {
            self.resume(request, Ending::now(Ok(result)));
        }
    }

    /// Gives the next program a slice, and returns whether there was one.
    fn advance_program(&mut self, id: u16) -> bool {
        let live = &mut self.controllers[id].live;
        let Some(mut pending) = live.in_flight.take_program() else { return false };
        if let Wait::Program(running) = &mut pending.wait
            && let Some(outcome) = running.advance(&mut self.subsystem.namespaces, id)
        {
            let timing = self.subsystem.timing.as_mut();
            let due = timing.map(|timing| timing.program_due(running.started, running.run.effort));
            let due = due.filter(|due| *due > running.started);
            self.resume(pending, Ending { outcome, due });
        } else {
            live.in_flight.insert(pending);
        }
        true
    }

    /// Finishes the commands whose syncs have ended, and returns whether there were any.
    fn release_synced(&mut self, id: u16) -> bool {
        let mut released = false;
        while let Some(ticket) = self.controllers[id].live.in_flight.next_sync()
            && let Some(synced) = self.subsystem.sync_outcome(ticket)
            && let Some(pending) = self.controllers[id].live.in_flight.take_synced()
            && let Wait::Sync { result, due, .. } = pending.wait
        {
            let namespace = self.subsystem.namespaces.existing(pending.command.nsid);
            if let Ok(pairs) = namespace.and_then(|namespace| namespace.pairs_mut()) {
                pairs.store.retire();
            }
            let status =
                if pending.queue.sqid == 0 { Status::InternalError } else { Status::WriteFault };
            let outcome = synced.map(|()| result).map_err(|_| Failure::new(status, UNSYNCED));
            self.resume(pending, Ending { outcome, due });
            released = true;
        }
        released
    }

    /// Hands the completions whose time has come to their queues. With none, it reads no clock.
    fn release_due(&mut self, id: u16) {
        if self.controllers[id].live.in_flight.next_due().is_none() {
            return;
        }
        let now = self.subsystem.clock.now();
        while let Some(pending) = self.controllers[id].live.in_flight.take_due(now)
            && let Wait::Time { due, answer } = pending.wait
        {
            self.lateness.count(now - due);
            self.hand_over(id, answer);
        }
    }
}
