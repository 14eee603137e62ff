"""The commands that discarding, zeroing and flushing the block node become."""

import errno
import os
import struct

import pytest

from nvmelab.agent import uapi
from nvmelab.agent.ring import Op, Ring, Sqe
from nvmelab.kernel_tests.benches import BARE, MANY
from nvmelab.kernel_tests.expectations import since
from nvmelab.needs import on_bench
from nvmelab.wire.nvm import NvmOpcode

pytestmark = on_bench(MANY)

URING_DISCARD = since("6.12")
HOLES_ARE_DEALLOCATED = since("6.2")
WRITE_ZEROES_MODE = since("6.17")

BLKSECDISCARD, BLKZEROOUT, BLOCK_URING_CMD_DISCARD = 0x127D, 0x127F, 0x1200
PUNCH_HOLE = uapi.FALLOC_FL_PUNCH_HOLE | uapi.FALLOC_FL_KEEP_SIZE
FALLOC_FL_WRITE_ZEROES = 0x80
BLOCKS = 8


class Patch:
    """Written blocks, with one more on each side that has to survive."""

    def __init__(self, ns, witness):
        self._ns, self._witness = ns, witness
        first, self._data = ns.fill(BLOCKS + 2)
        self.lba, self.size = first + 1, BLOCKS * ns.block_size
        self.bytes = (self.lba * ns.block_size, self.size)
        witness.forget()

    def check(self, opcodes, *, deallocated=False):
        """These commands came, and have zeroed it if there are any."""
        ns, edge = self._ns, self._ns.block_size
        assert [command.opcode for command in self._witness.io()] == opcodes
        assert self._witness.counted(ns.nsid, "bytes_deallocated") == self.size * deallocated
        zeroed = self._data[:edge] + bytes(self.size) + self._data[-edge:]
        assert ns.read(self.lba - 1, BLOCKS + 2) == (zeroed if opcodes else self._data)


@pytest.fixture
def patch(ns, disk, witness):
    return Patch(ns, witness)


def test_discard_deallocates(disk, patch):
    """BLKDISCARD is one Dataset Management command that deallocates just that range."""
    assert disk.ioctl_on_range(uapi.BLKDISCARD, *patch.bytes) == 0

    patch.check([NvmOpcode.DATASET_MANAGEMENT], deallocated=True)


def test_discard_drops_cached_pages(ns, disk, patch):
    """After BLKDISCARD a buffered read gives zeros, and not what it had cached."""
    buffered = disk.reopened(os.O_RDWR)
    assert any(buffered.read(patch.lba))

    assert buffered.ioctl_on_range(uapi.BLKDISCARD, *patch.bytes) == 0

    assert buffered.read(patch.lba) == bytes(ns.block_size)


def test_discard_by_io_uring(linux, disk, patch):
    """BLOCK_URING_CMD_DISCARD works on an ordinary ring. Older kernels give EOPNOTSUPP."""
    start, size = patch.bytes
    length = struct.pack("<Q", size)
    sqe = Sqe(Op.URING_CMD, disk.descriptor, BLOCK_URING_CMD_DISCARD, start, command=length)

    (cqe,) = Ring(disk.process, 0).run(sqe)

    works = linux.expects(URING_DISCARD)
    assert cqe.res == (0 if works else -errno.EOPNOTSUPP)
    patch.check([NvmOpcode.DATASET_MANAGEMENT] * works, deallocated=works)


def test_discard_of_a_bad_range(ns, disk, patch):
    """Part of a block, or a range past the end, gives EINVAL and sends nothing."""
    start, size = patch.bytes

    for span in [(start + 1, size), (start, size - 1), (disk.capacity, ns.block_size)]:
        assert disk.ioctl_on_range(uapi.BLKDISCARD, *span) == -errno.EINVAL, span

    patch.check([])


@pytest.mark.parametrize("code", [uapi.BLKDISCARD, BLKZEROOUT], ids=["discard", "zeroout"])
def test_erasing_needs_a_node_open_for_writing(disk, patch, code):
    """On a read-only descriptor, BLKDISCARD and BLKZEROOUT give EBADF."""
    assert disk.reopened(os.O_RDONLY).ioctl_on_range(code, *patch.bytes) == -errno.EBADF

    patch.check([])


def test_secure_discard_is_refused(disk, patch):
    """BLKSECDISCARD gives EOPNOTSUPP, and does not fall back to a plain discard."""
    assert disk.ioctl_on_range(BLKSECDISCARD, *patch.bytes) == -errno.EOPNOTSUPP

    patch.check([])


@on_bench(BARE)
def test_discard_without_dataset_management(disk, patch):
    """Where the controller lacks the command, the limit is 0 and BLKDISCARD gives EOPNOTSUPP."""
    assert disk.attribute("queue/discard_max_bytes") == "0"
    assert disk.ioctl_on_range(uapi.BLKDISCARD, *patch.bytes) == -errno.EOPNOTSUPP

    patch.check([])


def test_zeroout_keeps_the_blocks_allocated(disk, patch):
    """BLKZEROOUT is one Write Zeroes without DEAC."""
    assert disk.ioctl_on_range(BLKZEROOUT, *patch.bytes) == 0

    patch.check([NvmOpcode.WRITE_ZEROES])


@on_bench(BARE)
def test_zeroout_without_write_zeroes(disk, patch):
    """Where the controller lacks the command, BLKZEROOUT writes zeros itself."""
    assert disk.ioctl_on_range(BLKZEROOUT, *patch.bytes) == 0

    patch.check([NvmOpcode.WRITE])


def test_punching_a_hole(linux, disk, patch):
    """FALLOC_FL_PUNCH_HOLE is Write Zeroes, which deallocates from 6.2."""
    assert disk.fallocate(PUNCH_HOLE, patch.lba, patch.size) == 0

    patch.check([NvmOpcode.WRITE_ZEROES], deallocated=linux.expects(HOLES_ARE_DEALLOCATED))


@on_bench(BARE)
def test_punching_a_hole_without_write_zeroes(disk, patch):
    """Where the controller lacks the command, FALLOC_FL_PUNCH_HOLE gives EOPNOTSUPP."""
    assert disk.fallocate(PUNCH_HOLE, patch.lba, patch.size) == -errno.EOPNOTSUPP

    patch.check([])


def test_fallocate_write_zeroes(linux, disk, patch):
    """FALLOC_FL_WRITE_ZEROES is Write Zeroes with DEAC. Older kernels give EOPNOTSUPP."""
    result = disk.fallocate(FALLOC_FL_WRITE_ZEROES, patch.lba, patch.size)

    works = linux.expects(WRITE_ZEROES_MODE)
    assert result == (0 if works else -errno.EOPNOTSUPP)
    patch.check([NvmOpcode.WRITE_ZEROES] * works, deallocated=works)


def durable_writes(disk, witness):
    """The opcodes and FUA bits sent for a synchronous write, a plain one and an fsync."""
    size = disk.ns.block_size
    assert disk.write(0, disk.ns.pattern(1), flags=uapi.RWF_DSYNC) == size
    assert disk.write(1, disk.ns.pattern(1)) == size
    assert disk.fsync() == 0
    return [(command.opcode, "fua" in command.fields) for command in witness.io()]


def test_durability_with_a_write_cache(disk, witness):
    """RWF_DSYNC sets FUA, and fsync sends Flush."""
    sent = durable_writes(disk, witness)

    assert sent[0] == (NvmOpcode.WRITE, True)
    assert sent[-2:] == [(NvmOpcode.WRITE, False), (NvmOpcode.FLUSH, False)]


@on_bench(BARE)
def test_durability_without_a_write_cache(disk, witness):
    """Without a volatile cache, Linux sends neither FUA nor Flush."""
    assert durable_writes(disk, witness) == [(NvmOpcode.WRITE, False)] * 2
