//! The commands that a job on zones needs beside its own. They have a queue pair to themselves.

use anyhow::Result;
use nvmelab_host::{Clock, Driver, QueuePair};
use nvmelab_spec::Command;
use nvmelab_spec::command::dwords;
use nvmelab_spec::zoned::{Descriptor, Opcode, ReceiveCdw13, SendAction, SendCdw13};
use zerocopy::IntoBytes;

/// That of the first zone, in blocks.
pub fn capacity(driver: &mut Driver, queues: &mut QueuePair, nsid: u32) -> Result<u64> {
    // The report's header is the size of a descriptor.
    let mut report = [Descriptor::default(); 2];
    let buffer = driver.allocate(size_of_val(&report))?;
    let command = Command {
        opcode: Opcode::ManagementReceive.0,
        nsid,
        dptr: [buffer.address(), 0],
        cdw12: u32::try_from(size_of_val(&report) / 4 - 1)?,
        cdw13: ReceiveCdw13::new().with_partial(true).into(),
        ..Default::default()
    };
    queues.run(&command, &*driver.clock())?;
    buffer.slice().copy_to(report.as_mut_bytes());
    Ok(report[1].zcap)
}

pub fn reset(queues: &mut QueuePair, nsid: u32, zslba: u64, clock: &dyn Clock) -> Result<()> {
    let ([cdw10, cdw11], opcode) = (dwords(zslba), Opcode::ManagementSend.0);
    let cdw13 = SendCdw13::new().with_zsa(SendAction::Reset.0).into();
    queues.run(&Command { opcode, nsid, cdw10, cdw11, cdw13, ..Default::default() }, clock)?;
    Ok(())
}
