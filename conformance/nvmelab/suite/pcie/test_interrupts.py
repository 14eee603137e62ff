"""MSI-X interrupts."""

import pytest

from nvmelab.device.expect import expect_success
from nvmelab.needs import foundation, spec
from nvmelab.wire.features import Fid


@pytest.fixture(autouse=True)
def _quiet(driver):
    if driver.link.vectors < 3:
        pytest.skip(f"the device has {driver.link.vectors} MSI-X vectors, and these tests use 3")
    driver.take_interrupts()


@spec("Base 2.2", "3.1.4.10")
def test_admin_queue_uses_vector_0(driver):
    """Admin completions raise vector 0 and no other."""
    driver.round_trip()

    assert driver.interrupted(0)
    assert driver.take_interrupts() <= {0}


@spec("PCIe 1.0", "3.2", "3.5.2")
@pytest.mark.parametrize("which", ["second", "last"])
@foundation(Fid.INTERRUPT_COALESCING)  # Only a working interrupt can be coalesced.
def test_cq_raises_its_own_vector(driver, flush, which):
    """A completion raises the vector that its queue was created with, and no other."""
    vector = 2 if which == "second" else driver.link.vectors - 1
    sq = driver.create_pair(vector=vector)

    sq.submit(flush)

    assert driver.interrupted(vector)
    driver.round_trip()
    assert driver.take_interrupts() <= {0, vector}


@spec("PCIe 1.0", "3.4.1")
def test_entry_is_posted_before_the_interrupt(driver, flush):
    """When the interrupt arrives, its completion is already in the queue."""
    sq = driver.create_pair(vector=1)

    sq.submit(flush)

    assert driver.interrupted(1)
    assert sq.cq.has_new()


@spec("PCIe 1.0", "3.5.2")
def test_no_completion_goes_unannounced(driver, flush):
    """A host that looks at a queue only when interrupted gets every completion."""
    sq = driver.create_pair(vector=1)
    for batch in [1, 1, 15, 2, 7, 1, 15, 1]:
        outstanding = set(sq.submit_copies(flush, batch))
        while outstanding:
            assert driver.interrupted(1)
            while sq.cq.has_new():
                outstanding.remove(sq.cq.reap(1)[0].cid)


@spec("PCIe 1.0", "3.5.2")
def test_queues_can_share_a_vector(driver, flush):
    """Each of two completion queues on one vector raises it."""
    for sq in [driver.create_pair(vector=1), driver.create_pair(vector=1)]:
        driver.round_trip()
        driver.take_interrupts()

        expect_success(sq.run(flush))

        assert driver.interrupted(1)


@spec("Base 2.2", "5.2.1")
def test_polled_cq_raises_no_interrupt(driver, flush):
    """A queue with interrupts disabled completes commands without raising its vector."""
    sq = driver.create_sq(driver.create_cq(vector=1, interrupts=False))

    expect_success(sq.run(flush))
    driver.round_trip()

    assert driver.take_interrupts() <= {0}


@spec("Base 2.2", "3.3.1.2.1")
@spec("PCIe 1.0", "3.5.2")
def test_entries_that_waited_are_announced(driver, flush):
    """An entry that had to wait for room in its queue raises the interrupt when it is posted."""
    sq = driver.create_sq(driver.create_short_cq(2, vector=1, interrupts=True))
    sq.submit_copies(flush, 2)
    assert driver.interrupted(1)
    sq.cq.take()
    driver.round_trip()
    driver.take_interrupts()

    sq.cq.ring()

    assert driver.interrupted(1)


@spec("Base 2.2", "3.1.4.5")
def test_interrupts_survive_a_reset(driver, flush):
    """MSI-X keeps working after a Controller Reset, without being set up again."""
    driver.reset()

    driver.create_pair(vector=1).submit(flush)

    assert driver.interrupted(1)
