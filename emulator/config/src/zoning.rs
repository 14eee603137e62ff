//! How a namespace is divided into zones.

use serde::{Deserialize, Serialize};

use crate::Size;
use crate::check::{Checked, check, check_range};

const MAX_ZONES: u64 = 1 << 22;
const EXTENSION_UNIT: Size = Size(64);

/// Sizes are in bytes, so that it outlasts a format. A limit of 0 is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Zoning {
    pub zone_size: Size,
    pub zone_capacity: Size,
    pub max_open: u32,
    pub max_active: u32,
    pub zone_extension: Size,
    pub read_across_zones: bool,
    pub active_excursions: bool,
    /// Zero if there are no zone random write areas.
    pub zrwa_size: Size,
    pub zrwa_granularity: Size,
    pub zrwa_count: u32,
}

impl Zoning {
    /// Whether it can divide a namespace of this size and block size.
    pub fn validate(&self, table: &str, size: Size, block: Size) -> Checked {
        let key = |name| format!("{table}.{name}");
        let Self { zone_size, zone_capacity, max_open, max_active, zone_extension, .. } = *self;
        check_range(&key("zone_size"), zone_size, block..=size)?;
        zone_size.check_multiple(&key("zone_size"), block, "blocks")?;
        size.check_multiple(&key("size"), zone_size, "zones")?;
        check(size.0 / zone_size.0 <= MAX_ZONES, &key("zone_size"), || {
            format!("that makes more than {MAX_ZONES} zones; use larger ones, or a smaller size")
        })?;
        check(zone_capacity <= zone_size, &key("zone_capacity"), || {
            format!("{zone_capacity} is more than a zone; use at most zone_size, {zone_size}")
        })?;
        check_range(&key("zone_capacity"), zone_capacity, block..=zone_size)?;
        zone_capacity.check_multiple(&key("zone_capacity"), block, "blocks")?;
        check(max_active == 0 || (1..=max_active).contains(&max_open), &key("max_open"), || {
            format!("every open zone is active; use 1 to max_active, {max_active}")
        })?;
        check_range(&key("zone_extension"), zone_extension, Size(0)..=Size(255 * 64))?;
        zone_extension.check_multiple(&key("zone_extension"), EXTENSION_UNIT, "units")?;
        self.validate_zrwa(table, block)
    }

    fn validate_zrwa(&self, table: &str, block: Size) -> Checked {
        let key = |name| format!("{table}.zrwa_{name}");
        let Self { zrwa_size, zrwa_granularity: granule, zrwa_count, zone_capacity, .. } = *self;
        if zrwa_size.0 == 0 {
            let unused = || "it has no effect without zrwa_size; set that, or remove it";
            check(granule.0 == 0, &key("granularity"), unused)?;
            return check(zrwa_count == 0, &key("count"), unused);
        }
        let largest = zone_capacity.min(Size(u64::from(u16::MAX) * block.0));
        check_range(&key("size"), zrwa_size, block..=largest)?;
        check_range(&key("granularity"), granule, block..=zrwa_size)?;
        granule.check_multiple(&key("granularity"), block, "blocks")?;
        zrwa_size.check_multiple(&key("size"), granule, "steps of zrwa_granularity")?;
        let capacity = format!("{table}.zone_capacity");
        zone_capacity.check_multiple(&capacity, granule, "steps of zrwa_granularity")?;
        check(self.max_active == 0 || zrwa_count <= self.max_active, &key("count"), || {
            format!("only an active zone has one; use at most max_active, {}", self.max_active)
        })
    }
}
