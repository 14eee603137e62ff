//! A drive that does not keep its data.

use nvmelab_config::profile;
use nvmelab_spec::nvm::{DatasetRange, IoCdw12, Opcode, Prinfo};
use nvmelab_spec::{Command, Status, admin};
use nvmelab_testkit::fixture::{Fixture, PLAIN, admin, io};
use nvmelab_testkit::layout::{DATA, IO};
use vm_memory::Bytes;

const ERROR_RECOVERY: u32 = 5;
const DULBE: u32 = 1 << 16;

fn dataless(keys: &str) -> Fixture {
    Fixture::new(&format!("{PLAIN}\ncontroller.keep_data = false\n{keys}"))
}

fn bytes<const N: usize>(fixture: &Fixture, address: u64) -> [u8; N] {
    let mut bytes = [0; N];
    fixture.machine.memory.read_slice(&mut bytes, address as usize).expect("it is in memory");
    bytes
}

#[test]
fn written_blocks_read_as_zeroes_and_are_told_from_unwritten_ones() {
    let mut fixture = dataless("");
    let dulbe = admin(admin::Opcode::SetFeatures, ERROR_RECOVERY, DULBE);
    fixture.succeed(0, Command { nsid: 1, ..dulbe });
    fixture.machine.put(DATA, &[7u8; 1024]);

    fixture.succeed(IO, io(Opcode::Write, 8, 2));

    fixture.succeed(IO, io(Opcode::Read, 8, 2));
    assert_eq!(bytes(&fixture, DATA), [0; 1024]);
    assert_eq!(fixture.run(IO, io(Opcode::Read, 8, 3)), Some(Status::DeallocatedBlock));
}

#[test]
fn a_flash_page_is_freed_only_with_its_last_block() {
    let mut fixture = dataless("flash.erase_unit = '1M'");
    fixture.succeed(IO, io(Opcode::Write, 0, 8));
    let mut live_after_trimming = |slba, blocks| {
        fixture.machine.put(DATA, &DatasetRange { attributes: 0, blocks, slba });
        let trim = Command { cdw11: 0b100, ..io(Opcode::DatasetManagement, 0, 1) };
        fixture.succeed(IO, trim);
        fixture.drive.counters(&Default::default())["flash"]["live_bytes"].as_u64()
    };

    assert_eq!([live_after_trimming(0, 7), live_after_trimming(7, 1)], [Some(4096), Some(0)]);
}

#[test]
fn a_writes_protection_is_checked_and_a_read_escapes_the_checks() {
    let mut fixture = dataless("namespace.1.metadata = 8\nnamespace.1.protection = 1");
    let with = |opcode, prinfo| Command {
        cdw12: IoCdw12::new().with_prinfo(prinfo).into(),
        ..io(opcode, 0, 1)
    };
    let checked = Prinfo::new().with_check_guard(true);
    fixture.machine.put(DATA, &[7u8; 512]);

    assert_eq!(fixture.run(IO, with(Opcode::Write, checked)), Some(Status::GuardCheckError));
    fixture.succeed(IO, with(Opcode::Write, Prinfo::new().with_pract(true)));
    fixture.succeed(IO, with(Opcode::Read, checked));
    assert_eq!(bytes(&fixture, DATA + 0x2000), [0xff; 8]);
}

#[test]
fn a_zones_write_pointer_moves() {
    let mut fixture = dataless("namespace.1.kind = 'zoned'");

    fixture.succeed(IO, io(Opcode::Write, 0, 2));

    assert_eq!(fixture.run(IO, io(Opcode::Write, 0, 2)), Some(Status::ZoneInvalidWrite));
    fixture.succeed(IO, io(Opcode::Write, 2, 2));
}

#[test]
fn what_needs_the_data_is_refused() {
    for keys in [
        "controller.move_data = false",
        "controller.cache_size = '1M'",
        "namespace.2 = { kind = 'kv', size = '16M' }",
        "fault.bad = { command = 'read', corrupt = 'data' }",
    ] {
        let text = format!("{PLAIN}\ncontroller.keep_data = false\n{keys}");
        let error = format!("{:#}", profile::parse(&text, &[]).expect_err(keys));
        assert!(error.contains("keep_data"), "{error}");
    }
}
