//! Making a new subsystem, or opening the one that an image keeps.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::PathBuf;

use nvmelab_config::{Choice, Config, ConfigError, KvFormat, check_combination};
use nvmelab_media::{BlockStore, Counters, Image, ImageError, Region, Syncer};

use super::Subsystem;
use super::background::Background;
use super::blocks::BlockNamespace;
use super::features::SharedFeatures;
use super::flash::Flash;
use super::health::Health;
use super::meter::Meter;
use super::namespace::Namespace;
use super::namespaces::Namespaces;
use super::paths::Path;
use super::record::Record;
use super::shape::Shape;
use super::timing::Timing;
use crate::clock::Clock;

/// Where the drive's contents live.
#[derive(Clone, Debug, Default)]
pub enum Storage {
    #[default]
    Memory,
    /// With `sync`, whatever a host commits to the media also waits for this machine's disk.
    Image { path: PathBuf, sync: bool },
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Image(#[from] ImageError),
    #[error(
        "cannot reserve address space for the namespaces: {0}; use smaller sizes, or lift `ulimit -v` and vm.overcommit_memory=2"
    )]
    AddressSpace(io::Error),
}

impl Subsystem {
    /// Makes a new drive, or opens the one in an image without changing it.
    pub fn open(
        config: &Config,
        storage: &Storage,
        clock: Clock,
    ) -> std::result::Result<Self, StartError> {
        let record = Record::new(config);
        let uuids = record.namespaces.values().map(|namespace| namespace.uuid);
        let mut subsystem = Self {
            identities: uuids
                .zip(config.namespaces.values().map(|it| it.identity.clone()))
                .collect(),
            record,
            formats: config.formats(),
            kv_formats: config.kv_formats(),
            zoning: config.zoning(),
            capacities: config
                .endurance_groups()
                .map(|group| config.group_capacity(group).0)
                .collect(),
            namespaces: Namespaces::new(config.controller.max_namespaces),
            health: Health::new(Counters::default(), &clock),
            meter: Meter::default(),
            flash: Vec::new(),
            cache_size: config.controller.cache_size.unwrap_or_default(),
            keeps_data: config.controller.keep_data,
            clock,
            timing: Timing::new(&config.latency, &config.controller),
            condition: config.condition.clone(),
            background: Background::default(),
            heat: Default::default(),
            reporting: Default::default(),
            unaligned_writes: 0,
            features: SharedFeatures::default(),
            streams: Default::default(),
            reservations: BTreeMap::new(),
            paths: config.controller.controllers().map(|_| Path::default()).collect(),
            notices: VecDeque::new(),
            controller_memory: Default::default(),
            past: Default::default(),
            image: None,
            raw_syncer: None,
        };
        subsystem.health.history = config.history;
        let Storage::Image { path, sync } = storage else {
            subsystem.build(config).map_err(StartError::AddressSpace)?;
            subsystem.take_up_raw_files(config)?;
            return Ok(subsystem);
        };
        if let Some((nsid, _)) = config.namespaces.iter().find(|(_, it)| it.file.is_some()) {
            let problem =
                "an image could not keep that file; remove it, or leave out --image".into();
            return Err(ConfigError { key: format!("namespace.{nsid}.file"), problem }.into());
        }
        check_combination(&config.of_controller(), [Choice::Image])?;
        let image = Image::lock(path, *sync)?;
        let saved = image.load()?;
        if saved.is_none() {
            image.begin().map_err(ImageError::from)?;
        }
        subsystem.health = Health::new(image.counters()?, &subsystem.clock);
        subsystem.health.history = config.history;
        match saved {
            Some(record) => {
                subsystem.reopen(config, &image, record)?;
                subsystem.image = Some(image);
            }
            None => {
                subsystem.image = Some(image);
                subsystem.build(config).map_err(ImageError::from)?;
                let saved = subsystem.syncer().map_or(Ok(()), Syncer::wait);
                saved.map_err(|fault| ImageError::Io(fault.into()))?;
                subsystem.sweep();
            }
        }
        Ok(subsystem)
    }

    fn reopen(
        &mut self,
        config: &Config,
        image: &Image,
        record: Record,
    ) -> std::result::Result<(), StartError> {
        record.check_profile(config)?;
        if !record.is_sound(config) {
            return Err(ImageError::Damaged("its list of namespaces cannot be right".into()).into());
        }
        for (&nsid, namespace) in &record.namespaces {
            let store = image.open_store(namespace.store, namespace.store_size())?;
            let journal = match namespace.shape {
                Shape::Pairs(_) => image.read_journal(namespace.store).map_err(ImageError::from)?,
                _ => Vec::new(),
            };
            let namespace =
                Namespace::new(*namespace, &self.formats, (store, &journal), self.cache_size);
            let namespace = namespace.map_err(ImageError::from)?;
            if namespace.pairs().is_ok_and(|pairs| pairs.store.is_damaged()) {
                return Err(ImageError::DamagedPairs(nsid).into());
            }
            self.namespaces.insert(nsid, namespace);
        }
        for (_, namespace) in self.namespaces.allocated() {
            if let Ok(pairs) = namespace.pairs()
                && !self.kv_formats.contains(&pairs.shape.kv_format)
                && self.kv_formats.len() < KvFormat::MOST
            {
                self.kv_formats.push(pairs.shape.kv_format);
            }
        }
        self.record = record;
        self.add_flash(config, |_, store, bytes| image.open_store(store, bytes))?;
        self.update_flash();
        Ok(())
    }

    /// Gives each endurance group its flash, if the profile has the model. `region` makes or opens
    /// a store.
    fn add_flash<E: From<io::Error>>(
        &mut self,
        config: &Config,
        region: impl Fn(&Self, u64, usize) -> std::result::Result<Region, E>,
    ) -> std::result::Result<(), E> {
        for (group, record) in (1..).zip(self.record.flashes()) {
            let layout = config.flash.and_then(|flash| config.flash_layout(&flash, group));
            let Some((settings, layout)) = config.flash.zip(layout) else { break };
            let region = region(self, record.store, layout.bytes())?;
            self.flash.push(Flash::new(config, group, (settings, layout), record, region)?);
        }
        Ok(())
    }

    /// No command can replace these stores, since such a drive has none that erases a namespace.
    fn take_up_raw_files(&mut self, config: &Config) -> std::result::Result<(), ConfigError> {
        for (&nsid, settings) in &config.namespaces {
            let Some(path) = &settings.file else { continue };
            self.take_up_raw_file(nsid, path).map_err(|error| ConfigError {
                key: format!("namespace.{nsid}.file"),
                problem: format!("{}: {error}", path.display()),
            })?;
        }
        Ok(())
    }

    fn take_up_raw_file(&mut self, nsid: u32, path: &std::path::Path) -> io::Result<()> {
        let syncer = self.raw_syncer.take().map_or_else(Syncer::start, Ok)?;
        if let Ok(BlockNamespace { store, .. }) =
            self.namespaces.existing(nsid).and_then(Namespace::blocks_mut)
        {
            *store = BlockStore::in_raw_file(store.geometry(), path, syncer.clone())?;
        }
        self.raw_syncer = Some(syncer);
        Ok(self.reconcile_flash()?)
    }

    /// Gives a new drive the namespaces of its profile.
    fn build(&mut self, config: &Config) -> io::Result<()> {
        self.add_flash(config, Self::create_store)?;
        self.adopt(Record::new(config), |nsid, namespace| {
            let Ok(BlockNamespace { zones: Some(zones), store, .. }) = namespace.blocks_mut()
            else {
                return Ok(());
            };
            zones.add_defects(store, &config.namespaces[&nsid])
        })
    }
}
