//! One run of `nvmelab preload`: how it asks to be served, and what it is then allowed.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nvmelab_controller::Drive;
use nvmelab_link::{Token, VERSION};
use rustix::net::{RecvFlags, SendFlags, SocketType, sockopt};
use serde::{Deserialize, Serialize};

use crate::files::Files;
use crate::grant::{Grant, Grants};

const MOST_GRANTS: usize = 256;
const LONGEST_MESSAGE: usize = 64 << 10;
const PATIENCE: std::time::Duration = nvmelab_host::PATIENCE;

/// One datagram. With it come a socket for the answer, the session's listener, and its channel.
#[derive(Deserialize, Serialize)]
struct Application {
    version: u64,
    token: Token,
    grants: Vec<Grant>,
    /// How many namespaces of files it wants.
    file_namespaces: usize,
}

/// The NSIDs of the namespaces of files, or why not.
type Answer = Result<Vec<u32>, String>;

/// The session lasts as long as this does.
pub struct Admission {
    _lifeline: OwnedFd,
    /// Takes the descriptor for each `Op::Lend`.
    pub channel: OwnedFd,
    /// Those of the namespaces of files.
    pub nsids: Vec<u32>,
}

/// Asks the emulator behind `door` to give links to whoever sends `token` to `listener`.
pub fn open_session(
    door: BorrowedFd<'_>,
    (listener, token): (OwnedFd, Token),
    grants: &[Grant],
    file_namespaces: usize,
) -> io::Result<Admission> {
    if grants.len() > MOST_GRANTS {
        return Err(io::Error::other(format!("give at most {MOST_GRANTS} grants")));
    }
    let (lifeline, theirs) = nvmelab_link::pair(SocketType::SEQPACKET)?;
    let (channel, their_channel) = nvmelab_link::pair(SocketType::SEQPACKET)?;
    let application =
        Application { version: VERSION, token, grants: grants.into(), file_namespaces };
    let descriptors = [theirs.as_fd(), listener.as_fd(), their_channel.as_fd()];
    nvmelab_link::send(
        door,
        &serde_json::to_vec(&application)?,
        &descriptors,
        SendFlags::DONTWAIT,
    )?;
    drop((theirs, their_channel));
    sockopt::set_socket_timeout(&lifeline, sockopt::Timeout::Recv, Some(PATIENCE))?;
    let mut bytes = vec![0; LONGEST_MESSAGE];
    let received = nvmelab_link::receive(&lifeline, &mut bytes, RecvFlags::empty()).ok();
    let answer: Answer = received
        .and_then(|(bytes, _)| serde_json::from_slice(bytes).ok())
        .ok_or(io::Error::other("the emulator does not answer; see whether it is running"))?;
    Ok(Admission { nsids: answer.map_err(io::Error::other)?, channel, _lifeline: lifeline })
}

/// An application that has not been answered.
pub struct Applicant {
    application: Option<Application>,
    lifeline: OwnedFd,
    descriptors: std::vec::IntoIter<OwnedFd>,
}

impl Applicant {
    pub fn at(door: BorrowedFd<'_>) -> Option<Self> {
        let mut bytes = vec![0; LONGEST_MESSAGE];
        let (bytes, descriptors) =
            nvmelab_link::receive(door, &mut bytes, RecvFlags::DONTWAIT).ok()?;
        let mut descriptors = descriptors.into_iter();
        let application = serde_json::from_slice(bytes).ok();
        Some(Self { application, lifeline: descriptors.next()?, descriptors })
    }

    pub fn answer(&self, answer: &Answer) {
        let bytes = serde_json::to_vec(answer).unwrap_or_default();
        // An applicant that has left is noticed by its lifeline.
        let _ = nvmelab_link::send(&self.lifeline, &bytes, &[], SendFlags::DONTWAIT);
    }

    pub fn admit(mut self, drive: &mut Drive) -> Option<Session> {
        let checked = self.check(drive);
        self.answer(
            &checked.as_ref().map(|(.., files)| files.nsids.clone()).map_err(String::clone),
        );
        let (Application { token, grants, .. }, listener, files) = checked.ok()?;
        let (lifeline, grants) = (self.lifeline, Grants::new(grants));
        Some(Session { lifeline, listener, token, grants, files })
    }

    fn check(&mut self, drive: &mut Drive) -> Result<(Application, OwnedFd, Files), String> {
        let understood = |application: &Application| {
            application.version == VERSION && application.grants.len() <= MOST_GRANTS
        };
        let sockets = self.descriptors.next().zip(self.descriptors.next());
        let (application, (listener, channel)) = (self.application.take().filter(understood))
            .zip(sockets)
            .ok_or("the emulator is of another release; start it again from this one")?;
        for grant in &application.grants {
            grant.check(drive).map_err(|problem| format!("--grant: {problem}"))?;
        }
        let files = Files::new(channel, application.file_namespaces, drive)
            .map_err(|problem| format!("cannot serve files: {problem}"))?;
        Ok((application, listener, files))
    }
}

pub struct Session {
    pub lifeline: OwnedFd,
    pub listener: OwnedFd,
    pub token: Token,
    pub grants: Grants,
    pub files: Files,
}
