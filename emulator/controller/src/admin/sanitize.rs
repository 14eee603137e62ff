//! Sanitize and its log (Base §5.1.22, §5.1.12.1.33, §8.1.24).
//!
//! Every action ends with all blocks deallocated, which SANICAP.NDI declares. The data goes at
//! once; the operation then stays in progress for a while, so that hosts meet that state.

use nvmelab_spec::admin::{Event, SanitizeAction, SanitizeCdw10};
use nvmelab_spec::log::{LogId, SanitizeLog, SanitizeStatus, SelfTestOutcome, Sstat};
use nvmelab_spec::{Command, Status};

use super::{Page, page};
use crate::background::Operation;
use crate::controller::Controller;
use crate::error::{DONE, Failure, Reply, Result, require, require_field};
use crate::reservations::Use;
use crate::subsystem::health::Counter;
use crate::subsystem::record::Sanitize;
use crate::transfer::Request;

const NO_ESTIMATE: u32 = u32::MAX;

pub fn command(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    let cdw10 = SanitizeCdw10::from(request.command.cdw10);
    match SanitizeAction(cdw10.sanact()) {
        // No operation fails, so there is never a failure to leave.
        SanitizeAction::ExitFailureMode => return DONE,
        SanitizeAction::BlockErase | SanitizeAction::Overwrite | SanitizeAction::CryptoErase => {}
        _ => return Err(Failure::invalid_field("the action is not supported")),
    }
    require_field(!cdw10.emvs(), "media verification is not supported")?;
    require_field(
        !cdw10.ndas() || controller.live.features.warn_of_deallocation,
        "No-Deallocate is inhibited",
    )?;
    let nsids: Vec<_> = controller.subsystem.namespaces.allocated().map(|(nsid, _)| nsid).collect();
    controller.require_right(&nsids, Use::Write)?;
    let (id, subsystem) = (controller.id(), &mut controller.subsystem);
    subsystem.namespaces.require_writable(&nsids)?;
    let settled = subsystem.record().firmware.next_slot.is_none();
    require(settled, Status::ActivationRequiresReset, "new firmware is waiting for a reset")?;

    let host_writes = subsystem.health.get(Counter::HostWrites);
    subsystem.update(|record| {
        for &nsid in &nsids {
            record.erase(nsid);
        }
        record.sanitize =
            Sanitize { cdw10: cdw10.into(), running: true, host_writes, controller: id };
    })?;
    controller.abort_self_test_if(SelfTestOutcome::AbortedBySanitize, |_| true);
    controller.as_each(|this| {
        this.errors.forget_addresses();
        this.telemetry.clear();
        this.clear_events(LogId::Sanitize.0, 0);
    });
    controller.resume_sanitize();
    DONE
}

impl Controller {
    /// Starts the clock of the operation that the record says is running.
    pub(crate) fn resume_sanitize(&mut self) {
        self.background.sanitize = self
            .subsystem
            .record()
            .sanitize
            .running
            .then(|| Operation::lasting(self.config.sanitize_duration()));
    }

    pub(crate) fn end_sanitize(&mut self) -> Result<()> {
        self.subsystem.update(|record| record.sanitize.running = false)?;
        self.background.sanitize = None;
        let Sanitize { cdw10, controller, .. } = self.subsystem.record().sanitize;
        let unexpected = SanitizeCdw10::from(cdw10).ndas();
        let event = if unexpected { Event::SANITIZED_WITH_DEALLOCATION } else { Event::SANITIZED };
        self.as_controller(controller, |this| this.raise(event));
        Ok(())
    }
}

pub fn log(controller: &mut Controller, _: &Command) -> Result<Page> {
    let (last, running) = (controller.subsystem.record().sanitize, controller.background.sanitize);
    let cdw10 = SanitizeCdw10::from(last.cdw10);
    let status = match running {
        Some(_) => SanitizeStatus::Sanitizing,
        None if last.cdw10 == 0 => SanitizeStatus::NeverStarted,
        None if cdw10.ndas() => SanitizeStatus::SanitizedWithDeallocation,
        None => SanitizeStatus::Sanitized,
    };
    let passes = match (SanitizeAction(cdw10.sanact()), cdw10.owpass()) {
        (SanitizeAction::Overwrite, 0) => 16,
        (SanitizeAction::Overwrite, passes) => passes,
        _ => 0,
    };
    let sstat = Sstat::new()
        .with_status(status.0)
        .with_passes(
            running.map_or(passes, |operation| operation.progress(passes.into()).to_le_bytes()[0]),
        )
        .with_global_data_erased(
            running.is_none()
                && last.host_writes == controller.subsystem.health.get(Counter::HostWrites),
        );
    let seconds = controller.config.sanitize_duration().as_nanos().div_ceil(1_000_000_000);
    let seconds = u32::try_from(seconds).unwrap_or(NO_ESTIMATE);
    Ok(page(&SanitizeLog {
        progress: running.map_or(u16::MAX, |operation| operation.progress(u16::MAX)),
        sstat: sstat.into(),
        cdw10: last.cdw10,
        estimated_seconds: [seconds, seconds, seconds, NO_ESTIMATE, NO_ESTIMATE, NO_ESTIMATE],
        post_verification_seconds: NO_ESTIMATE,
        // Idle, restricted processing or unrestricted processing.
        state: running.map_or(0, |_| if cdw10.ause() { 3 } else { 1 }),
        ..Default::default()
    }))
}
