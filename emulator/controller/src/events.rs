//! Asynchronous events (Base §5.1.2).

use std::collections::VecDeque;

use nvmelab_spec::admin::Event;
use nvmelab_spec::command::qword;
use nvmelab_spec::log::ErrorEntry;
use nvmelab_spec::{Command, Status};

use crate::controller::Controller;
use crate::error::{Reply, Result, require};
use crate::error_log::NONE;
use crate::transfer::Request;

/// How many requests may be outstanding.
pub const REQUEST_LIMIT: u8 = 4;

/// An event, and the namespace that it is about, or zero.
type Notice = (Event, u32);

#[derive(Default)]
pub struct Events {
    requests: VecDeque<Command>,
    /// Events that the host has not heard of, each at most once.
    waiting: Vec<Notice>,
    /// Events that the host has heard of but not cleared. Each masks its whole type.
    reported: Vec<Notice>,
}

impl Events {
    /// Pairs the oldest request with the oldest event that is not masked.
    fn next(&mut self) -> Option<(Command, Notice)> {
        let masked =
            |event: &Event| self.reported.iter().any(|(other, _)| other.aet() == event.aet());
        let position = self.waiting.iter().position(|(event, _)| !masked(event))?;
        let request = self.requests.pop_front()?;
        let event = self.waiting.remove(position);
        self.reported.push(event);
        Some((request, event))
    }

    /// Takes back an outstanding request, so that it can be aborted.
    pub fn withdraw(&mut self, cid: u16) -> Option<Command> {
        self.requests.remove(self.requests.iter().position(|request| request.cid == cid)?)
    }
}

/// The Asynchronous Event Request command.
pub fn request(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    let requests = &mut controller.live.events.requests;
    let has_room = requests.len() < REQUEST_LIMIT.into();
    require(has_room, Status::EventRequestLimitExceeded, "too many are outstanding")?;
    requests.push_back(*request.command);
    controller.deliver_events();
    Ok(Reply::Held)
}

impl Controller {
    pub(crate) fn raise(&mut self, event: Event) {
        self.raise_for(event, 0);
    }

    pub(crate) fn raise_for(&mut self, event: Event, nsid: u32) {
        if !self.live.events.waiting.contains(&(event, nsid)) {
            self.live.events.waiting.push((event, nsid));
        }
        self.deliver_events();
    }

    /// Raises an error event, with the log entry that the host will look for.
    #[cold]
    pub(crate) fn raise_error(&mut self, event: Event) {
        log::debug!("error event {:#04x}", event.aei());
        self.log_error(ErrorEntry { sqid: NONE, cid: NONE, ..Default::default() });
        self.raise(event);
    }

    /// The host has read this log, and so knows of all that it holds.
    pub(crate) fn clear_events(&mut self, lid: u8, nsid: u32) {
        self.drop_events(|(event, subject)| event.lid() == lid && [0, nsid].contains(subject));
    }

    /// Its logs can no longer be read, so its events would mask others for ever.
    pub(crate) fn forget_events_of(&mut self, nsid: u32) {
        self.drop_events(|(_, subject)| *subject == nsid);
    }

    fn drop_events(&mut self, chosen: impl Fn(&Notice) -> bool) {
        self.live.events.reported.retain(|notice| !chosen(notice));
        self.live.events.waiting.retain(|notice| !chosen(notice));
        self.deliver_events();
    }

    fn deliver_events(&mut self) {
        while let Some((request, (event, nsid))) = self.live.events.next() {
            self.finish(0, &request, Ok(qword(event.into(), nsid)), 0);
        }
    }
}
