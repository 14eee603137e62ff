//! The `[condition]` table: faults of the whole drive. docs/reference/faults.md explains each key.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::MAX_NAMESPACES;
use crate::check::{Checked, check_range};
use crate::units::{Time, as_text};

/// What follows when the host sets CC.EN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Condition {
    pub ready: Ready,
    /// The temperature is in degrees Celsius.
    pub temperature: i32,
    pub available_spare: u8,
    pub percentage_used: u8,
    pub degraded: bool,
    pub read_only: bool,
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
