//! Power states, thermal management and the host memory buffer.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Size;
use crate::check::{Checked, check, check_range};
use crate::units::{Time, as_text, shifted};

const MOST_STATES: usize = 32;
const HOST_PAGE: Size = Size(4096);

/// A power of up to `"655.35W"`. With more than two decimals, as in `"0.0050 W"`, it is reported in
/// the finer scale, which ends at `"6.5535W"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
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
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PowerState {
    /// The most power that the state draws.
    pub max_power: Watts,
    /// When false, an I/O command first takes the controller back to its last operational state.
    #[serde(default = "yes")]
    pub operational: bool,
    /// I/O waits for the old state's exit latency, and then for this. Admin commands do not wait,
    /// and wake nothing.
    #[serde(default)]
    pub entry_latency: Time,
    /// The time to leave the state.
    #[serde(default)]
    pub exit_latency: Time,
    /// The four relative ranks RRT, RRL, RWT and RWL, which only describe. The default of each is
    /// the state's number.
    pub ranks: Option<[u8; 4]>,
    /// The typical power when idle. By default it is not reported.
    pub idle_power: Option<Watts>,
    /// The typical power when active. By default it is not reported.
    pub active_power: Option<Watts>,
    /// The most I/O commands a second in this state. By default there is no limit.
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
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Thermal {
    /// The lowest TMT1 or TMT2 that a host can set, in °C.
    pub minimum: u16,
    /// The highest TMT1 or TMT2 that a host can set, in °C.
    pub maximum: u16,
    /// TMT1 after a reset, in °C. By default it is off.
    pub light: Option<u16>,
    /// TMT2 after a reset, in °C. By default it is off.
    pub heavy: Option<u16>,
    /// The most I/O commands a second from TMT1 on, for the whole drive.
    pub light_iops: u32,
    /// The most I/O commands a second from TMT2 on, for the whole drive.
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
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HostMemory {
    /// The size that the drive asks for (HMPRE).
    pub preferred: Size,
    /// The least that it can use (HMMIN).
    #[serde(default)]
    pub minimum: Size,
    /// The smallest piece that it can use (HMMINDS), or 0 for no limit.
    #[serde(default)]
    pub smallest_piece: Size,
    /// The most pieces that it can use (HMMAXD), or 0 for no limit.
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
