"""Two controllers are one subsystem, and each has its own queues, features and resets."""

from nvmelab.device.expect import expect, expect_success
from nvmelab.needs import MULTIPLE_CONTROLLERS, NAMESPACE_MANAGEMENT, needs, spec
from nvmelab.wire import Status, admin
from nvmelab.wire.features import Arbitration, Fid
from nvmelab.wire.identify import Cns, Oncs, identifier_list
from nvmelab.wire.registers import Cc, Csts, Register

pytestmark = needs(MULTIPLE_CONTROLLERS)


@spec("Base 2.2", "5.1.13.2.1")
def test_one_subsystem(controller, second):
    """The controllers give one NQN, serial number and model, and different identifiers."""
    ours, theirs = controller.id, second.id

    assert (theirs.subnqn, theirs.sn, theirs.mn) == (ours.subnqn, ours.sn, ours.mn)
    assert theirs.multiple_controllers
    assert theirs.cntlid != ours.cntlid


@spec("Base 2.2", "8.1.1.1", "8.1.22")
def test_same_support(controller, second):
    """Either both controllers support ANA or neither does, and likewise reservations."""
    ours, theirs = controller.id, second.id

    assert (theirs.ana, theirs.anagrpmax) == (ours.ana, ours.anagrpmax)
    assert theirs.oncs & Oncs.RESERVATIONS == ours.oncs & Oncs.RESERVATIONS


@spec("Base 2.2", "5.1.13.2.12")
@needs(NAMESPACE_MANAGEMENT)
def test_controller_list(controller, second):
    """Each controller lists both, from the identifier asked for."""
    lower, higher = sorted([controller.id.cntlid, second.id.cntlid])

    for each in (controller, second):
        listed = identifier_list(each.identify(Cns.CONTROLLERS))
        later = identifier_list(each.identify(Cns.CONTROLLERS, cntid=higher))

        assert {lower, higher} <= set(listed)
        assert later == [cntlid for cntlid in listed if cntlid >= higher]


@spec("Base 2.2", "4.4")
def test_features_of_a_controller(controller, second):
    """Setting a feature of controller scope leaves the other controller's alone."""
    theirs = second.feature(Fid.ARBITRATION)
    changed = Arbitration(theirs).replace(burst=Arbitration(theirs).burst ^ 1)

    with controller.preserving(Fid.ARBITRATION):
        controller.set_feature(Fid.ARBITRATION, changed)

        assert second.feature(Fid.ARBITRATION) == theirs


@spec("Base 2.2", "2.4.1")
def test_queues_of_a_controller(driver, ns, far):
    """Each controller has its own queue identifiers, and completes only its own commands."""
    other = far.controller.path.driver
    ours = driver.create_pair()
    expect(far.controller.submit(admin.delete_sq(ours.qid)), Status.INVALID_QUEUE_IDENTIFIER)
    theirs = other.create_pair()

    expect_success(theirs.run(far.flush_command()))
    driver.round_trip()

    assert theirs.qid == ours.qid
    assert not ours.cq.has_new()
    expect_success(ours.run(ns.flush_command()))


@spec("Base 2.2", "2.4.1")
def test_interrupts_of_a_controller(driver, ns, far):
    """A completion interrupts through its own controller only."""
    other = far.controller.path.driver
    driver.create_pair(vector=1)
    theirs = other.create_pair(vector=1)

    theirs.submit(far.flush_command())

    assert other.interrupted(1)
    driver.round_trip()
    assert 1 not in driver.take_interrupts()


@spec("Base 2.2", "2.4.1", "3.7.2")
def test_reset_of_one_controller(driver, ns, far):
    """While one controller is reset, the other keeps its queues and the data."""
    lba, data = ns.fill(2)
    far.flush()

    driver.disable()

    assert far.read(lba, 2) == data
    lba, data = far.fill(2)
    driver.start()
    assert ns.read(lba, 2) == data


@spec("Base 2.2", "2.4.1")
def test_command_in_flight_outlasts_the_other_reset(driver, far, faults):
    """A reset of one controller does not drop a command that the other is processing."""
    other = far.controller.path.driver
    sq = other.create_pair()
    with faults.add(command="flush", hold=True) as rule:
        sq.submit(far.flush_command())
        assert other.happens(lambda: rule.held), "the flush never reached the controller"

        driver.function_level_reset()

    assert other.happens(sq.cq.has_new), "the flush was dropped"
    expect_success(*sq.cq.reap(1))


@spec("Base 2.2", "3.6.1")
def test_shutdown_of_one_controller(driver, ns, far):
    """A controller goes on working when the other is shut down."""
    lba, data = ns.fill(1)

    assert driver.shut_down(Cc.NORMAL_SHUTDOWN).shst == Csts.SHUTDOWN_COMPLETE

    assert far.controller.path.driver.csts.shst == 0
    assert far.read(lba, 1) == data


@spec("Base 2.2", "2.4.1")
def test_failure_of_one_controller(ns, far, control):
    """A controller goes on working when the other has a fatal status, which a reset clears."""
    lba, data = far.fill(1)

    control("fatal", controller=far.controller.id.cntlid)

    assert far.controller.path.driver.csts.cfs
    assert not ns.controller.path.driver.csts.cfs
    assert ns.read(lba, 1) == data
    far.controller.path.restore()
    assert far.read(lba, 1) == data


@spec("Base 2.2", "3.7.1.1")
def test_subsystem_reset(driver, second, reset_subsystem):
    """An NVM Subsystem Reset through one controller resets both, and both say so."""
    other = second.path.driver
    other.write(Register.CSTS, Csts.of(nssro=1))

    reset_subsystem()

    other.link.set_up()
    assert other.happens(lambda: not other.csts.rdy)
    assert (driver.csts.nssro, other.csts.nssro) == (1, 1)
