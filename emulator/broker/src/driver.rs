//! Keeps controller 0 enabled, with one I/O queue, and sees each job to its end. Timeouts and
//! resets follow Linux's.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use nvmelab_controller::{Drive, Reset};
use nvmelab_host::{Bell, PATIENCE, QueuePair};
use nvmelab_link::Reply;
use nvmelab_spec::Command;
use nvmelab_spec::admin::Opcode;
use nvmelab_spec::feature::{FeatureId, HostBehavior};
use nvmelab_spec::registers::{Cc, Csts, Register};
use rustix::io::Errno;
use zerocopy::IntoBytes;

use crate::bus::{Bus, ENTRIES};
use crate::job::{Buffer, Job, Kind, Next, Queue};
use crate::link::Link;
use crate::{CONTROLLER, Checked, Refusal, require};

const IO_QUEUE: u16 = 1;
const DOORBELL_STRIDE: usize = 4;
/// As in Linux. The rest of the admin queue is for Aborts.
const ADMIN_DEPTH: usize = 32;
const READY_POLL: Duration = Duration::from_millis(1);
/// How long requests fail, after the controller would not start, before one tries it again.
const RETRY: Duration = Duration::from_secs(1);

enum State {
    Off,
    /// With the commands that are still to be sent, and the time by which it has to be ready.
    Starting(VecDeque<Job>, Instant),
    Live,
    Dead(Instant),
}

pub struct Driver {
    pub bus: Bus,
    state: State,
    /// These three are by [`Queue`].
    queues: [QueuePair; 2],
    depths: [usize; 2],
    jobs: [usize; 2],
    io_entries: u16,
    use_sgl: bool,
    /// Jobs that the controller does not have yet.
    unsent: VecDeque<usize>,
    /// No job's deadline is earlier.
    soonest: Option<Instant>,
    /// The requests that wait for a reset to end.
    resetting: Vec<(Rc<Link>, u32)>,
}

fn queues(bus: &Bus, io_entries: u16) -> [QueuePair; 2] {
    [(0, ENTRIES), (IO_QUEUE, io_entries)].map(|(id, entries)| {
        let bell = Bell::Mapped(bus.doorbells.clone());
        QueuePair::over(bus.fresh_queues(id), id, entries, bell, DOORBELL_STRIDE)
    })
}

/// None if the power is off.
fn status(drive: &Drive) -> Option<Csts> {
    let mut value = 0u32;
    drive.read_register(CONTROLLER, Register::Csts.0, value.as_mut_bytes());
    (value != u32::MAX).then_some(value.into())
}

fn set_feature(id: FeatureId, data: &[u8]) -> Job {
    let command =
        Command { opcode: Opcode::SetFeatures.0, cdw10: id.0.into(), ..Default::default() };
    let mut job = Job::new(Kind::Setup, Queue::Admin, command);
    if !data.is_empty()
        && let Ok(own) = Buffer::own(data.len())
    {
        own.slice().copy_from(data);
        job.buffers[0] = Buffer::Own(own);
    }
    job
}

impl Driver {
    pub fn new(drive: &Drive) -> nvmelab_host::Result<Self> {
        let config = drive.config();
        let bus = Bus::new(config.max_transfer.bytes())?;
        let io_entries = u16::try_from(config.queue_entries).unwrap_or(ENTRIES).min(ENTRIES);
        Ok(Self {
            queues: queues(&bus, io_entries),
            bus,
            state: State::Off,
            depths: [ADMIN_DEPTH, usize::from(io_entries) - 1],
            jobs: [0; 2],
            io_entries,
            use_sgl: config.sgl,
            unsent: VecDeque::new(),
            soonest: None,
            resetting: Vec::new(),
        })
    }

    /// Whether a queue takes another job now. `gone` is the error if the controller is.
    #[inline]
    pub fn admit(&mut self, drive: &mut Drive, queue: Queue, gone: Errno, now: Instant) -> Checked {
        match self.state {
            State::Live => {
                require(self.jobs[queue as usize] < self.depths[queue as usize], Refusal::NotYet)
            }
            State::Starting(..) => Err(Refusal::NotYet),
            State::Dead(since) if now >= since + RETRY => {
                self.restart(drive, now);
                Err(Refusal::NotYet)
            }
            State::Off | State::Dead(_) => Err(gone.into()),
        }
    }

    #[inline]
    pub fn start(&mut self, job: Job, now: Instant) {
        self.jobs[job.queue as usize] += 1;
        let number = self.bus.jobs.insert(job);
        self.submit(number, now);
    }

    #[inline]
    fn submit(&mut self, number: usize, now: Instant) {
        let job = &mut self.bus.jobs[number];
        let (queue, deadline) = (job.queue, now + job.patience);
        (job.deadline, job.aborted) = (Some(deadline), false);
        self.soonest = Some(self.soonest.map_or(deadline, |other| other.min(deadline)));
        let command = self.bus.command(number, self.use_sgl && queue == Queue::Io);
        // The queues are in memory of our own, so this cannot fail.
        let _ = self.queues[queue as usize].push(&command);
    }

    #[inline]
    pub fn ring(&mut self) {
        self.queues.iter_mut().for_each(|queue| drop(queue.ring()));
    }

    #[inline]
    fn follow(&mut self, number: usize, next: Next) {
        if next == Next::Submit {
            self.bus.jobs[number].deadline = None;
            self.unsent.push_back(number);
        } else {
            self.jobs[self.bus.jobs.remove(number).queue as usize] -= 1;
        }
    }

    /// Takes the completions, and sees to the controller. Returns whether there were any.
    pub fn tend(&mut self, drive: &mut Drive, now: Instant) -> bool {
        let (mut worked, mut refused) = (false, false);
        for queue in [Queue::Admin, Queue::Io] {
            while let Ok(Some(completion)) = self.queues[queue as usize].pop() {
                worked = true;
                let number = usize::from(completion.cid);
                let job = self.bus.jobs.get_mut(number);
                if let Some(job) = job.filter(|job| job.queue == queue && job.deadline.is_some()) {
                    refused |= matches!(job.kind, Kind::Setup) && completion.status.code() != 0;
                    let next = job.complete(completion);
                    self.follow(number, next);
                }
            }
        }
        match self.state {
            State::Live if drive.is_running(CONTROLLER) => {}
            State::Dead(_) if status(drive).is_some() => {}
            State::Starting(..) => worked |= self.continue_start(drive, refused, now),
            _ => self.restart(drive, now),
        }
        if self.soonest.is_some_and(|soonest| soonest <= now) {
            self.expire(drive, now);
        }
        while matches!(self.state, State::Live)
            && let Some(number) = self.unsent.pop_front()
        {
            self.submit(number, now);
            worked = true;
        }
        worked
    }

    /// When [`Self::tend`] has something to do, even if nothing happens.
    pub fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::Starting(..) => Some(Instant::now() + READY_POLL),
            _ => self.soonest,
        }
    }

    /// An I/O command gets an Abort and as long again. After that, or for any other, comes a reset.
    fn expire(&mut self, drive: &mut Drive, now: Instant) {
        let is_late = |job: &Job| job.deadline.is_some_and(|deadline| deadline <= now);
        let late = self.bus.jobs.iter().filter(|(_, job)| is_late(job));
        for number in late.map(|(number, _)| number).collect::<Vec<_>>() {
            let job = &mut self.bus.jobs[number];
            if matches!(job.kind, Kind::Setup) {
                return self.give_up(drive, State::Dead(now));
            } else if job.aborted || job.queue == Queue::Admin {
                log::warn!(
                    "opcode {:#04x} timed out; resetting the controller",
                    job.command.opcode
                );
                return self.restart(drive, now);
            }
            job.deadline = Some(now + job.patience);
            job.aborted = self.jobs[Queue::Admin as usize] < usize::from(ENTRIES) - 1;
            if job.aborted {
                let cdw10 = u32::try_from(number).unwrap_or(0) << 16 | u32::from(IO_QUEUE);
                let abort = Command { opcode: Opcode::Abort.0, cdw10, ..Default::default() };
                self.start(Job::new(Kind::Abort, Queue::Admin, abort), now);
            }
        }
        self.soonest = self.bus.jobs.iter().filter_map(|(_, job)| job.deadline).min();
    }

    /// The request is answered when the controller is back.
    pub fn reset(&mut self, drive: &mut Drive, asker: (Rc<Link>, u32), now: Instant) -> Checked {
        require(!matches!(self.state, State::Starting(..)), Refusal::NotYet)?;
        self.resetting.push(asker);
        self.restart(drive, now);
        Ok(())
    }

    fn disable(&mut self, drive: &mut Drive, mut fate: impl FnMut(&mut Job) -> Next) {
        if status(drive).is_some() {
            drive.reset(CONTROLLER, &self.bus, Reset::Controller);
        }
        (self.queues, self.soonest) = (queues(&self.bus, self.io_entries), None);
        self.unsent.clear();
        for number in self.bus.jobs.iter().map(|(number, _)| number).collect::<Vec<_>>() {
            let next = fate(&mut self.bus.jobs[number]);
            self.follow(number, next);
        }
    }

    fn give_up(&mut self, drive: &mut Drive, state: State) {
        if matches!(state, State::Dead(_)) {
            log::warn!("the controller does not start, so commands fail for now");
        }
        self.disable(drive, |job| match job.interrupt() {
            Next::Submit => job.retry_or_fail(false, Errno::IO),
            Next::Done => Next::Done,
        });
        self.resetting.drain(..).for_each(|(link, tag)| link.fail(tag, Errno::NETRESET));
        self.state = state;
    }

    fn restart(&mut self, drive: &mut Drive, now: Instant) {
        if status(drive).is_none() {
            if !matches!(self.state, State::Off) || !self.resetting.is_empty() {
                self.give_up(drive, State::Off);
            }
            return;
        }
        self.disable(drive, Job::interrupt);
        let (aqa, bases) = self.queues[0].admin_registers();
        drive.write_register(CONTROLLER, &self.bus, Register::Aqa.0, aqa.into_bits().as_bytes());
        for (register, address) in bases {
            drive.write_register(CONTROLLER, &self.bus, register.0, address.as_bytes());
        }
        let cc = Cc::new().with_en(true).with_iosqes(Cc::IOSQES).with_iocqes(Cc::IOCQES);
        let cc = cc.with_css(Cc::CSS_ALL).into_bits();
        drive.write_register(CONTROLLER, &self.bus, Register::Cc.0, cc.as_bytes());

        let mut steps = VecDeque::from([set_feature(FeatureId::NumberOfQueues, &[])]);
        let creation = self.queues[1].creation(IO_QUEUE);
        steps.extend(creation.map(|command| Job::new(Kind::Setup, Queue::Admin, command)));
        if drive.has_extended_formats() {
            let behavior = HostBehavior { lbafee: 1, ..Default::default() };
            steps.push_back(set_feature(FeatureId::HostBehavior, behavior.as_bytes()));
        }
        if drive.config().timestamp {
            let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
            steps.push_back(set_feature(FeatureId::Timestamp, &time.as_bytes()[..8]));
        }
        self.state = State::Starting(steps, now + PATIENCE);
    }

    /// Returns whether it has moved on.
    fn continue_start(&mut self, drive: &mut Drive, refused: bool, now: Instant) -> bool {
        let State::Starting(steps, limit) = &mut self.state else { return false };
        match status(drive) {
            None => self.give_up(drive, State::Off),
            Some(csts) if refused || csts.cfs() || (!csts.rdy() && now >= *limit) => {
                self.give_up(drive, State::Dead(now));
            }
            // The power has gone and come.
            Some(_) if !drive.is_running(CONTROLLER) && self.jobs[Queue::Admin as usize] > 0 => {
                self.restart(drive, now);
            }
            Some(csts) if !csts.rdy() || self.jobs[Queue::Admin as usize] > 0 => return false,
            Some(_) => match steps.pop_front() {
                Some(job) => self.start(job, now),
                None => {
                    self.state = State::Live;
                    for (link, tag) in self.resetting.drain(..) {
                        link.reply(Reply { tag, ..Default::default() });
                    }
                }
            },
        }
        true
    }
}
