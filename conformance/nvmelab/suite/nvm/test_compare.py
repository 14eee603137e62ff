"""Compare and Verify."""

import pytest

from nvmelab.device.expect import expect, expect_success
from nvmelab.direct.pointers import pages_of, prp_pointer
from nvmelab.needs import COMPARE, PASSTHROUGH, VERIFY, foundation, needs, spec
from nvmelab.wire import Status
from nvmelab.wire.nvm import NvmOpcode

pytestmark = needs(PASSTHROUGH)


def flipped(data, at):
    changed = bytearray(data)
    changed[at] ^= 1
    return bytes(changed)


@spec("NVM 1.2", "3.3.1")
@needs(COMPARE)
def test_compare_of_equal_data(ns):
    """Compare succeeds when the buffer equals the blocks."""
    lba, data = ns.fill(19)

    expect_success(ns.submit(ns.compare_command(lba, data)))
    expect_success(ns.submit(ns.compare_command(lba + 7, ns.split(data)[7])))


@spec("NVM 1.2", "3.3.1.1")
@needs(COMPARE)
@foundation(NvmOpcode.COMPARE)
def test_compare_finds_one_bit(ns):
    """One differing bit, wherever it is, fails Compare with Compare Failure."""
    lba, data = ns.fill(19)

    for at in (0, ns.block_size - 1, ns.block_size, 4096, len(data) // 2 + 1, -1):
        expect(ns.submit(ns.compare_command(lba, flipped(data, at))), Status.COMPARE_FAILURE)


@spec("NVM 1.2", "3.3.1")
@needs(COMPARE)
def test_compare_changes_nothing(ns):
    """Compare does not store its buffer."""
    lba, data = ns.fill(2)

    expect(ns.submit(ns.compare_command(lba, ns.pattern(2))), Status.COMPARE_FAILURE)

    assert ns.read(lba, 2) == data


@spec("NVM 1.2", "3.3.1")
@needs(COMPARE)
def test_largest_compare(ns):
    """The largest Compare looks at all of its data."""
    lba, data = ns.fill(ns.max_blocks)

    expect_success(ns.submit(ns.compare_command(lba, data)))
    expect(ns.submit(ns.compare_command(lba, flipped(data, -1))), Status.COMPARE_FAILURE)


@spec("NVM 1.2", "2.1.4.3.2", "3.3.1")
@needs(COMPARE)
def test_compare_sees_the_latest_write(ns):
    """Compare is made against the latest write, though it has not been flushed."""
    lba, old = ns.fill(2)
    ns.flush()
    new = ns.pattern(2)

    ns.write(lba, new)

    expect_success(ns.submit(ns.compare_command(lba, new)))
    expect(ns.submit(ns.compare_command(lba, old)), Status.COMPARE_FAILURE)


@spec("NVM 1.2", "3.3.5")
@needs(VERIFY)
@pytest.mark.parametrize("blocks", [1, 19])
def test_verify_of_healthy_blocks(ns, blocks):
    """Verify succeeds on blocks that can be read, and leaves them as they are."""
    lba, data = ns.fill(blocks)

    expect_success(ns.submit(ns.verify_command(lba, blocks)))

    assert ns.read(lba, blocks) == data


@spec("NVM 1.2", "3.3.5")
@needs(VERIFY)
def test_verify_transfers_nothing(driver, ns, sq):
    """Verify puts no data in host memory, even if its data pointer names some."""
    lba, _ = ns.fill(1)
    buffer = driver.memory.allocate(ns.layout.sizes(1)[0])
    pointer = prp_pointer(driver.memory, pages_of(driver.memory, buffer))

    sq.run(ns.verify_command(lba, 1), pointer)

    assert buffer.untouched
