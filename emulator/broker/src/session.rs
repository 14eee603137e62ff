//! One run of `nvmelab preload`: how it asks to be served, and what it is then allowed.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nvmelab_controller::Controller;
use nvmelab_link::{MOST_FILES, Token, VERSION};
use rustix::net::{RecvFlags, SendFlags, SocketType, sockopt};
use serde::{Deserialize, Serialize};

use crate::file::LentFile;
use crate::grant::{Grant, Grants};

const MOST_GRANTS: usize = 256;
const LONGEST_MESSAGE: usize = 64 << 10;
const PATIENCE: std::time::Duration = nvmelab_host::PATIENCE;

/// One datagram. With it come a socket for the answer, the session's listener, and the files.
#[derive(Deserialize, Serialize)]
struct Application {
    version: u64,
    token: Token,
    grants: Vec<Grant>,
}

/// The files' NSIDs, or why not.
type Answer = Result<Vec<u32>, String>;

/// The session lasts as long as this does.
pub struct Admission {
    _lifeline: OwnedFd,
    /// One for each file.
    pub nsids: Vec<u32>,
}

/// Asks the emulator behind `door` to give links to whoever sends `token` to `listener`.
/// Each file is granted as far as its descriptor allows.
pub fn open_session(
    door: BorrowedFd<'_>,
    (listener, token): (OwnedFd, Token),
    grants: &[Grant],
    files: &[BorrowedFd<'_>],
) -> io::Result<Admission> {
    if grants.len() > MOST_GRANTS || files.len() > MOST_FILES {
        let problem = format!("give at most {MOST_GRANTS} grants and {MOST_FILES} files");
        return Err(io::Error::other(problem));
    }
    let (lifeline, theirs) = nvmelab_link::pair(SocketType::SEQPACKET)?;
    let application = Application { version: VERSION, token, grants: grants.into() };
    let descriptors = [&[theirs.as_fd(), listener.as_fd()], files].concat();
    nvmelab_link::send(
        door,
        &serde_json::to_vec(&application)?,
        &descriptors,
        SendFlags::DONTWAIT,
    )?;
    drop(theirs);
    sockopt::set_socket_timeout(&lifeline, sockopt::Timeout::Recv, Some(PATIENCE))?;
    let mut bytes = vec![0; LONGEST_MESSAGE];
    let received = nvmelab_link::receive(&lifeline, &mut bytes, RecvFlags::empty()).ok();
    let answer: Answer = received
        .and_then(|(bytes, _)| serde_json::from_slice(bytes).ok())
        .ok_or(io::Error::other("the emulator does not answer; see whether it is running"))?;
    Ok(Admission { nsids: answer.map_err(io::Error::other)?, _lifeline: lifeline })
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

    pub fn admit(mut self, controller: &mut Controller) -> Option<Session> {
        let mut files = Vec::new();
        let checked = self.check(controller, &mut files);
        let nsids = files.iter().map(|file| file.nsid).collect();
        self.answer(&checked.as_ref().map(|_| nsids).map_err(String::clone));
        let Ok((Application { token, grants, .. }, listener)) = checked else {
            files.iter().for_each(|file| controller.give_back(file.nsid));
            return None;
        };
        Some(Session {
            lifeline: self.lifeline,
            listener,
            token,
            grants: Grants::new(grants),
            files,
        })
    }

    fn check(
        &mut self,
        controller: &mut Controller,
        files: &mut Vec<LentFile>,
    ) -> Result<(Application, OwnedFd), String> {
        let understood = |application: &Application| {
            application.version == VERSION && application.grants.len() <= MOST_GRANTS
        };
        let (application, listener) = (self.application.take().filter(understood))
            .zip(self.descriptors.next())
            .ok_or("the emulator is of another release; start it again from this one")?;
        for grant in &application.grants {
            grant.check(controller).map_err(|problem| format!("--grant: {problem}"))?;
        }
        for descriptor in &mut self.descriptors {
            let lent = LentFile::lend(descriptor.into(), controller);
            files.push(lent.map_err(|problem| format!("cannot serve a file: {problem}"))?);
        }
        Ok((application, listener))
    }
}

pub struct Session {
    pub lifeline: OwnedFd,
    pub listener: OwnedFd,
    pub token: Token,
    pub grants: Grants,
    pub files: Vec<LentFile>,
}

impl Session {
    #[inline]
    pub fn file(&self, nsid: u32) -> Option<&LentFile> {
        self.files.iter().find(|file| file.nsid == nsid)
    }
}
