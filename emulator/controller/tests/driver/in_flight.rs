//! Commands that wait, and the slots that they hold in their completion queues.

use std::time::Duration;

use nvmelab_spec::admin::Opcode;
use nvmelab_spec::{Command, Status, nvm};
use nvmelab_testkit::layout::{ENTRIES, IO};
use nvmelab_testkit::rig::{PLAIN, Rig, admin, io};

const SLOTS: u64 = ENTRIES as u64 - 1;
const SECOND: Duration = Duration::from_secs(1);

/// A drive that delays each Read by a second, and holds each Write.
fn slow_drive() -> Rig {
    Rig::new(&format!(
        "{PLAIN}\nlatency.read = '1s'\nfault.a = {{ command = 'write', hold = true }}"
    ))
}

/// Sends Reads and Writes by turns, and returns how many commands the I/O queue has had fetched.
fn send(rig: &mut Rig, count: u16) -> u64 {
    for (cid, opcode) in (0..count).zip([nvm::Opcode::Read, nvm::Opcode::Write].into_iter().cycle())
    {
        rig.submit(IO, Command { cid, ..io(opcode, 0, 1) });
        rig.poll();
    }
    rig.drive.counters()["queues"][1]["commands"].as_u64().expect("it is a count")
}

#[test]
fn no_command_is_fetched_while_every_slot_is_held() {
    let mut rig = slow_drive();
    assert_eq!(send(&mut rig, 70), SLOTS);

    rig.wait(SECOND);
    assert_eq!(rig.reap_all(IO).len(), 32);
    assert_eq!(send(&mut rig, 30), SLOTS + 32);
}

#[test]
fn deleting_a_submission_queue_drops_its_commands_and_frees_their_slots() {
    let mut rig = slow_drive();
    send(&mut rig, 40);

    rig.succeed(0, admin(Opcode::DeleteSq, IO.into(), 0));
    let [_, create_sq] = rig.create_queues();
    rig.succeed(0, create_sq);

    rig.wait(SECOND);
    assert_eq!(rig.drive.release_held(0, &rig.machine, None), Ok(0));
    assert_eq!(rig.reap_all(IO), []);
    assert_eq!(send(&mut rig, 70), SLOTS);
}

#[test]
fn abort_ends_a_held_command_and_leaves_one_that_has_run() {
    let mut rig = slow_drive();
    send(&mut rig, 4);

    for cid in [0, 1] {
        rig.succeed(0, admin(Opcode::Abort, cid << 16 | u32::from(IO), 0));
    }

    assert_eq!(rig.reap_all(IO), [(1, Status::AbortRequested)]);
    assert_eq!(rig.drive.release_held(0, &rig.machine, None), Ok(1));
    rig.wait(SECOND);
    assert_eq!(rig.reap_all(IO), [3, 0, 2].map(|cid| (cid, Status::Success)));
}

#[test]
fn a_dropped_interrupt_stays_dropped_through_a_delay() {
    let rule = "fault.a = { command = 'read', nth = 1, drop = 'interrupt' }";
    let mut rig = Rig::new(&format!("{PLAIN}\nlatency.read = '1s'\n{rule}"));
    rig.machine.interrupts.set(0);

    for interrupts in [0, 1] {
        assert_eq!(rig.run(IO, io(nvm::Opcode::Read, 0, 1)), None);
        rig.wait(SECOND);

        assert_eq!(rig.reap_all(IO), [(0, Status::Success)]);
        assert_eq!(rig.machine.interrupts.get(), interrupts);
    }
}

#[test]
fn a_rule_amends_an_event_request_when_that_completes() {
    let rule = "fault.a = { command = 'event-request', result = 7 }";
    let mut rig = Rig::new(&format!("{PLAIN}\n{rule}"));
    assert_eq!(rig.run(0, admin(Opcode::EventRequest, 0, 0)), None);

    // No queue has this doorbell.
    rig.write_register(0x1800, 1u32);
    rig.poll();

    assert_eq!(rig.reap(0).map(|completion| completion.result), Some(7));
}
