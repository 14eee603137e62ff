//! The `[flash]` and `[fdp]` tables. docs/flash.md explains each key.

use nvmelab_media::flash::{Collector, FlashLayout, PAGE};
use serde::{Deserialize, Serialize};

use crate::check::{Checked, check, check_range};
use crate::controller::LARGEST_TRANSFER;
use crate::units::Percent;
use crate::{Config, Kind, MAX_NAMESPACES, Revision, Size};

const MAX_CAPACITY: Size = Size(2 << 40);
/// A whole number of any block.
const SMALLEST_UNIT: Size = Size(64 << 10);
const MAX_IDENTIFIERS: u32 = 8192;
const MAX_CONFIGURATIONS: usize = 16;
/// In one namespace (NVM §4.1.6).
pub const MAX_PLACEMENT_HANDLES: u16 = 128;

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct FlashConfig {
    pub erase_unit: Size,
    pub spare: Percent,
    pub collector: Collector,
    pub streams: u16,
}

impl Default for FlashConfig {
    fn default() -> Self {
        let (erase_unit, spare) = (Size(4 << 20), Percent::whole(7));
        Self { erase_unit, spare, collector: Collector::Greedy, streams: 16 }
    }
}

impl FlashConfig {
    /// The units beyond the open ones, for so many bytes. There is always more room than data.
    pub fn pool(&self, bytes: u64) -> u64 {
        (bytes + self.spare.of(bytes).max(1)).div_ceil(self.erase_unit.0)
    }
}

/// One FDP configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Handles {
    pub groups: u16,
    pub handles: u16,
    /// The last so many are persistently isolated, and the others initially.
    pub persistent_handles: u16,
}

impl Default for Handles {
    fn default() -> Self {
        Self { groups: 1, handles: 8, persistent_handles: 0 }
    }
}

impl Handles {
    /// The high bits of a placement identifier that name the reclaim group.
    pub fn group_bits(self) -> u32 {
        self.groups.next_power_of_two().ilog2()
    }

    pub fn identifiers(self) -> u32 {
        u32::from(self.groups) * u32::from(self.handles)
    }

    pub fn is_persistent(self, handle: u16) -> bool {
        handle >= self.handles - self.persistent_handles
    }

    /// The number of the write point of a reclaim unit handle in a reclaim group.
    pub fn point(self, group: u16, handle: u16) -> u32 {
        u32::from(group) * u32::from(self.handles) + u32::from(handle)
    }

    /// The placement identifier of a placement handle in a reclaim group.
    pub fn identifier(self, group: u16, placement_handle: u16) -> u16 {
        group.unbounded_shl(u16::BITS - self.group_bits()) | placement_handle
    }

    /// The reclaim group and the reclaim unit handle of a placement identifier, if it is valid in a
    /// namespace that has these handles.
    pub fn resolve(self, handles: &[u16], pid: u16) -> Option<(u16, u16)> {
        let handle_bits = u16::BITS - self.group_bits();
        let (group, index) =
            (pid.unbounded_shr(handle_bits), pid & !u16::MAX.unbounded_shl(handle_bits));
        Some((group, *handles.get(usize::from(index))?)).filter(|_| group < self.groups)
    }

    fn validate(self, table: &str) -> Checked {
        let key = |name| format!("{table}.{name}");
        check_range(&key("groups"), self.groups, 1..=256)?;
        check_range(&key("handles"), self.handles, 1..=1024)?;
        check_range(&key("persistent_handles"), self.persistent_handles, 0..=self.handles)?;
        check(self.identifiers() <= MAX_IDENTIFIERS, &key("handles"), || {
            format!("groups times handles is above {MAX_IDENTIFIERS}; lower one")
        })
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct FdpConfig {
    /// Whether a new drive has the first configuration on.
    pub enabled: bool,
    groups: u16,
    handles: u16,
    persistent_handles: u16,
    alternatives: Vec<Handles>,
}

impl Default for FdpConfig {
    fn default() -> Self {
        let Handles { groups, handles, persistent_handles } = Handles::default();
        Self { enabled: true, groups, handles, persistent_handles, alternatives: Vec::new() }
    }
}

impl FdpConfig {
    pub fn first(&self) -> Handles {
        let Self { groups, handles, persistent_handles, .. } = *self;
        Handles { groups, handles, persistent_handles }
    }

    pub fn configurations(&self) -> Vec<Handles> {
        [self.first()].into_iter().chain(self.alternatives.iter().copied()).collect()
    }
}

impl Config {
    /// Large enough for any namespaces that fit the capacity, under any FDP configuration.
    pub fn flash_layout(&self, flash: &FlashConfig) -> Option<FlashLayout> {
        // Each namespace is rounded up to pages, and one of pairs has room for a spare value.
        let bytes = self.capacity().0 + u64::from(MAX_NAMESPACES) * (LARGEST_TRANSFER.0 + 2 * PAGE);
        let configurations = self.fdp.iter().flat_map(FdpConfig::configurations);
        let hosts = configurations.map(Handles::identifiers).fold(flash.streams.into(), u32::max);
        let units = flash.pool(bytes) + 2 * (u64::from(hosts) + 1);
        let unit_pages = flash.erase_unit.0 / PAGE;
        u32::try_from(units * unit_pages + 1).ok()?;
        Some(FlashLayout {
            // Namespaces come and go, and each needs a stretch of its own.
            logical_pages: (4 * bytes / PAGE).try_into().ok()?,
            unit_pages: unit_pages.try_into().ok()?,
            units: units.try_into().ok()?,
        })
    }

    /// The reclaim unit handles of a namespace that starts with FDP on.
    pub fn placement_handles(&self, nsid: u32) -> Option<Vec<u16>> {
        let handles = self.fdp.as_ref().filter(|fdp| fdp.enabled)?.handles;
        let listed = self.namespaces.get(&nsid)?.placement_handles();
        Some(if listed.is_empty() {
            (0..handles.min(MAX_PLACEMENT_HANDLES)).collect()
        } else {
            listed
        })
    }

    pub(crate) fn validate_flash(&self) -> Checked {
        for (nsid, namespace) in &self.namespaces {
            let used =
                namespace.placement_handles().is_empty() || self.placement_handles(*nsid).is_some();
            check(
                used,
                &format!("namespace.{nsid}.placement_handles"),
                || "it has no effect unless FDP is enabled; remove it, or add [fdp]",
            )?;
        }
        let Some(flash) = &self.flash else {
            return check(self.fdp.is_none(), "fdp", || "it needs the flash model; add [flash]");
        };
        self.fdp.as_ref().map_or(Ok(()), |fdp| self.validate_fdp(fdp))?;
        let capacity = self.capacity();
        check((SMALLEST_UNIT..=MAX_CAPACITY).contains(&capacity), "controller.capacity", || {
            format!("the flash model cannot have {capacity}; use {SMALLEST_UNIT} to {MAX_CAPACITY}")
        })?;
        check_range(
            "flash.erase_unit",
            flash.erase_unit,
            SMALLEST_UNIT..=capacity.min(Size(16 << 30)),
        )?;
        flash.erase_unit.check_multiple("flash.erase_unit", SMALLEST_UNIT, "steps")?;
        check_range("flash.spare", flash.spare, Percent::whole(1)..=Percent::whole(100))?;
        check_range("flash.streams", flash.streams, 0..=4096)?;
        check(
            self.flash_layout(flash).is_some(),
            "flash.erase_unit",
            || "with one open for each handle or stream, the flash passes 16 TiB; use smaller units",
        )
    }

    fn validate_fdp(&self, fdp: &FdpConfig) -> Checked {
        fdp.first().validate("fdp")?;
        check_range(
            "fdp.alternatives (how many)",
            fdp.alternatives.len(),
            0..=MAX_CONFIGURATIONS - 1,
        )?;
        for (index, alternative) in fdp.alternatives.iter().enumerate() {
            alternative.validate(&format!("fdp.alternatives[{index}]"))?;
        }
        let settings = &self.controller;
        let changeable =
            fdp.enabled && fdp.alternatives.is_empty() || settings.namespace_management;
        for (key, on) in [
            ("endurance_group", settings.endurance_group),
            ("save_features", settings.save_features),
            ("namespace_management", changeable),
        ] {
            check(on, &format!("controller.{key}"), || "this [fdp] needs it; set it to true")?;
        }
        check(
            settings.version != Revision::V1_4,
            "controller.version",
            || "1.4 does not have FDP; use \"2.2\"",
        )?;
        let mut formats = std::collections::BTreeMap::new();
        for (nsid, namespace) in &self.namespaces {
            let Some(handles) = self.placement_handles(*nsid) else { continue };
            check(
                namespace.kind == Kind::Nvm,
                &format!("namespace.{nsid}.kind"),
                || "FDP allows only \"nvm\"; change it, or set fdp.enabled to false",
            )?;
            let (key, format) =
                (format!("namespace.{nsid}.placement_handles"), namespace.format().lba);
            check_range(
                &format!("{key} (how many)"),
                handles.len(),
                1..=MAX_PLACEMENT_HANDLES.into(),
            )?;
            for (index, handle) in handles.iter().enumerate() {
                check_range(&key, *handle, 0..=fdp.handles - 1)?;
                check(!handles[..index].contains(handle), &key, || {
                    format!("handle {handle} is listed twice; keep one")
                })?;
                check(*formats.entry(*handle).or_insert(format) == format, &key, || {
                    format!(
                        "a namespace of another format has handle {handle}; list different ones"
                    )
                })?;
            }
        }
        Ok(())
    }
}
