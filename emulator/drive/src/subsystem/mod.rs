//! What a drive's controllers share: the namespaces and their media, and all that an image keeps.
//!
//! Nothing here knows a controller, except by its CNTLID. What one has to hear of is queued as a
//! [`notices::Notice`].

pub mod background;
pub mod blocks;
pub mod compute;
pub mod event_log;
pub mod features;
pub mod files;
pub mod flash;
pub mod groups;
pub mod health;
pub mod media;
pub mod meter;
pub mod namespace;
pub mod namespaces;
pub mod notices;
pub mod open;
pub mod pairs;
pub mod paths;
pub mod pmr;
pub mod power;
pub mod record;
pub mod reservations;
pub mod sets;
pub mod shape;
pub mod sharing;
pub mod stored;
pub mod streams;
pub mod timing;
pub mod wear;
pub mod zones;

use std::collections::BTreeMap;
use std::io;

use nvmelab_config::{Condition, KvFormat, LbaFormat, Size, Zoning};
use nvmelab_media::{DiskFault, Image, Region, Syncer, Ticket};
use nvmelab_spec::Status;

use self::background::Background;
use self::blocks::BlockNamespace;
use self::event_log::Reporting;
use self::features::SharedFeatures;
use self::flash::Flash;
use self::health::{Counter, Health};
use self::meter::Meter;
use self::namespace::{Contents, Namespace};
use self::namespaces::Namespaces;
use self::notices::Notices;
use self::paths::Path;
use self::record::{NamespaceRecord, Record};
use self::reservations::state::Reservations;
use self::sets::Sets;
use self::streams::Streams;
use self::timing::Timing;
use self::wear::Heat;
use crate::clock::Clock;
use crate::error::{Failure, Result};

pub struct Subsystem {
    /// What the profile says of its namespaces, by the UUIDs of their records. A namespace that a host
    /// makes in the place of one has none of it.
    pub identities: BTreeMap<uuid::Uuid, nvmelab_config::NamespaceIdentity>,
    /// Changed only by [`Self::update`], so that it is always what the image holds.
    record: Record,
    pub formats: Vec<LbaFormat>,
    pub kv_formats: Vec<KvFormat>,
    /// The zoned namespaces that a host creates are zoned like this.
    pub zoning: Zoning,
    /// Each endurance group has so many bytes.
    capacities: Vec<u64>,
    pub namespaces: Namespaces,
    pub health: Health,
    pub meter: Meter,
    /// Each endurance group has its own, if the profile has the model.
    pub flash: Vec<Flash>,
    /// Each namespace has a write cache of this size.
    pub cache_size: Size,
    keeps_data: bool,
    pub clock: Clock,
    /// The latency model is absent while commands take no time.
    pub timing: Option<Box<Timing>>,
    pub condition: Condition,
    pub background: Background,
    pub heat: Heat,
    pub reporting: Reporting,
    /// Since the power came on, the writes that did not start a page of the flash.
    pub unaligned_writes: u64,
    pub features: SharedFeatures,
    pub streams: Streams,
    /// Each namespace's reservation state, by NSID.
    pub reservations: BTreeMap<u32, Reservations>,
    /// Each controller's path, by CNTLID.
    paths: Vec<Path>,
    pub notices: Notices,
    pub controller_memory: pmr::ControllerMemory,
    pub past: power::Past,
    image: Option<Image>,
    /// It is there if any namespace is in a raw file.
    raw_syncer: Option<Syncer>,
}

impl Subsystem {
    /// The sync thread of the image, or of the raw files. A drive in memory has none.
    #[inline]
    pub fn syncer(&self) -> Option<&Syncer> {
        self.image.as_ref().map(Image::syncer).or(self.raw_syncer.as_ref())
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

    /// Whether NSATTR shows protection, which may be the host's or the media's.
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
        for Flash { group, layout, .. } in &self.flash {
            let (old, new) = (self.record.members(*group), record.members(*group));
            (record.flash_mut(*group).and_then(|it| it.follow(&old, &new, layout.logical_pages)))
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
                if let Ok(blocks) = new.blocks_mut() {
                    blocks.keeps_data = self.keeps_data;
                }
                old.map_or(Ok(()), |old| new.inherit(old))?;
                prepare(nsid, &mut new)?;
                if old.is_none() {
                    self.health.start_namespace(nsid);
                }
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
        let old = std::mem::replace(&mut self.record, record);
        self.record_namespaces(&old);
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
        if let Some(Err(error)) = self.image.as_ref().map(|image| self.health.take_up(image)) {
            log::warn!(
                "cannot use the image's namespace-counters: {error}. The namespaces' SMART logs \
                 count from zero, and are not kept; see to that file and its disk"
            );
        }
        for flash in &mut self.flash {
            flash.tidy(&mut self.health, |nsid| {
                self.namespaces.get(nsid).is_none_or(Namespace::is_empty)
            });
        }
        self.postpone_idle_work(self.clock.now());
        if self.health.get(Counter::Active) == 0 {
            return;
        }
        for BlockNamespace { zones, store, .. } in self.namespaces.all_blocks() {
            // On a failing disk the stray blocks stay, which harms nothing else.
            let _ = zones.as_ref().map(|zones| zones.tidy(store));
        }
        // If the disk fails here, the next write hears of that.
        let _ = self.reconcile_flash();
    }

    /// Every reset calls this, which returns whether any firmware was pending. If the change cannot
    /// be stored, it waits for the next reset.
    pub fn activate_pending_firmware(&mut self) -> bool {
        let pending = self.record.firmware.next_slot;
        pending.is_some_and(|slot| self.update(|record| record.firmware.activate(slot)).is_ok())
    }

    /// Commits all that has been written.
    pub fn flush(&mut self) {
        self.namespaces.allocated_mut().for_each(|(_, namespace)| namespace.flush());
        self.namespaces.all_files().for_each(|files| files.cache.flush());
    }
}
