//! An NVMe subsystem and its controllers, for any transport.
//!
//! A transport enables a controller with [`Drive::write_property`], gives it commands with
//! [`Drive::submit`], and calls [`Drive::advance`] for those that wait. The drive reaches a command's
//! data through [`Buffers`], and hands back its completion through [`Transport`]. A Read or Write
//! makes no allocation or system call, unless it waits for an image's disk or needs new room, or
//! the power can be cut.
//!
//! A module uses only those below it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `repair` | Dropping an image's damaged pairs |
//! | `drive` | [`Drive`]: properties, resets and power, and the pipeline that each command goes through |
//! | `faults` | Which fault rules fire on a command, and how its data is corrupted |
//! | `commands` | A table and its handlers for each command set, and the checks that come before them |
//! | `controller` | What each controller has to itself: events, logs and commands in flight |
//! | `plan` | What fault rules will do to one command |
//! | `subsystem` | What the controllers share: namespaces of each kind, the flash, reservations and the record |
//! | `features` | The values of a controller's features |
//! | `request` | A command with its buffers, as a handler gets it |
//! | `transport` | The two traits that a transport implements |
//! | `error` | How a command ends |
//! | `queues` | How a transport's queues are named, changed and counted |
//! | `clock`, `numbers` | All device time, real or virtual; small conversions |
//!
//! Everything that a host supplies is untrusted. Descriptors are copied before they are checked.

mod clock;
mod commands;
mod controller;
mod drive;
pub mod error;
mod faults;
mod features;
mod numbers;
mod plan;
mod queues;
mod rate_limit;
mod repair;
mod request;
mod subsystem;
mod transport;

pub use nvmelab_media::{DamagedPair, SyncEvent};

pub use self::clock::{Clock, VirtualClock, nanoseconds};
pub use self::commands::sets::{Demand, demand};
pub use self::commands::typed::Operand;
pub use self::controller::properties::Reset;
pub use self::drive::Drive;
pub use self::drive::condition::AnaRow;
pub use self::drive::counters::{FlashSample, HandleRow};
pub use self::drive::faults::RuleStatus;
pub use self::drive::outline::{BlockOutline, Outline};
pub use self::drive::parallel::{SharedDrive, WorkerState};
pub use self::drive::power::{Outages, PowerCut};
pub use self::drive::sample::{Sample, ZoneSample};
pub use self::drive::stopwatch::Latencies;
pub use self::drive::trace::{TraceEntry, TracePage};
pub use self::faults::rules::check_rules;
pub use self::features::{BURST, Features};
pub use self::numbers::index;
pub use self::queues::{NewQueue, QueueChange, QueueCount, QueueCounters, QueueId, VectorCount};
pub use self::repair::Repair;
pub use self::subsystem::files::command::{FileCommand, FileOutcome, FileTransfer};
pub use self::subsystem::flash::points::Destination;
pub use self::subsystem::open::{StartError, Storage};
pub use self::subsystem::paths::AnaState;
pub use self::subsystem::zones::changes::ZoneFate;
pub use self::transport::{Access, Answer, BufferKind, Buffers, Rest, Transport};
