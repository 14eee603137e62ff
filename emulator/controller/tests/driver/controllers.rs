//! What one controller's commands mean for another.

use nvmelab_spec::admin::Opcode;
use nvmelab_spec::feature::{EventMask, FeatureId};
use nvmelab_spec::registers::{RESET_SUBSYSTEM, Register};
use nvmelab_spec::reservation::AcquireAction;
use nvmelab_spec::{Command, Status, nvm};
use nvmelab_testkit::layout::{DATA, IO};
use nvmelab_testkit::rig::{PLAIN, Rig, admin, io};

fn two_controllers(more: &str) -> Rig {
    Rig::new(&format!("{PLAIN}\ncontroller = {{ count = 2, reservations = true }}\n{more}"))
}

#[test]
fn a_detachment_reaches_only_the_controller_that_it_names() {
    let mut rig = two_controllers("");
    let (feature, mask) =
        (FeatureId::EventConfiguration, EventMask::new().with_attached_namespace(true));
    for _ in 0..2 {
        rig.succeed(0, admin(Opcode::SetFeatures, feature.0.into(), mask.into()));
        assert_eq!(rig.run(0, Command { cid: 9, ..admin(Opcode::EventRequest, 0, 0) }), None);
        rig.switch();
    }

    rig.machine.put(DATA, &[1u16, 1]);
    rig.submit(0, Command { nsid: 1, ..admin(Opcode::NamespaceAttachment, 1, 0) });
    rig.poll();

    assert_eq!(rig.reap_all(0), [(0, Status::Success)]);
    rig.succeed(IO, io(nvm::Opcode::Read, 0, 1));
    rig.switch();
    assert_eq!(rig.run(IO, io(nvm::Opcode::Read, 0, 1)), Some(Status::InvalidField));
    assert_eq!(rig.reap_all(0), [(9, Status::Success)]);
}

#[test]
fn sanitize_config_is_shared_and_lasts_until_the_subsystem_is_reset() {
    let (mut rig, feature) = (two_controllers(""), FeatureId::SanitizeConfig.0.into());
    let value = |rig: &mut Rig| {
        rig.submit(0, admin(Opcode::GetFeatures, feature, 0));
        rig.poll();
        rig.reap(0).map(|completion| completion.result)
    };
    rig.succeed(0, admin(Opcode::SetFeatures, feature, 1));

    rig.switch();
    assert!(rig.restart());
    assert_eq!(value(&mut rig), Some(1));

    rig.write_register(Register::Nssr.0, RESET_SUBSYSTEM);
    assert!(rig.restart());
    assert_eq!(value(&mut rig), Some(0));
}

#[test]
fn preempt_and_abort_completes_after_the_commands_that_it_ends() {
    let mut rig =
        two_controllers("latency.read = '1s'\nfault.a = { command = 'write', hold = true }");
    let command = |opcode, cdw10| Command { cdw10, cdw12: 0, ..io(opcode, 0, 1) };
    for key in [10u64, 11] {
        rig.machine.put(DATA, &[0, key]);
        rig.succeed(IO, command(nvm::Opcode::ReservationRegister, 0));
        rig.switch();
    }
    for (cid, opcode) in [(1, nvm::Opcode::Read), (2, nvm::Opcode::Write)] {
        assert_eq!(rig.run(IO, Command { cid, ..io(opcode, 0, 1) }), None);
    }

    rig.switch();
    rig.machine.put(DATA, &[11u64, 10]);
    rig.submit(
        IO,
        command(nvm::Opcode::ReservationAcquire, AcquireAction::PreemptAndAbort.0.into()),
    );
    rig.turn();

    assert_eq!(rig.reap_all(IO), []);
    rig.switch();
    rig.turn();
    assert_eq!(rig.reap_all(IO), [(1, Status::Success), (2, Status::PreemptAbort)]);
    rig.switch();
    rig.turn();
    assert_eq!(rig.reap_all(IO), [(0, Status::Success)]);
}
