"""A slow command holds up nothing else, and ends with its queue or its controller.

A command that is held stays outstanding until the reset that follows its test.
"""

import time

import pytest

from nvmelab.device.expect import expect, expect_success
from nvmelab.direct.pointers import pages_of, prp_pointer
from nvmelab.needs import CONCURRENCY, needs, spec
from nvmelab.wire import Status, admin
from nvmelab.wire.features import Fid
from nvmelab.wire.registers import Csts, Register

HELD = "60s"
BRIEF, BRIEF_SECONDS = "50ms", 0.05


@pytest.fixture
def read(driver, ns):
    """A Read and its data pointer."""
    command = ns.read_command(0, 1)
    buffer = driver.memory.allocate(command.receive)
    return command, prp_pointer(driver.memory, pages_of(driver.memory, buffer))


@pytest.fixture
def held(driver, latency, flush, sq):
    """The identifier of a Flush on `sq` that has been fetched, and does not complete."""
    latency(flush=HELD)
    cid = sq.submit(flush)
    driver.round_trip()
    return cid


def outlast(driver, read):
    """Return after any brief command that was fetched earlier is due."""
    expect_success(driver.create_pair().run(*read))
    driver.round_trip()


@spec("Base 2.2", "3.4.1")
@needs(CONCURRENCY)
@pytest.mark.parametrize("slow", ["read", "write"])
def test_fast_commands_overtake(ns, latency, slow):
    """Fast commands complete before a slow one that was submitted ahead of them."""
    lba, data = ns.fill(8, 8)
    reads = [ns.read_command(lba, 8)] * 3
    writes = [ns.write_command(ns.place(8, 8), data) for _ in range(3)]
    commands = [reads[0], *writes] if slow == "read" else [writes[0], *reads]
    latency(**{slow: "400ms"})

    first, *others = answers = ns.run_all(commands)

    assert first.arrival > max(other.arrival for other in others)
    assert {ns.data_of(answer) for answer in answers if answer.data} == {data}


@spec("Base 2.2", "3.4.1")
@needs(CONCURRENCY)
def test_shuffled_completions_keep_their_data(ns, latency):
    """When random delays reorder many reads, each still gets its own data."""
    lba, data = ns.fill(64, 8)
    latency(seed=7, read={"min": "1ms", "median": "30ms", "p90": "100ms"})

    # Every other block, since Linux would merge neighbours into one command.
    answers = ns.run_all([ns.read_command(lba + 2 * n, 1) for n in range(32)])

    arrivals = [answer.arrival for answer in answers]
    assert list(map(ns.data_of, answers)) == ns.split(data)[::2]
    assert arrivals != sorted(arrivals)


@spec("Base 2.2", "3.4.1", "4.2.1")
def test_slow_command_does_not_block_its_queue(sq, read, held):
    """A queue goes round more than once behind a slow command, and reports its head as it does."""
    for _ in range(2 * sq.entries):
        entry = sq.run(*read)

        expect_success(entry)
        assert entry.sq_head == sq.tail
    assert not sq.cq.unclaimed


def test_slow_command_does_not_block_other_queues(driver, sq, read, held):
    """Other queues are served while a command is slow, even one that shares its completions."""
    for other in (driver.create_pair(), driver.create_sq(sq.cq)):
        expect_success(other.run(*read))

    assert not sq.cq.unclaimed
    assert not sq.cq.has_new()


def test_slow_command_does_not_block_admin_commands(controller, sq, held):
    """Admin commands complete while an I/O command is slow."""
    assert controller.active_nsids()
    assert not sq.cq.has_new()


def test_slow_command_does_not_block_registers(driver, sq, held):
    """Registers answer while a command is slow."""
    assert driver.read(Register.CAP) == driver.cap
    assert driver.csts == Csts.of(rdy=1)
    assert not sq.cq.has_new()


def test_slow_admin_command_does_not_block_io(driver, latency, sq, read):
    """I/O completes while an admin command is slow."""
    latency(admin=HELD)
    driver.admin.submit(admin.get_features(Fid.ARBITRATION))

    for _ in range(3):
        expect_success(sq.run(*read))

    assert not driver.admin.cq.has_new()


@spec("PCIe 1.0", "3.5.2")
def test_interrupt_waits_for_the_completion(driver, latency, flush):
    """A delayed command interrupts when its entry is posted, and not before."""
    sq = driver.create_pair(vector=1)
    latency(flush=BRIEF)
    driver.take_interrupts()

    sq.submit(flush)

    assert driver.interrupted(1)
    assert sq.cq.has_new()


@spec("Base 2.2", "3.3.1.2.1")
def test_delayed_commands_wait_for_room(driver, latency, flush, read):
    """Commands that fall due at a full completion queue overwrite nothing, and none is lost."""
    sq = driver.create_sq(driver.create_cq(entries=4))
    latency(flush=BRIEF, read=BRIEF)
    cids = sq.submit_copies(flush, 10)
    taken = [sq.cq.take() for _ in range(3)]
    posted = sq.cq.buffer.read()

    outlast(driver, read)

    assert sq.cq.buffer.read() == posted
    sq.cq.ring()
    taken += sq.cq.reap(7)
    expect_success(*taken)
    assert sorted(entry.cid for entry in taken) == cids


@spec("Base 2.2", "3.7.2")
def test_reset_does_not_wait(driver, read, held):
    """A reset ends a slow command without waiting for it, and the controller then works."""
    driver.reset()

    expect_success(driver.create_pair().run(*read))


@spec("Base 2.2", "3.7.2")
def test_nothing_completes_after_a_reset(driver, latency, flush, read, sq):
    """Commands that were delayed at a reset complete neither on their queue nor its successor."""
    latency(flush=BRIEF, read=BRIEF)
    sq.submit_copies(flush, 4)
    driver.round_trip()

    driver.reset()

    posted, successor = sq.cq.buffer.read(), driver.create_pair()
    outlast(driver, read)
    assert sq.cq.buffer.read() == posted
    assert not successor.cq.has_new()


@spec("Base 2.2", "5.2.4")
def test_nothing_completes_after_its_queue_is_deleted(driver, latency, flush, read, sq):
    """Delayed commands end before their queue's deletion does, and never on its successor."""
    latency(flush=BRIEF, read=BRIEF)
    cids = sq.submit_copies(flush, 4)
    driver.round_trip()

    driver.delete_sq(sq)

    posted = sq.cq.buffer.read()
    driver.create_sq(sq.cq, qid=sq.qid)
    outlast(driver, read)
    assert sq.cq.buffer.read() == posted
    while sq.cq.has_new():
        entry = sq.cq.take()
        expect(entry, Status.SUCCESS, Status.ABORTED_BY_SQ_DELETION)
        assert entry.cid in cids


@spec("Base 2.2", "5.2.4")
def test_deletion_does_not_hurry_a_success(driver, latency, flush, sq):
    """Deleting its queue aborts a delayed command or waits for it, but never succeeds it early."""
    latency(flush=BRIEF)
    start = time.monotonic()
    sq.submit(flush)
    driver.round_trip()

    driver.delete_sq(sq)

    succeeded = sq.cq.has_new() and sq.cq.take().status == Status.SUCCESS
    assert not succeeded or time.monotonic() - start >= BRIEF_SECONDS, (
        "the command succeeded before its latency had passed"
    )


@spec("Base 2.2", "5.2.4")
def test_deletion_spares_other_queues(driver, latency, flush, sq):
    """Deleting one queue leaves the delayed commands of another that shares its completions."""
    doomed = driver.create_sq(sq.cq)
    latency(flush=BRIEF)
    doomed.submit(flush)
    cid = sq.submit(flush)

    driver.delete_sq(doomed)

    expect_success(sq.cq.claim(sq.qid, cid))


@spec("Base 2.2", "5.1.1")
def test_abort_of_a_delayed_command(driver, controller, latency, flush, sq):
    """A delayed command that is the target of an Abort completes once, aborted if Abort says so."""
    latency(flush=BRIEF)
    cid = sq.submit(flush)
    driver.round_trip()

    aborted = not controller.run(admin.abort(sq.qid, cid)).result & 1

    allowed = [Status.ABORT_REQUESTED] if aborted else [Status.SUCCESS, Status.ABORT_REQUESTED]
    expect(sq.cq.claim(sq.qid, cid), *allowed)
    sq.run(flush)
    assert not sq.cq.unclaimed


def test_new_setting_does_not_hurry_a_command(driver, latency, sq, read, held):
    """A command keeps the time that it was given, even if latency is then switched off."""
    latency()

    expect_success(sq.run(*read))

    driver.round_trip()
    assert not sq.cq.unclaimed
    assert not sq.cq.has_new()
