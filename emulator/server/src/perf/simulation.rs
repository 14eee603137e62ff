//! The drive in this process, on a virtual clock.
//!
//! It is the PCIe function and the pipeline that `nvmelab serve` runs. The drive has its turns while
//! the driver waits. When neither has anything to do, the clock jumps to the next event.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nvmelab_config::{Choice, Config, LatencyConfig, check_combination};
use nvmelab_drive::{Access, Drive, QueueCounters, Storage, VirtualClock};
use nvmelab_host::{Clock, Driver, Error, LocalDevice, SharedMemory, nanoseconds};
use nvmelab_pcie::{Function, Host, Space, Trouble, Workspace};
use serde_json::Value;
use vm_memory::VolatileSlice;

use super::options::Options;
use crate::record::Recorder;

const CONTROLLER: u16 = 0;

/// A host that polls, and so needs no interrupts, and that never enables a Controller Memory Buffer.
struct PollingHost(SharedMemory);

impl Host for PollingHost {
    fn memory(&self, address: u64, _: Access) -> Option<VolatileSlice<'_>> {
        let offset = address.checked_sub(self.0.memory.address())?.try_into().ok()?;
        self.0.memory.slice().offset(offset).ok().filter(|rest| !rest.is_empty())
    }

    fn doorbells(&self) -> VolatileSlice<'_> {
        self.0.doorbells.slice()
    }

    fn cmb(&self) -> VolatileSlice<'_> {
        <&mut [u8]>::default().into()
    }

    fn erase_cmb(&self, _: Range<usize>) {}

    fn interrupt(&self, _: u16) -> bool {
        true
    }

    fn report(&self, trouble: Trouble) {
        log::error!("the simulated drive cannot use its host: {trouble:?}");
    }
}

struct Device {
    drive: Drive,
    function: Function,
    workspace: Workspace,
    /// A recording in progress, or why it could not go on.
    recording: Option<Result<Recorder>>,
}

pub struct Simulation {
    device: RefCell<Device>,
    host: PollingHost,
    clock: VirtualClock,
    origin: Instant,
    now: Cell<u64>,
}

impl Simulation {
    pub fn start(options: &Options, mut config: Config) -> Result<(Driver, Rc<Self>)> {
        check_combination(&config.of_controller(), [Choice::VirtualTime])?;
        let delays = config.rules.values().any(|rule| rule.delay.is_some());
        ensure!(
            options.replay.is_some()
                || !config.latency.is_off()
                || config.controller.is_paced()
                || delays,
            "profile {} has no latency, so virtual time would never pass; use --profile tlc or \
             optane, or add --set latency.default=100us",
            options.profile.display()
        );
        // No figure depends on the data, so it is kept only if something will look at it.
        let mut dataless = config.clone();
        dataless.controller.keep_data = false;
        if !options.verify && dataless.validate().is_ok() {
            config = dataless;
        }
        config.expect_power_cuts(false)?;

        let clock = VirtualClock::default();
        let device_time = nvmelab_drive::Clock::Virtual(clock.clone());
        let mut drive = Drive::new(&config, &Storage::Memory, device_time)?;
        drive.power_on();
        let function = Function::new(CONTROLLER, drive.config());
        let (workspace, recording) = (Workspace::default(), None);
        let device = RefCell::new(Device { drive, function, workspace, recording });
        let (origin, now) = (clock.now(), Cell::new(0));
        Driver::plug_in(|memory| Self { device, host: PollingHost(memory), clock, origin, now })
            .context("cannot enable the simulated drive")
    }

    /// Does some work with the latency model off. The dies and the write buffer are then idle.
    pub fn untimed(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let latency = self.device.borrow().drive.latency();
        self.device.borrow_mut().drive.set_latency(&LatencyConfig::default())?;
        work()?;
        Ok(self.device.borrow_mut().drive.set_latency(&latency)?)
    }

    pub fn counters(&self) -> Value {
        self.device.borrow().drive.counters(&QueueCounters::default())
    }

    pub fn start_recording(&self, mut recorder: Recorder) -> Result<()> {
        let Device { drive, recording, .. } = &mut *self.device.borrow_mut();
        recorder.add(drive.sample())?;
        *recording = Some(Ok(recorder));
        Ok(())
    }

    pub fn finish_recording(&self) -> Result<()> {
        let Device { drive, recording, .. } = &mut *self.device.borrow_mut();
        let mut recorder = recording.take().context("nothing is being recorded")??;
        recorder.add(drive.sample())?;
        recorder.finish()
    }

    /// This is the one place where time passes.
    fn advance_to(&self, time: u64) {
        let time = time.max(self.now.get());
        self.clock.advance(Duration::from_nanos(time - self.now.replace(time)));
    }
}

impl Clock for Simulation {
    fn now(&self) -> u64 {
        self.now.get()
    }

    fn wait(&self, deadline: Option<u64>) -> nvmelab_host::Result<()> {
        let Device { drive, function, workspace, recording } = &mut *self.device.borrow_mut();
        if function.poll(drive, &self.host, workspace) {
            return Ok(());
        }
        let events = [drive.next_completion(CONTROLLER), drive.deadline(CONTROLLER)];
        let event = events.into_iter().flatten().min().map(|at| nanoseconds(at - self.origin));
        let next = [event, deadline].into_iter().flatten().min().ok_or(Error::Stalled)?;
        // A sample is taken once all that happens in its instant is over.
        while let Some(Ok(recorder)) = recording
            && recorder.due() < next
        {
            self.advance_to(recorder.due());
            if let Err(error) = recorder.add(drive.sample()) {
                *recording = Some(Err(error));
            }
        }
        self.advance_to(next);
        if Some(next) == event {
            function.poll(drive, &self.host, workspace);
        }
        Ok(())
    }

    fn sleep(&self, duration: Duration) -> nvmelab_host::Result<()> {
        let end = self.now().saturating_add(nanoseconds(duration));
        while self.now() < end {
            self.wait(Some(end))?;
        }
        Ok(())
    }

    /// Waiting costs nothing, and [`Self::wait`] knows when it is in vain.
    fn patience(&self) -> u64 {
        u64::MAX
    }
}

impl LocalDevice for Simulation {
    fn read_register(&self, offset: u64, into: &mut [u8]) {
        let Device { drive, function, .. } = &mut *self.device.borrow_mut();
        function.read(drive, &self.host, Space::Registers, offset, into);
    }

    fn write_register(&self, offset: u64, bytes: &[u8]) {
        let Device { drive, function, .. } = &mut *self.device.borrow_mut();
        function.write(drive, &self.host, Space::Registers, offset, bytes);
    }
}
