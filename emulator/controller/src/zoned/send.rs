//! Zone Management Send (ZNS §3.4.3).

use nvmelab_media::BlockStore;
use nvmelab_spec::Status;
use nvmelab_spec::command::qword;
use nvmelab_spec::zoned::{Attributes, SendAction, SendCdw13};

use super::rules::within;
use super::table::{State, Zone, Zones};
use crate::controller::Controller;
use crate::error::{DONE, Failure, Reply, Result, require, require_field};
use crate::subsystem::meter::Work;
use crate::transfer::Request;

const INVALID_TRANSITION: Failure =
    Failure::new(Status::InvalidZoneTransition, "the zone's state does not allow it");

pub fn send(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    let (command, features, subsystem) =
        (request.command, &controller.live.features, &mut controller.subsystem);
    let namespace = subsystem.namespaces.for_write(command.nsid, features)?;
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
            let extension = controller.staging.bytes(zones.extension(number).len());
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

/// Whether Select All takes a zone from one state to the other.
fn is_selected(from: State, to: State) -> bool {
    match to {
        State::Closed => from.is_open(),
        State::Full => from.is_active(),
        State::ExplicitlyOpened => from == State::Closed,
        State::Empty => from.is_active() || from == State::Full,
        _ => from == State::ReadOnly,
    }
}

/// Whether naming the zone does.
fn is_allowed(from: State, to: State) -> bool {
    is_selected(from, to)
        || matches!(
            (from, to),
            (State::Empty, State::Full | State::ExplicitlyOpened)
                | (State::ImplicitlyOpened, State::ExplicitlyOpened)
        )
}

impl Zones {
    fn move_one(&mut self, store: &mut BlockStore, number: usize, to: State) -> Result<()> {
        let zone = self.get(number);
        match to {
            _ if zone.state() == to => Ok(()),
            _ if !is_allowed(zone.state(), to) => Err(INVALID_TRANSITION.at(self.start(number))),
            State::Full => Ok(self.finish(store, number)?),
            State::Empty | State::Offline => Ok(self.wipe(store, number, to)?),
            State::ExplicitlyOpened => self.open(store, number, zone),
            _ => Ok(self.set(store, number, zone.with_state(to))?),
        }
    }

    fn open(&mut self, store: &mut BlockStore, number: usize, zone: Zone) -> Result<()> {
        self.require_room_to_open(zone)?;
        self.make_room(store, zone)?;
        Ok(self.set(store, number, zone.with_state(State::ExplicitlyOpened))?)
    }

    fn move_all(&mut self, store: &mut BlockStore, to: State) -> Result<()> {
        if to == State::ExplicitlyOpened {
            // Closing one zone to open another would leave one closed.
            let room = within(self.zoning.max_open, self.active as usize);
            require(room, Status::TooManyOpenZones, "the closed zones cannot all be opened")?;
        }
        (0..self.count()).try_for_each(|number| match is_selected(self.get(number).state(), to) {
            true => self.move_one(store, number, to),
            false => Ok(()),
        })
    }

    fn set_extension(&mut self, store: &mut BlockStore, number: usize, data: &[u8]) -> Result<()> {
        if self.get(number).state() != State::Empty {
            return Err(INVALID_TRANSITION.at(self.start(number)));
        }
        self.require_room_to_activate()?;
        store.with_annex(|annex| annex[self.extension(number)].copy_from_slice(data))?;
        let zone = Zone::new().with_attributes(Attributes::new().with_extension(true));
        Ok(self.set(store, number, zone.with_state(State::Closed))?)
    }

    fn open_with_zrwa(&mut self, store: &mut BlockStore, number: usize) -> Result<()> {
        let zone = self.get(number);
        require(self.zrwa_size > 0, Status::InvalidZoneOperation, "there are no ZRWAs")?;
        if zone.has_zrwa() || !(zone.state() == State::Empty || zone.state().is_active()) {
            return self.move_one(store, number, State::ExplicitlyOpened);
        }
        let empty = zone.state() == State::Empty;
        require(empty, Status::InvalidZoneOperation, "only an empty zone can be given a ZRWA")?;
        self.require_room_to_open(zone)?;
        let room = within(self.zoning.zrwa_count, self.zrwas as usize + 1);
        require(room, Status::NoZrwaResources, "every ZRWA is in use")?;
        self.open(store, number, zone.with_attributes(Attributes::new().with_zrwa(true)))
    }

    /// Moves the write pointer past `last`.
    fn flush_zrwa(&mut self, store: &mut BlockStore, last: u64) -> Result<()> {
        let number = self.number_of(last);
        let (zone, end) = (self.get(number), last + 1 - self.start(number));
        require_field(zone.has_zrwa(), "the zone has no ZRWA")?;
        let area = zone.written() + 1..=self.capacity.min(zone.written() + self.zrwa_size);
        require(area.contains(&end), Status::ZoneBoundaryError, "the block is not in the ZRWA")?;
        require_field(end.is_multiple_of(self.zrwa_granularity), "that is not a whole ZRWAFG")?;
        self.require_room_to_open(zone)?;
        self.advance(store, number, end)
    }
}
