"""Deallocated blocks: what they read as, the error that they can give, and NUSE."""

import math

import pytest

from nvmelab.device.expect import expect, expect_success
from nvmelab.device.nvm import copy_limits
from nvmelab.device.settling import Gauge, remeasured
from nvmelab.needs import (
    COMPARE,
    COPY,
    DATASET_MANAGEMENT,
    PASSTHROUGH,
    TRANSPORT,
    VERIFY,
    needs,
    on_drive,
    spec,
)
from nvmelab.suite.nvm.support import HOLE, deallocate, deallocated_bytes, deallocated_error, hole
from nvmelab.wire import Status, admin
from nvmelab.wire.features import ErrorRecovery, Fid

DEALLOCATED = spec("NVM 1.2", "3.3.3.2.1")
UTILISATION = spec("NVM 1.2", "2.1.1")
ERROR = Status.DEALLOCATED_OR_UNWRITTEN_BLOCK


@DEALLOCATED
def test_value_follows_dlfeat(ns):
    """Deallocated blocks read as all zeros or all ones, as DLFEAT says."""
    lba = hole(ns)

    assert set(ns.read(lba, HOLE)) in [{byte} for byte in deallocated_bytes(ns)]


@DEALLOCATED
def test_value_is_stable(ns):
    """A deallocated block reads the same until it is written, whatever its neighbours do."""
    lba = hole(ns)
    before = ns.read(lba + 1, HOLE - 2)

    ns.write(lba, ns.pattern(1))
    ns.write(lba + HOLE - 1, ns.pattern(1))
    ns.flush()

    assert ns.read(lba + 1, HOLE - 2) == before


@DEALLOCATED
def test_read_across_a_hole(ns):
    """One read returns written blocks and deallocated ones, each in its place."""
    lba, data = ns.fill(3 * HOLE, alignment=HOLE)
    deallocate(ns, lba + HOLE, HOLE)
    head, _, tail = ns.split(data, HOLE)

    assert ns.read(lba, 3 * HOLE) == head + ns.read(lba + HOLE, HOLE) + tail


@DEALLOCATED
@needs(PASSTHROUGH, COMPARE)
def test_compare_with_deallocated_blocks(ns):
    """Compare matches deallocated blocks against the value that they read as."""
    lba = hole(ns)
    (block,) = ns.read_blocks(lba, 1)

    expect_success(ns.submit(ns.compare_command(lba, [block])))
    expect(ns.submit(ns.compare_command(lba, ns.pattern(1))), Status.COMPARE_FAILURE)


@DEALLOCATED
@needs(PASSTHROUGH, COPY)
def test_copy_of_deallocated_blocks(ns):
    """A Copy of deallocated blocks replaces the destination with the value that they read as."""
    copy_limits(ns, longest=HOLE, total=HOLE)
    source, (lba, _) = hole(ns), ns.fill(HOLE)

    ns.run(ns.copy_command(lba, [ns.source(source, HOLE)]))

    assert ns.read(lba, HOLE) == ns.read(source, HOLE)


@DEALLOCATED
@needs(PASSTHROUGH)
def test_error_when_enabled(ns, reading):
    """With DULBE, a command that reads even one deallocated block fails."""
    lba, data = ns.fill(2 * HOLE, alignment=HOLE)
    deallocate(ns, lba + HOLE, HOLE)
    last_written = ns.split(data)[HOLE - 1]
    across = ns.read(lba + HOLE - 1, 2)

    with deallocated_error(ns):
        expect_success(ns.submit(reading(lba + HOLE - 1, last_written)))
        expect(ns.submit(reading(lba + HOLE - 1, across)), ERROR)


@DEALLOCATED
@needs(PASSTHROUGH)
def test_error_ends_when_disabled(ns):
    """Once DULBE is cleared, deallocated blocks can be read again."""
    lba = hole(ns)
    with deallocated_error(ns):
        expect(ns.submit(ns.read_command(lba, 1)), ERROR)

    expect_success(ns.submit(ns.read_command(lba, 1)))


@DEALLOCATED
@needs(PASSTHROUGH)
def test_write_allocates(ns):
    """A written block is no longer deallocated, even if it was written with zeros."""
    lba = hole(ns)

    ns.write(lba, bytes(HOLE * ns.block_size))

    with deallocated_error(ns):
        expect_success(ns.submit(ns.read_command(lba, HOLE)))


@DEALLOCATED
@needs(PASSTHROUGH, VERIFY)
def test_reading_does_not_allocate(ns):
    """Read and Verify leave a block deallocated."""
    lba = hole(ns)

    ns.read(lba, HOLE)
    ns.run(ns.verify_command(lba, HOLE))

    with deallocated_error(ns):
        expect(ns.submit(ns.read_command(lba, HOLE)), ERROR)


@spec("NVM 1.2", "4.1.3.2")
@needs(TRANSPORT)
def test_error_is_set_for_one_namespace(controller, ns, other):
    """DULBE in one namespace does not apply to another."""
    lba = hole(other)

    with deallocated_error(ns):
        assert not ErrorRecovery(controller.feature(Fid.ERROR_RECOVERY, nsid=other.nsid)).dulbe
        expect_success(other.submit(other.read_command(lba, 1)))


@spec("NVM 1.2", "4.1.3.2", "4.1.5.1")
@needs(PASSTHROUGH, DATASET_MANAGEMENT)
@on_drive("frugal")
def test_error_that_is_not_advertised(controller, ns):
    """A namespace that does not advertise the error never gives it."""
    if ns.id.deallocated_error:
        pytest.skip("the test is for a namespace without the Deallocated or Unwritten Block error")
    lba = hole(ns)

    with controller.preserving(Fid.ERROR_RECOVERY, nsid=ns.nsid):
        enable = admin.set_features(Fid.ERROR_RECOVERY, ErrorRecovery.of(dulbe=1), nsid=ns.nsid)
        controller.submit(enable)

        expect_success(ns.submit(ns.read_command(lba, 1)))


def utilisation(ns):
    """NUSE from now on, for a namespace that tracks it."""
    used = Gauge(ns.identify, "nuse")
    if used.before == ns.id.ncap and not ns.id.thin_provisioning:
        pytest.skip("the namespace reports all of its capacity as used")
    return used


@UTILISATION
@needs(PASSTHROUGH)
@remeasured
def test_utilisation_counts_written_blocks(ns):
    """NUSE grows when deallocated blocks are written, and not when they are overwritten."""
    lba = hole(ns)
    used = utilisation(ns)

    ns.write(lba, ns.pattern(HOLE))
    used.expect_change(HOLE, math.inf)

    used = utilisation(ns)
    ns.write(lba, ns.pattern(HOLE))
    used.expect_change(0)


@UTILISATION
@needs(PASSTHROUGH)
@remeasured
def test_utilisation_falls_with_deallocation(ns):
    """NUSE falls by the number of blocks that are deallocated."""
    lba, _ = ns.fill(HOLE, alignment=HOLE)
    used = utilisation(ns)

    deallocate(ns, lba, HOLE)

    used.expect_change(-HOLE)


@UTILISATION
@needs(PASSTHROUGH)
@remeasured
def test_uncorrectable_blocks_are_allocated(ns, spoil):
    """NUSE counts blocks that Write Uncorrectable has marked."""
    lba = hole(ns)
    used = utilisation(ns)

    spoil(lba, HOLE)

    used.expect_change(HOLE, math.inf)
