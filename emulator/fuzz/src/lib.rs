//! A hostile driver, and the fuzz targets. docs/reference/hardening.md says how to run them.
//!
//! | Module | Job |
//! |---|---|
//! | `driver` | Sends commands under the test kit's guard, and accounts for each |
//! | `choices`, `commands`, `pointers`, `settings`, `drives` | Make an input's bytes into things to try |
//! | `targets` | One function for each target, which panics at a finding |

#![expect(clippy::unwrap_used, clippy::cast_possible_truncation, reason = "a panic is a finding")]

mod choices;
mod commands;
mod driver;
mod drives;
mod pointers;
mod settings;
pub mod targets;

pub use driver::Tally;
