//! Bringing a controller up, and asking it about itself (Base §3.5.1).

mod identify;

use std::os::fd::BorrowedFd;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use memmap2::MmapOptions;
use nvmelab_spec::admin::Opcode;
use nvmelab_spec::command::dwords;
use nvmelab_spec::feature::{FeatureId, HostBehavior, NumberOfQueues};
use nvmelab_spec::identify::{Cns, Controller, Csi, Ctratt, IdentifyCdw11, Oacs};
use nvmelab_spec::registers::{Cap, Cc, Csts, DOORBELLS, Register};
use nvmelab_spec::{Command, PAGE_SIZE};
use zerocopy::{FromBytes, IntoBytes};

use crate::client::{CONFIG_SPACE, Client};
use crate::clock::{Clock, RealClock, nanoseconds};
use crate::dma::{Arena, Dma};
use crate::doorbell::Bell;
use crate::link::{Link, LocalDevice, SharedMemory};
use crate::queue::{self, Pointers, QueuePair};
use crate::{Error, PATIENCE, Result};

const ADMIN_ENTRIES: u16 = 32;
/// A long queue wraps seldom, and a wrap can cost a message.
const PREFERRED_ENTRIES: u16 = 1024;
const MOST_PAIRS: u16 = u16::MAX;
/// With the smallest doorbell stride, and counting the admin pair.
const PAIRS_IN_A_PAGE: u16 = 512;
const PCI_COMMAND: u64 = 4;
const MEMORY_AND_BUS_MASTER: u16 = 0b110;

pub struct Driver {
    link: Link,
    clock: Rc<dyn Clock>,
    arena: Arena,
    cap: Cap,
    admin: QueuePair,
    /// How the doorbells of I/O queues are rung.
    bell: Bell,
    page: Dma,
    identity: Controller,
    io_queues: u16,
    allotted: u16,
}

fn wait_until_ready_is(link: &Link, clock: &dyn Clock, wanted: bool) -> Result<()> {
    let started = clock.now();
    while clock.now() - started < nanoseconds(PATIENCE) {
        let csts = Csts::from(link.read::<u32>(Register::Csts.0)?);
        if csts.rdy() == wanted {
            return Ok(());
        }
        clock.sleep(Duration::from_millis(1))?;
    }
    Err(Error::Unsuitable("the controller does not become ready".into()))
}

fn plain_bell(client: &Arc<Client>) -> Result<Bell> {
    match client.mappable_area()? {
        Some(area) if area.bar_offset == DOORBELLS && area.size >= PAGE_SIZE as u64 => {
            let page =
                MmapOptions::new().offset(area.file_offset).len(PAGE_SIZE).map_raw(&area.file)?;
            Ok(Bell::Mapped(Dma::of_device(page)))
        }
        _ => Ok(Bell::Message(Arc::clone(client))),
    }
}

impl Driver {
    /// Connects, and resets and enables the controller.
    pub fn attach(socket: &Path) -> Result<Self> {
        let client = Arc::new(Client::connect(socket)?);
        let arena = Arena::share_with(&client)?;
        client.write(CONFIG_SPACE, PCI_COMMAND, MEMORY_AND_BUS_MASTER)?;
        let bell = plain_bell(&client)?;
        Self::enable(Link::Socket(client), Rc::new(RealClock::start()), arena, bell)
    }

    /// Has `make` make a device in this process, and enables its controller.
    pub fn plug_in<D: LocalDevice + 'static>(
        make: impl FnOnce(SharedMemory) -> D,
    ) -> Result<(Self, Rc<D>)> {
        let arena = Arena::private()?;
        let doorbells = Dma::of_device(MmapOptions::new().len(PAGE_SIZE).map_anon()?.into());
        let bell = Bell::Mapped(doorbells.clone());
        let device = Rc::new(make(SharedMemory { memory: arena.whole(), doorbells }));
        Ok((Self::enable(Link::Local(device.clone()), device.clone(), arena, bell)?, device))
    }

    fn enable(link: Link, clock: Rc<dyn Clock>, mut arena: Arena, bell: Bell) -> Result<Self> {
        let cap = match link.read::<u64>(Register::Cap.0)? {
            u64::MAX => return Err(Error::Absent),
            cap => Cap::from(cap),
        };
        let admin = QueuePair::new(&mut arena, 0, ADMIN_ENTRIES, bell.clone(), 4 << cap.dstrd())?;

        link.write(Register::Cc.0, 0u32)?;
        wait_until_ready_is(&link, &*clock, false)?;
        let (aqa, bases) = admin.admin_registers();
        link.write(Register::Aqa.0, u32::from(aqa))?;
        for (register, address) in bases {
            link.write(register.0, address)?;
        }
        let cc = Cc::new().with_en(true).with_iosqes(Cc::IOSQES).with_iocqes(Cc::IOCQES);
        let css = if cap.iocss() { Cc::CSS_ALL } else { Cc::CSS_NVM };
        link.write(Register::Cc.0, u32::from(cc.with_css(css)))?;
        wait_until_ready_is(&link, &*clock, true)?;

        let page = arena.allocate(PAGE_SIZE)?;
        let identity = Controller::default();
        let mut driver = Self {
            link,
            clock,
            arena,
            cap,
            admin,
            bell,
            page,
            identity,
            io_queues: 0,
            allotted: 0,
        };
        driver.identity = driver.identify(Cns::Controller, 0, Csi::Nvm)?;
        driver.request_queues()?;
        if driver.has_extended_formats() {
            driver.enable_extended_formats()?;
        }
        if let Bell::Message(client) = &driver.bell
            && Oacs::from(driver.identity.oacs).doorbell_buffer_config()
        {
            driver.use_shadow_doorbells(Arc::clone(client))?;
        }
        Ok(driver)
    }

    fn request_queues(&mut self) -> Result<()> {
        let wanted = NumberOfQueues::new().with_nsq(MOST_PAIRS - 1).with_ncq(MOST_PAIRS - 1);
        let (cdw10, cdw11) = (FeatureId::NumberOfQueues.0.into(), wanted.into());
        let result =
            self.admin(Opcode::SetFeatures, Command { cdw10, cdw11, ..Default::default() });
        let given = NumberOfQueues::from(dwords(result?)[0]);
        self.allotted = given.nsq().min(given.ncq()).min(MOST_PAIRS - 1) + 1;
        Ok(())
    }

    fn has_extended_formats(&self) -> bool {
        Ctratt::from(self.identity.ctratt).extended_lba_formats()
    }

    fn enable_extended_formats(&mut self) -> Result<u64> {
        self.page.slice().copy_from(HostBehavior { lbafee: 1, ..Default::default() }.as_bytes());
        let (dptr, cdw10) = ([self.page.address(), 0], FeatureId::HostBehavior.0.into());
        self.admin(Opcode::SetFeatures, Command { dptr, cdw10, ..Default::default() })
    }

    fn use_shadow_doorbells(&mut self, client: Arc<Client>) -> Result<()> {
        let (values, event_indexes) = (self.allocate(PAGE_SIZE)?, self.allocate(PAGE_SIZE)?);
        let dptr = [values.address(), event_indexes.address()];
        self.admin(Opcode::DoorbellBufferConfig, Command { dptr, ..Default::default() })?;
        self.bell = Bell::Shadow { values, event_indexes, client };
        Ok(())
    }

    pub fn admin(&mut self, opcode: Opcode, command: Command) -> Result<u64> {
        self.admin.run(&Command { opcode: opcode.0, ..command }, &*self.clock)
    }

    fn identify<T: FromBytes + IntoBytes>(&mut self, cns: Cns, nsid: u32, csi: Csi) -> Result<T> {
        let (dptr, cdw11) = ([self.page.address(), 0], IdentifyCdw11::new().with_csi(csi.0).into());
        self.admin(
            Opcode::Identify,
            Command { nsid, dptr, cdw10: cns.0.into(), cdw11, ..Default::default() },
        )?;
        let mut structure = T::new_zeroed();
        self.page.slice().copy_to(structure.as_mut_bytes());
        Ok(structure)
    }

    pub fn model(&self) -> String {
        String::from_utf8_lossy(&self.identity.mn).trim_end().into()
    }

    pub fn has_fdp(&self) -> bool {
        Ctratt::from(self.identity.ctratt).fdp()
    }

    /// The most bytes in one command.
    pub fn max_transfer(&self) -> usize {
        match self.identity.mdts {
            mdts @ 1..32 => PAGE_SIZE << mdts,
            _ => usize::MAX,
        }
    }

    /// The most commands that one queue pair can have in flight.
    pub fn max_depth(&self) -> u16 {
        self.cap.mqes().min(u16::MAX - 1)
    }

    /// The most I/O queue pairs that the device allows.
    pub fn max_queues(&self) -> u16 {
        self.allotted
    }

    /// The most I/O queue pairs that this driver can ring, since it uses one page of doorbells.
    pub fn ringable_queues(&self) -> u16 {
        (PAIRS_IN_A_PAGE >> self.cap.dstrd()).saturating_sub(1)
    }

    /// The connection, for asking who is at its other end.
    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        self.link.client().map(|client| client.socket())
    }

    /// The time in which the device works.
    pub fn clock(&self) -> Rc<dyn Clock> {
        Rc::clone(&self.clock)
    }

    pub fn allocate(&mut self, length: usize) -> Result<Dma> {
        self.arena.allocate(length)
    }

    /// PRP entries for part of some memory from [`Self::allocate`].
    pub fn describe(&mut self, address: u64, length: usize) -> Result<Pointers> {
        queue::describe(address, length, &mut self.arena)
    }

    /// Creates a polled pair with room for `depth` commands, at most [`Self::max_depth`].
    pub fn create_queues(&mut self, depth: u16) -> Result<QueuePair> {
        self.io_queues += 1;
        let (id, last) = (self.io_queues, depth.max(PREFERRED_ENTRIES - 1).min(self.max_depth()));
        let pair = QueuePair::new(
            &mut self.arena,
            id,
            last + 1,
            self.bell.clone(),
            4 << self.cap.dstrd(),
        )?;
        for command in pair.creation(id) {
            self.admin.run(&command, &*self.clock)?;
        }
        Ok(pair)
    }
}
