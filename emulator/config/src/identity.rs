//! Identifiers, and what a namespace says of its best sizes.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Size;
use crate::check::{Checked, check, check_range};
use crate::units::as_text;

/// Bytes as hexadecimal digits in quotes, which spaces, colons or hyphens may group.
#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct Hex(pub Vec<u8>);

as_text!(Hex);

impl FromStr for Hex {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim_start_matches("0x").chars().filter(|it| !" :-\r\n\t".contains(*it));
        let digits: Option<Vec<_>> = digits.map(|digit| digit.to_digit(16)).collect();
        match digits.as_deref().map(<[_]>::as_chunks) {
            Some((pairs, [])) => Ok(Self(
                pairs.iter().map(|[high, low]| (high << 4 | low).to_le_bytes()[0]).collect(),
            )),
            _ => Err("give two hexadecimal digits for each byte, in quotes".into()),
        }
    }
}

impl fmt::Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl Hex {
    /// The field that it fills, which is all zeroes if it is not given.
    pub fn field<const N: usize>(given: Option<&Self>) -> [u8; N] {
        std::array::from_fn(|at| given.and_then(|hex| hex.0.get(at).copied()).unwrap_or(0))
    }

    pub(crate) fn check_identifier(given: Option<&Self>, key: &str, length: usize) -> Checked {
        let Some(Self(bytes)) = given else { return Ok(()) };
        check(bytes.len() == length, key, || {
            format!("give {} hexadecimal digits, in quotes", 2 * length)
        })?;
        check(bytes.iter().any(|byte| *byte != 0), key, || "zeroes mean none; remove it")
    }
}

/// A `[namespace.N.identity]` table. An image does not remember it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NamespaceIdentity {
    /// The EUI-64: 8 bytes. If any identifier is given, the namespace has only those given.
    pub eui64: Option<Hex>,
    /// The NGUID: 16 bytes.
    pub nguid: Option<Hex>,
    /// The UUID: 16 bytes. With no identifier given, the namespace has one that follows from
    /// `controller.serial`.
    pub uuid: Option<Hex>,
    /// NPWG: whole blocks, up to `controller.max_transfer`. By default it is not reported. The five
    /// keys that follow need it.
    pub write_granularity: Option<Size>,
    /// NPWA: whole blocks. The default is `write_granularity`.
    pub write_alignment: Option<Size>,
    /// NPDG: whole blocks. The default is `write_granularity`.
    pub deallocate_granularity: Option<Size>,
    /// NPDA: whole blocks. The default is `deallocate_granularity`.
    pub deallocate_alignment: Option<Size>,
    /// When true, those two are also reported in the large fields, NPDGL and NPDAL.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub large_deallocate: bool,
    /// NOWS: whole blocks. The default is `write_granularity`.
    pub optimal_write: Option<Size>,
    /// NOIOB: whole blocks. By default it is not reported.
    pub optimal_boundary: Option<Size>,
}

impl NamespaceIdentity {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Each identifier with its key and its length.
    pub(crate) fn identifiers(&self) -> [(&'static str, Option<&Hex>, usize); 3] {
        let Self { eui64, nguid, uuid, .. } = self;
        [("eui64", eui64.as_ref(), 8), ("nguid", nguid.as_ref(), 16), ("uuid", uuid.as_ref(), 16)]
    }

    /// Whether the namespace goes without the UUID that the drive would make for it.
    pub fn has_identifier(&self) -> bool {
        self.identifiers().iter().any(|(_, given, _)| given.is_some())
    }

    /// NPWG, NPWA, NPDG, NPDA and NOWS, which are reported all together or not at all.
    pub fn preferred_sizes(&self) -> Option<[Size; 5]> {
        let write = self.write_granularity?;
        let deallocate = self.deallocate_granularity.unwrap_or(write);
        Some([
            write,
            self.write_alignment.unwrap_or(write),
            deallocate,
            self.deallocate_alignment.unwrap_or(deallocate),
            self.optimal_write.unwrap_or(write),
        ])
    }

    pub(crate) fn validate(&self, table: &str, block: Size, max_transfer: Size) -> Checked {
        for (name, given, length) in self.identifiers() {
            Hex::check_identifier(given, &format!("{table}.{name}"), length)?;
        }
        check(
            !self.large_deallocate || self.write_granularity.is_some(),
            &format!("{table}.large_deallocate"),
            || "it is reported only with write_granularity; set that too",
        )?;
        // Each field counts blocks in 16 bits, and only the boundary counts from one.
        let most = Size(block.0 << 16);
        for (name, given, most) in [
            ("write_granularity", self.write_granularity, most.min(max_transfer)),
            ("write_alignment", self.write_alignment, most),
            ("deallocate_granularity", self.deallocate_granularity, most),
            ("deallocate_alignment", self.deallocate_alignment, most),
            ("optimal_write", self.optimal_write, most.min(max_transfer)),
            ("optimal_boundary", self.optimal_boundary, Size(most.0 - block.0)),
        ] {
            let (key, Some(size)) = (format!("{table}.{name}"), given) else { continue };
            check_range(&key, size, block..=most)?;
            size.check_multiple(&key, block, "blocks")?;
            check(
                self.write_granularity.is_some() || name == "optimal_boundary",
                &key,
                || "it is reported only with write_granularity; set that too",
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_may_be_grouped_as_tools_print_them() {
        for text in ["0025385a", "0x0025385A", "00:25:38:5a", "0025-385a", "00 25 38 5a"] {
            assert_eq!(text.parse(), Ok(Hex(vec![0, 0x25, 0x38, 0x5a])));
        }
        assert!(["002", "00zz", "é"].iter().all(|text| text.parse::<Hex>().is_err()));
    }
}
