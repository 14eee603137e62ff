//! Firmware download, commit and the slot log (Base §3.11, §5.1.8, §5.1.9, §5.1.12.1.4).
//!
//! An image is [`MAGIC`], eight characters of revision, then anything. Only the revision is kept.

use std::collections::BTreeMap;

use nvmelab_config::ControllerConfig;
use nvmelab_spec::admin::{CommitAction, CommitCdw10, Event};
use nvmelab_spec::log::FirmwareSlots;
use nvmelab_spec::{Command, Status};

use super::{Page, padded, page};
use crate::controller::Controller;
use crate::error::{DONE, Failure, Reply, Result, require, require_field};
use crate::host::Access;
use crate::subsystem::record::Firmware;
use crate::transfer::Request;

const MAGIC: &[u8; 8] = b"NVMELAB1";
const LARGEST_IMAGE: usize = 64 << 20;
const MOST_PIECES: usize = 65536;
/// Slot 1 holds the profile's revision, and is read-only.
const FIRST_WRITABLE: u8 = 2;
const INVALID_IMAGE: Failure = Failure::new(Status::InvalidFirmwareImage, "no whole, valid image");

pub fn slots(config: &ControllerConfig) -> u8 {
    if config.firmware_update { 3 } else { 1 }
}

/// The pieces that have arrived since the last commit.
#[derive(Default)]
pub struct Download {
    /// Where each starts and ends.
    pieces: BTreeMap<usize, usize>,
    header: [u8; 16],
}

impl Download {
    fn revision(&self) -> Result<String> {
        let end =
            self.pieces.iter().try_fold(0, |end, (start, next)| (*start == end).then_some(*next));
        let (magic, revision) = self.header.split_at(MAGIC.len());
        let printable = revision.iter().all(|byte| (b' '..=b'~').contains(byte));
        let valid =
            end >= Some(self.header.len()) && magic == MAGIC && printable && revision[0] != b' ';
        valid.then(|| String::from_utf8_lossy(revision).trim_end().into()).ok_or(INVALID_IMAGE)
    }
}

pub fn download(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    let (start, length) =
        (request.command.cdw11 as usize * 4, (request.command.cdw10 as usize + 1) * 4);
    let Download { pieces, header } = &mut controller.live.download;
    require_field(
        start + length <= LARGEST_IMAGE && pieces.len() < MOST_PIECES,
        "the image is too large",
    )?;
    let mut buffer = request.data(length, Access::Read)?;
    let overlaps = pieces.range(..start + length).next_back().is_some_and(|(_, end)| *end > start);
    // A host that starts again from the beginning has given up on the last attempt.
    if overlaps && start == 0 {
        pieces.clear();
    }
    require(!overlaps || start == 0, Status::OverlappingRange, "that part has been sent")?;
    let wanted = start.min(header.len())..(start + length).min(header.len());
    buffer.receive(&mut header[wanted])?;
    pieces.insert(start, start + length);
    DONE
}

impl Firmware {
    fn activate(&mut self, slot: u8) {
        (self.active_slot, self.running, self.next_slot) =
            (slot, self.slots.get(&slot).cloned(), None);
    }
}

pub fn commit(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    let cdw10 = CommitCdw10::from(request.command.cdw10);
    let (action, download) =
        (CommitAction(cdw10.ca()), std::mem::take(&mut controller.live.download));
    let replaces = match action {
        CommitAction::Replace | CommitAction::ReplaceAndActivateAtReset => true,
        CommitAction::ActivateAtReset => false,
        CommitAction::ActivateNow => !download.pieces.is_empty(),
        _ => {
            return Err(Failure::invalid_field(
                "the action is reserved, or is for a boot partition",
            ));
        }
    };
    let firmware = &controller.subsystem.record().firmware;
    let slot = match cdw10.fs() {
        0 if replaces => FIRST_WRITABLE + u8::from(firmware.active_slot == FIRST_WRITABLE),
        0 => firmware.active_slot,
        slot => slot,
    };
    let usable = slot <= slots(&controller.config) && (slot >= FIRST_WRITABLE || !replaces);
    require(usable, Status::InvalidFirmwareSlot, "no such slot, or it is read-only")?;
    let revision = replaces.then(|| download.revision()).transpose()?;
    if !replaces && slot >= FIRST_WRITABLE && !firmware.slots.contains_key(&slot) {
        return Err(INVALID_IMAGE);
    }

    controller.subsystem.update(|record| {
        record.firmware.slots.extend(revision.map(|revision| (slot, revision)));
        match action {
            CommitAction::Replace => {}
            CommitAction::ActivateNow => record.firmware.activate(slot),
            _ => record.firmware.next_slot = Some(slot),
        }
    })?;
    if action == CommitAction::ActivateNow {
        controller.as_each(Controller::announce_firmware);
    }
    DONE
}

impl Controller {
    pub(super) fn firmware_revision(&self) -> &str {
        self.subsystem.record().firmware.running.as_ref().unwrap_or(&self.config.firmware)
    }

    pub(crate) fn announce_firmware(&mut self) {
        if self.live.features.event_mask.firmware_activation() {
            self.raise(Event::FIRMWARE_ACTIVATION);
        }
    }

    /// Part of every reset. Returns whether any was. If it cannot be stored, it waits for the next.
    pub(crate) fn activate_pending_firmware(&mut self) -> bool {
        let pending = self.subsystem.record().firmware.next_slot;
        pending.is_some_and(|slot| {
            self.subsystem.update(|record| record.firmware.activate(slot)).is_ok()
        })
    }
}

pub fn log(controller: &mut Controller, _: &Command) -> Result<Page> {
    let firmware = &controller.subsystem.record().firmware;
    let revision = |slot| {
        if slot == 1 { Some(&controller.config.firmware) } else { firmware.slots.get(&slot) }
    };
    let mut log = FirmwareSlots {
        afi: firmware.next_slot.unwrap_or(0) << 4 | firmware.active_slot,
        ..Default::default()
    };
    for (slot, field) in (1..).zip(&mut log.frs) {
        *field = revision(slot).map_or([0; 8], |text| padded(text, b' '));
    }
    Ok(page(&log))
}
