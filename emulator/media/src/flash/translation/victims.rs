//! Choosing the unit to collect, without looking at every unit.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// How many units, or bounds of the level below, one bound covers.
const FAN_OUT: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Collector {
    /// The unit with the fewest valid pages.
    #[default]
    Greedy,
    /// The unit with the most free space times age, for each page to be moved.
    #[serde(alias = "cost_benefit")]
    CostBenefit,
}

/// What decides a closed unit's worth as a victim.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub valid: u32,
    pub closed_at: u64,
}

const NONE: Candidate = Candidate { valid: u32::MAX, closed_at: u64::MAX };

impl Collector {
    /// Higher is better. It falls as either field rises, and is zero if nothing would be gained.
    pub fn score(self, unit: Candidate, unit_pages: u32, now: u64) -> f64 {
        let gain = f64::from(unit_pages.saturating_sub(unit.valid));
        match self {
            Self::Greedy => gain,
            Self::CostBenefit if unit.valid == 0 => f64::INFINITY,
            Self::CostBenefit => {
                gain * (now.saturating_sub(unit.closed_at) + 1) as f64 / f64::from(unit.valid)
            }
        }
    }
}

/// Two levels of bounds, each a candidate that is at least as good as any unit below it.
#[derive(Default)]
pub struct Victims([Vec<Candidate>; 2]);

impl Candidate {
    /// Makes this bound cover a unit, and returns whether it had to change.
    #[inline]
    fn cover(&mut self, unit: Self) -> bool {
        let changes = unit.valid < self.valid || unit.closed_at < self.closed_at;
        if changes {
            self.valid = self.valid.min(unit.valid);
            self.closed_at = self.closed_at.min(unit.closed_at);
        }
        changes
    }
}

/// A search for the best victim, which passes over whatever a bound shows to be no better.
struct Search<C, S> {
    closed: C,
    score: S,
    best: Option<usize>,
    highest: f64,
}

impl<C: Fn(usize) -> Option<Candidate>, S: Fn(Candidate) -> f64> Search<C, S> {
    /// Looks below some bounds of the last level, the likeliest first, and makes those tight.
    /// Returns a bound for them all.
    fn among(&mut self, levels: &mut [Vec<Candidate>], numbers: Range<usize>) -> Candidate {
        let mut bound = NONE;
        let Some((bounds, lower)) = levels.split_last_mut() else {
            for number in numbers {
                let Some(unit) = (self.closed)(number) else { continue };
                bound.cover(unit);
                if (self.score)(unit) > self.highest {
                    (self.best, self.highest) = (Some(number), (self.score)(unit));
                }
            }
            return bound;
        };
        let numbers = numbers.start..numbers.end.min(bounds.len());
        let scores = numbers.clone().map(|number| (number, (self.score)(bounds[number])));
        let likeliest = scores.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(number, _)| number);
        for number in likeliest.into_iter().chain(numbers) {
            if (self.score)(bounds[number]) > self.highest {
                bounds[number] = self.among(lower, number * FAN_OUT..(number + 1) * FAN_OUT);
            }
            bound.cover(bounds[number]);
        }
        bound
    }
}

impl Victims {
    /// Takes note that a unit has closed or lost a page.
    #[inline]
    pub fn offer(&mut self, mut number: usize, unit: Candidate) {
        for bounds in &mut self.0 {
            number /= FAN_OUT;
            if bounds.len() <= number {
                bounds.resize(number + 1, NONE);
            }
            if !bounds[number].cover(unit) {
                break;
            }
        }
    }

    /// The closed unit with the highest score, if that is above zero.
    pub fn best(
        &mut self,
        closed: impl Fn(usize) -> Option<Candidate>,
        score: impl Fn(Candidate) -> f64,
    ) -> Option<usize> {
        let mut search = Search { closed, score, best: None, highest: 0.0 };
        search.among(&mut self.0, 0..usize::MAX);
        search.best
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bounds_hide_no_better_victim_among_many_units() {
        for collector in [Collector::Greedy, Collector::CostBenefit] {
            let (mut random, mut victims) = (fastrand::Rng::with_seed(1), Victims::default());
            let mut units = vec![None; 3 * FAN_OUT * FAN_OUT];
            for now in 0..100 {
                for _ in 0..50 {
                    let number = random.usize(..units.len());
                    let unit =
                        units[number].get_or_insert(Candidate { valid: 999, closed_at: now });
                    unit.valid = random.u32(unit.valid / 2..=unit.valid);
                    victims.offer(number, *unit);
                }
                let score = |unit| collector.score(unit, 1000, now);

                let best = victims.best(|number| units[number], score).unwrap();

                let highest = units.iter().flatten().copied().map(score).fold(0.0, f64::max);
                assert_eq!(units[best].take().map(score), Some(highest));
            }
        }
    }
}
