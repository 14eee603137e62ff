"""Doorbell Buffer Config, and doorbells kept in host memory."""

from random import Random

import pytest

from nvmelab.device.expect import expect, expect_success
from nvmelab.needs import SHADOW_DOORBELLS, needs, spec
from nvmelab.wire import Status, admin
from nvmelab.wire.entries import prps
from nvmelab.wire.features import Fid

pytestmark = needs(SHADOW_DOORBELLS)


def completes(driver, sq, command, count=1):
    """Whether the commands complete in time. A stall is a lost doorbell, not a dead device."""
    sq.submit_copies(command, count)
    for _ in range(count):
        if not driver.happens(sq.cq.has_new):
            return False
        expect_success(*sq.cq.reap(1))
    return True


@spec("Base 2.2", "5.2.5", "B.5")
def test_existing_queue_follows_its_shadow(driver, flush, sq):
    """A queue that is already in use carries on when the host moves to shadow doorbells."""
    assert completes(driver, sq, flush, 3)

    driver.use_shadow_doorbells()

    for _ in range(3 * sq.entries):
        assert completes(driver, sq, flush)


@spec("Base 2.2", "5.2.5", "B.5")
def test_later_queues_follow_their_shadows(driver, flush):
    """Queues created after Doorbell Buffer Config each use their own slot of the buffers."""
    driver.use_shadow_doorbells()
    queues = [driver.create_pair(entries=8) for _ in range(3)]

    for count in [1, 7, 2, 5, 3, 1]:
        for sq in queues:
            assert completes(driver, sq, flush, count)


@spec("Base 2.2", "B.5")
def test_event_index_asks_for_a_write_when_idle(driver, flush, sq):
    """A command announced as the event index directs is served, however long the queue was idle."""
    driver.use_shadow_doorbells()
    for _ in range(3):
        assert completes(driver, sq, flush, 5)

        # The idle time is the stimulus: it lets a controller that polls go to sleep.
        assert not driver.happens(sq.cq.has_new, seconds=0.05)


@spec("Base 2.2", "3.3.1.2.1", "B.5")
def test_shadow_head_frees_a_full_cq(driver, flush):
    """A full completion queue resumes when its head moves as the event index directs."""
    sq = driver.create_sq(driver.create_short_cq(3))
    driver.use_shadow_doorbells()

    assert completes(driver, sq, flush, 15)


@spec("Base 2.2", "5.2.5", "B.5")
def test_admin_queue_follows_its_shadow(driver):
    """The admin queue has slots in the buffers too, and is served as its event index directs."""
    driver.use_shadow_doorbells()
    driver.doorbells.always_ring_admin = False

    for _ in range(4):
        assert completes(driver, driver.admin, admin.get_features(Fid.ARBITRATION))


@spec("Base 2.2", "5.2.5")
@pytest.mark.parametrize("offsets", [(8, 0), (0, 8)], ids=["shadow", "event-index"])
def test_buffer_inside_a_page(driver, offsets):
    """A buffer that does not start a page fails with Invalid Field in Command."""
    memory = driver.memory
    buffers = [memory.allocate(memory.page_size, offset=at, fill=0) for at in offsets]

    answer = driver.admin.run(admin.doorbell_buffer_config(), prps(*(b.address for b in buffers)))

    expect(answer, Status.INVALID_FIELD)


@spec("Base 2.2", "5.2.5")
@pytest.mark.parametrize("reset", ["disable", "function_level_reset"])
def test_reset_forgets_the_shadow_buffer(driver, flush, sq, reset):
    """After a reset the registers count again, and the old shadow values are not read."""
    shadow = driver.use_shadow_doorbells()
    assert completes(driver, sq, flush, 3)
    getattr(driver, reset)()
    driver.start()
    again = driver.create_pair()
    for _ in range(8):
        again.place(flush)
    shadow.values.store(again.doorbell * driver.doorbells.stride, 8)

    driver.doorbells.write_register(again.doorbell, 1)

    expect_success(again.cq.take())
    driver.round_trip()
    assert not again.cq.has_new()


@spec("Base 2.2", "5.2.5")
@pytest.mark.parametrize("reset", ["disable", "function_level_reset"])
def test_reset_releases_both_buffers(driver, flush, sq, seed, reset):
    """After a reset the controller never writes to the old buffers, which the host may reuse."""
    shadow = driver.use_shadow_doorbells()
    assert completes(driver, sq, flush, 3)
    getattr(driver, reset)()
    reused = Random(seed).randbytes(shadow.values.size)
    shadow.values.write(reused)
    shadow.event_indexes.write(reused)

    driver.start()
    assert completes(driver, driver.create_pair(), flush, 5)
    driver.round_trip()

    assert shadow.values.read() == reused
    assert shadow.event_indexes.read() == reused
