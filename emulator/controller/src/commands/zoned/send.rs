//! Zone Management Send (ZNS §3.4.3).

use nvmelab_spec::command::qword;
use nvmelab_spec::zoned::{SendAction, SendCdw13};

use crate::commands::Context;
use crate::error::{DONE, Failure, Reply, Result, require_field};
use crate::subsystem::meter::Work;
use crate::subsystem::zones::State;
use crate::transfer::Request;

pub fn send(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (command, features, subsystem) =
        (request.command, &context.controller.live.features, &mut *context.subsystem);
    let namespace = subsystem.namespaces.for_write(context.id, command.nsid, features)?;
    let (lba, cdw13) = (qword(command.cdw10, command.cdw11), SendCdw13::from(command.cdw13));
    let action = SendAction(cdw13.zsa());
    let with_zrwa = action == SendAction::Open && cdw13.allocate_zrwa();
    if !cdw13.select_all() {
        namespace.range(lba, 1)?;
    }
    let (zones, store) = namespace.zoned()?;
    zones.wiped = 0;
    match (action, cdw13.select_all()) {
        (_, true) => {
            require_field(!with_zrwa, "a ZRWA is allocated to one zone at a time")?;
            zones.move_all(store, target_of(action)?)?;
        }
        (SendAction::SetExtension, _) => {
            let number = zones.starting_at(lba)?;
            let extension = context.staging.bytes(zones.extension(number).len());
            require_field(!extension.is_empty(), "the zones have no extensions")?;
            request.receive(extension)?;
            zones.set_extension(store, number, extension)?;
        }
        (SendAction::FlushZrwa, _) => zones.flush_zrwa(store, lba)?,
        _ if with_zrwa => zones.open_with_zrwa(store, zones.starting_at(lba)?)?,
        _ => zones.move_one(store, zones.starting_at(lba)?, target_of(action)?)?,
    }
    subsystem.meter.note(command.nsid, Work::Erase, 0..zones.wiped * zones.zoning.zone_capacity.0);
    let blocks = match cdw13.select_all() {
        true => 0..u64::MAX,
        false => zones.writable(zones.number_of(lba)),
    };
    // These outlast a power cut, and so must the writes that came before them.
    if ![SendAction::Open, SendAction::Close].contains(&action) {
        namespace.keep(&blocks);
    }
    namespace.commit(features, false);
    DONE
}

/// The state to which an action brings zones.
fn target_of(action: SendAction) -> Result<State> {
    Ok(match action {
        SendAction::Close => State::Closed,
        SendAction::Finish => State::Full,
        SendAction::Open => State::ExplicitlyOpened,
        SendAction::Reset => State::Empty,
        SendAction::Offline => State::Offline,
        _ => return Err(Failure::invalid_field("the action is reserved, or has no Select All")),
    })
}
