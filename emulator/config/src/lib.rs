//! What a drive is made of, and which combinations can work.
//!
//! [`profile`] reads a [`Config`] from TOML. Each other module holds one table of it, with its checks.

mod check;
mod compute;
mod condition;
mod controller;
mod fault;
mod flash;
mod format;
mod kv_format;
mod latency;
mod names;
mod namespace;
pub mod profile;
mod size;
mod units;
mod zoning;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::check::ConfigError;
use self::check::{Checked, check, check_range};
pub use self::compute::ComputeLimits;
pub use self::condition::{Condition, Ready};
use self::controller::Derived;
pub use self::controller::{ControllerConfig, MAX_CONTROLLERS, Revision};
pub use self::fault::{Dropped, MAX_RULES, Part, RuleConfig, Then, sends_data};
pub use self::flash::{FdpConfig, FlashConfig, Handles, MAX_PLACEMENT_HANDLES};
pub use self::format::{Format, LbaFormat};
pub use self::kv_format::KvFormat;
pub use self::latency::{Distribution, LatencyConfig};
pub use self::names::TABLES;
pub use self::namespace::{Kind, NamespaceConfig};
pub use self::size::Size;
pub use self::units::Percent;
pub use self::zoning::Zoning;

/// The highest NSID.
pub const MAX_NAMESPACES: u32 = 256;
/// Served files take the NSIDs after the namespaces', up to this one.
pub const LAST_LENT: u32 = MAX_NAMESPACES + 64;
/// They are numbered from 1. With more, the log would not fit the smallest MDTS, as Linux requires.
pub const ANA_GROUPS: u32 = 32;
/// All namespaces together. They are mapped whole, in 128 TiB of address space.
const MAX_CAPACITY: Size = Size(32 << 40);
/// Left for new namespaces by default: enough for one with addresses above 2^32.
const SPARE_CAPACITY: u64 = 4 << 40;
const USUAL_CACHE: Size = Size(16 << 20);
const MAX_FORMATS: usize = 64;
/// The most formats that a host sees unless it asks for extended ones (NVM §5.5).
pub const PLAIN_FORMATS: u8 = 16;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// One line, for the list of profiles.
    pub description: String,
    pub controller: ControllerConfig,
    /// By NSID.
    #[serde(rename = "namespace")]
    pub namespaces: BTreeMap<u32, NamespaceConfig>,
    pub flash: Option<FlashConfig>,
    pub fdp: Option<FdpConfig>,
    #[serde(skip_serializing_if = "LatencyConfig::is_off")]
    pub latency: LatencyConfig,
    #[serde(skip_serializing_if = "Condition::is_healthy")]
    pub condition: Condition,
    /// By name.
    #[serde(rename = "fault", skip_serializing_if = "BTreeMap::is_empty")]
    pub rules: BTreeMap<String, RuleConfig>,
}

impl Config {
    pub fn of_controller(&self) -> ControllerConfig {
        let (streams, fdp) = (self.flash.map_or(0, |flash| flash.streams), self.fdp.is_some());
        let [memory, compute] =
            [&[Kind::Memory], &[Kind::Compute]].map(|kind| self.of_kinds(kind).next().is_some());
        ControllerConfig {
            derived: Derived { streams, fdp, memory, compute },
            ..self.controller.clone()
        }
    }

    /// Gives the write cache its usual size if a rule can cut the power, or else a `controlled`
    /// drive's user. Where neither can, writes are spared the cost of being revocable.
    pub fn expect_power_cuts(&mut self, controlled: bool) -> Checked {
        let expected = controlled || self.rules.values().any(RuleConfig::cuts_power);
        if expected && self.controller.can_lose_writes() {
            self.controller.cache_size.get_or_insert(USUAL_CACHE);
        }
        let unused = !expected && self.controller.cache_size.is_some_and(|size| !size.is_zero());
        check(
            !unused,
            "controller.cache_size",
            || "nothing can cut the power; remove it, or add --control, or a rule that does",
        )
    }

    /// What several threads will leave to the first, of the work that they are for.
    pub fn unshared_work(&self) -> Option<&'static str> {
        if self.controller.threads == 1 {
            None
        } else if self.of_kinds(&[Kind::Nvm, Kind::Zoned]).next().is_none() {
            Some("every command, since no namespace has blocks")
        } else if !self.latency.is_off() || !self.rules.is_empty() {
            Some("every command while there is latency or a fault rule")
        } else {
            let is_cached = self.controller.cache_size.is_some_and(|size| !size.is_zero());
            is_cached.then_some("every write, unless controller.cache_size is 0")
        }
    }

    /// The controller's formats, followed by any other that a namespace starts with.
    pub fn formats(&self) -> Vec<LbaFormat> {
        let blocks = self.of_kinds(&[Kind::Nvm, Kind::Zoned]);
        joined(&self.controller.formats, blocks.map(|namespace| namespace.format().lba))
    }

    /// Likewise for key-value namespaces. If that gives none, there is the default.
    pub fn kv_formats(&self) -> Vec<KvFormat> {
        let own = self.of_kinds(&[Kind::Kv]).map(NamespaceConfig::kv_format);
        let (formats, default) = (joined(&self.controller.kv_formats, own), KvFormat::default());
        let max_value = default.max_value.min(self.controller.max_transfer);
        if formats.is_empty() { vec![KvFormat { max_value, ..default }] } else { formats }
    }

    /// For the zoned namespaces that a host creates: that of the profile's first, or the default.
    pub fn zoning(&self) -> Zoning {
        self.of_kinds(&[Kind::Zoned]).next().unwrap_or(&NamespaceConfig::default()).zoning()
    }

    fn of_kinds(&self, kinds: &'static [Kind]) -> impl Iterator<Item = &NamespaceConfig> {
        self.namespaces.values().filter(|namespace| kinds.contains(&namespace.kind))
    }

    /// The same drive, with every default spelt out.
    pub fn filled(&self) -> Self {
        let namespaces =
            self.namespaces.iter().map(|(nsid, table)| (*nsid, table.filled_for(&self.controller)));
        Self { namespaces: namespaces.collect(), ..self.clone() }
    }

    fn allocated(&self) -> Size {
        Size(
            self.namespaces
                .values()
                .fold(0, |sum, namespace| namespace.stored().0.saturating_add(sum)),
        )
    }

    pub fn capacity(&self) -> Size {
        // On flash, room that no namespace has would act as spare space.
        let roomy = self.controller.namespace_management && self.flash.is_none();
        let spare = if roomy { SPARE_CAPACITY } else { 0 };
        self.controller
            .capacity
            .unwrap_or(MAX_CAPACITY.min(Size(self.allocated().0.saturating_add(spare))))
    }

    pub fn validate(&self) -> Checked {
        self.controller.validate()?;
        let controller = self.of_controller();
        for (&nsid, namespace) in &self.namespaces {
            let key = format!("namespace.{nsid}");
            check_range(&key, nsid, 1..=MAX_NAMESPACES)?;
            namespace.validate(&key, &controller)?;
        }
        let allocated = self.allocated();
        check(allocated <= MAX_CAPACITY, "namespace", || {
            format!("the sizes add up to {allocated}; keep them to {MAX_CAPACITY}")
        })?;
        check_range("controller.capacity", self.capacity(), allocated..=MAX_CAPACITY)?;

        let enables =
            controller.copy || controller.derived.memory || !controller.copy_formats_enabled;
        check(
            enables,
            "controller.copy_formats_enabled",
            || "there is no Copy; remove it, or set controller.copy",
        )?;
        check(
            controller.count == 1 || controller.derived.streams == 0,
            "flash.streams",
            || "two controllers cannot share streams; remove it, or set controller.count to 1",
        )?;
        controller.check_threads(self.flash.is_some(), "[flash]")?;
        controller.check_threads(controller.ana, "controller.ana")?;
        controller.check_threads(controller.reservations, "controller.reservations")?;
        self.validate_flash()?;
        self.latency.validate(&controller)?;
        self.condition.validate()?;
        for nsid in &self.condition.missing_namespaces {
            check(self.namespaces.contains_key(nsid), "condition.missing_namespaces", || {
                format!("there is no namespace {nsid}; name one that the profile has")
            })?;
        }
        check_range("fault (how many)", self.rules.len(), 0..=MAX_RULES)?;
        self.rules.iter().try_for_each(|(name, rule)| rule.validate(name, &controller))?;

        let formats = self.formats();
        check_range(
            "controller.formats (how many, with the namespaces' own)",
            formats.len(),
            1..=MAX_FORMATS,
        )?;
        check_range(
            "controller.kv_formats (how many, with the namespaces' own)",
            self.kv_formats().len(),
            1..=KvFormat::MOST,
        )?;
        if needs_extensions(&formats) {
            let cause = "a wide guard, a storage tag, or more than 16 formats";
            check(self.controller.host_behavior, "controller.host_behavior", || {
                format!("a host needs it to use {cause}; set it to true")
            })?;
            check(self.controller.version != Revision::V1_4, "controller.version", || {
                format!("1.4 does not have {cause}; use \"2.2\"")
            })?;
        }
        Ok(())
    }
}

/// A list, followed by whichever of `more` it lacks.
fn joined<T: Copy + PartialEq>(list: &[T], more: impl Iterator<Item = T>) -> Vec<T> {
    more.fold(list.to_vec(), |mut list, item| {
        if !list.contains(&item) {
            list.push(item);
        }
        list
    })
}

/// Whether a host must set LBAFEE to use all of these formats.
pub fn needs_extensions(formats: &[LbaFormat]) -> bool {
    formats.len() > PLAIN_FORMATS.into() || formats.iter().any(|format| format.is_extension())
}
