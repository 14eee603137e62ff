//! The write points: which of them a host writes at, and where collection moves each one's pages.

use nvmelab_config::Handles;
use serde::{Deserialize, Serialize};

/// The host's points are numbered from 0, and collection's follow.
#[derive(Clone, Copy)]
pub enum Points {
    /// Point 0 takes plain writes, and each stream resource has one of its own.
    Streams(u16),
    /// One for each handle in each reclaim group.
    Fdp(Handles),
}

/// Where the pages of a host's point go.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Destination {
    Fdp {
        group: u16,
        handle: u16,
    },
    /// Writes with no stream have resource 0.
    Stream {
        stream_resource: u16,
    },
}

impl Points {
    pub fn of_host(self) -> u32 {
        match self {
            Self::Streams(streams) => u32::from(streams) + 1,
            Self::Fdp(fdp) => fdp.identifiers(),
        }
    }

    /// None if the point is collection's.
    pub fn destination(self, point: u32) -> Option<Destination> {
        let point = u16::try_from(point).ok().filter(|_| point < self.of_host())?;
        Some(match self {
            Self::Streams(_) => Destination::Stream { stream_resource: point },
            Self::Fdp(fdp) => {
                Destination::Fdp { group: point / fdp.handles, handle: point % fdp.handles }
            }
        })
    }

    /// The host's point whose pages alone a unit of this point holds, if there is one.
    pub fn origin(self, point: u32) -> Option<u32> {
        let Some(twin) = point.checked_sub(self.of_host()) else { return Some(point) };
        self.is_persistent(twin).then_some(twin)
    }

    pub fn is_persistent(self, point: u32) -> bool {
        matches!((self, self.destination(point)),
            (Self::Fdp(fdp), Some(Destination::Fdp { handle, .. })) if fdp.is_persistent(handle))
    }

    /// Each of the host's points has a twin. A persistently isolated handle is collected to its
    /// own twin, and the others of a reclaim group to that of the group's first.
    pub fn routes(self) -> Vec<u32> {
        let twin = |point: u32| match self {
            _ if self.is_persistent(point) => point,
            Self::Fdp(fdp) => point - point % u32::from(fdp.handles),
            Self::Streams(_) => 0,
        };
        let once = (0..self.of_host()).map(|point| self.of_host() + twin(point));
        once.clone().chain(once).collect()
    }
}
