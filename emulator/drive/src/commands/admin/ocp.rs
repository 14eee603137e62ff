//! The logs and features of the OCP Datacenter NVMe SSD Specification (OCP §4.8, §4.12).

use nvmelab_spec::admin::Event;
use nvmelab_spec::ocp::{
    Capabilities, ErrorRecovery, ExtendedSmart, Injection, LatencyFeature, Trailer,
    UnsupportedRequirements,
};
use nvmelab_spec::{Command, PAGE_SIZE};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::features::table::Which;
use super::{Page, padded, page};
use crate::commands::context::Context;
use crate::controller::latency_monitor::DEFAULTS;
use crate::error::{DONE, Reply, Result};
use crate::request::Request;
use crate::subsystem::health::Counter;

const NO_CAPACITOR: u16 = 0xffff;
/// The requirements on logs, features and commands that the drive does not meet, in their order.
const UNSUPPORTED: &[&str] = &[
    "DCLP-8",
    "DCLP-9",
    "FWHST-LOG-1",
    "FWHST-LOG-2",
    "FWHST-LOG-3",
    "FWHST-LOG-4",
    "FWHST-LOG-5",
    "NVMe-AD-6",
    "NVMe-AD-8",
];

pub fn extended_smart(context: &mut Context<'_>, _: &Command) -> Result<Page> {
    context.power_state();
    let (config, subsystem) = (context.config, &*context.subsystem);
    let count = |counter| subsystem.health.lifetime(counter);
    let wear = || subsystem.flash.iter().map(|flash| flash.translation.wear());
    let moved = subsystem
        .health
        .get(Counter::MovedBytes)
        .wrapping_add(subsystem.health.get(Counter::FoldedBytes));
    // Only a drive with no volatile cache protects what it has been given.
    let cuts = count(Counter::UnsafeShutdowns);
    let (incomplete, protected) = if config.write_cache { (cuts, 0) } else { (0, cuts) };
    let blocks = subsystem.namespaces.allocated().filter_map(|(_, it)| it.blocks().ok());
    Ok(page(&ExtendedSmart {
        media_written: config.endurance_groups().map(|it| subsystem.media_written(it)).sum(),
        media_read: u128::from(count(Counter::SectorsRead)) * 512 + u128::from(moved),
        bad_user_blocks: u64::from(subsystem.condition.available_spare) << 48,
        bad_system_blocks: 100 << 48,
        uncorrectable_reads: count(Counter::UnrecoveredReads),
        most_erases: wear().map(|wear| wear.most).max().unwrap_or(0),
        least_erases: wear().map(|wear| wear.least).min().unwrap_or(0),
        throttle_count: count(Counter::Throttlings).try_into().unwrap_or(u8::MAX),
        throttle_level: subsystem.heat.level,
        version: [0, 0, 0, 0, 0, 2],
        incomplete_shutdowns: incomplete.try_into().unwrap_or(u32::MAX),
        percent_free: subsystem
            .flash
            .iter()
            .map(|it| it.translation.percent_free())
            .min()
            .unwrap_or(100),
        capacitor_health: if config.write_cache { NO_CAPACITOR } else { 100 },
        unaligned_writes: subsystem.unaligned_writes,
        total_nuse: blocks.map(|blocks| blocks.used()).sum(),
        plp_starts: protected.into(),
        endurance_estimate: config.endurance.map_or(0, |size| size.0.into())
            * config.endurance_groups().len() as u128,
        power_state_changes: count(Counter::PowerStateChanges),
        trailer: Trailer::EXTENDED_SMART,
        ..Default::default()
    }))
}

pub fn error_recovery(context: &mut Context<'_>, _: &Command) -> Result<Page> {
    let panic = context.controller.live.injections.panic;
    Ok(page(&ErrorRecovery {
        reset_action: panic.is_some().into(),
        recovery_action: panic.is_some().into(),
        panic_id: panic.unwrap_or(0),
        capabilities: 1,
        trailer: Trailer::ERROR_RECOVERY,
        ..Default::default()
    }))
}

pub fn latency_log(context: &mut Context<'_>, _: &Command) -> Result<Page> {
    Ok(page(&context.controller.monitor.log(context.subsystem.clock.now())))
}

/// A field whose first bit says that a command is there, and whose others say more of it if it is.
fn bits(flags: &[bool]) -> u16 {
    let all = flags.iter().rfold(0, |bits, flag| bits << 1 | u16::from(*flag));
    if flags[0] { all } else { 0 }
}

pub fn capabilities(context: &mut Context<'_>, _: &Command) -> Result<Page> {
    let config = context.config;
    Ok(page(&Capabilities {
        ports: config.count,
        write_zeroes: bits(&[config.write_zeroes, config.write_zeroes_deallocates, true]),
        sanitize: bits(&[
            config.sanitize,
            config.sanitize_crypto,
            config.sanitize_block,
            config.sanitize_overwrite,
            true,
        ]),
        dataset_management: bits(&[config.dataset_management, true]),
        write_uncorrectable: bits(&[config.write_uncorrectable, true, true]),
        fused: config.has_fused().into(),
        trailer: Trailer::CAPABILITIES,
        ..Default::default()
    }))
}

pub fn unsupported(_: &mut Context<'_>, _: &Command) -> Result<Page> {
    Ok(page(&UnsupportedRequirements {
        count: UNSUPPORTED.len().try_into().unwrap_or(0),
        ids: std::array::from_fn(|nth| padded(UNSUPPORTED.get(nth).unwrap_or(&""), 0)),
        trailer: Trailer::UNSUPPORTED,
        ..Default::default()
    }))
}

pub fn injections(
    context: &mut Context<'_>,
    request: &mut Request<'_>,
    which: Which,
) -> Result<Reply> {
    let pending = &context.controller.live.injections.pending;
    let listed = if which == Which::Current { &pending[..] } else { &[] };
    request.send_padded(listed.as_bytes(), PAGE_SIZE)?;
    Ok(Reply::Value(listed.len() as u64))
}

pub fn inject(context: &mut Context<'_>, request: &mut Request<'_>, _: bool) -> Result<Reply> {
    let mut entries = <[Injection; 128]>::new_zeroed();
    let count = (request.command.cdw11 & 0x7f) as usize;
    if count > 0 {
        request.receive(entries.as_mut_bytes())?;
    }
    let live = &mut context.controller.live;
    live.injections.replace(&entries[..count])?;
    if live.injections.count_reads(0) {
        live.events.raise(Event::OCP_PANIC);
    }
    DONE
}

/// The monitor's settings always outlast a reset, so the saved ones are those in force.
pub fn monitor(
    context: &mut Context<'_>,
    request: &mut Request<'_>,
    which: Which,
) -> Result<Reply> {
    let feature =
        if which == Which::Default { DEFAULTS } else { context.controller.monitor.feature };
    request.send_padded(feature.as_bytes(), PAGE_SIZE).and(DONE)
}

pub fn set_monitor(context: &mut Context<'_>, request: &mut Request<'_>, _: bool) -> Result<Reply> {
    let mut data = [0; PAGE_SIZE];
    request.receive(&mut data)?;
    let feature = LatencyFeature::read_from_prefix(&data).map(|it| it.0).unwrap_or_default();
    context.controller.monitor.configure(feature, context.subsystem.clock.now()).and(DONE)
}
