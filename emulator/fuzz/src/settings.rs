//! The keys of a profile, and values of each kind that they take.

use crate::choices::Choices;

/// Keys that take the same kind of value.
type Group = (&'static str, fn(&mut Choices<'_>) -> String);

const FORMAT_KEYS: &[Group] = &[("block_size", size), ("metadata guard storage_tag", number)];
const HANDLE_KEYS: &[Group] = &[("groups handles persistent_handles", number)];
const KV_KEYS: &[Group] = &[("max_key max_keys", number), ("max_value", size)];
const POWER_KEYS: &[Group] = &[
    ("max_power idle_power", |choices| choices.word("8W 0.0050W 700W 1").into()),
    ("entry_latency exit_latency", time),
    ("operational", flag),
    ("iops", number),
];

const CONTROLLER: &[Group] = &[
    ("model serial firmware", text),
    ("version", |choices| choices.word("1.2 1.2.1 1.3 1.4 2.0 2.1 2.2 2.3").into()),
    ("vendor_id device_id io_queues queue_entries threads count", number),
    ("max_transfer capacity atomic_write atomic_boundary cache_size max_append", size),
    ("pcie.msix pcie.pin pcie.weighted_round_robin", flag),
    ("pcie.msi_vectors", number),
    ("pcie.cmb_size pcie.pmr_size", size),
    ("formats", |choices| list(choices, |choices| table(choices, FORMAT_KEYS))),
    ("id max_commands self_test_minutes atomic_blocks.normal atomic_blocks.power_fail", number),
    ("thermal.minimum thermal.maximum thermal.light thermal.heavy thermal.heavy_iops", number),
    ("event_log endurance max_copy firmware_granularity host_memory.preferred", size),
    ("keep_alive format_time sanitize_time activation_time", time),
    ("power_states", |choices| list(choices, |choices| table(choices, POWER_KEYS))),
    (
        "ocp apst permissive_power no_deallocate format_all erase_all namespace_zeroes log_offsets
         multiple_atomicity effects_log namespace_smart activation_without_reset broadcast_flush",
        flag,
    ),
    ("kv_formats", |choices| list(choices, |choices| table(choices, KV_KEYS))),
    (
        "copy_formats_enabled move_data zoned zone_append key_value sgl shadow_doorbells compare
         fused verify write_zeroes write_uncorrectable dataset_management copy format sanitize
         namespace_management self_test firmware_update lba_status write_cache deallocated_error
         write_protection timestamp save_features host_behavior telemetry endurance_group
         subsystem_reset ana reservations lenient keep_data",
        flag,
    ),
];

const NAMESPACE: &[Group] = &[
    ("size", size),
    ("kind", |choices| choices.word("nvm zoned kv memory compute").into()),
    (
        "block_size zone_size zone_capacity zrwa_size zrwa_granularity max_value program_memory",
        size,
    ),
    (
        "metadata guard storage_tag protection max_active max_open zone_extension zrwa_count ana_group",
        number,
    ),
    ("max_key max_keys program_slots active_programs range_sets budget", number),
    ("extended shared pi_first read_across_zones active_excursions", flag),
    ("read_only_zones offline_zones placement_handles", numbers),
];

const FLASH: &[Group] = &[
    ("flash.erase_unit flash.slc_cache", size),
    ("flash.spare flash.idle_collection", percent),
    ("flash.idle_after", time),
    ("flash.slc_full", |choices| choices.word("fold bypass").into()),
    ("flash.collector", |choices| choices.word("greedy cost-benefit").into()),
    ("flash.streams fdp.groups fdp.handles fdp.persistent_handles", number),
    ("fdp.enabled", flag),
    ("fdp.alternatives", |choices| list(choices, |choices| table(choices, HANDLE_KEYS))),
];

pub const LATENCY: &[Group] = &[
    ("read write flush deallocate zone memory execute other default admin", time),
    ("read write default", |choices| table(choices, &[("median p99 p99_999 p99_9 min max", time)])),
    ("iops read_iops write_iops flash.channels flash.dies flash.planes seed", number),
    ("read_bandwidth write_bandwidth flash.channel_bandwidth", |choices| size(choices) + "iB/s"),
    ("flash.page_size flash.block_size flash.write_buffer", size),
    ("flash.page_read flash.page_program flash.erase", time),
    ("flash.slc_read flash.slc_program flash.program_suspend flash.erase_suspend", time),
    ("flash.reads_first flash.cache_register", flag),
];

pub const CONDITION: &[Group] = &[
    ("degraded read_only", flag),
    ("temperature available_spare percentage_used", number),
    ("missing_namespaces", numbers),
    ("ready", time),
    ("ready", |choices| choices.word("never fatal").into()),
];

const COMMANDS: &str = "read write write-zeroes compare copy flush dataset-management zone-append
    zone-management-send store retrieve memory-read memory-write execute-program identify
    get-log-page abort";

pub const RULE: &[Group] = &[
    ("command", |choices| choices.word(COMMANDS).into()),
    ("hold abortable execute do_not_retry", flag),
    ("opcode nsid queue controller nth times seed offset flip result lba", number),
    ("cdw10 cdw12 ignore.cdw10 ignore.cdw11 ignore.cdw12 status", number),
    ("lba", |choices| format!("'{}-{}'", choices.qword(), choices.qword())),
    ("cdw10 cdw11 cdw15", |choices| format!("'{:#x}/{:#x}'", choices.dword(), choices.dword())),
    ("status outcome", |choices| choices.word("success lba-out-of-range error 0x281").into()),
    ("probability", percent),
    ("delay", time),
    ("drop", |choices| choices.word("completion interrupt").into()),
    ("corrupt", |choices| choices.word("data metadata guard application-tag reference-tag").into()),
    ("then", |choices| choices.word("fatal power-cut power-off").into()),
];

fn flag(choices: &mut Choices<'_>) -> String {
    choices.word("true false").into()
}

fn number(choices: &mut Choices<'_>) -> String {
    match choices.below(4) {
        0 => choices.below(4).to_string(),
        1 => (1 << choices.below(8)).to_string(),
        _ => choices.qword().cast_signed().to_string(),
    }
}

fn numbers(choices: &mut Choices<'_>) -> String {
    list(choices, number)
}

fn with_unit(choices: &mut Choices<'_>, units: &'static str) -> String {
    number(choices) + choices.pick(&["", "", "", ".5", ".001"]) + choices.word(units)
}

fn size(choices: &mut Choices<'_>) -> String {
    if choices.one_in(4) { number(choices) } else { with_unit(choices, "K K K M M G T") }
}

fn time(choices: &mut Choices<'_>) -> String {
    with_unit(choices, "ns ns us us ms s h")
}

pub fn percent(choices: &mut Choices<'_>) -> String {
    with_unit(choices, "%")
}

pub fn text(choices: &mut Choices<'_>) -> String {
    String::from_utf8_lossy(choices.bytes(24)).into()
}

fn list(choices: &mut Choices<'_>, item: fn(&mut Choices<'_>) -> String) -> String {
    format!("[{}]", (0..choices.below(4)).map(|_| item(choices)).collect::<Vec<_>>().join(","))
}

fn table(choices: &mut Choices<'_>, groups: &[Group]) -> String {
    let mut members = toml::Table::new();
    for _ in 0..=choices.below(4) {
        let (keys, value) = choices.pick(groups);
        let (key, text) = (choices.word(keys), value(choices));
        members.insert(key.into(), text.parse::<i64>().map_or_else(|_| text.into(), Into::into));
    }
    toml::Value::from(members).to_string()
}

/// `KEY=VALUE` for one of these keys. Now and then the value is missing, or of another kind.
pub fn setting(choices: &mut Choices<'_>, groups: &[Group]) -> String {
    let (keys, mut value) = choices.pick(groups);
    if choices.one_in(16) {
        value = choices.pick(&[text, number, size, numbers, flag, |_| String::new()]);
    }
    format!("{}={}", choices.word(keys), value(choices))
}

/// The control socket's request for an ANA state.
pub fn ana(choices: &mut Choices<'_>) -> serde_json::Value {
    let state =
        choices.word("optimized optimized non-optimized inaccessible persistent-loss change");
    let [controller, group] = [0, 1]
        .map(|usual| if choices.one_in(8) { choices.dword() } else { usual + choices.below(2) });
    serde_json::json!({ "command": "ana", "controller": controller, "group": group, "state": state })
}

pub fn of_profile(choices: &mut Choices<'_>) -> String {
    let (prefix, groups) = match choices.below(10) {
        0..3 => (format!("namespace.{}.", choices.word("1 1 2 3 5 256")), NAMESPACE),
        3..5 => ("controller.".into(), CONTROLLER),
        5 => (String::new(), FLASH),
        6 => ("latency.".into(), LATENCY),
        7 => ("condition.".into(), CONDITION),
        _ => ("fault.x.".into(), RULE),
    };
    prefix + &setting(choices, groups)
}
