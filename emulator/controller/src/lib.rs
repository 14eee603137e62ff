//! An NVMe drive whose controllers each know their host only through the [`Host`] trait.
//!
//! For each controller, the owner forwards BAR0 accesses to [`Drive::read_register`] and
//! [`Drive::write_register`], calls [`Drive::poll`] while it finds work, and calls
//! [`Drive::prepare_to_sleep`] before it waits. A Read or Write makes no allocation or system
//! call, unless it waits for an image's disk or needs new room, the power can be cut, or there are
//! several threads.
//!
//! A module uses only those below it in this table, and `tests/layers.rs` keeps that so.
//!
//! | Module | Job |
//! |---|---|
//! | `repair` | Dropping an image's damaged pairs |
//! | `drive` | [`Drive`]: registers, resets and power; fetching commands; the pipeline that each goes through |
//! | `commands` | A table and its handlers for each command set, and the checks that come before them |
//! | `controller` | What each controller has to itself: queues, interrupts, events, logs and commands in flight |
//! | `faults` | Which fault rules fire on a command, and what they do to it |
//! | `subsystem` | What the controllers share: namespaces of each kind, the flash, reservations and the record |
//! | `features` | The values of a controller's features |
//! | `transfer` | PRPs and SGLs |
//! | `error` | How a command ends |
//! | `host` | The host's memory, doorbells and interrupts |
//! | `clock` | All device time, real or virtual |
//!
//! Everything that a host supplies is untrusted. Queue entries and descriptors are copied before
//! they are checked, and no pointer into host memory is kept between calls.

mod clock;
mod commands;
mod controller;
mod drive;
mod error;
mod faults;
mod features;
mod host;
mod repair;
mod subsystem;
mod transfer;

use std::ops::Range;

pub use nvmelab_media::{DamagedPair, SyncEvent};

pub use self::clock::{Clock, VirtualClock};
pub use self::controller::registers::Reset;
pub use self::drive::Drive;
pub use self::drive::condition::AnaRow;
pub use self::drive::engine::{Rest, Workspace};
pub use self::drive::faults::RuleStatus;
pub use self::drive::outline::{BlockOutline, Outline};
pub use self::drive::power::PowerCut;
pub use self::drive::trace::{TraceEntry, TracePage};
pub use self::host::{Access, Host, SharedHost, Trouble};
pub use self::repair::Repair;
pub use self::subsystem::files::command::{FileCommand, FileOutcome, FileTransfer};
pub use self::subsystem::open::{StartError, Storage};
pub use self::subsystem::paths::AnaState;
pub use self::subsystem::zones::changes::ZoneFate;

#[expect(clippy::cast_possible_truncation, reason = "only 64-bit hosts are supported")]
const fn index(number: u64) -> usize {
    number as usize
}

#[expect(clippy::cast_possible_truncation, reason = "a logarithm of 64 bits is below 64")]
const fn log2(value: usize) -> u8 {
    value.ilog2() as u8
}

fn overlap(left: &Range<u64>, right: &Range<u64>) -> bool {
    left.start < right.end && right.start < left.end
}
