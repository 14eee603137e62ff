"""Beyond MDTS, the block path splits and passthrough refuses."""

from dataclasses import replace

import pytest

from nvmelab.agent.batch import PAGE
from nvmelab.agent.outcome import Errno
from nvmelab.agent.passthrough import Request
from nvmelab.agent.ring import Op
from nvmelab.kernel_tests.limits.support import sizes_sent
from nvmelab.kernel_tests.passthrough import CONFINED, OK, block_sqe, outcome_of, outcomes
from nvmelab.needs import on_bench
from nvmelab.wire import Status, admin
from nvmelab.wire.logs import Lid
from nvmelab.wire.nvm import NvmOpcode

pytestmark = on_bench(CONFINED)
MDTS = 128 << 10
READ, WRITE = NvmOpcode.READ, NvmOpcode.WRITE


def test_queue_limits_follow_mdts(controller, limits):
    """The largest command is MDTS, with segments enough for a buffer that starts mid-page."""
    assert PAGE << controller.id.mdts == MDTS
    assert limits["max_hw_sectors_kb"] == limits["max_sectors_kb"] == MDTS >> 10
    assert limits["max_segments"] == MDTS // PAGE + 1


@pytest.mark.parametrize("offset", [0, 2052], ids=["aligned", "mid-page"])
def test_passthrough_of_exactly_mdts(witness, root, ns, transfer, send, offset):
    """A Write and a Read of that size are one command each."""
    lba, data = ns.place(256), ns.pattern(256)
    read = transfer(READ, lba, root.reserve(MDTS, offset))

    assert (
        outcome_of(witness, transfer(WRITE, lba, root.reserve(MDTS, offset), data=data), send) == OK
    )
    assert outcome_of(witness, read, send) == OK
    assert sizes_sent(witness, ns, lba, MDTS) == [MDTS]
    assert read.data() == data


def test_passthrough_beyond_mdts_is_refused(witness, root, ns, transfer, send):
    """One block more is invalid in either direction: Linux never splits a passthrough command."""
    buffer = root.reserve(MDTS + ns.block_size)

    assert outcome_of(witness, transfer(READ, 0, buffer), send) == Errno.EINVAL
    assert outcome_of(witness, transfer(WRITE, 0, buffer), send) == Errno.EINVAL


def test_iovecs_count_together(witness, root, ns, transfer, send):
    """Pieces that each fit are refused if their sum does not."""
    halves = [root.reserve(MDTS // 2) for _ in range(2)]

    assert outcome_of(witness, transfer(READ, 0, *halves), send) == OK
    assert outcome_of(witness, transfer(READ, 0, *halves, root.reserve(512)), send) == Errno.EINVAL


def test_copied_buffer_beyond_mdts_is_refused(witness, root, ns, transfer, send):
    """The limit is the same for an unaligned buffer, which goes through kernel pages."""
    assert outcome_of(witness, transfer(READ, 0, root.reserve(MDTS, 1)), send) == OK
    assert outcome_of(witness, transfer(READ, 0, root.reserve(MDTS + 512, 1)), send) == Errno.EINVAL


def test_fixed_buffer_beyond_mdts_is_refused(witness, root, ring, ns, transfer):
    """Registering the buffer does not lift it."""
    buffer = root.reserve(MDTS + ns.block_size)
    ring.register_buffers(buffer)

    assert outcomes(ring.run(transfer(READ, 0, buffer).sqe(fixed_buffer=0))) == [Errno.EINVAL]
    assert witness.io() == []


def test_submit_io_beyond_mdts_is_refused(witness, root, ns, transfer):
    """SUBMIT_IO, for which Linux knows the layout, does not split either."""
    largest, beyond = (transfer(READ, 0, root.reserve(size)) for size in (MDTS, MDTS + 512))

    assert outcome_of(witness, largest, Request.submit_io) == OK
    assert outcome_of(witness, beyond, Request.submit_io) == Errno.EINVAL


def test_admin_command_beyond_mdts_is_refused(witness, ctrl, send):
    """The admin queue has the same limit."""
    largest, beyond = (ctrl.request(admin.get_log(Lid.ERROR, n)) for n in (MDTS, MDTS + PAGE))

    assert outcome_of(witness, largest, send) == OK
    assert outcome_of(witness, beyond, send) == Errno.EINVAL


def test_linux_limits_the_buffer_and_not_the_command(witness, ns, ng, send):
    """A block count beyond MDTS with a small buffer is sent, for the controller to refuse."""
    read = ng.request(replace(ns.read_command(0, 1), cdw12=MDTS // ns.block_size))

    assert outcome_of(witness, read, send) == Status.INVALID_FIELD


def test_command_without_data_may_exceed_mdts(witness, ns, ng, send):
    """Write Zeroes of eight times MDTS is one command."""
    zeroes = ng.request(ns.zeroes_command(0, 8 * MDTS // ns.block_size))

    assert outcome_of(witness, zeroes, send) == OK
    assert sizes_sent(witness, ns, 0, 8 * MDTS) == [8 * MDTS]


def test_block_io_of_mdts_is_not_split(witness, root, ns, direct):
    """A direct read of that size is one command."""
    assert direct(0, root.reserve(MDTS)) == MDTS
    assert sizes_sent(witness, ns, 0, MDTS) == [MDTS]


def test_block_io_beyond_mdts_is_split(witness, root, ns, direct):
    """A write and a read of three times MDTS and a block become four commands each."""
    buffer = root.reserve(3 * MDTS + ns.block_size)
    lba, data = ns.place(769, alignment=256), ns.pattern(769)
    expected = [MDTS, MDTS, MDTS, ns.block_size]

    assert direct(lba, buffer, data=data) == len(data)
    assert sizes_sent(witness, ns, lba, len(data)) == expected
    assert direct(lba, buffer) == len(data)
    assert sizes_sent(witness, ns, lba, len(data)) == expected
    assert root.load(buffer) == data


def test_split_read_has_one_cqe(witness, root, ring, ns, block):
    """By io_uring, the caller sees one completion with the whole length."""
    cqes = ring.run(block_sqe(block, Op.READ, root.reserve(4 * MDTS), 0)) + ring.poll()

    assert [cqe.res for cqe in cqes] == [4 * MDTS]
    assert sizes_sent(witness, ns, 0, 4 * MDTS) == [MDTS] * 4


def test_max_sectors_kb_binds_only_the_block_path(guest, witness, root, ns, direct, transfer, send):
    """With the soft limit lowered, block I/O is cut smaller and passthrough is as before."""
    (setting,) = guest.agent.read_files("/sys/block/nvme*/queue/max_sectors_kb")
    buffer = root.reserve(MDTS)
    root.write_file(setting, b"32")
    try:
        assert direct(0, buffer) == MDTS
        assert sizes_sent(witness, ns, 0, MDTS) == [32 << 10] * 4
        assert outcome_of(witness, transfer(READ, 0, buffer), send) == OK
    finally:
        root.write_file(setting, b"%d" % (MDTS >> 10))
