//! The revisions of the Base Specification, and what each brings.
//! docs/reference/identity.md lists that.

use nvmelab_spec::registers::Version;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The revision of the Base Specification that the controller claims.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
pub enum Revision {
    #[serde(rename = "1.2", alias = "1.2.0")]
    V1_2,
    #[serde(rename = "1.2.1")]
    V1_2_1,
    #[serde(rename = "1.3", alias = "1.3.0")]
    V1_3,
    #[serde(rename = "1.4", alias = "1.4.0")]
    V1_4,
    #[serde(rename = "2.0", alias = "2.0.0")]
    V2_0,
    #[serde(rename = "2.1", alias = "2.1.0")]
    V2_1,
    #[serde(rename = "2.2", alias = "2.2.0")]
    V2_2,
    #[serde(rename = "2.3", alias = "2.3.0")]
    V2_3,
}

/// The keys of `[controller]` that switch on what came with each revision.
const ARRIVALS: &[(Revision, &[&str])] = &[
    (Revision::V1_2_1, &["log_offsets", "long_host_identifier"]),
    (Revision::V1_3, &["sanitize", "self_test", "shadow_doorbells", "telemetry", "timestamp"]),
    (
        Revision::V1_4,
        &[
            "endurance_group",
            "granularity_list",
            "host_behavior",
            "lba_status",
            "verify",
            "write_protection",
        ],
    ),
    (Revision::V2_0, &["copy", "key_value", "zoned"]),
    (Revision::V2_1, &["allocated_lba_status", "allocated_notices", "copy_across", "fast_copy"]),
];

impl Revision {
    pub fn base(self) -> Version {
        match self {
            Self::V1_2 => Version::of(1, 2),
            Self::V1_2_1 => Version::from(Version::of(1, 2).into_bits() + 1),
            Self::V1_3 => Version::of(1, 3),
            Self::V1_4 => Version::of(1, 4),
            Self::V2_0 => Version::of(2, 0),
            Self::V2_1 => Version::of(2, 1),
            Self::V2_2 => Version::of(2, 2),
            Self::V2_3 => Version::of(2, 3),
        }
    }

    /// The NVM Command Set that goes with it. Before 2.1 there was no field to report that in.
    pub fn nvm(self) -> Version {
        match self {
            Self::V2_3 => Version::of(1, 2),
            Self::V2_1 | Self::V2_2 => Version::of(1, 1),
            _ => Version::new(),
        }
    }

    /// Whether CAP.CRMS and the CRTO property exist.
    pub fn has_ready_modes(self) -> bool {
        self >= Self::V2_0
    }

    /// The switches that are off unless a profile says otherwise. Drives of 1.4 took most of what
    /// followed as technical proposals, so that revision has everything.
    pub(crate) fn later_switches(self) -> impl Iterator<Item = &'static str> {
        let later = ARRIVALS.iter().filter(move |(since, _)| self < *since && self != Self::V1_4);
        later.flat_map(|(_, keys)| keys.iter().copied())
    }
}
