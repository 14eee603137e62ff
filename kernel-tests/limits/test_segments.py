"""The driver's limit on segments, which binds long before a large MDTS unless pages are huge."""

from nvmelab.agent.batch import PAGE
from nvmelab.agent.outcome import Errno
from nvmelab.kernel_tests.expectations import ByVersion
from nvmelab.kernel_tests.limits.support import sizes_sent
from nvmelab.kernel_tests.passthrough import OK, PASSTHROUGH, outcome_of, outcomes, part
from nvmelab.needs import on_bench
from nvmelab.wire.nvm import NvmOpcode

pytestmark = on_bench(PASSTHROUGH)

MAX_SEGMENTS = ByVersion(127, {"6.4": 128, "6.16": 256})
DEFAULT_MAX_SECTORS_KB = ByVersion(1280, {"6.17": 4096})
WHOLE_FIXED_HUGE_PAGE = ByVersion(Errno.EINVAL, {"6.4": OK})
"""At first a registered huge page counted as 512 segments."""
MDTS = 2 << 20
READ, WRITE = NvmOpcode.READ, NvmOpcode.WRITE


def apart(huge, count):
    """Every other page, so that no two can be merged into one segment."""
    return [part(huge, 2 * index * PAGE, PAGE) for index in range(count)]


def test_limits_with_a_large_mdts(linux, limits):
    """The driver caps the segments, and the block layer the default size of a request."""
    assert limits["max_hw_sectors_kb"] == MDTS >> 10
    assert limits["max_segments"] == linux.expects(MAX_SEGMENTS)
    assert limits["max_sectors_kb"] == min(MDTS >> 10, linux.expects(DEFAULT_MAX_SECTORS_KB))


def test_passthrough_with_the_most_segments(witness, ns, limits, huge, transfer, send):
    """As many scattered pages as max_segments make one command."""
    pages = apart(huge, limits["max_segments"])
    lba, data = ns.fill(blocks=8 * len(pages))
    read = transfer(READ, lba, *pages)

    assert outcome_of(witness, read, send) == OK
    assert read.data() == data


def test_passthrough_with_a_segment_too_many(witness, limits, huge, transfer, send):
    """One page more is refused, though it is far below MDTS. Adjacent pages of that size pass."""
    pages = apart(huge, limits["max_segments"] + 1)

    assert outcome_of(witness, transfer(READ, 0, *pages), send) == Errno.EINVAL
    assert outcome_of(witness, transfer(READ, 0, part(huge, 0, len(pages) * PAGE)), send) == OK


def test_block_io_with_a_segment_too_many(witness, root, ns, limits, huge, direct):
    """The block path splits the same pages into two commands."""
    pages = apart(huge, limits["max_segments"] + 1)
    lba, data = ns.place(8 * len(pages), alignment=8), ns.pattern(8 * len(pages))

    assert direct(lba, *pages, data=data) == len(data)

    sizes = sizes_sent(witness, ns, lba, len(data))
    assert len(sizes) == 2
    assert max(sizes) <= limits["max_segments"] * PAGE
    assert ns.read(lba, 8) + ns.read(lba + 8 * len(pages) - 8, 8) == data[:PAGE] + data[-PAGE:]


def test_huge_page_carries_mdts_in_one_command(witness, root, ns, huge, transfer, send):
    """512 pages are one segment there. Data written from one huge page is read into another."""
    source, destination = part(huge, 0, MDTS), part(huge, MDTS, MDTS)
    lba, marks = (
        ns.place(MDTS // ns.block_size),
        {at: ns.pattern(1) for at in (0, 1 << 20, MDTS - 512)},
    )
    write, read = transfer(WRITE, lba, source), transfer(READ, lba, destination)
    for at, mark in marks.items():
        root.store(source.address + at, mark)

    assert outcome_of(witness, write, send) == OK
    assert outcome_of(witness, read, send) == OK
    assert sizes_sent(witness, ns, lba, MDTS) == [MDTS]
    assert {at: root.load(part(destination, at, 512)) for at in marks} == marks


def test_huge_pages_do_not_lift_mdts(witness, huge, transfer, send):
    """Two segments are refused if they hold a block too many."""
    assert outcome_of(witness, transfer(READ, 0, part(huge, 0, MDTS + 512)), send) == Errno.EINVAL


def test_registered_huge_page(linux, witness, ring, huge, transfer):
    """A fixed buffer in a huge page carries MDTS, once registration keeps it as one segment."""
    page = part(huge, 0, MDTS)
    ring.register_buffers(page)

    (result,) = outcomes(ring.run(transfer(READ, 0, page).sqe(fixed_buffer=0)))

    assert result == linux.expects(WHOLE_FIXED_HUGE_PAGE)
    assert [seen.fields["blocks"] for seen in witness.io()] == [MDTS // 512] * (result == OK)


def test_block_io_from_huge_pages_is_split_by_size_alone(witness, ns, limits, huge, direct):
    """A read of 4 MiB is cut at max_sectors_kb, which is more than scattered pages could carry."""
    assert direct(0, huge) == huge.size

    assert max(sizes_sent(witness, ns, 0, huge.size)) == limits["max_sectors_kb"] << 10
    assert limits["max_sectors_kb"] << 10 > limits["max_segments"] * PAGE
