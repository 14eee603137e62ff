"""Taking a reservation or a registration from another host."""

import pytest

from nvmelab.device.expect import expect
from nvmelab.device.reservations import ReservationStatus
from nvmelab.direct.pointers import pages_of, prp_pointer
from nvmelab.needs import PASSTHROUGH, RESERVATIONS, foundation, needs, spec
from nvmelab.suite.reservations.support import EA, EA_ALL, EA_REGISTRANTS, WE, WE_ALL, kinds
from nvmelab.wire import Status
from nvmelab.wire.reservations import ReservationOpcode

pytestmark = [needs(PASSTHROUGH, RESERVATIONS), spec("Base 2.2", "8.1.22.7")]


@pytest.mark.parametrize("abort", [False, True], ids=["preempt", "preempt and abort"])
@foundation(ReservationOpcode.RESERVATION_ACQUIRE)
def test_preempt_the_holder(ns, rival, abort):
    """Naming the holder's key unregisters it, and gives a new reservation that shuts it out."""
    rival.reserve(EA_REGISTRANTS)
    ns.register()

    ns.run(ns.preempt_command(rival.key, WE, abort=abort))

    assert ns.standing() == ReservationStatus(WE, {ns.key}, {ns.key})
    write = rival.write_command(rival.place(1), rival.pattern(1))
    expect(rival.submit(write), Status.RESERVATION_CONFLICT)


def test_preempt_a_holder_with_the_same_key(ns, rival):
    """A host that names a key which it shares with the holder keeps its own registration."""
    rival.key = ns.key
    rival.reserve(WE)
    ns.register()

    ns.run(ns.preempt_command(ns.key, WE))

    (survivor,) = ns.report().registrants
    assert (survivor.cntlid, survivor.holds) == (ns.controller.id.cntlid, True)


def test_preempt_a_registrant(ns, rival):
    """Naming a key that is not the holder's unregisters it, and leaves the reservation alone."""
    ns.reserve(WE)
    rival.register()

    ns.run(ns.preempt_command(rival.key, EA))

    assert ns.standing() == ReservationStatus(WE, {ns.key}, {ns.key})


def test_preempt_without_a_reservation(ns, rival):
    """With no reservation, preempting unregisters the key and acquires nothing."""
    ns.register()
    rival.register()

    ns.run(ns.preempt_command(rival.key, WE))

    assert ns.standing() == ReservationStatus(0, {ns.key}, set())


def test_holder_preempts_itself(ns):
    """A holder that names its own key changes the type, and stays registered."""
    ns.reserve(WE)

    ns.run(ns.preempt_command(ns.key, EA))

    assert ns.standing() == ReservationStatus(EA, {ns.key}, {ns.key})


def test_preempt_key_zero(ns):
    """Where one host holds the reservation, naming key zero is an invalid field."""
    ns.reserve(WE)

    expect(ns.submit(ns.preempt_command(0, EA)), Status.INVALID_FIELD)

    assert ns.standing() == ReservationStatus(WE, {ns.key}, {ns.key})


@kinds(WE_ALL, EA_ALL)
def test_preempt_all_registrants(ns, rival, kind):
    """Where all hold the reservation, key zero unregisters the others and gives a new one."""
    rival.reserve(kind)
    ns.register()

    ns.run(ns.preempt_command(0, EA))

    assert ns.standing() == ReservationStatus(EA, {ns.key}, {ns.key})


def test_preempt_one_of_all_registrants(ns, rival):
    """Where all hold the reservation, any other key is only unregistered."""
    rival.reserve(WE_ALL)
    ns.register()

    ns.run(ns.preempt_command(rival.key, EA))

    assert ns.standing() == ReservationStatus(WE_ALL, {ns.key}, {ns.key})


def test_preempt_none_of_all_registrants(ns):
    """Where all hold the reservation, naming a key that no one has is a conflict."""
    ns.reserve(WE_ALL)

    expect(ns.submit(ns.preempt_command(ns.new_key(), EA)), Status.RESERVATION_CONFLICT)

    assert ns.standing() == ReservationStatus(WE_ALL, {ns.key}, {ns.key})


def test_only_a_registrant_preempts(ns, rival):
    """Preempting is a conflict for a stranger, and for a registrant with the wrong key."""
    rival.reserve(WE)

    expect(ns.submit(ns.preempt_command(rival.key, WE)), Status.RESERVATION_CONFLICT)
    ns.register()
    expect(ns.submit(ns.preempt_command(rival.key, WE, rival.key)), Status.RESERVATION_CONFLICT)

    assert ns.standing() == ReservationStatus(WE, {ns.key, rival.key}, {rival.key})


@pytest.mark.parametrize("stall", [{"hold": True}, {"delay": "200ms"}], ids=["held", "delayed"])
def test_abort_outlasts_the_commands_of_the_victim(ns, rival, faults, stall):
    """Preempt and Abort completes only once the victim's command has, aborted or not."""
    rival.reserve(WE)
    ns.register()
    lba, old = rival.fill(1)
    driver, data = rival.controller.path.driver, rival.pattern(1)
    sq = driver.create_pair()
    pointer = prp_pointer(driver.memory, pages_of(driver.memory, driver.memory.holding(data)))
    with faults.add(command="write", **stall) as rule:
        sq.submit(rival.write_command(lba, data), pointer)
        assert driver.happens(lambda: rule.fired), "the write never reached the controller"

        ns.run(ns.preempt_command(rival.key, WE, abort=True))

        assert sq.cq.has_new(), "the victim's write is still outstanding"
    (write,) = sq.cq.reap(1)
    expect(write, Status.SUCCESS, Status.ABORTED_BY_PREEMPT)
    assert ns.read(lba, 1) in ([old, data] if write.status else [data])
