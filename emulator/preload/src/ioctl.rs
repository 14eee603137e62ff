//! The NVMe ioctls.

use std::mem::offset_of;

use libc::c_int;
use nvmelab_link::{Op, Request};
use rustix::io::{Errno, Result};

use crate::memory::{self, Buffer};
use crate::node::{Kind, Node, Target};
use crate::passthrough::{Passthru, UserIo};
use crate::task::{Outcome, Task};
use crate::{block, call, file, require};

const ID: u32 = 0x4e40;
const ADMIN: u32 = 0xc048_4e41;
const SUBMIT_IO: u32 = 0x4030_4e42;
const IO: u32 = 0xc048_4e43;
const RESET: u32 = 0x4e44;
const SUBSYS_RESET: u32 = 0x4e45;
const RESCAN: u32 = 0x4e46;
const ADMIN64: u32 = 0xc050_4e47;
const IO64: u32 = 0xc050_4e48;
const IO64_VEC: u32 = 0xc050_4e49;

pub fn ioctl(node: Node, code: u32, argument: u64) -> Result<c_int> {
    require(!node.has(libc::O_PATH), Errno::BADF)?;
    let reset = |op| file::finish(Ok(Task::new(Request::new(op, 0))));
    match (node.target.kind, code) {
        (_, ADMIN | ADMIN64) => command(node, Op::Admin, code, argument),
        (Kind::Controller, IO) => command(only_namespace()?, Op::Io, code, argument),
        (Kind::Controller, RESET) => reset(Op::Reset),
        (Kind::Controller, SUBSYS_RESET) => reset(Op::ResetSubsystem),
        // Nodes follow the namespaces at once.
        (Kind::Controller, RESCAN) => Ok(0),
        (Kind::Controller, _) => Err(Errno::NOTTY),
        (_, ID) => Ok(node.target.nsid.cast_signed()),
        (_, IO | IO64 | IO64_VEC) => command(node, Op::Io, code, argument),
        (_, SUBMIT_IO) => {
            let command = memory::load::<UserIo>(argument)?.to_passthru(node)?;
            Ok(run(&command, Op::Io, node, false)?.result)
        }
        (Kind::Block, _) => block::ioctl(node, code, argument).map(|()| 0),
        (Kind::Generic, _) => Err(Errno::NOTTY),
    }
}

fn only_namespace() -> Result<Node> {
    let facts = call::describe(0)?;
    require(facts.namespaces > 0, Errno::NOTTY)?;
    require(facts.namespaces == 1, Errno::INVAL)?;
    Ok(Node {
        target: Target { kind: Kind::Generic, nsid: facts.nsid },
        flags: 0,
        of_blocks: false,
    })
}

fn run(command: &Passthru, op: Op, node: Node, is_vector: bool) -> Result<Outcome> {
    let data = if command.address == 0 { Buffer::default() } else { command.buffer(is_vector)? };
    call::run(command.task(op, node, data)?)
}

fn command(node: Node, op: Op, code: u32, argument: u64) -> Result<c_int> {
    let outcome = run(&memory::load(argument)?, op, node, code == IO64_VEC)?;
    if matches!(code, ADMIN | IO) {
        let [low, _] = nvmelab_spec::command::dwords(outcome.value);
        memory::store(argument + offset_of!(Passthru, result) as u64, low)?;
    } else {
        memory::store(argument + size_of::<Passthru>() as u64, outcome.value)?;
    }
    Ok(outcome.result)
}
