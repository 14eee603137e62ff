//! LBA formats (NVM §4.1.5.1, §4.1.5.3, §5.3.1).

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Size;
use crate::check::{Checked, check, check_range};
use crate::size::check_power_of_two;

/// An entry in the list of formats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LbaFormat {
    /// The size of a block's data: a power of two from 512 B to 64 KiB.
    pub block_size: Size,
    /// The bytes of metadata with each block: 0, or 8 to 64.
    pub metadata: Size,
    /// The bits of the guard: 16, 32 or 64. The wider two need 4 KiB blocks and 16 bytes of
    /// metadata.
    pub guard: u8,
    /// The bits of the storage tag: 0 to 32 with a 16-bit guard, 16 to 64 with a 32-bit one, and 0
    /// to 48 with a 64-bit one.
    pub storage_tag: u8,
}

impl Default for LbaFormat {
    fn default() -> Self {
        Self::plain(512)
    }
}

impl LbaFormat {
    pub const fn plain(block_size: u64) -> Self {
        Self { block_size: Size(block_size), metadata: Size(0), guard: 16, storage_tag: 0 }
    }

    /// Whether only a host that has set LBAFEE may use it.
    pub fn is_extension(self) -> bool {
        self.guard != 16 || self.storage_tag != 0
    }

    pub(crate) fn validate(self, table: &str, max_transfer: Size) -> Checked {
        let key = |name| format!("{table}.{name}");
        let Self { block_size, metadata, guard, storage_tag } = self;
        check_power_of_two(&key("block_size"), block_size, Size(512)..=Size(65536))?;
        check(metadata.0 == 0 || (8..=64).contains(&metadata.0), &key("metadata"), || {
            format!("{metadata} is out of range; use 0, or 8 to 64 bytes")
        })?;
        check(
            block_size.0 + metadata.0 <= max_transfer.0,
            &key("block_size"),
            || "no command could move one block; raise controller.max_transfer",
        )?;
        check([16, 32, 64].contains(&guard), &key("guard"), || "use 16, 32 or 64 bits")?;
        check(guard == 16 || (metadata.0 >= 16 && block_size.0 >= 4096), &key("guard"), || {
            format!(
                "a {guard}-bit guard needs block_size of 4 KiB or more, and metadata of 16 or more"
            )
        })?;
        check(
            storage_tag == 0 || metadata.0 > 0,
            &key("storage_tag"),
            || "it needs metadata of 8 or more",
        )?;
        let allowed = match guard {
            16 => 0..=32,
            32 => 16..=64,
            _ => 0..=48,
        };
        check_range(&key("storage_tag"), storage_tag, allowed)
    }
}

/// An LBA format, with the choices that a namespace makes on top of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Format {
    pub lba: LbaFormat,
    /// Whether each block's metadata follows it in the data buffer.
    pub extended: bool,
    /// The PI type, or 0 for none.
    pub protection: u8,
    pub pi_first: bool,
}

impl Format {
    pub(crate) fn validate(self, table: &str, max_transfer: Size) -> Checked {
        self.lba.validate(table, max_transfer)?;
        let (key, has_metadata) = (|name| format!("{table}.{name}"), self.lba.metadata.0 > 0);
        check_range(&key("protection"), self.protection, 0..=3)?;
        check(
            self.protection == 0 || has_metadata,
            &key("protection"),
            || "it needs metadata of 8 or more",
        )?;
        check(
            !self.extended || has_metadata,
            &key("extended"),
            || "it needs metadata of 8 or more",
        )?;
        check(
            !self.pi_first || self.protection > 0,
            &key("pi_first"),
            || "it needs protection of 1, 2 or 3",
        )
    }
}
