//! The NVM command set.

pub mod compare;
pub mod copy;
pub mod dataless;
pub mod identify;
pub mod lba_status;
pub mod read_write;

use nvmelab_spec::nvm::Opcode;

use super::placement::handles;
use super::table::Row;
use crate::subsystem::timing::Class;

pub const COMMANDS: &[Row] = &[
    Row::new(Opcode::Flush.0, read_write::flush).timed_as(Class::Flush),
    Row::new(Opcode::Write.0, read_write::write).writes_blocks(),
    Row::new(Opcode::Read.0, read_write::read).timed_as(Class::Read),
    Row::new(Opcode::WriteUncorrectable.0, dataless::write_uncorrectable)
        .writes_blocks()
        .only_if(|config| config.write_uncorrectable),
    Row::new(Opcode::Compare.0, compare::compare)
        .timed_as(Class::Read)
        .only_if(|config| config.compare),
    Row::new(Opcode::WriteZeroes.0, dataless::write_zeroes)
        .writes_blocks()
        .only_if(|config| config.write_zeroes),
    Row::new(Opcode::DatasetManagement.0, dataless::dataset_management)
        .timed_as(Class::Deallocate)
        .changes_data()
        .only_if(|config| config.dataset_management),
    Row::new(Opcode::Verify.0, read_write::verify)
        .timed_as(Class::Read)
        .only_if(|config| config.verify),
    Row::new(Opcode::Copy.0, copy::copy).writes_blocks().only_if(|config| config.copy),
    Row::new(Opcode::ManagementReceive.0, handles::receive).only_if(|config| config.derived.fdp),
    Row::new(Opcode::ManagementSend.0, handles::send).only_if(|config| config.derived.fdp),
];
