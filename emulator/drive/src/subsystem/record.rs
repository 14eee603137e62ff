//! All that a drive remembers apart from blocks and counters. This is an image's `state`.
//!
//! Images of every released format must still load: give a new field a default, and rename none.

use std::collections::BTreeMap;

use nvmelab_config::{
    Config, ConfigError, FdpConfig, KvFormat, LbaFormat, MAX_NAMESPACES, NamespaceConfig, Revision,
    Size,
};
use nvmelab_spec::identify::Csi;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::event_log::EventRecord;
use super::flash::record::FlashRecord;
use super::reservations::state::Reservations;
use super::sets::Sets;
use super::shape::Shape;
use super::sharing::{ControllerSet, Sharing};
use super::stored::StoredNamespace;

/// The root from which a serial number's identifiers are derived, so that they are repeatable.
const UUID_ROOT: Uuid = uuid::uuid!("6f0d1c0e-5b7a-4f4e-9d53-6e766d656c61");

#[derive(Clone, Deserialize, Serialize)]
pub struct Record {
    pub origin: Origin,
    /// The number of the last store that was made. Numbers are never used twice.
    pub last_store: u64,
    pub namespaces: BTreeMap<u32, NamespaceRecord>,
    pub saved_features: Vec<SavedFeature>,
    pub firmware: Firmware,
    pub self_tests: SelfTests,
    pub sanitize: Sanitize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    flash: Option<FlashRecord>,
    /// `flash` is that of the first endurance group, and these are the others'.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    further_flash: Vec<FlashRecord>,
    /// The reservations that persist through a loss of power, by NSID.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reservations: BTreeMap<u32, Reservations>,
    #[serde(default, skip_serializing_if = "EventRecord::is_empty")]
    pub events: EventRecord,
}

/// The settings that the drive was made with, and that a later profile must repeat.
#[derive(Clone, Deserialize, Serialize)]
pub struct Origin {
    pub controller: OriginController,
    namespace: BTreeMap<u32, NamespaceConfig>,
    #[serde(default)]
    flash: Option<OriginFlash>,
    #[serde(default)]
    fdp: Option<FdpConfig>,
}

/// The collector, and when collection and folding run, may change.
#[derive(Clone, Deserialize, Serialize)]
struct OriginFlash {
    erase_unit: Size,
    spare: String,
    streams: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    slc_cache: Option<Size>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct OriginController {
    serial: String,
    version: Revision,
    /// This is None if the profile left the capacity to the default.
    capacity: Option<Size>,
    formats: Vec<LbaFormat>,
    #[serde(default)]
    kv_formats: Vec<KvFormat>,
    #[serde(default = "one")]
    count: u16,
}

fn one() -> u16 {
    1
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(from = "StoredNamespace", into = "StoredNamespace")]
pub struct NamespaceRecord {
    pub uuid: Uuid,
    pub store: u64,
    /// What it takes of the drive's capacity, whatever its format.
    pub size: Size,
    pub attached: ControllerSet,
    pub write_protected: bool,
    pub sharing: Sharing,
    /// A memory or compute namespace has 1 here, though it is in no group.
    pub endurance_group: u16,
    pub shape: Shape,
}

impl NamespaceRecord {
    /// The endurance group that holds its data, if it has any on the media.
    pub fn group(&self) -> Option<u16> {
        Sets::OF_STORAGE.contains(self.shape.csi()).then_some(self.endurance_group)
    }
}

/// A Set Features command, to be repeated after each reset.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct SavedFeature {
    pub id: u8,
    pub value: u32,
    /// Whose it is. The subsystem's count as controller 0's.
    #[serde(default)]
    pub controller: u16,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Firmware {
    /// The revisions that hosts have committed, by slot.
    pub slots: BTreeMap<u8, String>,
    pub active_slot: u8,
    /// The running revision, unless it is the profile's. Its slot may have been replaced since.
    pub running: Option<String>,
    pub next_slot: Option<u8>,
}

impl Firmware {
    pub fn activate(&mut self, slot: u8) {
        (self.active_slot, self.running, self.next_slot) =
            (slot, self.slots.get(&slot).cloned(), None);
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct SelfTests {
    pub running: Option<RunningSelfTest>,
    pub newest_first: Vec<FinishedSelfTest>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct RunningSelfTest {
    pub code: u8,
    pub nsid: u32,
    #[serde(default)]
    pub controller: u16,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct FinishedSelfTest {
    pub code: u8,
    pub outcome: u8,
    pub power_on_hours: u64,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Sanitize {
    /// Of the command that started the last operation; zero if there has been none.
    pub cdw10: u32,
    pub running: bool,
    /// The count of write commands at that time.
    pub host_writes: u64,
    /// The one that took the command.
    #[serde(default)]
    pub controller: u16,
}

impl Origin {
    fn of(config: &Config) -> Self {
        let settings = &config.controller;
        let (serial, formats) = (settings.serial.clone(), settings.formats.clone());
        let controller = OriginController {
            serial,
            version: settings.version,
            capacity: settings.capacity,
            formats,
            kv_formats: settings.kv_formats.clone(),
            count: settings.count,
        };
        let flash = config.flash.map(|flash| OriginFlash {
            erase_unit: flash.erase_unit,
            spare: flash.spare.to_string(),
            streams: flash.streams,
            slc_cache: flash.slc_cache,
        });
        Self { controller, namespace: config.namespaces.clone(), flash, fdp: config.fdp.clone() }
            .filled()
    }

    /// With the defaults of any keys that are newer than the image.
    fn filled(mut self) -> Self {
        self.namespace
            .values_mut()
            .for_each(|table| *table = table.canonical(self.controller.count));
        self
    }
}

/// The first key at which two trees differ, with its value in each.
fn difference<'a>(
    key: String,
    ours: &'a Value,
    theirs: &'a Value,
) -> Option<(String, &'a Value, &'a Value)> {
    match (ours, theirs) {
        (Value::Object(left), Value::Object(right)) => {
            left.keys().chain(right.keys()).find_map(|name| {
                let key = if key.is_empty() { name.clone() } else { format!("{key}.{name}") };
                difference(key, &ours[name], &theirs[name])
            })
        }
        _ => (ours != theirs).then_some((key, ours, theirs)),
    }
}

impl Record {
    pub fn new(config: &Config) -> Self {
        let mut record = Self {
            origin: Origin::of(config),
            last_store: 0,
            namespaces: BTreeMap::new(),
            saved_features: Vec::new(),
            firmware: Firmware {
                slots: BTreeMap::new(),
                active_slot: 1,
                running: None,
                next_slot: None,
            },
            self_tests: SelfTests::default(),
            sanitize: Sanitize::default(),
            // The stores of namespaces are numbered from 1.
            flash: config.flash.map(|_| FlashRecord::new(config, 1, 0)),
            further_flash: Vec::new(),
            reservations: BTreeMap::new(),
            events: EventRecord::default(),
        };
        for (&nsid, settings) in &config.namespaces {
            let namespace = record.add_namespace(nsid, settings.stored(), Shape::of(settings));
            namespace.sharing = Sharing::of(settings, &config.controller);
            namespace.attached = namespace.sharing.first_attachments(&config.controller);
            namespace.endurance_group = settings.endurance_group();
        }
        for group in config.endurance_groups().skip(1).filter(|_| config.flash.is_some()) {
            record.last_store += 1;
            record.further_flash.push(FlashRecord::new(config, group, record.last_store));
        }
        record
    }

    /// What is kept for the flash of each endurance group, in their order.
    pub fn flashes(&self) -> impl Iterator<Item = &FlashRecord> {
        self.flash.iter().chain(&self.further_flash)
    }

    #[inline]
    pub fn flash(&self, group: u16) -> Option<&FlashRecord> {
        match group {
            1 => self.flash.as_ref(),
            _ => self.further_flash.get(usize::from(group).checked_sub(2)?),
        }
    }

    pub fn flash_mut(&mut self, group: u16) -> Option<&mut FlashRecord> {
        self.flash.iter_mut().chain(&mut self.further_flash).nth(usize::from(group).checked_sub(1)?)
    }

    /// The namespaces that have their data in an endurance group, by NSID.
    pub fn members(&self, group: u16) -> BTreeMap<u32, NamespaceRecord> {
        let members = self.namespaces.iter().filter(|(_, it)| it.group() == Some(group));
        members.map(|(nsid, namespace)| (*nsid, *namespace)).collect()
    }

    pub fn uuid(&self) -> Uuid {
        Uuid::new_v5(&UUID_ROOT, self.origin.controller.serial.as_bytes())
    }

    /// The numbers of the stores in use.
    pub fn stores(&self) -> std::collections::BTreeSet<u64> {
        let of_namespaces = self.namespaces.values().map(|namespace| namespace.store);
        of_namespaces.chain(self.flashes().map(|flash| flash.store)).collect()
    }

    /// The bytes that namespaces take of an endurance group.
    pub fn allocated(&self, group: u16) -> u64 {
        self.members(group).values().fold(0, |sum, namespace| namespace.size.0.saturating_add(sum))
    }

    /// Adds an empty, detached namespace at a free NSID, with an identifier that no other has had.
    pub fn add_namespace(&mut self, nsid: u32, size: Size, shape: Shape) -> &mut NamespaceRecord {
        self.last_store += 1;
        let namespace = NamespaceRecord {
            uuid: Uuid::new_v5(&self.uuid(), &self.last_store.to_le_bytes()),
            store: self.last_store,
            size,
            attached: ControllerSet::default(),
            write_protected: false,
            sharing: Sharing::default(),
            endurance_group: 1,
            shape,
        };
        self.namespaces.entry(nsid).or_insert(namespace)
    }

    pub fn each_of(&mut self, nsids: &[u32]) -> impl Iterator<Item = &mut NamespaceRecord> {
        self.namespaces
            .iter_mut()
            .filter(|(nsid, _)| nsids.contains(nsid))
            .map(|(_, namespace)| namespace)
    }

    /// Gives a namespace a new and empty store.
    pub fn erase(&mut self, nsid: u32) -> Option<&mut NamespaceRecord> {
        let namespace = self.namespaces.get_mut(&nsid)?;
        self.last_store += 1;
        namespace.store = self.last_store;
        if let Shape::Blocks(shape) = &mut namespace.shape {
            shape.sanitized = None;
        }
        Some(namespace)
    }

    /// Refuses a profile that describes another drive, or that could not run this one.
    pub fn check_profile(&self, config: &Config) -> Result<(), ConfigError> {
        let [image, profile] = [self.origin.clone().filled(), Origin::of(config)]
            .map(|origin| serde_json::json!(origin));
        if let Some((key, image, profile)) = difference(String::new(), &image, &profile) {
            let [image, profile] = [image, profile].map(|value| match value {
                Value::Null => "it unset".into(),
                Value::Object(_) => "this table".into(),
                _ => value.to_string(),
            });
            // A machine with several drives chooses serial numbers that its user has never seen.
            let how = if key == "controller.serial" {
                format!(" (--set {key}={image})")
            } else {
                String::new()
            };
            let problem = format!(
                "the image was made with {image}, but the profile has {profile}; change the profile back{how}, or use a new image"
            );
            return Err(ConfigError { key, problem });
        }
        let settings = &config.controller;
        let last_slot = self.firmware.slots.keys().max().map(|slot| (*slot).into());
        for (key, used, most) in [
            ("max_namespaces", self.namespaces.keys().max().copied(), settings.max_namespaces),
            (
                "firmware_slots",
                last_slot.filter(|_| settings.firmware_update),
                settings.slots().into(),
            ),
        ] {
            if let Some(used) = used.filter(|used| *used > most) {
                let problem = format!("in the image, number {used} is in use; use at least that");
                return Err(ConfigError { key: format!("controller.{key}"), problem });
            }
        }
        let protected = self.namespaces.values().any(|namespace| namespace.write_protected);
        let managed = !self.fits(config)
            || self.namespaces.values().any(|namespace| {
                namespace.attached != namespace.sharing.first_attachments(&config.controller)
            });
        let registered = self.reservations.values().any(|state| !state.registrants.is_empty());
        let lacks = |csi| {
            !settings.has_set(csi)
                && self.namespaces.values().any(|namespace| namespace.shape.csi() == csi)
        };
        let needs = [
            ("zoned", lacks(Csi::Zoned), "a namespace is zoned"),
            ("key_value", lacks(Csi::KeyValue), "a namespace holds pairs"),
            ("reservations", registered && !settings.reservations, "a namespace has registrants"),
            (
                "write_protection",
                protected && !settings.write_protection,
                "a namespace is write protected",
            ),
            (
                "namespace_management",
                managed && !settings.namespace_management,
                "namespaces were added or detached",
            ),
        ];
        let longest = |namespace: &NamespaceRecord| match namespace.shape {
            Shape::Pairs(shape) => shape.kv_format.max_value,
            _ => Size(0),
        };
        if let Some(longest) = self
            .namespaces
            .values()
            .map(longest)
            .max()
            .filter(|longest| *longest > settings.largest_transfer())
        {
            let problem = format!("in the image, values can be {longest}; use at least that");
            return Err(ConfigError { key: "controller.max_transfer".into(), problem });
        }
        needs.into_iter().find(|(_, lacking, _)| *lacking).map_or(Ok(()), |(key, _, cause)| {
            Err(ConfigError {
                key: format!("controller.{key}"),
                problem: format!("in the image, {cause}; set it to true"),
            })
        })
    }

    fn fits(&self, config: &Config) -> bool {
        config
            .endurance_groups()
            .all(|group| self.allocated(group) <= config.group_capacity(group).0)
    }

    /// Whether this is a record that the controller could have written.
    pub fn is_sound(&self, config: &Config) -> bool {
        let mut stores = std::collections::BTreeSet::new();
        let sound = |(nsid, namespace): (&u32, &NamespaceRecord)| {
            (1..=MAX_NAMESPACES).contains(nsid)
                && namespace.shape.is_sound(namespace.size, config)
                && namespace.is_soundly_shared(&config.controller)
                && config.endurance_groups().contains(&namespace.endurance_group)
                && namespace.store <= self.last_store
                && stores.insert(namespace.store)
        };
        self.namespaces.iter().all(sound)
            && self
                .reservations
                .iter()
                .all(|(nsid, state)| self.namespaces.contains_key(nsid) && state.is_sound())
            && self.fits(config)
            && self.flash.is_some() == config.flash.is_some()
            && self.further_flash.len()
                == config.flash.map_or(0, |_| config.endurance_groups().count() - 1)
            && (1..).zip(self.flashes()).all(|(group, flash)| {
                flash.store <= self.last_store
                    && stores.insert(flash.store)
                    && flash.is_sound(&self.members(group), config, group)
            })
            && self.last_store < u64::MAX / 2
    }
}
