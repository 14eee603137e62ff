//! A thread that completes a ring's entries while the program is asleep, or is not calling liburing.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags};
use rustix::io::{Errno, Result};

use super::Ring;
use crate::link::Link;

/// While the program takes the replies itself, the pump only looks this often.
const TICK: Duration = Duration::from_millis(1);

pub struct Pump {
    /// An epoll instance with all that could give it work.
    pub events: Arc<OwnedFd>,
    bell: Arc<OwnedFd>,
    thread: Option<JoinHandle<()>>,
    /// The program has taken replies since the pump last looked.
    pub is_relieved: bool,
    /// The program's threads that are waiting in the kernel.
    sleepers: u32,
    is_ticking: bool,
    /// When it will wake by itself.
    alarm: Option<Instant>,
}

impl Pump {
    pub fn new(link: Option<&Link>) -> Result<Self> {
        let events = epoll::create(CreateFlags::CLOEXEC)?;
        let bell = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let data = EventData::new_u64(0);
        epoll::add(&events, &bell, data, EventFlags::IN)?;
        link.map_or(Ok(()), |link| epoll::add(&events, link.socket(), data, EventFlags::IN))?;
        Ok(Self {
            events: events.into(),
            bell: bell.into(),
            thread: None,
            is_relieved: false,
            sleepers: 0,
            is_ticking: false,
            alarm: None,
        })
    }

    pub fn start(&mut self, ring: &Arc<Ring>) -> Result<()> {
        let (ring, events, bell) = (Arc::clone(ring), self.events.clone(), self.bell.clone());
        let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // The thread inherits the mask, so it takes none of the program's signals.
        // SAFETY: each set is filled before it is read.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        }
        let builder = std::thread::Builder::new().name("nvmelab-pump".into());
        let thread = builder.spawn(move || while turn(&ring, &events, &bell) {});
        // SAFETY: as above.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
        self.thread = Some(thread.map_err(|_| Errno::AGAIN)?);
        Ok(())
    }

    fn wake(&self) {
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    pub fn wake_by(&mut self, deadline: Instant) {
        if self.alarm.is_none_or(|alarm| alarm > deadline) {
            self.alarm = Some(deadline);
            self.wake();
        }
    }

    pub fn forget(&self, link: &Link) {
        let _ = epoll::delete(&self.events, link.socket());
    }

    /// A thread of the program is about to sleep, and relies on the pump until [`Self::take_back`].
    pub fn hand_over(&mut self) {
        self.sleepers += 1;
        if std::mem::take(&mut self.is_ticking) {
            self.wake();
        }
    }

    pub fn take_back(&mut self) {
        self.sleepers -= 1;
    }

    /// Its ring must have no engine any more.
    pub fn stop(&mut self) {
        self.wake();
        self.thread.take().map(JoinHandle::join);
    }
}

/// Returns whether there will be another.
fn turn(ring: &Ring, events: &OwnedFd, bell: &OwnedFd) -> bool {
    let _ = rustix::io::read(bell, &mut [0; 8]);
    let mut state = ring.lock();
    let Some(engine) = &mut state.engine else { return false };
    let is_ticking = std::mem::take(&mut engine.pump.is_relieved) && engine.pump.sleepers == 0;
    engine.hear();
    if !is_ticking {
        engine.fall_asleep();
        engine.progress();
    }
    let now = Instant::now();
    let alarm =
        [engine.next_deadline(), is_ticking.then_some(now + TICK)].into_iter().flatten().min();
    (engine.pump.is_ticking, engine.pump.alarm) = (is_ticking, alarm);
    drop(state);

    let time = alarm.and_then(|alarm| alarm.saturating_duration_since(now).try_into().ok());
    let awaited = if is_ticking { bell } else { events };
    let _ = rustix::event::poll(&mut [PollFd::new(awaited, PollFlags::IN)], time.as_ref());
    let mut space = [MaybeUninit::uninit(); 64];
    let _ = epoll::wait(events, &mut space, Some(&rustix::event::Timespec::default()));
    true
}
