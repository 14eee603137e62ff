"""Buffers that are unaligned, have gaps or are too short: with SGLs, and with PRPs alone."""

import pytest

from nvmelab.agent.batch import PAGE
from nvmelab.agent.outcome import Errno
from nvmelab.kernel_tests.expectations import ByVersion, since
from nvmelab.kernel_tests.limits.support import sizes_sent
from nvmelab.kernel_tests.passthrough import CONFINED, OK, PASSTHROUGH, outcome_of, part
from nvmelab.needs import on_bench
from nvmelab.paths.base import UNTOUCHED
from nvmelab.wire import Status
from nvmelab.wire.nvm import NvmOpcode

SGLS_SPAN_GAPS = since("6.19")
IOVECS_MAY_SPLIT_A_BLOCK = since("6.18")
"""In direct I/O, given a controller with SGLs."""
SHORT_BUFFER = ByVersion(OK, {"6.12.19": Status.DATA_SGL_LENGTH_INVALID})
"""Passthrough came to prefer SGLs, because they tell the controller the buffer's length."""
READ, WRITE = NvmOpcode.READ, NvmOpcode.WRITE

with_sgls, with_prps = on_bench(PASSTHROUGH), on_bench(CONFINED)
with_either = pytest.mark.parametrize(
    "sgls",
    [pytest.param(True, marks=with_sgls, id="SGL"), pytest.param(False, marks=with_prps, id="PRP")],
)


@pytest.fixture
def is_copied(witness, ns, ng, send):
    """Whether Linux puts kernel pages in the place of these buffers.

    One block is read into more room than it needs. A copy zeroes the rest.
    """

    def probe(*pieces):
        """Whether Linux copies the buffers."""
        lba, data = ns.fill(blocks=1)
        read = ng.request(ns.read_command(lba, 1), *pieces)
        assert outcome_of(witness, read, send) == OK
        received = read.data()
        assert received[: len(data)] == data
        (rest,) = set(received[len(data) :])
        return {0: True, UNTOUCHED: False}[rest]

    return probe


@with_either
def test_passthrough_takes_any_address(witness, root, ns, transfer, send, sgls):
    """Buffers at odd addresses, across pages, carry their data and touch nothing beside it."""
    lba, data = ns.place(17), ns.pattern(17)
    write = transfer(WRITE, lba, root.reserve(len(data), PAGE - 1), data=data)
    room = root.reserve(3 * PAGE)
    read = transfer(READ, lba, part(room, 3, len(data)))

    assert outcome_of(witness, write, send) == OK
    assert outcome_of(witness, read, send) == OK
    assert root.load(room) == (bytes(3) + data).ljust(room.size, b"\0")


@with_either
def test_only_buffers_off_a_dword_are_copied(root, is_copied, sgls):
    """The address and the length have to be multiples of 4 for the device to use the buffer."""
    assert not is_copied(root.reserve(1024, offset=4))
    assert is_copied(root.reserve(1024, offset=2))
    assert is_copied(root.reserve(1023))


@with_either
def test_iovecs_with_gaps(linux, root, is_copied, sgls):
    """Pieces that meet inside a page are copied, until kernels that describe them by an SGL."""
    in_place = sgls and linux.expects(SGLS_SPAN_GAPS)

    assert not is_copied(root.reserve(256, PAGE - 256), root.reserve(768))
    assert is_copied(root.reserve(256), root.reserve(768, offset=8)) == (not in_place)


@with_either
def test_buffer_that_is_too_short(linux, witness, root, ns, ng, send, sgls):
    """Linux does not compare the lengths. Only an SGL lets the controller notice."""
    write = ns.write_command(ns.place(2), ns.pattern(2))

    # The controller only reads past the buffer, and stays in its page.
    result = outcome_of(witness, ng.request(write, root.reserve(ns.block_size)), send)

    assert result == (linux.expects(SHORT_BUFFER) if sgls else OK)


@with_either
def test_direct_io_needs_only_dword_addresses(witness, root, ns, direct, sgls):
    """A buffer 4 bytes into a page is read with one command, and one 2 bytes in is refused."""
    lba, data = ns.fill(blocks=8)
    buffer = root.reserve(len(data), offset=4)

    assert direct(lba, buffer) == len(data)
    assert (root.load(buffer), len(witness.io())) == (data, 1)
    assert direct(lba, root.reserve(len(data), offset=2)) == Errno.EINVAL
    assert witness.io() == []


@with_sgls
def test_direct_io_needs_whole_blocks(witness, root, direct):
    """A length that is no multiple of the block size is refused."""
    assert direct(0, root.reserve(768)) == Errno.EINVAL
    assert witness.io() == []


@with_either
def test_direct_io_with_gaps(linux, witness, root, ns, direct, sgls):
    """Blocks in separate pages become a command each, unless an SGL can span the gaps."""
    lba, data = ns.fill(blocks=4, alignment=8)
    pieces = [root.reserve(ns.block_size, offset=1024) for _ in range(4)]

    assert direct(lba, *pieces) == len(data)

    in_one = sgls and linux.expects(SGLS_SPAN_GAPS)
    assert sizes_sent(witness, ns, lba, len(data)) == ([len(data)] if in_one else [512] * 4)
    assert root.load(*pieces) == data


@with_either
def test_direct_io_with_a_block_in_two_iovecs(linux, witness, root, ns, direct, sgls):
    """Each iovec has to hold whole blocks, except on later kernels with SGLs."""
    lba, data = ns.fill(blocks=1)
    halves = [root.reserve(256, offset=1024) for _ in range(2)]

    result = direct(lba, *halves)

    allowed = sgls and linux.expects(IOVECS_MAY_SPLIT_A_BLOCK)
    assert (result, len(witness.io())) == ((len(data), 1) if allowed else (Errno.EINVAL, 0))
    assert (root.load(*halves) == data) == allowed
