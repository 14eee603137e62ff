//! A namespace of any kind, and the table of them by NSID.

use std::collections::BTreeSet;
use std::io;

use nvmelab_config::{ControllerConfig, LbaFormat, MAX_NAMESPACES, Size};
use nvmelab_media::{DiskFault, Mark, PairGeometry, PairStore, Region};
use nvmelab_spec::feature::ErrorRecovery;
use nvmelab_spec::identify::Csi;
use nvmelab_spec::{ALL_NAMESPACES, Status};

use super::record::{NamespaceRecord, Record};
use super::shape::{PairShape, Shape};
use crate::compute::ComputeNamespace;
use crate::error::{Failure, Result, require};
use crate::files::FileNamespace;
use crate::kv::PairNamespace;
use crate::nvm::BlockNamespace;
use crate::power::Cache;

const WRONG_KIND: Failure = Failure::invalid_field("the namespace is of another command set");

impl PairShape {
    pub fn geometry(&self, size: Size) -> PairGeometry {
        PairGeometry { capacity: size.0, longest_value: self.kv_format.max_value.bytes() }
    }
}

impl NamespaceRecord {
    /// What it takes of the flash's map.
    pub fn mapped_bytes(&self) -> u64 {
        match self.shape {
            Shape::Blocks(shape) if shape.zoning.is_some() => 0,
            Shape::Blocks(_) => self.size.0,
            Shape::Pairs(shape) => shape.geometry(self.size).heap(),
            Shape::Memory { .. } | Shape::Compute { .. } => 0,
        }
    }

    pub fn store_size(&self) -> usize {
        match self.shape {
            Shape::Blocks(shape) => shape.geometry(self.size).bytes(),
            Shape::Pairs(shape) => shape.geometry(self.size).bytes(),
            Shape::Memory { .. } | Shape::Compute { .. } => 0,
        }
    }
}

#[expect(clippy::large_enum_variant, reason = "each namespace has a box of its own")]
pub enum Contents {
    Blocks(BlockNamespace),
    Pairs(PairNamespace),
    Memory(Region),
    Compute(ComputeNamespace),
    Files(FileNamespace),
}

pub struct Namespace {
    pub record: NamespaceRecord,
    pub contents: Contents,
    /// It has gone away, by a fault, and is inactive until it comes back.
    pub missing: bool,
}

impl Namespace {
    /// Takes up whatever a store holds, and for pairs its journal too, without changing them.
    pub fn new(
        record: NamespaceRecord,
        formats: &[LbaFormat],
        (store, journal): (Region, &[u8]),
        cache: Size,
    ) -> io::Result<Self> {
        let contents = match record.shape {
            Shape::Blocks(shape) => {
                Contents::Blocks(BlockNamespace::new(shape, record.size, formats, store, cache)?)
            }
            Shape::Pairs(shape) => {
                let store = PairStore::over(shape.geometry(record.size), store, journal)?;
                Contents::Pairs(PairNamespace { shape, store, cache: Cache::new(cache) })
            }
            Shape::Memory { memory } => Contents::Memory(Region::anonymous(memory.bytes())?),
            Shape::Compute { compute } => Contents::Compute(ComputeNamespace::new(compute)),
        };
        Ok(Self { record, contents, missing: false })
    }

    #[inline]
    pub fn csi(&self) -> Csi {
        self.record.shape.csi()
    }

    #[inline]
    pub fn is_attached_to(&self, controller: u16) -> bool {
        self.record.is_attached_to(controller) && !self.missing
    }

    /// Commits all that has been written.
    pub fn flush(&mut self) {
        match &mut self.contents {
            Contents::Blocks(blocks) => blocks.flush(),
            Contents::Pairs(pairs) => pairs.flush(),
            Contents::Files(files) => files.cache.flush(),
            Contents::Memory(_) | Contents::Compute(_) => {}
        }
    }

    /// Whether it has nothing on the media.
    pub fn is_empty(&self) -> bool {
        match &self.contents {
            Contents::Blocks(blocks) => blocks.store.count(Mark::Written) == 0,
            Contents::Pairs(pairs) => pairs.store.count() == 0,
            Contents::Memory(_) | Contents::Compute(_) | Contents::Files(_) => true,
        }
    }

    pub fn blocks(&self) -> Result<&BlockNamespace> {
        if let Contents::Blocks(blocks) = &self.contents { Ok(blocks) } else { Err(WRONG_KIND) }
    }

    #[inline]
    pub fn blocks_mut(&mut self) -> Result<&mut BlockNamespace> {
        if let Contents::Blocks(blocks) = &mut self.contents { Ok(blocks) } else { Err(WRONG_KIND) }
    }

    pub fn pairs(&self) -> Result<&PairNamespace> {
        if let Contents::Pairs(pairs) = &self.contents { Ok(pairs) } else { Err(WRONG_KIND) }
    }

    #[inline]
    pub fn pairs_mut(&mut self) -> Result<&mut PairNamespace> {
        if let Contents::Pairs(pairs) = &mut self.contents { Ok(pairs) } else { Err(WRONG_KIND) }
    }

    #[inline]
    pub fn files_mut(&mut self) -> Result<&mut FileNamespace> {
        if let Contents::Files(files) = &mut self.contents { Ok(files) } else { Err(WRONG_KIND) }
    }

    pub fn memory_mut(&mut self) -> Result<&mut Region> {
        if let Contents::Memory(memory) = &mut self.contents { Ok(memory) } else { Err(WRONG_KIND) }
    }

    #[inline]
    pub fn require_writable(&self) -> Result<()> {
        require(!self.record.write_protected, Status::WriteProtected, "the host has protected it")
    }

    /// Takes a changed record that names the same store.
    fn follow(&mut self, record: NamespaceRecord) {
        self.record = record;
        match (&mut self.contents, record.shape) {
            (Contents::Blocks(blocks), Shape::Blocks(shape)) => blocks.shape = shape,
            (Contents::Pairs(pairs), Shape::Pairs(shape)) => pairs.shape = shape,
            _ => {}
        }
    }

    /// Takes from the namespace that it replaces what erasing does not change.
    pub(super) fn inherit(&mut self, old: &Self) -> std::result::Result<(), DiskFault> {
        self.missing = old.missing;
        let (Ok(new), Ok(old)) = (self.blocks_mut(), old.blocks()) else { return Ok(()) };
        new.error_recovery = old.error_recovery;
        match (&mut new.zones, &old.zones) {
            (Some(zones), Some(old)) => zones.inherit_defects(&mut new.store, old),
            _ => Ok(()),
        }
    }
}

/// One slot for each valid NSID (Base §3.2.1), and then those of served files.
pub struct Namespaces {
    slots: Vec<Option<Box<Namespace>>>,
    /// The selected controller, for which namespaces are attached or not.
    pub viewer: u16,
    /// Whether its CC.CSS selects every command set. If not, only NVM namespaces are active.
    pub all_sets: bool,
}

impl Default for Namespaces {
    fn default() -> Self {
        Self { slots: (0..MAX_NAMESPACES).map(|_| None).collect(), viewer: 0, all_sets: true }
    }
}

impl Namespaces {
    pub(super) fn insert(&mut self, nsid: u32, namespace: Namespace) {
        self.slots[nsid as usize - 1] = Some(Box::new(namespace));
    }

    /// Fills or empties a slot of served files.
    pub(crate) fn lend(&mut self, nsid: u32, namespace: Option<Namespace>) {
        self.slots.resize_with(self.slots.len().max(nsid as usize), || None);
        self.slots[nsid as usize - 1] = namespace.map(Box::new);
        while self.slots.len() > MAX_NAMESPACES as usize
            && self.slots.pop_if(|slot| slot.is_none()).is_some()
        {}
    }

    /// The allocated namespaces, and the files.
    pub fn all_mut(&mut self) -> impl Iterator<Item = (u32, &mut Namespace)> {
        (1..).zip(&mut self.slots).filter_map(|(nsid, slot)| Some((nsid, slot.as_deref_mut()?)))
    }

    /// Brings the table into line with a record, given the namespaces whose stores are new.
    pub(super) fn follow(&mut self, record: &Record, fresh: Vec<(u32, Namespace)>) {
        fresh.into_iter().for_each(|(nsid, namespace)| self.insert(nsid, namespace));
        for (nsid, slot) in (1..=MAX_NAMESPACES).zip(&mut self.slots) {
            match (slot.as_mut(), record.namespaces.get(&nsid)) {
                (Some(namespace), Some(wanted)) => namespace.follow(*wanted),
                _ => *slot = None,
            }
        }
    }

    #[inline]
    pub fn is_selected(&self, csi: Csi) -> bool {
        self.all_sets || csi == Csi::Nvm
    }

    #[inline]
    fn is_active(&self, namespace: &Namespace) -> bool {
        namespace.is_attached_to(self.viewer) && self.is_selected(namespace.csi())
    }

    #[inline]
    pub fn get(&self, nsid: u32) -> Option<&Namespace> {
        self.slots.get((nsid as usize).wrapping_sub(1))?.as_deref()
    }

    #[inline]
    pub fn get_active(&self, nsid: u32) -> Option<&Namespace> {
        self.get(nsid).filter(|namespace| self.is_active(namespace))
    }

    /// The namespace of a valid NSID, or None if the NSID is unallocated.
    #[inline]
    pub fn valid(&mut self, nsid: u32) -> Result<Option<&mut Namespace>> {
        let slot = self.slots.get_mut((nsid as usize).wrapping_sub(1));
        Ok(slot.ok_or(Failure::new(Status::InvalidNamespace, "no such NSID"))?.as_deref_mut())
    }

    /// The namespace of an allocated NSID, or the status that Base §4.1.1 gives for any other.
    #[inline]
    pub fn existing(&mut self, nsid: u32) -> Result<&mut Namespace> {
        if nsid == ALL_NAMESPACES {
            return Err(Failure::invalid_field("the command cannot address all namespaces"));
        }
        self.valid(nsid)?.ok_or(Failure::invalid_field("the NSID is unallocated"))
    }

    /// Likewise, of an active one.
    #[inline]
    pub fn active(&mut self, nsid: u32) -> Result<&mut Namespace> {
        let active = self.get_active(nsid).is_some();
        let namespace = self.existing(nsid)?;
        require(active, Status::InvalidField, "the namespace is detached, or CC.CSS excludes it")?;
        Ok(namespace)
    }

    /// Likewise, of one that is not write protected.
    #[inline]
    pub fn writable(&mut self, nsid: u32) -> Result<&mut Namespace> {
        let namespace = self.active(nsid)?;
        namespace.require_writable().map(|()| namespace)
    }

    pub fn allocated(&self) -> impl Iterator<Item = (u32, &Namespace)> {
        (1..=MAX_NAMESPACES).filter_map(|nsid| Some((nsid, self.get(nsid)?)))
    }

    pub fn allocated_mut(&mut self) -> impl Iterator<Item = (u32, &mut Namespace)> {
        self.all_mut().take_while(|(nsid, _)| *nsid <= MAX_NAMESPACES)
    }

    pub fn set_missing(&mut self, nsids: &BTreeSet<u32>) {
        self.allocated_mut()
            .for_each(|(nsid, namespace)| namespace.missing = nsids.contains(&nsid));
    }

    pub fn attached(&self) -> impl Iterator<Item = (u32, &Namespace)> {
        self.allocated().filter(|(_, namespace)| self.is_active(namespace))
    }

    pub fn attached_mut(&mut self) -> impl Iterator<Item = (u32, &mut Namespace)> {
        let viewer = self.viewer;
        self.allocated_mut().filter(move |(_, namespace)| namespace.is_attached_to(viewer))
    }

    pub fn active_mut(&mut self) -> impl Iterator<Item = (u32, &mut Namespace)> {
        let all_sets = self.all_sets;
        self.attached_mut().filter(move |(_, namespace)| all_sets || namespace.csi() == Csi::Nvm)
    }

    /// Those of the active namespaces that have logical blocks.
    pub fn attached_blocks(&self) -> impl Iterator<Item = (u32, &BlockNamespace)> {
        self.attached().filter_map(|(nsid, namespace)| Some((nsid, namespace.blocks().ok()?)))
    }

    /// Every namespace that has logical blocks, active or not.
    pub fn all_blocks(&mut self) -> impl Iterator<Item = &mut BlockNamespace> {
        self.slots.iter_mut().flatten().filter_map(|namespace| namespace.blocks_mut().ok())
    }

    /// One active NSID or, for the broadcast value, all of them.
    pub fn addressed(&mut self, nsid: u32) -> Result<Vec<u32>> {
        if nsid == ALL_NAMESPACES {
            return Ok(self.attached().map(|(nsid, _)| nsid).collect());
        }
        self.active(nsid).map(|_| vec![nsid])
    }

    /// Fails if any of these namespaces is write protected.
    pub fn require_writable(&self, nsids: &[u32]) -> Result<()> {
        nsids.iter().filter_map(|nsid| self.get(*nsid)).try_for_each(Namespace::require_writable)
    }

    pub fn restore_saved_features(&mut self, config: &ControllerConfig) {
        for namespace in self.all_blocks() {
            let saved = if config.save_features { namespace.shape.saved_error_recovery } else { 0 };
            let saved = ErrorRecovery::from(saved);
            namespace.error_recovery = saved.with_dulbe(saved.dulbe() && config.deallocated_error);
        }
    }
}
