//! The `[flash]` and `[fdp]` tables.

use nvmelab_media::flash::Collector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Size;
use crate::check::{Checked, check, check_range};
use crate::units::{Percent, Time};

const USUAL_IDLE_DELAY: Time = Time(1_000_000_000);
const MAX_IDENTIFIERS: u32 = 8192;
/// A namespace has at most this many placement handles (NVM §4.1.6).
pub const MAX_PLACEMENT_HANDLES: u16 = 128;

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FlashConfig {
    /// What is collected at once, and FDP's reclaim unit: a multiple of 64 KiB, up to 16 GiB.
    pub erase_unit: Size,
    /// The space beyond the capacity and the open units: 1% to 100% of the capacity, rounded up to
    /// units.
    pub spare: Percent,
    /// How a unit is chosen for collection. With `"greedy"`, it has the fewest valid pages. With
    /// `"cost-benefit"`, it has the most free pages times age for each valid page.
    #[schemars(with = "String")]
    pub collector: Collector,
    /// The number of stream resources: up to 4096. 0 leaves out the Streams directive.
    pub streams: u16,
    /// The size of an SLC cache, beyond the capacity and the spare space: a multiple of
    /// `erase_unit`. By default there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slc_cache: Option<Size>,
    /// What a write does when the SLC cache is full. With `"fold"`, the default, it waits for the
    /// oldest unit to be folded. With `"bypass"`, it goes straight to an ordinary unit.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub slc_full: Option<WhenFull>,
    /// In idle time, collection goes on until this share of the spare space is erased: 1% to 100%.
    /// By default it runs only when it must.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_collection: Option<Percent>,
    /// How long after the last I/O command idle time begins. By default it is a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) idle_after: Option<Time>,
}

/// What becomes of a write that finds the SLC cache full.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum WhenFull {
    /// The oldest unit of the cache is folded first.
    Fold,
    /// It goes straight to an ordinary unit.
    Bypass,
}

impl Default for FlashConfig {
    fn default() -> Self {
        Self {
            erase_unit: Size(4 << 20),
            spare: Percent::whole(7),
            collector: Collector::Greedy,
            streams: 16,
            slc_cache: None,
            slc_full: None,
            idle_collection: None,
            idle_after: None,
        }
    }
}

impl FlashConfig {
    /// How many nanoseconds without I/O start the work of idle time, if there is any such work.
    #[inline]
    pub fn idle_delay(&self) -> Option<u64> {
        let has_work = self.slc_cache.is_some() || self.idle_collection.is_some();
        has_work.then(|| self.idle_after.unwrap_or(USUAL_IDLE_DELAY).0)
    }

    /// The units beyond the open ones, for so many bytes. There is always more room than data.
    pub fn pool(&self, bytes: u64) -> u64 {
        (bytes + self.spare.of(bytes).max(1)).div_ceil(self.erase_unit.0)
    }
}

/// One FDP configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Handles {
    /// The number of reclaim groups: up to 256.
    pub groups: u16,
    /// The number of reclaim unit handles: up to 1024, and up to 8192 over all groups.
    pub handles: u16,
    /// The last so many handles are persistently isolated, and the others initially.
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

    pub(crate) fn validate(self, table: &str) -> Checked {
        let key = |name| format!("{table}.{name}");
        check_range(&key("groups"), self.groups, 1..=256)?;
        check_range(&key("handles"), self.handles, 1..=1024)?;
        check_range(&key("persistent_handles"), self.persistent_handles, 0..=self.handles)?;
        check(self.identifiers() <= MAX_IDENTIFIERS, &key("handles"), || {
            format!("groups times handles is above {MAX_IDENTIFIERS}; lower one")
        })
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FdpConfig {
    /// Whether a new drive has configuration 0 on. Its namespaces then have the Data Placement
    /// directive enabled; those that a host creates do not.
    pub enabled: bool,
    /// The endurance group that `enabled` is about, which is 1 by default. The others start with
    /// FDP off.
    #[serde(skip_serializing_if = "is_first")]
    pub endurance_group: u16,
    /// The number of reclaim groups: up to 256.
    groups: u16,
    /// The number of reclaim unit handles: up to 1024, and up to 8192 over all groups.
    handles: u16,
    /// The last so many handles are persistently isolated, and the others initially.
    persistent_handles: u16,
    /// FDP configurations 1 to 15. The keys of `[fdp]` itself give configuration 0.
    pub(crate) alternatives: Vec<Handles>,
}

fn is_first(group: &u16) -> bool {
    *group == 1
}

impl Default for FdpConfig {
    fn default() -> Self {
        let Handles { groups, handles, persistent_handles } = Handles::default();
        Self {
            enabled: true,
            endurance_group: 1,
            groups,
            handles,
            persistent_handles,
            alternatives: Vec::new(),
        }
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
