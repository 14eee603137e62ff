//! Reading, writing and seeking a block node.

use libc::c_int;
use nvmelab_link::{Flags, Op, Request};
use rustix::fs::SeekFrom;
use rustix::io::{Errno, Result};

use crate::memory::Buffer;
use crate::node::Node;
use crate::position::Claim;
use crate::task::Task;
use crate::{borrow, call, require};

/// In place of an offset: the descriptor's own position.
pub const HERE: i64 = -1;
const DURABLE: c_int = libc::RWF_DSYNC | libc::RWF_SYNC;
/// `RWF_HIPRI` and `RWF_NOWAIT` ask for what is so anyway: polling, and no page cache to wait for.
const KNOWN: c_int = DURABLE | libc::RWF_APPEND | libc::RWF_HIPRI | libc::RWF_NOWAIT;

pub struct Transfer {
    pub op: Op,
    pub buffer: Buffer,
    pub offset: i64,
    /// Those of `preadv2`.
    pub flags: c_int,
}

impl Transfer {
    /// Its position is 0 if the offset is [`HERE`].
    pub fn task(self, node: Node) -> Result<Task> {
        let write = self.op == Op::Write;
        require(node.is_open_for(write), Errno::BADF)?;
        require(node.target.has_bytes() && self.offset >= HERE, Errno::INVAL)?;
        require(self.flags & !KNOWN == 0, Errno::OPNOTSUPP)?;
        let direct = node.has(libc::O_DIRECT);
        let is_aligned = self.buffer.pieces().iter().all(|it| (it.address | it.length) % 4 == 0);
        require(!direct || is_aligned, Errno::INVAL)?;
        let flags = Flags::new()
            .with_direct(direct)
            .with_durable(node.has(libc::O_SYNC) || self.flags & DURABLE != 0);
        let position = self.offset.max(0).cast_unsigned();
        let request = Request { flags, position, ..Request::new(self.op, node.target.nsid) };
        Task::with_buffers(request, self.buffer, Buffer::default())
    }

    pub fn run(self, fd: c_int, node: Node) -> Result<isize> {
        let is_here = self.offset == HERE;
        let mut task = self.task(node)?;
        let claim = is_here.then(|| Claim::make(borrow(fd), &mut task)).transpose()?;
        let outcome = call::run(task).unwrap_or_else(|errno| Err(errno).into());
        claim.into_iter().for_each(|claim| claim.settle(outcome));
        Ok(outcome.checked()?.result as isize)
    }
}

pub fn flushing(node: Node) -> Result<Task> {
    require(node.target.has_bytes(), Errno::INVAL)?;
    Ok(Task::new(Request::new(Op::Flush, node.target.nsid)))
}

pub fn finish(task: Result<Task>) -> Result<c_int> {
    Ok(call::run(task?)?.result)
}

/// For the ways of seeking that need the size. No holes are shown.
pub fn seek(fd: c_int, node: Node, offset: i64, whence: c_int) -> Result<i64> {
    require(node.target.has_bytes(), Errno::SPIPE)?;
    let size = node.target.facts()?.bytes.cast_signed();
    let position = match whence {
        libc::SEEK_END => size.checked_add(offset).ok_or(Errno::INVAL)?,
        libc::SEEK_DATA | libc::SEEK_HOLE if !(0..size).contains(&offset) => {
            return Err(Errno::NXIO);
        }
        libc::SEEK_DATA => offset,
        libc::SEEK_HOLE => size,
        _ => return Err(Errno::INVAL),
    };
    rustix::fs::seek(borrow(fd), SeekFrom::Start(position.cast_unsigned())).map(|_| position)
}
