//! Writing blocks without their data, for a drive that does not keep it.

use std::ops::Range;

use super::{BlockStore, Mark};
use crate::DiskFault;

impl BlockStore {
    /// Makes blocks written and readable, and leaves their contents alone, so that each takes one bit.
    #[inline]
    pub fn mark_written(&mut self, blocks: Range<u64>) -> Result<(), DiskFault> {
        self.preserve(&blocks)?;
        if self.find(blocks.clone(), Mark::Written, false).is_some() {
            self.reserve_pages(0)?;
        }
        self.mark(&blocks, true, false).map(drop)
    }
}
