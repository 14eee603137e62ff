//! Polls while the host is busy, and sleeps when it is not.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nvmelab_controller::{Rest, SyncEvent, Workspace};
use nvmelab_vfio::{Device, Doorbells, Served};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use crate::control::Control;
use crate::preload::Door;
use crate::signals::{self, Stop};

/// How long to keep polling after the last sign of life.
pub const SPIN: Duration = Duration::from_micros(100);
/// How often to look at the socket while commands arrive through memory.
pub const SOCKET_INTERVAL: Duration = Duration::from_micros(100);
/// Nothing wakes the emulator for a mapped doorbell, so it naps for a share of the time that it
/// has been idle. That bounds both the added latency and the idle cost.
const NAP_SHARE: u32 = 16;
const LONGEST_NAP: Duration = Duration::from_millis(32);
/// Waking from a sleep takes a time that varies, so the last of a delay is spent polling.
pub const WAKE_AHEAD: Duration = Duration::from_micros(400);
/// How often a busy drive looks for `nvmelab preload`.
const DOOR_INTERVAL: Duration = Duration::from_millis(50);

/// The controllers take strict turns, so what one leaves for the other is posted before its own next.
pub fn run(
    device: &mut Device,
    doorbells: Doorbells,
    control: Option<&Control>,
    door: Option<&Door>,
    stop: Stop,
) -> io::Result<()> {
    let mapped = doorbells == Doorbells::Mapped;
    let mut workspace = Workspace::new(device.config(), mapped, signals::block_in_this_thread)?;
    let mut last_active = Instant::now();
    let mut sockets_due = vec![last_active; device.config().count.into()];
    let mut door_due = last_active;
    let synced = device.drive().sync_event();
    while !stop.is_requested() {
        let (mut active, mut now) = (false, last_active);
        for (id, socket_due) in (0..).zip(&mut sockets_due) {
            active |= device.with_host(id, |drive, host| drive.poll(id, host, &mut workspace));
            now = Instant::now();
            active |= device.drive().next_completion(id).is_some_and(|due| due < now + WAKE_AHEAD);
            if now < *socket_due {
                continue;
            }
            let drive = device.drive();
            let through_memory = drive.is_running(id) && (mapped || drive.watches_shadow(id));
            active |= control.is_some_and(|control| control.serve(device));
            if device.serve(id) == Served::Message {
                active = true;
            } else if through_memory || !device.has_client(id) {
                device.with_host(id, |drive, host| drive.check_doorbells(id, host));
                *socket_due = now + SOCKET_INTERVAL;
            }
        }
        if let Some(door) = door.filter(|_| now >= door_due) {
            door.attend(device, control, stop)?;
            door_due = now + DOOR_INTERVAL;
        }
        if active {
            last_active = now;
        } else if now - last_active >= SPIN {
            let nap = mapped.then(|| LONGEST_NAP.min((now - last_active) / NAP_SHARE));
            let rest = prepare_to_sleep(device, &mut workspace, now, nap);
            let mut sockets = device.descriptors();
            let (first, second) = (sockets.next(), sockets.next());
            let sources = [
                door.map(AsFd::as_fd),
                Some(stop.descriptor()),
                first,
                second,
                synced.as_ref().map(AsFd::as_fd),
            ];
            if rest == Rest::NotYet {
                last_active = now;
            } else {
                let [knocked, .., has_synced] = wait(control, sources, rest)?;
                if knocked {
                    door_due = now;
                }
                synced.iter().filter(|_| has_synced).for_each(SyncEvent::acknowledge);
            }
            sockets_due.fill(now);
        }
    }
    Ok(())
}

/// The least rest that any controller allows. A running one allows no more than a `nap`.
fn prepare_to_sleep(
    device: &mut Device,
    workspace: &mut Workspace,
    now: Instant,
    nap: Option<Duration>,
) -> Rest {
    let (mut busy, mut soonest) = (false, None);
    for id in device.config().controllers() {
        let rest = device.with_host(id, |drive, host| drive.prepare_to_sleep(id, host, workspace));
        let drive = device.drive();
        let deadline = if let Rest::Until(deadline) = rest { Some(deadline) } else { None };
        let completion = drive.next_completion(id).map(|due| due - WAKE_AHEAD);
        let nap = nap.filter(|_| drive.is_running(id)).map(|nap| now + nap);
        soonest = [soonest, deadline, completion, nap].into_iter().flatten().min();
        busy |= rest == Rest::NotYet;
    }
    if busy { Rest::NotYet } else { soonest.map_or(Rest::UntilRung, Rest::Until) }
}

/// Sleeps until a request or one of the sources is ready, and returns which of those are.
pub fn wait<const N: usize>(
    control: Option<&Control>,
    sources: [Option<BorrowedFd<'_>>; N],
    rest: Rest,
) -> io::Result<[bool; N]> {
    let timeout = match rest {
        Rest::NotYet => Some(Duration::ZERO),
        Rest::Until(at) => Some(at.saturating_duration_since(Instant::now())),
        Rest::UntilRung => None,
    };
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    let all = sources.into_iter().chain([control.map(Control::descriptor)]).flatten();
    let mut all: Vec<_> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    match rustix::event::poll(&mut all, timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(errno) => return Err(errno.into()),
    }
    let mut ready = all.iter().map(|source| !source.revents().is_empty());
    let found = sources.map(|source| source.is_some() && ready.next() == Some(true));
    if let Some(control) = control.filter(|_| ready.next() == Some(true)) {
        control.acknowledge();
    }
    Ok(found)
}
