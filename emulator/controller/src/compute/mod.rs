//! The Computational Programs command set. Programs and range sets outlast a reset, but not a restart.

pub mod execute;
pub mod logs;
pub mod programs;
pub mod ranges;

use std::collections::BTreeMap;
use std::rc::Rc;

use nvmelab_config::ComputeLimits;
use nvmelab_programs::{Builtin, MAX_RANGES};
use nvmelab_spec::Status;
use nvmelab_spec::compute::{Namespace, Opcode};

use self::programs::Slot;
use self::ranges::RangeSet;
use crate::command_sets;
use crate::dispatch::Row;
use crate::error::{Failure, Result};
use crate::subsystem::namespace::{Contents, Namespaces};

pub const COMMANDS: &[Row] = &[
    Row::new(Opcode::Flush.0, command_sets::flush_nothing),
    Row::new(Opcode::ExecuteProgram.0, execute::execute).changes_data(),
];

/// The power of two that a range's length is a multiple of.
const RANGE_GRANULARITY: u16 = 2;

pub struct ComputeNamespace {
    pub limits: ComputeLimits,
    /// By program index. The device-defined programs are first.
    slots: Vec<Option<Slot>>,
    /// A run holds a reference to its set, which is then in use.
    sets: BTreeMap<u16, Rc<RangeSet>>,
}

impl ComputeNamespace {
    pub fn new(limits: ComputeLimits) -> Self {
        let mut slots: Vec<_> = Builtin::ALL.map(|builtin| Some(Slot::builtin(builtin))).into();
        slots.resize_with(Builtin::ALL.len() + usize::from(limits.program_slots), || None);
        Self { limits, slots, sets: BTreeMap::new() }
    }

    /// CNS 05h.
    pub fn identify(&self) -> Namespace {
        Namespace {
            maxact: self.limits.active_programs,
            maxmemrs: self.limits.range_sets,
            mrsg: RANGE_GRANULARITY,
            maxmemr: MAX_RANGES.try_into().unwrap_or(u8::MAX),
            maxpb: self.limits.program_memory.0 >> 20,
            ..Default::default()
        }
    }
}

impl Namespaces {
    fn compute(&mut self, nsid: u32) -> Result<&mut ComputeNamespace> {
        match &mut self.active(nsid)?.contents {
            Contents::Compute(compute) => Ok(compute),
            _ => Err(Failure::new(Status::InvalidNamespace, "it is not a compute namespace")),
        }
    }
}
