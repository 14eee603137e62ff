use fastrand::Rng;

use super::Cells::{Native, Slc};
use super::*;

const NAND: NandSettings = NandSettings {
    channels: 2,
    dies: 2,
    planes: 1,
    page_size: 2 * PAGE,
    block_size: 16 * PAGE,
    page_read: 100,
    page_program: 1000,
    slc_read: 30,
    slc_program: 200,
    erase: 5000,
    program_suspend: None,
    erase_suspend: None,
    reads_first: true,
    cache_register: true,
    transfer: 10,
    write_buffer: 8 * PAGE,
};

fn read(nand: &mut Nand, now: u64, places: Range<u64>) -> u64 {
    nand.read(now, places.map(|place| (place, Native)))
}

/// Programs the first flash page of the first die.
fn program(nand: &mut Nand, now: u64) -> u64 {
    nand.write_through(now, 0..1, Native, true)
}

#[test]
fn reads_queue_for_their_die_and_their_channel_and_nothing_else() {
    let mut nand = Nand::new(NAND);
    // Places 0 and 8 share a die, which shares a channel with that of place 4.
    let ends = [0, 8, 2, 4].map(|place| read(&mut nand, 0, place..place + 1));
    assert_eq!(ends, [110, 210, 110, 120]);
}

#[test]
fn writes_are_free_until_the_buffer_is_full_and_a_flush_waits_for_them() {
    let mut nand = Nand::new(NAND);

    let ends: Vec<_> = (0..10).map(|place| nand.write(0, place..place + 1, Native)).collect();

    assert_eq!(ends, [0, 0, 0, 0, 0, 0, 0, 0, 0, 1020]);
    assert_eq!(nand.flush(0), 2040);
}

#[test]
fn sustained_writes_of_any_size_go_at_the_rate_of_all_the_planes() {
    for (planes, size, cells, time) in
        [(1, 1, Native, 1000), (1, 15, Slc, 200), (2, 3, Native, 1000), (3, 40, Native, 1000)]
    {
        let mut nand = Nand::new(NandSettings { planes, write_buffer: 96 * PAGE, ..NAND });

        let starts = (0..24_000 / size).map(|nth| nth * size);
        let now = starts.fold(0, |now, start| nand.write(now, start..start + size, cells));

        let rows = 24_000 / 2 / planes;
        assert_eq!((nand.flush(now) / time, nand.operations().programs), (rows / 4, rows));
    }
}

#[test]
fn one_operation_takes_all_the_planes_and_only_their_pages_are_transferred() {
    let mut nand = Nand::new(NandSettings { planes: 4, ..NAND });

    assert_eq!(read(&mut nand, 0, 0..8), 100 + 8 * 10);
    assert_eq!(nand.write_through(1000, 0..5, Native, true), 1000 + 6 * 10 + 1000);
    assert_eq!(program(&mut nand, 3000), 3000 + 2 * 10 + 1000);
    assert_eq!(nand.erase(5000, 16 * NAND.block_size), 5000 + 5000);
    assert_eq!(nand.erase(10_000, 17 * NAND.block_size), 10_000 + 2 * 5000);

    let counts = Operations { reads: 1, programs: 2, erases: 9, multi_plane: 10, suspensions: 0 };
    assert_eq!(nand.operations(), counts);
}

#[test]
fn a_read_waits_for_the_operation_under_way_and_delays_the_rest() {
    let mut nand = Nand::new(NAND);
    assert_eq!(nand.erase(0, 8 * NAND.block_size), 10_000);
    assert_eq!(program(&mut nand, 0), 11_000);

    assert_eq!(read(&mut nand, 1, 0..1), 5110);
    assert_eq!(read(&mut nand, 6000, 0..1), 10_210);
    assert_eq!(program(&mut nand, 6001), 12_200);
}

#[test]
fn without_priority_a_read_waits_for_the_whole_queue() {
    let mut nand = Nand::new(NandSettings { reads_first: false, ..NAND });
    nand.erase(0, 4 * NAND.block_size);
    assert_eq!(program(&mut nand, 0), 6000);

    assert_eq!(read(&mut nand, 1, 0..1), 6110);
}

#[test]
fn without_a_cache_register_a_die_waits_for_each_transfer() {
    for reads_first in [true, false] {
        let mut nand = Nand::new(NandSettings { cache_register: false, reads_first, ..NAND });

        assert_eq!([0; 2].map(|now| read(&mut nand, now, 0..1)), [110, 2 * 110]);
        nand.relocate(0, &[0, 1], Native, 8);
        assert_eq!(program(&mut nand, 0), 2 * 110 + 120 + 2 * 1020);
    }
}

#[test]
fn reads_share_a_suspension_and_the_operation_resumes_after_them() {
    let mut nand = Nand::new(NandSettings { erase_suspend: Some(40), ..NAND });
    nand.erase(0, 4 * NAND.block_size);

    let ends = [1000, 1001].map(|now| read(&mut nand, now, 0..1));

    assert_eq!(ends, [1000 + 40 + 110, 1000 + 40 + 210]);
    assert_eq!(nand.idle_at(), 5000 + 40 + 200);
    // An erase that ends sooner than it could be suspended is left to end.
    assert_eq!(read(&mut nand, 5210, 0..1), 5240 + 110);
    assert_eq!(program(&mut nand, 6000), 7020);
    assert_eq!(read(&mut nand, 6500, 0..1), 7020 + 110);
    nand.drain();
    assert_eq!(nand.operations().suspensions, 1);
}

/// The work that is left of an operation of length T is uniform, so a read waits T / 2 on average.
/// With a suspension of S it waits the lesser of the two, which is S - S * S / 2T on average.
#[test]
fn the_mean_wait_of_a_read_at_a_busy_die_follows_the_closed_form() {
    for (is_erase, suspend, expected) in
        [(false, None, 500), (false, Some(400), 320), (true, None, 2500), (true, Some(1000), 900)]
    {
        let (program_suspend, erase_suspend) =
            if is_erase { (None, suspend) } else { (suspend, None) };
        let mut nand =
            Nand::new(NandSettings { program_suspend, erase_suspend, transfer: 0, ..NAND });
        let (mut random, mut now, mut waited) = (Rng::with_seed(1), 0, 0);
        for _ in 0..4000 {
            now += random.u64(20_000..40_000);
            while nand.dies[0].idle_at <= now {
                let before = nand.dies[0].idle_at;
                let _ = if is_erase {
                    nand.erase(before, 4 * NAND.block_size)
                } else {
                    program(&mut nand, before)
                };
            }
            waited += read(&mut nand, now, 0..1) - now - NAND.page_read;
        }
        let mean = waited / 4000;
        assert!(mean.abs_diff(expected) * 33 < expected, "{mean} against {expected}");
    }
}

#[test]
fn collection_and_folding_hold_up_the_writes_behind_them() {
    for (cells, read_time) in [(Native, 100), (Slc, 30)] {
        let mut nand = Nand::new(NAND);
        (0..2).for_each(|slot| nand.relocate(0, &[slot], cells, (8 + slot).into()));
        // One read of the flash page and two programs. The transfers overlap those.
        assert_eq!(program(&mut nand, 0), read_time + 2000);
    }
}
