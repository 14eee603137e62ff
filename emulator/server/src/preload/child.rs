//! The process that becomes the program.
//!
//! It is forked before any thread is started, since only a process with one thread can enter a user
//! namespace. It then waits for its session.

#![expect(unsafe_code)]

use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use nvmelab_broker::Admission;
use nvmelab_files::{Drive, Mounts, Recording, Selection};
use nvmelab_link::Ticket;
use rustix::net::{RecvFlags, SendFlags, SocketType};
use rustix::process::{Pid, WaitOptions};

use super::fence;
use super::program::Program;
use crate::COULD_NOT_RUN;

pub struct Child {
    pid: Pid,
    /// The child gives up when this is closed.
    socket: Option<OwnedFd>,
}

/// Ends the child if the parent has given up, which then says why.
fn await_parent(socket: &OwnedFd) -> String {
    match nvmelab_link::receive(socket, &mut [0; 256], RecvFlags::empty()) {
        Ok((text @ [_, ..], _)) => String::from_utf8_lossy(text).into_owned(),
        // SAFETY: nothing of the parent's may be cleaned up here.
        _ => unsafe { libc::_exit(COULD_NOT_RUN.into()) },
    }
}

fn become_program(
    socket: &OwnedFd,
    program: &Program,
    selection: &Selection,
    sockets: &[&Path],
) -> Result<Infallible> {
    let mut ticket = Ticket::parse(&await_parent(socket)).context("the session has no ticket")?;
    if !selection.is_empty() {
        let mounts = Mounts::make(selection, sockets)?;
        ticket.devices[..mounts.devices.len()].copy_from_slice(&mounts.devices);
        let descriptors: Vec<_> = mounts.descriptors.iter().map(AsFd::as_fd).collect();
        nvmelab_link::send(socket, &[mounts.is_shared.into()], &descriptors, SendFlags::empty())?;
        await_parent(socket);
        mounts.enter()?;
    }
    fence::keep_from_real_drives(!selection.is_empty())?;
    program.exec(&ticket)
}

impl Child {
    /// This process must have one thread. `sockets` are those that the program may want to reach.
    pub fn fork(program: &Program, selection: &Selection, sockets: &[&Path]) -> Result<Self> {
        let (socket, theirs) = nvmelab_link::pair(SocketType::SEQPACKET)?;
        // SAFETY: there is one thread, so the child may do anything.
        let pid = unsafe { libc::fork() };
        if pid == 0 {
            drop(socket);
            let Err(error) = become_program(&theirs, program, selection, sockets);
            eprintln!("nvmelab: {error:#}");
            // SAFETY: nothing of the parent's may be cleaned up here.
            unsafe { libc::_exit(COULD_NOT_RUN.into()) }
        }
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(std::io::Error::last_os_error);
        Ok(Self { pid: pid.context("cannot start a process")?, socket: Some(socket) })
    }

    /// Lets it become the program, and returns its exit status.
    pub fn run(
        self,
        program: &Program,
        selection: &Selection,
        ticket: &Ticket,
        admission: &Admission,
        recording: Option<Recording>,
    ) -> Result<ExitCode> {
        let socket = self.socket.as_ref().context("the program has run already")?;
        // If it cannot be told, it has ended, and its status is what counts.
        let tell =
            |text: &str| nvmelab_link::send(socket, text.as_bytes(), &[], SendFlags::empty());
        let _ = tell(&ticket.to_string());
        if !selection.is_empty()
            && let Ok((&[is_shared], descriptors)) =
                nvmelab_link::receive(socket, &mut [0], RecvFlags::empty())
        {
            let (channel, nsids) = (admission.channel.try_clone()?, &admission.nsids);
            let drive = Drive { ticket, channel, nsids, library: &program.library, recording };
            nvmelab_files::serve(selection, drive, descriptors, is_shared != 0)?;
            let _ = tell("served");
        }
        Ok(program.relay.stand_for(self.pid)?)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.socket = None;
        let _ = rustix::process::waitpid(Some(self.pid), WaitOptions::empty());
    }
}
