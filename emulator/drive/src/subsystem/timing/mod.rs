//! How long commands take. Times are those of the drive's clock.
//!
//! A command takes effect when it is fetched, and only its completion waits.

pub mod media;

use nvmelab_config::{ControllerConfig, Distribution, LatencyConfig};
use nvmelab_media::flash::Nand;
use nvmelab_programs::Effort;

/// The kinds of command that can have a latency of their own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Read,
    Write,
    Flush,
    Deallocate,
    Zone,
    Memory,
    Execute,
    Other,
    Admin,
}

/// The data that a command has moved.
#[derive(Clone, Copy, Default)]
pub struct Transfer {
    pub bytes: u64,
    pub from_host: bool,
}

/// Something that serves one command at a time, and when it is next free.
#[derive(Clone, Copy, Default)]
pub struct Ceiling(u64);

impl Ceiling {
    /// Returns when the turn starts.
    fn take(&mut self, ready: u64, duration: u64) -> u64 {
        let start = self.0.max(ready);
        self.0 = start.saturating_add(duration);
        start
    }

    /// As `take`, for one of so many commands a second. None is no limit.
    pub fn take_at_rate(&mut self, ready: u64, iops: Option<u32>) -> u64 {
        iops.map_or(ready, |iops| self.take(ready, 1_000_000_000u64.div_ceil(iops.into())))
    }
}

pub struct Timing {
    config: LatencyConfig,
    random: fastrand::Rng,
    /// The IOPS ceilings of all I/O commands, of reads and of writes.
    turns: [Ceiling; 3],
    /// To the host, and from it.
    links: [Ceiling; 2],
    pub nand: Option<Nand>,
}

impl Timing {
    /// None if nothing takes time.
    pub fn new(config: &LatencyConfig, controller: &ControllerConfig) -> Option<Box<Self>> {
        (!config.is_off() || controller.is_paced()).then(|| {
            Box::new(Self {
                config: config.clone(),
                random: fastrand::Rng::with_seed(config.seed.unwrap_or(1)),
                turns: Default::default(),
                links: Default::default(),
                nand: config.flash.as_ref().map(|flash| Nand::new(flash.settings())),
            })
        })
    }

    pub fn config(&self) -> &LatencyConfig {
        &self.config
    }

    /// Forgets the work that is queued, whose commands a reset has dropped.
    pub fn drain(&mut self) {
        (self.turns, self.links) = Default::default();
        self.nand.iter_mut().for_each(Nand::drain);
    }

    fn distribution(config: &LatencyConfig, class: Class) -> Option<&Distribution> {
        let own = match class {
            Class::Admin => return config.admin.as_ref(),
            Class::Read => &config.read,
            Class::Write => &config.write,
            Class::Flush => &config.flush,
            Class::Deallocate => &config.deallocate,
            Class::Zone => &config.zone,
            Class::Memory => &config.memory,
            Class::Execute => &config.execute,
            Class::Other => &config.other,
        };
        own.as_ref().or(config.default.as_ref())
    }

    /// When a program completes that started at that time. Each has an engine to itself.
    pub fn program_due(&mut self, started: u64, effort: Effort) -> u64 {
        let LatencyConfig { instruction_rate, compute_bandwidth, .. } = self.config;
        let running = instruction_rate.map_or(0, |rate| {
            effort.instructions.saturating_mul(1_000_000_000).div_ceil(rate.into())
        });
        let reading = compute_bandwidth.map_or(0, |bandwidth| bandwidth.time_for(effort.bytes));
        self.due(
            Class::Execute,
            Transfer::default(),
            started,
            started.saturating_add(running.max(reading)),
        )
    }

    /// When a command completes, if it arrived `now` and has done with the flash by `media`.
    pub fn due(&mut self, class: Class, transfer: Transfer, now: u64, media: u64) -> u64 {
        let config = &self.config;
        let ceilings = [
            config.iops.filter(|_| class != Class::Admin),
            config.read_iops.filter(|_| class == Class::Read),
            config.write_iops.filter(|_| class == Class::Write),
        ];
        let (mut start, mut transferred) = (now, now);
        let burst = config.burst.map_or(0, |time| time.0);
        for (turn, iops) in self.turns.iter_mut().zip(ceilings) {
            start = turn.take_at_rate(start.saturating_sub(burst), iops).max(start);
        }
        let way = usize::from(transfer.from_host);
        let bandwidth = [config.read_bandwidth, config.write_bandwidth][way];
        if let Some(bandwidth) = bandwidth.filter(|_| class != Class::Admin && transfer.bytes > 0) {
            let duration = bandwidth.time_for(transfer.bytes);
            start = self.links[way].take(start, duration);
            transferred = start.saturating_add(duration);
        }
        let own = Self::distribution(config, class)
            .map_or(0, |times| times.exceeded_by(self.random.f64()));
        start.max(media).saturating_add(own).max(transferred)
    }
}
