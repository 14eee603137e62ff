//! A whole profile, and the checks that span its tables.

mod flash;
mod groups;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::{Checked, check, check_range};
use crate::controller::Derived;
use crate::limits::MAX_CAPACITY;
use crate::{
    Choice, Condition, ControllerConfig, FdpConfig, FlashConfig, History, Kind, KvFormat,
    LatencyConfig, LbaFormat, MAX_NAMESPACES, MAX_RULES, NamespaceConfig, PLAIN_FORMATS,
    RuleConfig, Size, Zoning, check_combination,
};

/// This much is left for new namespaces by default, which is enough for addresses above 2^32.
const SPARE_CAPACITY: u64 = 4 << 40;
const USUAL_CACHE: Size = Size(16 << 20);
/// Without MDTS, a command can have 65536 blocks. Each with its metadata may be this large.
const UNLIMITED_BLOCK: Size = Size(8192);
const MAX_FORMATS: usize = 64;

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// One line about the profile, for the list of profiles.
    pub description: String,
    /// The controller. With several, the keys apply to each. A capability that is switched off is
    /// neither advertised nor accepted, and one that is newer than `version` is off by default. See
    /// docs/reference/identity.md and docs/reference/features.md.
    pub controller: ControllerConfig,
    /// A namespace, where N is its NSID, from 1 to 256. A key that does nothing for its kind is
    /// refused. See docs/reference/zns.md, docs/reference/kv.md and docs/reference/compute.md.
    #[serde(rename = "namespace")]
    pub namespaces: BTreeMap<u32, NamespaceConfig>,
    /// A flash translation layer with garbage collection, which a drive has only if this table is
    /// there. See docs/reference/flash.md.
    pub flash: Option<FlashConfig>,
    /// Flexible Data Placement, which a drive offers only if this table is there. It needs
    /// `[flash]`. See docs/reference/flash.md.
    pub fdp: Option<FdpConfig>,
    /// The time that commands take. See docs/reference/latency.md.
    #[serde(skip_serializing_if = "LatencyConfig::is_off")]
    pub latency: LatencyConfig,
    /// The health of the whole drive. See docs/reference/faults.md.
    #[serde(skip_serializing_if = "Condition::is_healthy")]
    pub condition: Condition,
    /// What the drive has been through before it starts. Each key is added to the controller's
    /// SMART field, and to that of the first endurance group.
    #[serde(skip_serializing_if = "History::is_empty")]
    pub history: History,
    /// A fault rule, which makes the commands that agree with all of its matching keys go wrong. A
    /// rule with neither `command` nor `queue = 0` is for I/O commands. See
    /// docs/reference/faults.md.
    #[serde(rename = "fault", skip_serializing_if = "BTreeMap::is_empty")]
    pub rules: BTreeMap<String, RuleConfig>,
}

impl Config {
    /// The `[controller]` table, with what the other tables mean for it.
    pub fn of_controller(&self) -> ControllerConfig {
        let has = |kinds| self.of_kinds(kinds).next().is_some();
        let formats = self.formats();
        let derived = Derived {
            flash: self.flash.is_some(),
            slc_cache: self.flash.is_some_and(|flash| flash.slc_cache.is_some()),
            idle_collection: self.flash.is_some_and(|flash| flash.idle_collection.is_some()),
            only_zones: has(&[Kind::Zoned]) && !has(&[Kind::Nvm, Kind::Kv]),
            streams: self.flash.map_or(0, |flash| flash.streams),
            fdp: self.fdp.is_some(),
            blocks: has(&[Kind::Nvm, Kind::Zoned]),
            memory: has(&[Kind::Memory]),
            compute: has(&[Kind::Compute]),
            extended_formats: formats.len() > PLAIN_FORMATS.into()
                || formats.iter().any(|format| format.is_extension()),
            last_endurance_group: *self.endurance_groups().end(),
            unlimited: self.controller.max_transfer.is_zero(),
            longest_transfer: match self.controller.max_transfer {
                Size(0) => UNLIMITED_BLOCK.bytes() << 16,
                limit => limit.bytes(),
            },
        };
        let max_transfer = self.controller.largest_transfer();
        ControllerConfig { derived, max_transfer, ..self.controller.clone() }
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

    /// The controller's formats, followed by any other that a namespace starts with.
    pub fn formats(&self) -> Vec<LbaFormat> {
        let blocks = self.of_kinds(&[Kind::Nvm, Kind::Zoned]);
        joined(&self.controller.formats, blocks.map(|namespace| namespace.format().lba))
    }

    /// The controller's key-value formats, followed by any other that a namespace starts with. If
    /// that gives none, there is the default.
    pub fn kv_formats(&self) -> Vec<KvFormat> {
        let own = self.of_kinds(&[Kind::Kv]).map(NamespaceConfig::kv_format);
        let (formats, default) = (joined(&self.controller.kv_formats, own), KvFormat::default());
        let max_value = default.max_value.min(self.controller.largest_transfer());
        if formats.is_empty() { vec![KvFormat { max_value, ..default }] } else { formats }
    }

    /// The zoned namespaces that a host creates are zoned like the profile's first, or by default.
    pub fn zoning(&self) -> Zoning {
        self.of_kinds(&[Kind::Zoned]).next().unwrap_or(&NamespaceConfig::default()).zoning()
    }

    fn of_kinds(&self, kinds: &'static [Kind]) -> impl Iterator<Item = &NamespaceConfig> {
        self.namespaces.values().filter(|namespace| kinds.contains(&namespace.kind))
    }

    /// The same drive, with every default spelt out.
    pub fn filled(&self) -> Self {
        let controller = self.of_controller();
        let namespaces =
            self.namespaces.iter().map(|(nsid, table)| (*nsid, table.filled_for(&controller)));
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

    fn validate_identifiers(&self) -> Checked {
        let mut owners = BTreeMap::new();
        for (nsid, namespace) in &self.namespaces {
            for (name, given, _) in namespace.identity.identifiers() {
                let owner = given.and_then(|hex| owners.insert((name, &hex.0), nsid));
                check(
                    owner.is_none(),
                    &format!("namespace.{nsid}.identity.{name}"),
                    || "another namespace has the same; give each its own",
                )?;
            }
        }
        Ok(())
    }

    pub fn validate(&self) -> Checked {
        self.controller.validate()?;
        let controller = self.of_controller();
        for (&nsid, namespace) in &self.namespaces {
            let key = format!("namespace.{nsid}");
            check_range(&key, nsid, 1..=MAX_NAMESPACES)?;
            check(nsid <= controller.max_namespaces, &key, || {
                format!("the NSID is not valid; raise controller.max_namespaces to {nsid}")
            })?;
            namespace.validate(&key, &controller)?;
        }
        self.validate_identifiers()?;
        self.history.validate()?;
        let (ranks, formats) = (controller.relative_performance.len(), self.formats().len());
        check(ranks <= formats, "controller.relative_performance", || {
            format!("there are {formats} formats; give at most one number for each")
        })?;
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
        self.validate_groups()?;
        let choices = [
            Choice::Latency.only_if(!self.latency.is_off()),
            Choice::RawFile.only_if(self.namespaces.values().any(|it| it.file.is_some())),
            Choice::Pairs.only_if(self.of_kinds(&[Kind::Kv]).next().is_some()),
        ];
        check_combination(&controller, choices.into_iter().flatten())?;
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
        let is_small = |it: &LbaFormat| it.block_size.0 + it.metadata.0 <= UNLIMITED_BLOCK.0;
        check(
            !controller.derived.unlimited || formats.iter().all(is_small),
            "controller.max_transfer",
            || "with no limit, a block and its metadata can be 8 KiB at most; set a limit",
        )?;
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
        check(
            self.controller.host_behavior || !controller.derived.extended_formats,
            "controller.host_behavior",
            || "a host needs it to use a wide guard, a storage tag, or more than 16 formats; set it to true",
        )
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
