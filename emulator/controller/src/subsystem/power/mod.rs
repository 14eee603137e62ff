//! Power cuts: what the write cache loses, and what else is volatile.

pub mod blocks;
pub mod cache;
pub mod files;
pub mod pairs;

use std::ops::Range;

use nvmelab_config::ControllerConfig;
use serde::Serialize;

use super::Subsystem;
use super::blocks::atomicity::Atomicity;
use super::compute::ComputeNamespace;
use super::meter::{Touch, Work};
use super::namespace::Contents;
use super::timing::media::Media;

/// What became of one namespace's cache, in pieces that are each kept or lost whole.
#[derive(Default, Serialize)]
pub struct Undone {
    nsid: u32,
    pub(crate) kept: usize,
    pub(crate) lost: usize,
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

pub struct Luck {
    pub random: fastrand::Rng,
    pub keep: f64,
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
    pub fn lose_power(&mut self, nsid: u32, config: &ControllerConfig, luck: &mut Luck) -> Undone {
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
