//! Tests from a driver's seat, of what the conformance suite cannot see from outside.

#![expect(clippy::cast_possible_truncation)]

mod allocation;
mod controllers;
mod dataless;
mod flash;
mod hostile;
mod in_flight;
mod options;
mod samples;
mod sleep;
mod time;
