use std::collections::BTreeMap;

use fastrand::Rng;

use super::victims::Candidate;
use super::*;
use crate::{Image, Region};

fn in_memory(pages: u32, unit_pages: u32, pool: u32, collector: Collector) -> Translation {
    let layout = FlashLayout { logical_pages: pages, unit_pages, units: pool + 2 };
    let region = Region::anonymous(layout.bytes()).unwrap();
    let mut flash = Translation::over(layout, collector, vec![1, 1], region).unwrap();
    flash.set_pool(pool);
    flash
}

/// Writes the pages, and returns how many were programmed for each.
fn amplification(flash: &mut Translation, pages: impl Iterator<Item = u32>) -> f64 {
    let (mut host, mut moved) = (0.0, 0.0);
    for page in pages {
        flash.write(0, page).unwrap();
        while flash.collect(|_, _, _| moved += 1.0).unwrap().is_some() {}
        host += 1.0;
    }
    (host + moved) / host
}

/// For large units, the share v of a victim that is valid solves v = exp(-(1 + spare)(1 - v)).
fn closed_form(spare: f64) -> f64 {
    1.0 / (1.0 - (0..10_000).fold(0.0, |valid: f64, _| (-(1.0 + spare) * (1.0 - valid)).exp()))
}

#[test]
fn uniform_random_writes_follow_the_closed_form() {
    const PAGES: u32 = 100 * 256;
    for spare in [7, 28] {
        let (mut flash, mut random) =
            (in_memory(PAGES, 256, 100 + spare, Collector::Greedy), Rng::with_seed(1));
        let mut uniform = |count| (0..count).map(|_| random.u32(..PAGES)).collect::<Vec<_>>();
        amplification(&mut flash, (0..PAGES).chain(uniform(2 * PAGES)));

        let measured = amplification(&mut flash, uniform(2 * PAGES).into_iter());

        let expected = closed_form(f64::from(spare) / 100.0);
        assert!((measured / expected - 1.0).abs() < 0.1, "{measured} against {expected}");
    }
}

#[test]
fn scattering_uniform_writes_over_points_gains_nothing() {
    const PAGES: u32 = 128 * 64;
    let [one, eight] = [1, 8].map(|points| {
        let layout = FlashLayout { logical_pages: PAGES, unit_pages: 64, units: 137 + 9 };
        let region = Region::anonymous(layout.bytes()).unwrap();
        let mut flash = Translation::over(layout, Collector::Greedy, vec![8; 9], region).unwrap();
        let (mut random, mut moved) = (Rng::with_seed(1), 0);
        flash.set_pool(137);
        for step in 0..5 * PAGES {
            let page = if step < PAGES { step } else { random.u32(..PAGES) };
            flash.write(random.u32(..points), page).unwrap();
            while flash.collect(|_, _, _| moved += 1).unwrap().is_some() {}
        }
        f64::from(moved)
    });
    assert!(eight > 0.98 * one, "{eight} against {one}");
}

#[test]
fn sequential_overwrites_and_a_refill_after_a_trim_move_nothing() {
    for collector in [Collector::Greedy, Collector::CostBenefit] {
        let (mut flash, mut random) = (in_memory(6400, 64, 107, collector), Rng::with_seed(1));
        assert_eq!(amplification(&mut flash, (0..6400).cycle().take(30_000)), 1.0);
        assert!(amplification(&mut flash, (0..9000).map(|_| random.u32(..6400))) > 2.0);

        flash.trim(0..6400);

        let mut shuffled: Vec<_> = (0..6400).collect();
        random.shuffle(&mut shuffled);
        assert_eq!(amplification(&mut flash, shuffled.into_iter()), 1.0);
    }
}

const UNIT: u32 = 4;
const PAGES: u32 = 1200;
/// The smallest that is allowed.
const POOL: u32 = PAGES / UNIT + 1;
/// Points 0 and 1 are collected together to 3, and point 2 by itself to 4.
const ROUTES: [u32; 5] = [3, 3, 4, 3, 4];
const LAYOUT: FlashLayout = FlashLayout { logical_pages: PAGES, unit_pages: UNIT, units: POOL + 5 };

/// Every programmed place, in lists that are searched whole.
#[derive(Default)]
struct BruteForce {
    units: BTreeMap<u32, ModelUnit>,
    clock: u64,
    erases: u64,
}

#[derive(Default)]
struct ModelUnit {
    point: u32,
    pages: Vec<Option<u32>>,
    closed_at: Option<u64>,
}

impl BruteForce {
    fn trim(&mut self, page: u32) {
        let slots = self.units.values_mut().flat_map(|unit| &mut unit.pages);
        slots.filter(|slot| **slot == Some(page)).for_each(|slot| *slot = None);
    }

    fn program(&mut self, point: u32, page: u32, place: u32) {
        self.trim(page);
        self.clock += 1;
        let open = self.open(point).map(|(number, _)| number);
        assert!(open.is_none_or(|number| number == place / UNIT), "it left its unit early");
        let unit =
            self.units.entry(place / UNIT).or_insert(ModelUnit { point, ..Default::default() });
        assert_eq!((unit.point, unit.closed_at), (point, None), "the unit is not its own");
        assert_eq!(unit.pages.len(), (place % UNIT) as usize, "the place is not the next");
        unit.pages.push(Some(page));
        unit.closed_at = (place % UNIT == UNIT - 1).then_some(self.clock);
    }

    fn open(&mut self, point: u32) -> Option<(u32, &mut ModelUnit)> {
        let mut units = self.units.iter_mut().map(|(number, unit)| (*number, unit));
        units.find(|(_, unit)| unit.point == point && unit.closed_at.is_none())
    }

    fn scores(&self, collector: Collector) -> BTreeMap<u32, f64> {
        let score = |unit: &ModelUnit| {
            let valid = unit.pages.iter().flatten().count().try_into().unwrap();
            Some(collector.score(Candidate { valid, closed_at: unit.closed_at? }, UNIT, self.clock))
        };
        self.units.iter().filter_map(|(number, unit)| Some((*number, score(unit)?))).collect()
    }

    fn is_out_of_spare(&self) -> bool {
        let (mut live, mut collectable, mut stuck) = (0, 0, 0);
        for unit in self.units.values() {
            let valid = unit.pages.iter().flatten().count();
            live += valid;
            match unit.closed_at {
                Some(_) => collectable += UNIT as usize - valid,
                None => stuck += unit.pages.len() - valid,
            }
        }
        let spare = (POOL * UNIT) as usize - live;
        collectable + stuck.min(spare / 2) >= spare
    }

    /// Follows one collection, and returns whether there was one.
    fn check_collection(&mut self, flash: &mut Translation, collector: Collector) -> bool {
        let (scores, mut moves) = (self.scores(collector), Vec::new());
        let collected = flash.collect(|page, from, to| moves.push((page, from, to))).unwrap();
        assert_eq!(collected.is_some(), self.is_out_of_spare());
        let Some(Collected { unit, point, moved }) = collected else { return false };
        assert_eq!(scores[&unit], scores.values().copied().fold(0.0, f64::max));
        assert_eq!((point, moved as usize), (self.units[&unit].point, moves.len()));
        for (page, from, to) in moves {
            assert_eq!(self.units[&unit].pages[(from - unit * UNIT) as usize], Some(page));
            self.program(ROUTES[point as usize], page, to);
        }
        assert_eq!(self.units.remove(&unit).unwrap().pages.iter().flatten().count(), 0);
        self.erases += 1;
        true
    }

    fn check_map(&self, flash: &Translation) {
        let mut places = vec![None; PAGES as usize];
        for (number, unit) in &self.units {
            for (place, page) in (number * UNIT..).zip(&unit.pages) {
                page.iter().for_each(|page| places[*page as usize] = Some(place));
            }
        }
        assert_eq!((0..PAGES).map(|page| flash.locate(page)).collect::<Vec<_>>(), places);
        assert_eq!(flash.live_pages(), places.iter().flatten().count() as u64);
        assert_eq!(flash.wear().total, self.erases);
    }
}

fn reopen(image: &Image, collector: Collector) -> Translation {
    let region = image.open_store(1, LAYOUT.bytes()).unwrap();
    let mut flash = Translation::over(LAYOUT, collector, ROUTES.into(), region).unwrap();
    flash.set_pool(POOL);
    flash
}

fn new_image() -> (tempfile::TempDir, Image) {
    let directory = tempfile::tempdir().unwrap();
    let image = Image::lock(directory.path(), false).unwrap();
    image.create_store(1, LAYOUT.bytes()).unwrap();
    (directory, image)
}

#[test]
fn a_full_drive_agrees_with_brute_force_through_reopenings() {
    for collector in [Collector::Greedy, Collector::CostBenefit] {
        let ((_directory, image), mut random) = (new_image(), Rng::with_seed(1));
        let (mut flash, mut model) = (reopen(&image, collector), BruteForce::default());
        for step in 0..PAGES + 1500 {
            let hot = [PAGES, PAGES / 10][random.usize(..2)];
            let (point, page) =
                (random.u32(..3), if step < PAGES { step } else { random.u32(..hot) });
            match random.u8(..40) {
                0 if step >= PAGES => {
                    flash.trim(page..page + 1);
                    model.trim(page);
                }
                1 if step >= PAGES => {
                    let clock = model.clock;
                    let closed = model.open(point).map(|(_, unit)| unit.closed_at = Some(clock));
                    assert_eq!(flash.close(point), closed.is_some());
                }
                _ => model.program(point, page, flash.write(point, page).unwrap()),
            }
            while model.check_collection(&mut flash, collector) {}
            if step % 300 == 299 {
                model.check_map(&flash);
                // Opening takes the clock from the newest closed unit.
                model.clock = model.units.values().filter_map(|unit| unit.closed_at).max().unwrap();
                flash = reopen(&image, collector);
                model.check_map(&flash);
            }
        }
        assert!(model.erases > 300);
    }
}

#[test]
fn any_bytes_can_be_opened_and_written_over() {
    let ((_directory, image), mut random) = (new_image(), Rng::with_seed(1));
    for _ in 0..20 {
        let mut region = image.open_store(1, LAYOUT.bytes()).unwrap();
        for start in [0, 2 << 20] {
            for word in region.bytes_mut()[start..][..8192].as_chunks_mut().0 {
                let limit = [3, 8, 1300, u32::MAX][random.usize(..4)];
                *word = random.u32(..limit).to_le_bytes();
            }
        }
        let mut flash = reopen(&image, Collector::CostBenefit);
        let mut written = 0;
        for page in 0..PAGES {
            written += u32::from(flash.write(0, page).is_ok());
            while let Ok(Some(_)) = flash.collect(|_, _, _| ()) {}
        }
        assert!(flash.live_pages() >= written.into());
    }
}

const NAND: NandSettings = NandSettings {
    channels: 2,
    dies: 2,
    page_size: 2 * PAGE,
    block_size: 16 * PAGE,
    page_read: 100,
    page_program: 1000,
    erase: 5000,
    transfer: 10,
    write_buffer: 8 * PAGE,
};

#[test]
fn reads_queue_for_their_die_and_their_channel_and_nothing_else() {
    let mut nand = Nand::new(NAND);
    // Places 0 and 8 share a die, which shares a channel with that of place 4.
    let ends = [0, 8, 2, 4].map(|place| nand.read(0, place, 1));
    assert_eq!(ends, [110, 210, 110, 120]);
}

#[test]
fn writes_are_free_until_the_buffer_is_full_and_a_flush_waits_for_them() {
    let mut nand = Nand::new(NAND);

    let ends: Vec<_> = (0..10).map(|place| nand.write(0, place)).collect();

    assert_eq!(ends, [0, 0, 0, 0, 0, 0, 0, 0, 0, 1020]);
    assert_eq!(nand.flush(0), 2040);
}

#[test]
fn sustained_writes_go_at_the_rate_of_all_the_dies() {
    let mut nand = Nand::new(NandSettings { write_buffer: 32 * PAGE, ..NAND });
    let now = (0..8000).fold(0, |now, place| nand.write(now, place));
    assert_eq!(nand.flush(now) / 1000, 8000 / 2 / 4);
}

#[test]
fn a_read_waits_for_the_operation_under_way_and_delays_the_rest() {
    let mut nand = Nand::new(NAND);
    assert_eq!(nand.erase(0, 4 * NAND.block_size), 5000);
    assert_eq!(nand.write_through(0, 0, true), 6000);

    assert_eq!(nand.read(1, 0, 1), 5110);
    assert_eq!(nand.write_through(2, 0, true), 7100);
}

#[test]
fn collection_holds_up_the_writes_behind_it() {
    let mut nand = Nand::new(NAND);
    (0..2).for_each(|slot| nand.relocate(0, slot, 8 + slot));
    // One read of the flash page and two programs. The transfers overlap those.
    assert_eq!(nand.write_through(0, 0, true), 100 + 2000);
}
