//! How the driver reaches a device's registers: over a socket, or by a call in this process.

use std::rc::Rc;
use std::sync::Arc;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Result;
use crate::client::{BAR0, Client};
use crate::clock::Clock;
use crate::dma::Dma;

/// A device in the driver's own process. It works only while the driver waits on it as a clock.
pub trait LocalDevice: Clock {
    fn read_register(&self, offset: u64, into: &mut [u8]);

    fn write_register(&self, offset: u64, bytes: &[u8]);
}

/// The memory that a [`LocalDevice`] shares with its driver.
pub struct SharedMemory {
    /// All the queues and buffers are in this.
    pub memory: Dma,
    pub doorbells: Dma,
}

pub(crate) enum Link {
    Socket(Arc<Client>),
    Local(Rc<dyn LocalDevice>),
}

impl Link {
    pub fn read<T: FromBytes + IntoBytes + Immutable>(&self, offset: u64) -> Result<T> {
        match self {
            Self::Socket(client) => client.read(BAR0, offset),
            Self::Local(device) => {
                let mut value = T::new_zeroed();
                device.read_register(offset, value.as_mut_bytes());
                Ok(value)
            }
        }
    }

    pub fn write(&self, offset: u64, value: impl IntoBytes + Immutable) -> Result<()> {
        match self {
            Self::Socket(client) => client.write(BAR0, offset, value)?,
            Self::Local(device) => device.write_register(offset, value.as_bytes()),
        }
        Ok(())
    }

    pub fn client(&self) -> Option<&Arc<Client>> {
        if let Self::Socket(client) = self { Some(client) } else { None }
    }
}
