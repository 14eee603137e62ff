"""Fixed buffers and files, iovecs, metadata, and buffers that are wrong."""

from dataclasses import replace

import pytest

from nvmelab.agent.batch import PAGE, Buffer
from nvmelab.agent.outcome import Errno
from nvmelab.agent.passthrough import OpenNode
from nvmelab.agent.process import Syscall
from nvmelab.agent.ring import Flag, Register
from nvmelab.device import BlockNamespace
from nvmelab.kernel_tests.expectations import ByVersion, before
from nvmelab.kernel_tests.passthrough import (
    OK,
    PASSTHROUGH,
    PROTECTED,
    by_uring,
    outcome_of,
    outcomes,
    part,
    through,
)
from nvmelab.needs import on_bench
from nvmelab.paths.base import UNTOUCHED
from nvmelab.wire import Status, admin
from nvmelab.wire.identify import Cns
from nvmelab.wire.nvm import NvmOpcode
from nvmelab.wire.pi import UNCHECKED

pytestmark = on_bench(PASSTHROUGH)

FIXED_AND_VECTORED = ByVersion(Errno.EINVAL, {"6.15": OK})
FIXED_IOVEC_OUTSIDE = ByVersion(Errno.EINVAL, {"6.15": Errno.EFAULT})
START_OF_A_LARGE_FIXED_BUFFER = ByVersion(Errno.EINVAL, {"6.12": OK})
"""At first every page up to the end of the registration counted as a segment."""
NULL_ADDRESS = ByVersion(OK, {"6.15": Errno.EFAULT})
MORE_IOVECS_THAN_SEGMENTS = ByVersion(OK, {"6.19": Errno.EINVAL})
LEAKS_REFUSED_REQUESTS = before("6.12.19")
LEAK = "this kernel leaks the request that it refuses, and would hang at its next reset"
UNMAPPED = 0x1000
MADV_NOHUGEPAGE = 15


def in_words(buffer):
    return [part(buffer, start, 4) for start in range(0, buffer.size, 4)]


@pytest.fixture
def fixed(root, ring):
    """Buffer 1 of two that are registered with `ring`, of four pages."""
    buffers = [root.reserve(4 * PAGE) for _ in range(2)]
    ring.register_buffers(*buffers)
    return buffers[1]


@pytest.fixture
def from_fixed(ring):
    """Sends a request with IORING_URING_CMD_FIXED and buffer 1."""
    return lambda request: ring.run(request.sqe(fixed_buffer=1))[0].res


@pytest.fixture
def protected(controller, ns):
    """The namespace whose blocks have 8 bytes of protection information apart."""
    return BlockNamespace(controller, PROTECTED, ns.seed)


def test_fixed_buffer_carries_data_both_ways(witness, ns, ng, fixed, from_fixed):
    """Write takes its data from a registered buffer, and Read fills it."""
    lba, data = ns.place(32), ns.pattern(32)

    assert outcome_of(witness, ng.request(ns.write_command(lba, data), fixed), from_fixed) == OK
    read = ng.request(ns.read_command(lba, 32), fixed)
    assert outcome_of(witness, read, from_fixed) == OK
    assert read.data() == ns.read(lba, 32) == data


def test_part_of_a_fixed_buffer(witness, root, ns, ng, fixed, from_fixed):
    """A Read into the middle, across a page boundary, touches nothing around it."""
    lba, data = ns.fill(blocks=2)
    root.fill(fixed, 0)
    start = 2 * PAGE - 512

    read = ng.request(ns.read_command(lba, 2), part(fixed, start, len(data)))

    assert outcome_of(witness, read, from_fixed) == OK
    assert root.load(fixed) == (bytes(start) + data).ljust(fixed.size, b"\0")


def test_fixed_buffer_is_the_pages_that_were_registered(witness, root, ns, ng, fixed, from_fixed):
    """The flag is not a hint: the data comes from the pinned pages, even once they are unmapped."""
    lba, data = ns.place(32), ns.pattern(32)
    write = ng.request(ns.write_command(lba, data), fixed)
    root.call(Syscall.MUNMAP, fixed, fixed.size)

    assert outcome_of(witness, write, by_uring) == Errno.EFAULT
    assert outcome_of(witness, write, from_fixed) == OK
    assert ns.read(lba, 32) == data


def test_fixed_buffer_for_an_admin_command(witness, controller, ctrl, fixed, from_fixed):
    """Identify fills a registered buffer."""
    identify = ctrl.request(admin.identify(Cns.CONTROLLER), part(fixed, 0, PAGE))

    assert outcome_of(witness, identify, from_fixed) == OK
    assert identify.data() == controller.identify(Cns.CONTROLLER)


def test_range_outside_the_fixed_buffer(witness, ns, ng, fixed, from_fixed):
    """A range that starts before the buffer, or ends after it, is refused."""
    for start in (-512, fixed.size - 512):
        read = ng.request(ns.read_command(0, 2), part(fixed, start, 1024))
        assert outcome_of(witness, read, from_fixed) == Errno.EFAULT


def test_index_of_no_fixed_buffer(witness, ring, ns, ng, fixed, from_fixed):
    """An index past the table is refused, and so is any once the buffers are unregistered."""
    read = ng.request(ns.read_command(0, 32), fixed)

    assert outcomes(ring.run(read.sqe(fixed_buffer=2))) == [Errno.EFAULT]
    assert witness.io() == []
    ring.register(Register.NO_BUFFERS)
    assert outcome_of(witness, read, from_fixed) == Errno.EFAULT


def test_small_transfer_from_a_large_fixed_buffer(linux, witness, root, ring, ns, ng, from_fixed):
    """One page at the end of 2 MiB always works. The oldest kernel refuses one at the start."""
    large = root.map(2 << 20)
    # A kernel without transparent huge pages refuses the advice, and needs none.
    assert root.attempt(Syscall.MADVISE, large, large.size, MADV_NOHUGEPAGE) in (0, Errno.EINVAL)
    ring.register_buffers(root.reserve(PAGE), large)
    first, last = (
        ng.request(ns.read_command(0, 8), part(large, start, PAGE))
        for start in (0, large.size - PAGE)
    )

    assert outcome_of(witness, last, from_fixed) == OK
    assert outcome_of(witness, first, from_fixed) == linux.expects(START_OF_A_LARGE_FIXED_BUFFER)


def test_iovecs_within_a_fixed_buffer(linux, witness, root, ns, ng, fixed, from_fixed):
    """Later kernels take iovecs if all lie in the registered buffer. Earlier ones take none."""
    linux.avoid(LEAKS_REFUSED_REQUESTS, LEAK)
    lba, data = ns.fill(blocks=16)
    command, page = ns.read_command(lba, 16), part(fixed, 3 * PAGE, PAGE)
    inside = ng.request(command, page, part(fixed, PAGE, PAGE))
    outside = ng.request(command, page, root.reserve(PAGE))

    assert outcome_of(witness, outside, from_fixed) == linux.expects(FIXED_IOVEC_OUTSIDE)
    result = outcome_of(witness, inside, from_fixed)
    assert result == linux.expects(FIXED_AND_VECTORED)
    assert (inside.data() == data) == (result == OK)


def test_fixed_file_outlives_its_descriptor(witness, root, ring, ns, ng, ctrl):
    """Registered nodes take commands by index, after their descriptors are closed."""
    ring.register_files(ctrl.descriptor, ng.descriptor)
    for node in (ctrl, ng):
        root.call(Syscall.CLOSE, node.descriptor)
    send = through(ring, flags=Flag.FIXED_FILE)

    assert (
        outcome_of(witness, OpenNode(root, 0).request(admin.identify(Cns.CONTROLLER)), send) == OK
    )
    assert outcome_of(witness, OpenNode(root, 1).request(ns.flush_command()), send) == OK
    assert outcome_of(witness, ng.request(ns.flush_command()), through(ring)) == Errno.EBADF


def test_index_of_no_fixed_file(witness, root, ring, ns, ng):
    """An empty slot of the table, and an index past it, are bad descriptors."""
    ring.register_files(ng.descriptor, -1)

    for index in (1, 2):
        flush = OpenNode(root, index).request(ns.flush_command())
        assert outcome_of(witness, flush, through(ring, flags=Flag.FIXED_FILE)) == Errno.EBADF


def test_fixed_file_and_buffer_together(witness, root, ring, ns, ng, fixed):
    """The fastest form of a command uses both."""
    lba, data = ns.fill(blocks=32)
    ring.register_files(ng.descriptor)
    read = OpenNode(root, 0).request(ns.read_command(lba, 32), fixed)
    witness.forget()

    assert outcomes(ring.run(read.sqe(Flag.FIXED_FILE, fixed_buffer=1))) == [OK]
    assert read.data() == data
    assert len(witness.io(NvmOpcode.READ)) == 1


def test_most_iovecs(witness, root, ns, ng):
    """1024 iovecs, unaligned so that they are copied, make one command. 1025 are refused."""
    lba, data = ns.fill(blocks=8)
    buffer = root.reserve(len(data), offset=1)
    read, words = ng.request(ns.read_command(lba, 8), buffer), in_words(buffer)

    assert outcome_of(witness, read.over([*words, part(buffer, 0, 0)]), by_uring) == Errno.EINVAL
    assert outcome_of(witness, read.over(words), by_uring) == OK
    assert read.data() == data


def test_more_aligned_iovecs_than_segments(linux, witness, ns, ng):
    """Kernels that map small iovecs in place refuse what earlier ones copied."""
    read = ng.request(ns.read_command(0, 8))

    result = outcome_of(witness, read.over(in_words(read.pointer)), by_uring)

    assert result == linux.expects(MORE_IOVECS_THAN_SEGMENTS)


def test_unmapped_memory(witness, root, ns, ng):
    """A buffer, an array of iovecs, or a later iovec that is not mapped gives EFAULT."""
    read = ng.request(ns.read_command(0, 16))
    requests = [
        replace(read, pointer=Buffer(UNMAPPED, 2 * PAGE)),
        replace(read, pointer=Buffer(UNMAPPED, 2), vectored=True),
        read.over([root.reserve(PAGE), Buffer(UNMAPPED, PAGE)]),
    ]

    assert [outcome_of(witness, request, by_uring) for request in requests] == [Errno.EFAULT] * 3


def test_null_address_with_a_length(linux, witness, ns, ng):
    """Earlier kernels send such a Write with a data pointer of zero."""
    write = ng.request(ns.write_command(ns.place(1), ns.pattern(1)))

    result = outcome_of(witness, replace(write, pointer=Buffer(0, 512)), by_uring)

    assert result == linux.expects(NULL_ADDRESS)


@pytest.mark.parametrize("vectored", [False, True], ids=["plain", "vectored"])
def test_metadata_buffer_both_ways(witness, root, protected, open_ng, vectored):
    """Separate metadata goes and comes back untouched, though it is no valid protection."""
    node, lba, blocks = open_ng(PROTECTED), protected.place(4), protected.block_pattern(4)
    write = node.request(protected.write_command(lba, blocks, UNCHECKED), vectored=vectored)
    read = node.request(protected.read_command(lba, 4, UNCHECKED), vectored=vectored)

    assert outcome_of(witness, write, by_uring) == OK
    assert outcome_of(witness, read, by_uring) == OK
    assert (read.data(), root.load(read.metadata)) == (write.command.data, write.command.metadata)
    assert protected.read_blocks(lba, 4) == blocks


def test_metadata_beside_a_fixed_buffer(witness, root, protected, open_ng, fixed, from_fixed):
    """The data may be in a registered buffer while the metadata is at any address."""
    lba, blocks = protected.place(4), protected.block_pattern(4)
    protected.write(lba, blocks, UNCHECKED)
    read = open_ng(PROTECTED).request(protected.read_command(lba, 4, UNCHECKED), fixed)
    odd = root.place(bytes([UNTOUCHED]) * read.metadata.size, offset=PAGE - 5)

    assert outcome_of(witness, replace(read, metadata=odd), from_fixed) == OK
    assert protected.layout.unpack(read.data(), root.load(odd)) == blocks


def test_controller_checks_the_callers_protection(witness, protected, open_ng):
    """Linux repairs nothing: with PRCHK, a Write of noise gets the controller's guard error."""
    write = protected.write_command(0, protected.block_pattern(1), UNCHECKED)
    check_guard = 1 << 28

    checked = open_ng(PROTECTED).request(replace(write, cdw12=write.cdw12 | check_guard))

    assert outcome_of(witness, checked, by_uring) == Status.GUARD_CHECK_ERROR


def test_metadata_for_a_format_without_any(linux, witness, ns, ng):
    """A metadata buffer is refused where the namespace has no separate metadata."""
    linux.avoid(LEAKS_REFUSED_REQUESTS, LEAK)
    read = ng.request(replace(ns.read_command(0, 1), receive_metadata=8))

    assert outcome_of(witness, read, by_uring) == Errno.EINVAL
