//! The controller's state, arranged by how long it lasts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use nvmelab_config::{Condition, Config, ControllerConfig};

use crate::admin;
use crate::admin::Download;
use crate::admin::features::Features;
use crate::admin::reachability::Reachability;
use crate::background::Background;
use crate::command_sets::CommandSets;
use crate::compute::execute::Runs;
use crate::dispatch::Table;
use crate::doorbell::{self, Shadow};
use crate::error_log::ErrorLog;
use crate::events::Events;
use crate::faults::{Afflicted, Rules};
use crate::host::Host;
use crate::interrupts::Interrupts;
use crate::multipath::Parked;
use crate::multipath::ana::{AnaLog, AnaStates};
use crate::nvm::layout::Staging;
use crate::placement::events::{EventLogs, EventMasks};
use crate::placement::streams::Streams;
use crate::queue::Queues;
use crate::registers::Registers;
use crate::reservations::notifications::Notifications;
use crate::reservations::{HostId, Reservations};
use crate::subsystem::{StartError, Storage, Subsystem};
use crate::syncing::Syncing;
use crate::timing::{Clock, Delays, Lateness, Timing};
use crate::trace::Trace;
use crate::zoned::Zones;

/// A drive, as its selected controller sees it. [`Parked`] names the fields that each has to itself.
pub struct Controller {
    pub(crate) config: ControllerConfig,
    pub(crate) admin_commands: Table,
    pub(crate) io_commands: CommandSets,
    pub(crate) subsystem: Subsystem,
    pub(crate) background: Background,
    pub(crate) errors: ErrorLog,
    /// The data areas of the last host-initiated capture.
    pub(crate) telemetry: Vec<u8>,
    pub(crate) staging: Staging,
    pub(crate) registers: Registers,
    pub(crate) fdp_events: EventLogs,
    pub(crate) clock: Clock,
    pub(crate) timing: Option<Box<Timing>>,
    pub(crate) lateness: Lateness,
    pub(crate) trace: Trace,
    pub(crate) rules: Rules,
    pub(crate) condition: Condition,
    pub(crate) powered: bool,
    /// Whether the drive has been shut down, and not enabled since.
    pub(crate) prepared: bool,
    pub(crate) ana: AnaStates,
    /// By NSID.
    pub(crate) reservations: BTreeMap<u32, Reservations>,
    pub(crate) common: Common,
    pub(crate) live: Live,
    pub(crate) other: Option<Box<Parked>>,
}

/// Features that a reset forgets only if it reaches every controller (Base §4.4).
pub(crate) struct Common {
    pub enabled_fdp_events: EventMasks,
    /// By NSID.
    pub reservation_masks: BTreeMap<u32, u32>,
}

impl Common {
    fn new(subsystem: &Subsystem) -> Self {
        let saved = subsystem.record().flash.as_ref().map(|flash| flash.saved_events.clone());
        Self { enabled_fdp_events: saved.unwrap_or_default(), reservation_masks: BTreeMap::new() }
    }
}

/// Everything that a Controller Level Reset forgets (Base §3.7.2).
pub(crate) struct Live {
    pub queues: Queues,
    pub shadow: Option<Shadow>,
    pub features: Features,
    pub events: Events,
    pub interrupts: Interrupts,
    pub changed_attached: BTreeSet<u32>,
    pub changed_allocated: BTreeSet<u32>,
    pub download: Download,
    pub delays: Delays,
    pub syncing: Syncing,
    pub runs: Runs,
    pub afflicted: Afflicted,
    pub reachability: Reachability,
    pub streams: Streams,
    pub ana_log: AnaLog,
    pub host_id: Option<HostId>,
    pub notifications: Notifications,
    pub lba_alert_due: Option<Instant>,
    /// The LBA status log as it was when the host began to read it.
    pub lba_status_log: Option<Vec<u8>>,
    /// Whether a command has been fetched since the reset.
    pub used: bool,
}

impl Live {
    fn new(config: &ControllerConfig, subsystem: &Subsystem, id: u16) -> Self {
        Self {
            queues: Queues::new(config.io_queues),
            shadow: None,
            features: Features::restored(config, &subsystem.record().saved_features, id),
            events: Events::default(),
            interrupts: Interrupts::new(config.vectors()),
            changed_attached: BTreeSet::new(),
            changed_allocated: BTreeSet::new(),
            download: Download::default(),
            delays: Delays::default(),
            syncing: Syncing::default(),
            runs: Runs::default(),
            afflicted: Afflicted::default(),
            reachability: Reachability::default(),
            streams: Streams::default(),
            ana_log: AnaLog::default(),
            host_id: None,
            notifications: Notifications::default(),
            lba_alert_due: None,
            lba_status_log: None,
            used: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reset {
    /// CC.EN was cleared. The admin queue's registers keep their values.
    Controller,
    /// A function-level or conventional reset, or a client that has left.
    Function,
    /// The host has written NSSR (Base §3.7.1).
    Subsystem,
    /// The power has come or gone.
    Power,
}

impl Controller {
    /// Makes a drive that is not yet powered. An existing image is read, but not changed.
    pub fn new(config: &Config, storage: &Storage) -> Result<Self, StartError> {
        config.validate()?;
        let (subsystem, settings) = (Subsystem::open(config, storage)?, config.of_controller());
        let mut controller = Self {
            admin_commands: Table::new(&[admin::COMMANDS], &settings),
            io_commands: CommandSets::new(&settings),
            live: Live::new(&settings, &subsystem, 0),
            other: (settings.count > 1)
                .then(|| Box::new(Parked::new(Live::new(&settings, &subsystem, 1)))),
            common: Common::new(&subsystem),
            ana: AnaStates::default(),
            reservations: BTreeMap::new(),
            subsystem,
            background: Background::default(),
            errors: ErrorLog::default(),
            telemetry: Vec::new(),
            staging: Staging::default(),
            registers: Registers::default(),
            fdp_events: EventLogs::default(),
            clock: Clock::start(),
            timing: Timing::new(&config.latency),
            lateness: Lateness::default(),
            trace: Trace::default(),
            rules: Rules::new(),
            condition: config.condition.clone(),
            powered: true,
            prepared: false,
            config: settings,
        };
        controller.subsystem.namespaces.set_missing(&config.condition.missing_namespaces);
        for (name, rule) in &config.rules {
            controller.add_rule(name, rule.clone())?;
        }
        controller.choose_way();
        Ok(controller)
    }

    pub fn config(&self) -> &ControllerConfig {
        &self.config
    }

    /// Counts a power cycle, and takes up what the last one interrupted.
    pub fn power_on(&mut self, host: &dyn Host) {
        (self.powered, self.prepared) = (true, false);
        self.subsystem.sweep();
        self.subsystem.tidy();
        self.subsystem.health.power_on();
        self.resume_self_test();
        self.resume_sanitize();
        self.reset(host, Reset::Power);
    }

    /// An orderly end, which does not count as an unsafe shutdown. It starts a sync of everything.
    pub fn shut_down(&mut self) {
        self.advance_background();
        let namespaces = self.subsystem.namespaces.all_blocks();
        namespaces.filter_map(|namespace| namespace.zones.as_mut()).for_each(Zones::rest);
        self.subsystem.flush();
        self.subsystem.health.set_active(false);
        self.prepared = true;
    }

    /// The one path by which every kind of reset goes. Commands in flight are dropped.
    pub fn reset(&mut self, host: &dyn Host, kind: Reset) {
        let whole = self.other.is_none() || [Reset::Subsystem, Reset::Power].contains(&kind);
        self.advance_background();
        let new_firmware = self.activate_pending_firmware();
        if whole {
            // The other's doorbells are out of reach, and are cleared when it is enabled.
            self.as_each(|this| this.reset_selected(kind, new_firmware));
            self.common = Common::new(&self.subsystem);
            self.subsystem.namespaces.restore_saved_features(&self.config);
        } else {
            let sanitize_config = self.live.features.warn_of_deallocation;
            self.reset_selected(kind, new_firmware);
            self.live.features.warn_of_deallocation = sanitize_config;
            if new_firmware {
                self.as_controller(self.id() ^ 1, Self::announce_firmware);
            }
        }
        if kind == Reset::Power {
            self.restore_reservations();
        }
        if !self.other_is_running() {
            self.timing.iter_mut().for_each(|timing| timing.drain());
        }
        doorbell::clear_all(host);
    }

    fn reset_selected(&mut self, kind: Reset, new_firmware: bool) {
        self.abort_short_self_test();
        self.live = Live::new(&self.config, &self.subsystem, self.id());
        if kind != Reset::Power && !self.live.features.write_cache {
            // The saved setting has switched the cache off.
            self.subsystem.flush();
        }
        self.registers.reset(kind, new_firmware);
        self.forget_anonymous_host();
    }
}
