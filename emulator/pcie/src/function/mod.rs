//! One controller as a PCIe function. In each turn it fetches a burst from each queue, has the drive
//! run it, and interrupts once.

mod arbitration;
mod memory;
mod registers;
mod signalling;
mod spaces;

use std::io;
use std::sync::atomic::{Ordering, fence};

use nvmelab_config::ControllerConfig;
use nvmelab_drive::{BURST, Drive, QueueCount, QueueCounters, QueueId, Reset, Rest, VectorCount};
use nvmelab_spec::admin::Event;
use nvmelab_spec::{Command, PAGE_SIZE};

use self::registers::AdminQueues;
pub use self::spaces::Space;
use crate::cmb::{Cmb, Overlay};
use crate::config_space::{ConfigSpace, Mechanism};
use crate::doorbell;
use crate::host::{Host, Trouble, Unreachable};
use crate::msix::MsixTable;
use crate::transfer::Scratch;
use crate::transport::Live;
use crate::workers::Workers;

const COMPLETIONS_IN_A_LINE: usize = 4;

/// Working memory that is reused for every command, of any function.
#[derive(Default)]
pub struct Workspace {
    commands: [Command; BURST],
    scratch: Scratch,
    workers: Option<Workers>,
}

impl Workspace {
    /// Starts the further threads that `controller.threads` asks for. Each first calls `on_start`.
    pub fn new(drive: &Drive, mapped_doorbells: bool, on_start: fn()) -> io::Result<Self> {
        let workers =
            (drive.config().threads > 1).then(|| Workers::new(drive, mapped_doorbells, on_start));
        Ok(Self { workers: workers.transpose()?, ..Default::default() })
    }
}

pub struct Function {
    /// The controller's CNTLID.
    id: u16,
    config: ConfigSpace,
    msix: MsixTable,
    /// What INTMS and INTMC have made of the mask.
    interrupt_mask: u32,
    cmb: Cmb,
    admin: AdminQueues,
    live: Live,
}

impl Function {
    pub fn new(id: u16, config: &ControllerConfig) -> Self {
        Self {
            id,
            config: ConfigSpace::new(config),
            msix: MsixTable::new(config.msix_vectors()),
            interrupt_mask: 0,
            cmb: Cmb::new(config),
            admin: AdminQueues::default(),
            live: Live::new(0, PAGE_SIZE),
        }
    }

    /// Forgets the queues if the controller has been reset, which another's host or a power cut can do.
    #[inline]
    fn follow_reset(&mut self, drive: &mut Drive) {
        if let Some(kind) = drive.take_reset(self.id) {
            self.reset(drive.config(), kind);
        }
    }

    #[cold]
    fn reset(&mut self, config: &ControllerConfig, kind: Reset) {
        (self.live, self.interrupt_mask) = (Live::new(0, PAGE_SIZE), 0);
        self.cmb.is_lost |= kind != Reset::Controller;
        if [Reset::Subsystem, Reset::Power].contains(&kind) {
            self.cmb.reset_control();
        }
        match kind {
            Reset::Controller => {}
            // There is no link to take down, so a host would not know to configure the function again.
            Reset::Subsystem => self.admin = AdminQueues::default(),
            Reset::Function | Reset::Power => {
                *self = Self { cmb: self.cmb, ..Self::new(self.id, config) }
            }
        }
    }

    /// A Conventional Reset, or a host that has left. No address that it gave the function stays.
    pub fn reset_link(&mut self, drive: &mut Drive) {
        drive.reset(self.id, Reset::Function);
        self.cmb = Cmb::new(drive.config());
    }

    /// Whether all its work waits, because Bus Master Enable is clear or the function is in D3.
    #[inline]
    pub fn is_paused(&self) -> bool {
        !self.config.masters()
    }

    /// Gives each submission queue one turn, and returns whether there was anything to do.
    pub fn poll(&mut self, drive: &mut Drive, host: &dyn Host, workspace: &mut Workspace) -> bool {
        let worked =
            self.while_running(drive, host, |this, drive, host| this.round(drive, host, workspace));
        self.follow_erasure(drive, host);
        worked.unwrap_or(false)
    }

    /// Whether commands can arrive through shadow doorbells, with no register write.
    pub fn watches_shadow(&self) -> bool {
        self.live.shadow.is_some()
    }

    /// Looks for the host's mistakes that need no command to show. The owner calls it now and then.
    pub fn check_doorbells(&mut self, drive: &mut Drive, host: &dyn Host) {
        self.while_running(drive, host, Self::scan_doorbells);
    }

    /// Has the host ring for its next command, then looks once more for one that came meanwhile.
    pub fn prepare_to_sleep(
        &mut self,
        drive: &mut Drive,
        host: &dyn Host,
        workspace: &mut Workspace,
    ) -> Rest {
        let rest = self.while_running(drive, host, |this, drive, host| {
            this.scan_doorbells(drive, host)?;
            let Live { queues, shadow, .. } = &mut this.live;
            for sq in queues.sqs() {
                sq.doorbell.ask_for_ring(host, *shadow, sq.tail())?;
            }
            // A head matters only to a full queue, and each ring costs a guest an exit.
            for cq in queues.cqs().filter(|cq| cq.is_starved() || !cq.doorbell.follows_shadow()) {
                cq.doorbell.ask_for_ring(host, *shadow, cq.head())?;
            }
            // This pairs with the host's barrier between its shadow store and its event index load.
            fence(Ordering::SeqCst);
            if this.round(drive, host, workspace)? {
                return Ok(Rest::NotYet);
            }
            let deadlines = [this.live.interrupts.deadline(), this.live.pin.deadline];
            let interrupt =
                deadlines.into_iter().flatten().min().map(|time| drive.clock().instant(time));
            Ok(Rest::from(interrupt).min(drive.deadline(this.id).into()))
        });
        rest.unwrap_or(Rest::UntilCalled)
    }

    /// Adds what its queues and vectors have done.
    pub fn count(&mut self, drive: &mut Drive, counters: &mut QueueCounters) {
        self.follow_reset(drive);
        let (controller, Live { queues, interrupts, .. }) = (self.id, &self.live);
        counters.queues.extend(queues.pairs().map(|(sq, cq)| QueueCount {
            controller,
            sqid: sq.id,
            cqid: cq.id,
            vector: cq.vector,
            commands: sq.fetched,
            in_parallel: sq.in_parallel,
        }));
        let raised = (0..).zip(&interrupts.raised).filter(|(_, count)| **count > 0);
        counters.interrupts.extend(raised.map(|(vector, &count)| VectorCount {
            controller,
            vector,
            count,
        }));
    }

    /// A controller runs only after a register write, which has followed any reset before it. The host
    /// that `work` gets has the Controller Memory Buffer at its address.
    #[inline]
    fn while_running<T>(
        &mut self,
        drive: &mut Drive,
        host: &dyn Host,
        work: impl FnOnce(&mut Self, &mut Drive, &dyn Host) -> Result<T, Unreachable>,
    ) -> Option<T> {
        if !drive.is_running(self.id) || self.is_paused() {
            return None;
        }
        // No completion can tell the host what has gone wrong, so the controller stops (Base §9.5).
        let fail = |drive: &mut Drive, id, Unreachable(address)| {
            drive.fail_fatally(id);
            host.report(Trouble::QueueUnreachable(address));
        };
        let overlay = self.cmb.window().map(|window| Overlay::new(host, window));
        let host = overlay.as_ref().map_or(host, |overlay| overlay);
        work(self, drive, host).map_err(|unreachable| fail(drive, self.id, unreachable)).ok()
    }

    fn scan_doorbells(&mut self, drive: &mut Drive, host: &dyn Host) -> Result<(), Unreachable> {
        for _ in 0..doorbell::clear_unused(host, |slot| self.live.queues.has_doorbell(slot)) {
            drive.raise_error(self.id, Event::INVALID_DOORBELL_REGISTER);
        }
        self.check_heads(drive, host)
    }

    /// Reads every head doorbell, and reports a value that cannot be right.
    fn check_heads(&mut self, drive: &mut Drive, host: &dyn Host) -> Result<(), Unreachable> {
        if self.live.queues.check_heads(host, self.live.shadow)? {
            drive.raise_error(self.id, Event::INVALID_DOORBELL_VALUE);
        }
        Ok(())
    }

    /// Under round robin, each submission queue in turn gives one burst.
    fn round(
        &mut self,
        drive: &mut Drive,
        host: &dyn Host,
        workspace: &mut Workspace,
    ) -> Result<bool, Unreachable> {
        let id = self.id;
        if self.live.queues.heads_moved {
            self.check_heads(drive, host)?;
        }
        if self.live.mechanism == Mechanism::Pin {
            self.follow_pin(drive, host)?;
        }
        let mut worked = drive.advance(id, &mut self.live.transport(host, &mut workspace.scratch));
        let is_weighted = self.live.is_weighted;
        let in_parallel = match &mut workspace.workers {
            // Priorities order every command, so one thread serves all the queues.
            _ if is_weighted => {
                worked |= self.arbitrate(drive, host, workspace)?;
                false
            }
            Some(workers) if drive.is_running(id) => {
                workers.run(drive, id, &mut self.live, host)?
            }
            _ => false,
        };
        // An admin command may add or remove queues, so the order is consulted afresh.
        let mut turn = 0;
        while let Some(sqid) = self.live.queues.sq_in_turn(turn) {
            let is_left =
                !in_parallel || sqid == 0 || workspace.workers.iter().any(|it| it.declined(sqid));
            if is_left && !is_weighted {
                worked |= self.run_burst(drive, host, workspace, sqid, BURST)? > 0;
            }
            worked |= self.live.post(host, sqid)?;
            if self.live.queues.take_breakage_of(sqid) {
                drive.raise_error(id, Event::INVALID_DOORBELL_VALUE);
                worked = true;
            }
            turn += 1;
        }
        if std::mem::take(&mut self.live.queues.missed_turn) {
            self.live.queues.reorder();
        }
        // A fault rule may have cut the power.
        self.follow_reset(drive);
        self.live.interrupts.signal(host, drive.features(id), drive.clock());
        if self.live.mechanism == Mechanism::Pin {
            self.follow_pin(drive, host)?;
        }
        Ok(worked || in_parallel)
    }

    /// Starts at `most` so many of a queue's commands, and returns how many it has.
    #[inline(always)]
    fn run_burst(
        &mut self,
        drive: &mut Drive,
        host: &dyn Host,
        workspace: &mut Workspace,
        sqid: u16,
        most: usize,
    ) -> Result<usize, Unreachable> {
        let (id, Live { queues, shadow, used, .. }) = (self.id, &mut self.live);
        let Some((sq, cq)) = queues.pair(sqid) else { return Ok(0) };
        // The host writes a command before its doorbell, so the two can be fetched side by side.
        if sqid != 0 {
            sq.prefetch(host, 1);
        }
        let waiting = sq.waiting(host, *shadow)? as usize;
        if waiting == 0 || !drive.is_running(id) {
            return Ok(0);
        }
        let wanted = waiting.min(drive.features(id).burst()).min(most);
        let count = cq.admit(host, *shadow, drive.slots_held(id, cq.id), wanted)?;
        if count == 0 {
            queues.missed_turn = true;
            return Ok(0);
        }
        cq.count_turn(sq);
        let commands = &mut workspace.commands[..count];
        sq.peek(host, commands)?;
        sq.advance(count);
        if count < waiting {
            sq.prefetch(host, (waiting - count).min(BURST));
        }
        // The host is polling the first line, and would take that back.
        if count > COMPLETIONS_IN_A_LINE {
            cq.prefetch(host, count);
        }
        if !std::mem::replace(used, true) && commands.first() == Some(&Command::default()) {
            host.report(Trouble::BlankCommand);
        }
        let queue = QueueId { controller: id, sqid, cqid: cq.id };
        let transport = &mut self.live.transport(host, &mut workspace.scratch);
        drive.submit(queue, commands, count < waiting, transport);
        Ok(count)
    }
}
