//! Fault rules: which of them fire on a command, and what they then do to it.

pub mod corrupt;
pub mod rules;
