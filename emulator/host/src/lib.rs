//! A small, polling NVMe driver for any device on a vfio-user socket, or for one in its own process.
//!
//! It rings doorbells the cheapest way that the device offers: through a mapped page, through
//! shadow doorbells, or else by message.
//!
//! Each of these modules uses only those after it: `driver`, `namespace`, `queue`, `doorbell`,
//! `link`, `dma`, `client` and `clock`.

mod client;
mod clock;
mod dma;
mod doorbell;
mod driver;
mod link;
mod namespace;
mod queue;

use std::io;

pub use clock::{Clock, RealClock, nanoseconds};
pub use dma::Dma;
pub use driver::Driver;
pub use link::{LocalDevice, SharedMemory};
pub use namespace::{Kind, NamespaceInfo, Protection};
use nvmelab_spec::Status;
pub use queue::{Pointers, QueuePair};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the device does not answer; it may be serving another client")]
    Silent,
    #[error(
        "a command will never complete; remove the fault rule that holds or drops it, or that \
         stops the drive"
    )]
    Stalled,
    #[error("the device has closed the connection")]
    Gone,
    #[error("the device refused a vfio-user request: {0}")]
    Refused(io::Error),
    #[error("{0}")]
    Unsuitable(String),
    #[error("opcode {opcode:#04x} failed with status {:#05x} ({status:?})", status.0)]
    Failed { opcode: u8, status: Status },
    #[error("the drive reads as all ones, so it is off or removed; run `nvmelab ctl power-on`")]
    Absent,
    #[error(transparent)]
    Io(io::Error),
    #[error(transparent)]
    Memory(#[from] vm_memory::VolatileMemoryError),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof, WouldBlock};
        match error.kind() {
            WouldBlock | TimedOut => Self::Silent,
            UnexpectedEof | BrokenPipe | ConnectionReset => Self::Gone,
            _ => Self::Io(error),
        }
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        io::Error::from(errno).into()
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// How long the device may take over anything.
pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);
