//! A thread that waits for the host's disk, so that the drive's own thread need not.
//!
//! Jobs finish in order, and those that wait together share their calls of `fdatasync`. Linux reports
//! a failed writeback only once, and may drop the pages. A later sync would then promise data that is
//! lost, so every job fails from the first failure on.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use rustix::event::EventfdFlags;

use crate::DiskFault;

/// The number of a job. The default comes before every job, and has succeeded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

impl Ticket {
    pub(crate) fn number(self) -> u64 {
        self.0
    }
}

type Step = Box<dyn FnOnce() -> io::Result<()> + Send>;

/// Syncs some files, takes a step that depends on them, and then syncs some more.
#[derive(Default)]
pub(crate) struct Job {
    pub first: Vec<Arc<File>>,
    pub step: Option<Step>,
    pub last: Vec<Arc<File>>,
}

#[derive(Default)]
struct Progress {
    finished: Ticket,
    succeeded: Ticket,
}

impl Progress {
    fn outcome(&self, ticket: Ticket) -> Option<Result<(), DiskFault>> {
        let outcome = if ticket <= self.succeeded { Ok(()) } else { Err(DiskFault) };
        (ticket <= self.finished).then_some(outcome)
    }
}

struct Shared {
    progress: Mutex<Progress>,
    advanced: Condvar,
    event: OwnedFd,
}

impl Shared {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A descriptor that becomes readable when a job has finished.
pub struct SyncEvent(Arc<Shared>);

impl SyncEvent {
    /// Makes the descriptor unreadable until another job finishes.
    pub fn acknowledge(&self) {
        let _ = rustix::io::read(&self.0.event, &mut [0; 8]);
    }
}

impl AsFd for SyncEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.event.as_fd()
    }
}

struct Worker {
    thread: Option<(Sender<Job>, JoinHandle<()>)>,
    /// The number of the newest ticket.
    last: AtomicU64,
    shared: Arc<Shared>,
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.thread.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }
}

/// A handle on the thread. Dropping the last handle waits for every job.
#[derive(Clone)]
pub struct Syncer(Arc<Worker>);

impl Syncer {
    pub fn start() -> io::Result<Self> {
        let event = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let shared =
            Arc::new(Shared { progress: Mutex::default(), advanced: Condvar::new(), event });
        let ((sender, jobs), theirs) = (mpsc::channel(), Arc::clone(&shared));
        let builder = std::thread::Builder::new().name("sync".into());
        let thread = Some((sender, builder.spawn(move || work(&jobs, &theirs))?));
        Ok(Self(Arc::new(Worker { thread, last: AtomicU64::new(0), shared })))
    }

    pub(crate) fn submit(&self, job: Job) -> Ticket {
        crate::uncached::finish_copies();
        // The thread takes jobs for as long as there is a handle.
        let _ = self.0.thread.as_ref().map(|(jobs, _)| jobs.send(job));
        Ticket(self.0.last.fetch_add(1, Ordering::Relaxed) + 1)
    }

    /// The ticket of the newest job.
    #[inline]
    pub fn last(&self) -> Ticket {
        Ticket(self.0.last.load(Ordering::Relaxed))
    }

    /// How a job and all before it have ended, or None if it has not.
    pub fn outcome(&self, ticket: Ticket) -> Option<Result<(), DiskFault>> {
        self.0.shared.progress().outcome(ticket)
    }

    pub(crate) fn has_failed(&self) -> bool {
        let progress = self.0.shared.progress();
        progress.succeeded < progress.finished
    }

    /// Blocks until every job has finished.
    pub fn wait(&self) -> Result<(), DiskFault> {
        let mut progress = self.0.shared.progress();
        loop {
            if let Some(outcome) = progress.outcome(self.last()) {
                return outcome;
            }
            let woken = self.0.shared.advanced.wait(progress);
            progress = woken.unwrap_or_else(PoisonError::into_inner);
        }
    }

    pub fn event(&self) -> SyncEvent {
        SyncEvent(Arc::clone(&self.0.shared))
    }
}

/// Leaves every signal to the threads whose waits it is meant to end.
#[expect(unsafe_code)]
fn block_signals() {
    // SAFETY: the set is initialised before it is used.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const all, std::ptr::null_mut());
    }
}

fn work(jobs: &Receiver<Job>, shared: &Shared) {
    block_signals();
    let mut sound = true;
    while let Ok(job) = jobs.recv() {
        let batch: Vec<_> = [job].into_iter().chain(jobs.try_iter()).collect();
        let count = batch.len() as u64;
        if sound && let Err(error) = run(batch) {
            log::error!(
                "cannot sync the image: {error}. Writes may be lost, so every command that waits \
                 for the disk now fails; see to the disk, and start the emulator again"
            );
            sound = false;
        }
        let mut progress = shared.progress();
        progress.finished.0 += count;
        if sound {
            progress.succeeded = progress.finished;
        }
        drop(progress);
        shared.advanced.notify_all();
        let _ = rustix::io::write(&shared.event, &1u64.to_ne_bytes());
    }
}

fn run(mut batch: Vec<Job>) -> io::Result<()> {
    sync_each_once(batch.iter().flat_map(|job| &job.first))?;
    batch.iter_mut().filter_map(|job| job.step.take()).try_for_each(|step| step())?;
    sync_each_once(batch.iter().flat_map(|job| &job.last))
}

fn sync_each_once<'a>(files: impl Iterator<Item = &'a Arc<File>>) -> io::Result<()> {
    let mut seen = std::collections::BTreeSet::new();
    files.filter(|file| seen.insert(file.as_raw_fd())).try_for_each(|file| file.sync_data())
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Keeps the thread from any later job until the result is dropped.
    pub fn hold_up(syncer: &Syncer) -> Sender<()> {
        let ((release, released), (arrive, arrived)) = (mpsc::channel(), mpsc::channel());
        let step = move || {
            arrive.send(()).unwrap();
            let _ = released.recv();
            Ok(())
        };
        syncer.submit(Job { step: Some(Box::new(step)), ..Default::default() });
        arrived.recv().unwrap();
        release
    }

    pub fn failing() -> Job {
        Job { step: Some(Box::new(|| Err(io::ErrorKind::Other.into()))), ..Default::default() }
    }

    #[test]
    fn a_job_waits_for_those_before_it() {
        let syncer = Syncer::start().unwrap();
        let held = hold_up(&syncer);
        let ticket = syncer.submit(Job::default());
        assert_eq!(syncer.outcome(ticket), None);

        drop(held);

        assert_eq!(syncer.wait(), Ok(()));
        assert_eq!(syncer.outcome(ticket), Some(Ok(())));
    }

    #[test]
    fn every_job_after_a_failure_fails_and_those_before_it_stand() {
        let syncer = Syncer::start().unwrap();
        let tickets = [Job::default(), failing(), Job::default()].map(|job| {
            let ticket = syncer.submit(job);
            let _ = syncer.wait();
            ticket
        });

        let outcomes = tickets.map(|ticket| syncer.outcome(ticket).unwrap());

        assert_eq!(outcomes, [Ok(()), Err(DiskFault), Err(DiskFault)]);
    }
}
