"""Memory Copy, from memory and from blocks."""

from dataclasses import replace

import pytest

from nvmelab.device.expect import expect
from nvmelab.device.memory import copying, not_copying
from nvmelab.errors import Inconclusive
from nvmelab.needs import PASSTHROUGH, needs
from nvmelab.suite.memory.support import AGREED, ONE_SOURCE
from nvmelab.wire import Status, memory
from nvmelab.wire.admin import ALL_NAMESPACES
from nvmelab.wire.memory import FROM_BLOCKS, FROM_MEMORY, FROM_WIDE_BLOCKS
from nvmelab.wire.nvm import Source

pytestmark = needs(PASSTHROUGH)


@pytest.fixture
def mem(mem, controller):
    """With both of the usual descriptor formats enabled."""
    with copying(controller, FROM_BLOCKS, FROM_MEMORY):
        yield mem


@AGREED
def test_within_a_namespace(mem):
    """Memory Copy changes only its destination, to the bytes of the source."""
    (source, data), (around, old) = mem.fill(20), mem.fill(64)

    mem.run(mem.copy_command(around.part(8, 20), source))

    assert mem.read(around) == old[:8] + data + old[28:]
    assert mem.read(source) == data


@AGREED
def test_ranges_land_in_order(mem):
    """Source ranges land one after another, in the order of their descriptors."""
    (source, data), to = mem.fill(64), mem.place(36)
    if mem.id.mcmsrc < 2:
        pytest.skip("the namespace allows fewer than three source ranges")

    mem.run(mem.copy_command(to, source.part(40, 24), source.part(0, 4), source.part(44, 8)))

    assert mem.read(to) == data[40:] + data[:4] + data[44:52]


@AGREED
def test_from_blocks(mem, blocks):
    """Format 2 copies logical blocks to any dword of memory."""
    lba, data = blocks.fill(2)
    to = mem.place(len(data) + 4).part(4, len(data))

    mem.run(mem.fetch_command(to, blocks, [(lba, 2)]))

    assert mem.read(to) == data


@AGREED
@pytest.mark.parametrize("descriptor_format", [FROM_BLOCKS, FROM_WIDE_BLOCKS])
def test_gathers_blocks(controller, mem, blocks, descriptor_format):
    """Several ranges of blocks land one after another."""
    (first, head), (second, tail) = blocks.fill(1), blocks.fill(2)
    to = mem.place(len(head + tail))
    command = mem.fetch_command(to, blocks, [(first, 1), (second, 2)], descriptor_format)

    with copying(controller, descriptor_format):
        answer = mem.submit(command)

    if descriptor_format == FROM_WIDE_BLOCKS and answer.status == Status.INVALID_FIELD:
        raise Inconclusive("Memory Copy does not take format 3, on which implementations differ")
    expect(answer, Status.SUCCESS)
    assert mem.read(to) == head + tail


@AGREED
@pytest.mark.parametrize("descriptor_format", [0, 1])
def test_format_without_a_namespace(mem, blocks, descriptor_format):
    """Formats 0 and 1, which name no source namespace, fail with Invalid Field in Command."""
    command = mem.fetch_command(mem.place(blocks.block_size), blocks, [(0, 1)], descriptor_format)

    expect(mem.submit(command), Status.INVALID_FIELD)


@ONE_SOURCE
def test_format_that_is_not_enabled(controller, mem):
    """A format that the host has not enabled fails with Invalid Field in Command."""
    with not_copying(controller, FROM_MEMORY):
        expect(mem.submit(mem.copy_command(mem.place(8), mem.place(8))), Status.INVALID_FIELD)


@AGREED
@pytest.mark.parametrize("length", [12, 20])
def test_length_differs_from_the_sum(mem, length):
    """A length other than the sum of the ranges fails with Invalid Field, and copies nothing."""
    (source, _), (to, old) = mem.fill(16), mem.fill(length)

    expect(mem.submit(mem.copy_command(to, source)), Status.INVALID_FIELD)

    assert mem.read(to) == old


@AGREED
@pytest.mark.parametrize(
    ("to", "source", "length"),
    [(2, 0, 8), (0, 2, 8), (0, 0, 6)],
    ids=["destination", "source", "length"],
)
def test_unaligned(mem, to, source, length):
    """An address or a length that is not a multiple of 4 fails with Invalid Field in Command."""
    command = mem.copy_command(mem.place(16).part(to, length), mem.place(16).part(source, length))

    expect(mem.submit(command), Status.INVALID_FIELD)


@AGREED
def test_destination_past_the_end(mem):
    """A destination that ends past the namespace fails with Invalid Field in Command."""
    command = mem.copy_command(mem.span(mem.size - 4, 8), mem.place(8))

    expect(mem.submit(command), Status.INVALID_FIELD)


@AGREED
def test_source_past_the_end(mem):
    """A source that ends past its memory namespace fails with Invalid Field in Command."""
    command = mem.copy_command(mem.place(8), mem.span(mem.size - 4, 8))

    expect(mem.submit(command), Status.INVALID_FIELD)


@ONE_SOURCE
def test_blocks_past_the_end(mem, blocks):
    """Blocks past the end of their namespace fail with LBA Out of Range."""
    to = mem.place(2 * blocks.block_size)

    answer = mem.submit(mem.fetch_command(to, blocks, [(blocks.blocks - 1, 2)]))

    expect(answer, Status.LBA_OUT_OF_RANGE)


@AGREED
def test_source_that_is_no_namespace(controller, mem):
    """A source NSID of 0, FFFFFFFFh, or an invalid or inactive one fails with Invalid Field."""
    to, source = mem.place(8), mem.place(8)

    for nsid in (0, ALL_NAMESPACES, controller.invalid_nsid(), controller.inactive_nsid()):
        expect(mem.submit(mem.copy_command(to, source._replace(nsid=nsid))), Status.INVALID_FIELD)


@AGREED
def test_bytes_from_a_block_namespace(mem, blocks):
    """Format 4 that names a block namespace fails with Invalid Namespace or Format."""
    command = mem.copy_command(mem.place(8), memory.Span(blocks.nsid, 0, 8))

    expect(mem.submit(command), Status.INVALID_NAMESPACE_OR_FORMAT)


@AGREED
def test_blocks_from_the_destination(mem):
    """Format 2 that names the destination fails with Incompatible Namespace or Format."""
    command = memory.copy(mem.place(512), [Source(8, 1, mem.nsid)], FROM_BLOCKS)

    expect(mem.submit(command), Status.INCOMPATIBLE_NAMESPACE_OR_FORMAT)


@AGREED
@pytest.mark.parametrize("source", [4, 16, 28])
def test_overlap(mem, source):
    """A source that overlaps the destination fails with Overlapping I/O Range."""
    span = mem.place(48)

    answer = mem.submit(mem.copy_command(span.part(16, 16), span.part(source, 16)))

    expect(answer, Status.OVERLAPPING_IO_RANGE)


@AGREED
@pytest.mark.parametrize("source", [8, 40], ids=["before", "after"])
def test_neighbours_do_not_overlap(mem, source):
    """A source may end where the destination starts, or start where it ends."""
    span, data = mem.fill(56)

    mem.run(mem.copy_command(span.part(24, 16), span.part(source, 16)))

    assert mem.read(span) == data[:24] + data[source : source + 16] + data[40:]


@AGREED
def test_most_ranges(mem):
    """Memory Copy takes as many ranges as MCMSRC says."""
    count = mem.id.mcmsrc + 1
    (source, data), to = mem.fill(4), mem.place(4 * count)

    mem.run(mem.copy_command(to, *[source] * count))

    assert mem.read(to) == data * count


@ONE_SOURCE
def test_range_beyond_its_limit(mem):
    """A source range longer than MCMSSRL fails with Command Size Limit Exceeded."""
    if not mem.id.mcmssrl:
        pytest.skip("the namespace reports no limit")
    length = mem.id.mcmssrl + 4

    answer = mem.submit(mem.copy_command(mem.place(length), mem.place(length)))

    expect(answer, Status.COMMAND_SIZE_LIMIT_EXCEEDED)


@ONE_SOURCE
def test_total_beyond_its_limit(mem):
    """Ranges that add up to more than MCMCL fail with Command Size Limit Exceeded."""
    if not mem.id.mcmcl or not mem.id.mcmsrc:
        pytest.skip("the namespace reports no limit, or takes only one range")
    half = mem.place(mem.id.mcmcl // 8 * 4 + 4)

    answer = mem.submit(mem.copy_command(mem.place(2 * half.length), half, half))

    expect(answer, Status.COMMAND_SIZE_LIMIT_EXCEEDED)


@AGREED
def test_length_has_64_bits(mem):
    """A length that matches the ranges only in its lower half is refused."""
    command = replace(mem.copy_command(mem.place(8), mem.place(8)), cdw3=1)

    expect(mem.submit(command), Status.INVALID_FIELD, Status.COMMAND_SIZE_LIMIT_EXCEEDED)
