//! The control socket: one JSON object a line, each way.
//!
//! Threads of its own read and write, so a slow client never holds up the drive. The event loop
//! only runs requests that are already parsed.

mod client;
mod requests;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nvmelab_drive::{Drive, QueueCounters, Sample};
use rustix::event::EventfdFlags;
use serde::Serialize;
use serde_json::Value;

pub use self::client::{Client, Received};
pub use self::requests::Request;
use crate::signals;

const LONGEST_LINE: usize = 1 << 20;
const MOST_CLIENTS: usize = 64;
/// An emulator that is stopping waits this long for its recorders to take their last samples.
const LAST_SAMPLE_TIME: Duration = Duration::from_secs(2);

type Call = (Request, Sender<Result<Reply>>);

#[derive(Serialize)]
#[serde(untagged)]
enum Reply {
    Value(Value),
    /// The client's thread turns it into text, so that the drive is not held up for that.
    Sample(Box<Sample>),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Answer<'a> {
    Result { result: &'a Reply },
    Last { result: &'a Reply, last: bool },
    Error { error: String },
}

/// What the clients of a socket may ask.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Everything,
    Samples,
}

pub struct Control {
    path: Option<PathBuf>,
    calls: Receiver<Call>,
    inbox: Arc<Inbox>,
}

/// What the threads share.
struct Inbox {
    calls: Sender<Call>,
    waker: OwnedFd,
    /// The connections that have asked for a sample.
    recorders: Mutex<Vec<Weak<UnixStream>>>,
    is_stopping: AtomicBool,
}

impl Control {
    /// One that has no socket, for [`Self::connect`].
    pub fn private() -> Result<Self> {
        let waker = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let ((sender, calls), (recorders, is_stopping)) = (mpsc::channel(), Default::default());
        let inbox = Arc::new(Inbox { calls: sender, waker, recorders, is_stopping });
        Ok(Self { path: None, calls, inbox })
    }

    /// Listens at `path`, which only this user can connect to, until this is dropped.
    pub fn listen(path: &Path, scope: Scope) -> Result<Self> {
        let mut control = Self::private()?;
        let (listener, inbox) = (nvmelab_vfio::listen(path)?, Arc::clone(&control.inbox));
        control.path = Some(path.into());
        std::thread::Builder::new().spawn(move || accept(&listener, &inbox, scope))?;
        Ok(control)
    }

    /// A client in this process.
    pub fn connect(&self) -> Result<Client> {
        let ((ours, theirs), inbox) = (UnixStream::pair()?, Arc::clone(&self.inbox));
        std::thread::Builder::new().spawn(move || inbox.converse(ours, Scope::Everything))?;
        Client::over(theirs)
    }

    /// Becomes readable when a request arrives, and stays so until [`Self::acknowledge`].
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.inbox.waker.as_fd()
    }

    pub fn acknowledge(&self) {
        let _ = rustix::io::read(&self.inbox.waker, &mut [0; 8]);
    }

    /// Runs one request, and returns whether there was one. It makes no system call if not.
    pub fn serve(
        &self,
        drive: &mut Drive,
        count: impl FnOnce(&mut Drive) -> QueueCounters,
    ) -> bool {
        let Ok((request, reply)) = self.calls.try_recv() else { return false };
        let _ = reply.send(match request {
            Request::Sample {} => Ok(Reply::Sample(drive.sample().into())),
            request => request.run(drive, count).map(Reply::Value),
        });
        true
    }

    /// Sends each recorder a last sample, once the event loop has ended.
    pub fn finish(self, drive: &mut Drive) {
        self.inbox.is_stopping.store(true, Ordering::SeqCst);
        let recorders = std::mem::take(&mut *self.inbox.recorders());
        for stream in recorders.iter().filter_map(Weak::upgrade) {
            // This wakes its thread.
            let _ = stream.shutdown(Shutdown::Read);
        }
        let end = Instant::now() + LAST_SAMPLE_TIME;
        while recorders.iter().any(|stream| stream.strong_count() > 0) && Instant::now() < end {
            let call = self.calls.recv_timeout(Duration::from_millis(1));
            if let Ok((Request::Sample {}, reply)) = call {
                let _ = reply.send(Ok(Reply::Sample(drive.sample().into())));
            }
        }
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        let _ = self.path.as_ref().map(std::fs::remove_file);
    }
}

fn accept(listener: &UnixListener, inbox: &Arc<Inbox>, scope: Scope) {
    signals::block_in_this_thread();
    // Each client's thread holds one reference.
    let clients = Arc::new(Arc::clone(inbox));
    for stream in listener.incoming() {
        let served = stream.and_then(|stream| {
            if Arc::strong_count(&clients) > MOST_CLIENTS {
                let error = format!("{MOST_CLIENTS} clients are connected; close one");
                return send(&stream, &Answer::Error { error });
            }
            let inbox = Arc::clone(&clients);
            std::thread::Builder::new().spawn(move || inbox.converse(stream, scope)).map(drop)
        });
        if let Err(error) = served {
            log::debug!("control socket: {error}");
            // Out of descriptors, accepting fails at once, again and again.
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

fn send(mut stream: &UnixStream, answer: &Answer<'_>) -> io::Result<()> {
    stream.write_all((serde_json::to_string(answer)? + "\n").as_bytes())
}

fn parse(line: &[u8], scope: Scope) -> Result<Request> {
    let request = serde_json::from_slice(line)
        .context("send one JSON object a line, with a \"command\" and that command's fields")?;
    ensure!(
        scope == Scope::Everything || matches!(request, Request::Sample {} | Request::Counters {}),
        "this socket is only for `nvmelab record` and the counters; start the drive with --control, not --samples"
    );
    Ok(request)
}

impl Inbox {
    fn recorders(&self) -> MutexGuard<'_, Vec<Weak<UnixStream>>> {
        self.recorders.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn converse(&self, stream: UnixStream, scope: Scope) -> io::Result<()> {
        let stream = Arc::new(stream);
        let mut reader = BufReader::new(&*stream);
        // While this is kept, the drive times its commands.
        let mut hold = None;
        loop {
            let mut line = Vec::new();
            match reader.by_ref().take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut line)? {
                0 => break,
                1..=LONGEST_LINE if line.trim_ascii().is_empty() => continue,
                1..=LONGEST_LINE => {}
                _ => {
                    let error = "a request is one line, of at most 1 MiB".into();
                    return send(&stream, &Answer::Error { error });
                }
            }
            let outcome = parse(&line, scope).and_then(|request| self.ask(request));
            if let Ok(Reply::Sample(sample)) = &outcome
                && hold.replace(Arc::clone(&sample.hold)).is_none()
            {
                let mut recorders = self.recorders();
                recorders.retain(|other| other.strong_count() > 0);
                recorders.push(Arc::downgrade(&stream));
            }
            match &outcome {
                Ok(result) => send(&stream, &Answer::Result { result })?,
                Err(error) => send(&stream, &Answer::Error { error: format!("{error:#}") })?,
            }
        }
        if hold.is_some()
            && self.is_stopping.load(Ordering::SeqCst)
            && let Ok(result) = &self.ask(Request::Sample {})
        {
            send(&stream, &Answer::Last { result, last: true })?;
        }
        Ok(())
    }

    fn ask(&self, request: Request) -> Result<Reply> {
        let (reply, answer) = mpsc::channel();
        self.calls.send((request, reply)).map_err(|_| anyhow!("the emulator is stopping"))?;
        rustix::io::write(&self.waker, &1u64.to_ne_bytes())?;
        answer.recv().context("the emulator is stopping")?
    }
}
