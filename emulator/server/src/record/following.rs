//! Taking samples from a control socket, in real time.

use std::io::PipeWriter;
use std::os::fd::{AsFd, BorrowedFd};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;

use super::recorder::{Ending, Recorder};
use crate::control::{Client, Received, Request};

/// A recording that a thread of its own is making.
pub struct Following {
    /// Closing it asks for the last sample.
    running: PipeWriter,
    thread: JoinHandle<(Recorder, Result<Ending>)>,
}

/// Sleeps until `stop` or the client is readable, or until a time. Returns which of them are.
fn wait(stop: BorrowedFd<'_>, client: &Client, until: Option<Instant>) -> Result<[bool; 2]> {
    let mut both = [stop, client.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let until = if client.has_read_ahead() { Some(Instant::now()) } else { until };
    retry_on_intr(|| {
        let left = until.map(|until| until.saturating_duration_since(Instant::now()));
        let left = left.and_then(|left| Timespec::try_from(left).ok());
        rustix::event::poll(&mut both, left.as_ref())
    })?;
    let [stopped, has_answer] = both.map(|source| !source.revents().is_empty());
    Ok([stopped, has_answer || client.has_read_ahead()])
}

impl Recorder {
    /// Takes the first sample, and leaves the others to a thread.
    pub fn follow(mut self, mut client: Client) -> Result<Following> {
        self.add(client.ask(&Request::Sample {})?)?;
        let (stop, running) = std::io::pipe()?;
        let thread = std::thread::Builder::new().spawn(move || {
            let ending = self.watch(&mut client, stop.as_fd(), None);
            (self, ending)
        })?;
        Ok(Following { running, thread })
    }

    /// Takes each sample after the first, until `stop` is readable, the time is up or the drive ends.
    pub(super) fn watch(
        &mut self,
        client: &mut Client,
        stop: BorrowedFd<'_>,
        duration: Option<Duration>,
    ) -> Result<Ending> {
        let (mut due, interval) = (Instant::now(), Duration::from_nanos(self.interval));
        let end = duration.map(|duration| due + duration);
        loop {
            // Samples that have been missed are not made up for.
            while due <= Instant::now() {
                due += interval;
            }
            let [stopped, has_answer] =
                wait(stop, client, Some(end.map_or(due, |it| it.min(due))))?;
            let is_over = stopped || end.is_some_and(|end| Instant::now() >= end);
            if !has_answer {
                client.send(&Request::Sample {});
                // A drive that is paused, as by a debugger, is waited for.
                wait(stop, client, end)?;
            }
            let Ok(Received { result, is_last }) = client.receive() else {
                log::warn!("the drive has stopped answering, so the recording ends here");
                return Ok(Ending::DriveLost);
            };
            self.add(result)?;
            if is_over || is_last {
                return Ok(Ending::Finished);
            }
        }
    }
}

impl Following {
    /// Removes the recording, whose job could not be started.
    pub fn discard(self) {
        drop(self.running);
        self.thread.join().into_iter().for_each(|(recorder, _)| recorder.remove());
    }

    /// Takes the last sample, draws the page, and says where it is.
    pub fn finish(self) -> Result<()> {
        drop(self.running);
        let (recorder, ending) = self.thread.join().ok().context("the recorder has failed")?;
        recorder.end(ending?)
    }
}
