//! Where a drive's contents live. This crate knows nothing of NVMe.
//!
//! A [`BlockStore`] is one flat mapping, so finding a block is a multiplication, or under a write cache
//! one look at a table. It is sparse, so it costs only the pages that were written. A [`PairStore`] is
//! the same for keys and values.
//! Each lies over a [`Region`], which maps either anonymous memory or the files of an [`Image`]. A
//! full disk under such a file is an error from the store, not a signal. Syncs run on the
//! image's [`Syncer`], and whoever needs one to have ended waits for its [`Ticket`].
//!
//! A module uses only those in its own row or below it.
//!
//! | Modules | Job |
//! |---|---|
//! | `store`, `pairs`, `flash` | Blocks, keys with their values, and the model of the flash |
//! | `image`, `journal`, `counters` | The files that keep a drive across restarts |
//! | `holes`, `space`, `bitmap` | Which parts of a region are in use |
//! | `region`, `mapped_file` | Mappings |
//! | `syncer`, `bus_error`, `headroom` | The host's disk and memory |
//! | `prefetch`, `uncached` | The processor's caches |

mod bitmap;
mod bus_error;
mod counters;
pub mod flash;
mod headroom;
mod holes;
mod image;
mod journal;
mod mapped_file;
mod pairs;
mod prefetch;
mod region;
mod space;
mod store;
mod syncer;
mod uncached;

pub use bus_error::{Watch, take_truncation};
pub use counters::Counters;
pub use headroom::{reserve_memory, reserve_pages};
pub use holes::ZEROES;
pub use image::{Image, ImageError};
pub use mapped_file::MappedFile;
pub use pairs::{CHUNK, DamagedPair, Key, PairGeometry, PairStore, Value};
pub use prefetch::{Hint, prefetch};
pub use region::Region;
pub use store::{
    BlockStore, Blocks, Fill, Geometry, Mark, SharedBlocks, SnapshotPlace, SnapshotQueue,
};
pub use syncer::{SyncEvent, Syncer, Ticket};
pub use uncached::{copy_to_store, finish_copies, start_copy_to_store};

/// The host would not give or take a page: its disk is full or failing, a file was cut short, or it
/// has no memory to spare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskFault;

impl From<DiskFault> for std::io::Error {
    fn from(_: DiskFault) -> Self {
        Self::other("the disk is full or failing")
    }
}

/// Converts an offset; lossless, because only 64-bit hosts are supported.
#[expect(clippy::cast_possible_truncation)]
const fn index(offset: u64) -> usize {
    offset as usize
}
