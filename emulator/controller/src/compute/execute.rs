//! Execute Program. The running programs take turns, one slice in each round of the queues.

use std::collections::VecDeque;
use std::rc::Rc;

use nvmelab_programs::{Arguments, Fault, Run};
use nvmelab_spec::command::{dwords, qword};
use nvmelab_spec::compute::{ExecuteCdw2, MemoryRange};
use nvmelab_spec::{Command, Status};
use zerocopy::FromBytes;

use super::ranges::{RangeSet, UNKNOWN_SET, UNUSABLE, require_few};
use crate::controller::Controller;
use crate::error::{Failure, Reply, Result, require, require_field};
use crate::host::Access;
use crate::transfer::Request;

const MOST_RUNNING: usize = 256;

pub struct Running {
    sqid: u16,
    command: Command,
    started: u64,
    run: Run,
    ranges: Rc<RangeSet>,
    /// Shared with the program's slot, for as long as that exists.
    user: Rc<()>,
    /// Of the compute namespace.
    store: u64,
}

/// The next to have its turn is first. Each has a slot promised in its completion queue.
pub type Runs = VecDeque<Box<Running>>;

fn failure(fault: Fault) -> Failure {
    let (status, cause) = match fault {
        Fault::OverBudget => (Status::ProgramOverBudget, "the program has used its budget"),
        Fault::OutOfRange => (Status::ProgramOutOfRange, "the program has left its memory"),
        Fault::DivideByZero => (Status::ProgramDividedByZero, "the program has divided by zero"),
        Fault::BadControlFlow => {
            (Status::ProgramLostControl, "it called too deep, or left its code")
        }
        Fault::BadInput => {
            (Status::ProgramInputInvalid, "the input is not in the program's format")
        }
        Fault::OutputFull => (Status::ProgramOutputFull, "the second range is too small"),
        Fault::BadArguments => (Status::InvalidField, "the program cannot use its arguments"),
    };
    Failure::new(status, cause)
}

pub fn execute(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    let (command, sqid, namespaces) =
        (request.command, request.sqid, &mut controller.subsystem.namespaces);
    let (cdw2, inline, length) =
        (ExecuteCdw2::from(command.cdw2), command.cdw3 as usize, dwords(command.mptr)[0] as usize);
    let store = namespaces.active(command.nsid)?.record.store;
    let namespace = namespaces.compute(command.nsid)?;
    let ((program, user), budget) = (namespace.for_run(cdw2.pind())?, namespace.limits.budget);
    require_field(cdw2.rsid() == 0 || inline == 0, "it has both a set and ranges of its own")?;
    let set =
        (cdw2.rsid() != 0).then(|| namespace.sets.get(&cdw2.rsid()).cloned().ok_or(UNKNOWN_SET));
    let set = set.transpose()?;
    require_few(inline)?;
    let mut buffer = request.data(length, Access::Read)?;
    let bytes = controller.staging.bytes(length);
    buffer.receive(bytes)?;
    let (own, data) = <[MemoryRange]>::ref_from_prefix_with_elems(bytes, inline)
        .map_err(|_| Failure::invalid_field("DLEN has no room for the ranges"))?;
    let ranges = set.map_or_else(|| RangeSet::new(own.to_vec(), namespaces).map(Rc::new), Ok)?;
    let room = controller.live.runs.len() < MOST_RUNNING;
    require(room, Status::InsufficientProgramResources, "too many programs are running")?;

    let parameters = [qword(command.cdw10, command.cdw11), qword(command.cdw12, command.cdw13)];
    let lengths: Vec<_> = ranges.ranges.iter().map(|range| range.length).collect();
    let run = Run::new(&program, Arguments { parameters, data: data.to_vec() }, &lengths, budget);
    if let Some((_, cq)) = controller.live.queues.pair(sqid) {
        cq.delayed += 1;
        let (command, started) = (*command, controller.clock.now());
        controller.live.runs.push_back(Box::new(Running {
            sqid,
            command,
            started,
            run,
            ranges,
            user,
            store,
        }));
    }
    Ok(Reply::Held)
}

impl Controller {
    /// Gives the next program a slice, and returns whether there was one.
    #[inline]
    pub(crate) fn advance_programs(&mut self) -> bool {
        self.live.runs.pop_front().map(|running| self.advance_program(running)).is_some()
    }

    #[inline(never)]
    fn advance_program(&mut self, mut running: Box<Running>) {
        let namespaces = &mut self.subsystem.namespaces;
        let intact = namespaces
            .get_active(running.command.nsid)
            .is_some_and(|ns| ns.record.store == running.store);
        let progress = match running.ranges.lend(namespaces) {
            _ if !intact => Err(Failure::invalid_field("the namespace was detached or erased")),
            None => Err(UNUSABLE),
            Some(mut ranges) => running.run.advance(&mut ranges).map_err(failure),
        };
        match progress.transpose() {
            None => self.live.runs.push_back(running),
            Some(outcome) => self.end_run(*running, outcome),
        }
    }

    fn end_run(
        &mut self,
        Running { sqid, command, started, run, user, .. }: Running,
        outcome: Result<u64>,
    ) {
        drop(user);
        if let Some((_, cq)) = self.live.queues.pair(sqid) {
            cq.delayed -= 1;
        }
        let outcome = outcome.map_err(|failure| failure.with_detail(run.effort.position));
        let aborted = outcome.is_err_and(|failure| failure.status == Status::AbortRequested);
        let timing = self.timing.as_mut().filter(|_| !aborted);
        let due = timing.map(|timing| timing.program_due(started, run.effort));
        self.finish(sqid, &command, outcome, due.filter(|due| *due > started).unwrap_or(0));
    }

    /// Stops a running program for Abort, and returns whether there was one.
    pub(crate) fn abort_program(&mut self, sqid: u16, cid: u16) -> bool {
        let runs = &mut self.live.runs;
        let place =
            runs.iter().position(|running| (running.sqid, running.command.cid) == (sqid, cid));
        let running = place.and_then(|place| runs.remove(place));
        running.map(|running| self.end_run(*running, Err(crate::admin::ABORTED))).is_some()
    }
}

/// Stops a submission queue's programs with no completion, and returns how many there were.
pub fn discard(runs: &mut Runs, sqid: u16) -> usize {
    let before = runs.len();
    runs.retain(|running| running.sqid != sqid);
    before - runs.len()
}
