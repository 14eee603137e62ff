//! Read, Write and Zone Append on several threads, through the handlers that the pipeline uses.
//!
//! Each namespace of blocks is behind a lock. Reads share it, and so do Writes that change nothing but
//! the contents of written blocks. Any other takes it for itself, and so runs with its zones, its
//! write cache and its journal as it would on one thread.
//!
//! Nothing here fails a command. One that cannot succeed is declined, and the pipeline then runs it
//! from the start, gives it its status, and logs it.

use std::sync::{PoisonError, RwLock};

use nvmelab_config::ControllerConfig;
use nvmelab_media::{Counters, finish_copies};
use nvmelab_spec::command::PointerKind;
use nvmelab_spec::identify::Csi;
use nvmelab_spec::{Command, Completion, nvm, zoned};

use super::Drive;
use super::stopwatch::Tally;
use super::trace::Event;
use crate::clock::Clock;
use crate::commands::context::Io;
use crate::commands::nvm::read_write;
use crate::commands::zoned::append;
use crate::controller::Controller;
use crate::error::{Reply, Result};
use crate::faults::rules::{Rules, Subject};
use crate::features::Features;
use crate::queues::QueueId;
use crate::request::Request;
use crate::subsystem::blocks::BlockNamespace;
use crate::subsystem::blocks::access::{BlockAccess, SharedAccess, Usage};
use crate::subsystem::blocks::command::BlockCommand;
use crate::subsystem::blocks::layout::Staging;
use crate::subsystem::health::{Health, Owner};
use crate::subsystem::meter::Meter;
use crate::subsystem::notices::Notices;
use crate::transport::Buffers;

/// One thread's working memory, and what it has counted since [`Drive::collect`].
pub struct WorkerState {
    staging: Staging,
    meter: Meter,
    health: Health,
    /// Each event is kept with its time.
    traced: Vec<(u64, Event)>,
    /// Each burst's latency, while commands are being timed.
    timed: Vec<(u64, Tally)>,
}

impl WorkerState {
    pub fn new(drive: &Drive) -> Self {
        let (staging, meter, traced, timed) = Default::default();
        let health = Health::new(Counters::default(), drive.clock());
        Self { staging, meter, health, traced, timed }
    }
}

/// The commands that threads run.
#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Read,
    Write,
    Append,
}

const OPERATIONS: [(Operation, u8); 3] = [
    (Operation::Read, nvm::Opcode::Read.0),
    (Operation::Write, nvm::Opcode::Write.0),
    (Operation::Append, zoned::Opcode::Append.0),
];

struct SharedNamespace<'a> {
    blocks: RwLock<&'a mut BlockNamespace>,
    csi: Csi,
    group: u16,
    /// Whether the pipeline would admit each of [`OPERATIONS`].
    admits: [bool; OPERATIONS.len()],
}

/// One controller's view of the drive, while its threads have it.
pub struct SharedDrive<'a> {
    /// The namespaces of blocks that the controller may use, by NSID.
    namespaces: Vec<Option<SharedNamespace<'a>>>,
    config: &'a ControllerConfig,
    rules: &'a Rules,
    traces: bool,
    times: bool,
    pub features: &'a Features,
    pub clock: &'a Clock,
}

impl Drive {
    /// Lends the drive to threads, unless half of a fused operation waits for the other.
    pub fn share(&mut self, id: u16) -> Option<SharedDrive<'_>> {
        let context = self.context(id);
        let admits = |nsid| {
            OPERATIONS.map(|(_, opcode)| {
                context.admit(1, &Command { opcode, nsid, ..Default::default() }).is_ok()
            })
        };
        let attached = context.subsystem.namespaces.attached(id);
        let admitted: Vec<_> = attached.map(|(nsid, _)| admits(nsid)).collect();

        let (Controller { live, .. }, mut namespaces) = (&self.controllers[id], Vec::new());
        for ((nsid, namespace), admits) in self.subsystem.namespaces.active_mut(id).zip(admitted) {
            let (csi, group) = (namespace.csi(), namespace.record.endurance_group);
            let blocks = namespace.blocks_mut().and_then(|blocks| blocks.usable(&live.features));
            let blocks = blocks.ok().map(RwLock::new);
            namespaces.resize_with(nsid as usize, || None);
            namespaces.push(blocks.map(|blocks| SharedNamespace { blocks, csi, group, admits }));
        }
        live.first_halves.is_empty().then_some(SharedDrive {
            namespaces,
            config: &self.config,
            rules: &self.rules,
            traces: self.trace.is_on(),
            times: self.stopwatch.is_some(),
            features: &live.features,
            clock: &self.subsystem.clock,
        })
    }

    /// Adds what some threads have counted and traced to the drive's own.
    pub fn collect<'a>(&mut self, id: u16, workers: impl Iterator<Item = &'a mut WorkerState>) {
        let mut traced = Vec::new();
        for worker in workers {
            self.subsystem.meter.take_from(&mut worker.meter);
            for (nsid, namespace) in self.subsystem.namespaces.attached(id) {
                let owner = Owner { nsid, group: namespace.record.endurance_group };
                self.subsystem.health.take_from(&mut worker.health, owner);
            }
            traced.append(&mut worker.traced);
            for (latency, tally) in worker.timed.drain(..) {
                self.stopwatch.iter_mut().for_each(|it| it.completed.add(latency, tally));
            }
        }
        traced.sort_by_key(|(time, _)| *time);
        traced.into_iter().for_each(|(time, event)| self.trace.push(time, id, event));
    }
}

impl SharedDrive<'_> {
    /// The time, if commands are being timed.
    #[inline]
    pub fn burst_starts(&self) -> Option<u64> {
        self.times.then(|| self.clock.now())
    }

    /// Times the commands of a burst that [`Self::run`] has run.
    pub fn time_burst(&self, worker: &mut WorkerState, commands: &[Command], fetched: u64) {
        let reads = commands.iter().filter(|it| it.opcode == nvm::Opcode::Read.0).count() as u64;
        let tally = Tally { reads, writes: commands.len() as u64 - reads, ..Default::default() };
        worker.timed.push((self.clock.now() - fetched, tally));
    }

    /// Runs a command that succeeds, and returns its completion and the bytes that it has moved.
    /// None declines it. So are commands that a fault rule matches, or that wait for an image's disk.
    pub fn run(
        &self,
        worker: &mut WorkerState,
        queue: QueueId,
        command: &Command,
        buffers: &mut dyn Buffers,
    ) -> Option<(Completion, usize)> {
        let namespace = self.namespaces.get(command.nsid as usize)?.as_ref()?;
        let (operation, _) =
            OPERATIONS.into_iter().find(|(_, opcode)| *opcode == command.opcode)?;
        let subject = Subject { queue, set: Some(namespace.csi), command };
        let is_ours = namespace.admits[operation as usize]
            && command.flags.fuse() == 0
            && self.config.allows(PointerKind(command.flags.psdt()))
            && !self.rules.any_matches(subject);
        let fetched_at = is_ours.then(|| self.traces.then(|| self.clock.now()))?;

        let mut request =
            Request::new(queue, command, self.config.derived.longest_transfer, buffers);
        worker.meter.touches.clear();
        let mut io = Io {
            nsid: command.nsid,
            group: namespace.group,
            features: self.features,
            config: self.config,
            staging: &mut worker.staging,
            meter: &mut worker.meter,
            health: &mut worker.health,
            notices: &mut Notices::new(),
        };
        let reply = namespace.run(operation, &command.into(), &mut request, &mut io)?;
        let Reply::Value(result) = reply else { unreachable!("these commands end at once") };

        let completion =
            Completion { result, sqid: queue.sqid, cid: command.cid, ..Default::default() };
        if let Some(time) = fetched_at {
            worker.traced.push((time, Event::Command(queue.sqid, subject.set, *command)));
            worker.traced.push((self.clock.now(), Event::Completion(completion)));
        }
        Some((completion, request.length))
    }
}

impl SharedNamespace<'_> {
    fn run(
        &self,
        operation: Operation,
        command: &BlockCommand,
        request: &mut Request<'_>,
        io: &mut Io<'_>,
    ) -> Option<Reply> {
        let writes = operation != Operation::Read;
        let namespace = self.blocks.read().unwrap_or_else(PoisonError::into_inner);
        let blocks = namespace.extent(command).ok()?;
        let is_durable = command.fua || (writes && !io.features.write_cache);
        if is_durable && namespace.store.is_synced() {
            return None;
        }
        if operation == Operation::Append {
            drop(namespace);
            return self.alone(|namespace| append(namespace, command, request, io));
        }
        let usage = Usage { writes, fua: command.fua, moves_data: io.config.move_data };
        #[expect(unsafe_code)]
        // SAFETY: a thread that holds this lock for reading reaches the store in no other way.
        let shared = unsafe { SharedAccess::new(&namespace, &blocks, usage) };
        let outcome = shared.map(|mut shared| handle(&mut shared, writes, command, request, io));
        if let Some(Ok(reply)) = outcome {
            return Some(reply);
        }
        drop(namespace);
        self.alone(|it| outcome.unwrap_or_else(|| handle(it, writes, command, request, io)))
    }

    /// Does some work with the namespace to itself.
    fn alone(&self, work: impl FnOnce(&mut BlockNamespace) -> Result<Reply>) -> Option<Reply> {
        let mut namespace = self.blocks.write().unwrap_or_else(PoisonError::into_inner);
        namespace.store.recover();
        let reply = work(&mut namespace);
        finish_copies();
        reply.ok()
    }
}

fn handle(
    namespace: &mut impl BlockAccess,
    writes: bool,
    command: &BlockCommand,
    request: &mut Request<'_>,
    io: &mut Io<'_>,
) -> Result<Reply> {
    match writes {
        true => read_write::write(namespace, command, request, io),
        false => read_write::read(namespace, command, request, io),
    }
}
