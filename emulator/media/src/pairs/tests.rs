use std::collections::BTreeMap;

use super::*;
use crate::Image;
use crate::syncer::tests::{failing, hold_up};

const GEOMETRY: PairGeometry = PairGeometry { capacity: 100_000, longest_value: 20_000 };

fn key(number: u8) -> Key {
    Key::new(&[number; 16][..=usize::from(number % 16)]).unwrap()
}

fn put(store: &mut PairStore, key: Key, mut value: &[u8]) -> Result<(), DiskFault> {
    store.write(key, value.len().try_into().unwrap(), |piece| {
        piece.copy_from_slice(value.split_off(..piece.len()).unwrap());
        Ok(())
    })
}

fn contents(store: &mut PairStore) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let mut pairs = BTreeMap::new();
    store.list(None, |key| pairs.insert(key.to_vec(), Vec::new()).is_none()).unwrap();
    for (key, bytes) in &mut pairs {
        let value = store.find(&Key::new(key).unwrap()).unwrap();
        let keep = |piece: &[u8]| {
            bytes.extend(piece);
            Ok::<_, DiskFault>(())
        };
        store.read(value, value.length(), keep).unwrap();
    }
    pairs
}

fn reopen(image: &Image) -> PairStore {
    let region = image.open_store(1, GEOMETRY.bytes()).unwrap();
    PairStore::over(GEOMETRY, region, &image.read_journal(1).unwrap()).unwrap()
}

/// The contents as a crash of the machine leaves them, if the journal has not reached the disk.
fn without_journal(image: &Image) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let region = image.open_store(1, GEOMETRY.bytes()).unwrap();
    contents(&mut PairStore::over(GEOMETRY, region, &[]).unwrap())
}

/// Returns the entries that it has dropped.
fn repair(image: &Image) -> Vec<u32> {
    let mut store = reopen(image);
    let damaged = store.damaged_pairs().unwrap();
    assert_eq!(store.is_damaged(), !damaged.is_empty());
    store.drop_pairs(&damaged).unwrap();
    assert!(!reopen(image).is_damaged());
    damaged.iter().map(|pair| pair.entry).collect()
}

fn in_image() -> (tempfile::TempDir, Image, PairStore) {
    in_image_that(false)
}

fn in_image_that(syncs: bool) -> (tempfile::TempDir, Image, PairStore) {
    let directory = tempfile::tempdir().unwrap();
    let image = Image::lock(directory.path(), syncs).unwrap();
    image.create_store(1, GEOMETRY.bytes()).unwrap();
    let mut store = reopen(&image);
    store.take_up_journal(&image, 1).unwrap();
    (directory, image, store)
}

#[test]
fn a_nearly_full_store_agrees_with_a_map_through_reopenings() {
    compare_with_a_map(false, 3000);
}

#[test]
fn a_nearly_full_store_that_is_synced_agrees_with_a_map() {
    compare_with_a_map(true, 600);
}

fn compare_with_a_map(syncs: bool, steps: usize) {
    let (_directory, image, mut store) = in_image_that(syncs);
    let (mut random, mut model) = (fastrand::Rng::with_seed(1), BTreeMap::new());
    let mut refusals = 0;
    for step in 0..steps {
        let key = key(random.u8(..40));
        let longest = [1, 600, 20_001][random.usize(..3)];
        let mut value = vec![0; random.usize(..longest)];
        random.fill(&mut value);
        if random.u8(..5) == 0 {
            assert_eq!(store.delete(&key).unwrap().is_some(), model.remove(key.bytes()).is_some());
        } else if store.has_room(store.find(&key), value.len()) {
            put(&mut store, key, &value).unwrap();
            model.insert(key.bytes().to_vec(), value);
        } else {
            refusals += 1;
        }
        if step % 100 == 0 {
            assert_eq!(contents(&mut store), model);
            image.syncer().wait().unwrap();
            store = reopen(&image);
            store.take_up_journal(&image, 1).unwrap();
            assert_eq!(contents(&mut store), model);
        }
        assert_eq!(store.used(), model.values().map(|value| charge(value.len())).sum::<u64>());
    }
    assert!(refusals > 10, "the store was full only {refusals} times");
}

#[test]
fn deleting_small_values_frees_each_page_with_its_last_one() {
    let (_directory, _image, mut store) = in_image();
    (0..8).for_each(|number| put(&mut store, key(number), &[number; 1000]).unwrap());

    let whole_pages = (0..8).map(|number| {
        store.delete(&key(number)).unwrap();
        store
            .freed()
            .map(|bytes| (bytes.end / 4096).saturating_sub(bytes.start.div_ceil(4096)))
            .sum()
    });

    assert_eq!(whole_pages.collect::<Vec<u64>>(), [0, 0, 0, 1, 0, 0, 0, 1]);
}

#[test]
fn a_failed_write_leaves_the_old_value() {
    let (_directory, image, mut store) = in_image();
    put(&mut store, key(0), b"old").unwrap();
    let before = contents(&mut store);

    for key in [key(0), key(1)] {
        let spoil = |piece: &mut [u8]| {
            piece.fill(9);
            Err(DiskFault)
        };
        assert_eq!(store.write(key, 3, spoil), Err(DiskFault));
    }

    assert_eq!(contents(&mut store), before);
    assert_eq!(contents(&mut reopen(&image)), before);
}

#[test]
fn changes_that_wait_for_the_disk_outlast_a_kill_and_harm_nothing_older() {
    let (_directory, image, mut store) = in_image_that(true);
    (0..3).for_each(|number| put(&mut store, key(number), &[number; 5000]).unwrap());
    image.syncer().wait().unwrap();
    let (old, held) = (contents(&mut store), hold_up(image.syncer()));

    put(&mut store, key(0), &[7; 5000]).unwrap();
    store.delete(&key(1)).unwrap();
    store.delete(&key(2)).unwrap();
    put(&mut store, key(3), &[8; 9000]).unwrap();
    put(&mut store, key(2), &[9; 100]).unwrap();

    let new = contents(&mut store);
    assert_eq!(new.values().map(Vec::len).collect::<Vec<_>>(), [5000, 100, 9000]);
    assert_eq!(store.find(&key(2)).unwrap().entry, 2, "no crash may leave the key in two entries");
    assert_eq!(contents(&mut reopen(&image)), new);
    assert_eq!(without_journal(&image), old);
    drop(held);
    image.syncer().wait().unwrap();
    assert_eq!(without_journal(&image), new);
    assert!(image.read_journal(1).unwrap().iter().all(|byte| *byte == 0));
}

#[test]
fn a_recorded_change_whose_value_never_reached_the_disk_is_ignored() {
    let (_directory, image, mut store) = in_image_that(true);
    put(&mut store, key(0), b"old").unwrap();
    image.syncer().wait().unwrap();
    let held = hold_up(image.syncer());
    image.syncer().submit(failing());
    put(&mut store, key(0), b"new").unwrap();
    let place = store.places(3).next().unwrap().start;
    store.flip(place, 1).unwrap();
    put(&mut store, key(1), b"whole").unwrap();
    drop(held);
    assert_eq!(image.syncer().wait(), Err(DiskFault));

    reopen(&image).take_up_journal(&image, 1).unwrap();

    assert_eq!(without_journal(&image).into_values().collect::<Vec<_>>(), [&b"old"[..], b"whole"]);
    assert_eq!(image.read_journal(1).unwrap(), [0u8; 0]);
}

#[test]
fn a_repair_drops_only_the_entries_that_may_be_wrong() {
    fn point(store: &mut PairStore, chunk: u64, length: u32, whole: bool) {
        store.commit(1, Word { chunk, length, whole }.pack()).unwrap();
    }
    type Damage = fn(&mut PairStore);
    let cases: [(Damage, &[u32]); 8] = [
        (|_| (), &[]),
        (|store| point(store, 1, 9, false), &[1]),
        (|store| point(store, 1 << 30, 9, true), &[1]),
        (|store| point(store, 1, 1500, true), &[1]),
        (|store| point(store, 3, 9, true), &[1, 3]),
        (|store| store.entry_mut(1)[16] = 200, &[1]),
        (|store| key(0).put_in(store.entry_mut(1)), &[0, 1]),
        (|store| *store.entry_mut(1) = *store.entry(0), &[1]),
    ];
    for (damage, dropped) in cases {
        let (_directory, image, mut store) = in_image();
        (0..5).for_each(|number| put(&mut store, key(number), &[number; 9]).unwrap());
        let mut expected = contents(&mut store);
        expected.retain(|key, _| !dropped.contains(&key[0].into()));
        damage(&mut store);

        assert_eq!(repair(&image), dropped);

        assert_eq!(contents(&mut reopen(&image)), expected);
    }
}

#[test]
fn any_bytes_in_the_links_and_entries_can_be_repaired() {
    let (_directory, image, mut store) = in_image();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        for number in 0..200 {
            let [link, word] = [4, 1500].map(|longest| {
                Word {
                    chunk: random.u64(..300),
                    length: random.u32(..longest),
                    whole: random.bool(),
                }
                .pack()
            });
            *store.link(number.into()) = link;
            random.fill(store.entry_mut(number));
            store.entry_mut(number)[16] = random.u8(..20);
            store.commit(number, word).unwrap();
        }
        repair(&image);
        let mut store = reopen(&image);
        assert_eq!(contents(&mut store).len(), store.count());
    }
}
