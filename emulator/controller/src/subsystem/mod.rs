//! What a drive's controllers share: the namespaces and their media, and all that an image keeps.
//!
//! Nothing here knows a controller, except by its CNTLID. What one has to hear of is queued as a
//! [`Notice`].

pub mod background;
pub mod blocks;
pub mod compute;
pub mod features;
pub mod files;
pub mod flash;
pub mod health;
pub mod media;
pub mod meter;
pub mod namespace;
pub mod namespaces;
pub mod notices;
pub mod open;
pub mod pairs;
pub mod paths;
pub mod power;
pub mod record;
pub mod reservations;
pub mod sets;
pub mod shape;
pub mod sharing;
pub mod stored;
pub mod timing;
pub mod zones;

use std::collections::{BTreeMap, VecDeque};
use std::io;

use nvmelab_config::{Condition, KvFormat, LbaFormat, Size, Zoning};
use nvmelab_media::{DiskFault, Image, Region, Syncer, Ticket};
use nvmelab_spec::Status;

use self::background::Background;
use self::blocks::BlockNamespace;
use self::features::{EventLogs, SharedFeatures};
use self::flash::Flash;
use self::health::{Counter, Health};
use self::meter::Meter;
use self::namespace::{Contents, Namespace};
use self::namespaces::Namespaces;
use self::notices::Notice;
use self::paths::Path;
use self::record::{NamespaceRecord, Record};
use self::reservations::state::Reservations;
use self::sets::Sets;
use self::sharing::ControllerSet;
use self::timing::Timing;
use crate::clock::Clock;
use crate::error::{Failure, Result};

pub struct Subsystem {
    /// Changed only by [`Self::update`], so that it is always what the image holds.
    record: Record,
    pub formats: Vec<LbaFormat>,
    pub kv_formats: Vec<KvFormat>,
    /// For the zoned namespaces that a host creates.
    pub zoning: Zoning,
    pub capacity: u64,
    pub namespaces: Namespaces,
    pub health: Health,
    pub meter: Meter,
    pub flash: Option<Box<Flash>>,
    /// For each namespace.
    pub cache_size: Size,
    pub clock: Clock,
    /// None while commands take no time.
    pub timing: Option<Box<Timing>>,
    pub condition: Condition,
    pub background: Background,
    pub features: SharedFeatures,
    pub fdp_events: EventLogs,
    /// By NSID.
    pub reservations: BTreeMap<u32, Reservations>,
    /// By CNTLID.
    paths: Vec<Path>,
    /// What some controllers have yet to hear, oldest first.
    pub notices: VecDeque<(ControllerSet, Notice)>,
    image: Option<Image>,
}

impl Subsystem {
    fn update_flash(&mut self) {
        if let Some((flash, record)) = self.flash.as_mut().zip(self.record.flash.as_ref()) {
            flash.follow(record, &self.record.namespaces);
        }
    }

    /// Gives the FDP feature a new value. There are no namespaces.
    pub fn reconfigure_flash(&mut self, fdp: u32) -> Result<()> {
        let baseline = self.health.flash_bytes();
        self.update(|record| {
            if let Some(flash) = &mut record.flash {
                (flash.fdp, flash.baseline, flash.saved_events) =
                    (fdp, baseline, Default::default());
            }
        })?;
        if let Some((flash, record)) = self.flash.as_mut().zip(self.record.flash.as_ref()) {
            flash.reconfigure(record);
        }
        Ok(())
    }

    /// None for a drive in memory.
    #[inline]
    pub fn syncer(&self) -> Option<&Syncer> {
        self.image.as_ref().map(Image::syncer)
    }

    /// The newest sync that has been started.
    #[inline]
    pub fn last_sync(&self) -> Ticket {
        self.syncer().map(Syncer::last).unwrap_or_default()
    }

    /// How a sync has ended, or None while it has not.
    pub fn sync_outcome(&self, ticket: Ticket) -> Option<std::result::Result<(), DiskFault>> {
        self.syncer().map_or(Some(Ok(())), |syncer| syncer.outcome(ticket))
    }

    /// For NSATTR, which covers both the host's protection and the media's.
    pub fn is_write_protected(&self, record: &NamespaceRecord) -> bool {
        record.write_protected
            || (self.condition.read_only && Sets::OF_STORAGE.contains(record.shape.csi()))
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    /// Changes the record, and the namespaces to match. If that cannot be written, nothing changes.
    /// With an image, it starts a sync.
    pub fn update<T>(&mut self, change: impl FnOnce(&mut Record) -> T) -> Result<T> {
        let mut record = self.record.clone();
        let result = change(&mut record);
        self.adopt(record, |_, _| Ok(())).map(|()| result).map_err(|error| {
            log::warn!("cannot store a change to the drive: {error}");
            self.sweep();
            Failure::new(Status::InternalError, "the host's disk or address space is full")
        })
    }

    /// `prepare` sees each namespace that has a new store, before the record is saved.
    fn adopt(
        &mut self,
        mut record: Record,
        prepare: impl Fn(u32, &mut Namespace) -> std::result::Result<(), DiskFault>,
    ) -> io::Result<()> {
        if let Some((flash, pages)) = self.flash.as_ref().zip(record.flash.as_mut()) {
            let found = pages.follow(
                &self.record.namespaces,
                &record.namespaces,
                flash.layout.logical_pages,
            );
            found
                .ok_or(io::Error::other("the flash's map is too scattered; delete a namespace"))?;
        }
        let mut fresh = Vec::new();
        for (&nsid, wanted) in &record.namespaces {
            let old = self.namespaces.get(nsid);
            if old.is_none_or(|namespace| namespace.record.store != wanted.store) {
                let mut new = Namespace::new(
                    *wanted,
                    &self.formats,
                    (self.create_store(wanted.store, wanted.store_size())?, &[]),
                    self.cache_size,
                )?;
                old.map_or(Ok(()), |old| new.inherit(old))?;
                prepare(nsid, &mut new)?;
                fresh.push((nsid, new));
            }
        }
        if let Some(image) = &self.image {
            // A new drive's record names stores that no saved state does.
            let old = if image.has_state() { self.record.stores() } else { Default::default() };
            image.save(&record, &record.stores(), &old)?;
        }
        for nsid in
            self.record.namespaces.keys().filter(|nsid| !record.namespaces.contains_key(nsid))
        {
            self.meter.forget(*nsid);
        }
        self.namespaces.follow(&record, fresh);
        self.record = record;
        self.update_flash();
        self.take_up_journals();
        Ok(())
    }

    /// Gives each store in an image its journal, and deals with the change that it shows unfinished.
    fn take_up_journals(&mut self) {
        let Some(image) = &self.image else { return };
        for (nsid, namespace) in self.namespaces.allocated_mut() {
            let number = namespace.record.store;
            let outcome = match &mut namespace.contents {
                Contents::Blocks(BlockNamespace { store, .. }) if !store.has_journal() => {
                    image.journal(number).and_then(|journal| Ok(store.take_up(journal)?))
                }
                Contents::Pairs(pairs) => pairs.store.take_up_journal(image, number),
                _ => Ok(()),
            };
            if let Err(error) = outcome {
                log::error!(
                    "cannot use the image's journal-{number}: {error}. Writes to NSID {nsid} get \
                     Write Fault; see to that file and its disk, and start the emulator again"
                );
            }
        }
    }

    fn create_store(&self, store: u64, bytes: usize) -> io::Result<Region> {
        match &self.image {
            Some(image) => image.create_store(store, bytes),
            None => Region::anonymous(bytes),
        }
    }

    /// Removes the image's files that the record does not name.
    pub fn sweep(&self) {
        if let Some(image) = &self.image {
            image.sweep(&self.record.stores());
        }
    }

    /// Undoes what a killed emulator left half done.
    pub fn tidy(&mut self) {
        self.take_up_journals();
        if let Some(flash) = &mut self.flash {
            flash.tidy(&mut self.health, |nsid| {
                self.namespaces.get(nsid).is_none_or(Namespace::is_empty)
            });
        }
        if self.health.get(Counter::Active) == 0 {
            return;
        }
        for BlockNamespace { zones, store, .. } in self.namespaces.all_blocks() {
            // On a failing disk the stray blocks stay, which harms nothing else.
            let _ = zones.as_ref().map(|zones| zones.tidy(store));
        }
        // Likewise, and the next write hears of the disk.
        let _ = self.reconcile_flash();
    }

    /// Part of every reset. Returns whether any was. If it cannot be stored, it waits for the next.
    pub fn activate_pending_firmware(&mut self) -> bool {
        let pending = self.record.firmware.next_slot;
        pending.is_some_and(|slot| self.update(|record| record.firmware.activate(slot)).is_ok())
    }

    pub fn unallocated(&self) -> u64 {
        self.capacity - self.record.allocated()
    }

    /// Commits all that has been written.
    pub fn flush(&mut self) {
        self.namespaces.all_mut().for_each(|(_, namespace)| namespace.flush());
    }
}
