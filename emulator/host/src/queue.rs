//! A submission queue and its completion queue.

use std::sync::atomic::Ordering;

use nvmelab_spec::admin::{CreateCqCdw11, CreateSqCdw11, Opcode, QueueCdw10};
use nvmelab_spec::command::dwords;
use nvmelab_spec::registers::{Aqa, Register};
use nvmelab_spec::{Command, Completion, PAGE_SIZE, Status};
use vm_memory::Bytes;
use zerocopy::IntoBytes;

use crate::clock::Clock;
use crate::dma::{Arena, Dma};
use crate::doorbell::Bell;
use crate::{Error, Result};

/// A command's two PRP entries.
pub type Pointers = [u64; 2];

const SLOTS: usize = PAGE_SIZE / 8;

/// Describes `length` bytes at `address`. Any PRP list is put in the arena.
pub(crate) fn describe(address: u64, length: usize, arena: &mut Arena) -> Result<Pointers> {
    const PAGE: u64 = PAGE_SIZE as u64;
    let later: Vec<u64> =
        (address / PAGE + 1..(address + length as u64).div_ceil(PAGE)).map(|n| n * PAGE).collect();
    if later.len() <= 1 {
        return Ok([address, later.first().copied().unwrap_or(0)]);
    }
    let list = arena.allocate(later.len().div_ceil(SLOTS - 1) * PAGE_SIZE)?;
    let mut entries = Vec::new();
    for (index, page) in later.iter().enumerate() {
        if entries.len() % SLOTS == SLOTS - 1 && index + 1 < later.len() {
            entries.push(list.address() + 8 * (entries.len() as u64 + 1));
        }
        entries.push(*page);
    }
    list.slice().copy_from(entries.as_bytes());
    Ok([address, list.address()])
}

/// The caller keeps fewer commands in flight than the queues have entries.
pub struct QueuePair {
    submissions: Dma,
    completions: Dma,
    entries: u16,
    bell: Bell,
    /// The offsets of the tail and head doorbells.
    offsets: [usize; 2],
    /// Each as it stands, and as the device last heard.
    tail: [u16; 2],
    head: [u16; 2],
    phase: bool,
}

impl QueuePair {
    pub(crate) fn new(
        arena: &mut Arena,
        id: u16,
        entries: u16,
        bell: Bell,
        stride: usize,
    ) -> Result<Self> {
        Ok(Self {
            submissions: arena.allocate(usize::from(entries) * size_of::<Command>())?,
            completions: arena.allocate(usize::from(entries) * size_of::<Completion>())?,
            entries,
            bell,
            offsets: [0, 1].map(|which| (2 * usize::from(id) + which) * stride),
            tail: [0; 2],
            head: [0; 2],
            phase: true,
        })
    }

    /// The registers that make this the admin queue pair, with their values.
    pub(crate) fn admin_registers(&self) -> (Aqa, [(Register, u64); 2]) {
        let aqa = Aqa::new().with_asqs(self.entries - 1).with_acqs(self.entries - 1);
        let (asq, acq) = (self.submissions.address(), self.completions.address());
        (aqa, [(Register::Asq, asq), (Register::Acq, acq)])
    }

    /// The admin commands that create this pair, as a polled one.
    pub(crate) fn creation(&self, id: u16) -> [Command; 2] {
        let create = |opcode: Opcode, memory: &Dma, cdw11| Command {
            opcode: opcode.0,
            dptr: [memory.address(), 0],
            cdw10: QueueCdw10::new().with_qid(id).with_qsize(self.entries - 1).into(),
            cdw11,
            ..Default::default()
        };
        let (cq, sq) =
            (CreateCqCdw11::new().with_pc(true), CreateSqCdw11::new().with_pc(true).with_cqid(id));
        [
            create(Opcode::CreateCq, &self.completions, cq.into()),
            create(Opcode::CreateSq, &self.submissions, sq.into()),
        ]
    }

    /// How the doorbells are rung: "mapped", "shadow" or "trapped".
    pub fn doorbells(&self) -> &'static str {
        self.bell.name()
    }

    /// Writes a command, which the device sees at the next [`Self::ring`].
    #[inline]
    pub fn push(&mut self, command: &Command) -> Result<()> {
        let tail = self.tail[0];
        let slot = self.submissions.slice().offset(usize::from(tail) * size_of::<Command>())?;
        slot.copy_from(command.as_bytes());
        self.tail[0] = if tail + 1 == self.entries { 0 } else { tail + 1 };
        Ok(())
    }

    /// Tells the device of the completions taken and the commands written.
    #[inline]
    pub fn ring(&mut self) -> Result<()> {
        for (offset, [now, told]) in
            [(self.offsets[1], &mut self.head), (self.offsets[0], &mut self.tail)]
        {
            if now != told {
                self.bell.ring(offset, *told, *now)?;
                *told = *now;
            }
        }
        Ok(())
    }

    /// Takes the next completion, if it has been posted.
    #[inline]
    pub fn pop(&mut self) -> Result<Option<Completion>> {
        let head = self.head[0];
        let slot = self.completions.slice().offset(usize::from(head) * size_of::<Completion>())?;
        let last: u32 = slot.load(12, Ordering::Acquire)?;
        if (last >> 16 & 1 == 1) != self.phase {
            return Ok(None);
        }
        let [low, high] = dwords(slot.load(0, Ordering::Relaxed)?);
        let middle: u32 = slot.load(8, Ordering::Relaxed)?;
        self.head[0] = if head + 1 == self.entries { 0 } else { head + 1 };
        self.phase ^= self.head[0] == 0;
        Ok(Some(zerocopy::transmute!([low, high, middle, last])))
    }

    /// Runs one command on a queue that has no other, and returns its result.
    pub fn run(&mut self, command: &Command, clock: &dyn Clock) -> Result<u64> {
        self.push(command)?;
        self.ring()?;
        let started = clock.now();
        while clock.now() - started < clock.patience() {
            if let Some(completion) = self.pop()? {
                self.ring()?;
                return match Status(completion.status.code()) {
                    Status::Success => Ok(completion.result),
                    status => Err(Error::Failed { opcode: command.opcode, status }),
                };
            }
            clock.wait(None)?;
            std::thread::yield_now();
        }
        Err(Error::Silent)
    }
}
