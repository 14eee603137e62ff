"""RWF_ATOMIC on the block node. A kernel without it refuses the flag with EOPNOTSUPP."""

import errno
import os
import struct

import pytest

from nvmelab.agent.ring import Op, Ring, Sqe
from nvmelab.kernel_tests.benches import MANY
from nvmelab.kernel_tests.expectations import ByVersion, since
from nvmelab.needs import on_bench

pytestmark = on_bench(MANY)

ATOMIC_WRITES = since("6.11")
REFUSAL = ByVersion(-errno.EOPNOTSUPP, {"6.11": -errno.EINVAL})

RWF_ATOMIC = 0x40
STATX, AT_EMPTY_PATH, STATX_WRITE_ATOMIC = 332, 0x1000, 0x10000
UNIT, BOUNDARY = 16 << 10, 64 << 10
"""NAWUPF and NABSPF of the bench."""
BLOCKS = 4
"""In the unit."""


def extents(witness):
    """The LBAs and lengths of the commands that reached the drive."""
    return sorted((each.fields["lba"], each.fields["blocks"]) for each in witness.io())


@pytest.fixture
def check_whole(linux, ns, witness):
    """The unit was written by one command, or refused by a kernel without atomic writes."""

    def check(result, lba, data):
        if linux.expects(ATOMIC_WRITES):
            assert (result, extents(witness)) == (UNIT, [(lba, BLOCKS)])
            assert ns.read(lba, BLOCKS) == data
        else:
            assert (result, extents(witness)) == (-errno.EOPNOTSUPP, [])

    return check


def test_limits_are_those_of_the_namespace(linux, ns, disk):
    """sysfs gives one block, NAWUPF and NABSPF as the least, the most and the boundary."""
    names = ("unit_min", "unit_max", "boundary")

    limits = [disk.attribute(f"queue/atomic_write_{name}_bytes") for name in names]

    expected = [str(size) for size in (ns.block_size, UNIT, BOUNDARY)]
    assert limits == (expected if linux.expects(ATOMIC_WRITES) else [None] * 3)


def test_statx_reports_the_limits(linux, ns, disk):
    """STATX_WRITE_ATOMIC gives the least and most bytes, and one segment."""
    answer = disk.process.place(bytes(256))

    assert disk.call(STATX, "", AT_EMPTY_PATH, STATX_WRITE_ATOMIC, answer) == 0

    mask, *limits = struct.unpack_from("<I164x3I", disk.process.load(answer))
    offered = linux.expects(ATOMIC_WRITES)
    assert bool(mask & STATX_WRITE_ATOMIC) == offered
    assert limits == ([ns.block_size, UNIT, 1] if offered else [0, 0, 0])


def test_atomic_write_is_one_command(ns, disk, check_whole):
    """pwritev2 of the whole unit reaches the controller as one Write."""
    lba, data = ns.place(BLOCKS, BLOCKS), ns.pattern(BLOCKS)

    check_whole(disk.write(lba, data, flags=RWF_ATOMIC), lba, data)


def test_atomic_write_by_io_uring(ns, disk, check_whole):
    """io_uring takes the flag as pwritev2 does."""
    lba, data = ns.place(BLOCKS, BLOCKS), ns.pattern(BLOCKS)
    buffer = disk.process.place(data)
    sqe = Sqe(Op.WRITE, disk.descriptor, disk.offset(lba), buffer.address, UNIT, RWF_ATOMIC)

    (cqe,) = Ring(disk.process, 0).run(sqe)

    check_whole(cqe.res, lba, data)


def test_atomic_write_is_not_split(ns, disk, witness, check_whole):
    """A max_sectors_kb that splits an ordinary write leaves an atomic one whole."""
    lba, data = ns.place(BLOCKS, BLOCKS), ns.pattern(BLOCKS)
    with disk.setting("queue/max_sectors_kb", 8):
        assert disk.write(lba, ns.pattern(BLOCKS)) == UNIT
        assert extents(witness) == [(lba, 2), (lba + 2, 2)]
        witness.forget()

        result = disk.write(lba, data, flags=RWF_ATOMIC)

    check_whole(result, lba, data)


# No write that keeps these rules can cross the boundary, which is a multiple of the unit.
@pytest.mark.parametrize(
    ("lba", "pieces"),
    [
        pytest.param(0, [2 * BLOCKS], id="too_long"),
        pytest.param(0, [3], id="not_a_power_of_two"),
        pytest.param(1, [2], id="not_aligned_to_its_size"),
        pytest.param(0, [1, 1], id="two_iovecs"),
    ],
)
def test_write_that_could_tear_is_refused(linux, ns, disk, witness, lba, pieces):
    """An atomic write that breaks a rule gives EINVAL, and nothing reaches the controller."""
    result = disk.write(lba, *map(ns.pattern, pieces), flags=RWF_ATOMIC)

    assert (result, witness.io()) == (linux.expects(REFUSAL), [])


def test_atomic_write_needs_direct_io(ns, disk):
    """Through the page cache, RWF_ATOMIC gives EOPNOTSUPP."""
    buffered = disk.reopened(os.O_RDWR)

    assert buffered.write(0, ns.pattern(1), flags=RWF_ATOMIC) == -errno.EOPNOTSUPP
