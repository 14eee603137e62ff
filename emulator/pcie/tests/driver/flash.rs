//! The SLC cache and idle time, on a drive with one die, whose times can be worked out by hand.

use std::time::Duration;

use fastrand::Rng;
use nvmelab_config::profile;
use nvmelab_drive::{QueueCounters, Rest};
use nvmelab_spec::Status;
use nvmelab_spec::nvm::Opcode;
use nvmelab_testkit::fixture::{Fixture, io};
use nvmelab_testkit::layout::IO;

const PAGES: u32 = 2048;
/// The pages in an erase unit, and in the SLC cache.
const UNIT: u64 = 64;
const CACHE: u64 = 4 * UNIT;
const DRIVE: &str = "namespace.1 = { size = '8M', block_size = 4096 }
    flash.erase_unit = '256K'
    flash.spare = '25%'";
const SLC: &str = "flash.slc_cache = '1M'";
const DIE: &str = "[latency.flash]
    channels = 1
    dies = 1
    page_size = '4K'
    block_size = '256K'
    write_buffer = 0
    page_read = '50us'
    page_program = '1ms'
    erase = '2ms'";
const SLC_TIMES: &str = "slc_read = '20us'\nslc_program = '100us'";
/// The microseconds that it takes to fold a unit whose pages are all valid.
const FOLD: u64 = UNIT * (20 + 1000) + 2000;

fn drive(lines: &[&str]) -> Fixture {
    Fixture::new(&format!("{DRIVE}\n{}", lines.join("\n")))
}

/// Runs a command for each page, one at a time, and returns the microseconds that they took.
fn run(fixture: &mut Fixture, opcode: Opcode, pages: impl IntoIterator<Item = u32>) -> u64 {
    let start = fixture.clock.now();
    for page in pages {
        if fixture.run(IO, io(opcode, page, 1)).is_none() {
            fixture.clock.advance_to(fixture.drive.next_completion(0).expect("it is in flight"));
            fixture.poll();
            assert_eq!(fixture.reap_all(IO), [(0, Status::Success)]);
        }
    }
    (fixture.clock.now() - start).as_micros().try_into().expect("it is short")
}

fn write(fixture: &mut Fixture, pages: impl IntoIterator<Item = u32>) -> u64 {
    run(fixture, Opcode::Write, pages)
}

fn uniform(span: u32, count: u64, seed: u64) -> impl Iterator<Item = u32> {
    let mut random = Rng::with_seed(seed);
    (0..count).map(move |_| random.u32(..span))
}

/// One of the flash's counts of bytes, in pages.
fn pages(fixture: &Fixture, name: &str) -> u64 {
    let counters = fixture.drive.counters(&QueueCounters::default());
    counters["flash"][format!("{name}_bytes")].as_u64().expect("there is such a counter") / 4096
}

#[test]
fn writes_are_fast_until_the_slc_cache_is_full() {
    for (when_full, later, folded) in
        [("fold", CACHE * 100 + 4 * FOLD, CACHE), ("Bypass", CACHE * 1000, 0)]
    {
        let mut fixture = drive(&[SLC, &format!("flash.slc_full = '{when_full}'"), DIE, SLC_TIMES]);

        let times = [write(&mut fixture, 0..256), write(&mut fixture, 256..512)];

        assert_eq!(times, [CACHE * 100, later]);
        assert_eq!(["folded", "media"].map(|name| pages(&fixture, name)), [folded, 512 + folded]);
        let reads = [0, 511].map(|page| run(&mut fixture, Opcode::Read, [page]));
        assert_eq!(reads, if folded > 0 { [50, 20] } else { [20, 50] });
    }
}

/// A page is folded unless one of the writes that follow it into the cache replaces it.
#[test]
fn the_share_of_writes_that_is_folded_follows_the_closed_form() {
    const WRITES: u64 = 100 * UNIT;
    let mut fixture = drive(&[SLC]);

    write(&mut fixture, uniform(300, CACHE + WRITES, 1));

    let survives = |followers: u64| (1.0 - 1.0 / 300f64).powf(followers as f64);
    let expected = (CACHE - UNIT..CACHE).map(survives).sum::<f64>() / UNIT as f64;
    let measured = pages(&fixture, "folded") as f64 / WRITES as f64;
    assert!((measured / expected - 1.0).abs() < 0.03, "{measured} against {expected}");
}

#[test]
fn idle_time_folds_one_unit_after_another_and_then_the_drive_sleeps() {
    let mut fixture = drive(&[SLC, "flash.idle_after = '3s'", DIE, SLC_TIMES]);
    write(&mut fixture, 0..250);
    let mut folded_after = |microseconds| {
        fixture.wait(Duration::from_micros(microseconds));
        pages(&fixture, "folded") / UNIT
    };

    let folded = [2_999_999, 1, FOLD - 1, 1, 100 * FOLD].map(&mut folded_after);

    assert_eq!(folded, [0, 1, 1, 2, 3]);
    assert_eq!(["idle", "slc_used"].map(|name| pages(&fixture, name)), [3 * UNIT, 250 - 3 * UNIT]);
    assert_eq!(fixture.prepare_to_sleep(), Rest::UntilCalled);
}

#[test]
fn a_write_waits_for_the_idle_work_under_way_and_ends_it_however_often_the_drive_is_polled() {
    for polls in [1, 1000] {
        let mut fixture = drive(&[SLC, DIE, SLC_TIMES]);
        write(&mut fixture, 0..256);
        let pause = Duration::from_secs(1) + Duration::from_micros(FOLD + 5000);
        (0..polls).for_each(|_| fixture.wait(pause / polls));

        assert_eq!(write(&mut fixture, [300]), FOLD - 5000 + 100);
        fixture.wait(Duration::from_millis(999));
        assert_eq!(pages(&fixture, "folded"), 2 * UNIT);
    }
}

#[test]
fn idle_collection_makes_room_for_a_burst_of_its_share_of_the_spare_space() {
    const HALF_THE_SPARE: u64 = PAGES as u64 / 4 / 2;
    let mut fixture = drive(&["flash.idle_collection = '50%'"]);
    write(&mut fixture, (0..PAGES).chain(uniform(PAGES, 2000, 1)));
    assert_eq!(pages(&fixture, "idle"), 0);
    let busy = pages(&fixture, "moved");

    fixture.wait(Duration::from_secs(1));

    let rested = pages(&fixture, "moved");
    assert_eq!(pages(&fixture, "idle"), rested - busy);
    write(&mut fixture, uniform(PAGES, HALF_THE_SPARE - 1, 2));
    assert_eq!(pages(&fixture, "moved"), rested);
    write(&mut fixture, uniform(PAGES, 2 * UNIT, 3));
    assert!(pages(&fixture, "moved") > rested);
}

#[test]
fn a_drive_of_14_tib_maps_its_last_page() {
    let mut fixture = Fixture::new("namespace.1 = { size = '14T', block_size = 4096 }\n[flash]");

    write(&mut fixture, [0, (14 << 28) - 1, (14 << 28) - 1]);

    assert_eq!(["host", "live"].map(|name| pages(&fixture, name)), [3, 2]);
}

#[test]
fn a_key_that_would_have_no_effect_is_refused() {
    let timed = format!("{DRIVE}\n{DIE}");
    for (settings, expected) in [
        ("flash.slc_cache=300K", "flash.slc_cache: 300 KiB is not a whole number"),
        ("flash.slc_cache=9M", "flash.slc_cache: 9 MiB is out of range"),
        ("flash.slc_full=fold", "flash.slc_full: there is no SLC cache"),
        ("flash.idle_after=1s", "flash.idle_after: nothing is done"),
        ("flash.idle_collection=0%", "flash.idle_collection: 0% is out of range"),
        ("flash.slc_cache=1M fdp.handles=2", "flash.slc_cache: folding would mix"),
        (
            "flash.slc_cache=1M namespace.1.kind=zoned namespace.1.zone_size=1M",
            "flash.slc_cache: zones",
        ),
        (
            "flash.idle_collection=9% namespace.1.kind=zoned namespace.1.zone_size=1M",
            "flash.idle_collection: zones",
        ),
        ("namespace.1.size=14T", "flash: with its spare space"),
        ("latency.flash.slc_read=1us", "latency.flash.slc_read: there is no SLC cache"),
        ("latency.flash.cache_register=false", "or set channel_bandwidth"),
        ("latency.flash.planes=0", "latency.flash.planes: 0 is out of range"),
        ("latency.flash.planes=3 latency.flash.write_buffer=16K", "use \"24 KiB\""),
        ("latency.flash.erase_suspend=2ms", "latency.flash.erase_suspend: erase takes only 2ms"),
        ("latency.flash.program_suspend=1us latency.flash.reads_first=false", "set reads_first"),
    ] {
        let settings: Vec<_> = settings.split(' ').map(String::from).collect();

        let refusal = profile::parse(&timed, &settings).expect_err(expected).to_string();

        assert!(refusal.contains(expected), "{refusal}");
    }
}
