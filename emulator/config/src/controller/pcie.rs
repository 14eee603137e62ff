//! The `[controller.pcie]` table.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ControllerConfig;
use crate::check::{Checked, check};
use crate::size::check_power_of_two;
use crate::{Revision, Size};

const MOST_MSI_VECTORS: u16 = 32;
/// A BAR has at least a page. Each has 32 bits, so a guest has to find room for all below 4 GiB.
const BAR_SIZES: std::ops::RangeInclusive<Size> = Size(4096)..=Size(256 << 20);

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PcieConfig {
    /// MSI-X, with a vector for each queue pair. Without it, the drive needs MSI or the pin.
    pub msix: bool,
    /// MSI with 1, 2, 4, 8, 16 or 32 messages, 64-bit addresses and a mask for each; or 0 for no
    /// MSI.
    pub msi_vectors: u16,
    /// The interrupt pin, INTA.
    pub pin: bool,
    /// Offers weighted round robin with urgent priority class (CAP.AMS).
    pub weighted_round_robin: bool,
    /// A Controller Memory Buffer: a power of two from 4 KiB to 256 MiB, or 0 for none.
    pub cmb_size: Size,
    /// A Persistent Memory Region, of the same sizes. It needs NVMe 1.4 or later.
    pub pmr_size: Size,
}

impl Default for PcieConfig {
    fn default() -> Self {
        let (msi_vectors, pin, weighted_round_robin, cmb_size, pmr_size) = Default::default();
        Self { msix: true, msi_vectors, pin, weighted_round_robin, cmb_size, pmr_size }
    }
}

impl PcieConfig {
    pub(crate) fn validate(&self, controller: &ControllerConfig) -> Checked {
        let vectors = self.msi_vectors;
        check(
            vectors == 0 || vectors.is_power_of_two() && vectors <= MOST_MSI_VECTORS,
            "controller.pcie.msi_vectors",
            || format!("{vectors} cannot work; use 1, 2, 4, 8, 16 or 32, or 0 for no MSI"),
        )?;
        check(
            self.msix || self.has_interrupt_mask(),
            "controller.pcie.msix",
            || "the drive could not interrupt; set controller.pcie.msi_vectors or controller.pcie.pin",
        )?;
        for (key, size) in [
            ("controller.pcie.cmb_size", self.cmb_size),
            ("controller.pcie.pmr_size", self.pmr_size),
        ] {
            if !size.is_zero() {
                check_power_of_two(key, size, BAR_SIZES)?;
            }
        }
        check(
            self.pmr_size.is_zero() || controller.has_memory_controls(),
            "controller.pcie.pmr_size",
            || "the Persistent Memory Region came with NVMe 1.4; raise controller.version",
        )
    }

    /// Whether INTMS and INTMC have anything to mask.
    pub fn has_interrupt_mask(&self) -> bool {
        self.pin || self.msi_vectors > 0
    }
}

impl ControllerConfig {
    /// The MSI-X table has an entry for each I/O queue pair, and one for the admin pair.
    pub fn msix_vectors(&self) -> u16 {
        if self.pcie.msix { self.io_queues + 1 } else { 0 }
    }

    /// Whether the revision has CAP.CMBS, CMBMSC and the Persistent Memory Region.
    pub fn has_memory_controls(&self) -> bool {
        self.version >= Revision::V1_4
    }
}
