//! The loop's body: fetch a burst from each queue in turn, run it, post it, interrupt once.

use std::io;
use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use nvmelab_config::ControllerConfig;
use nvmelab_spec::Command;
use nvmelab_spec::admin::Event;

use super::parallel::Crew;
use super::pipeline::Fetched;
use super::{Drive, QueueId};
use crate::controller::Live;
use crate::features::BURST;
use crate::host::{Host, Trouble, Unreachable};
use crate::subsystem::blocks::prefetch::LEAD;
use crate::transfer::Scratch;

/// Working memory that is reused for every command.
#[derive(Default)]
pub struct Workspace {
    commands: [Command; BURST],
    scratch: Scratch,
    crew: Option<Crew>,
}

impl Workspace {
    /// With the further threads that `controller.threads` asks for. Each first calls `on_start`.
    pub fn new(
        config: &ControllerConfig,
        mapped_doorbells: bool,
        on_start: fn(),
    ) -> io::Result<Self> {
        let crew =
            (config.threads > 1).then(|| Crew::new(config.threads, mapped_doorbells, on_start));
        Ok(Self { crew: crew.transpose()?, ..Default::default() })
    }
}

/// What a controller with no work asks of its owner, apart from [`Drive::next_completion`] and
/// [`Drive::sync_event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    /// Work turned up after all.
    NotYet,
    /// Nothing will happen before this time, unless the host writes a register.
    Until(Instant),
    /// Nothing will happen unless the host writes a register.
    UntilRung,
}

impl Drive {
    /// Gives each of a controller's submission queues one turn, and returns whether there was
    /// anything to do.
    pub fn poll(&mut self, id: u16, host: &dyn Host, workspace: &mut Workspace) -> bool {
        self.while_running(id, host, |drive| drive.round(id, host, workspace)).unwrap_or(false)
    }

    /// When the next delayed completion is due. [`Self::poll`] posts it at its first call after that.
    #[inline]
    pub fn next_completion(&self, id: u16) -> Option<Instant> {
        let due = self.controllers[id].live.in_flight.next_due().filter(|_| self.is_running(id));
        due.map(|due| self.subsystem.clock.instant(due))
    }

    /// Whether commands can arrive through shadow doorbells, with no register write.
    pub fn watches_shadow(&self, id: u16) -> bool {
        self.controllers[id].live.shadow.is_some()
    }

    /// Whether a controller is enabled and taking commands.
    #[inline]
    pub fn is_running(&self, id: u16) -> bool {
        self.controllers[id].registers.is_running()
    }

    /// Looks for the host's mistakes that need no command to show. Called now and then.
    pub fn check_doorbells(&mut self, id: u16, host: &dyn Host) {
        self.while_running(id, host, |drive| drive.scan_doorbells(id, host));
    }

    /// Has the host ring for its next command, then looks once more for one that came meanwhile.
    pub fn prepare_to_sleep(
        &mut self,
        id: u16,
        host: &dyn Host,
        workspace: &mut Workspace,
    ) -> Rest {
        let rest = self.while_running(id, host, |drive| {
            drive.scan_doorbells(id, host)?;
            let Live { queues, shadow, .. } = &mut drive.controllers[id].live;
            for sq in queues.sqs() {
                sq.doorbell.ask_for_ring(host, *shadow, sq.tail())?;
            }
            // A head matters only to a full queue, and each ring costs a guest an exit.
            for cq in queues.cqs().filter(|cq| cq.is_starved() || !cq.doorbell.follows_shadow()) {
                cq.doorbell.ask_for_ring(host, *shadow, cq.head())?;
            }
            // Pairs with the host's barrier between its shadow store and its event index load.
            fence(Ordering::SeqCst);
            if drive.round(id, host, workspace)? {
                return Ok(Rest::NotYet);
            }
            let (live, subsystem) = (&drive.controllers[id].live, &drive.subsystem);
            let deadlines =
                [live.interrupts.deadline(), live.lba_alert_due, subsystem.background.deadline()];
            let soonest = deadlines.into_iter().flatten().min();
            Ok(soonest.map_or(Rest::UntilRung, |time| Rest::Until(subsystem.clock.instant(time))))
        });
        rest.unwrap_or(Rest::UntilRung)
    }

    #[inline]
    fn while_running<T>(
        &mut self,
        id: u16,
        host: &dyn Host,
        work: impl FnOnce(&mut Self) -> Result<T, Unreachable>,
    ) -> Option<T> {
        if !self.is_running(id) {
            return None;
        }
        work(self).map_err(|unreachable| self.fail(id, host, unreachable)).ok()
    }

    fn scan_doorbells(&mut self, id: u16, host: &dyn Host) -> Result<(), Unreachable> {
        let (controller, health) = (&mut self.controllers[id], &mut self.subsystem.health);
        controller.scan_unused_doorbells(host, health);
        controller.check_heads(host, health)
    }

    fn round(
        &mut self,
        id: u16,
        host: &dyn Host,
        workspace: &mut Workspace,
    ) -> Result<bool, Unreachable> {
        if self.controllers[id].live.queues.heads_moved {
            self.controllers[id].check_heads(host, &mut self.subsystem.health)?;
        }
        // That may leave another controller an event to post.
        let mut worked = self.end_waits(id);
        let shifted =
            workspace.crew.as_mut().map_or(Ok(false), |crew| self.try_shift(id, host, crew))?;
        worked |= shifted;
        // An admin command may add or remove queues, so the order is consulted afresh.
        let mut turn = 0;
        while let Some(sqid) = self.controllers[id].live.queues.sq_in_turn(turn) {
            if !shifted || sqid == 0 || workspace.crew.iter().any(|crew| crew.declined(sqid)) {
                worked |= self.run_burst(host, workspace, QueueId { controller: id, sqid })?;
            }
            let controller = &mut self.controllers[id];
            worked |= controller.live.post(host, sqid)?;
            if controller.live.queues.take_breakage_of(sqid) {
                controller.raise_error(&mut self.subsystem.health, Event::INVALID_DOORBELL_VALUE);
                worked = true;
            }
            turn += 1;
        }
        let Live { interrupts, features, .. } = &mut self.controllers[id].live;
        interrupts.signal(host, features, &self.subsystem.clock);
        Ok(worked)
    }

    fn run_burst(
        &mut self,
        host: &dyn Host,
        workspace: &mut Workspace,
        queue: QueueId,
    ) -> Result<bool, Unreachable> {
        let live = &mut self.controllers[queue.controller].live;
        let Live { queues, shadow, features, in_flight, used, .. } = live;
        let Some((sq, cq)) = queues.pair(queue.sqid) else { return Ok(false) };
        let waiting = sq.waiting(host, *shadow)? as usize;
        if waiting == 0 {
            return Ok(false);
        }
        let wanted = waiting.min(features.burst());
        let count = cq.admit(host, *shadow, in_flight.slots_held(cq.id), wanted)?;
        let commands = &mut workspace.commands[..count];
        sq.peek(host, commands)?;
        sq.advance(count);
        if !std::mem::replace(used, true) && commands.first() == Some(&Command::default()) {
            host.report(Trouble::BlankCommand);
        }
        let mut first = sq.fused.take();
        let moving = if self.config.move_data && count > 1 { &commands[..] } else { &[] };
        self.subsystem.namespaces.look_up_pages(moving);
        let mut unfetched = moving.iter();
        for command in unfetched.by_ref().take(LEAD) {
            self.subsystem.namespaces.prefetch(command);
        }
        for command in &*commands {
            if let Some(later) = unfetched.next() {
                self.subsystem.namespaces.prefetch(later);
            }
            let fetched = Fetched { host, scratch: &mut workspace.scratch, queue, command };
            if first.is_some() || command.flags.fuse() != 0 {
                self.execute_fused(fetched, &mut first);
            } else {
                self.execute(fetched);
            }
        }
        // One doorbell write must cover both halves, so with nothing waiting there is no second.
        match self.controllers[queue.controller].live.queues.pair(queue.sqid) {
            Some((sq, _)) if count < waiting => sq.fused = first,
            _ => self.abandon_fused(queue, &mut first),
        }
        Ok(count > 0)
    }
}
