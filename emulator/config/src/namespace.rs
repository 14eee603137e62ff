//! The `[namespace.N]` tables. docs/reference/profiles.md explains each key.

use std::path::PathBuf;

use nvmelab_spec::identify::Csi;
use serde::{Deserialize, Serialize};

use crate::check::{Checked, check, check_range};
use crate::limits::MAX_CAPACITY;
use crate::{
    ANA_GROUPS, ComputeLimits, ControllerConfig, Format, KvFormat, LbaFormat, MAX_ENDURANCE_GROUPS,
    NamespaceIdentity, Size, Zoning,
};

/// The switches of the commands that would erase or drop a namespace's raw file.
pub(crate) const ERASING: [&str; 3] = ["format", "sanitize", "namespace_management"];
const LARGEST_RAW_FILE: Size = Size(8 << 40);
const LARGEST_MEMORY: Size = Size(64 << 30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Nvm,
    #[serde(alias = "zns")]
    Zoned,
    Kv,
    Memory,
    Compute,
}

impl Kind {
    pub fn csi(self) -> Csi {
        match self {
            Self::Nvm => Csi::Nvm,
            Self::Zoned => Csi::Zoned,
            Self::Kv => Csi::KeyValue,
            Self::Memory => Csi::Memory,
            Self::Compute => Csi::Compute,
        }
    }

    /// Whether its data is on the media, and so in an endurance group.
    pub fn is_stored(self) -> bool {
        ![Self::Memory, Self::Compute].contains(&self)
    }

    fn name(self) -> String {
        serde_json::json!(self).to_string()
    }
}

/// Declares the table. Each group of keys is for some kinds, and each key has its default beside it.
macro_rules! namespace_config {
    ($this:ident; $($kinds:expr => { $($key:ident: $type:ty = $default:expr,)* })*) => {
        #[derive(Clone, Debug, Default, Deserialize, Serialize)]
        #[serde(deny_unknown_fields)]
        pub struct NamespaceConfig {
            #[serde(default)]
            pub kind: Kind,
            /// The size of the data, without metadata.
            #[serde(default, skip_serializing_if = "Size::is_zero")]
            pub size: Size,
            /// An existing raw file that holds the data.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub file: Option<PathBuf>,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            shared: Option<bool>,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            ana_group: Option<u32>,
            #[serde(default, skip_serializing_if = "NamespaceIdentity::is_empty")]
            pub identity: NamespaceIdentity,
            $($(#[serde(default, skip_serializing_if = "Option::is_none")] $key: Option<$type>,)*)*
        }

        impl NamespaceConfig {
            $($(pub fn $key(&$this) -> $type {
                $this.$key.clone().unwrap_or_else(|| $default)
            })*)*

            /// The same table, with every key of its kind given.
            pub fn filled(&self) -> Self {
                let Self { kind, size, shared, ana_group, .. } = *self;
                let (identity, file) = (self.identity.clone(), self.file.clone());
                Self { kind, size, shared, ana_group, identity, file, $($($key: $kinds.contains(&kind).then(|| self.$key()),)*)* }
            }

            fn check_keys(&self, table: &str) -> Checked {
                $($(check(
                    self.$key.is_none() || $kinds.contains(&self.kind),
                    &format!("{table}.{}", stringify!($key)),
                    || format!(
                        "it has no effect on kind {}; remove it, or set kind = {}",
                        self.kind.name(),
                        $kinds[0].name()
                    ),
                )?;)*)*
                Ok(())
            }
        }
    };
}

namespace_config! {
    self;
    [Kind::Nvm, Kind::Zoned, Kind::Kv] => {
        endurance_group: u16 = 1,
    }
    [Kind::Nvm, Kind::Zoned] => {
        block_size: Size = LbaFormat::default().block_size,
        metadata: Size = Size(0),
        guard: u8 = LbaFormat::default().guard,
        storage_tag: u8 = 0,
        extended: bool = false,
        protection: u8 = 0,
        pi_first: bool = false,
    }
    [Kind::Nvm] => {
        placement_handles: Vec<u16> = Vec::new(),
    }
    [Kind::Zoned] => {
        zone_size: Size = Size(8 << 20),
        zone_capacity: Size = self.zone_size(),
        max_open: u32 = self.max_active(),
        max_active: u32 = 0,
        zone_extension: Size = Size(0),
        read_across_zones: bool = true,
        active_excursions: bool = false,
        zrwa_size: Size = Size(0),
        zrwa_granularity: Size = self.zrwa_size().min(self.block_size()),
        zrwa_count: u32 = 0,
        read_only_zones: Vec<u32> = Vec::new(),
        offline_zones: Vec<u32> = Vec::new(),
    }
    [Kind::Kv] => {
        max_key: u8 = KvFormat::default().max_key,
        max_value: Size = KvFormat::default().max_value,
        max_keys: u32 = 0,
    }
    [Kind::Compute] => {
        program_slots: u16 = 8,
        program_memory: Size = Size(4 << 20),
        active_programs: u16 = 0,
        range_sets: u16 = 16,
        budget: u64 = 200_000_000,
    }
}

impl NamespaceConfig {
    pub fn is_shared(&self, controllers: u16) -> bool {
        self.shared.unwrap_or(controllers > 1)
    }

    pub fn ana_group(&self) -> u32 {
        self.ana_group.unwrap_or(1)
    }

    /// With every key given that has an effect on such a drive.
    pub(crate) fn filled_for(&self, controller: &ControllerConfig) -> Self {
        let shared = (controller.count > 1).then(|| self.is_shared(controller.count));
        let (ana_group, filled) = (controller.ana.then(|| self.ana_group()), self.filled());
        let has_groups = controller.derived.last_endurance_group > 1;
        Self {
            shared,
            ana_group,
            endurance_group: filled.endurance_group.filter(|_| has_groups),
            ..filled
        }
    }

    /// As an image remembers it, so that two tables with one meaning are equal.
    pub fn canonical(&self, controllers: u16) -> Self {
        let shared = self.shared.filter(|shared| *shared != (controllers > 1));
        let ana_group = self.ana_group.filter(|group| *group != 1);
        let endurance_group = self.endurance_group.filter(|group| *group != 1);
        let identity = NamespaceIdentity::default();
        Self { shared, ana_group, endurance_group, identity, ..self.filled() }
    }

    fn validate_membership(&self, table: &str, controller: &ControllerConfig) -> Checked {
        check(
            controller.count > 1 || self.shared != Some(true),
            &format!("{table}.shared"),
            || "there is one controller; remove it, or raise controller.count",
        )?;
        let key = format!("{table}.ana_group");
        let reported = controller.ana || self.ana_group.is_none();
        check(reported, &key, || "there is no ANA; remove it, or set controller.ana")?;
        check_range(&key, self.ana_group(), 1..=ANA_GROUPS)?;
        let key = format!("{table}.endurance_group");
        check(
            controller.endurance_group || self.endurance_group.is_none(),
            &key,
            || "the drive has none; remove it, or set controller.endurance_group",
        )?;
        check_range(&key, self.endurance_group(), 1..=MAX_ENDURANCE_GROUPS)
    }

    pub fn format(&self) -> Format {
        let lba = LbaFormat {
            block_size: self.block_size(),
            metadata: self.metadata(),
            guard: self.guard(),
            storage_tag: self.storage_tag(),
        };
        let (extended, pi_first) = (self.extended(), self.pi_first());
        Format { lba, extended, protection: self.protection(), pi_first }
    }

    pub fn zoning(&self) -> Zoning {
        Zoning {
            zone_size: self.zone_size(),
            zone_capacity: self.zone_capacity(),
            max_open: self.max_open(),
            max_active: self.max_active(),
            zone_extension: self.zone_extension(),
            read_across_zones: self.read_across_zones(),
            active_excursions: self.active_excursions(),
            zrwa_size: self.zrwa_size(),
            zrwa_granularity: self.zrwa_granularity(),
            zrwa_count: self.zrwa_count(),
        }
    }

    pub fn kv_format(&self) -> KvFormat {
        KvFormat { max_key: self.max_key(), max_value: self.max_value(), max_keys: self.max_keys() }
    }

    pub fn compute_limits(&self) -> ComputeLimits {
        ComputeLimits {
            program_slots: self.program_slots(),
            program_memory: self.program_memory(),
            active_programs: self.active_programs(),
            range_sets: self.range_sets(),
            budget: self.budget(),
        }
    }

    /// What it takes of the drive's capacity.
    pub fn stored(&self) -> Size {
        if self.kind == Kind::Memory { Size(0) } else { self.size }
    }

    fn validate_volatile(&self, table: &str, controller: &ControllerConfig) -> Checked {
        let key = format!("{table}.size");
        if self.kind == Kind::Compute {
            check(self.size.is_zero(), &key, || "a compute namespace has none; remove it")?;
            return self.compute_limits().validate(table);
        }
        check(
            controller.host_behavior,
            "controller.host_behavior",
            || "a host needs it to copy to or from memory; set it to true",
        )?;
        check_range(&key, self.size, Size(4)..=LARGEST_MEMORY)?;
        self.size.check_multiple(&key, Size(4), "dwords")
    }

    fn validate_file(&self, table: &str, controller: &ControllerConfig) -> Checked {
        let key = format!("{table}.file");
        check(
            self.kind == Kind::Nvm && self.metadata().is_zero(),
            &key,
            || "a raw file holds only plain blocks; remove it, or the kind and the metadata",
        )?;
        check(controller.move_data, &key, || "the drive moves no data; set controller.move_data")?;
        let switches = [controller.format, controller.sanitize, controller.namespace_management];
        for (name, is_on) in ERASING.into_iter().zip(switches) {
            check(!is_on, &format!("controller.{name}"), || {
                format!("one command could then erase all of {key}; set it to false")
            })?;
        }
        check(self.size <= LARGEST_RAW_FILE, &key, || "it is over 8 TiB; give a smaller size")
    }

    pub(crate) fn validate(&self, table: &str, controller: &ControllerConfig) -> Checked {
        self.check_keys(table)?;
        if self.file.is_some() {
            self.validate_file(table, controller)?;
        }
        self.validate_membership(table, controller)?;
        let identity = format!("{table}.identity");
        check(
            self.identity.is_empty() || [Kind::Nvm, Kind::Zoned].contains(&self.kind),
            &identity,
            || "it is only for namespaces of blocks; remove it",
        )?;
        check(controller.has_set(self.kind.csi()), &format!("{table}.kind"), || {
            let switch = if self.kind == Kind::Kv { "key_value" } else { "zoned" };
            format!("its command set is switched off; set controller.{switch} to true")
        })?;
        check(
            self.kind == Kind::Nvm || controller.move_data,
            &format!("{table}.kind"),
            || "this kind always moves data; set controller.move_data to true",
        )?;
        check(
            self.kind == Kind::Compute || !self.size.is_zero(),
            table,
            || "add the key `size`, with a size above zero",
        )?;
        if !self.kind.is_stored() {
            return self.validate_volatile(table, controller);
        }
        let (key, size, block) = (format!("{table}.size"), self.size, self.block_size());
        if self.kind == Kind::Kv {
            self.kv_format().validate(table, controller.max_transfer)?;
            return check_range(
                &key,
                size,
                KvFormat::SMALLEST_NAMESPACE..=KvFormat::LARGEST_NAMESPACE,
            );
        }
        controller.check_format(table, self.format())?;
        check_range(&key, size, block..=MAX_CAPACITY)?;
        size.check_multiple(&key, block, "blocks")?;
        self.identity.validate(&identity, block, controller.max_transfer)?;
        if self.kind == Kind::Zoned {
            self.zoning().validate(table, size, block)?;
            self.check_zone_numbers(table)?;
            // An extended report has a header and a descriptor before the first extension.
            let fits = self.zone_extension().0 + 128 <= controller.max_transfer.0;
            check(
                fits,
                &format!("{table}.zone_extension"),
                || "no report could carry one; use a smaller one, or raise controller.max_transfer",
            )?;
        }
        Ok(())
    }

    /// The keys that make sense only with so many zones.
    fn check_zone_numbers(&self, table: &str) -> Checked {
        let zones = self.size.0 / self.zone_size().0;
        let limits = [
            ("max_active", self.max_active()),
            ("max_open", self.max_open()),
            ("zrwa_count", self.zrwa_count()),
        ];
        for (name, limit) in limits {
            check(u64::from(limit) <= zones, &format!("{table}.{name}"), || {
                format!("there are only {zones} zones; use at most that, or 0 for no limit")
            })?;
        }
        let mut seen = std::collections::BTreeSet::new();
        let lists =
            [("read_only_zones", self.read_only_zones()), ("offline_zones", self.offline_zones())];
        for (key, list) in lists.map(|(name, list)| (format!("{table}.{name}"), list)) {
            for zone in list {
                check_range(&key, zone.into(), 0..=zones - 1)?;
                check(seen.insert(zone), &key, || {
                    format!("zone {zone} is listed twice; keep one")
                })?;
            }
        }
        Ok(())
    }
}
