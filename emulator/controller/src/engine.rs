//! The loop's body: fetch a burst from each queue in turn, run it, post it, interrupt once.

use std::io;
use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use nvmelab_config::ControllerConfig;
use nvmelab_spec::Command;
use nvmelab_spec::admin::Event;

use crate::controller::{Controller, Live};
use crate::host::{Host, Trouble, Unreachable};
use crate::nvm::prefetch::LEAD;
use crate::parallel::Crew;
use crate::transfer::Scratch;

/// The most commands taken from one queue before their completions are posted.
pub const BURST: usize = 32;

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

/// What a controller with no work asks of its owner, apart from [`Controller::next_completion`] and
/// [`Controller::sync_event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    /// Work turned up after all.
    NotYet,
    /// Nothing will happen before this time, unless the host writes a register.
    Until(Instant),
    /// Nothing will happen unless the host writes a register.
    UntilRung,
}

impl Controller {
    /// Gives each submission queue one turn, and returns whether there was anything to do.
    pub fn poll(&mut self, host: &dyn Host, workspace: &mut Workspace) -> bool {
        self.while_running(host, |controller| controller.round(host, workspace)).unwrap_or(false)
    }

    /// When the next delayed completion is due. [`Self::poll`] posts it at its first call after that.
    #[inline]
    pub fn next_completion(&self) -> Option<Instant> {
        self.live.delays.next_due().filter(|_| self.is_running()).map(|due| self.clock.instant(due))
    }

    /// Whether commands can arrive through shadow doorbells, with no register write.
    pub fn watches_shadow(&self) -> bool {
        self.live.shadow.is_some()
    }

    /// Whether the controller is enabled and taking commands.
    pub fn is_running(&self) -> bool {
        self.registers.is_running()
    }

    /// Looks for the host's mistakes that need no command to show. Called now and then.
    pub fn check_doorbells(&mut self, host: &dyn Host) {
        self.while_running(host, |controller| {
            controller.scan_unused_doorbells(host);
            controller.check_heads(host)
        });
    }

    /// Has the host ring for its next command, then looks once more for one that came meanwhile.
    pub fn prepare_to_sleep(&mut self, host: &dyn Host, workspace: &mut Workspace) -> Rest {
        let rest = self.while_running(host, |controller| {
            controller.scan_unused_doorbells(host);
            controller.check_heads(host)?;
            let Live { queues, shadow, .. } = &mut controller.live;
            for sq in queues.sqs() {
                sq.doorbell.ask_for_ring(host, *shadow, sq.tail())?;
            }
            // A head matters only to a full queue, and each ring costs a guest an exit.
            for cq in queues.cqs().filter(|cq| cq.is_starved() || !cq.doorbell.follows_shadow()) {
                cq.doorbell.ask_for_ring(host, *shadow, cq.head())?;
            }
            // Pairs with the host's barrier between its shadow store and its event index load.
            fence(Ordering::SeqCst);
            if controller.round(host, workspace)? {
                return Ok(Rest::NotYet);
            }
            let deadlines =
                [controller.live.interrupts.deadline(), controller.background_deadline()];
            Ok(deadlines.into_iter().flatten().min().map_or(Rest::UntilRung, Rest::Until))
        });
        rest.unwrap_or(Rest::UntilRung)
    }

    #[inline]
    fn while_running<T>(
        &mut self,
        host: &dyn Host,
        work: impl FnOnce(&mut Self) -> Result<T, Unreachable>,
    ) -> Option<T> {
        if !self.registers.is_running() {
            return None;
        }
        work(self).map_err(|unreachable| self.fail(host, unreachable)).ok()
    }

    fn check_heads(&mut self, host: &dyn Host) -> Result<(), Unreachable> {
        if self.live.queues.check_heads(host, self.live.shadow)? {
            self.raise_error(Event::INVALID_DOORBELL_VALUE);
        }
        Ok(())
    }

    fn round(&mut self, host: &dyn Host, workspace: &mut Workspace) -> Result<bool, Unreachable> {
        if self.live.queues.heads_moved {
            self.check_heads(host)?;
        }
        // That may leave the other controller an event to post.
        let mut worked =
            self.advance_background() | self.advance_programs() | self.release_synced();
        self.release_due();
        let shifted =
            workspace.crew.as_mut().map_or(Ok(false), |crew| self.try_shift(host, crew))?;
        worked |= shifted;
        // An admin command may add or remove queues, so the order is consulted afresh.
        let mut turn = 0;
        while let Some(sqid) = self.live.queues.sq_in_turn(turn) {
            if !shifted || sqid == 0 || workspace.crew.iter().any(|crew| crew.declined(sqid)) {
                worked |= self.run_burst(host, workspace, sqid)?;
            }
            worked |= self.post(host, sqid)?;
            if self.live.queues.take_breakage_of(sqid) {
                self.raise_error(Event::INVALID_DOORBELL_VALUE);
                worked = true;
            }
            turn += 1;
        }
        self.live.interrupts.signal(host, &self.live.features);
        Ok(worked)
    }

    fn run_burst(
        &mut self,
        host: &dyn Host,
        workspace: &mut Workspace,
        sqid: u16,
    ) -> Result<bool, Unreachable> {
        let Live { queues, shadow, features, used, .. } = &mut self.live;
        let Some((sq, cq)) = queues.pair(sqid) else { return Ok(false) };
        let waiting = sq.waiting(host, *shadow)? as usize;
        if waiting == 0 {
            return Ok(false);
        }
        let count = cq.admit(host, *shadow, waiting.min(features.burst()))?;
        let commands = &mut workspace.commands[..count];
        sq.peek(host, commands)?;
        sq.advance(count);
        if !std::mem::replace(used, true) && commands.first() == Some(&Command::default()) {
            host.report(Trouble::BlankCommand);
        }
        let mut first = sq.fused.take();
        let moving = if self.config.move_data && count > 1 { &commands[..] } else { &[] };
        self.look_up_pages(moving);
        let mut unfetched = moving.iter();
        unfetched.by_ref().take(LEAD).for_each(|command| self.prefetch(command));
        for command in &*commands {
            if let Some(later) = unfetched.next() {
                self.prefetch(later);
            }
            if first.is_some() || command.flags.fuse() != 0 {
                self.execute_fused(host, &mut workspace.scratch, sqid, &mut first, command);
            } else {
                self.execute(host, &mut workspace.scratch, sqid, command);
            }
        }
        // One doorbell write must cover both halves, so with nothing waiting there is no second.
        match self.live.queues.pair(sqid) {
            Some((sq, _)) if count < waiting => sq.fused = first,
            _ => self.abandon_fused(sqid, &mut first),
        }
        Ok(count > 0)
    }

    /// Shows the host what is pending for a submission queue's completion queue.
    #[inline]
    pub(crate) fn post(&mut self, host: &dyn Host, sqid: u16) -> Result<bool, Unreachable> {
        let Live { queues, shadow, interrupts, .. } = &mut self.live;
        let Some((_, cq)) = queues.pair(sqid) else { return Ok(false) };
        let posted = cq.post(host, *shadow)?;
        if let (Some(count @ 1..), Some(vector)) = (posted, cq.vector) {
            interrupts.note(vector, count, cq.id == 0);
        }
        Ok(posted.is_some())
    }
}
