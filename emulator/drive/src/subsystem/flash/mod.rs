//! The drive's namespaces on the flash model, which follows what commands have done.
//!
//! Each endurance group has flash of its own, on which its namespaces of blocks and of pairs share
//! one map. Zones are erase units of their own, so they need no map and no collection, and their
//! share of the spare space goes unused.

mod collection;
pub mod events;
mod idle;
pub mod points;
pub mod record;
pub mod recovery;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use nvmelab_config::{Config, FdpConfig, FlashConfig, Handles, WhenFull};
use nvmelab_media::flash::{Cells, FlashLayout, PAGE, Translation};
use nvmelab_media::{DiskFault, Region};
use serde::{Deserialize, Serialize};

use self::events::Events;
use self::points::Points;
use self::record::FlashRecord;
use super::health::{Counter, Health};
use super::record::NamespaceRecord;
use super::shape::Shape;
use super::timing::media::Media;

/// A namespace's stretch of the map.
#[derive(Clone, PartialEq)]
struct Extent {
    nsid: u32,
    store: u64,
    pages: Range<u32>,
    block_size: u64,
    metadata_size: u64,
}

impl Extent {
    fn with_metadata(&self, bytes: u64) -> u64 {
        match self.metadata_size {
            0 => bytes,
            size => bytes + bytes * size / self.block_size,
        }
    }

    /// The pages that some of its bytes touch.
    fn pages_of(&self, bytes: &Range<u64>) -> Range<u32> {
        let page = |nth: u64| {
            let nth = u32::try_from(nth).unwrap_or(u32::MAX);
            self.pages.start.saturating_add(nth).min(self.pages.end)
        };
        page(bytes.start / PAGE)..page(bytes.end.div_ceil(PAGE))
    }
}

/// What one of the host's write points has done since the emulator started.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct PointUsage {
    pub host_bytes: u64,
    /// Collection has moved these out of units that hold only its pages.
    pub moved_bytes: u64,
    pub units_closed: u64,
    /// The NSID and the byte at which the last write ended.
    #[serde(skip)]
    end: (u32, u64),
}

/// What a write has caused, that a host may want to hear of.
#[derive(Clone, Copy)]
pub enum Incident {
    Filled {
        point: u32,
    },
    /// Collection has moved blocks out of a unit that the host wrote. One of them is named.
    Moved {
        point: u32,
        nsid: u32,
        lba: u64,
        blocks: u64,
    },
}

pub struct Flash {
    /// The endurance group that it belongs to.
    pub group: u16,
    pub config: FlashConfig,
    pub layout: FlashLayout,
    pub configurations: Vec<Handles>,
    pub points: Points,
    pub translation: Translation,
    pub usage: Vec<PointUsage>,
    /// What the command in hand has caused.
    pub incidents: Vec<Incident>,
    pub events: Events,
    capacity: u64,
    /// The namespaces' extents, in the map's order.
    extents: Vec<Extent>,
}

fn points_of(config: &FlashConfig, configurations: &[Handles], record: &FlashRecord) -> Points {
    let fdp = record.configuration().and_then(|index| configurations.get(index));
    fdp.map_or(Points::Streams(config.streams), |fdp| Points::Fdp(*fdp))
}

impl Flash {
    /// Takes up the state in a region, without changing it.
    pub fn new(
        config: &Config,
        group: u16,
        (settings, layout): (FlashConfig, FlashLayout),
        record: &FlashRecord,
        region: Region,
    ) -> io::Result<Self> {
        let configurations = config.fdp.as_ref().map(FdpConfig::configurations).unwrap_or_default();
        let points = points_of(&settings, &configurations, record);
        Ok(Self {
            group,
            config: settings,
            layout,
            configurations,
            points,
            translation: Translation::over(layout, settings.collector, points.routes(), region)?,
            usage: vec![PointUsage::default(); points.of_host() as usize],
            incidents: Vec::new(),
            events: Events::default(),
            capacity: config.group_capacity(group).0,
            extents: Vec::new(),
        })
    }

    pub fn fdp(&self) -> Option<Handles> {
        if let Points::Fdp(fdp) = self.points { Some(fdp) } else { None }
    }

    /// Takes the group's namespaces as they now are, and frees the pages of those that were erased.
    pub fn follow(&mut self, record: &FlashRecord, namespaces: &BTreeMap<u32, NamespaceRecord>) {
        let extent = |(nsid, pages): (u32, Range<u64>)| {
            let (block_size, metadata_size) = match namespaces[&nsid].shape {
                Shape::Blocks(shape) => {
                    (shape.format.lba.block_size.0, shape.format.lba.metadata.0)
                }
                _ => (PAGE, 0),
            };
            let pages = pages.start.try_into().ok()?..pages.end.try_into().ok()?;
            Some(Extent { nsid, store: namespaces[&nsid].store, pages, block_size, metadata_size })
        };
        let extents = record.extents(namespaces).into_iter().filter_map(extent).collect();
        for old in std::mem::replace(&mut self.extents, extents) {
            if !self.extents.contains(&old) {
                self.translation.trim(old.pages);
            }
        }
        let zoned = namespaces.values().filter(|namespace| namespace.mapped_bytes() == 0);
        let unzoned = self.capacity - zoned.map(|namespace| namespace.size.0).sum::<u64>();
        let mapped = self.extents.iter().map(|extent| extent.pages.len() as u64 * PAGE).sum();
        let pool = self.config.pool(unzoned.max(mapped));
        self.translation.set_pool(pool.try_into().unwrap_or(u32::MAX));
    }

    /// Starts again with the write points that the record now calls for.
    pub fn reconfigure(&mut self, record: &FlashRecord) {
        self.points = points_of(&self.config, &self.configurations, record);
        self.events = Events::default();
        self.translation.set_routes(self.points.routes());
        // Nothing is valid, and erasing the old points' units is no part of the new statistics.
        while let Ok(Some(_)) = self.translation.collect(|_| ()) {}
        self.usage = vec![PointUsage::default(); self.points.of_host() as usize];
    }

    /// Frees what a killed emulator left mapped: pages of no namespace, or of an `empty` one.
    pub fn tidy(&mut self, health: &mut Health, empty: impl Fn(u32) -> bool) {
        let mut from = 0;
        for extent in self.extents.iter().filter(|extent| !empty(extent.nsid)) {
            self.translation.trim(from..extent.pages.start);
            from = extent.pages.end;
        }
        self.translation.trim(from..self.layout.logical_pages);
        // A failing disk is reported to the next write.
        let _ = self.collect(health, &mut Media::untimed());
    }

    fn extent(&self, nsid: u32) -> Option<&Extent> {
        self.extents.iter().find(|extent| extent.nsid == nsid)
    }

    pub fn maps(&self, nsid: u32) -> bool {
        self.extent(nsid).is_some()
    }

    #[inline]
    pub fn prefetch(&self, nsid: u32, lba: u64) {
        if let Some(extent) = self.extent(nsid) {
            let byte = lba.wrapping_mul(extent.block_size);
            self.translation.prefetch(extent.pages_of(&(byte..byte)).start);
        }
    }

    #[inline]
    fn locate(&self, page: u32) -> Option<(u64, Cells)> {
        let place = self.translation.locate(page)?;
        let cells = if self.translation.is_in_cache(place) { Cells::Slc } else { Cells::Native };
        Some((place.into(), cells))
    }

    /// The places of some bytes, where they are mapped.
    pub fn places(&self, nsid: u32, bytes: &Range<u64>) -> impl Iterator<Item = (u64, Cells)> {
        let pages = self.extent(nsid).map_or(0..0, |extent| extent.pages_of(bytes));
        pages.filter_map(|page| self.locate(page))
    }

    /// Frees the pages that lie wholly in some bytes, or from there to the namespace's end.
    pub fn deallocate(&mut self, nsid: u32, bytes: &Range<u64>, size: u64) {
        let end = if bytes.end >= size { bytes.end } else { bytes.end / PAGE * PAGE };
        if let Some(extent) = self.extent(nsid) {
            self.translation.trim(extent.pages_of(&(bytes.start.next_multiple_of(PAGE)..end)));
        }
    }

    /// Programs every page that some bytes touch. A write that continues the last one at its point
    /// shares that one's page, as it would in a write buffer.
    pub fn write(
        &mut self,
        (nsid, bytes): (u32, &Range<u64>),
        point: u32,
        health: &mut Health,
        media: &mut Media<'_>,
    ) -> Result<(), DiskFault> {
        let Some(extent) = self.extent(nsid) else { return Ok(()) };
        let (mut pages, per_page) = (extent.pages_of(bytes), extent.with_metadata(PAGE));
        let host_bytes = extent.with_metadata(bytes.end - bytes.start);
        let usage = &mut self.usage[point as usize];
        let continues = std::mem::replace(&mut usage.end, (nsid, bytes.end)) == (nsid, bytes.start);
        usage.host_bytes += host_bytes;
        if continues
            && !bytes.start.is_multiple_of(PAGE)
            && let Some((place, cells)) = self.locate(pages.start)
        {
            pages.start += 1;
            media.rewrite(place, cells, pages.is_empty());
        }
        health.add_in(self.group, Counter::HostBytes, host_bytes);
        health.add_in(self.group, Counter::MediaBytes, pages.len() as u64 * per_page);
        while !pages.is_empty() {
            let (places, cells) = match self.write_to_cache(point, &pages, health, media)? {
                Some(places) => (places, Cells::Slc),
                None => (self.write_at(point, &pages)?, Cells::Native),
            };
            pages.start += places.end - places.start;
            media.write(places.start.into()..places.end.into(), cells, pages.is_empty());
            if self.translation.needs_collection() {
                self.collect(health, media)?;
            }
        }
        self.translation.settle()
    }

    /// Writes the first few of some pages, and returns their places.
    #[inline]
    fn write_at(&mut self, point: u32, pages: &Range<u32>) -> Result<Range<u32>, DiskFault> {
        let places = self.translation.write(point, pages.clone())?;
        if self.translation.room(point) == self.layout.unit_pages {
            self.usage[point as usize].units_closed += 1;
            self.incidents.push(Incident::Filled { point });
        }
        Ok(places)
    }

    /// As [`Self::write_at`], or None if they do not go to the SLC cache. Those of a stream never do.
    #[inline]
    fn write_to_cache(
        &mut self,
        point: u32,
        pages: &Range<u32>,
        health: &mut Health,
        media: &mut Media<'_>,
    ) -> Result<Option<Range<u32>>, DiskFault> {
        if self.layout.cache_units == 0 || point != 0 {
            return Ok(None);
        }
        let places = self.translation.write_to_cache(pages.clone())?;
        if places.is_some() || self.config.slc_full == Some(WhenFull::Bypass) {
            return Ok(places);
        }
        self.fold(health, media)?;
        self.translation.write_to_cache(pages.clone())
    }

    /// Gives a place to each page of some bytes that has none, for data that a power cut or a
    /// restart has brought back. The host has not written it again, so it is not counted.
    pub fn map_again(
        &mut self,
        nsid: u32,
        bytes: &Range<u64>,
        health: &mut Health,
    ) -> Result<(), DiskFault> {
        for page in self.extent(nsid).map_or(0..0, |extent| extent.pages_of(bytes)) {
            if self.translation.locate(page).is_none() {
                self.translation.write(0, page..page + 1)?;
                self.collect(health, &mut Media::untimed())?;
            }
        }
        Ok(())
    }

    /// Gives a point an empty unit, and returns whether it left one unfinished.
    pub fn close(
        &mut self,
        point: u32,
        health: &mut Health,
        media: &mut Media<'_>,
    ) -> Result<bool, DiskFault> {
        let (closed, usage) = (self.translation.close(point), &mut self.usage[point as usize]);
        (usage.end, usage.units_closed) = ((0, 0), usage.units_closed + u64::from(closed));
        self.collect(health, media).map(|()| closed)
    }
}
