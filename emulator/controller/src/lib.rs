//! An NVMe controller that knows its host only through the [`Host`] trait.
//!
//! The owner forwards BAR0 accesses to [`Controller::read_register`] and
//! [`Controller::write_register`], calls [`Controller::poll`] while it finds work, and calls
//! [`Controller::prepare_to_sleep`] before it waits. A Read or Write makes no allocation or system
//! call, unless it waits for an image's disk or needs new room, the power can be cut, or there are
//! several threads.
//!
//! A drive with two controllers has two hosts. The owner gives each a turn, after [`Controller::select`].
//!
//! | Module | Job |
//! |---|---|
//! | `registers`, `doorbell` | What the host writes to |
//! | `engine`, `queue`, `interrupts` | Fetching commands, posting completions |
//! | `parallel` | The same for Reads and Writes, on several threads |
//! | `dispatch` | The command tables' rows, and the one place where an outcome becomes a status |
//! | `command_sets` | Which set an I/O command belongs to |
//! | `admin`, `nvm`, `zoned`, `kv`, `memory`, `compute` | One table and its handlers for each command set |
//! | `files` | Read, Write and Flush of the ordinary files that are served through the drive |
//! | `transfer` | PRPs and SGLs |
//! | `subsystem` | Namespaces, counters and the record: all that an image keeps |
//! | `syncing`, `repair` | Waiting for an image's disk; dropping its damaged pairs |
//! | `modelled` | A command's way through `placement`, `flash`, `timing`, `trace` and `faults`, if any is on |
//! | `faults`, `power` | Rules and the drive's condition; the write cache and power cuts |
//! | `multipath`, `reservations` | A second controller, ANA, and which host may use a namespace |
//! | `background` | Self-tests, sanitize operations and alerts, which end at a time |
//!
//! Everything that a host supplies is untrusted. Queue entries and descriptors are copied before
//! they are checked, and no pointer into host memory is kept between calls.

mod admin;
mod background;
mod command_sets;
mod compute;
mod controller;
mod counters;
mod decode;
mod dispatch;
mod doorbell;
mod engine;
mod error;
mod error_log;
mod events;
mod faults;
mod files;
mod flash;
mod fused;
mod host;
mod interrupts;
mod kv;
mod memory;
mod modelled;
mod multipath;
mod nvm;
mod outline;
mod parallel;
mod placement;
mod power;
mod queue;
mod registers;
mod repair;
mod reservations;
mod subsystem;
mod syncing;
mod timing;
mod trace;
mod transfer;
mod zoned;

pub use controller::{Controller, Reset};
pub use engine::{Rest, Workspace};
pub use faults::RuleStatus;
pub use files::{FileCommand, FileOutcome, FileTransfer};
pub use host::{Access, Host, SharedHost, Trouble};
pub use multipath::ana::{AnaRow, AnaState};
pub use nvmelab_media::{DamagedPair, SyncEvent};
pub use outline::{BlockOutline, Outline};
pub use power::PowerCut;
pub use repair::Repair;
pub use subsystem::{StartError, Storage};
pub use trace::{TraceEntry, TracePage};
pub use zoned::changes::ZoneFate;

#[expect(clippy::cast_possible_truncation, reason = "only 64-bit hosts are supported")]
const fn index(number: u64) -> usize {
    number as usize
}

#[expect(clippy::cast_possible_truncation, reason = "a logarithm of 64 bits is below 64")]
const fn log2(value: usize) -> u8 {
    value.ilog2() as u8
}
