//! The commands of a replay. Their data means nothing, so all reads share a buffer, as do all writes.

use anyhow::Result;
use nvmelab_host::{Dma, Driver, NamespaceInfo, Pointers};
use nvmelab_spec::nvm::{DatasetCdw11, DatasetRange, Opcode};
use nvmelab_spec::placement::{Directive, WriteCdw13};
use nvmelab_spec::{Command, PAGE_SIZE};
use zerocopy::IntoBytes;

use crate::perf::commands::{Transfer, set_address};
use crate::perf::job::Job;
use crate::perf::plan;
use crate::perf::tally::Operation;

/// This is the limit for a device that has none of its own.
const LARGEST_COMMAND: usize = 32 << 20;
/// Only so much of the data that is written is noise, since filling the rest would take long.
const NOISE: usize = 1 << 20;

/// What all the commands of a request have in common.
#[derive(Clone, Copy)]
pub struct Manner {
    pub operation: Operation,
    pub fua: bool,
    pub directive: (Directive, u16),
}

struct Buffer {
    transfer: Transfer,
    data: Dma,
    metadata: Dma,
    /// The PRP entries for each number of pages that has been needed.
    pointers: Vec<Option<Pointers>>,
}

impl Buffer {
    fn new(driver: &mut Driver, transfer: Transfer, blocks: usize) -> Result<Self> {
        let data = driver.allocate(blocks * transfer.data)?;
        let metadata = driver.allocate(blocks * transfer.metadata)?;
        let pointers = vec![None; (blocks * transfer.data).div_ceil(PAGE_SIZE) + 1];
        Ok(Self { transfer, data, metadata, pointers })
    }

    #[inline]
    fn pointers(&mut self, driver: &mut Driver, blocks: usize) -> Result<Pointers> {
        let pages = (blocks * self.transfer.data).div_ceil(PAGE_SIZE);
        Ok(match &mut self.pointers[pages] {
            Some(pointers) => *pointers,
            unknown => *unknown.insert(driver.describe(self.data.address(), pages * PAGE_SIZE)?),
        })
    }
}

pub struct Encoder {
    nsid: u32,
    namespace: NamespaceInfo,
    most_blocks: usize,
    reads: Buffer,
    writes: Buffer,
    /// A range to deallocate, for each command identifier.
    ranges: Dma,
}

impl Encoder {
    pub fn new(driver: &mut Driver, job: &Job) -> Result<Self> {
        let Job { nsid, namespace, depth, .. } = *job;
        let most_blocks = plan::most_blocks(driver, &namespace)
            .min(LARGEST_COMMAND.div_ceil(namespace.block_size));
        let reads = Buffer::new(driver, Transfer::new(&namespace, true), most_blocks)?;
        let writes = Buffer::new(driver, Transfer::new(&namespace, false), most_blocks)?;
        let mut noise = vec![0; NOISE];
        fastrand::Rng::with_seed(job.seed).fill(&mut noise);
        writes.data.slice().copy_from(&noise);
        let ranges = driver.allocate(usize::from(depth) * size_of::<DatasetRange>())?;
        Ok(Self { nsid, namespace, most_blocks, reads, writes, ranges })
    }

    /// The most blocks that one command can have.
    #[inline]
    pub fn most_blocks(&self, operation: Operation) -> u64 {
        if operation == Operation::Trim { u32::MAX.into() } else { self.most_blocks as u64 }
    }

    #[inline]
    pub fn encode(
        &mut self,
        driver: &mut Driver,
        cid: u16,
        Manner { operation, fua, directive: (directive, dspec) }: Manner,
        (slba, blocks): (u64, u64),
    ) -> Result<Command> {
        let blank = Command { cid, nsid: self.nsid, ..Default::default() };
        let (opcode, buffer) = match operation {
            Operation::Read => (Opcode::Read, &mut self.reads),
            Operation::Write => (Opcode::Write, &mut self.writes),
            Operation::Flush => return Ok(Command { opcode: Opcode::Flush.0, ..blank }),
            Operation::Trim => {
                let range = DatasetRange { attributes: 0, blocks: blocks.try_into()?, slba };
                let offset = usize::from(cid) * size_of_val(&range);
                self.ranges.slice().offset(offset)?.copy_from(range.as_bytes());
                return Ok(Command {
                    opcode: Opcode::DatasetManagement.0,
                    dptr: [self.ranges.address() + offset as u64, 0],
                    cdw11: DatasetCdw11::new().with_deallocate(true).into(),
                    ..blank
                });
            }
        };
        let Transfer { cdw12, cdw15, metadata, .. } = buffer.transfer;
        let cdw12 = cdw12.with_nlb((blocks - 1).try_into()?).with_fua(fua).with_dtype(directive.0);
        let mut command = Command {
            opcode: opcode.0,
            dptr: buffer.pointers(driver, blocks.try_into()?)?,
            mptr: if metadata > 0 { buffer.metadata.address() } else { 0 },
            cdw12: cdw12.into(),
            cdw13: WriteCdw13::new().with_dspec(dspec).into(),
            cdw15,
            ..blank
        };
        set_address(&mut command, &self.namespace, slba);
        Ok(command)
    }
}
