//! From a trace's `plid` to a write's directive: FDP if the namespace has it, and otherwise Streams.

use anyhow::{Context, Result, ensure};
use nvmelab_host::{Driver, Error, QueuePair};
use nvmelab_spec::placement::{
    Directive, DirectiveCdw11, EnableCdw12, HandleStatus, HandleStatusHeader, ManagementCdw10,
};
use nvmelab_spec::{Command, admin, nvm};
use zerocopy::IntoBytes;

const HANDLE_STATUS: u8 = 1;
const ENABLE_DIRECTIVE: u8 = 1;
/// The status of this many placement identifiers is read, or of as many as one command can carry.
const MOST_IDENTIFIERS: usize = 4095;

pub struct Placement {
    nsid: u32,
    /// The namespace's placement identifiers, in the order of their status. Empty without FDP.
    identifiers: Vec<u16>,
    is_enabled: bool,
}

impl Placement {
    /// Asks the device, on a queue that is idle, and changes nothing.
    pub fn discover(driver: &mut Driver, queue: &mut QueuePair, nsid: u32) -> Result<Self> {
        let mut placement = Self { nsid, identifiers: vec![], is_enabled: false };
        if !driver.has_fdp() {
            return Ok(placement);
        }
        let mut header = HandleStatusHeader::default();
        let room = (driver.max_transfer() - size_of_val(&header)) / size_of::<HandleStatus>();
        let mut list = vec![HandleStatus::default(); room.min(MOST_IDENTIFIERS)];
        let length = size_of_val(&header) + list.as_bytes().len();
        let buffer = driver.allocate(length)?;
        let command = Command {
            opcode: nvm::Opcode::ManagementReceive.0,
            nsid,
            dptr: driver.describe(buffer.address(), length)?,
            cdw10: ManagementCdw10::new().with_operation(HANDLE_STATUS).into(),
            cdw11: u32::try_from(length / 4 - 1)?,
            ..Default::default()
        };
        match queue.run(&command, &*driver.clock()) {
            // FDP is disabled.
            Err(Error::Failed { .. }) => return Ok(placement),
            outcome => outcome?,
        };
        buffer.slice().copy_to(header.as_mut_bytes());
        buffer.slice().offset(size_of_val(&header))?.copy_to(list.as_mut_bytes());
        placement.identifiers = list.iter().take(header.count.into()).map(|it| it.pid).collect();
        Ok(placement)
    }

    fn directive(&self) -> Directive {
        if self.identifiers.is_empty() { Directive::Streams } else { Directive::DataPlacement }
    }

    /// A write's directive and its specific value. The first call enables the directive.
    #[inline]
    pub fn resolve(&mut self, driver: &mut Driver, plid: u16) -> Result<(Directive, u16)> {
        if !self.is_enabled {
            self.enable(driver)?;
        }
        let count = self.identifiers.len();
        ensure!(
            count == 0 || usize::from(plid) < count,
            "plid={plid} is past the namespace's {count} placement identifiers; use 0 to {}, give \
             it more handles, or add --no-placement",
            count - 1
        );
        Ok((self.directive(), self.identifiers.get(usize::from(plid)).copied().unwrap_or(plid)))
    }

    #[cold]
    fn enable(&mut self, driver: &mut Driver) -> Result<()> {
        let command = Command {
            nsid: self.nsid,
            cdw11: DirectiveCdw11::new().with_operation(ENABLE_DIRECTIVE).into(),
            cdw12: EnableCdw12::new().with_enable(true).with_which(self.directive().0).into(),
            ..Default::default()
        };
        driver.admin(admin::Opcode::DirectiveSend, command).context(
            "it has a plid, and the namespace has neither FDP nor Streams; use a drive that has \
             one, such as --profile fdp, or add --no-placement",
        )?;
        self.is_enabled = true;
        Ok(())
    }
}
