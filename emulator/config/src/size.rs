//! Byte counts as people write them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::check::{Checked, check};

/// A number of bytes, or text with a binary unit: `4096`, `"4k"`, `"1.5 GiB"`. `"1GB"` is refused,
/// since it could be in powers of 1000 or of 1024.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(with = "String")]
pub struct Size(pub u64);

const PREFIXES: [&str; 6] = ["", "K", "M", "G", "T", "P"];
const EXAMPLE: &str = "write bytes or a binary unit, such as 4096, \"64 KiB\" or \"1G\"";

impl Size {
    pub const fn is_zero(&self) -> bool {
        self.0 == 0
    }

    /// Lossless, because only 64-bit hosts are supported.
    #[expect(clippy::cast_possible_truncation)]
    pub const fn bytes(self) -> usize {
        self.0 as usize
    }
}

pub fn check_power_of_two(key: &str, value: Size, range: RangeInclusive<Size>) -> Checked {
    check(range.contains(&value) && value.0.is_power_of_two(), key, || {
        format!("{value} cannot work; use a power of two from {} to {}", range.start(), range.end())
    })
}

impl Size {
    /// `units` is what things of the size `unit` are called.
    pub(crate) fn check_multiple(self, key: &str, unit: Self, units: &str) -> Checked {
        check(self.0.is_multiple_of(unit.0), key, || {
            let fitting = Self(self.0.next_multiple_of(unit.0));
            format!("{self} is not a whole number of {unit} {units}; use \"{fitting}\"")
        })
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let not_a_size = || format!("{text:?} is not a size; {EXAMPLE}");
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let (number, unit) = (number.trim().replace('_', ""), unit.trim().to_uppercase());
        let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
        let digits: u64 = format!("{whole}{fraction}").parse().map_err(|_| not_a_size())?;
        let divisor = u32::try_from(fraction.len()).ok().and_then(|n| 10u128.checked_pow(n));
        let divisor = divisor.ok_or_else(not_a_size)?;

        let prefix = unit.strip_suffix("IB").or(unit.strip_suffix(['I', 'B'])).unwrap_or(&unit);
        let power = PREFIXES.iter().position(|known| *known == prefix).ok_or_else(not_a_size)?;
        if power > 0 && unit == format!("{prefix}B") {
            return Err(format!(
                "{text:?} could be in powers of 1000 or of 1024; \
                 write \"{number} {prefix}iB\", or the number of bytes"
            ));
        }
        let scaled = u128::from(digits) << (10 * power);
        if scaled % divisor != 0 || (power == 0 && !fraction.is_empty()) {
            return Err(format!("{text:?} is not a whole number of bytes; {EXAMPLE}"));
        }
        let bytes = u64::try_from(scaled / divisor);
        bytes.map(Self).map_err(|_| format!("{text:?} is beyond 64 bits; use a smaller size"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (1..PREFIXES.len()).rfind(|power| self.0.is_multiple_of(1 << (10 * power))) {
            Some(power) if self.0 > 0 => {
                write!(f, "{} {}iB", self.0 >> (10 * power), PREFIXES[power])
            }
            _ => write!(f, "{} B", self.0),
        }
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Size;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "a size; {EXAMPLE}")
            }

            fn visit_u64<E: de::Error>(self, bytes: u64) -> Result<Size, E> {
                Ok(Size(bytes))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Size, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_any(Visitor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_gibibyte_agrees() {
        for text in ["1G", "1g", "1 GiB", "1gib", "1Gi", " 1024 M ", "1_073_741_824", "1.0G"] {
            assert_eq!(text.parse(), Ok(Size(1 << 30)), "{text}");
        }
        assert_eq!("1.5 KiB".parse(), Ok(Size(1536)));
        assert_eq!("512 B".parse(), Ok(Size(512)));
    }

    #[test]
    fn doubtful_sizes_are_refused_with_the_cause() {
        for (text, cause) in [
            ("1GB", "\"1 GiB\""),
            ("0.1K", "whole number"),
            ("4.096", "whole number"),
            ("1,5G", "not a size"),
            ("-1", "not a size"),
            ("", "not a size"),
            ("1 parsec", "not a size"),
            ("99999999P", "64 bits"),
        ] {
            let problem = text.parse::<Size>().unwrap_err();
            assert!(problem.contains(cause), "{problem}");
        }
    }

    #[test]
    fn printing_loses_nothing() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let size = Size(random.u64(..) >> random.u8(..64) << random.u8(..64));
            assert_eq!(size.to_string().parse(), Ok(size));
        }
    }
}
