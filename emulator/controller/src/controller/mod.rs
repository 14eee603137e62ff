//! What each of a drive's controllers has to itself, arranged by how long it lasts.

pub mod ana_log;
pub mod doorbell;
pub mod download;
pub mod error_log;
pub mod events;
pub mod in_flight;
pub mod interrupts;
pub mod notices;
pub mod notifications;
pub mod queue;
pub mod reachability;
pub mod registers;
pub mod streams;

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use nvmelab_config::ControllerConfig;

use self::ana_log::AnaLog;
use self::doorbell::Shadow;
use self::download::Download;
use self::error_log::ErrorLog;
use self::events::Events;
use self::in_flight::{InFlight, Pending};
use self::interrupts::Interrupts;
use self::notifications::Notifications;
use self::queue::Queues;
use self::reachability::Reachability;
use self::registers::Registers;
use self::streams::Streams;
use crate::features::Features;
use crate::host::{Host, Unreachable};

pub struct Controller {
    /// Its CNTLID.
    pub id: u16,
    pub registers: Registers,
    pub errors: ErrorLog,
    /// The data areas of the last host-initiated capture.
    pub telemetry: Vec<u8>,
    pub live: Live,
}

impl Controller {
    pub fn new(id: u16, live: Live) -> Self {
        let (registers, errors, telemetry) = Default::default();
        Self { id, registers, errors, telemetry, live }
    }
}

/// Everything that a Controller Level Reset forgets (Base §3.7.2).
pub struct Live {
    pub queues: Queues,
    pub shadow: Option<Shadow>,
    pub in_flight: InFlight,
    pub features: Features,
    pub events: Events,
    pub interrupts: Interrupts,
    pub changed_attached: BTreeSet<u32>,
    pub changed_allocated: BTreeSet<u32>,
    pub download: Download,
    pub reachability: Reachability,
    pub streams: Streams,
    pub ana_log: AnaLog,
    pub notifications: Notifications,
    pub lba_alert_due: Option<u64>,
    /// The LBA status log as it was when the host began to read it.
    pub lba_status_log: Option<Vec<u8>>,
    /// Whether a command has been fetched since the reset.
    pub used: bool,
}

impl Live {
    pub fn new(config: &ControllerConfig, features: Features) -> Self {
        Self {
            queues: Queues::default(),
            shadow: None,
            in_flight: InFlight::new(config.io_queues),
            features,
            events: Events::default(),
            interrupts: Interrupts::new(config.vectors()),
            changed_attached: BTreeSet::new(),
            changed_allocated: BTreeSet::new(),
            download: Download::default(),
            reachability: Reachability::default(),
            streams: Streams::default(),
            ana_log: AnaLog::default(),
            notifications: Notifications::default(),
            lba_alert_due: None,
            lba_status_log: None,
            used: false,
        }
    }

    /// Shows the host what is pending for a submission queue's completion queue, and returns whether
    /// there was anything.
    #[inline]
    pub fn post(&mut self, host: &dyn Host, sqid: u16) -> Result<bool, Unreachable> {
        let Some((_, cq)) = self.queues.pair(sqid) else { return Ok(false) };
        let posted = cq.post(host, self.shadow)?;
        if let (Some(count @ 1..), Some(vector)) = (posted, cq.vector) {
            self.interrupts.note(vector, count, cq.id == 0);
        }
        Ok(posted.is_some())
    }

    /// Puts a command in the table of those in flight, and returns its key. If its queue has gone,
    /// so does the command.
    pub fn keep(&mut self, pending: Pending) -> Option<usize> {
        let (_, cq) = self.queues.pair(pending.sqid)?;
        Some(self.in_flight.insert(cq.id, pending))
    }
}

/// A drive's controllers, by CNTLID.
pub struct Controllers(pub Vec<Controller>);

impl Index<u16> for Controllers {
    type Output = Controller;

    #[inline]
    fn index(&self, id: u16) -> &Controller {
        &self.0[usize::from(id)]
    }
}

impl IndexMut<u16> for Controllers {
    #[inline]
    fn index_mut(&mut self, id: u16) -> &mut Controller {
        &mut self.0[usize::from(id)]
    }
}

impl Controllers {
    pub fn iter(&self) -> impl Iterator<Item = &Controller> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Controller> {
        self.0.iter_mut()
    }
}
