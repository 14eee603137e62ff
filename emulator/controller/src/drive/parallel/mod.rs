//! Spreading the I/O queues over several threads.
//!
//! They work in *shifts*. For one, each thread borrows the queues of its *lane*, and all borrow the
//! host's memory and the namespaces. A shift is part of [`Drive::poll`], so whatever else changes
//! the drive or the host's memory happens between shifts, and needs no lock.
//!
//! A lane runs only Reads and Writes that succeed and change nothing but blocks. At any other command
//! it ends the shift, and leaves that command in its queue for the pipeline.

#![expect(
    clippy::disallowed_methods,
    reason = "threads share the machine's time, not the device's"
)]

mod blocks;
mod lane;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use self::blocks::Shared;
use self::lane::{Lane, Post, Shift};
use super::Drive;
use crate::controller::{Controller, Live};
use crate::features::BURST;
use crate::host::{Host, SharedHost, Unreachable};
use crate::subsystem::Subsystem;

/// The longest that the socket and the admin queue wait, beyond the bursts that are in hand.
const SHIFT: Duration = Duration::from_micros(200);
/// After a shift that ended before it had paid for itself, there is none for this long.
const PAUSE: Duration = Duration::from_millis(1);

/// The lanes, and a thread for each but the first, which is the caller's own.
pub struct Crew {
    helpers: ThreadPool,
    lanes: Vec<Lane>,
    mapped_doorbells: bool,
    paused_until: Option<Instant>,
}

impl Crew {
    pub fn new(threads: u16, mapped_doorbells: bool, on_start: fn()) -> std::io::Result<Self> {
        let helpers = ThreadPoolBuilder::new()
            .num_threads(usize::from(threads) - 1)
            .thread_name(|number| format!("queues-{}", number + 1))
            .start_handler(move |_| on_start())
            .build()
            .map_err(std::io::Error::other)?;
        let lanes = (0..threads).map(|_| Lane::default()).collect();
        Ok(Self { helpers, lanes, mapped_doorbells, paused_until: None })
    }

    /// Whether the last shift left a command in this queue for the pipeline.
    pub fn declined(&self, sqid: u16) -> bool {
        self.lanes.iter().any(|lane| lane.declined.contains(&sqid))
    }

    /// Submission queues go with their completion queue, so that each queue has one thread.
    fn lane_of(&self, cqid: u16) -> usize {
        usize::from(cqid) % self.lanes.len()
    }
}

impl Drive {
    /// Whether no stage of the pipeline but the handler has anything to do for a Read or a Write.
    fn is_plain(&self, id: u16) -> bool {
        !self.trace.is_on()
            && self.rules.is_empty()
            && !self.config.restricts_access()
            && !self.subsystem.condition.read_only
            && self.subsystem.background.sanitize.is_none()
            && !self.subsystem.models_media()
            && self.controllers[id].live.in_flight.is_idle()
    }

    /// Works a shift, if a helper has commands waiting and the drive allows it. Returns whether it did.
    pub(super) fn try_shift(
        &mut self,
        id: u16,
        host: &dyn Host,
        crew: &mut Crew,
    ) -> Result<bool, Unreachable> {
        let is_plain = self.is_plain(id);
        crew.paused_until.take_if(|end| *end <= Instant::now());
        let Some(shared) = host.shared().filter(|_| is_plain && crew.paused_until.is_none()) else {
            return Ok(false);
        };
        if !self.helpers_have_work(id, host, crew)? {
            return Ok(false);
        }
        self.work_shift(id, host, shared, crew);
        let done: usize = crew.lanes.iter_mut().map(|lane| self.subsystem.take_over(lane)).sum();
        if done < BURST && crew.lanes.iter().any(|lane| !lane.declined.is_empty()) {
            crew.paused_until = Some(Instant::now() + PAUSE);
        }
        let lost = crew.lanes.iter_mut().filter_map(|lane| lane.lost.take()).last();
        lost.map_or(Ok(true), Err)
    }

    fn helpers_have_work(
        &mut self,
        id: u16,
        host: &dyn Host,
        crew: &Crew,
    ) -> Result<bool, Unreachable> {
        let Live { queues, shadow, .. } = &mut self.controllers[id].live;
        let mut turn = 0;
        while let Some((sq, cq)) = queues.sq_in_turn(turn).and_then(|sqid| queues.pair(sqid)) {
            if crew.lane_of(cq.id) != 0
                && sq.waiting(host, *shadow)? > 0
                && cq.admit(host, *shadow, 0, 1)? > 0
            {
                return Ok(true);
            }
            turn += 1;
        }
        Ok(false)
    }

    fn work_shift(&mut self, id: u16, host: &dyn Host, shared: &dyn SharedHost, crew: &mut Crew) {
        let Controller { registers, live, .. } = &mut self.controllers[id];
        let Live { queues, shadow, features, interrupts, .. } = live;
        let Subsystem { namespaces, clock, .. } = &mut self.subsystem;
        let shift = &Shift {
            host: shared,
            shadow: *shadow,
            burst: features.burst(),
            drive: Shared::new(namespaces, id, features, &self.config, registers.page_size()),
            // Otherwise each doorbell is a message, and none is read before the shift ends.
            waits_for_work: crew.mapped_doorbells || shadow.is_some(),
            over: AtomicBool::new(false),
        };
        let groups = queues.io_groups();
        let owed: Vec<_> = groups.iter().map(|(cq, _)| (cq.vector, AtomicUsize::new(0))).collect();
        let mut posts: Vec<Vec<Post<'_>>> = crew.lanes.iter().map(|_| Vec::new()).collect();
        for ((cq, sqs), (_, owed)) in groups.into_iter().zip(&owed) {
            posts[crew.lane_of(cq.id)].push(Post { cq, sqs, owed });
        }
        // Only this thread may call the host.
        let mut interrupt = || {
            for (vector, owed) in &owed {
                if let (Some(vector), 1..) = (vector, owed.load(Ordering::Relaxed)) {
                    interrupts.note(*vector, owed.swap(0, Ordering::Acquire), false);
                }
            }
            interrupts.signal(host, features, clock);
        };

        let (end, helping) = (Instant::now() + SHIFT, &AtomicUsize::new(0));
        crew.lanes.iter_mut().for_each(|lane| lane.declined.clear());
        let mut lanes = crew.lanes.iter_mut().zip(posts);
        let Some((own, mut own_posts)) = lanes.next() else { return };
        crew.helpers.in_place_scope(|scope| {
            for (lane, mut posts) in lanes.filter(|(_, posts)| !posts.is_empty()) {
                helping.fetch_add(1, Ordering::Relaxed);
                scope.spawn(move |_| {
                    while lane.take_turn(shift, &mut posts) {}
                    helping.fetch_sub(1, Ordering::Relaxed);
                });
            }
            let mut working = true;
            while working || helping.load(Ordering::Relaxed) > 0 {
                if working {
                    working = own.take_turn(shift, &mut own_posts);
                } else {
                    std::thread::yield_now();
                }
                interrupt();
                if Instant::now() >= end {
                    shift.end();
                }
            }
        });
        interrupt();
    }
}

impl Subsystem {
    /// Marks and counts what a lane has done in a shift, and returns how many commands that was.
    fn take_over(&mut self, lane: &mut Lane) -> usize {
        for (nsid, blocks) in lane.desk.newly_written.drain(..) {
            if let Ok(namespace) = self.namespaces.existing(nsid).and_then(|ns| ns.blocks_mut()) {
                // Only a store in an image can fail, and that is never shared.
                let _ = namespace.store.note_written(blocks);
            }
        }
        for (nsid, usage) in lane.desk.usage.drain(..) {
            self.meter.add(nsid, usage);
            self.health.count(usage);
        }
        std::mem::take(&mut lane.done)
    }
}
