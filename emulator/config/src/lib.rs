//! What a drive is made of, and which combinations can work.
//!
//! [`profile`] reads a [`Config`] from TOML. `combinations` has the one table of what cannot go
//! together. Most other modules hold one table of a profile, with its checks.
//!
//! The doc comment of each key is written for users: `tools/reference.py` makes the manual's
//! reference of keys from the schema that the tables derive.

mod check;
mod combinations;
mod compute;
mod condition;
mod config;
mod controller;
mod fault;
mod flash;
mod format;
mod history;
mod identity;
mod kv_format;
mod latency;
mod limits;
mod names;
mod namespace;
mod nand;
mod power;
pub mod profile;
mod revision;
mod size;
mod units;
mod zoning;

pub use self::check::ConfigError;
pub use self::combinations::{Choice, check_combination};
pub use self::compute::ComputeLimits;
pub use self::condition::{Condition, Ready};
pub use self::config::Config;
pub use self::controller::{AtomicBlocks, ControllerConfig};
pub use self::fault::{Dropped, MAX_RULES, Part, RuleConfig, Then};
pub use self::flash::{FdpConfig, FlashConfig, Handles, MAX_PLACEMENT_HANDLES, WhenFull};
pub use self::format::{Format, LbaFormat};
pub use self::history::History;
pub use self::identity::{Hex, NamespaceIdentity};
pub use self::kv_format::KvFormat;
pub use self::latency::{Distribution, LatencyConfig};
pub use self::limits::{
    ANA_GROUPS, LAST_LENT, MAX_CONTROLLERS, MAX_ENDURANCE_GROUPS, MAX_NAMESPACES, PLAIN_FORMATS,
};
pub use self::names::choose_name;
pub use self::namespace::{Kind, NamespaceConfig};
pub use self::power::{PowerState, Watts};
pub use self::revision::Revision;
pub use self::size::Size;
pub use self::units::{Percent, Time};
pub use self::zoning::Zoning;
