//! FDP events: their feature and their log (Base §5.1.25.1.21, §5.1.12.1.31).

use nvmelab_spec::log::LogCdw10;
use nvmelab_spec::placement::{Event, EventFlags, EventType, EventsCdw11};
use nvmelab_spec::{Command, PAGE_SIZE};
use zerocopy::IntoBytes;

use super::fdp::DISABLED;
use crate::commands::Context;
use crate::commands::admin::features::table::Which;
use crate::error::{DONE, Failure, Reply, Result, require_field};
use crate::subsystem::flash::Incident;
use crate::subsystem::flash::points::Destination;
use crate::transfer::Request;

/// In the order of their bits in a handle's mask.
const TYPES: [EventType; 4] = [
    EventType::NotFullyWritten,
    EventType::InvalidIdentifier,
    EventType::MediaReallocated,
    EventType::ImplicitlyModified,
];
/// The log's header takes the room of one.
const KEPT: usize = PAGE_SIZE / size_of::<Event>() - 1;

fn bit(kind: EventType) -> Option<u8> {
    TYPES.iter().position(|known| *known == kind).map(|place| 1 << place)
}

impl Context<'_> {
    /// Logs an event of one of the host's write points, if its handle has that type enabled.
    pub(super) fn log_fdp_event(
        &mut self,
        kind: EventType,
        point: u32,
        nsid: u32,
        amend: impl FnOnce(&mut Event),
    ) {
        let Some(Destination::Fdp { group, handle }) =
            self.subsystem.flash.as_ref().and_then(|flash| flash.points.destination(point))
        else {
            return;
        };
        let mask = self.subsystem.features.enabled_fdp_events.get(&handle).copied().unwrap_or(0);
        if bit(kind).is_none_or(|bit| mask & bit == 0) {
            return;
        }
        let pid = self.placement(nsid).and_then(|(fdp, placement)| {
            let (index, _) = (0..).zip(&placement.handles).find(|(_, other)| **other == handle)?;
            Some(fdp.identifier(group, index))
        });
        let mut event = Event {
            kind: kind.0,
            flags: EventFlags::new()
                .with_pid(pid.is_some())
                .with_nsid(true)
                .with_location(true)
                .into(),
            pid: pid.unwrap_or(0),
            timestamp: self.controller.live.features.timestamp(self.subsystem.clock.now()).into(),
            nsid,
            group,
            handle,
            ..Default::default()
        };
        amend(&mut event);
        let log = &mut self.subsystem.fdp_events[usize::from(kind.is_the_hosts())];
        if log.len() == KEPT {
            log.pop_front();
        }
        log.push_back(event);
    }

    /// Turns what a command on this namespace has caused into events.
    #[inline]
    pub fn report_incidents(&mut self, nsid: u32) {
        let Some(flash) = self.subsystem.flash.as_mut().filter(|flash| !flash.incidents.is_empty())
        else {
            return;
        };
        let mut incidents = std::mem::take(&mut flash.incidents);
        for incident in incidents.drain(..) {
            match incident {
                Incident::Filled { point } => {
                    self.log_fdp_event(EventType::ImplicitlyModified, point, nsid, |_| ())
                }
                Incident::Moved { point, nsid, lba, blocks } => {
                    self.log_fdp_event(EventType::MediaReallocated, point, nsid, |event| {
                        (event.lba_valid, event.lba) = (1, lba);
                        event.blocks_moved = blocks.try_into().unwrap_or(u16::MAX);
                    });
                }
            }
        }
        if let Some(flash) = &mut self.subsystem.flash {
            flash.incidents = incidents;
        }
    }

    /// The reclaim unit handle that a command for the feature names.
    fn handle_for_events(&mut self, command: &Command) -> Result<u16> {
        self.subsystem.flash.as_ref().and_then(|flash| flash.fdp()).ok_or(DISABLED)?;
        self.subsystem.namespaces.active(self.id, command.nsid)?;
        let (_, placement) = self.placement(command.nsid).ok_or(DISABLED)?;
        let index = usize::from(EventsCdw11::from(command.cdw11).placement_handle());
        placement
            .handles
            .get(index)
            .copied()
            .ok_or(Failure::invalid_field("no such placement handle"))
    }
}

pub fn get(context: &mut Context<'_>, request: &mut Request<'_>, which: Which) -> Result<Reply> {
    let handle = context.handle_for_events(request.command)?;
    let masks = match which {
        Which::Current => Some(&context.subsystem.features.enabled_fdp_events),
        Which::Saved => context.subsystem.record().flash.as_ref().map(|flash| &flash.saved_events),
        Which::Default => None,
    };
    let mask = masks.and_then(|masks| masks.get(&handle)).copied().unwrap_or(0);
    let list = TYPES.map(|kind| [kind.0, bit(kind).is_some_and(|bit| mask & bit != 0).into()]);
    request.send_padded(list.as_bytes(), size_of_val(&list))?;
    Ok(Reply::Value(list.len() as u64))
}

pub fn set(context: &mut Context<'_>, request: &mut Request<'_>, save: bool) -> Result<Reply> {
    let (handle, enable) =
        (context.handle_for_events(request.command)?, request.command.cdw12 & 1 == 1);
    let mut kinds = vec![0; EventsCdw11::from(request.command.cdw11).count().into()];
    request.receive(&mut kinds)?;
    let bits = kinds.iter().map(|kind| bit(EventType(*kind)));
    require_field(!enable || bits.clone().all(|bit| bit.is_some()), "a type is not supported")?;
    let named = bits.flatten().fold(0, |mask, bit| mask | bit);
    let old = context.subsystem.features.enabled_fdp_events.get(&handle).copied().unwrap_or(0);
    let mask = if enable { old | named } else { old & !named };
    if save {
        context.subsystem.update(|record| {
            record.flash.as_mut().map(|flash| flash.saved_events.insert(handle, mask));
        })?;
    }
    context.subsystem.features.enabled_fdp_events.insert(handle, mask);
    DONE
}

pub fn log(context: &mut Context<'_>, command: &Command) -> Result<Vec<u8>> {
    context.for_fdp_log(command)?;
    let events =
        &context.subsystem.fdp_events[usize::from(LogCdw10::from(command.cdw10).lsp() & 1)];
    let mut page = events.len().to_le_bytes().to_vec();
    page.resize(size_of::<Event>(), 0);
    page.extend(events.iter().flat_map(Event::as_bytes));
    page.resize(PAGE_SIZE, 0);
    Ok(page)
}
