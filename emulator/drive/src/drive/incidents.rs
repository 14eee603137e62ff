//! What befalls the drive apart from commands: heat, resets, errors and timers. Most of it goes to
//! the Persistent Event log.

use nvmelab_spec::command::StatusField;
use nvmelab_spec::event_log::{EventType, HardwareError, ResetInformation};
use nvmelab_spec::log::ErrorEntry;
use nvmelab_spec::{Completion, Status};
use zerocopy::IntoBytes;

use super::Drive;
use crate::commands::admin::{health_logs, padded, sanitize};
use crate::controller::error_log::NONE;
use crate::subsystem::health::Counter;
use crate::subsystem::notices::Notice;

/// What a thermal excursion says when the temperature is below WCTEMP again.
const BACK_TO_NORMAL: u8 = 0x88;

impl Drive {
    /// Logs what a controller has heard of, if that is an event.
    pub(super) fn log_notice(&mut self, id: u16, notice: Notice) {
        if self.config.event_log.is_none() {
            return;
        }
        let mut context = self.context(id);
        match notice {
            Notice::SnapshotDue => {
                let smart = health_logs::smart_of(&mut context, None);
                context.log_event(EventType::SmartSnapshot, &smart[..]);
            }
            // Nothing remains to be formatted, and every status is success.
            Notice::FormatEnded { nsid } => {
                context.log_event(EventType::FormatCompletion, &[nsid, 0, 0]);
            }
            Notice::SanitizeEnded(_) => {
                let log = sanitize::status(&context);
                context.log_event(EventType::SanitizeCompletion, &[log.progress, log.sstat, 0, 0]);
            }
            _ => {}
        }
    }

    /// A reset ends the hosts' reading of the log, and is an event in it.
    pub(super) fn log_reset(&mut self, id: u16, new_firmware: bool) {
        if self.config.event_log.is_none() {
            return;
        }
        self.subsystem.reporting.context = None;
        let (health, now) = (&self.subsystem.health, self.subsystem.clock.now());
        let information = |id| ResetInformation {
            cntlid: self.config.cntlid(id),
            firmware_activated: new_firmware.into(),
            during_format: self.subsystem.formatting(nvmelab_spec::ALL_NAMESPACES).is_some().into(),
            power_cycles: health.lifetime(Counter::PowerCycles).try_into().unwrap_or(u32::MAX),
            power_on_milliseconds: health.power_on_milliseconds(),
            timestamp: self.controllers[id].live.features.timestamp(now).into(),
            ..Default::default()
        };
        let list: Vec<_> = self.config.controllers().map(information).collect();
        let mut context = self.context(id);
        let firmware: [u8; 8] = padded(context.firmware_revision(), b' ');
        context.log_event(EventType::Reset, &[&firmware, list.as_bytes()].concat()[..]);
    }

    /// Logs the loss of power that went before, if the count has risen, and the drive's health.
    pub(super) fn log_power_on(&mut self, was_unsafe: bool) {
        if was_unsafe && self.config.event_log.is_some() {
            let count = u128::from(self.subsystem.health.lifetime(Counter::UnsafeShutdowns));
            let data = [count.as_bytes(), &[0]].concat();
            self.context(0).log_hardware_error(HardwareError::UnexpectedPowerLoss, &data);
        }
        if self.config.event_log.is_some() {
            self.subsystem.ask_for_snapshot();
        }
        self.settle();
    }

    /// A host can cause these at any rate, so at most one a minute is logged.
    pub(super) fn log_media_error(&mut self, id: u16, completion: Completion) {
        let now = self.subsystem.clock.now();
        if self.config.event_log.is_some() && self.warnings.admits("a media error", now) {
            self.context(id).log_hardware_error(HardwareError::MediaStatus, completion.as_bytes());
        }
    }

    /// Takes up the temperature, and the limits that the hosts have set for it.
    pub(super) fn follow_temperature(&mut self) {
        let (kelvins, limits) =
            (self.subsystem.condition.kelvins(), self.config.temperature_limits());
        let levels = self.controllers.iter().map(|it| it.live.features.throttle_level(kelvins));
        let reached = limits.iter().map(|limit| u8::from(kelvins >= *limit)).sum();
        let before = self.subsystem.heat.limits_reached;
        self.subsystem.follow_heat(levels.max().unwrap_or(0), reached);
        let crossed = (before + 1..=reached).map(|nth| (limits[usize::from(nth - 1)], nth));
        let cooled = (before > 0 && reached == 0).then_some((limits[0], BACK_TO_NORMAL));
        for (limit, threshold) in crossed.chain(cooled) {
            let by = u8::try_from(kelvins.abs_diff(limit)).unwrap_or(u8::MAX);
            self.context(0).log_event(EventType::ThermalExcursion, &[by, threshold]);
        }
    }

    /// Stops a controller whose host has let the Keep Alive timer expire (Base §3.9.5).
    #[cold]
    pub(super) fn check_keep_alive(&mut self, id: u16) {
        let (controller, now) = (&mut self.controllers[id], self.subsystem.clock.now());
        if controller.live.keep_alive_due.take_if(|due| *due <= now).is_some() {
            let status = StatusField::new().with_code(Status::KeepAliveExpired.0).into();
            let entry =
                ErrorEntry { sqid: NONE, cid: NONE, location: NONE, status, ..Default::default() };
            controller.errors.push(&mut self.subsystem.health, 1, entry);
            self.fail_fatally(id);
        }
    }
}
