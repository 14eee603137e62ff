//! A hostile host for the controller, and the fuzz targets. docs/hardening.md says how to run them.
//!
//! | Module | Job |
//! |---|---|
//! | `machine`, `rig` | Host memory, and a controller with queues in it; the controller's tests use them too |
//! | `guard` | Stops any write to memory that no command has named |
//! | `driver` | Sends commands under that guard, and accounts for each |
//! | `choices`, `commands`, `pointers`, `settings`, `drives` | Make an input's bytes into things to try |
//! | `targets` | One function for each target, which panics at a finding |

#![expect(clippy::unwrap_used, clippy::cast_possible_truncation, reason = "a panic is a finding")]

mod choices;
mod commands;
mod driver;
mod drives;
mod guard;
pub mod machine;
mod pointers;
pub mod rig;
mod settings;
pub mod targets;

pub use driver::Tally;
