//! Whether a passthrough command stays within limited grants. What is not listed here is refused.

use nvmelab_controller::{BlockOutline, Outline};
use nvmelab_spec::command::qword;
use nvmelab_spec::compute::MemoryOpcode;
use nvmelab_spec::identify::Csi;
use nvmelab_spec::nvm::{CopyCdw12, DatasetRange, IoCdw12, NarrowCopyRange, Opcode, WideCopyRange};
use nvmelab_spec::zoned::{ReceiveCdw13, SendCdw13};
use nvmelab_spec::{ALL_NAMESPACES, Command, admin, kv, zoned};
use zerocopy::FromBytes;

use crate::grant::{Grants, WHOLE};

const READ: bool = false;
const WRITE: bool = true;

/// The number of descriptors in a command's data, and the size of each, if they name blocks.
pub fn descriptors(command: &Command, outline: &Outline) -> Option<(usize, usize)> {
    let copy = CopyCdw12::from(command.cdw12);
    let (last, size) = match Opcode(command.opcode) {
        _ if outline.blocks.is_none() => return None,
        Opcode::DatasetManagement => (command.cdw10.to_le_bytes()[0], size_of::<DatasetRange>()),
        Opcode::Copy if copy.desfmt() & 1 == 0 => (copy.nr(), size_of::<NarrowCopyRange>()),
        Opcode::Copy => (copy.nr(), size_of::<WideCopyRange>()),
        _ => return None,
    };
    Some((usize::from(last) + 1, size))
}

impl Grants {
    pub fn allow_admin(&self, command: &Command) -> bool {
        use admin::Opcode;
        [Opcode::Identify, Opcode::GetLogPage, Opcode::GetFeatures]
            .contains(&Opcode(command.opcode))
            && ([0, ALL_NAMESPACES].contains(&command.nsid) || self.touch(command.nsid, READ))
    }

    /// `listed` is a copy of its [`descriptors`].
    pub fn allow_io<'a>(
        &self,
        command: &Command,
        outline: &Outline,
        listed: impl Iterator<Item = &'a [u8]>,
    ) -> bool {
        let whole = |write| self.cover(command.nsid, WHOLE, write);
        match (Opcode(command.opcode), outline.csi, &outline.blocks) {
            (Opcode::Flush, ..) => self.touch(command.nsid, READ),
            (Opcode::ReservationReport, ..) => whole(READ),
            (
                Opcode::ReservationRegister
                | Opcode::ReservationAcquire
                | Opcode::ReservationRelease,
                ..,
            ) => whole(WRITE),
            (.., Some(blocks)) => self.allow_on_blocks(command, blocks, listed),
            (_, Csi::KeyValue, _) => match kv::Opcode(command.opcode) {
                kv::Opcode::Retrieve | kv::Opcode::List | kv::Opcode::Exist => whole(READ),
                kv::Opcode::Store | kv::Opcode::Delete => whole(WRITE),
                _ => false,
            },
            // Memory Copy and Execute Program reach other namespaces.
            (_, Csi::Memory, _) => match MemoryOpcode(command.opcode) {
                MemoryOpcode::MemoryRead => whole(READ),
                MemoryOpcode::MemoryWrite | MemoryOpcode::MemoryFill => whole(WRITE),
                _ => false,
            },
            _ => false,
        }
    }

    fn cover_from(&self, nsid: u32, first: u64, count: u64, write: bool) -> bool {
        self.cover(nsid, first..first.saturating_add(count), write)
    }

    fn allow_on_blocks<'a>(
        &self,
        command: &Command,
        blocks: &BlockOutline,
        mut listed: impl Iterator<Item = &'a [u8]>,
    ) -> bool {
        let (nsid, slba) = (command.nsid, qword(command.cdw10, command.cdw11));
        let named = u64::from(IoCdw12::from(command.cdw12).nlb()) + 1;
        match Opcode(command.opcode) {
            Opcode::Read | Opcode::Compare | Opcode::Verify => {
                self.cover_from(nsid, slba, named, READ)
            }
            Opcode::Write | Opcode::WriteZeroes | Opcode::WriteUncorrectable => {
                self.cover_from(nsid, slba, named, WRITE)
            }
            Opcode::DatasetManagement => listed.all(|bytes| {
                DatasetRange::read_from_bytes(bytes).is_ok_and(|range| {
                    self.cover_from(nsid, range.slba, range.blocks.into(), WRITE)
                })
            }),
            Opcode::Copy => self
                .copied_blocks(command, listed)
                .is_some_and(|count| self.cover_from(nsid, slba, count, WRITE)),
            Opcode::ManagementReceive => self.touch(nsid, READ),
            Opcode::ManagementSend => self.cover(nsid, WHOLE, WRITE),
            _ => blocks.per_zone.is_some_and(|size| self.allow_on_zones(command, slba, size)),
        }
    }

    /// None if a source may not be read.
    fn copied_blocks<'a>(
        &self,
        command: &Command,
        listed: impl Iterator<Item = &'a [u8]>,
    ) -> Option<u64> {
        let format = CopyCdw12::from(command.cdw12).desfmt();
        let count_of = |bytes| {
            // The wide form starts like the narrow one.
            let (range, _) = NarrowCopyRange::read_from_prefix(bytes).ok()?;
            let nsid = match format {
                0 | 1 => command.nsid,
                2 | 3 => range.snsid,
                _ => return None,
            };
            let count = u64::from(range.nlb) + 1;
            self.cover_from(nsid, range.slba, count, READ).then_some(count)
        };
        listed.map(count_of).sum()
    }

    fn allow_on_zones(&self, command: &Command, slba: u64, zone_size: u64) -> bool {
        let whole = |write| self.cover(command.nsid, WHOLE, write);
        match zoned::Opcode(command.opcode) {
            zoned::Opcode::ManagementSend if SendCdw13::from(command.cdw13).select_all() => {
                whole(WRITE)
            }
            zoned::Opcode::ManagementSend | zoned::Opcode::Append => {
                self.cover_from(command.nsid, slba / zone_size * zone_size, zone_size, WRITE)
            }
            // An extended report has what others have stored in their zones' descriptors.
            zoned::Opcode::ManagementReceive => match ReceiveCdw13::from(command.cdw13).zra() {
                0 => self.touch(command.nsid, READ),
                _ => whole(READ),
            },
            _ => false,
        }
    }
}
