//! The Computational Programs command set.

pub mod execute;
pub mod logs;
pub mod management;

use nvmelab_spec::compute::Opcode;

use super::sets;
use super::table::Row;

pub const COMMANDS: &[Row] = &[
    Row::new(Opcode::Flush.0, sets::flush_nothing),
    Row::new(Opcode::ExecuteProgram.0, execute::execute).changes_data(),
];
