//! The emulator's loop while preloaded programs have the drive.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use nvmelab_broker::{Broker, CONTROLLER};
use nvmelab_controller::{Drive, Host, Rest, SyncEvent, Workspace};

use crate::control::{Control, Hosted};
use crate::event_loop::{self, SOCKET_INTERVAL, SPIN, WAKE_AHEAD};
use crate::signals::Stop;

struct Brokered<'a>(&'a mut Drive, &'a Broker);

impl Hosted for Brokered<'_> {
    fn drive(&mut self) -> &mut Drive {
        self.0
    }

    /// Any other controller is disabled, so it has no use for its host.
    fn with_host<T>(&mut self, _: u16, work: impl FnOnce(&mut Drive, &dyn Host) -> T) -> T {
        work(self.0, self.1.host())
    }
}

/// Returns at a stop, or when one of the `rivals` is readable and no program is left.
pub fn run(
    mut broker: Broker,
    drive: &mut Drive,
    door: BorrowedFd<'_>,
    rivals: [Option<BorrowedFd<'_>>; 2],
    control: Option<&Control>,
    stop: Option<Stop>,
) -> io::Result<()> {
    let mut workspace = Workspace::default();
    let mut last_active = Instant::now();
    let mut sockets_due = last_active;
    let synced = drive.sync_event();
    while !stop.is_some_and(Stop::is_requested) {
        let now = Instant::now();
        let mut active = broker.turn(drive, &mut workspace, now);
        if !active {
            // The program may be waiting for this core.
            std::thread::yield_now();
        }
        active |= control.is_some_and(|control| control.serve(&mut Brokered(drive, &broker)));
        let completion = drive.next_completion(CONTROLLER).map(|due| due - WAKE_AHEAD);
        if active || completion.is_some_and(|at| at < now) {
            last_active = now;
        }
        let mut rest = Rest::NotYet;
        if now - last_active >= SPIN {
            rest = match (broker.prepare_to_sleep(drive, &mut workspace), completion) {
                (Rest::Until(own), Some(at)) => Rest::Until(own.min(at)),
                (Rest::UntilRung, Some(at)) => Rest::Until(at),
                (rest, _) => rest,
            };
        } else if now < sockets_due {
            continue;
        }
        let [first, second] = rivals.map(|rival| rival.filter(|_| broker.is_unused()));
        let sources = [
            Some(broker.descriptor()),
            Some(door),
            first,
            second,
            stop.map(Stop::descriptor),
            synced.as_ref().map(AsFd::as_fd),
        ];
        let [called, knocked, first, second, _, has_synced] =
            event_loop::wait(control, sources, rest)?;
        synced.iter().filter(|_| has_synced).for_each(SyncEvent::acknowledge);
        sockets_due = Instant::now() + SOCKET_INTERVAL;
        if knocked {
            broker.answer(door, drive);
        } else if first || second {
            break;
        }
        if called && broker.serve_sockets(drive) {
            last_active = Instant::now();
        }
    }
    broker.leave(drive);
    Ok(())
}
