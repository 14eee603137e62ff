//! The `[controller]` table. docs/reference/profiles.md explains each key.

mod checks;
mod pcie;

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use nvmelab_spec::command::PointerKind;
use nvmelab_spec::identify::Csi;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::pcie::PcieConfig;
use crate::check::{Checked, check};
use crate::limits::LARGEST_TRANSFER;
use crate::power::{HostMemory, PowerState, Thermal};
use crate::units::Time;
use crate::{Format, Hex, KvFormat, LbaFormat, MAX_NAMESPACES, Revision, Size};

const USUAL_SANITIZE: Time = Time(200_000_000);

/// AWUN and AWUPF, for a drive whose namespaces report no atomicity of their own.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct AtomicBlocks {
    pub normal: u32,
    pub power_fail: u32,
}

/// What the profile's other tables mean for the commands, logs and features that exist.
#[derive(Clone, Copy, Debug, Default)]
pub struct Derived {
    pub flash: bool,
    pub streams: u16,
    pub fdp: bool,
    /// Whether the profile has a namespace of logical blocks.
    pub blocks: bool,
    pub memory: bool,
    pub compute: bool,
    /// Whether a host must set LBAFEE to use all of the formats.
    pub extended_formats: bool,
    pub last_endurance_group: u16,
    /// Whether MDTS is zero.
    pub unlimited: bool,
    /// The most bytes in the data buffer of one command.
    pub longest_transfer: usize,
}

/// Declares the table, with each key's default beside it.
macro_rules! controller_config {
    ($($(#[$doc:meta])* $key:ident: $type:ty = $default:expr,)*) => {
        #[derive(Clone, Debug, Deserialize, Serialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct ControllerConfig { $($(#[$doc])* pub $key: $type,)* }

        impl Default for ControllerConfig {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}

controller_config! {
    model: String = "nvmelab".into(),
    serial: String = "NVMELAB0001".into(),
    firmware: String = "1.0".into(),
    version: Revision = Revision::V2_2,
    vendor_id: u16 = 0x1234,
    device_id: u16 = 0x4e56,
    /// None repeats `vendor_id`.
    subsystem_vendor_id: Option<u16> = None,
    /// None repeats `device_id`.
    subsystem_id: Option<u16> = None,
    oui: u32 = 0,
    fguid: Option<Hex> = None,
    /// None is a name that follows from the serial number.
    nqn: Option<String> = None,
    vendor_bytes: Option<Hex> = None,
    /// The highest valid NSID.
    max_namespaces: u32 = MAX_NAMESPACES,
    recommended_burst: u8 = 32,
    /// Abort never waits, so any number could be outstanding. This is the recommended minimum.
    abort_limit: u16 = 4,
    event_request_limit: u16 = 4,
    error_log_entries: u16 = 64,
    /// See [`Self::slots`].
    firmware_slots: Option<u8> = None,
    first_slot_read_only: bool = true,
    resume_time: Time = Time(0),
    shutdown_time: Time = Time(0),
    /// Both limits are in degrees Celsius.
    warning_temperature: u16 = 70,
    critical_temperature: u16 = 85,
    /// By its number, how many degrees each sensor is above the composite temperature.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    temperature_sensors: BTreeMap<u8, i16> = BTreeMap::new(),
    spare_threshold: u8 = 10,
    /// By the index of the LBA format.
    relative_performance: Vec<u8> = Vec::new(),
    /// The CNTLID of the first controller. Everywhere but on the wire, they count from zero.
    id: u16 = 0,
    max_commands: u16 = 0,
    activation_time: Time = Time(1_000_000_000),
    /// None is no restriction, and zero is not reported.
    firmware_granularity: Option<Size> = None,
    self_test_minutes: u16 = 1,
    one_self_test: bool = false,
    /// AVSCC and ICSVSCC, which hold since there are no vendor specific commands.
    standard_admin_commands: bool = false,
    standard_io_commands: bool = false,
    identifiers_never_reused: bool = false,
    /// None accepts it, and says so from 1.4.
    broadcast_flush: Option<bool> = None,
    atomic_blocks: Option<AtomicBlocks> = None,
    multiple_atomicity: bool = false,
    namespace_zeroes: bool = false,
    /// These two say what may be so, even of a subsystem that has one controller.
    multi_controller: bool = false,
    shared_namespaces: bool = false,
    /// See [`Self::has_namespace_notices`].
    namespace_notices: Option<bool> = None,
    max_copy: Option<Size> = None,
    io_queues: u16 = 64,
    queue_entries: u32 = 4096,
    /// How many serve the I/O queues.
    threads: u16 = 1,
    /// A profile has zero here for no limit. See [`Self::largest_transfer`].
    max_transfer: Size = Size(4 << 20),
    /// See [`crate::Config::capacity`].
    capacity: Option<Size> = None,
    atomic_write: Size = Size(8192),
    /// Zero means that there is no boundary.
    atomic_boundary: Size = Size(0),
    /// None leaves Zone Append to `max_transfer`.
    max_append: Option<Size> = None,
    /// See [`crate::Config::expect_power_cuts`].
    cache_size: Option<Size> = None,
    /// See [`Self::sanitize_duration`].
    sanitize_time: Option<Time> = None,
    /// With any, even zero, progress is reported.
    format_time: Option<Time> = None,
    format_all: bool = false,
    erase_all: bool = false,
    /// See [`Self::can_keep_allocation`].
    no_deallocate: Option<bool> = None,
    sanitize_modifies_media: bool = false,
    /// What each endurance group's media can take in its life.
    endurance: Option<Size> = None,
    /// The timer's granularity.
    keep_alive: Option<Time> = None,
    /// The largest size of the Persistent Event Log.
    event_log: Option<Size> = None,
    uuids: Vec<Uuid> = Vec::new(),
    ocp: bool = false,
    apst: bool = false,
    permissive_power: bool = false,
    /// These two ask for what otherwise comes only when the drive needs it.
    host_identifier: bool = false,
    format_extensions: bool = false,
    /// When false, Read and Write are checked and completed, but touch no data.
    move_data: bool = true,

    /// Whether CDFE starts with every format enabled, which the specification does not allow.
    copy_formats_enabled: bool = false,
    /// Whether to accept, as QEMU and common drives do, some commands that the specification refuses.
    lenient: bool = false,

    count: u16 = 1,
    ana: bool = false,
    reservations: bool = false,

    write_cache: bool = true,
    subsystem_reset: bool = true,
    sgl: bool = true,
    shadow_doorbells: bool = true,
    compare: bool = true,
    fused: bool = true,
    verify: bool = true,
    write_zeroes: bool = true,
    write_uncorrectable: bool = true,
    dataset_management: bool = true,
    copy: bool = true,
    lba_status: bool = true,
    deallocated_error: bool = true,
    write_protection: bool = true,
    format: bool = true,
    namespace_management: bool = true,
    sanitize: bool = true,
    self_test: bool = true,
    firmware_update: bool = true,
    timestamp: bool = true,
    host_behavior: bool = true,
    save_features: bool = true,
    telemetry: bool = true,
    endurance_group: bool = true,
    zoned: bool = true,
    zone_append: bool = true,
    key_value: bool = true,
    sgl_metadata: bool = true,
    copy_across: bool = true,
    allocated_lba_status: bool = true,
    long_host_identifier: bool = true,
    fast_copy: bool = true,
    write_zeroes_deallocates: bool = true,
    report_deallocated_value: bool = true,
    crypto_format: bool = true,
    sanitize_crypto: bool = true,
    sanitize_block: bool = true,
    sanitize_overwrite: bool = true,
    activation_without_reset: bool = true,
    allocated_notices: bool = true,
    firmware_notices: bool = true,
    namespace_smart: bool = true,
    effects_log: bool = true,
    log_offsets: bool = true,
    granularity_list: bool = true,
    report_capacity: bool = true,
    report_namespace_capacity: bool = true,

    /// See [`crate::Config::formats`].
    formats: Vec<LbaFormat> = vec![LbaFormat::plain(512), LbaFormat::plain(4096)],
    /// See [`crate::Config::kv_formats`].
    kv_formats: Vec<KvFormat> = Vec::new(),
    power_states: Vec<PowerState> = Vec::new(),
    thermal: Option<Thermal> = None,
    host_memory: Option<HostMemory> = None,
    pcie: PcieConfig = PcieConfig::default(),
    #[serde(skip)]
    derived: Derived = Derived::default(),
}

impl ControllerConfig {
    /// How many firmware slots there are.
    pub fn slots(&self) -> u8 {
        self.firmware_slots.unwrap_or(if self.firmware_update { 3 } else { 1 })
    }

    pub fn first_writable_slot(&self) -> u8 {
        1 + u8::from(self.first_slot_read_only)
    }

    /// The OUI as Identify and the telemetry logs hold it.
    pub fn oui_bytes(&self) -> [u8; 3] {
        let [low, middle, high, _] = self.oui.to_le_bytes();
        [low, middle, high]
    }

    /// WCTEMP and CCTEMP.
    pub fn temperature_limits(&self) -> [u16; 2] {
        [self.warning_temperature, self.critical_temperature].map(|degrees| degrees + 273)
    }

    /// Refuses a format that no namespace of this drive can have.
    pub fn check_format(&self, table: &str, format: Format) -> Checked {
        format.validate(table, self.largest_transfer())?;
        check(
            !format.pi_first || self.allows_pi_first(),
            &format!("{table}.pi_first"),
            || "NVMe 2.0 and later put PI last; set controller.version = \"1.4\"",
        )
    }

    pub(crate) fn can_lose_writes(&self) -> bool {
        self.write_cache && self.move_data
    }

    /// How long a sanitize operation of any kind stays in progress.
    pub fn sanitize_duration(&self) -> Duration {
        Duration::from_nanos(self.sanitize_time.unwrap_or(USUAL_SANITIZE).0)
    }

    pub fn endurance_groups(&self) -> RangeInclusive<u16> {
        1..=self.derived.last_endurance_group
    }

    /// The controllers' numbers.
    pub fn controllers(&self) -> Range<u16> {
        0..self.count
    }

    /// Refuses a CNTLID that no controller has, and says what to do.
    pub fn check_controller(&self, id: u16) -> Result<(), String> {
        let fix = match self.count {
            1 => "0, or raise controller.count".into(),
            2 => "0 or 1".into(),
            count => format!("0 to {}", count - 1),
        };
        (id < self.count).then_some(()).ok_or(format!("there is no controller {id}; use {fix}"))
    }

    /// Whether a command can be refused for its path or for its host.
    #[inline]
    pub fn restricts_access(&self) -> bool {
        self.ana || self.reservations
    }

    /// Whether an I/O command may have this kind of data pointer.
    #[inline]
    pub fn allows(&self, pointer: PointerKind) -> bool {
        match pointer {
            PointerKind::Prp => true,
            PointerKind::Sgl => self.sgl,
            PointerKind::SglWithMetadataSgl => self.sgl && self.sgl_metadata,
            _ => false,
        }
    }

    pub fn has_set(&self, csi: Csi) -> bool {
        match csi {
            Csi::Nvm => true,
            Csi::KeyValue => self.key_value,
            Csi::Zoned => self.zoned,
            Csi::Memory => self.derived.memory,
            Csi::Compute => self.derived.compute,
            _ => false,
        }
    }

    /// Whether CAP.CSS offers I/O command sets.
    pub fn has_command_sets(&self) -> bool {
        self.version >= Revision::V2_0 || self.zoned || self.key_value
    }

    /// The size that the other limits have to fit in, even if MDTS is zero.
    pub fn largest_transfer(&self) -> Size {
        if self.max_transfer.is_zero() { LARGEST_TRANSFER } else { self.max_transfer }
    }

    /// The CNTLID that a host knows a controller by.
    pub fn cntlid(&self, controller: u16) -> u16 {
        self.id + controller
    }

    /// The controller that has a CNTLID.
    pub fn controller_of(&self, cntlid: u16) -> Option<u16> {
        cntlid.checked_sub(self.id).filter(|controller| *controller < self.count)
    }

    /// Whether Sanitize obeys No-Deallocate. Before 1.4 a drive could not say that it does not.
    pub fn can_keep_allocation(&self) -> bool {
        self.sanitize && self.no_deallocate.unwrap_or(self.version < Revision::V1_4)
    }

    /// Whether commands need their times even without `[latency]`.
    pub fn is_paced(&self) -> bool {
        !self.power_states.is_empty()
            || self.thermal.is_some()
            || self.format_time.is_some()
            || self.ocp
    }

    /// By default there are notices if a command can change a namespace.
    pub fn has_namespace_notices(&self) -> bool {
        let can_change = self.namespace_management || self.format || self.write_protection;
        self.namespace_notices.unwrap_or(can_change)
    }

    pub fn has_uuid_list(&self) -> bool {
        self.ocp || !self.uuids.is_empty()
    }

    pub fn has_reachability(&self) -> bool {
        self.derived.memory || self.derived.compute
    }

    pub fn has_directives(&self) -> bool {
        self.derived.streams > 0 || self.derived.fdp
    }

    /// How many interrupt vectors there are, with the kind of interrupt that has most.
    pub fn vectors(&self) -> u16 {
        self.msix_vectors().max(self.pcie.msi_vectors).max(1)
    }

    /// Compare and Write, which is the only fused operation, needs Compare.
    pub fn has_fused(&self) -> bool {
        self.fused && self.compare
    }

    /// Whether PI may come first in the metadata, which the NVM Command Set 1.0 ended.
    pub fn allows_pi_first(&self) -> bool {
        self.version < Revision::V2_0
    }
}
