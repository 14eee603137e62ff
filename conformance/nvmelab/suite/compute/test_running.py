"""What the host can do while a program runs, and what stops one."""

from dataclasses import dataclass

import pytest

from nvmelab.device.expect import expect, expect_success
from nvmelab.device.management import detached
from nvmelab.direct.exchange import exchange
from nvmelab.needs import CONCURRENCY, NAMESPACE_MANAGEMENT, PASSTHROUGH, needs
from nvmelab.suite.compute.support import AGREED, ONE_SOURCE, OURS, WAITING, poking
from nvmelab.wire import Status, admin, compute
from nvmelab.wire.compute import ALL, Occupant
from nvmelab.wire.memory import Span
from nvmelab.wire.programs import BARE, Fault, returning

pytestmark = needs(PASSTHROUGH)

GO = b"\x2a\0\0\0"


@dataclass
class Running:
    """A program on `sq` that runs until `flag` is written."""

    index: int
    rsid: int
    flag: Span
    cid: int


@pytest.fixture
def running(driver, sq, ours, mem):
    flag = mem.hold(bytes(4))
    index, rsid = ours.install(WAITING), ours.create_set(flag)
    cid = sq.submit(ours.execute_command(index, rsid))
    driver.round_trip()
    yield Running(index, rsid, flag, cid)
    driver.reset()


@pytest.fixture
def finish(sq, mem, running):
    """Lets the program end, and shows that it ran until then and was not harmed."""

    def finish():
        mem.write(running.flag, GO)
        answer = sq.cq.claim(sq.qid, running.cid)
        expect_success(answer)
        assert answer.result == GO[0]

    return finish


def assert_stopped(controller, ours, running):
    """Only an idle program can be deactivated, and an idle set deleted."""
    controller.run(compute.deactivate(ours.nsid, running.index))
    controller.run(compute.delete_set(ours.nsid, running.rsid))


@OURS
@needs(CONCURRENCY)
def test_programs_take_turns(ours, mem):
    """Programs take turns, so one can wait for what a later one writes."""
    rsid = ours.create_set(mem.hold(bytes(4)))
    waiting, releasing = ours.install(WAITING), ours.install(poking())

    commands = [ours.execute_command(waiting, rsid), ours.execute_command(releasing, rsid, 0, 9)]

    assert ours.run_all(commands)[0].result == 9


@OURS
def test_its_own_queue_moves_on(sq, ns, running, finish):
    """Reads behind a running program, on its own queue, complete while it runs."""
    lba, data = ns.fill(1)

    answers = exchange(sq, [ns.read_command(lba, 1)] * 8)

    expect_success(*answers)
    assert [ns.data_of(answer) for answer in answers] == [data] * 8
    finish()


@OURS
def test_other_queues_move_on(ns, running, finish):
    """Another queue writes and reads while a program runs."""
    lba, data = ns.fill(4)

    assert ns.read(lba, 4) == data
    finish()


@AGREED
def test_running_program_cannot_be_unloaded(controller, ours, running, finish):
    """Unloading a running program fails with Program In Use."""
    expect(controller.submit(compute.unload(ours.nsid, running.index)), Status.PROGRAM_IN_USE)
    finish()


@AGREED
def test_running_program_cannot_be_replaced(controller, ours, running, finish):
    """Loading over a running program fails with Program In Use."""
    command = compute.load(ours.nsid, running.index, BARE, returning(1))

    expect(controller.submit(command), Status.PROGRAM_IN_USE)
    finish()


@AGREED
def test_running_program_cannot_be_deactivated(controller, ours, running, finish):
    """Deactivating a running program fails with Program In Use, until it ends."""
    command = compute.deactivate(ours.nsid, running.index)

    expect(controller.submit(command), Status.PROGRAM_IN_USE)

    finish()
    controller.run(command)


@AGREED
def test_set_in_use_cannot_be_deleted(controller, ours, running, finish):
    """Deleting a running program's set fails with Memory Range Set In Use, until it ends."""
    command = compute.delete_set(ours.nsid, running.rsid)

    expect(controller.submit(command), Status.RANGE_SET_IN_USE)

    finish()
    controller.run(command)


@ONE_SOURCE
def test_unload_all_is_all_or_nothing(controller, ours, running, finish):
    """While one program runs, unloading index FFFFh removes none."""
    idle = ours.load(returning(1))

    expect(controller.submit(compute.unload(ours.nsid, ALL)), Status.PROGRAM_IN_USE)

    assert ours.slots()[idle].occupant == Occupant.DOWNLOADED
    finish()


@OURS
def test_idle_programs_and_sets_are_not_in_use(controller, ours, mem, running, finish):
    """Another program and another set come and go while a program runs."""
    index, rsid = ours.install(returning(1)), ours.create_set(mem.place(4))

    controller.run(compute.unload(ours.nsid, index))
    controller.run(compute.delete_set(ours.nsid, rsid))

    finish()


@OURS
def test_abort_stops_a_program(controller, sq, ours, running):
    """Abort ends a running program with Command Abort Requested, and says so."""
    assert not controller.run(admin.abort(sq.qid, running.cid)).result & 1

    expect(sq.cq.claim(sq.qid, running.cid), Status.ABORT_REQUESTED)
    assert_stopped(controller, ours, running)


@OURS
def test_abort_stops_no_other(driver, controller, sq, ours, running, finish):
    """Aborting one execution of a program leaves another running."""
    second = sq.submit(ours.execute_command(running.index, running.rsid))
    driver.round_trip()

    controller.run(admin.abort(sq.qid, second))

    expect(sq.cq.claim(sq.qid, second), Status.ABORT_REQUESTED)
    finish()


@OURS
def test_deleting_its_queue_stops_a_program(driver, controller, sq, ours, running):
    """Deleting a submission queue stops its programs."""
    driver.delete_sq(sq)

    assert_stopped(controller, ours, running)
    if sq.cq.has_new():
        expect(sq.cq.take(), Status.ABORTED_BY_SQ_DELETION)


@OURS
def test_reset_stops_a_program(driver, controller, sq, ours, mem, running):
    """A controller reset stops a program, which then posts no completion."""
    driver.reset()

    assert_stopped(controller, ours, running)
    mem.write(running.flag, GO)
    driver.round_trip()
    assert not sq.cq.has_new()


@OURS
@needs(NAMESPACE_MANAGEMENT)
def test_detaching_its_memory_ends_a_program(controller, sq, mem, running):
    """A program whose memory namespace is detached fails, and not by using up its budget."""
    with detached(controller, mem.nsid):
        answer = sq.cq.claim(sq.qid, running.cid)

    assert answer.status not in (Status.SUCCESS, Fault.BUDGET)
