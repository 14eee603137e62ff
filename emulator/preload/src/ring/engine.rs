//! Runs a ring's entries for the drive, in the order that their links ask.

use std::collections::{BTreeSet, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, Result};
use slab::Slab;

use super::Ring;
use super::abi::{Handle, flag};
use super::entry::{Limit, Work};
use super::gate::Token;
use super::mailbox::Mailbox;
use super::pump::Pump;
use crate::link::Link;
use crate::position::Claim;
use crate::task::{Outcome, Sent, Task};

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

struct Flight {
    task: Task,
    claim: Option<Claim<OwnedFd>>,
    deadline: Option<Instant>,
    sequel: Sequel,
}

pub struct Engine {
    /// None once the emulator has gone.
    link: Option<Link>,
    pub mailbox: Mailbox,
    pub pump: Pump,
    /// The program has used `IOSQE_IO_DRAIN`, so the kernel has to know of every entry.
    pub drains: bool,
    flights: Slab<Flight>,
    unsent: VecDeque<usize>,
    deadlines: BTreeSet<(Instant, usize)>,
}

impl Engine {
    pub fn start(ring: &Arc<Ring>, handle: Handle) -> Result<Self> {
        let link = match Link::connect() {
            Err(Errno::NODEV | Errno::PROTO) => None,
            link => Some(link?),
        };
        let mut pump = Pump::new(link.as_ref())?;
        let mailbox = Mailbox::new(handle, &pump.events)?;
        pump.start(ring)?;
        let (flights, unsent, deadlines) = Default::default();
        Ok(Self { link, mailbox, pump, drains: false, flights, unsent, deadlines })
    }

    /// Commands that the emulator has are still carried out.
    pub fn stop(mut self, handle: Handle) {
        self.mailbox.unveil(handle);
        self.pump.stop();
    }

    /// None once the emulator has gone.
    pub fn epoch(&self) -> Option<u32> {
        self.link.as_ref().map(Link::epoch)
    }

    pub fn is_busy(&self) -> bool {
        !self.flights.is_empty()
    }

    /// Whether the real liburing can be left to wait and to peek.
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
        self.drains = true;
        while self.flights.iter().any(|(_, it)| matches!(it.sequel, Sequel::Chain { .. })) {
            self.fall_asleep();
            if self.progress() == 0
                && let Some(link) = &self.link
            {
                let (socket, tick) = (link.socket(), Timespec { tv_sec: 0, tv_nsec: 1_000_000 });
                let _ =
                    rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&tick));
                self.hear();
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
                Work::Task(task, _) if self.link.is_none() => Err(task.lost()).into(),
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

    fn launch(&mut self, task: Task, claim: Option<Claim<OwnedFd>>, sequel: Sequel) {
        let deadline = match &sequel {
            Sequel::Chain { timeout, .. } => timeout.map(|timeout| timeout.limit.deadline()),
            Sequel::Gate(_) => None,
        };
        let key = self.flights.insert(Flight { task, claim, deadline, sequel });
        self.unsent.push_back(key);
        if let Some(deadline) = deadline {
            self.deadlines.insert((deadline, key));
            self.pump.wake_by(deadline);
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

    fn land(&mut self, key: usize, outcome: Outcome) {
        let Flight { claim, deadline, sequel, .. } = self.flights.remove(key);
        if let Some(deadline) = deadline {
            self.deadlines.remove(&(deadline, key));
        }
        claim.into_iter().for_each(|claim| claim.settle(outcome));
        if let Some((work, sequel)) = self.conclude(sequel, outcome) {
            self.begin(work, sequel);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    /// A command that the drive has cannot be cancelled, and Linux says so with ENOENT.
    fn expire(&mut self) {
        while let Some((deadline, key)) = self.deadlines.first().copied()
            && deadline <= Instant::now()
        {
            self.deadlines.pop_first();
            if let Sequel::Chain { timeout, .. } = &mut self.flights[key].sequel {
                let timeout = timeout.take();
                self.report_timeout(timeout, Errno::NOENT);
            }
        }
    }

    fn show(&mut self) {
        self.mailbox.show(|token| {
            let mut flights = self.flights.iter_mut().map(|(_, flight)| flight);
            let is_it = |it: &&mut Flight| matches!(it.sequel, Sequel::Gate(own) if own == token);
            if let Some(flight) = flights.find(is_it) {
                let cancelled = Err(Errno::CANCELED).into();
                flight.claim.take().into_iter().for_each(|claim| claim.settle(cancelled));
                flight.task.abandon();
            }
        });
    }

    fn take_replies(&mut self) -> usize {
        let mut count = 0;
        while let Some(link) = &mut self.link
            && let Some(reply) = link.next_reply()
        {
            let key = reply.tag as usize;
            match self.flights[key].task.absorb(link, reply) {
                Some(outcome) => self.land(key, outcome),
                None => self.unsent.push_front(key),
            }
            count += 1;
        }
        count
    }

    fn send(&mut self) {
        while let Some(link) = &mut self.link
            && let Some(key) = self.unsent.pop_front()
        {
            match self.flights[key].task.send(link, u32::try_from(key).unwrap_or(u32::MAX)) {
                Sent::Yes => {}
                Sent::Never(outcome) => self.land(key, outcome),
                Sent::NotYet => {
                    self.unsent.push_front(key);
                    break;
                }
            }
        }
        self.link.iter_mut().for_each(Link::publish);
    }

    /// Does all that can be done now, and returns how many replies there were.
    pub fn progress(&mut self) -> usize {
        self.show();
        self.send();
        let count = self.take_replies();
        self.expire();
        while let Some((token, work)) = self.mailbox.gates.reached() {
            self.begin(work, Sequel::Gate(token));
        }
        self.send();
        self.mailbox.send();
        self.show();
        count
    }

    /// Has the pump woken by the next reply.
    pub fn fall_asleep(&self) {
        self.link.iter().for_each(Link::fall_asleep);
    }

    /// Takes the emulator's calls. If it has gone, fails all that it had.
    pub fn hear(&mut self) {
        if self.link.as_ref().is_some_and(|link| !nvmelab_link::drain(link.socket())) {
            self.take_replies();
            self.link.take().into_iter().for_each(|link| self.pump.forget(&link));
            self.unsent.clear();
            for key in self.flights.iter().map(|(key, _)| key).collect::<Vec<_>>() {
                self.land(key, Err(self.flights[key].task.lost()).into());
            }
        }
    }
}
