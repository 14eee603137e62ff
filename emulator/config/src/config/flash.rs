//! What `[flash]` and `[fdp]` mean for a profile's namespaces, and the checks of that.

use nvmelab_media::flash::{FlashLayout, PAGE};

use super::Config;
use crate::check::{Checked, check, check_range};
use crate::limits::LARGEST_TRANSFER;
use crate::{
    FdpConfig, FlashConfig, Handles, Kind, MAX_NAMESPACES, MAX_PLACEMENT_HANDLES, Percent, Size,
};

/// A place is 32 bits, so the flash ends at 16 TiB. This leaves room for the usual spare space.
const MAX_CAPACITY: Size = Size(14 << 40);
/// A whole number of any block.
const SMALLEST_UNIT: Size = Size(64 << 10);
const MAX_CONFIGURATIONS: usize = 16;

impl Config {
    /// An endurance group's flash, which is large enough for any namespaces that fit its capacity,
    /// under any FDP configuration.
    pub fn flash_layout(&self, flash: &FlashConfig, group: u16) -> Option<FlashLayout> {
        // Each namespace is rounded up to pages, and one of pairs has room for a spare value.
        let bytes = self.group_capacity(group).0
            + u64::from(MAX_NAMESPACES) * (LARGEST_TRANSFER.0 + 2 * PAGE);
        let configurations = self.fdp.iter().flat_map(FdpConfig::configurations);
        let hosts = configurations.map(Handles::identifiers).fold(flash.streams.into(), u32::max);
        let cache_units = flash.slc_cache.map_or(0, |size| size.0 / flash.erase_unit.0);
        let units = flash.pool(bytes) + cache_units + 2 * (u64::from(hosts) + 1);
        let unit_pages = flash.erase_unit.0 / PAGE;
        u32::try_from(units * unit_pages + 1).ok()?;
        Some(FlashLayout {
            // Namespaces come and go, and each needs a stretch of its own.
            logical_pages: (4 * bytes / PAGE)
                .min(FlashLayout::MOST_LOGICAL_PAGES.into())
                .try_into()
                .ok()?,
            unit_pages: unit_pages.try_into().ok()?,
            units: units.try_into().ok()?,
            cache_units: cache_units.try_into().ok()?,
        })
    }

    /// The first FDP configuration, if an endurance group starts with that on.
    pub fn initial_fdp(&self, group: u16) -> Option<Handles> {
        let fdp = self.fdp.as_ref().filter(|fdp| fdp.enabled && fdp.endurance_group == group);
        fdp.map(FdpConfig::first)
    }

    /// The reclaim unit handles of a namespace that starts with FDP on.
    pub fn placement_handles(&self, nsid: u32) -> Option<Vec<u16>> {
        let namespace =
            self.namespaces.get(&nsid).filter(|namespace| namespace.kind.is_stored())?;
        let handles = self.initial_fdp(namespace.endurance_group())?.handles;
        let listed = namespace.placement_handles();
        Some(if listed.is_empty() {
            (0..handles.min(MAX_PLACEMENT_HANDLES)).collect()
        } else {
            listed
        })
    }

    pub(super) fn validate_flash(&self) -> Checked {
        for (nsid, namespace) in &self.namespaces {
            let used =
                namespace.placement_handles().is_empty() || self.placement_handles(*nsid).is_some();
            check(
                used,
                &format!("namespace.{nsid}.placement_handles"),
                || "it has no effect unless FDP is enabled in its endurance group; remove it, or add [fdp] for that group",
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
        let capacities = self.endurance_groups().map(|group| self.group_capacity(group));
        let largest_unit = capacities.fold(Size(16 << 30), Size::min);
        check(largest_unit >= SMALLEST_UNIT, "namespace", || {
            format!("an endurance group has only {largest_unit}; give each {SMALLEST_UNIT} or more")
        })?;
        check_range("flash.erase_unit", flash.erase_unit, SMALLEST_UNIT..=largest_unit)?;
        flash.erase_unit.check_multiple("flash.erase_unit", SMALLEST_UNIT, "steps")?;
        check_range("flash.spare", flash.spare, Percent::whole(1)..=Percent::whole(100))?;
        check_range("flash.streams", flash.streams, 0..=4096)?;
        self.validate_background_work(flash)?;
        check(
            self.endurance_groups().all(|group| self.flash_layout(flash, group).is_some()),
            "flash",
            || {
                "with its spare space, its SLC cache and an open unit for each handle or stream, it \
                 passes 16 TiB; lower spare, slc_cache or erase_unit"
            },
        )
    }

    /// Checks the keys of the SLC cache and of idle time.
    fn validate_background_work(&self, flash: &FlashConfig) -> Checked {
        if let Some(size) = flash.slc_cache {
            let capacities = self.endurance_groups().map(|group| self.group_capacity(group));
            let largest = capacities.fold(MAX_CAPACITY, Size::min);
            check_range("flash.slc_cache", size, flash.erase_unit..=largest)?;
            size.check_multiple("flash.slc_cache", flash.erase_unit, "erase units")?;
        }
        if let Some(share) = flash.idle_collection {
            check_range("flash.idle_collection", share, Percent::whole(1)..=Percent::whole(100))?;
        }
        check(
            flash.slc_full.is_none() || flash.slc_cache.is_some(),
            "flash.slc_full",
            || "there is no SLC cache; remove it, or set flash.slc_cache",
        )?;
        check(
            flash.idle_after.is_none() || flash.idle_delay().is_some(),
            "flash.idle_after",
            || "nothing is done in idle time; remove it, or set idle_collection or slc_cache",
        )
    }

    fn validate_fdp(&self, fdp: &FdpConfig) -> Checked {
        fdp.first().validate("fdp")?;
        check_range("fdp.endurance_group", fdp.endurance_group, self.endurance_groups())?;
        check(
            fdp.enabled || fdp.endurance_group == 1,
            "fdp.endurance_group",
            || "FDP starts disabled in every group; remove it, or set fdp.enabled",
        )?;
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
        let mut formats = std::collections::BTreeMap::new();
        for (nsid, namespace) in &self.namespaces {
            let Some(handles) = self.placement_handles(*nsid) else { continue };
            check(namespace.kind == Kind::Nvm, &format!("namespace.{nsid}.kind"), || {
                "FDP allows only \"nvm\" in its endurance group; give this namespace another \
                 `endurance_group`, or set fdp.enabled to false"
            })?;
            let (key, format) =
                (format!("namespace.{nsid}.placement_handles"), namespace.format().lba);
            check_range(
                &format!("{key} (how many)"),
                handles.len(),
                1..=MAX_PLACEMENT_HANDLES.into(),
            )?;
            for (index, handle) in handles.iter().enumerate() {
                check_range(&key, *handle, 0..=fdp.first().handles - 1)?;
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
