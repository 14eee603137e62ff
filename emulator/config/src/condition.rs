//! The `[condition]` table: faults of the whole drive.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::MAX_NAMESPACES;
use crate::check::{Checked, check_range};
use crate::units::{Time, as_text};

/// What follows when the host sets CC.EN: a time until CSTS.RDY rises, or `"never"`, or `"fatal"`
/// to set CSTS.CFS instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub enum Ready {
    After(Time),
    Never,
    Fatal,
}

as_text!(Ready);

impl FromStr for Ready {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "never" => Ok(Self::Never),
            "fatal" => Ok(Self::Fatal),
            _ => text.parse().map(Self::After).map_err(|why| format!("{why}, or never, or fatal")),
        }
    }
}

impl fmt::Display for Ready {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::After(time) => time.fmt(f),
            Self::Never => f.write_str("never"),
            Self::Fatal => f.write_str("fatal"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Condition {
    /// How the controller becomes ready. CAP.TO promises 10 seconds.
    pub ready: Ready,
    /// The composite temperature, from -100 to 200 °C. The warning begins at the host's threshold,
    /// which starts at `controller.warning_temperature`. A drive with `controller.thermal` slows
    /// down.
    pub temperature: i32,
    /// Available Spare, in percent. The warning begins below `controller.spare_threshold`.
    pub available_spare: u8,
    /// Percentage Used: up to 255. Wear adds to it.
    pub percentage_used: u8,
    /// The reliability warning. With this, `read_only` or too little spare, self-tests fail.
    pub degraded: bool,
    /// The read-only warning. Namespaces say that they are write protected. A change to blocks gets
    /// Attempted Write to Read Only Range. One to pairs gets Namespace is Write Protected, as do
    /// Format, Sanitize and Namespace Management.
    pub read_only: bool,
    /// These NSIDs become inactive, with a notice. They come back with their contents.
    pub missing_namespaces: BTreeSet<u32>,
}

impl Default for Condition {
    fn default() -> Self {
        Self {
            ready: Ready::After(Time(0)),
            temperature: 35,
            available_spare: 100,
            percentage_used: 0,
            degraded: false,
            read_only: false,
            missing_namespaces: BTreeSet::new(),
        }
    }
}

impl Condition {
    pub fn is_healthy(&self) -> bool {
        *self == Self::default()
    }

    pub fn kelvins(&self) -> u16 {
        (self.temperature + 273).try_into().unwrap_or(0)
    }

    pub fn validate(&self) -> Checked {
        check_range("condition.temperature (in °C)", self.temperature, -100..=200)?;
        check_range("condition.available_spare", self.available_spare, 0..=100)?;
        self.missing_namespaces.iter().try_for_each(|nsid| {
            check_range("condition.missing_namespaces", *nsid, 1..=MAX_NAMESPACES)
        })
    }
}
