//! The socket beside a served drive's, at which `nvmelab preload` asks for a session.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nvmelab_broker::Broker;
use nvmelab_controller::Rest;
use nvmelab_vfio::Device;

use super::serving;
use crate::control::Control;
use crate::event_loop;
use crate::signals::Stop;

pub struct Door {
    socket: UnixDatagram,
    path: PathBuf,
}

fn path_beside(socket: &Path) -> PathBuf {
    socket.with_added_extension("preload")
}

impl Door {
    /// Only this user can reach it, until it is dropped.
    pub fn beside(socket: &Path) -> Result<Self> {
        let path = path_beside(socket);
        Ok(Self { socket: nvmelab_vfio::bind(&path)?, path })
    }

    /// A socket that sends to the door beside this one.
    pub fn knock(socket: &Path) -> Result<UnixDatagram> {
        let (outside, path) = (UnixDatagram::unbound()?, path_beside(socket));
        outside.connect(&path).with_context(|| {
            let socket = socket.display();
            format!(
                "--socket: start `nvmelab serve --socket {socket}` as this user; cannot reach {}",
                path.display()
            )
        })?;
        Ok(outside)
    }

    /// If a program is waiting, gives the drive to such programs until a vfio-user client comes
    /// and they have all gone.
    pub fn attend(
        &self,
        device: &mut Device,
        control: Option<&Control>,
        stop: Stop,
    ) -> io::Result<()> {
        if event_loop::wait(None, [Some(self.as_fd())], Rest::NotYet)? == [false] {
            return Ok(());
        }
        if device.config().controllers().any(|id| device.has_client(id)) {
            Broker::turn_away(self.as_fd(), "a vfio-user client has the drive; end that first");
            return Ok(());
        }
        let ports = device.descriptors().map(|port| port.try_clone_to_owned());
        let ports = ports.collect::<io::Result<Vec<_>>>();
        match ports.and_then(|ports| Ok((Broker::new(device.drive())?, ports))) {
            Ok((broker, ports)) => {
                let rivals = [0, 1].map(|id| ports.get(id).map(AsFd::as_fd));
                serving::run(broker, device.drive(), self.as_fd(), rivals, control, Some(stop))
            }
            Err(error) => {
                Broker::turn_away(self.as_fd(), &format!("the emulator has no room: {error}"));
                Ok(())
            }
        }
    }
}

impl AsFd for Door {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
