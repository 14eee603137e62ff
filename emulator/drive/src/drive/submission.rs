//! What a transport calls in each turn: it submits the commands that it has fetched, lets those in
//! flight advance, and takes their completions.

use std::time::Instant;

use nvmelab_media::finish_copies;
use nvmelab_spec::Command;

use super::Drive;
use super::pipeline::Fetched;
use crate::queues::QueueId;
use crate::transport::Transport;

impl Drive {
    /// Whether a controller is enabled and taking commands.
    #[inline]
    pub fn is_running(&self, id: u16) -> bool {
        self.controllers[id].properties.is_running()
    }

    /// How many slots of a completion queue are kept for commands in flight.
    #[inline]
    pub fn slots_held(&self, id: u16, cqid: u16) -> usize {
        self.controllers[id].live.in_flight.slots_held(cqid)
    }

    /// Runs a burst of commands from one queue of a running controller. `more` says whether the host
    /// has submitted further ones. A command may stop or reset the controller.
    #[inline]
    pub fn submit(
        &mut self,
        queue: QueueId,
        commands: &[Command],
        more: bool,
        transport: &mut impl Transport,
    ) {
        let fetched = self.burst_starts();
        self.run_burst(queue, commands, more, transport);
        if let Some(fetched) = fetched {
            self.time_burst(queue, commands, fetched);
        }
        self.deliver(queue.controller, transport);
    }

    /// Ends the waits that are over for a running controller. Returns whether it has done any work,
    /// apart from completing commands.
    #[inline]
    pub fn advance(&mut self, id: u16, transport: &mut impl Transport) -> bool {
        let worked = self.end_waits(id, transport);
        if self.stopwatch.is_some() {
            self.time_waits(id);
        }
        self.deliver(id, transport);
        worked
    }

    /// When the next delayed completion is due. [`Self::advance`] gives it at its first call after that.
    #[inline]
    pub fn next_completion(&self, id: u16) -> Option<Instant> {
        let due = self.controllers[id].live.in_flight.next_due().filter(|_| self.is_running(id));
        due.map(|due| self.subsystem.clock.instant(due))
    }

    /// When [`Self::advance`] next has something else to do, even if the host does nothing.
    pub fn deadline(&self, id: u16) -> Option<Instant> {
        let live = &self.controllers[id].live;
        let keep_alive = live.keep_alive_due.filter(|_| self.is_running(id));
        let times = [live.lba_alert_due, keep_alive, self.subsystem.background.deadline()];
        times.into_iter().flatten().min().map(|time| self.subsystem.clock.instant(time))
    }

    #[inline]
    fn deliver(&mut self, id: u16, transport: &mut impl Transport) {
        finish_copies();
        let completions = &mut self.controllers[id].live.completions;
        completions.iter().for_each(|answer| transport.complete(*answer));
        completions.clear();
    }

    fn run_burst(
        &mut self,
        queue: QueueId,
        commands: &[Command],
        more: bool,
        transport: &mut dyn Transport,
    ) {
        let halves = &mut self.controllers[queue.controller].live.first_halves;
        let mut first = if halves.is_empty() { None } else { halves.remove(&queue.sqid) };
        let moving = if self.config.move_data && self.config.keep_data { commands } else { &[] };
        self.lookahead.start(&mut self.subsystem.namespaces, moving);
        self.subsystem.prefetch_flash(commands);
        for (number, command) in commands.iter().enumerate() {
            self.lookahead.advance(number);
            if first.is_some() || command.flags.fuse() != 0 {
                self.execute_fused(Fetched { transport, queue, command }, &mut first);
            } else {
                self.execute(Fetched { transport, queue, command });
            }
        }
        // One doorbell write must cover both halves, so with nothing waiting there is no second.
        match first {
            None => {}
            Some(first) if more && self.is_running(queue.controller) => {
                self.controllers[queue.controller].live.first_halves.insert(queue.sqid, first);
            }
            Some(_) => self.abandon_fused(queue, &mut first),
        }
    }
}
