//! Runs a ring's entries for the drive, in the order that their links ask.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use libc::c_int;
use rustix::io::{Errno, Result};

use super::Ring;
use super::abi::flag;
use super::entry::{Limit, Work};
use super::handle::Handle;
use super::mailbox::{Mailbox, SharedVeil};
use super::queues::Queues;
use crate::closing::Private;
use crate::pipeline::Pipeline;
use crate::position::Claim;
use crate::pump::Nap;
use crate::task::{Outcome, Task};
use crate::token::Token;

/// An entry of a chain that is the library's alone.
pub struct Step {
    pub user_data: u64,
    pub flags: u8,
    pub work: Work,
    pub timeout: Option<Timeout>,
}

#[derive(Clone, Copy)]
pub struct Timeout {
    pub user_data: u64,
    pub flags: u8,
    pub limit: Limit,
}

/// What follows when a piece of work is done.
enum Sequel {
    Chain { user_data: u64, flags: u8, timeout: Option<Timeout>, rest: VecDeque<Step> },
    Gate(Token),
}

pub struct Flight {
    claim: Option<Claim<Private>>,
    deadline: Option<Instant>,
    sequel: Sequel,
}

pub struct Engine {
    pub pipeline: Pipeline<Flight>,
    pub mailbox: Mailbox,
    deadlines: BTreeSet<(Instant, usize)>,
}

impl Engine {
    pub fn start(
        ring: &Arc<Ring>,
        fd: c_int,
        queues: Queues,
        veil: Option<SharedVeil>,
    ) -> Result<Self> {
        let (mut pipeline, ring) = (Pipeline::connect()?, Arc::clone(ring));
        let mailbox = Mailbox::new(fd, queues, veil, &pipeline.pump.events)?;
        pipeline.pump.start(move || ring.lock().engine.as_mut().map(Self::turn))?;
        Ok(Self { pipeline, mailbox, deadlines: BTreeSet::new() })
    }

    /// Commands that the emulator has are still carried out.
    pub fn stop(mut self, handle: Option<Handle>) {
        handle.into_iter().for_each(|handle| self.mailbox.unveil(handle));
        self.pipeline.pump.stop();
    }

    fn turn(&mut self) -> Nap {
        let is_ticking = self.pipeline.begin_turn();
        if !is_ticking {
            self.progress();
        }
        self.pipeline.pump.plan(is_ticking, self.deadlines.first().map(|(deadline, _)| *deadline))
    }

    /// None once the emulator has gone.
    pub fn epoch(&self) -> Option<u32> {
        self.pipeline.epoch()
    }

    pub fn is_busy(&self) -> bool {
        self.pipeline.is_busy()
    }

    /// The token under which the kernel knows an entry of its own, if it does.
    pub fn watch_for(&self, user_data: u64) -> Option<Token> {
        self.mailbox.gates.watch_for(user_data)
    }

    /// Whether the kernel can be left to wait, and the program to peek.
    pub fn is_idle(&self) -> bool {
        !self.is_busy() && !self.mailbox.is_veiled()
    }

    /// Becomes idle, if nothing is under way.
    pub fn retire(&mut self, handle: Handle) -> bool {
        if !self.is_busy() && !self.mailbox.awaits_any() {
            self.mailbox.unveil(handle);
        }
        self.is_idle()
    }

    /// Waits for the entries that the kernel knows nothing of.
    pub fn drain(&mut self) {
        let is_unknown = |flight: &Flight| matches!(flight.sequel, Sequel::Chain { .. });
        while self.pipeline.flights.iter().any(|(_, (_, flight))| is_unknown(flight)) {
            self.pipeline.fall_asleep();
            if self.progress() == 0 {
                self.pipeline.doze();
            }
        }
    }

    pub fn run(&mut self, step: Step, rest: VecDeque<Step>) {
        let Step { user_data, flags, work, timeout } = step;
        self.begin(work, Sequel::Chain { user_data, flags, timeout, rest });
    }

    fn begin(&mut self, mut work: Work, mut sequel: Sequel) {
        loop {
            let outcome = match work {
                Work::Call(call) => call().into(),
                Work::Transfer(transfer) => transfer(),
                Work::Task(mut task, here) => {
                    match here.map(|fd| Claim::make(fd, &mut task)).transpose() {
                        Ok(claim) => return self.launch(task, claim, sequel),
                        Err(errno) => Err(errno).into(),
                    }
                }
            };
            let Some(next) = self.conclude(sequel, outcome) else { return };
            (work, sequel) = next;
        }
    }

    fn launch(&mut self, task: Task, claim: Option<Claim<Private>>, sequel: Sequel) {
        let deadline = match &sequel {
            Sequel::Chain { timeout, .. } => timeout.map(|timeout| timeout.limit.deadline()),
            Sequel::Gate(_) => None,
        };
        let key = self.pipeline.push(task, Flight { claim, deadline, sequel });
        if let Some(deadline) = deadline {
            self.deadlines.insert((deadline, key));
            self.pipeline.pump.wake_by(deadline);
        }
    }

    /// Reports an outcome, and returns the work that was waiting for it.
    fn conclude(&mut self, sequel: Sequel, outcome: Outcome) -> Option<(Work, Sequel)> {
        let (user_data, flags, timeout, mut rest) = match sequel {
            Sequel::Chain { user_data, flags, timeout, rest } => (user_data, flags, timeout, rest),
            Sequel::Gate(token) => {
                self.mailbox.gates.finish(token, outcome);
                return None;
            }
        };
        let is_quiet = flags & flag::SKIP_SUCCESS != 0;
        if outcome.breaks_chain || !is_quiet {
            self.mailbox.post(user_data, outcome);
        }
        self.report_timeout(timeout, Errno::CANCELED);
        if !outcome.breaks_chain || flags & flag::HARDLINK != 0 {
            let Step { user_data, flags, work, timeout } = rest.pop_front()?;
            return Some((work, Sequel::Chain { user_data, flags, timeout, rest }));
        }
        for step in rest.into_iter().filter(|_| !is_quiet) {
            self.mailbox.post(step.user_data, Err(Errno::CANCELED).into());
            self.report_timeout(step.timeout, Errno::CANCELED);
        }
        None
    }

    fn report_timeout(&mut self, timeout: Option<Timeout>, errno: Errno) {
        if let Some(timeout) = timeout.filter(|timeout| timeout.flags & flag::SKIP_SUCCESS == 0) {
            self.mailbox.post(timeout.user_data, Err(errno).into());
        }
    }

    fn land(&mut self, key: usize, Flight { claim, deadline, sequel }: Flight, outcome: Outcome) {
        if let Some(deadline) = deadline {
            self.deadlines.remove(&(deadline, key));
        }
        claim.into_iter().for_each(|claim| claim.settle(outcome));
        if let Some((work, sequel)) = self.conclude(sequel, outcome) {
            self.begin(work, sequel);
        }
    }

    /// A command that the drive has cannot be cancelled, and Linux says so with ENOENT.
    fn expire(&mut self) {
        while let Some((deadline, key)) = self.deadlines.first().copied()
            && deadline <= Instant::now()
        {
            self.deadlines.pop_first();
            if let Sequel::Chain { timeout, .. } = &mut self.pipeline.flights[key].1.sequel {
                let timeout = timeout.take();
                self.report_timeout(timeout, Errno::NOENT);
            }
        }
    }

    fn show(&mut self) {
        self.mailbox.show(|token| {
            for (_, (task, flight)) in &mut self.pipeline.flights {
                if matches!(flight.sequel, Sequel::Gate(own) if own == token) {
                    let cancelled = Err(Errno::CANCELED).into();
                    flight.claim.take().into_iter().for_each(|claim| claim.settle(cancelled));
                    task.abandon();
                }
            }
        });
    }

    /// Gives the emulator the tasks that are new, and takes no replies.
    pub fn send(&mut self) {
        if self.pipeline.send() {
            self.progress();
        }
    }

    /// Does all that can be done now, and returns how many tasks have ended.
    pub fn progress(&mut self) -> usize {
        let mut count = 0;
        self.show();
        self.pipeline.send();
        loop {
            while let Some((key, flight, outcome)) = self.pipeline.next_ended() {
                self.land(key, flight, outcome);
                count += 1;
            }
            self.expire();
            while let Some((token, work)) = self.mailbox.gates.reached() {
                self.begin(work, Sequel::Gate(token));
            }
            if !self.pipeline.send() {
                break;
            }
        }
        self.deliver();
        count
    }

    fn deliver(&mut self) {
        self.mailbox.send();
        self.show();
        self.mailbox.queues.ask_for_calls(self.is_busy());
    }

    /// Returns whether the program can see the `wanted` completions, if it has asked for any.
    /// Replies are then left to gather, so that one system call delivers many.
    pub fn follow_submission(&mut self, wanted: Option<u32>) -> bool {
        self.deliver();
        let is_satisfied = wanted.is_some_and(|wanted| self.mailbox.ready() >= wanted);
        if is_satisfied {
            self.pipeline.pump.is_relieved |= self.is_busy();
        } else if wanted.is_none() {
            self.progress();
        }
        is_satisfied
    }
}
