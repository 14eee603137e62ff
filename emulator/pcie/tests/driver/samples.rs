//! What a sample says of the commands that a host has sent, on the virtual clock.

use std::time::Duration;

use nvmelab_drive::{Latencies, PowerCut, Sample};
use nvmelab_spec::{Command, Status, nvm, zoned};
use nvmelab_testkit::fixture::{Fixture, PLAIN, io};
use nvmelab_testkit::layout::IO;

const MICROSECOND: Duration = Duration::from_micros(1);

fn count_and_mean(latencies: &Latencies) -> (u64, f64) {
    (latencies.count(), latencies.mean())
}

fn counts(Sample { completed, .. }: &Sample) -> [u64; 4] {
    [completed.reads.count(), completed.writes.count(), completed.others, completed.errors]
}

#[test]
fn a_burst_whose_commands_end_out_of_order_gives_each_its_own_kind_and_latency() {
    let mut fixture =
        Fixture::new(&format!("{PLAIN}\nlatency = {{ read = '80us', write = '20us' }}"));
    let _held = fixture.drive.sample();
    let [read, write, flush] = [nvm::Opcode::Read, nvm::Opcode::Write, nvm::Opcode::Flush];
    let commands = [io(read, 0, 8), io(write, 0, 1), io(flush, 0, 1), io(read, 1 << 30, 1)];
    (0..).zip(commands).for_each(|(cid, command)| fixture.submit(IO, Command { cid, ..command }));

    fixture.poll();
    fixture.wait(20 * MICROSECOND);
    fixture.wait(60 * MICROSECOND);

    let sample = fixture.drive.sample();
    assert_eq!(counts(&sample), [1, 1, 1, 1]);
    assert_eq!(count_and_mean(&sample.completed.reads), (1, 80_000.0));
    assert_eq!(count_and_mean(&sample.completed.writes), (1, 20_000.0));
    assert_eq!((sample.bytes_read, sample.bytes_written), (4096, 512));
}

#[test]
fn controllers_that_use_the_same_identifiers_are_timed_apart() {
    let mut fixture =
        Fixture::new(&format!("{PLAIN}\ncontroller.count = 2\nlatency.read = '80us'"));
    let _held = fixture.drive.sample();

    for step in [30, 50, 30, 0] {
        if fixture.drive.sample().time_ns < 80_000 {
            assert_eq!(fixture.run(IO, io(nvm::Opcode::Read, 0, 1)), None);
        }
        fixture.poll();
        fixture.clock.advance(step * MICROSECOND);
        fixture.switch();
    }

    assert_eq!(count_and_mean(&fixture.drive.sample().completed.reads), (2, 80_000.0));
}

#[test]
fn commands_are_timed_until_the_last_sample_is_dropped() {
    let mut fixture = Fixture::new(PLAIN);
    let read = |fixture: &mut Fixture| fixture.succeed(IO, io(nvm::Opcode::Read, 0, 1));
    read(&mut fixture);
    let (first, second) = (fixture.drive.sample(), fixture.drive.sample());

    drop(first);
    read(&mut fixture);
    assert_eq!(fixture.drive.sample().completed.reads.count(), 1);
    drop(second);
    read(&mut fixture);

    let sample = fixture.drive.sample();
    assert_eq!((sample.completed.reads.count(), sample.bytes_read), (0, 3 * 512));
}

#[test]
fn a_command_that_a_power_cut_drops_is_never_counted() {
    let mut fixture = Fixture::new(&format!("{PLAIN}\nlatency.read = '80us'"));
    let _held = fixture.drive.sample();
    assert_eq!(fixture.run(IO, io(nvm::Opcode::Read, 0, 1)), None);

    fixture.drive.cut_power(PowerCut::default()).expect("the cut is valid");
    fixture.wait(1000 * MICROSECOND);
    assert!(fixture.restart());
    assert_eq!(fixture.run(IO, io(nvm::Opcode::Write, 0, 1)), Some(Status::Success));

    let sample = fixture.drive.sample();
    assert_eq!((counts(&sample), sample.power_cuts), ([0, 1, 0, 0], 1));
}

#[test]
fn zones_are_counted_by_their_states() {
    let profile =
        "namespace.1 = { kind = 'zoned', size = '8M', zone_size = '1M', block_size = 512 }";
    let mut fixture = Fixture::new(profile);
    let send = |zone: u32, action: zoned::SendAction| Command {
        opcode: zoned::Opcode::ManagementSend.0,
        cdw12: 0,
        cdw13: action.0.into(),
        ..io(nvm::Opcode::Write, zone * 2048, 1)
    };
    (0..5).for_each(|zone| fixture.succeed(IO, io(nvm::Opcode::Write, zone * 2048, 1)));

    fixture.succeed(IO, send(0, zoned::SendAction::Finish));
    fixture.succeed(IO, send(1, zoned::SendAction::Close));
    fixture.succeed(IO, send(2, zoned::SendAction::Reset));

    let zones = fixture.drive.sample().zones.expect("the namespace is zoned");
    assert_eq!([zones.empty, zones.open, zones.closed, zones.full, zones.resets], [4, 2, 1, 1, 1]);
}
