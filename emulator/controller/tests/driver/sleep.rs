//! No command is lost around the moment that the controller goes to sleep.

use nvmelab_controller::Rest;
use nvmelab_spec::feature::FeatureId;
use nvmelab_spec::{Command, admin, nvm};
use nvmelab_testkit::layout::{EVENT_INDEXES, IO, SHADOW};
use nvmelab_testkit::rig::{PLAIN, Rig, io};
use vm_memory::Bytes;

const TAIL: u64 = 8 * IO as u64;

fn shadowed() -> Rig {
    let mut rig = Rig::new(PLAIN);
    let (opcode, dptr) = (admin::Opcode::DoorbellBufferConfig.0, [SHADOW, EVENT_INDEXES]);
    rig.succeed(0, Command { opcode, dptr, ..Default::default() });
    rig
}

fn submit_by_shadow(rig: &mut Rig) {
    let tail = rig.place(IO, io(nvm::Opcode::Read, 0, 1));
    rig.machine.put(SHADOW + TAIL, &tail);
}

#[test]
fn a_command_that_slips_in_before_sleep_is_run_and_the_next_is_rung_for() {
    let mut rig = shadowed();
    submit_by_shadow(&mut rig);

    assert_eq!(rig.prepare_to_sleep(), Rest::NotYet);
    assert!(rig.reap(IO).is_some());
    assert_eq!(rig.prepare_to_sleep(), Rest::UntilRung);
    assert_eq!(rig.machine.memory.read_obj::<u32>((EVENT_INDEXES + TAIL) as usize).unwrap(), 1);
}

#[test]
fn a_late_register_write_does_not_take_a_shadowed_tail_backwards() {
    let mut rig = shadowed();
    submit_by_shadow(&mut rig);
    submit_by_shadow(&mut rig);
    rig.poll();

    rig.write_register(0x1000 + TAIL, 1u32);
    rig.poll();

    assert_eq!(std::iter::from_fn(|| rig.reap(IO)).count(), 2);
}

#[test]
fn a_coalesced_interrupt_sets_the_alarm() {
    let mut rig = Rig::new(PLAIN);
    let (opcode, cdw10) = (admin::Opcode::SetFeatures.0, FeatureId::InterruptCoalescing.0.into());
    rig.succeed(0, Command { opcode, cdw10, cdw11: 0x0a07, ..Default::default() });
    rig.machine.interrupts.set(0);

    rig.succeed(IO, io(nvm::Opcode::Read, 0, 1));
    while let Rest::Until(deadline) = rig.prepare_to_sleep() {
        assert_eq!(rig.machine.interrupts.get(), 0);
        rig.clock.advance_to(deadline);
    }

    assert_eq!(rig.machine.interrupts.get(), 1);
}
