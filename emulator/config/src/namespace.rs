//! The `[namespace.N]` tables.

use std::path::PathBuf;

use nvmelab_spec::identify::Csi;
use schemars::JsonSchema;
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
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
    ($this:ident; $($kinds:expr => { $($(#[$doc:meta])* $key:ident: $type:ty = $default:expr,)* })*) => {
        #[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct NamespaceConfig {
            /// The namespace's command set.
            #[serde(default)]
            pub kind: Kind,
            /// The size of the data, without metadata: a whole number of blocks or zones. For keys
            /// and values together it is 4 KiB to 16 TiB, and for memory whole dwords up to 64 GiB.
            /// A compute namespace has none.
            #[serde(default, skip_serializing_if = "Size::is_zero")]
            pub size: Size,
            /// An existing raw file that holds the blocks. Its length is the default `size`. See
            /// docs/reference/images.md.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub file: Option<PathBuf>,
            /// A shared namespace starts attached to every controller, and a private one to
            /// controller 0. With several controllers, the default is true.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            shared: Option<bool>,
            /// Its ANA group: 1 to 32, and 1 by default. It needs `controller.ana`.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            ana_group: Option<u32>,
            /// The identifiers and preferred sizes of a namespace of blocks. They stay through a
            /// format. A namespace that a host creates has none of them.
            #[serde(default, skip_serializing_if = "NamespaceIdentity::is_empty")]
            pub identity: NamespaceIdentity,
            $($(
                $(#[$doc])*
                #[serde(default, skip_serializing_if = "Option::is_none")]
                #[schemars(extend("default" = NamespaceConfig::default().$key(), "x-kinds" = $kinds))]
                $key: Option<$type>,
            )*)*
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
        /// Its endurance group: 1 to 16, numbered with no gap. It needs
        /// `controller.endurance_group`.
        endurance_group: u16 = 1,
    }
    [Kind::Nvm, Kind::Zoned] => {
        /// The size of a block's data: a power of two from 512 B to 64 KiB.
        block_size: Size = LbaFormat::default().block_size,
        /// The bytes of metadata with each block: 0, or 8 to 64.
        metadata: Size = Size(0),
        /// The bits of the guard: 16, 32 or 64. The wider two need 4 KiB blocks and 16 bytes of
        /// metadata.
        guard: u8 = LbaFormat::default().guard,
        /// The bits of the storage tag: 0 to 32 with a 16-bit guard, 16 to 64 with a 32-bit one,
        /// and 0 to 48 with a 64-bit one.
        storage_tag: u8 = 0,
        /// Whether each block's metadata follows it in the data buffer.
        extended: bool = false,
        /// The type of protection information: 1, 2 or 3, or 0 for none.
        protection: u8 = 0,
        /// Whether protection information comes first in the metadata. It needs a
        /// `controller.version` below 2.0.
        pi_first: bool = false,
    }
    [Kind::Nvm] => {
        /// With FDP, the reclaim unit handle of each of its placement handles. An empty list means
        /// all of them, up to 128.
        placement_handles: Vec<u16> = Vec::new(),
    }
    [Kind::Zoned] => {
        /// The size of a zone. A namespace has at most 4194304 zones.
        zone_size: Size = Size(8 << 20),
        /// How much of a zone can be written. The default follows `zone_size`.
        zone_capacity: Size = self.zone_size(),
        /// The most open zones, or 0 for no limit. The default follows `max_active`.
        max_open: u32 = self.max_active(),
        /// The most active zones, or 0 for no limit.
        max_active: u32 = 0,
        /// The bytes in a zone descriptor extension: a multiple of 64, up to 16320.
        zone_extension: Size = Size(0),
        /// Whether a read, or a Copy's source, may cross a zone's boundary.
        read_across_zones: bool = true,
        /// Whether `nvmelab ctl zone` may finish an active zone.
        active_excursions: bool = false,
        /// The size of a zone random write area (ZRWA): at most 65535 blocks, or 0 for none.
        zrwa_size: Size = Size(0),
        /// The step in which a ZRWA is flushed. With `zrwa_size`, the default is one block.
        zrwa_granularity: Size = self.zrwa_size().min(self.block_size()),
        /// The most zones that have a ZRWA at once, or 0 for no limit.
        zrwa_count: u32 = 0,
        /// The zones, numbered from 0, that are read-only on a new drive.
        read_only_zones: Vec<u32> = Vec::new(),
        /// The zones, numbered from 0, that are offline on a new drive.
        offline_zones: Vec<u32> = Vec::new(),
    }
    [Kind::Kv] => {
        /// The longest key: 1 to 16 bytes.
        max_key: u8 = KvFormat::default().max_key,
        /// The longest value: from 1 byte to `controller.max_transfer`.
        max_value: Size = KvFormat::default().max_value,
        /// The most keys, or 0 for no limit. Beyond it, a new key gets Capacity Exceeded.
        max_keys: u32 = 0,
    }
    [Kind::Compute] => {
        /// The slots for downloaded programs: up to 256. Their indexes start at 4.
        program_slots: u16 = 8,
        /// The memory for all downloaded programs: up to 256 MiB. One program is at most 1 MiB.
        program_memory: Size = Size(4 << 20),
        /// The most programs that are active at once (MAXACT), or 0 for no limit.
        active_programs: u16 = 0,
        /// The number of memory range sets: up to 1024. A set has up to 128 ranges, each a whole
        /// number of dwords long.
        range_sets: u16 = 16,
        /// The eBPF instructions that one execution may take.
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
