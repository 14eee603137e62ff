//! The media model: what the command in hand has done to the flash, and how long that takes.

use std::ops::Range;

use nvmelab_media::DiskFault;
use nvmelab_media::flash::{Cells, Operations, PAGE};
use nvmelab_spec::Command;
use nvmelab_spec::identify::Csi;
use nvmelab_spec::nvm::Opcode;

use super::Subsystem;
use super::health::Counter;
use super::meter::{Touch, Work};
use super::timing::media::Media;

/// How the flash is to treat a command's work.
pub struct MediaRequest {
    /// When the command was fetched.
    pub arrival: u64,
    /// The write point of what it has written.
    pub point: u32,
    /// Whether its writes must be programmed before it completes.
    pub durable: bool,
    /// Whether it waits for the write buffer to empty.
    pub flushes: bool,
}

impl Subsystem {
    #[inline]
    pub fn models_media(&self) -> bool {
        self.timing.is_some() || !self.flash.is_empty()
    }

    /// None unless the dies take time.
    pub fn die_operations(&self) -> Option<Operations> {
        Some(self.timing.as_ref()?.nand.as_ref()?.operations())
    }

    /// Starts fetching the map's entries for a burst of commands, which need not be valid.
    #[inline]
    pub fn prefetch_flash(&self, commands: &[Command]) {
        if self.flash.is_empty() || commands.len() < 2 {
            return;
        }
        // Only their times make reads look at the map.
        let is_wanted = |it: &&Command| self.timing.is_some() || it.opcode == Opcode::Write.0;
        for command in commands.iter().filter(is_wanted) {
            if let Some(flash) = self.flash_of(command.nsid) {
                flash.prefetch(
                    command.nsid,
                    u64::from(command.cdw11) << 32 | u64::from(command.cdw10),
                );
            }
        }
    }

    /// Takes the meter's notes to the flash, and returns when the flash has done its part.
    pub fn follow_touches(&mut self, request: MediaRequest) -> std::result::Result<u64, DiskFault> {
        let MediaRequest { arrival, point, durable, flushes } = request;
        let idle_until = self.end_idle_time(arrival);
        let (mut timing, touches) = (self.timing.take(), std::mem::take(&mut self.meter.touches));
        let nand = timing.as_mut().and_then(|timing| timing.nand.as_mut());
        let mut media = Media::new(nand, arrival, durable);
        if flushes {
            media.flush();
        }
        let outcome = touches.iter().try_for_each(|touch| self.touch(touch, point, &mut media));
        let done = media.done;
        (self.timing, self.meter.touches) = (timing, touches);
        if let Some(now) = idle_until {
            self.postpone_idle_work(now.max(done));
        }
        outcome.map(|()| done)
    }

    /// Gives one of a namespace's write points an empty unit, and returns whether it has left one
    /// unfinished.
    pub fn close_point(&mut self, nsid: u32, point: u32) -> std::result::Result<bool, DiskFault> {
        let (group, now) = (usize::from(self.group_of(nsid)), self.clock.now());
        self.end_idle_time(now);
        let Some(flash) = self.flash.get_mut(group - 1) else { return Ok(false) };
        let nand = self.timing.as_mut().and_then(|timing| timing.nand.as_mut());
        flash.close(point, &mut self.health, &mut Media::new(nand, now, false))
    }

    pub fn touch(
        &mut self,
        Touch { nsid, work, bytes }: &Touch,
        point: u32,
        media: &mut Media<'_>,
    ) -> std::result::Result<(), DiskFault> {
        let group = usize::from(self.group_of(*nsid));
        let Some(flash) = self.flash.get_mut(group - 1).filter(|flash| flash.maps(*nsid)) else {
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
            Work::Read => media.read((bytes.start / PAGE..end).map(|place| (place, Cells::Native))),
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
        if let Some(group) = self.flash_of(nsid).map(|flash| flash.group) {
            counters.iter().for_each(|counter| self.health.add_in(group, *counter, length));
        }
    }
}
