use super::*;
use crate::{Blocks, Fill, Geometry, Mark, SharedBlocks};

const BLOCK: usize = 512;
const PER_PAGE: u64 = (FRAME / BLOCK) as u64;

fn write(store: &mut BlockStore, blocks: &Range<u64>, bytes: &[u8]) {
    let fill = |place: Blocks<&mut [u8]>| {
        place.data.copy_from_slice(bytes);
        Ok::<_, DiskFault>(())
    };
    store.write_atomically(blocks.clone(), fill).unwrap();
}

fn noise(blocks: &Range<u64>, random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = vec![0; index(blocks.end - blocks.start) * BLOCK];
    random.fill(&mut bytes);
    bytes
}

/// For each block, whether it is readable, and then any data that it has.
fn contents(store: &mut BlockStore, blocks: &Range<u64>) -> Vec<(bool, Option<Vec<u8>>)> {
    let mut found = Vec::new();
    let visit = |run: Range<u64>, it: Option<Blocks<&[u8]>>| {
        found.extend((0..run.count()).map(|nth| Some(it?.data[nth * BLOCK..][..BLOCK].to_vec())));
        Ok::<_, DiskFault>(())
    };
    store.read(blocks.clone(), visit).unwrap();
    let readable = |lba| store.find(lba..lba + 1, Mark::Unreadable, true).is_none();
    let pairs = blocks.clone().map(readable).zip(found);
    pairs.map(|(readable, data)| (readable, data.filter(|_| readable))).collect()
}

fn snapshot_of(store: &mut BlockStore, blocks: &Range<u64>) -> Vec<u8> {
    let mut snapshot = Vec::new();
    let keep = |piece: &[u8]| {
        snapshot.extend_from_slice(piece);
        Ok(())
    };
    store.snapshot(blocks, keep).unwrap();
    snapshot
}

#[test]
fn retained_copies_stay_whole_and_take_no_more_chunks_than_they_need() {
    const BLOCKS: u64 = 10_000;
    let geometry = Geometry { blocks: BLOCKS, block_size: BLOCK, metadata_size: 0, annex: 0 };
    let (mut store, mut random) =
        (BlockStore::in_memory(geometry).unwrap(), fastrand::Rng::with_seed(1));
    write(&mut store, &(100..BLOCKS), &noise(&(100..BLOCKS), &mut random));
    let (mut queue, mut across_chunks) = (SnapshotQueue::default(), 0);
    let mut model = VecDeque::<(SnapshotPlace, Range<u64>, Vec<u8>)>::new();
    for _ in 0..500 {
        let (starts, longest) = match random.u8(..10) {
            0..2 => (50, 50),
            2..5 => (BLOCKS, 8),
            5..9 => (BLOCKS, 600),
            _ => (200, BLOCKS),
        };
        let start = random.u64(..starts);
        let blocks = start..BLOCKS.min(start + random.u64(1..=longest));
        let expected = snapshot_of(&mut store, &blocks);
        let room = if random.u8(..8) == 0 { 3000 } else { u64::MAX };

        let place = queue.push(&mut store, &blocks, room);

        assert_eq!(place.is_ok(), expected.len() as u64 <= room);
        // The command that a snapshot was for can fail.
        model.extend(place.ok().filter(|_| random.u8(..8) > 0).map(|it| (it, blocks, expected)));
        let dropped = if random.u8(..40) == 0 { model.len() } else { random.usize(..2) };
        for (place, blocks, expected) in model.drain(..dropped.min(model.len())) {
            let found = queue.get(&store, &blocks, &place);
            assert!(found == expected, "the snapshot of {blocks:?} has changed");
            across_chunks += usize::from(matches!(found, Cow::Owned(it) if !it.is_empty()));
        }
        let ends = model.front().zip(model.back()).map(|(oldest, newest)| [&oldest.0, &newest.0]);
        queue.retain(&mut store, ends);
        let span = ends.map_or(0, |[oldest, newest]| newest.bytes.end - oldest.bytes.start);
        assert!(queue.oldest_first.len() <= index(span) / CHUNK + 2);
        assert!(queue.spare.len() <= MOST_SPARE);
    }
    assert!(across_chunks > 10, "only {across_chunks} snapshots lay in several chunks");
}

/// The same changes go to a store that has no frames, and whose snapshots are plain vectors.
#[test]
fn a_store_whose_pages_move_agrees_with_one_whose_pages_stay() {
    const BLOCKS: u64 = 24 * PER_PAGE + 3;
    const CACHED: usize = 6;
    let geometry = Geometry { blocks: BLOCKS, block_size: BLOCK, metadata_size: 0, annex: 0 };
    let mut store = BlockStore::with_spare_frames(geometry, (CACHED * FRAME) as u64).unwrap();
    let mut model = BlockStore::in_memory(geometry).unwrap();
    let (mut queue, mut cache) = (SnapshotQueue::default(), VecDeque::<(_, _, Vec<u8>)>::new());
    let (mut random, all) = (fastrand::Rng::with_seed(1), 0..BLOCKS);
    let (mut moves, mut scattered_writes) = (0, 0);
    for round in 0..3000 {
        let (start, page) = (random.u64(..BLOCKS), random.u64(..BLOCKS / PER_PAGE) * PER_PAGE);
        let step = random.u8(..20);
        let blocks = match step < 10 || random.u8(..4) == 0 {
            true => page..page + PER_PAGE,
            false => start..BLOCKS.min(start + random.u64(1..40)),
        };
        let ends = cache.front().zip(cache.back());
        queue.retain(&mut store, ends.map(|((oldest, ..), (newest, ..))| [oldest, newest]));
        let (old, bytes) = (snapshot_of(&mut model, &blocks), noise(&blocks, &mut random));
        match step {
            0..15 => {
                let could_move = store.can_move(&blocks) && store.has_data_for(&blocks);
                let place = queue.take(&mut store, &blocks, u64::MAX).unwrap();
                assert_eq!(!place.frames.is_empty(), could_move, "the spare frames have run out");
                moves += usize::from(could_move);
                scattered_writes += usize::from(store.stages(&blocks));
                if random.u8(..10) == 0 {
                    queue.give_back(&mut store, &blocks, &place);
                } else {
                    write(&mut store, &blocks, &bytes);
                    write(&mut model, &blocks, &bytes);
                    cache.push_back((place, blocks.clone(), old));
                }
            }
            15..18 => {
                let place = queue.push(&mut store, &blocks, u64::MAX).unwrap();
                let fill =
                    [Fill::Unwritten, Fill::Unreadable, Fill::Zeroes(&[])][random.usize(..3)];
                store.fill(blocks.clone(), fill).unwrap();
                model.fill(blocks.clone(), fill).unwrap();
                cache.push_back((place, blocks.clone(), old));
            }
            18 => {
                for (place, blocks, old) in cache.drain(..).rev().filter(|_| random.bool()) {
                    let snapshot = queue.get(&store, &blocks, &place);
                    store.restore(&snapshot, blocks.clone()).unwrap();
                    model.restore(&old, blocks).unwrap();
                }
            }
            _ => {
                for each in [&mut store, &mut model] {
                    match round % 3 {
                        0 => each.forget_checkpoints(),
                        _ if each.replaced.is_empty() => each.checkpoint(),
                        _ => drop(each.roll_back(0).unwrap()),
                    }
                }
            }
        }
        cache.drain(..cache.len().saturating_sub(CACHED));

        assert!(contents(&mut store, &all) == contents(&mut model, &all), "after round {round}");
        assert_shared_read_agrees(&mut store, &blocks);
    }
    assert!(moves > 500 && scattered_writes > 200, "{moves} moves, {scattered_writes} scattered");
}

fn assert_shared_read_agrees(store: &mut BlockStore, blocks: &Range<u64>) {
    let expected: Vec<_> = contents(store, blocks).into_iter().filter_map(|it| it.1).collect();
    #[expect(unsafe_code)]
    // SAFETY: nothing else uses the store meanwhile.
    let shared = unsafe { SharedBlocks::of(store) };
    let check = |found: Option<Blocks<&[u8]>>| {
        assert!(found.map_or(&[][..], |it| it.data) == expected.concat());
        Ok::<_, DiskFault>(())
    };
    if shared.can_read(blocks) {
        shared.read(blocks, check).unwrap();
    }
}

#[test]
fn a_store_with_metadata_or_with_too_many_frames_moves_nothing() {
    let usual = Geometry { blocks: 8, block_size: FRAME, metadata_size: 0, annex: 0 };
    let geometries =
        [usual, Geometry { metadata_size: 8, ..usual }, Geometry { blocks: 1 << 32, ..usual }];

    let stores = geometries.map(|it| BlockStore::with_spare_frames(it, 1 << 20).unwrap());

    assert_eq!(stores.map(|store| store.can_move(&(0..1))), [true, false, false]);
}
