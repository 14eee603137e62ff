//! The `[latency]` table.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use crate::ControllerConfig;
use crate::check::{Checked, check};
use crate::nand::NandConfig;
use crate::units::{Bandwidth, Time};

/// The names of the percentiles, each with the share of commands that are slower.
const PERCENTILES: [(&str, f64); 7] = [
    ("min", 1.0),
    ("median", 0.5),
    ("p90", 1e-1),
    ("p99", 1e-2),
    ("p99_9", 1e-3),
    ("p99_99", 1e-4),
    ("p99_999", 1e-5),
];
const MEDIAN: usize = 1;

/// A time, or a table of percentiles that never fall: `median`, and any of `min`, `p90`, `p99`,
/// `p99_9`, `p99_99` and `p99_999`, as in `{ median = "80us", p99 = "200us" }`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct Distribution([Option<Time>; PERCENTILES.len()]);

impl Distribution {
    fn given(&self) -> impl Iterator<Item = (&'static str, f64, Time)> {
        PERCENTILES
            .iter()
            .zip(&self.0)
            .filter_map(|((name, share), time)| Some((*name, *share, (*time)?)))
    }

    pub fn fixed(&self) -> Option<Time> {
        self.0[MEDIAN].filter(|_| self.given().count() == 1)
    }

    /// The nanoseconds that this share of commands exceed.
    ///
    /// Between two percentiles the tail falls exponentially. Beyond the outermost, it is flat.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is in range")]
    pub fn exceeded_by(&self, share: f64) -> u64 {
        let mut below = None;
        for (_, point, Time(time)) in self.given() {
            if share >= point {
                return below.map_or(time, |(last, start): (f64, u64)| {
                    start
                        + ((time - start) as f64 * (share / last).ln() / (point / last).ln()) as u64
                });
            }
            below = Some((point, time));
        }
        below.map_or(0, |(_, time)| time)
    }
}

impl Serialize for Distribution {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.fixed() {
            Some(time) => time.serialize(serializer),
            None => serializer.collect_map(self.given().map(|(name, _, time)| (name, time))),
        }
    }
}

impl<'de> Deserialize<'de> for Distribution {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let table = match Value::deserialize(deserializer)? {
            Value::Object(table) => table,
            time => [("median".into(), time)].into_iter().collect(),
        };
        let (mut times, names) = ([None; PERCENTILES.len()], PERCENTILES.map(|(name, _)| name));
        for (key, time) in table {
            let name = if key == "p50" { "median" } else { &key };
            let place = names.iter().position(|known| *known == name).ok_or_else(|| {
                de::Error::custom(format!("unknown key `{key}`; use {}", names.join(", ")))
            })?;
            if time.is_object() {
                return Err(de::Error::custom("write a percentile's point as `_`, as in p99_9"));
            }
            if times[place].replace(Time::deserialize(time).map_err(de::Error::custom)?).is_some() {
                return Err(de::Error::custom("p50 is the median; keep one"));
            }
        }
        match times[MEDIAN] {
            None => Err(de::Error::custom("add the key `median`")),
            _ if !times.iter().flatten().is_sorted() => {
                Err(de::Error::custom("a higher percentile has a shorter time; put them in order"))
            }
            _ => Ok(Self(times)),
        }
    }
}

/// Declares a table in which every key can be left out.
macro_rules! optional_keys {
    ($name:ident { $($(#[$doc:meta])* $key:ident: $type:ty,)* }) => {
        #[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$doc])* #[serde(skip_serializing_if = "Option::is_none")] pub $key: Option<$type>,)*
        }
    };
}

optional_keys!(LatencyConfig {
    /// The seed of the random times, which is 1 by default. The same seed gives the same sequence.
    seed: u64,
    /// The time of each kind of I/O command that has no key of its own.
    default: Distribution,
    /// The time of Read, Compare, Verify and Retrieve.
    read: Distribution,
    /// The time of Write, Write Zeroes, Write Uncorrectable, Copy, Zone Append and Store.
    write: Distribution,
    /// The time of Flush.
    flush: Distribution,
    /// The time of Dataset Management and Delete.
    deallocate: Distribution,
    /// The time of Zone Management Send.
    zone: Distribution,
    /// The time of Memory Read, Write, Fill and Copy. A copy from blocks is also a `read`.
    memory: Distribution,
    /// The time of Execute Program.
    execute: Distribution,
    /// The time of any other I/O command.
    other: Distribution,
    /// The time of admin commands.
    admin: Distribution,
    /// The most I/O commands a second.
    iops: u32,
    /// The most reads a second.
    read_iops: u32,
    /// The most writes a second.
    write_iops: u32,
    /// After a pause, commands may go faster than a ceiling on IOPS until they have made up for
    /// this much of it, as with a drive's buffer.
    burst: Time,
    /// The ceiling on the data that I/O commands move to the host.
    read_bandwidth: Bandwidth,
    /// The ceiling on the data that I/O commands move from the host.
    write_bandwidth: Bandwidth,
    /// The eBPF instructions a second of a downloaded program.
    instruction_rate: u32,
    /// The rate at which a device-defined program takes its input and gives its output.
    compute_bandwidth: Bandwidth,
    /// Dies and channels, for which commands queue. A kind's own latency comes on top, as the
    /// controller's share.
    flash: NandConfig,
});

impl LatencyConfig {
    pub fn is_off(&self) -> bool {
        *self == Self::default()
    }

    pub fn validate(&self, controller: &ControllerConfig) -> Checked {
        let for_namespaces = [
            ("memory", self.memory.is_some(), "memory", controller.derived.memory),
            ("execute", self.execute.is_some(), "compute", controller.derived.compute),
            (
                "instruction_rate",
                self.instruction_rate.is_some(),
                "compute",
                controller.derived.compute,
            ),
            (
                "compute_bandwidth",
                self.compute_bandwidth.is_some(),
                "compute",
                controller.derived.compute,
            ),
            ("zone", self.zone.is_some(), "zoned", controller.zoned),
        ];
        for (name, given, kind, possible) in for_namespaces {
            check(!given || possible, &format!("latency.{name}"), || {
                format!("this drive can have no {kind} namespace; remove it")
            })?;
        }
        let ceilings = [
            ("iops", self.iops),
            ("read_iops", self.read_iops),
            ("write_iops", self.write_iops),
            ("instruction_rate", self.instruction_rate),
        ];
        check(
            self.burst.is_none() || self.iops.or(self.read_iops).or(self.write_iops).is_some(),
            "latency.burst",
            || "there is no ceiling on IOPS; remove it, or set one",
        )?;
        for (name, iops) in ceilings {
            check(
                iops != Some(0),
                &format!("latency.{name}"),
                || "nothing would complete; use 1 or more, or leave it out",
            )?;
        }
        let kinds = [
            self.read,
            self.write,
            self.flush,
            self.deallocate,
            self.zone,
            self.memory,
            self.execute,
            self.other,
        ];
        let mut all = kinds.into_iter().chain([self.default, self.admin]).flatten();
        check(
            self.seed.is_none() || all.any(|times| times.fixed().is_none()),
            "latency.seed",
            || "no time is random; remove it, or give a kind of command percentiles",
        )?;
        self.flash.as_ref().map_or(Ok(()), |nand| nand.validate(controller.derived.slc_cache))
    }
}
