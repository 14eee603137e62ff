//! The stream resources, and the streams that are open on them. Each resource is a write point.

use std::collections::{BTreeMap, BTreeSet};

use nvmelab_spec::ALL_NAMESPACES;

#[derive(Clone, Copy)]
pub struct Stream {
    point: u32,
    last_used: u64,
}

#[derive(Default)]
pub struct Streams {
    /// By NSID, for the namespaces that have the directive enabled: the resources allocated.
    pub allocated: BTreeMap<u32, u16>,
    /// By NSID and identifier.
    pub open: BTreeMap<(u32, u16), Stream>,
    writes: u64,
}

impl Streams {
    pub fn is_enabled(&self, nsid: u32) -> bool {
        self.allocated.contains_key(&nsid)
    }

    pub fn allocation(&self, nsid: u32) -> u16 {
        self.allocated.get(&nsid).copied().unwrap_or(0)
    }

    /// Of `limit`, the resources that are not allocated.
    pub fn available(&self, limit: u16) -> u16 {
        limit - self.allocated.values().sum::<u16>()
    }

    /// The open streams of a namespace or, for the broadcast value, on unallocated resources.
    pub fn open_in(&self, scope: u32) -> impl Iterator<Item = (&(u32, u16), &Stream)> {
        self.open.iter().filter(move |((nsid, _), _)| match scope {
            ALL_NAMESPACES => self.allocation(*nsid) == 0,
            _ => *nsid == scope,
        })
    }

    pub fn count(&self, scope: u32) -> u16 {
        self.open_in(scope).count().try_into().unwrap_or(u16::MAX)
    }

    /// Releases the streams that were used longest ago, until so many are left.
    pub fn trim(&mut self, scope: u32, most: u16) {
        let mut streams: Vec<_> =
            self.open_in(scope).map(|(key, stream)| (stream.last_used, *key)).collect();
        streams.sort_unstable();
        for (_, key) in streams.iter().rev().skip(most.into()) {
            self.open.remove(key);
        }
    }

    pub fn release_identifiers(&mut self, nsid: u32) {
        self.trim(nsid, 0);
    }

    pub fn release_resources(&mut self, nsid: u32) {
        self.release_identifiers(nsid);
        self.allocated.entry(nsid).and_modify(|allocation| *allocation = 0);
    }

    pub fn disable(&mut self, nsid: u32) {
        self.release_identifiers(nsid);
        self.allocated.remove(&nsid);
    }

    /// The write point of a stream that is open, which now counts as the last to be used.
    pub fn touch(&mut self, nsid: u32, id: u16) -> Option<u32> {
        self.writes += 1;
        let stream = self.open.get_mut(&(nsid, id))?;
        stream.last_used = self.writes;
        Some(stream.point)
    }

    /// Opens a stream on one of `limit` resources, and returns its point unless none can be had.
    pub fn open(&mut self, nsid: u32, id: u16, limit: u16) -> Option<u32> {
        let (scope, most) = match self.allocation(nsid) {
            0 => (ALL_NAMESPACES, self.available(limit)),
            allocation => (nsid, allocation),
        };
        self.trim(scope, most.checked_sub(1)?);
        let taken: BTreeSet<_> = self.open.values().map(|stream| stream.point).collect();
        let point = (1..=limit.into()).find(|point| !taken.contains(point))?;
        self.open.insert((nsid, id), Stream { point, last_used: self.writes });
        Some(point)
    }
}
