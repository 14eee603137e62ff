//! The way that a command takes when the drive has a flash model, latency, a trace or faults.

use std::ops::Range;

use nvmelab_config::{ConfigError, LatencyConfig};
use nvmelab_media::DiskFault;
use nvmelab_media::flash::PAGE;
use nvmelab_spec::Command;
use nvmelab_spec::identify::Csi;
use nvmelab_spec::nvm::IoCdw12;

use crate::command_sets::Sets;
use crate::controller::Controller;
use crate::error::{Reply, Result};
use crate::host::Host;
use crate::subsystem::Subsystem;
use crate::subsystem::health::Counter;
use crate::subsystem::meter::{Touch, Work};
use crate::timing::{Class, Media, Timing, Transfer};
use crate::transfer::Scratch;

impl Controller {
    pub fn latency(&self) -> LatencyConfig {
        self.timing.as_ref().map(|timing| timing.config().clone()).unwrap_or_default()
    }

    /// Commands that are already waiting keep their times. The dies and ceilings start idle.
    pub fn set_latency(&mut self, config: &LatencyConfig) -> std::result::Result<(), ConfigError> {
        config.validate(&self.config)?;
        self.timing = Timing::new(config);
        self.choose_way();
        Ok(())
    }

    pub(crate) fn choose_way(&mut self) {
        self.subsystem.meter.listing = self.timing.is_some()
            || self.subsystem.flash.is_some()
            || self.trace.is_on()
            || !self.rules.is_empty()
            || self.condition.read_only
            || self.config.restricts_access();
    }

    /// As [`Self::execute`].
    #[inline(never)]
    pub(crate) fn execute_modelled(
        &mut self,
        host: &dyn Host,
        scratch: &mut Scratch,
        sqid: u16,
        command: &Command,
    ) -> bool {
        self.trace_command(sqid, command);
        if !self.rules.is_empty() {
            return self.execute_by_rules(host, scratch, sqid, command);
        }
        let before = self.last_sync();
        let ending = self.run_modelled(host, scratch, sqid, command);
        ending
            .is_none_or(|(outcome, due)| self.finish_synced(before, (sqid, command), outcome, due))
    }

    /// Returns the outcome and when it is due, with zero for now, unless the handler keeps the command.
    #[inline]
    pub(crate) fn run_modelled(
        &mut self,
        host: &dyn Host,
        scratch: &mut Scratch,
        sqid: u16,
        command: &Command,
    ) -> Option<(Result<u64>, u64)> {
        let now = if self.timing.is_some() { self.clock.now() } else { 0 };
        self.subsystem.meter.touches.clear();
        scratch.length = 0;
        let (mut class, mut media) = (if sqid == 0 { Class::Admin } else { Class::Other }, now);
        let outcome = self.choose_row(sqid, command).and_then(|row| {
            self.require_access(row, sqid, command)?;
            self.require_writable_media(row, sqid, command)?;
            let wish = self.read_directive(row, command)?;
            class = if sqid == 0 { class } else { row.class };
            let reply = self.run(row, host, scratch, sqid, command)?;
            if sqid != 0 {
                let point = self.choose_point(command.nsid, wish);
                media = self.follow_touches(command, class, point, now)?;
            }
            Ok(reply)
        });
        let result = match outcome {
            Ok(Reply::Held) => return None,
            Ok(Reply::Value(result)) => Ok(result),
            Err(failure) => Err(failure),
        };
        let bytes = if result.is_ok() { scratch.length as u64 } else { 0 };
        // The lowest bit of an opcode is set if its data comes from the host.
        let transfer = Transfer { bytes, from_host: command.opcode & 1 == 1 };
        let touched = result.is_ok() && !self.subsystem.meter.touches.is_empty();
        if let Some(timing) = self.timing.as_mut().filter(|_| class == Class::Memory && touched) {
            // A Memory Copy has read blocks.
            media = timing.due(Class::Read, Transfer::default(), now, media);
        }
        let due = self.timing.as_mut().map(|timing| timing.due(class, transfer, now, media));
        Some((result, due.filter(|due| *due > now).unwrap_or(0)))
    }

    /// Takes what a command did to the flash, and returns when the flash has done its part.
    fn follow_touches(
        &mut self,
        command: &Command,
        class: Class,
        point: u32,
        now: u64,
    ) -> Result<u64> {
        let has_fua =
            Sets::OF_BLOCKS.contains(self.set_of(command)) && IoCdw12::from(command.cdw12).fua();
        let cache_off = self.config.write_cache && !self.live.features.write_cache;
        // Without a volatile cache, the buffer is protected against a loss of power.
        let durable = cache_off || (has_fua && self.config.write_cache);
        let nand = self.timing.as_mut().and_then(|timing| timing.nand.as_mut());
        let mut media = Media::new(nand, now, durable);
        if class == Class::Flush && self.config.write_cache {
            media.flush();
        }
        let touches = std::mem::take(&mut self.subsystem.meter.touches);
        let outcome =
            touches.iter().try_for_each(|touch| self.subsystem.touch(touch, point, &mut media));
        let done = media.done;
        self.subsystem.meter.touches = touches;
        self.report_incidents(command.nsid);
        outcome.map(|()| done).map_err(Into::into)
    }
}

impl Subsystem {
    pub(crate) fn touch(
        &mut self,
        Touch { nsid, work, bytes }: &Touch,
        point: u32,
        media: &mut Media<'_>,
    ) -> std::result::Result<(), DiskFault> {
        let Some(flash) = self.flash.as_mut().filter(|flash| flash.maps(*nsid)) else {
            self.touch_in_place(*nsid, *work, bytes, media);
            return Ok(());
        };
        match (work, self.namespaces.get(*nsid)) {
            (Work::Read, _) if media.is_timed() => media.read(flash.places(*nsid, bytes)),
            (Work::Write, _) => flash.write((*nsid, bytes), point, &mut self.health, media)?,
            (Work::Deallocate, Some(namespace)) => {
                let unused = namespace.blocks().map(|blocks| blocks.unused_around(bytes));
                flash.deallocate(
                    *nsid,
                    unused.as_ref().unwrap_or(bytes),
                    namespace.record.mapped_bytes(),
                );
                flash.translation.settle()?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Without a map, a page is read from its address.
    fn touch_in_place(&mut self, nsid: u32, work: Work, bytes: &Range<u64>, media: &mut Media<'_>) {
        let (length, end) = (bytes.end - bytes.start, bytes.end.div_ceil(PAGE));
        match work {
            Work::Read => media.read(bytes.start / PAGE..end),
            Work::Write => {
                let zoned = self.namespaces.get(nsid).is_some_and(|ns| ns.csi() == Csi::Zoned);
                media.write_unmapped(bytes, zoned);
            }
            Work::Erase => media.erase(length),
            _ => {}
        }
        let counters: &[_] = match work {
            Work::Write => &[Counter::HostBytes, Counter::MediaBytes],
            Work::Erase => &[Counter::ErasedBytes],
            _ => &[],
        };
        if self.flash.is_some() {
            counters.iter().for_each(|counter| self.health.add(*counter, length));
        }
    }
}
