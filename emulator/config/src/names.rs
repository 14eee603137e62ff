//! Names, statuses, block ranges and bit patterns, as a fault rule gives them.

use std::fmt::{self, Debug, Display};
use std::ops::Range;
use std::str::FromStr;

use nvmelab_spec::Status;
use schemars::JsonSchema;

use crate::units::as_text;

as_text!(StatusName, Outcome, Span, Pattern);

/// `WriteZeroes` gives `write-zeroes`. None for a value that has no name.
fn hyphenated(value: &dyn Debug) -> Option<String> {
    let name = format!("{value:?}");
    let words = name.chars().flat_map(|letter| {
        letter.is_uppercase().then_some('-').into_iter().chain([letter.to_ascii_lowercase()])
    });
    (!name.contains('(')).then(|| words.skip(1).collect())
}

/// The one of `names` that `text` is, whatever its letter case and its gaps.
pub fn choose_name(
    text: &str,
    what: &str,
    names: impl Iterator<Item = String>,
) -> Result<String, String> {
    let bare = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    let wanted = bare(text).chars().take(64).collect::<String>();
    let likeness = |name: &String| strsim::jaro_winkler(&bare(name), &wanted);
    match names.max_by(|left, right| likeness(left).total_cmp(&likeness(right))) {
        Some(name) if bare(&name) == wanted => Ok(name),
        nearest => Err(format!(
            "{text:?} is not the name of a {what}; the nearest is {:?}, or use a number",
            nearest.unwrap_or_default()
        )),
    }
}

/// Reads a number in decimal, or in hexadecimal after `0x`.
fn number<T: TryFrom<u64>>(text: &str) -> Option<T> {
    let text = text.trim().to_lowercase().replace('_', "");
    let value = text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16));
    value.ok()?.try_into().ok()
}

/// A status by its name, as in `"lba-out-of-range"`, or by its type and code, as in `0x281`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct StatusName(pub Status);

impl StatusName {
    const CODES: Range<u16> = 0..0x800;
}

impl FromStr for StatusName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name_of = |code| hyphenated(&Status(code));
        let code = if text.starts_with(|first: char| first.is_ascii_digit()) {
            number(text).filter(|code| Self::CODES.contains(code))
        } else {
            let name = choose_name(text, "status", Self::CODES.filter_map(name_of))?;
            Self::CODES.into_iter().find(|code| name_of(*code).as_ref() == Some(&name))
        };
        code.map(|code| Self(Status(code))).ok_or_else(|| {
            format!("{text:?} is not a status; give its type and its code, from 0x000 to 0x7ff")
        })
    }
}

impl Display for StatusName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hyphenated(&self.0).unwrap_or_else(|| format!("{:#05x}", self.0.0)))
    }
}

/// A status, or `"error"` for any but success.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct Outcome(Option<StatusName>);

impl Outcome {
    pub fn is(self, status: Status) -> bool {
        self.0.map_or(status != Status::Success, |name| name.0 == status)
    }
}

impl From<StatusName> for Outcome {
    fn from(name: StatusName) -> Self {
        Self(Some(name))
    }
}

impl FromStr for Outcome {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        (!text.eq_ignore_ascii_case("error")).then(|| text.parse()).transpose().map(Self)
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map_or("error".into(), |name| name.to_string()))
    }
}

/// One block, or the first and the last: `"100-199"`.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct Span(pub Range<u64>);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let blocks = || Some(number(first)?..number::<u64>(last)?.checked_add(1)?);
        blocks().filter(|blocks| !blocks.is_empty()).map(Self).ok_or_else(|| {
            format!("{text:?} is not a range; give a block, or the first and last: \"100-199\"")
        })
    }
}

impl Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0.start, self.0.end - 1)
    }
}

/// A dword's value, or that of some of its bits: `"0x02/0xff"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct Pattern {
    value: u32,
    mask: u32,
}

impl Pattern {
    pub fn is(self, dword: u32) -> bool {
        dword & self.mask == self.value
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (value, mask) = text.split_once('/').unwrap_or((text, "0xffffffff"));
        match (number(value), number(mask)) {
            (Some(value), Some(mask)) if value & mask == value => Ok(Self { value, mask }),
            _ => Err(format!(
                "{text:?} can match nothing; give a dword, or bits and their mask: \"0x02/0xff\""
            )),
        }
    }
}

impl Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}/{:#x}", self.value, self.mask)
    }
}
