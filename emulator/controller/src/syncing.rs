//! Completions that are waiting for the host's disk. Each has a slot promised in its queue.
//!
//! A handler only starts syncs. If the newest ticket has changed while it ran, its command waits here
//! for that ticket, and the drive goes on with other commands.

use std::collections::VecDeque;

use nvmelab_media::{DiskFault, SyncEvent, Syncer, Ticket};
use nvmelab_spec::{Command, Status};

use crate::controller::Controller;
use crate::error::{Failure, Result};

const UNSYNCED: &str = "the image's disk failed a sync";

struct Waiting {
    ticket: Ticket,
    sqid: u16,
    command: Command,
    result: u64,
    /// When the latency model wants it completed, or zero.
    due: u64,
}

#[derive(Default)]
pub struct Syncing {
    oldest_first: VecDeque<Waiting>,
}

impl Syncing {
    /// Drops a submission queue's completions, and returns how many there were.
    pub fn discard(&mut self, sqid: u16) -> usize {
        let before = self.oldest_first.len();
        self.oldest_first.retain(|waiting| waiting.sqid != sqid);
        before - self.oldest_first.len()
    }
}

impl Controller {
    /// With an image: what wakes the owner when [`Self::poll`] may have a sync's end to report.
    pub fn sync_event(&self) -> Option<SyncEvent> {
        self.subsystem.syncer().map(Syncer::event)
    }

    /// Blocks until every sync has ended, and fails if any has failed.
    pub fn wait_for_disk(&self) -> std::io::Result<()> {
        Ok(self.subsystem.syncer().map_or(Ok(()), Syncer::wait)?)
    }

    #[inline]
    pub(crate) fn last_sync(&self) -> Ticket {
        self.subsystem.syncer().map(Syncer::last).unwrap_or_default()
    }

    /// None while it has not ended.
    pub(crate) fn sync_outcome(
        &self,
        ticket: Ticket,
    ) -> Option<std::result::Result<(), DiskFault>> {
        self.subsystem.syncer().map_or(Some(Ok(())), |syncer| syncer.outcome(ticket))
    }

    /// As [`Self::finish`], but a success waits for the syncs that were started after `before`.
    #[inline]
    pub(crate) fn finish_synced(
        &mut self,
        before: Ticket,
        (sqid, command): (u16, &Command),
        outcome: Result<u64>,
        due: u64,
    ) -> bool {
        let ticket = self.last_sync();
        let Some(result) = outcome.ok().filter(|_| ticket != before) else {
            return self.finish(sqid, command, outcome, due);
        };
        if let Some((_, cq)) = self.live.queues.pair(sqid) {
            cq.delayed += 1;
            let waiting = Waiting { ticket, sqid, command: *command, result, due };
            self.live.syncing.oldest_first.push_back(waiting);
        }
        true
    }

    /// Finishes the commands whose syncs have ended, and returns whether there were any.
    #[inline]
    pub(crate) fn release_synced(&mut self) -> bool {
        let mut released = false;
        while let Some(oldest) = self.live.syncing.oldest_first.front()
            && let Some(synced) = self.sync_outcome(oldest.ticket)
            && let Some(waiting) = self.live.syncing.oldest_first.pop_front()
        {
            self.finish_waiting(&waiting, synced);
            released = true;
        }
        released
    }

    fn finish_waiting(&mut self, waiting: &Waiting, synced: std::result::Result<(), DiskFault>) {
        let Waiting { sqid, ref command, result, due, .. } = *waiting;
        let namespace = self.subsystem.namespaces.existing(command.nsid);
        if let Ok(pairs) = namespace.and_then(|namespace| namespace.pairs_mut()) {
            pairs.store.retire();
        }
        let status = if sqid == 0 { Status::InternalError } else { Status::WriteFault };
        let outcome = synced.map(|()| result).map_err(|DiskFault| Failure::new(status, UNSYNCED));
        self.free_slot(sqid);
        self.finish(sqid, command, outcome, due);
    }

    /// Fails a namespace's I/O commands that are waiting, and returns how many there were.
    pub(crate) fn fail_syncing(&mut self, nsid: u32, failure: Failure) -> usize {
        let all = std::mem::take(&mut self.live.syncing.oldest_first).into_iter();
        let (chosen, others): (VecDeque<_>, _) =
            all.partition(|waiting| waiting.sqid != 0 && waiting.command.nsid == nsid);
        self.live.syncing.oldest_first = others;
        for Waiting { sqid, command, .. } in &chosen {
            self.free_slot(*sqid);
            self.finish(*sqid, command, Err(failure), 0);
        }
        chosen.len()
    }
}
