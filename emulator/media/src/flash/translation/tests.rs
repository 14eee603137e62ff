use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;
use crate::Image;

fn in_memory(pages: u32, unit_pages: u32, pool: u32, collector: Collector) -> Translation {
    let layout = FlashLayout { logical_pages: pages, unit_pages, units: pool + 2, cache_units: 0 };
    let region = Region::anonymous(layout.bytes()).unwrap();
    let mut flash = Translation::over(layout, collector, vec![1, 1], region).unwrap();
    flash.set_pool(pool);
    flash
}

/// Writes the pages, and returns how many were programmed for each.
fn amplification(flash: &mut Translation, pages: impl Iterator<Item = u32>) -> f64 {
    let (mut host, mut moved) = (0.0, 0.0);
    for page in pages {
        flash.write(0, page..page + 1).unwrap();
        while flash.collect(|moves| moved += moves.pages.len() as f64).unwrap().is_some() {}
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
        let layout =
            FlashLayout { logical_pages: PAGES, unit_pages: 64, units: 137 + 9, cache_units: 0 };
        let region = Region::anonymous(layout.bytes()).unwrap();
        let mut flash = Translation::over(layout, Collector::Greedy, vec![8; 9], region).unwrap();
        let (mut random, mut moved) = (Rng::with_seed(1), 0);
        flash.set_pool(137);
        for step in 0..5 * PAGES {
            let page = if step < PAGES { step } else { random.u32(..PAGES) };
            flash.write(random.u32(..points), page..page + 1).unwrap();
            while flash.collect(|moves| moved += moves.pages.len()).unwrap().is_some() {}
        }
        moved as f64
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
const CACHE: u32 = 3;
/// The model's name for the write point of the SLC cache.
const TO_CACHE: u32 = 5;
/// Points 0 and 1 are collected together to 3, and point 2 by itself to 4.
const ROUTES: [u32; 5] = [3, 3, 4, 3, 4];
const LAYOUT: FlashLayout = FlashLayout {
    logical_pages: PAGES,
    unit_pages: UNIT,
    units: POOL + 5 + CACHE,
    cache_units: CACHE,
};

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
        let units = self.units.iter().filter(|(_, unit)| unit.point != TO_CACHE);
        units.filter_map(|(number, unit)| Some((*number, score(unit)?))).collect()
    }

    fn is_out_of_spare(&self) -> bool {
        let (mut live, mut collectable, mut stuck) = (0, 0, 0);
        for unit in self.units.values().filter(|unit| unit.point != TO_CACHE) {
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
        let collected = flash.collect(|some| list(&mut moves, some)).unwrap();
        assert_eq!(collected.is_some(), self.is_out_of_spare());
        let Some(collected @ Collected { unit, point, .. }) = collected else { return false };
        assert_eq!(scores[&unit], scores.values().copied().fold(0.0, f64::max));
        assert_eq!(point, self.units[&unit].point);
        self.empty(collected, moves, ROUTES[point as usize]);
        true
    }

    fn cache(&self) -> impl Iterator<Item = (&u32, &ModelUnit)> {
        self.units.iter().filter(|(_, unit)| unit.point == TO_CACHE)
    }

    fn check_folding(&mut self, flash: &mut Translation) {
        let full = self.cache().filter_map(|(number, unit)| Some((unit.closed_at?, *number)));
        let (oldest, mut moves) = (full.min().map(|(_, number)| number), Vec::new());
        let folded = flash.fold(|some| list(&mut moves, some)).unwrap();
        assert_eq!(folded.map(|folded| folded.unit), oldest);
        folded.into_iter().for_each(|folded| self.empty(folded, moves.clone(), 0));
    }

    fn empty(
        &mut self,
        Collected { unit, moved, .. }: Collected,
        moves: Vec<[u32; 3]>,
        point: u32,
    ) {
        assert_eq!(moved as usize, moves.len());
        for [page, from, to] in moves {
            assert_eq!(self.units[&unit].pages[(from - unit * UNIT) as usize], Some(page));
            self.program(point, page, to);
        }
        assert_eq!(self.units.remove(&unit).unwrap().pages.iter().flatten().count(), 0);
        self.erases += 1;
    }

    /// Follows a write of the first few of some pages.
    fn check_write(&mut self, flash: &mut Translation, point: u32, pages: Range<u32>) {
        let places = if point == TO_CACHE {
            let is_full =
                self.cache().filter(|(_, unit)| unit.closed_at.is_some()).count() == CACHE as usize;
            let places = flash.write_to_cache(pages.clone()).unwrap();
            assert_eq!(places.is_none(), is_full);
            places.unwrap_or_default()
        } else {
            flash.write(point, pages.clone()).unwrap()
        };
        for (page, place) in pages.zip(places.clone()) {
            let may_go_on = place == places.start || point == TO_CACHE || !self.is_out_of_spare();
            assert!(may_go_on, "it wrote on when collection was needed");
            self.program(point, page, place);
        }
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
        let cached: usize = self.cache().map(|(_, unit)| unit.pages.len()).sum();
        assert_eq!(flash.cache_pages_used(), cached as u64);
    }
}

fn list(moves: &mut Vec<[u32; 3]>, Moves { pages, from, to }: Moves<'_>) {
    moves.extend(pages.iter().zip(from).zip(to..).map(|((page, from), to)| [*page, *from, to]));
}

fn over(region: Region, collector: Collector) -> Translation {
    let mut flash = Translation::over(LAYOUT, collector, ROUTES.into(), region).unwrap();
    flash.set_pool(POOL);
    flash
}

fn reopen(image: &Image, collector: Collector) -> Translation {
    over(image.open_store(1, LAYOUT.bytes()).unwrap(), collector)
}

fn new_image() -> (tempfile::TempDir, Image) {
    let directory = tempfile::tempdir().unwrap();
    let image = Image::lock(directory.path(), false).unwrap();
    image.create_store(1, LAYOUT.bytes()).unwrap();
    (directory, image)
}

#[test]
fn a_full_drive_agrees_with_brute_force_in_memory_and_through_reopenings() {
    for (collector, in_image) in
        [(Collector::Greedy, false), (Collector::Greedy, true), (Collector::CostBenefit, true)]
    {
        let ((_directory, image), mut random) = (new_image(), Rng::with_seed(1));
        let (mut flash, mut model) = (reopen(&image, collector), BruteForce::default());
        if !in_image {
            flash = over(Region::anonymous(LAYOUT.bytes()).unwrap(), collector);
        }
        for step in 0..PAGES + 900 {
            let hot = [PAGES, PAGES / 10][random.usize(..2)];
            let point = [0, 1, 2, TO_CACHE][random.usize(..if step < PAGES { 3 } else { 4 })];
            let page = if step < PAGES { step } else { random.u32(..hot) };
            let pages = page..PAGES.min(page + random.u32(1..6));
            match random.u8(..40) {
                0 if step >= PAGES => {
                    flash.trim(pages.clone());
                    pages.for_each(|page| model.trim(page));
                }
                1 if step >= PAGES && point != TO_CACHE => {
                    let clock = model.clock;
                    let closed = model.open(point).map(|(_, unit)| unit.closed_at = Some(clock));
                    assert_eq!(flash.close(point), closed.is_some());
                }
                2..7 if step >= PAGES => model.check_folding(&mut flash),
                _ => model.check_write(&mut flash, point, pages),
            }
            while model.check_collection(&mut flash, collector) {}
            if step % 300 == 299 {
                model.check_map(&flash);
            }
            if step % 300 == 299 && in_image {
                flash = reopen(&image, collector);
                // Opening takes the clock from the units, which do not keep its last few ticks.
                assert!(model.units.values().all(|unit| unit.closed_at <= Some(flash.clock)));
                model.clock = flash.clock;
                model.check_map(&flash);
            }
        }
        assert!(model.erases > 300);
    }
}

#[test]
fn a_store_that_the_disk_has_lost_costs_only_its_own_page() {
    let (_directory, image) = new_image();
    let mut flash = reopen(&image, Collector::Greedy);
    amplification(&mut flash, (0..PAGES).chain([0]));
    // The entry of page 0 names its first place again.
    flash.map.region.bytes_mut()[..4].copy_from_slice(&1u32.to_le_bytes());
    assert_eq!(flash.locate(0), None);

    amplification(&mut flash, (1..PAGES).cycle().take(3 * PAGES as usize));

    let places: BTreeSet<_> = (0..PAGES).filter_map(|page| flash.locate(page)).collect();
    assert_eq!([places.len() as u64, flash.live_pages()], [u64::from(PAGES - 1); 2]);
}

#[test]
fn the_largest_map_works_at_its_end() {
    let (end, unit_pages) = (FlashLayout::MOST_LOGICAL_PAGES, 1 << 12);
    let layout = FlashLayout {
        logical_pages: end,
        unit_pages,
        units: u32::MAX / unit_pages,
        cache_units: 0,
    };
    let region = Region::anonymous(layout.bytes()).unwrap();
    let mut flash = Translation::over(layout, Collector::Greedy, vec![1, 1], region).unwrap();

    assert_eq!(flash.write(0, end - 3000..end), Ok(0..3000));
    flash.trim(end - 2000..end - 1);

    assert_eq!((flash.locate(end - 1), flash.locate(end - 2)), (Some(2999), None));
    assert_eq!(flash.live_pages(), 1001);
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
            written += u32::from(flash.write(0, page..page + 1).is_ok());
            if flash.write_to_cache(page..page + 1) == Ok(None) {
                let _ = flash.fold(|_| ());
            }
            while let Ok(Some(_)) = flash.collect(|_| ()) {}
        }
        assert!(flash.live_pages() >= written.into());
    }
}
