//! Asymmetric Namespace Access (Base §5.1.12.1.13, §8.1.1), and what Identify says of sharing.

use bitfield_struct::bitfield;

use crate::wire_struct;

#[bitfield(u8)]
pub struct Cmic {
    pub multiple_ports: bool,
    pub multiple_controllers: bool,
    __: bool,
    pub ana: bool,
    #[bits(4)]
    __: u8,
}

#[bitfield(u8)]
pub struct Anacap {
    /// A bit for each state that can be reported.
    #[bits(5)]
    pub states: u8,
    __: bool,
    pub group_fixed_while_attached: bool,
    pub host_chooses_group: bool,
}

wire_struct! {
    AnaHeader[16] {
        changes: u64,
        descriptors: u16,
        bytes_10: [u8; 6],
    }
}

wire_struct! {
    /// The NSIDs follow it.
    AnaDescriptor[32] {
        group: u32,
        members: u32,
        changes: u64,
        state: u8,
        bytes_17: [u8; 15],
    }
}
