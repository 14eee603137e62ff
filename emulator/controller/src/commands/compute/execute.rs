//! Execute Program. The running programs take turns, one slice in each round of the queues.

use std::rc::Rc;

use nvmelab_programs::{Arguments, Run};
use nvmelab_spec::Status;
use nvmelab_spec::command::{dwords, qword};
use nvmelab_spec::compute::{ExecuteCdw2, MemoryRange};
use zerocopy::FromBytes;

use crate::commands::Context;
use crate::controller::in_flight::Wait;
use crate::error::{Failure, Reply, Result, require, require_field};
use crate::host::Access;
use crate::subsystem::compute::ranges::{RangeSet, UNKNOWN_SET, require_few};
use crate::subsystem::compute::running::Running;
use crate::transfer::Request;

const MOST_RUNNING: usize = 256;

pub fn execute(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (command, namespaces) = (request.command, &mut context.subsystem.namespaces);
    let (cdw2, inline, length) =
        (ExecuteCdw2::from(command.cdw2), command.cdw3 as usize, dwords(command.mptr)[0] as usize);
    let store = namespaces.active(context.id, command.nsid)?.record.store;
    let namespace = namespaces.compute(context.id, command.nsid)?;
    let ((program, user), budget) = (namespace.for_run(cdw2.pind())?, namespace.limits.budget);
    require_field(cdw2.rsid() == 0 || inline == 0, "it has both a set and ranges of its own")?;
    let set =
        (cdw2.rsid() != 0).then(|| namespace.sets.get(&cdw2.rsid()).cloned().ok_or(UNKNOWN_SET));
    let set = set.transpose()?;
    require_few(inline)?;
    let mut buffer = request.data(length, Access::Read)?;
    let bytes = context.staging.bytes(length);
    buffer.receive(bytes)?;
    let (own, data) = <[MemoryRange]>::ref_from_prefix_with_elems(bytes, inline)
        .map_err(|_| Failure::invalid_field("DLEN has no room for the ranges"))?;
    let ranges =
        set.map_or_else(|| RangeSet::new(own.to_vec(), namespaces, context.id).map(Rc::new), Ok)?;
    let room = context.controller.live.in_flight.running_programs() < MOST_RUNNING;
    require(room, Status::InsufficientProgramResources, "too many programs are running")?;

    let parameters = [qword(command.cdw10, command.cdw11), qword(command.cdw12, command.cdw13)];
    let lengths: Vec<_> = ranges.ranges.iter().map(|range| range.length).collect();
    let run = Run::new(&program, Arguments { parameters, data: data.to_vec() }, &lengths, budget);
    let (started, namespace) = (context.subsystem.clock.now(), (command.nsid, store));
    let running = Running { run, started, ranges, _user: user, namespace };
    context.keep(request, Wait::Program(Box::new(running)))
}
