//! The formats of key-value namespaces.

use nvmelab_spec::kv::LONGEST_KEY;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Size;
use crate::check::{Checked, check, check_range};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KvFormat {
    /// The longest key: 1 to 16 bytes.
    pub max_key: u8,
    /// The longest value: from 1 byte to `controller.max_transfer`.
    pub max_value: Size,
    /// The most keys, or 0 for no limit. Beyond it, a new key gets Capacity Exceeded.
    pub max_keys: u32,
}

impl Default for KvFormat {
    fn default() -> Self {
        Self { max_key: LONGEST_KEY, max_value: Size(1 << 20), max_keys: 0 }
    }
}

impl KvFormat {
    /// How many Identify has room for.
    pub const MOST: usize = 16;
    pub const SMALLEST_NAMESPACE: Size = Size(4096);
    pub const LARGEST_NAMESPACE: Size = Size(16 << 40);

    pub fn validate(self, table: &str, max_transfer: Size) -> Checked {
        check_range(&format!("{table}.max_key"), self.max_key, 1..=LONGEST_KEY)?;
        check(
            !self.max_value.is_zero(),
            &format!("{table}.max_value"),
            || "no value would fit; use 1 or more",
        )?;
        let (value, transfer) = (self.max_value, max_transfer);
        check(value <= transfer, &format!("{table}.max_value"), || {
            format!(
                "no command could move {value}; use at most {transfer}, or raise controller.max_transfer"
            )
        })
    }
}
