//! The checks of the `[controller]` table.

use super::{AtomicBlocks, ControllerConfig};
use crate::check::{Checked, check, check_range, check_text};
use crate::limits::LARGEST_TRANSFER;
use crate::power::validate_states;
use crate::size::check_power_of_two;
use crate::units::Time;
use crate::{Hex, MAX_CONTROLLERS, MAX_NAMESPACES, Revision, Size};

/// As many queue pairs as have doorbells in one page, less the admin pair.
const MAX_IO_QUEUES: u16 = 511;
const LONGEST_NQN: usize = 223;
const MAX_THREADS: u16 = 64;
const LARGEST_CACHE: Size = Size(4 << 30);
const SHORTEST_SANITIZE: Time = Time(1_000_000);
/// The higher CNTLIDs are reserved.
const LAST_CNTLID: u16 = 0xffef;
/// The unit of KAS and of MTFA.
const TENTH: u64 = 100_000_000;
const EVENT_LOG_UNIT: Size = Size(64 << 10);
/// The UUID list has 126 entries before its end, and OCP takes one.
const MOST_UUIDS: usize = 125;

fn check_list<T: PartialEq>(
    name: &str,
    list: &[T],
    validate: impl Fn(&T, &str) -> Checked,
) -> Checked {
    list.iter().enumerate().try_for_each(|(index, item)| {
        let key = format!("controller.{name}[{index}]");
        validate(item, &key)?;
        check(!list[..index].contains(item), &key, || "it is listed twice; keep one")
    })
}

impl ControllerConfig {
    pub(crate) fn validate(&self) -> Checked {
        check_text("controller.model", &self.model, 40)?;
        check_text("controller.serial", &self.serial, 20)?;
        check_text("controller.firmware", &self.firmware, 8)?;
        // PCI reads an empty slot as all zeroes or all ones.
        check_range("controller.vendor_id", self.vendor_id, 2..=0xfffe)?;
        check_range("controller.count", self.count, 1..=MAX_CONTROLLERS)?;
        check_range("controller.id", self.id, 0..=LAST_CNTLID + 1 - self.count)?;
        self.validate_identity()?;
        self.validate_dependencies()?;
        self.validate_features()?;
        self.pcie.validate(self)?;
        check_range("controller.io_queues", self.io_queues, 1..=MAX_IO_QUEUES)?;
        check_range("controller.queue_entries", self.queue_entries, 2..=65536)?;
        check_range("controller.threads", self.threads, 1..=MAX_THREADS)?;
        check(self.threads <= self.io_queues, "controller.threads", || {
            format!(
                "a thread needs a queue; use at most controller.io_queues, which is {}",
                self.io_queues
            )
        })?;
        check_power_of_two(
            "controller.max_transfer",
            self.largest_transfer(),
            Size(8192)..=LARGEST_TRANSFER,
        )?;
        check_power_of_two(
            "controller.atomic_write",
            self.atomic_write,
            Size(512)..=self.largest_transfer(),
        )?;
        if self.atomic_boundary.0 != 0 {
            check_power_of_two(
                "controller.atomic_boundary",
                self.atomic_boundary,
                self.atomic_write..=LARGEST_TRANSFER,
            )?;
        }
        check(
            self.capacity.is_none() || self.namespace_management,
            "controller.capacity",
            || "it is only for new namespaces; remove it, or set controller.namespace_management",
        )?;
        let cache = self.cache_size.unwrap_or_default();
        check_range("controller.cache_size", cache, Size(0)..=LARGEST_CACHE)?;
        check(
            cache.is_zero() || self.can_lose_writes(),
            "controller.cache_size",
            || "nothing is cached; remove it, or set controller.write_cache, move_data and keep_data",
        )?;
        if let Some(limit) = self.max_append {
            check_power_of_two(
                "controller.max_append",
                limit,
                Size(8192)..=self.largest_transfer(),
            )?;
            check(
                self.zoned && self.zone_append,
                "controller.max_append",
                || "there is no Zone Append; remove it, or set controller.zoned and zone_append",
            )?;
        }
        if let Some(time) = self.sanitize_time {
            let key = "controller.sanitize_time";
            check(time >= SHORTEST_SANITIZE, key, || format!("use {SHORTEST_SANITIZE} or more"))?;
            check(
                self.sanitize,
                key,
                || "there is no Sanitize; remove it, or set controller.sanitize",
            )?;
        }
        check(
            self.key_value || self.kv_formats.is_empty(),
            "controller.kv_formats",
            || "nothing can use them; remove them, or set controller.key_value",
        )?;
        check(
            !self.copy_formats_enabled || self.host_behavior,
            "controller.copy_formats_enabled",
            || "there are no formats to enable; remove it, or set controller.host_behavior",
        )?;
        check_list("formats", &self.formats, |format, key| {
            format.validate(key, self.largest_transfer())
        })?;
        check_list("kv_formats", &self.kv_formats, |format, key| {
            format.validate(key, self.largest_transfer())
        })
    }

    fn validate_identity(&self) -> Checked {
        check_range("controller.oui", self.oui, 0..=0xff_ffff)?;
        Hex::check_identifier(self.fguid.as_ref(), "controller.fguid", 16)?;
        if let Some(nqn) = self.nqn.as_ref().filter(|nqn| !nqn.is_empty()) {
            check_text("controller.nqn", nqn, LONGEST_NQN)?;
            check(nqn.starts_with("nqn."), "controller.nqn", || "start it with \"nqn.\"")?;
        }
        let vendor_bytes = self.vendor_bytes.as_ref().map_or(0, |bytes| bytes.0.len());
        check_range("controller.vendor_bytes (their number)", vendor_bytes, 0..=1024)?;
        check_range("controller.max_namespaces", self.max_namespaces, 1..=MAX_NAMESPACES)?;
        check(
            self.recommended_burst.is_power_of_two(),
            "controller.recommended_burst",
            || "use a power of two, from 1 to 128",
        )?;
        check_range("controller.abort_limit", self.abort_limit, 1..=256)?;
        check_range("controller.event_request_limit", self.event_request_limit, 1..=256)?;
        check_range("controller.error_log_entries", self.error_log_entries, 1..=256)?;
        check(
            self.firmware_update || (self.slots() == 1 && self.first_slot_read_only),
            "controller.firmware_update",
            || "set it to true, or remove firmware_slots and first_slot_read_only",
        )?;
        check_range("controller.firmware_slots", self.slots(), 1..=7)?;
        check(
            !self.firmware_update || self.first_writable_slot() <= self.slots(),
            "controller.firmware_slots",
            || "no slot can be written; add one, or set controller.first_slot_read_only = false",
        )?;
        let (warning, critical) = (self.warning_temperature, self.critical_temperature);
        check_range("controller.warning_temperature (in °C)", warning, 1..=200)?;
        check_range("controller.critical_temperature (in °C)", critical, warning..=200)?;
        for (number, offset) in &self.temperature_sensors {
            check_range("controller.temperature_sensors", *number, 1..=8)?;
            check_range(&format!("controller.temperature_sensors.{number}"), *offset, -100..=100)?;
        }
        check_range("controller.spare_threshold", self.spare_threshold, 0..=100)?;
        (self.relative_performance.iter())
            .try_for_each(|rank| check_range("controller.relative_performance", *rank, 0..=3))
    }

    /// Refuses a key that is set while what it describes is switched off.
    fn validate_dependencies(&self) -> Checked {
        let usual = Self::default();
        let sleeps = self.power_states.iter().any(|state| !state.operational);
        let firmware =
            self.firmware_granularity.is_some() || self.activation_time != usual.activation_time;
        let sanitize = self.no_deallocate == Some(true) || self.sanitize_modifies_media;
        let self_test = self.one_self_test || self.self_test_minutes != usual.self_test_minutes;
        let format = self.format_time.is_some() || self.format_all || self.erase_all;
        for (key, is_set, is_possible, needed) in [
            ("apst", self.apst, sleeps, "power_states with one that is not operational"),
            (
                "permissive_power",
                self.permissive_power,
                !self.power_states.is_empty(),
                "power_states",
            ),
            (
                "firmware_granularity or activation_time",
                firmware,
                self.firmware_update,
                "firmware_update",
            ),
            ("no_deallocate or sanitize_modifies_media", sanitize, self.sanitize, "sanitize"),
            ("one_self_test or self_test_minutes", self_test, self.self_test, "self_test"),
            ("format_time, format_all or erase_all", format, self.format, "format"),
            (
                "multiple_atomicity",
                self.multiple_atomicity,
                self.atomic_boundary == self.atomic_write,
                "atomic_boundary equal to atomic_write",
            ),
            (
                "namespace_zeroes",
                self.namespace_zeroes,
                self.write_zeroes && self.write_zeroes_deallocates,
                "write_zeroes and write_zeroes_deallocates",
            ),
            ("shared_namespaces", self.shared_namespaces, self.count == 1, "count of 1"),
            ("max_copy", self.max_copy.is_some(), self.copy, "copy"),
            ("format_extensions", self.format_extensions, self.host_behavior, "host_behavior"),
            ("event_log", self.event_log.is_some(), self.log_offsets, "log_offsets"),
            ("telemetry", self.telemetry, self.log_offsets, "log_offsets"),
            (
                "namespace_management",
                self.namespace_management,
                self.report_capacity && self.report_namespace_capacity,
                "report_capacity and report_namespace_capacity",
            ),
            ("zoned or key_value", self.zoned || self.key_value, self.effects_log, "effects_log"),
        ] {
            check(!is_set || is_possible, &format!("controller.{key}"), || {
                format!("it needs controller.{needed}; set that too, or do without")
            })?;
        }
        check(
            !self.sanitize
                || self.sanitize_crypto
                || self.sanitize_block
                || self.sanitize_overwrite,
            "controller.sanitize",
            || "every kind is off; set it to false, or switch one on",
        )
    }

    fn validate_features(&self) -> Checked {
        validate_states(&self.power_states)?;
        self.thermal.iter().try_for_each(|thermal| thermal.validate())?;
        self.host_memory.iter().try_for_each(|memory| memory.validate())?;
        for (key, time, least) in [
            ("controller.keep_alive", self.keep_alive, TENTH),
            ("controller.activation_time", Some(self.activation_time), 0),
        ] {
            let fits = time.is_none_or(|Time(time)| time >= least && time.is_multiple_of(TENTH));
            check(fits, key, || "use a multiple of 100ms")?;
        }
        for (key, size, unit, most) in [
            ("controller.event_log", self.event_log, EVENT_LOG_UNIT, Size(1 << 40)),
            (
                "controller.firmware_granularity",
                self.firmware_granularity.filter(|it| !it.is_zero()),
                Size(4096),
                Size(254 * 4096),
            ),
            ("controller.max_copy", self.max_copy, Size(4096), self.largest_transfer()),
            ("controller.endurance", self.endurance, Size(4096), Size(1 << 62)),
        ] {
            let Some(size) = size else { continue };
            check_range(key, size, unit..=most)?;
            check(size.0.is_multiple_of(unit.0), key, || format!("use a multiple of {unit}"))?;
        }
        check_range("controller.self_test_minutes", self.self_test_minutes, 1..=u16::MAX)?;
        check_range("controller.uuids (how many)", self.uuids.len(), 0..=MOST_UUIDS)?;
        check_list("uuids", &self.uuids, |uuid, key| {
            check(!uuid.is_nil(), key, || "zeroes end the list; remove it")
        })?;
        check(
            !self.ocp || self.version >= Revision::V1_4,
            "controller.ocp",
            || "OCP is built on NVMe 1.4; raise controller.version",
        )?;
        if let Some(AtomicBlocks { normal, power_fail }) = self.atomic_blocks {
            check_range("controller.atomic_blocks.normal", normal, 1..=1 << 16)?;
            check_range("controller.atomic_blocks.power_fail", power_fail, 1..=normal)?;
            check(
                self.atomic_write == Self::default().atomic_write && self.atomic_boundary.is_zero(),
                "controller.atomic_blocks",
                || "it takes the place of atomic_write and atomic_boundary; remove those",
            )?;
        }
        Ok(())
    }
}
