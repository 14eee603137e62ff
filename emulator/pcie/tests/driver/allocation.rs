//! The cost of a command in steady state.

use nvmelab_spec::nvm::Opcode;
use nvmelab_spec::{Command, zoned};
use nvmelab_testkit::fixture::{Fixture, PLAIN, io};
use nvmelab_testkit::layout::{DATA, IO};

fn burst(fixture: &mut Fixture) {
    for lba in 0..16 {
        fixture.submit(IO, io(Opcode::Write, lba * 16, 16));
        fixture.submit(IO, io(Opcode::Read, lba * 32, 16));
    }
    fixture.poll();
    assert_eq!(
        std::iter::from_fn(|| fixture.reap(IO)).filter(|entry| entry.status.code() == 0).count(),
        32
    );
}

#[test]
fn reads_and_writes_allocate_nothing() {
    for profile in [
        PLAIN,
        "namespace.1 = { size = '16M', metadata = 16, protection = 2 }",
        "namespace.1.size = '256K'\nflash.erase_unit = '64K'\nfdp = {}",
    ] {
        let mut fixture = Fixture::new(profile);
        (0..10).for_each(|_| burst(&mut fixture));

        let allocations =
            allocation_counter::measure(|| (0..100).for_each(|_| burst(&mut fixture)));

        assert_eq!(allocations.count_total, 0, "{profile}");
    }
}

#[test]
fn overwrites_through_a_full_write_cache_allocate_nothing() {
    let mut fixture = Fixture::new(&format!("{PLAIN}\ncontroller.cache_size = '64K'"));
    // The cache keeps no copy of zeroes.
    fixture.machine.put(DATA, &[1_u8; 8192]);
    // A page changes its frame. The others are copied, and the longest lies in scattered frames.
    let writes =
        [(0, 8), (8, 8), (3, 1), (0, 16)].map(|(lba, count)| io(Opcode::Write, lba, count));
    let mut run = || writes.iter().cycle().take(1600).for_each(|each| fixture.succeed(IO, *each));
    run();

    assert_eq!(allocation_counter::measure(run).count_total, 0);
}

#[test]
fn appends_and_replaced_values_allocate_nothing() {
    let append = Command { opcode: zoned::Opcode::Append.0, ..io(Opcode::Write, 0, 8) };
    let [store, retrieve] = [Opcode::Write, Opcode::Read].map(|same| Command {
        cdw11: 4,
        cdw12: 0,
        ..io(same, 4096, 1)
    });
    for (kind, commands) in [("zoned", [append, append]), ("kv", [store, retrieve])] {
        let mut fixture = Fixture::new(&format!("{PLAIN}\nnamespace.1.kind = '{kind}'"));
        let mut run =
            |count| commands.iter().cycle().take(count).for_each(|each| fixture.succeed(IO, *each));
        run(4);

        assert_eq!(allocation_counter::measure(|| run(200)).count_total, 0, "{kind}");
    }
}

#[test]
fn a_burst_of_completions_raises_one_interrupt() {
    let mut fixture = Fixture::new(PLAIN);
    fixture.machine.interrupts.set(0);

    burst(&mut fixture);

    assert_eq!(fixture.machine.interrupts.get(), 1);
}
