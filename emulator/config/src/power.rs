//! Power states, thermal management and the host memory buffer.
//! docs/reference/features.md explains each key.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Size;
use crate::check::{Checked, check, check_range};
use crate::units::{Time, as_text, shifted};

const MOST_STATES: usize = 32;
const HOST_PAGE: Size = Size(4096);

/// A power, as in `"8.25W"` or `"0.0050 W"`. With more than two decimals it has the finer scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watts {
    pub units: u16,
    /// Whether a unit is 0.0001 W, and not 0.01 W.
    pub is_fine: bool,
}

as_text!(Watts);

impl FromStr for Watts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = |number: &str| {
            let coarse = shifted(number, 2);
            let units = coarse.or_else(|| shifted(number, 4))?.try_into().ok()?;
            Some(Self { units, is_fine: coarse.is_none() })
        };
        text.strip_suffix(['W', 'w']).map(str::trim).and_then(read).ok_or_else(|| {
            format!(
                "{text:?} is not a power; write up to \"655.35W\", or with four decimals up to \"6.5535W\""
            )
        })
    }
}

impl fmt::Display for Watts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scale, digits) = if self.is_fine { (10_000, 4) } else { (100, 2) };
        write!(f, "{}.{:0digits$}W", self.units / scale, self.units % scale)
    }
}

impl Watts {
    /// In units of 0.0001 W.
    pub fn exact(self) -> u32 {
        u32::from(self.units) * if self.is_fine { 1 } else { 100 }
    }
}

/// An entry of `controller.power_states`.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct PowerState {
    pub max_power: Watts,
    #[serde(default = "yes")]
    pub operational: bool,
    #[serde(default)]
    pub entry_latency: Time,
    #[serde(default)]
    pub exit_latency: Time,
    /// RRT, RRL, RWT and RWL. None gives each the state's number.
    pub ranks: Option<[u8; 4]>,
    pub idle_power: Option<Watts>,
    pub active_power: Option<Watts>,
    /// The most I/O commands a second in this state.
    pub iops: Option<u32>,
}

fn yes() -> bool {
    true
}

pub(crate) fn validate_states(states: &[PowerState]) -> Checked {
    check_range("controller.power_states (how many)", states.len(), 0..=MOST_STATES)?;
    for (number, state) in states.iter().enumerate() {
        let key = |name| format!("controller.power_states[{number}].{name}");
        check(
            state.operational || number > 0,
            &key("operational"),
            || "a drive starts in state 0; put an operational state first",
        )?;
        check(
            states[..number].iter().all(|other| other.max_power.exact() >= state.max_power.exact()),
            &key("max_power"),
            || "it is above that of an earlier state; list the states from the most power down",
        )?;
        for rank in state.ranks.into_iter().flatten() {
            check_range(&key("ranks"), usize::from(rank), 0..=states.len() - 1)?;
        }
        if let Some(iops) = state.iops {
            check_range(&key("iops"), iops, 1..=u32::MAX)?;
            check(state.operational, &key("iops"), || "the state runs no I/O; remove it")?;
        }
    }
    Ok(())
}

/// The `[controller.thermal]` table. Temperatures are in degrees Celsius.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Thermal {
    /// The range in which a host can set the two limits.
    pub minimum: u16,
    pub maximum: u16,
    /// The limits after a reset. None is off.
    pub light: Option<u16>,
    pub heavy: Option<u16>,
    pub light_iops: u32,
    pub heavy_iops: u32,
}

impl Default for Thermal {
    fn default() -> Self {
        let (light, heavy) = (None, None);
        Self { minimum: 0, maximum: 85, light, heavy, light_iops: 10_000, heavy_iops: 1000 }
    }
}

impl Thermal {
    pub(crate) fn validate(&self) -> Checked {
        let key = |name| format!("controller.thermal.{name}");
        check_range(&key("minimum (in °C)"), self.minimum, 0..=199)?;
        check_range(&key("maximum (in °C)"), self.maximum, self.minimum..=200)?;
        for (name, limit) in [("light (in °C)", self.light), ("heavy (in °C)", self.heavy)] {
            limit.map_or(Ok(()), |it| check_range(&key(name), it, self.minimum..=self.maximum))?;
        }
        let is_ordered = self.light.zip(self.heavy).is_none_or(|(light, heavy)| light < heavy);
        check(is_ordered, &key("heavy"), || "put it above light")?;
        check_range(&key("light_iops"), self.light_iops, 1..=u32::MAX)?;
        check_range(&key("heavy_iops"), self.heavy_iops, 1..=self.light_iops)
    }
}

/// The `[controller.host_memory]` table.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct HostMemory {
    pub preferred: Size,
    #[serde(default)]
    pub minimum: Size,
    /// Zero, here and in the next, is no limit.
    #[serde(default)]
    pub smallest_piece: Size,
    #[serde(default)]
    pub most_pieces: u16,
}

impl HostMemory {
    pub(crate) fn validate(&self) -> Checked {
        let Self { preferred, minimum, smallest_piece, .. } = *self;
        for (name, size, range) in [
            ("preferred", preferred, HOST_PAGE..=Size(1 << 40)),
            ("minimum", minimum, Size(0)..=preferred),
            ("smallest_piece", smallest_piece, Size(0)..=preferred),
        ] {
            let key = format!("controller.host_memory.{name}");
            check_range(&key, size, range)?;
            check(size.0.is_multiple_of(HOST_PAGE.0), &key, || "use a multiple of 4 KiB")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_power_keeps_the_scale_that_it_is_written_in() {
        for (text, shown) in [("8.25W", "8.25W"), ("25 w", "25.00W"), ("0.0500W", "0.0500W")] {
            assert_eq!(text.parse::<Watts>().map(|it| it.to_string()), Ok(shown.into()));
        }
        assert!(["8.25", "700W", "7.000W", "-1W"].iter().all(|it| it.parse::<Watts>().is_err()));
    }
}
