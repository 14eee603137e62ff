//! The `[controller]` table.

mod checks;
mod pcie;

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use nvmelab_spec::command::PointerKind;
use nvmelab_spec::identify::Csi;
use schemars::JsonSchema;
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
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AtomicBlocks {
    /// AWUN, in blocks: 1 to 65536.
    pub normal: u32,
    /// AWUPF, in blocks: 1 to `normal`.
    pub power_fail: u32,
}

/// What the profile's other tables mean for the commands, logs and features that exist.
#[derive(Clone, Copy, Debug, Default)]
pub struct Derived {
    pub flash: bool,
    pub slc_cache: bool,
    pub idle_collection: bool,
    /// Whether the profile stores data in zones, and nowhere else.
    pub only_zones: bool,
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
        #[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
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
    /// The model number (MN): up to 40 printable ASCII characters.
    model: String = "nvmelab".into(),
    /// The serial number (SN): up to 20 printable ASCII characters.
    serial: String = "NVMELAB0001".into(),
    /// The firmware revision (FR): up to 8 printable ASCII characters.
    firmware: String = "1.0".into(),
    /// The revision of the Base Specification that the drive claims (VER).
    version: Revision = Revision::V2_2,
    /// The PCI vendor identifier. Linux has no quirks for the default, 1234h.
    vendor_id: u16 = 0x1234,
    /// The PCI device identifier. The default is 4E56h.
    device_id: u16 = 0x4e56,
    /// The PCI subsystem vendor identifier (SSVID). The default is `vendor_id`.
    subsystem_vendor_id: Option<u16> = None,
    /// The PCI subsystem identifier (SSID). The default is `device_id`.
    subsystem_id: Option<u16> = None,
    /// The IEEE OUI: 24 bits.
    oui: u32 = 0,
    /// The FRU globally unique identifier (FGUID): 16 bytes. By default there is none.
    fguid: Option<Hex> = None,
    /// The subsystem's name (SUBNQN): `nqn.` and more, up to 223 characters, or `""` for none. The
    /// default follows from `serial`.
    nqn: Option<String> = None,
    /// Up to 1,024 bytes for the vendor specific area of Identify Controller (VS), which is
    /// otherwise zeroes.
    vendor_bytes: Option<Hex> = None,
    /// The highest valid NSID (NN): 1 to 256.
    max_namespaces: u32 = MAX_NAMESPACES,
    /// The recommended arbitration burst (RAB), in commands: a power of two up to 128.
    recommended_burst: u8 = 32,
    /// How many Abort commands may be outstanding (ACL): 1 to 256.
    abort_limit: u16 = 4,
    /// How many Asynchronous Event Requests may be outstanding (AERL): 1 to 256.
    event_request_limit: u16 = 4,
    /// How many entries the Error Information log keeps (ELPE): 1 to 256.
    error_log_entries: u16 = 64,
    /// The number of firmware slots (FRMW): 1 to 7, of which one must be writable. The default is
    /// 3, or 1 without `firmware_update`.
    firmware_slots: Option<u8> = None,
    /// Whether firmware slot 1 is read-only.
    first_slot_read_only: bool = true,
    /// The RTD3 resume latency (RTD3R), or 0 for not reported. The drive takes less.
    resume_time: Time = Time(0),
    /// The RTD3 entry latency (RTD3E), or 0 for not reported. The drive takes less.
    shutdown_time: Time = Time(0),
    /// The warning threshold (WCTEMP), in °C.
    warning_temperature: u16 = 70,
    /// The critical threshold (CCTEMP), in °C.
    critical_temperature: u16 = 85,
    /// For sensors 1 to 8, the degrees by which each is above `condition.temperature`, as in `{ 1 =
    /// 0, 2 = 12 }`. Each has its own thresholds. By default there are none.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    temperature_sensors: BTreeMap<u8, i16> = BTreeMap::new(),
    /// SMART's Available Spare Threshold, in percent.
    spare_threshold: u8 = 10,
    /// For each LBA format, its relative performance (RP), from 0 (best) to 3. It changes no
    /// latency.
    relative_performance: Vec<u8> = Vec::new(),
    /// The CNTLID of the first controller, which the others follow. `ctl` and fault rules still
    /// count controllers from 0.
    id: u16 = 0,
    /// MAXCMD, or 0 for not reported. It is a hint, and is not enforced.
    max_commands: u16 = 0,
    /// The longest time for a firmware activation (MTFA): a multiple of `"100ms"`, or 0. The drive
    /// takes less.
    activation_time: Time = Time(1_000_000_000),
    /// FWUG: a multiple of 4 KiB, at which each piece of a download has to start, or 0 for not
    /// reported. By default there is no restriction.
    firmware_granularity: Option<Size> = None,
    /// How long an extended self-test takes (EDSTT).
    self_test_minutes: u16 = 1,
    /// Says that the subsystem runs one self-test at a time (DSTO), which is always so.
    one_self_test: bool = false,
    /// Says that vendor specific admin commands have the standard format (AVSCC). That holds, since
    /// the drive has none.
    standard_admin_commands: bool = false,
    /// Says the same of vendor specific I/O commands (ICSVSCC).
    standard_io_commands: bool = false,
    /// Says that a namespace's NGUID and EUI-64 are never reused (NSFEAT bit 3).
    identifiers_never_reused: bool = false,
    /// Whether Flush takes NSID FFFFFFFFh, which the drive then states in VWC. By default it does,
    /// and says so from NVMe 1.4.
    broadcast_flush: Option<bool> = None,
    /// The controller's own atomicity, in the place of `atomic_write`, `atomic_boundary` and
    /// `multiple_atomicity`. Namespaces then report none of their own.
    atomic_blocks: Option<AtomicBlocks> = None,
    /// Multiple Atomicity Mode. It needs `atomic_boundary` equal to `atomic_write`.
    multiple_atomicity: bool = false,
    /// Whether one Write Zeroes can clear a whole namespace.
    namespace_zeroes: bool = false,
    /// Says that the subsystem may have more controllers (CMIC), even if it has one.
    multi_controller: bool = false,
    /// With one controller, says that each namespace may be shared (NMIC).
    shared_namespaces: bool = false,
    /// Namespace Attribute Changed notices. By default the drive has them if a command can change a
    /// namespace.
    namespace_notices: Option<bool> = None,
    /// The most that Copy takes from one range (MSSRL) and in all (MCL): a multiple of 4 KiB. The
    /// default is `max_transfer`.
    max_copy: Option<Size> = None,
    /// The number of I/O queue pairs: 1 to 511. There is one more MSI-X vector than this.
    io_queues: u16 = 64,
    /// The most entries in an I/O queue: 2 to 65536.
    queue_entries: u32 = 4096,
    /// How many threads serve the I/O queues: 1 to 64. No more are busy than the host has queues.
    threads: u16 = 1,
    /// The largest transfer (MDTS): a power of two from 8 KiB to 32 MiB. 0 is no limit, for blocks
    /// of up to 8 KiB with their metadata; a transfer that has no count of blocks then ends at 512
    /// MiB.
    max_transfer: Size = Size(4 << 20),
    /// What Namespace Management can allocate, without metadata: at most 32 TiB. The default is 4
    /// TiB beyond the namespaces or, with `[flash]`, their sum.
    capacity: Option<Size> = None,
    /// The largest atomic write (NAWUN, NAWUPF and NACWU): a power of two. A block is always
    /// atomic.
    atomic_write: Size = Size(8192),
    /// The atomic boundary (NABSN and NABSPF): a power of two, or 0 for none.
    atomic_boundary: Size = Size(0),
    /// The largest Zone Append (ZASL): a power of two from 8 KiB to `max_transfer`, which is the
    /// default.
    max_append: Option<Size> = None,
    /// What each namespace can lose in a power cut: up to 4 GiB. The default is 16 MiB if anything
    /// can cut the power.
    cache_size: Option<Size> = None,
    /// How long a sanitize operation is in progress: `"1ms"` or more, and `"200ms"` by default. The
    /// log's estimates and progress follow it.
    sanitize_time: Option<Time> = None,
    /// How long Format takes. Meanwhile FPI shows what remains, and commands to the namespace get
    /// Format In Progress. `"0"` reports FPI and takes no time. By default Format takes no time,
    /// and there is no FPI.
    format_time: Option<Time> = None,
    /// Whether a Format without a secure erase reaches every namespace.
    format_all: bool = false,
    /// Whether a Format with a secure erase reaches every namespace.
    erase_all: bool = false,
    /// Whether Sanitize obeys No-Deallocate. Blocks then read as the overwrite's pattern, or as
    /// zeroes after an erase, and zones are Full. It is on by default only below NVMe 1.4, which
    /// has no way to refuse.
    no_deallocate: Option<bool> = None,
    /// Says that a sanitize operation with No-Deallocate writes the media again (NODMMAS).
    sanitize_modifies_media: bool = false,
    /// What each endurance group's media can take in its life. Percentage Used rises by one for
    /// each hundredth of it. By default writing does not raise that.
    endurance: Option<Size> = None,
    /// Gives the drive a Keep Alive timer of this granularity (KAS): a multiple of `"100ms"`.
    keep_alive: Option<Time> = None,
    /// Gives the drive a Persistent Event log of this size: a multiple of 64 KiB.
    event_log: Option<Size> = None,
    /// The UUID list: up to 125 of them.
    uuids: Vec<Uuid> = Vec::new(),
    /// The logs and features of the OCP Datacenter NVMe SSD Specification 2.0. It needs NVMe 1.4 or
    /// later.
    ocp: bool = false,
    /// Autonomous Power State Transitions. It needs a power state that is not operational.
    apst: bool = false,
    /// The Non-Operational Power State Config feature. It needs `power_states`.
    permissive_power: bool = false,
    /// Offers the Host Identifier feature even where no reservation needs it (CTRATT bit 0).
    host_identifier: bool = false,
    /// Offers extended LBA formats even where no format needs them (CTRATT bit 15).
    format_extensions: bool = false,
    /// When false, Read and Write are checked and completed, but touch no data.
    move_data: bool = true,
    /// When false, blocks are written but their data is dropped, so that a drive of terabytes fits
    /// in memory. They read as zeroes, with protection information of all ones. Zones, the flash
    /// model and which blocks are in use stay exact.
    keep_data: bool = true,

    /// Enables copy descriptor formats 2 to 4 after a reset. That departs from the specification,
    /// for Linux 6.12 and later, which let no program set the feature.
    copy_formats_enabled: bool = false,
    /// Accepts some mistakes of the host, as QEMU and many drives do. See
    /// docs/reference/profiles.md.
    lenient: bool = false,

    /// The number of controllers in the subsystem: 1 to 16. See docs/reference/multipath.md.
    count: u16 = 1,
    /// Asymmetric Namespace Access reporting, which works with one controller too.
    ana: bool = false,
    /// Reservations, which work with one controller too.
    reservations: bool = false,

    /// A volatile write cache, and the feature that switches it.
    write_cache: bool = true,
    /// NVM Subsystem Reset.
    subsystem_reset: bool = true,
    /// Scatter gather lists, for the data of I/O commands.
    sgl: bool = true,
    /// The Doorbell Buffer Config command.
    shadow_doorbells: bool = true,
    /// The Compare command.
    compare: bool = true,
    /// The fused operation Compare and Write. It needs `compare`.
    fused: bool = true,
    /// The Verify command.
    verify: bool = true,
    /// The Write Zeroes command.
    write_zeroes: bool = true,
    /// The Write Uncorrectable command.
    write_uncorrectable: bool = true,
    /// The Dataset Management command.
    dataset_management: bool = true,
    /// The Copy command.
    copy: bool = true,
    /// The Get LBA Status command.
    lba_status: bool = true,
    /// The error for a read of a deallocated or unwritten block (DULBE).
    deallocated_error: bool = true,
    /// Namespace write protection.
    write_protection: bool = true,
    /// The Format NVM command.
    format: bool = true,
    /// The Namespace Management and Namespace Attachment commands.
    namespace_management: bool = true,
    /// The Sanitize command.
    sanitize: bool = true,
    /// The Device Self-test command.
    self_test: bool = true,
    /// The Firmware Image Download and Firmware Commit commands.
    firmware_update: bool = true,
    /// The Timestamp feature.
    timestamp: bool = true,
    /// The Host Behavior Support feature. A host needs it for copy formats 2 and 3, wide guards and
    /// storage tags.
    host_behavior: bool = true,
    /// The Save field of Set Features, and the Select field of Get Features.
    save_features: bool = true,
    /// The telemetry logs. They need `log_offsets`.
    telemetry: bool = true,
    /// Endurance groups, and their log.
    endurance_group: bool = true,
    /// The Zoned Namespace Command Set.
    zoned: bool = true,
    /// The Zone Append command.
    zone_append: bool = true,
    /// The Key Value Command Set.
    key_value: bool = true,
    /// A metadata pointer that leads to a scatter gather list.
    sgl_metadata: bool = true,
    /// Copy from other namespaces.
    copy_across: bool = true,
    /// Get LBA Status can list the allocated blocks.
    allocated_lba_status: bool = true,
    /// Host Identifiers of 128 bits.
    long_host_identifier: bool = true,
    /// Says that Copy is a single atomic write, and that every copy is fast (ONCS bits 9 and 10).
    fast_copy: bool = true,
    /// The Deallocate bit of Write Zeroes.
    write_zeroes_deallocates: bool = true,
    /// Says what a deallocated block reads as (DLFEAT).
    report_deallocated_value: bool = true,
    /// Cryptographic erase in Format NVM.
    crypto_format: bool = true,
    /// The Crypto Erase operation of Sanitize.
    sanitize_crypto: bool = true,
    /// The Block Erase operation of Sanitize.
    sanitize_block: bool = true,
    /// The Overwrite operation of Sanitize.
    sanitize_overwrite: bool = true,
    /// Firmware activation without a reset.
    activation_without_reset: bool = true,
    /// Allocated Namespace Attribute Changed notices.
    allocated_notices: bool = true,
    /// Firmware Activation notices.
    firmware_notices: bool = true,
    /// A SMART log for each namespace.
    namespace_smart: bool = true,
    /// The Commands Supported and Effects log. `zoned` and `key_value` need it.
    effects_log: bool = true,
    /// Offsets and long lengths in Get Log Page.
    log_offsets: bool = true,
    /// The Namespace Granularity list.
    granularity_list: bool = true,
    /// Reports the total and the unallocated capacity (TNVMCAP and UNVMCAP). `namespace_management`
    /// needs it.
    report_capacity: bool = true,
    /// Reports each namespace's capacity in bytes (NVMCAP). `namespace_management` needs it.
    report_namespace_capacity: bool = true,

    /// The LBA formats: up to 64. The default is one of 512 bytes and one of 4096. A namespace's
    /// own format is added if it is missing.
    formats: Vec<LbaFormat> = vec![LbaFormat::plain(512), LbaFormat::plain(4096)],
    /// The key-value formats: up to 16. A namespace's own format is added if it is missing.
    kv_formats: Vec<KvFormat> = Vec::new(),
    /// The power states: up to 32, from the most power down. The first is operational.
    power_states: Vec<PowerState> = Vec::new(),
    /// Host controlled thermal management, which a drive has only if this table is there.
    thermal: Option<Thermal> = None,
    /// A host memory buffer, which a drive asks for only if this table is there. Its sizes are
    /// multiples of 4 KiB.
    host_memory: Option<HostMemory> = None,
    /// Interrupts, arbitration and the controller's own memory. See docs/reference/pcie.md.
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
        self.write_cache && self.move_data && self.keep_data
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
