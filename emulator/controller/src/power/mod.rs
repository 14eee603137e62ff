//! Power cuts: what the write cache loses, and what else is volatile.

mod blocks;
mod cache;
mod files;
mod pairs;

use std::ops::Range;

use nvmelab_config::{ControllerConfig, LAST_LENT, Percent};
use serde::{Deserialize, Serialize};

pub use self::blocks::BlockChange;
pub use self::cache::Cache;
pub use self::files::FileChange;
pub use self::pairs::PairChange;
use crate::compute::ComputeNamespace;
use crate::controller::{Controller, Reset};
use crate::host::Host;
use crate::nvm::identify::Atomicity;
use crate::subsystem::Subsystem;
use crate::subsystem::health::Counter;
use crate::subsystem::meter::{Touch, Work};
use crate::subsystem::namespace::Contents;
use crate::timing::Media;

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct PowerCut {
    pub seed: u64,
    /// The chance that each piece of the cache has of reaching the media.
    pub keep: Percent,
    pub stay_off: bool,
}

impl Default for PowerCut {
    fn default() -> Self {
        Self { seed: 1, keep: Percent::whole(50), stay_off: false }
    }
}

/// What became of one namespace's cache, in pieces that are each kept or lost whole.
#[derive(Default, Serialize)]
pub struct Undone {
    nsid: u32,
    kept: usize,
    lost: usize,
    /// For the flash model: the bytes that now hold something, or nothing.
    #[serde(skip)]
    touches: Vec<Touch>,
}

impl Undone {
    fn count(&mut self, kept: bool) -> bool {
        *(if kept { &mut self.kept } else { &mut self.lost }) += 1;
        kept
    }

    fn note(&mut self, work: Work, bytes: Range<u64>) {
        self.touches.extend((!bytes.is_empty()).then_some(Touch { nsid: self.nsid, work, bytes }));
    }
}

struct Luck {
    random: fastrand::Rng,
    keep: f64,
}

impl Luck {
    fn keeps(&mut self) -> bool {
        self.random.f64() < self.keep
    }

    /// How many of a sequence are kept. At an even chance, any number is as likely as another.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is in range")]
    fn keeps_of(&mut self, count: usize) -> usize {
        let share = self.random.f64().powf((1.0 - self.keep) / self.keep);
        count.min((share * (count + 1) as f64) as usize)
    }
}

impl Subsystem {
    fn lose_power(&mut self, nsid: u32, config: &ControllerConfig, luck: &mut Luck) -> Undone {
        let mut undone = Undone { nsid, ..Default::default() };
        let Ok(namespace) = self.namespaces.existing(nsid) else { return undone };
        let outcome = match &mut namespace.contents {
            Contents::Blocks(blocks) => {
                blocks.zones.iter_mut().for_each(|zones| zones.changed.clear());
                blocks.lose_power(&Atomicity::of(config, blocks), luck, &mut undone)
            }
            Contents::Pairs(pairs) => pairs.lose_power(luck, &mut undone),
            Contents::Files(files) => files.lose_power(config, luck, &mut undone),
            Contents::Memory(memory) => {
                memory.zero(0..memory.bytes().len());
                Ok(())
            }
            Contents::Compute(compute) => {
                *compute = ComputeNamespace::new(compute.limits);
                Ok(())
            }
        };
        let mapped = undone.touches.iter().try_for_each(|touch| match &mut self.flash {
            Some(flash) if touch.work == Work::Write => {
                flash.map_again(nsid, &touch.bytes, &mut self.health)
            }
            _ => self.touch(touch, 0, &mut Media::untimed()),
        });
        if outcome.and(mapped).is_err() {
            log::warn!(
                "the host's disk is full or failing, so NSID {nsid} keeps more than it should"
            );
        }
        undone
    }
}

impl Controller {
    /// Returns what became of each cache that held something. An error says why not.
    pub fn cut_power(&mut self, host: &dyn Host, cut: PowerCut) -> Result<Vec<Undone>, String> {
        if !self.powered {
            return Err("the power is off already; switch it on with power-on".into());
        }
        if cut.keep > Percent::whole(100) {
            return Err(format!("keep: {} is out of range; use 0% to 100%", cut.keep));
        }
        self.reset(host, Reset::Power);
        self.powered = false;
        (self.background, self.fdp_events) = Default::default();
        self.as_each(|this| (this.errors, this.telemetry) = Default::default());

        let mut seeds = fastrand::Rng::with_seed(cut.seed);
        let lose = |nsid| {
            let mut luck = Luck { random: seeds.fork(), keep: cut.keep.fraction() };
            self.subsystem.lose_power(nsid, &self.config, &mut luck)
        };
        let undone = (1..=LAST_LENT).map(lose).filter(|of| of.kept + of.lost > 0).collect();
        self.subsystem.flash.iter_mut().for_each(|flash| flash.incidents.clear());
        // What is left is on the media. A disk that refuses it is reported to the next Flush.
        self.subsystem.flush();
        self.subsystem.health.add(Counter::UnsafeShutdowns, (!self.prepared).into());
        self.subsystem.health.set_active(false);
        if !cut.stay_off {
            self.power_on(host);
        }
        Ok(undone)
    }

    /// Ends a cut that was to stay off.
    pub fn restore_power(&mut self, host: &dyn Host) -> Result<(), String> {
        (!self.powered).then(|| self.power_on(host)).ok_or_else(|| "the power is on already".into())
    }
}
