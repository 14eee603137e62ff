//! The drive: a subsystem and its controllers, and the pipeline that takes commands through them.

pub mod condition;
pub mod counters;
pub mod faults;
pub mod fused;
pub mod incidents;
pub mod lending;
pub mod outline;
pub mod pacing;
pub mod parallel;
pub mod past;
pub mod pipeline;
pub mod power;
pub mod properties;
pub mod sample;
pub mod stopwatch;
pub mod submission;
pub mod trace;
pub mod waiting;

use std::io;

use nvmelab_config::{
    Choice, Config, ConfigError, ControllerConfig, LatencyConfig, check_combination,
};
use nvmelab_media::{SyncEvent, Syncer};
use nvmelab_spec::admin::Event;

use self::stopwatch::Stopwatch;
use self::trace::Trace;
use self::waiting::Lateness;
use crate::clock::Clock;
use crate::commands::admin::features::restored;
use crate::commands::context::Context;
use crate::commands::sets::CommandSets;
use crate::controller::properties::Reset;
use crate::controller::{Controller, Controllers, Live};
use crate::faults::rules::{Rules, check_rules};
use crate::features::Features;
use crate::rate_limit::RateLimit;
use crate::subsystem::Subsystem;
use crate::subsystem::blocks::layout::Staging;
use crate::subsystem::blocks::prefetch::Lookahead;
use crate::subsystem::notices::Notice;
use crate::subsystem::open::{StartError, Storage};
use crate::subsystem::sharing::ControllerSet;
use crate::subsystem::timing::Timing;

/// A method that takes an `id` acts as the controller with that CNTLID, which must exist.
pub struct Drive {
    config: ControllerConfig,
    /// The profile that it was started with.
    profile: Config,
    sets: CommandSets,
    subsystem: Subsystem,
    controllers: Controllers,
    staging: Staging,
    lookahead: Lookahead,
    rules: Rules,
    trace: Trace,
    stopwatch: Option<Box<Stopwatch>>,
    lateness: Lateness,
    warnings: RateLimit,
    powered: bool,
    outages: power::Outages,
    /// Whether the drive has been shut down, and not enabled since.
    prepared: bool,
}

impl Drive {
    /// Makes a drive that is not yet powered. An existing image is read, but not changed.
    pub fn new(config: &Config, storage: &Storage, clock: Clock) -> Result<Self, StartError> {
        config.validate()?;
        check_rules(config)?;
        let mut subsystem = Subsystem::open(config, storage, clock)?;
        subsystem.namespaces.set_missing(&config.condition.missing_namespaces);
        let settings = config.of_controller();
        let controller =
            |id| Controller::new(id, Live::new(&settings, restored(&settings, &subsystem, id)));
        let mut drive = Self {
            sets: CommandSets::new(&settings),
            controllers: Controllers(settings.controllers().map(controller).collect()),
            subsystem,
            staging: Staging::default(),
            lookahead: Lookahead::default(),
            rules: Rules::default(),
            trace: Trace::default(),
            stopwatch: None,
            lateness: Lateness::default(),
            warnings: RateLimit::default(),
            powered: true,
            outages: Default::default(),
            prepared: false,
            config: settings,
            profile: config.clone(),
        };
        for (name, rule) in &config.rules {
            drive.add_rule(name, rule.clone())?;
        }
        Ok(drive)
    }

    pub fn config(&self) -> &ControllerConfig {
        &self.config
    }

    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.subsystem.clock
    }

    #[inline]
    pub fn features(&self, id: u16) -> &Features {
        &self.controllers[id].live.features
    }

    /// Reports a host's mistake that belongs to no command, such as a doorbell's impossible value.
    pub fn raise_error(&mut self, id: u16, event: Event) {
        self.controllers[id].raise_error(&mut self.subsystem.health, event);
    }

    #[inline]
    fn context(&mut self, id: u16) -> Context<'_> {
        let Self { config, sets, subsystem, controllers, staging, .. } = self;
        Context { id, controller: &mut controllers[id], subsystem, config, sets, staging }
    }

    pub fn latency(&self) -> LatencyConfig {
        self.subsystem.timing.as_ref().map(|timing| timing.config().clone()).unwrap_or_default()
    }

    /// Commands that are already waiting keep their times. The dies and ceilings start idle.
    pub fn set_latency(&mut self, config: &LatencyConfig) -> Result<(), ConfigError> {
        config.validate(&self.config)?;
        check_combination(&self.config, Choice::Latency.only_if(!config.is_off()))?;
        self.subsystem.timing = Timing::new(config, &self.config);
        Ok(())
    }

    /// With an image: what wakes the owner when [`Self::advance`] may have a sync's end to report.
    pub fn sync_event(&self) -> Option<SyncEvent> {
        self.subsystem.syncer().map(Syncer::event)
    }

    /// Blocks until every sync has ended, and fails if any has failed.
    pub fn wait_for_disk(&self) -> io::Result<()> {
        Ok(self.subsystem.syncer().map_or(Ok(()), Syncer::wait)?)
    }

    /// An orderly end, which does not count as an unsafe shutdown. It starts a sync of everything.
    pub fn shut_down(&mut self) {
        self.advance_background();
        self.subsystem.close_zones();
        self.subsystem.flush();
        self.subsystem.health.set_active(false);
        self.prepared = true;
    }

    /// Resets a controller or, for some kinds, all of them. Commands in flight are dropped.
    pub fn reset(&mut self, id: u16, kind: Reset) {
        let alone = self.config.count > 1 && [Reset::Controller, Reset::Function].contains(&kind);
        let new_firmware = self.reset_controllers(alone.then_some(id), kind);
        if self.powered {
            self.log_reset(id, new_firmware);
        }
    }

    /// Tells the transport, once, that a controller has been reset and has no queues any more.
    #[inline]
    pub fn take_reset(&mut self, id: u16) -> Option<Reset> {
        self.controllers[id].properties.unheard_reset.take()
    }

    /// The one path by which every kind of reset goes. It reaches `only` one controller, or all.
    /// Returns whether it has activated new firmware.
    fn reset_controllers(&mut self, only: Option<u16>, kind: Reset) -> bool {
        self.advance_background();
        let new_firmware = self.subsystem.activate_pending_firmware();
        for id in self.config.controllers() {
            if only.is_none_or(|only| only == id) {
                self.reset_controller(id, kind, new_firmware);
            } else if new_firmware {
                self.subsystem.notify(ControllerSet::only(id), Notice::FirmwareActivated);
            }
            self.settle();
        }
        if only.is_none() {
            self.subsystem.restore_features(&self.config);
        }
        if kind == Reset::Subsystem {
            self.subsystem.close_zones();
        }
        if kind == Reset::Power {
            self.subsystem.restore_reservations();
        }
        if !self.config.controllers().any(|id| self.is_running(id)) {
            self.subsystem.timing.iter_mut().for_each(|timing| timing.drain());
            self.subsystem.heat.turns = Default::default();
        }
        new_firmware
    }

    fn reset_controller(&mut self, id: u16, kind: Reset, new_firmware: bool) {
        // This counts the changes of power state, which the reset is about to forget.
        self.context(id).power_state();
        let (controller, subsystem) = (&mut self.controllers[id], &mut self.subsystem);
        subsystem.abort_short_self_test(id);
        controller.live = Live::new(&self.config, restored(&self.config, subsystem, id));
        if kind != Reset::Power && !controller.live.features.write_cache {
            // The saved setting has switched the cache off.
            subsystem.flush();
        }
        if kind != Reset::Controller {
            subsystem.controller_memory.reset(id);
        }
        controller.properties.reset(kind, new_firmware);
        subsystem.forget_host(id);
        self.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.forget(id));
    }
}
