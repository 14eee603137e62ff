//! Times, rates and shares as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;

use crate::Size;

/// Reads and writes a type as text. A bare number is read as its digits.
macro_rules! as_text {
    ($($type:ty),*) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let value = serde_json::Value::deserialize(deserializer)?;
                value.as_str().unwrap_or(&value.to_string()).trim().parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

pub(crate) use as_text;

as_text!(Time, Bandwidth, Percent);

/// A time with a unit, from nanoseconds up to `"600s"`: `"10us"`, `"1.5 ms"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(with = "String")]
pub struct Time(
    /// The nanoseconds.
    pub u64,
);

impl Time {
    const LONGEST: Duration = Duration::from_secs(600);
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.to_lowercase().replace(['µ', 'μ'], "u");
        // Units above a second are refused, since "1m" may be meant as a millisecond.
        let small = plain == "0" || plain.ends_with('s') || plain.ends_with("sec");
        let time = humantime::parse_duration(&plain).ok().filter(|_| small).ok_or_else(|| {
            format!("{text:?} is not a time; give a unit, as in \"800ns\", \"10us\" or \"1.5ms\"")
        })?;
        let nanoseconds = u64::try_from(time.as_nanos()).ok().filter(|_| time <= Self::LONGEST);
        nanoseconds.map(Self).ok_or_else(|| format!("{text:?} is too long; use at most 600s"))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1000, "us")];
        let (scale, unit) =
            units.into_iter().find(|(scale, _)| self.0.is_multiple_of(*scale)).unwrap_or((1, "ns"));
        write!(f, "{}{unit}", self.0 / scale)
    }
}

/// A rate in bytes a second: `"2400 MB/s"` in powers of 1000, as on data sheets, or `"2 GiB/s"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct Bandwidth(u64);

impl Bandwidth {
    const SLOWEST: u64 = 1000;

    /// The nanoseconds that so many bytes take, rounded up.
    pub fn time_for(self, bytes: u64) -> u64 {
        bytes.saturating_mul(1_000_000_000).div_ceil(self.0)
    }
}

impl FromStr for Bandwidth {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const EXAMPLE: &str = "write it like \"2400 MB/s\" or \"2 GiB/s\"";
        if ["Kb/s", "Mb/s", "Gb/s"].iter().any(|bits| text.ends_with(bits)) {
            return Err(format!("{text:?} could be in bits or in bytes; {EXAMPLE}"));
        }
        let upper = text.to_uppercase();
        let amount = upper.strip_suffix("/S").unwrap_or(&upper).trim();
        let decimal = [("KB", 3), ("MB", 6), ("GB", 9)]
            .into_iter()
            .find_map(|(unit, zeroes)| Some((amount.strip_suffix(unit)?.trim(), zeroes)));
        let bytes = match decimal {
            Some((number, zeroes)) => shifted(number, zeroes),
            None if amount == upper && upper.ends_with(|last: char| last.is_ascii_digit()) => None,
            None => amount.parse().ok().map(|Size(bytes)| bytes),
        };
        match bytes {
            Some(bytes @ Self::SLOWEST..) => Ok(Self(bytes)),
            Some(_) => Err(format!("{text:?} is below 1 kB/s; {EXAMPLE}, or leave it out")),
            None => Err(format!("{text:?} is not a bandwidth; {EXAMPLE}")),
        }
    }
}

impl fmt::Display for Bandwidth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.is_multiple_of(1_000_000) {
            true => write!(f, "{} MB/s", self.0 / 1_000_000),
            false => write!(f, "{}/s", Size(self.0)),
        }
    }
}

/// A decimal number times a power of ten, if that is whole.
pub(crate) fn shifted(number: &str, zeroes: usize) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    format!("{whole}{fraction:0<zeroes$}").parse().ok().filter(|_| fraction.len() <= zeroes)
}

/// A share with its sign, to a hundredth of a percent: `"7%"`, `"7.37 %"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(with = "String")]
pub struct Percent(u64);

impl Percent {
    pub const LEAST: Self = Self(1);

    pub fn fraction(self) -> f64 {
        self.0 as f64 / 10_000.0
    }

    pub const fn whole(percent: u64) -> Self {
        Self(percent * 100)
    }

    /// This share of an amount below 2^48, rounded up.
    pub fn of(self, amount: u64) -> u64 {
        amount.saturating_mul(self.0).div_ceil(10_000)
    }
}

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let hundredths = text.strip_suffix('%').and_then(|number| shifted(number.trim(), 2));
        hundredths.map(Self).ok_or_else(|| {
            format!("{text:?} is not a percentage; give the sign, as in \"7%\" or \"7.37%\"")
        })
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0 as f64 / 100.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reads_and_prints<T: FromStr<Err = String> + fmt::Display>(cases: &[(&str, &str)]) {
        for (text, expected) in cases {
            let outcome =
                text.parse::<T>().map_or_else(|problem| problem, |value| value.to_string());
            assert!(outcome.contains(expected), "{text}: {outcome}");
        }
    }

    #[test]
    fn each_is_read_as_people_write_it_or_refused_with_the_cause() {
        reads_and_prints::<Time>(&[
            ("10 µs", "10us"),
            ("1.5MS", "1500us"),
            ("0", "0s"),
            ("10", "give a unit"),
            ("-1us", "not a time"),
            ("1m", "give a unit"),
            ("601s", "at most"),
        ]);
        reads_and_prints::<Bandwidth>(&[
            ("2.4 GB/s", "2400 MB/s"),
            ("2400mb/s", "2400 MB/s"),
            ("2G", "2 GiB/s"),
            ("10 Gb/s", "bits"),
            ("0 MB/s", "below"),
            ("2400", "not a bandwidth"),
            ("fast", "not a bandwidth"),
        ]);
        reads_and_prints::<Percent>(&[("7.30 %", "7.3%"), ("0.07", "give the sign")]);
    }
}
