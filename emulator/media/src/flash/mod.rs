//! A model of NAND flash: where pages are, and when the dies can reach them. It holds no data.

mod timing;
mod translation;

pub use timing::{Cells, Nand, NandSettings, Operations};
pub use translation::{Collected, Collector, FlashLayout, Moves, Translation, Wear};

/// The bytes in a page of the map.
pub const PAGE: u64 = 4096;
