//! The drive, and for each controller a PCIe function with whichever client is attached.

use std::cell::Cell;
use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nvmelab_config::ControllerConfig;
use nvmelab_controller::{Drive, Host, Reset};

use crate::bus::{Bus, Mappings};
use crate::ffi::{Context, Function, Message};
use crate::memory::{DoorbellPage, Memory};
use crate::socket::{self, ListenError};

const BAR_SIZE: u32 = 0x4000;
const MSIX_ENTRY: usize = 16;
/// Leaves room before it for 512 table entries.
const PBA_OFFSET: u32 = 0x2000;
/// Each is a mapping, and Linux allows a process 65530 of those by default.
const MAX_REGIONS: u32 = 32768;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doorbells {
    /// Each write is a message, which wakes the emulator.
    Trapped,
    /// The client stores to a shared page, which the emulator must poll.
    Mapped,
}

/// What came of a look at the socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Served {
    Nothing,
    Message,
}

pub struct Device {
    /// By CNTLID.
    ports: Vec<Port>,
    drive: Drive,
}

impl Device {
    /// Takes a port for each of the drive's controllers.
    pub fn new(drive: Drive, ports: Vec<Port>) -> Self {
        Self { ports, drive }
    }

    pub fn config(&self) -> &ControllerConfig {
        self.drive.config()
    }

    /// For what concerns the whole drive, and needs no host.
    pub fn drive(&mut self) -> &mut Drive {
        &mut self.drive
    }

    /// Each becomes readable when [`Self::serve`] has something to do for its controller.
    pub fn descriptors(&mut self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.ports.iter_mut().map(|port| port.context.descriptor())
    }

    pub fn has_client(&self, id: u16) -> bool {
        self.ports[usize::from(id)].attached
    }

    /// Runs `work` with one controller's client as the host.
    #[inline]
    pub fn with_host<T>(&mut self, id: u16, work: impl FnOnce(&mut Drive, &dyn Host) -> T) -> T {
        let Port { context, memory, doorbells, warned, .. } = &self.ports[usize::from(id)];
        work(&mut self.drive, &Bus { context, mappings: Mappings { memory, doorbells }, warned })
    }

    /// Accepts a client for one controller or handles one message, if either is waiting.
    pub fn serve(&mut self, id: u16) -> Served {
        self.ports[usize::from(id)].serve(&mut self.drive, id)
    }
}

/// One function, and its socket.
pub struct Port {
    // Declared before the context, which unmaps the memory when it is dropped.
    memory: Memory,
    context: Context,
    doorbells: DoorbellPage,
    msix_table: Vec<u8>,
    attached: bool,
    warned: Cell<bool>,
}

/// Every vector masked, as after a reset.
fn initial_msix_table(config: &ControllerConfig) -> Vec<u8> {
    let mut entry = [0; MSIX_ENTRY];
    entry[12] = 1;
    entry.repeat(config.vectors().into())
}

impl Port {
    /// Listens at `path`, which only this user can connect to, until the port is dropped.
    pub fn listen(
        path: &Path,
        config: &ControllerConfig,
        mode: Doorbells,
    ) -> Result<Self, ListenError> {
        socket::make_way(path)?;
        Self::create(path, config, mode).map_err(|error| ListenError::Io(path.into(), error))
    }

    fn create(path: &Path, config: &ControllerConfig, mode: Doorbells) -> io::Result<Self> {
        let doorbells = DoorbellPage::new()?;
        let function = Function {
            vendor_id: config.vendor_id,
            device_id: config.device_id,
            vectors: config.vectors(),
            doorbell_fd: if mode == Doorbells::Mapped {
                doorbells.descriptor().as_raw_fd()
            } else {
                -1
            },
            bar0_size: BAR_SIZE,
            doorbell_offset: 0x1000,
            doorbell_size: 0x1000,
            msix_bar_size: BAR_SIZE,
            pba_offset: PBA_OFFSET,
            max_regions: MAX_REGIONS / u32::from(config.count),
        };
        let name = CString::new(path.as_os_str().as_bytes())?;
        Ok(Self {
            memory: Memory::default(),
            context: socket::privately(|| Context::listen(&name, &function))?,
            msix_table: initial_msix_table(config),
            doorbells,
            attached: false,
            warned: Cell::new(false),
        })
    }

    fn serve(&mut self, drive: &mut Drive, id: u16) -> Served {
        let outcome = if self.attached { self.handle_message(drive, id) } else { self.attach() };
        match outcome {
            Ok(true) => return Served::Message,
            Ok(false) => {}
            Err(error) if error.kind() == ErrorKind::NotConnected => {
                log::info!("the client has left");
                self.attached = false;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => log::debug!("vfio-user: {error}"),
        }
        Served::Nothing
    }

    fn attach(&mut self) -> io::Result<bool> {
        self.context.attach()?;
        log::info!("a client has attached");
        self.attached = true;
        self.warned.set(false);
        Ok(true)
    }

    fn handle_message(&mut self, drive: &mut Drive, id: u16) -> io::Result<bool> {
        let Self { context, memory, doorbells, warned, msix_table, .. } = self;
        context.serve(&mut |message| {
            let bus = Bus { context, mappings: Mappings { memory, doorbells }, warned };
            match message {
                Message::ReadBar0(offset, data) => drive.read_register(id, offset, data),
                Message::WriteBar0(offset, data) => drive.write_register(id, &bus, offset, data),
                Message::ReadMsixBar(offset, data) => {
                    match window(msix_table, offset, data.len()) {
                        Some(entries) => data.copy_from_slice(entries),
                        // Nothing is ever pending here, since the client does the masking.
                        None => data.fill(0),
                    }
                }
                Message::WriteMsixBar(offset, data) => {
                    if let Some(entries) = window(msix_table, offset, data.len()) {
                        entries.copy_from_slice(data);
                    }
                }
                Message::Map(region) => memory.insert(region),
                Message::Unmap(address) => memory.remove(address),
                Message::Reset => {
                    drive.reset(id, &bus, Reset::Function);
                    *msix_table = initial_msix_table(drive.config());
                }
            }
        })
    }
}

fn window(table: &mut [u8], offset: u64, length: usize) -> Option<&mut [u8]> {
    table.get_mut(usize::try_from(offset).ok()?..)?.get_mut(..length)
}
