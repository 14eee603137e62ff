//! The subcommands of `nvmelab` that are written in Rust.

pub mod control;
pub mod ctl;
pub mod describe;
mod event_loop;
mod file_limit;
pub mod perf;
pub mod preload;
mod preload_socket;
pub mod profile;
pub mod record;
mod relay;
pub mod repair;
pub mod serve;
mod signals;
mod storage;

/// The exit status after an error.
pub const COULD_NOT_RUN: u8 = 2;
