"""Addresses above 2^32, in a namespace that has them or a new one that does."""

import pytest

from nvmelab.device import BlockNamespace
from nvmelab.device.expect import expect, expect_success
from nvmelab.device.layouts import created, offers
from nvmelab.needs import (
    COMPARE,
    COPY,
    DATASET_MANAGEMENT,
    LBA_STATUS,
    PASSTHROUGH,
    TRANSPORT,
    VERIFY,
    WRITE_UNCORRECTABLE,
    WRITE_ZEROES,
    foundation,
    needs,
    spec,
)
from nvmelab.suite.nvm.support import HOLE
from nvmelab.wire import Status
from nvmelab.wire.lba_status import Action, StatusList, get_lba_status
from nvmelab.wire.nvm import NvmOpcode

HIGH = 1 << 32
SIZE = HIGH + 4096


@pytest.fixture
def ns(controller, ns, seed, stack):
    for candidate in BlockNamespace.each_usable(controller, seed):
        if candidate.blocks >= SIZE:
            return candidate
    smallest = min(offers(ns), key=lambda offer: offer.layout.sizes(1))
    return stack.enter_context(created(smallest, SIZE))


@pytest.fixture
def low(ns):
    """The data in the first blocks, which a command with a truncated address would reach."""
    data = ns.pattern(HOLE)
    ns.write(0, data)
    return data


@spec("NVM 1.2", "3.3.4", "3.3.6")
@foundation((NvmOpcode.READ, "cdw11"))
def test_read_and_write_above_32_bits(ns, low):
    """A range that crosses LBA 2^32 holds its own data."""
    data = ns.pattern(4)

    ns.write(HIGH - 2, data)

    assert ns.read(HIGH - 2, 4) == data
    assert ns.read(HIGH, 2) == ns.split(data, 2)[1]
    assert ns.read(0, HOLE) == low


@spec("NVM 1.2", "3.1.2")
@needs(TRANSPORT)
@foundation((NvmOpcode.WRITE, "cdw11"))
def test_end_of_a_large_namespace(ns):
    """The last block of a namespace above 2^32 is usable, and the next is out of range."""
    data = ns.pattern(1)

    ns.write(ns.blocks - 1, data)

    assert ns.read(ns.blocks - 1, 1) == data
    expect(ns.submit(ns.read_command(ns.blocks, 1)), Status.LBA_OUT_OF_RANGE)


@spec("NVM 1.2", "3.3.1")
@needs(TRANSPORT, COMPARE)
def test_compare_above_32_bits(ns, low):
    """Compare uses all 64 bits of its address."""
    data = ns.pattern(HOLE)
    ns.write(HIGH, data)

    expect_success(ns.submit(ns.compare_command(HIGH, data)))
    expect(ns.submit(ns.compare_command(HIGH, low)), Status.COMPARE_FAILURE)


@spec("NVM 1.2", "3.3.8")
@needs(PASSTHROUGH, WRITE_ZEROES)
def test_write_zeroes_above_32_bits(ns, low):
    """Write Zeroes uses all 64 bits of its address."""
    ns.write(HIGH, ns.pattern(2))

    ns.run(ns.zeroes_command(HIGH, 2))

    assert ns.read(HIGH, 2) == bytes(2 * ns.block_size)
    assert ns.read(0, HOLE) == low


@spec("NVM 1.2", "3.3.3")
@needs(TRANSPORT, DATASET_MANAGEMENT)
def test_deallocation_above_32_bits(ns, low):
    """Dataset Management uses all 64 bits of a range's address."""
    ns.write(HIGH, ns.pattern(HOLE))

    ns.run(ns.deallocate_command((HIGH, HOLE)))

    assert ns.read(0, HOLE) == low


@spec("NVM 1.2", "3.3.2")
@needs(TRANSPORT, COPY)
def test_copy_above_32_bits(ns, low):
    """Copy uses all 64 bits of its source's address, and of its destination's."""
    data = ns.pattern(1)
    ns.write(HIGH, data)

    ns.run(ns.copy_command(HIGH + 1, [ns.source(HIGH, 1)]))

    assert ns.read(HIGH + 1, 1) == data
    assert ns.read(0, HOLE) == low


@spec("NVM 1.2", "3.3.5", "3.3.7", "4.2.1")
@needs(TRANSPORT, WRITE_UNCORRECTABLE)
def test_uncorrectable_block_above_32_bits(controller, ns, low, stack):
    """A block above 2^32 can be marked, and Read, Verify and Get LBA Status find it there."""
    stack.callback(ns.write, HIGH + 1, ns.pattern(1))

    ns.run(ns.uncorrectable_command(HIGH + 1, 1))

    expect(ns.submit(ns.read_command(HIGH + 1, 1)), Status.UNRECOVERED_READ_ERROR)
    assert ns.read(0, HOLE) == low
    if VERIFY.present(controller):
        assert ns.submit(ns.verify_command(HIGH + 1, 1)).status
    if LBA_STATUS.present(controller):
        found = controller.run(get_lba_status(ns.nsid, Action.SCAN, HIGH, 2))
        assert HIGH + 1 in StatusList(found.data).lbas
