//! The `[history]` table: what a drive has been through before it is ours.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::{Checked, check_range};

/// Leaves room to count on, even in bytes, of which a data unit has 512,000.
const LARGEST: u64 = 10_000_000_000_000;

/// Each is added to the SMART field of its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    /// Data Units Read, of 512,000 bytes each.
    pub data_units_read: u64,
    /// Data Units Written, of 512,000 bytes each.
    pub data_units_written: u64,
    /// Host Read Commands.
    pub host_reads: u64,
    /// Host Write Commands.
    pub host_writes: u64,
    /// Controller Busy Time, which does not go on counting.
    pub busy_minutes: u64,
    /// Power Cycles.
    pub power_cycles: u64,
    /// Power On Hours.
    pub power_on_hours: u32,
    /// Unsafe Shutdowns.
    pub unsafe_shutdowns: u64,
    /// Media and Data Integrity Errors.
    pub media_errors: u64,
    /// Number of Error Information Log Entries.
    pub error_entries: u64,
    /// Warning Composite Temperature Time.
    pub warning_minutes: u32,
    /// Critical Composite Temperature Time.
    pub critical_minutes: u32,
}

impl History {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn validate(&self) -> Checked {
        let table = serde_json::json!(self);
        table.as_object().into_iter().flatten().try_for_each(|(key, value)| {
            check_range(&format!("history.{key}"), value.as_u64().unwrap_or(0), 0..=LARGEST)
        })
    }
}
