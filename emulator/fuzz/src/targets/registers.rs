//! Registers, doorbells of each kind, resets, and memory that comes and goes.
//!
//! Any bytes can be fetched as commands here, so the guard is off. What must hold is that a
//! controller that is not running writes nothing, and that a reset recovers it.

use std::ops::Range;
use std::time::Duration;

use nvmelab_controller::{Host, Reset};
use nvmelab_spec::registers::{DOORBELLS, RESET_SUBSYSTEM, Register};
use nvmelab_spec::{Command, admin};
use nvmelab_testkit::layout::{EVENT_INDEXES, IO, MEMORY, SHADOW};
use nvmelab_testkit::rig::Rig;
use vm_memory::Bytes;

use crate::choices::Choices;
use crate::driver::Driver;
use crate::{commands, drives, pointers};

pub fn run(input: &[u8]) {
    let mut choices = Choices::new(input);
    let mut driver = drives::in_memory(&mut choices);
    driver.trust();
    while choices.remain() {
        act(&mut driver, &mut choices);
        if choices.below(4) < 3 {
            turn(&mut driver.rig, &mut choices);
        }
    }
    driver.request(br#"{"command": "fault-remove"}"#);
    driver.request(br#"{"command": "power-on"}"#);
    (driver.rig.machine.unmapped, driver.rig.machine.read_only) = (0..0, 0..0);
    assert!(driver.rig.recovers(), "a reset does not recover the controller");
}

fn act(driver: &mut Driver, choices: &mut Choices<'_>) {
    let rig = &mut driver.rig;
    let slot = if choices.one_in(8) { choices.within(0..1024) } else { choices.within(0..6) };
    match choices.below(32) {
        0..10 => {
            let (qid, commands) = commands::choose(choices, &rig.machine);
            let tail = commands.iter().fold(0, |_, command| rig.place(qid, *command));
            ring(rig, choices, 2 * u64::from(qid), tail);
        }
        10 | 11 => {
            let qid = choices.pick(&[IO, 0]);
            (0..=choices.below(64)).map_while(|_| rig.reap(qid)).for_each(drop);
        }
        12..16 => {
            let value = if choices.one_in(4) { choices.dword() } else { choices.below(64) };
            ring(rig, choices, slot, value);
        }
        16..19 => write_register(rig, choices),
        19 => {
            let (offset, bytes) = (choices.within(0..0x4000), choices.bytes(16));
            rig.drive.write_register(rig.id, &rig.machine, offset, bytes);
        }
        20 => {
            let offset = if choices.one_in(4) { choices.within(0..0x4000) } else { 4 * slot };
            rig.drive.read_register(rig.id, offset, &mut [0; 16][..choices.below(17) as usize]);
        }
        21 | 22 => {
            let wild = choices.one_in(4).then(|| [(); 2].map(|()| pointers::address(choices)));
            let (opcode, dptr) =
                (admin::Opcode::DoorbellBufferConfig.0, wild.unwrap_or([SHADOW, EVENT_INDEXES]));
            rig.submit(0, Command { opcode, dptr, ..Default::default() });
        }
        23 => rig.machine.unmapped = pages(choices),
        24 => rig.machine.read_only = pages(choices),
        25 => rig.machine.put(choices.within(0..MEMORY), choices.bytes(64)),
        28 => drop(rig.switch()),
        26 => rig.drive.reset(rig.id, &rig.machine, Reset::Function),
        27 => {
            let line = choices.word(
                r#"{"command":"fault-add","name":"a","set":["hold=true"]}
                {"command":"fault-add","name":"b","set":["hold=true","queue=0","probability=30%"]}
                {"command":"fault-add","name":"c","set":["delay=20us"]} {"command":"fault-release"}
                {"command":"fault-remove"} {"command":"power-cut","stay_off":true}
                {"command":"power-on"} {"command":"power-cut"} {"command":"fatal"}"#,
            );
            driver.request(line.as_bytes());
        }
        _ if rig.is_running() && choices.below(4) < 3 => {}
        _ => {
            (rig.machine.unmapped, rig.machine.read_only) = (0..0, 0..0);
            let _ = rig.restart();
        }
    }
}

fn pages(choices: &mut Choices<'_>) -> Range<u64> {
    let start = choices.within(0..MEMORY >> 12 >> 2) << 12;
    start..start + (choices.within(0..8) << 12)
}

/// By a trapped write, a store to the mapped page, or a store to the shadow.
fn ring(rig: &mut Rig, choices: &mut Choices<'_>, slot: u64, value: u32) {
    match choices.below(4) {
        0 | 1 => rig.write_register(DOORBELLS + 4 * slot, value),
        2 => rig.machine.doorbells().write_obj(value, 4 * slot as usize).unwrap(),
        _ => rig.machine.put(SHADOW + 4 * slot, &value),
    }
}

fn write_register(rig: &mut Rig, choices: &mut Choices<'_>) {
    let mut cc = [0; 4];
    rig.drive.read_register(rig.id, Register::Cc.0, &mut cc);
    let cc = u32::from_le_bytes(cc);
    match choices.below(8) {
        0 => rig.write_register(Register::Cc.0, 0x46_0061u32),
        1 => rig.write_register(Register::Cc.0, cc ^ 1),
        2 => rig.write_register(Register::Cc.0, cc ^ 1 << choices.below(32)),
        3 => rig.write_register(Register::Aqa.0, choices.dword() << 16 | choices.dword()),
        4 => rig.write_register(Register::Asq.0, pointers::address(choices)),
        5 => rig.write_register(Register::Acq.0, pointers::address(choices)),
        6 => rig.write_register(Register::Nssr.0, RESET_SUBSYSTEM),
        _ => rig.write_register(4 * choices.within(0..32), choices.dword()),
    }
}

/// What the event loop would do.
fn turn(rig: &mut Rig, choices: &mut Choices<'_>) {
    let (stopped, writes) = (!rig.is_running(), rig.machine.writes.get());
    rig.clock.advance(Duration::from_micros(5));
    match choices.below(4) {
        0 | 1 => drop(rig.turn()),
        2 => drop(rig.prepare_to_sleep()),
        _ => rig.drive.check_doorbells(rig.id, &rig.machine),
    }
    assert!(!stopped || rig.machine.writes.get() == writes, "a stopped controller has written");
}
