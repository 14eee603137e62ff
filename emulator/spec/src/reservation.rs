//! Reservations (Base §5.1.12.1.32, §7.5 to §7.8).

use bitfield_struct::bitfield;
use open_enum::open_enum;

use crate::wire_struct;

/// Dword 10 of Reservation Register, Acquire and Release.
#[bitfield(u32)]
pub struct ReservationCdw10 {
    #[bits(3)]
    pub action: u8,
    pub iekey: bool,
    #[bits(4)]
    __: u8,
    /// Not in Register.
    pub rtype: u8,
    #[bits(14)]
    __: u16,
    /// A [`Persistence`]; Register only.
    #[bits(2)]
    pub cptpl: u8,
}

#[open_enum]
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum RegisterAction {
    Register = 0,
    Unregister = 1,
    Replace = 2,
}

#[open_enum]
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum AcquireAction {
    Acquire = 0,
    Preempt = 1,
    PreemptAndAbort = 2,
}

#[open_enum]
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum ReleaseAction {
    Release = 0,
    Clear = 1,
}

#[open_enum]
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Persistence {
    Unchanged = 0,
    Off = 2,
    On = 3,
}

/// Each is also the number of its bit in the Reservation Notification Mask.
#[open_enum]
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum NotificationType {
    RegistrationPreempted = 1,
    ReservationReleased = 2,
    ReservationPreempted = 3,
}

wire_struct! {
    Notification[64] {
        count: u64,
        kind: u8,
        /// How many more are waiting.
        available: u8,
        bytes_10: [u8; 2],
        nsid: u32,
        bytes_16: [u8; 48],
    }
}

wire_struct! {
    /// The extended form is padded to the size of an [`ExtendedRegistrant`].
    ReportHeader[24] {
        generation: u32,
        rtype: u8,
        registrants: u16,
        bytes_7: [u8; 2],
        ptpls: u8,
        bytes_10: [u8; 14],
    }
}

wire_struct! {
    Registrant[24] {
        cntlid: u16,
        /// Bit 0: it holds the reservation.
        rcsts: u8,
        bytes_3: [u8; 5],
        hostid: u64,
        rkey: u64,
    }
}

wire_struct! {
    ExtendedRegistrant[64] {
        cntlid: u16,
        rcsts: u8,
        bytes_3: [u8; 5],
        rkey: u64,
        hostid: [u64; 2],
        bytes_32: [u8; 32],
    }
}
