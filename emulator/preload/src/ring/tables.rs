//! What the program has registered with a ring. The kernel has it too, and has checked it.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use libc::c_int;
use rustix::io::{Errno, Result};

use crate::memory::{self, Buffer, Piece, Tried};
use crate::node::Node;
use crate::{borrow, require, session};

/// In an update, it leaves a slot as it is.
const SKIP: c_int = -2;

#[derive(Default)]
pub struct Tables {
    /// Only the stand-ins, by slot.
    pub files: BTreeMap<u32, (Node, OwnedFd)>,
    pub buffers: BTreeMap<u32, Piece>,
    /// Buffers that were not registered, but used.
    pub tried: Tried,
    pub eventfd: Option<Arc<OwnedFd>>,
}

impl Tables {
    pub fn set_files(&mut self, first: u32, address: u64, count: u32) {
        let fds = memory::load_all::<c_int>(address, count).unwrap_or_default();
        for (slot, fd) in (first..=u32::MAX).zip(fds).filter(|(_, fd)| *fd != SKIP) {
            self.files.remove(&slot);
            // The kernel stops at a descriptor that is not open.
            if fd != -1 && rustix::io::fcntl_getfd(borrow(fd)).is_err() {
                break;
            }
            let file = Node::of(fd).and_then(|it| Some((it, session::put_aside(borrow(fd)).ok()?)));
            self.files.extend(file.map(|file| (slot, file)));
        }
    }

    pub fn set_buffers(&mut self, first: u32, address: u64, count: u32) {
        let pieces = memory::load_all::<Piece>(address, count).unwrap_or_default();
        self.buffers.extend((first..=u32::MAX).zip(pieces));
    }

    /// Passes a buffer that is all inside a registered one.
    pub fn fixed(&self, slot: u16, buffer: Buffer) -> Result<Buffer> {
        let whole = self.buffers.get(&slot.into()).ok_or(Errno::FAULT)?;
        require(buffer.pieces().iter().all(|piece| whole.contains(*piece)), Errno::FAULT)?;
        Ok(buffer)
    }
}
