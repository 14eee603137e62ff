"""Copy within a namespace."""

import pytest

from nvmelab.device.expect import expect, expect_success
from nvmelab.device.nvm import copy_limits
from nvmelab.needs import COPY, PASSTHROUGH, needs, spec, version
from nvmelab.wire import Status, nvm
from nvmelab.wire.identify import Oncs

pytestmark = needs(PASSTHROUGH, COPY)

COPYING = spec("NVM 1.2", "3.3.2")
COMPLETION = spec("NVM 1.2", "3.3.2.5")


@COPYING
def test_one_range(ns):
    """Copy writes the source's data to the destination, and changes nothing else."""
    copy_limits(ns, longest=5, total=5)
    (source, data), (lba, old) = ns.fill(5), ns.fill(7)

    ns.run(ns.copy_command(lba + 1, [ns.source(source, 5)]))

    assert ns.read(lba, 7) == ns.split(old)[0] + data + ns.split(old)[6]
    assert ns.read(source, 5) == data


@COPYING
def test_ranges_land_in_order(ns):
    """Source ranges land one after another, in the order of the list, and may repeat."""
    copy_limits(ns, ranges=4, longest=4, total=10)
    (source, data), lba = ns.fill(16), ns.place(10)
    ranges, blocks = [(12, 4), (0, 1), (5, 3), (6, 2)], ns.split(data)

    ns.run(ns.copy_command(lba, [ns.source(source + at, size) for at, size in ranges]))

    assert ns.split(ns.read(lba, 10)) == [b for at, size in ranges for b in blocks[at : at + size]]


@COPYING
def test_copy_is_independent_of_its_source(ns):
    """A later write to the source does not change the copy."""
    (source, data), lba = ns.fill(1), ns.place(1)
    ns.run(ns.copy_command(lba, [ns.source(source, 1)]))

    ns.write(source, ns.pattern(1))

    assert ns.read(lba, 1) == data


@COPYING
@pytest.mark.parametrize("descriptor_format", [0, 1])
def test_either_format_without_pi(controller, ns, descriptor_format):
    """Without protection information, each supported descriptor format copies."""
    if ns.layout.protection or not controller.id.copy_formats >> descriptor_format & 1:
        pytest.skip("the format is not supported, or the namespace's PI decides which to use")
    copy_limits(ns, ranges=2, total=2)
    (source, data), lba = ns.fill(2), ns.place(2)
    sources = [ns.source(source + 1, 1), ns.source(source, 1)]

    ns.run(ns.copy_command(lba, sources, descriptor_format=descriptor_format))

    assert ns.split(ns.read(lba, 2)) == ns.split(data)[::-1]


@COPYING
def test_format_that_is_not_supported(controller, ns):
    """A descriptor format that is reserved or not advertised fails with Invalid Field."""
    (source, _), lba = ns.fill(1), ns.place(1)

    for number in range(16):
        if not controller.id.copy_formats >> number & 1:
            command = ns.copy_command(lba, [ns.source(source, 1)], descriptor_format=number)
            expect(ns.submit(command), Status.INVALID_FIELD)


@spec("NVM 1.2", "4.1.5.1")
def test_limits_are_declared(controller, block_namespaces):
    """A controller with Copy has a descriptor format, and MSSRL and MCL are not zero."""
    assert controller.id.copy_formats
    for ns in block_namespaces:
        assert ns.id.mssrl
        assert ns.id.mcl


@spec("NVM 1.2", "3.3.2.2")
@needs(version(2, 1))
def test_single_atomicity_is_declared(controller):
    """A controller later than 2.0 says that it writes a Copy as one command."""
    assert controller.id.oncs & Oncs.COPY_SINGLE_ATOMICITY


@COPYING
def test_most_ranges(ns):
    """A Copy may have as many ranges as MSRC allows."""
    count = min(ns.id.msrc + 1, ns.id.mcl)
    (source, data), lba = ns.fill(8), ns.place(count)
    picks = [ns.random.randrange(8) for _ in range(count)]

    ns.run(ns.copy_command(lba, [ns.source(source + pick, 1) for pick in picks]))

    tail = picks[-32:]
    assert ns.split(ns.read(lba + count - len(tail), len(tail))) == [
        ns.split(data)[pick] for pick in tail
    ]


@COPYING
def test_too_many_ranges(ns):
    """More ranges than MSRC allows fail with Command Size Limit Exceeded."""
    if (count := ns.id.msrc + 2) > nvm.MAX_RANGES:
        pytest.skip("no command can exceed MSRC")
    source, _ = ns.fill(1)

    answer = ns.submit(ns.copy_command(ns.place(count), [ns.source(source, 1)] * count))

    expect(answer, Status.COMMAND_SIZE_LIMIT_EXCEEDED)


@COPYING
def test_longest_range(ns):
    """A source range may be as long as MSSRL and MCL allow."""
    blocks = min(ns.id.mssrl, ns.id.mcl, ns.blocks // 2)
    data = ns.pattern(1)
    ns.write(blocks - 1, data)

    ns.run(ns.copy_command(blocks, [ns.source(0, blocks)]))

    assert ns.read(2 * blocks - 1, 1) == data


@COPYING
def test_range_that_is_too_long(ns):
    """A source range longer than MSSRL fails with Command Size Limit Exceeded."""
    if 2 * (blocks := ns.id.mssrl + 1) > ns.blocks:
        pytest.skip("the namespace is too small to exceed MSSRL")

    answer = ns.submit(ns.copy_command(blocks, [ns.source(0, blocks)]))

    expect(answer, Status.COMMAND_SIZE_LIMIT_EXCEEDED)


@COPYING
def test_copy_that_is_too_long(ns):
    """Ranges that add up to more than MCL fail with Command Size Limit Exceeded."""
    longest = min(ns.id.mssrl, ns.id.mcl)
    full, rest = divmod(ns.id.mcl, longest)
    sizes = [longest] * full + [rest + 1]
    if len(sizes) > ns.id.msrc + 1 or longest + sum(sizes) > ns.blocks:
        pytest.skip("no command within the other limits can exceed MCL")

    answer = ns.submit(ns.copy_command(longest, [ns.source(0, size) for size in sizes]))

    expect(answer, Status.COMMAND_SIZE_LIMIT_EXCEEDED)


@spec("NVM 1.2", "3.1.2", "3.3.2")
def test_source_outside_the_namespace(ns):
    """A source range that passes the end, or that of 64 bits, fails with LBA Out of Range."""
    copy_limits(ns, longest=2, total=2)

    for source in (ns.blocks - 1, 1 << 63, (1 << 64) - 1):
        answer = ns.submit(ns.copy_command(0, [ns.source(source, 2)]))
        expect(answer, Status.LBA_OUT_OF_RANGE)


@COPYING
def test_overlap_is_not_an_error(ns):
    """In formats 0 and 1 the destination may overlap a source, and then holds blocks of it."""
    copy_limits(ns, longest=4, total=4)
    lba, data = ns.fill(6)
    old = ns.split(data)

    expect_success(ns.submit(ns.copy_command(lba + 1, [ns.source(lba, 4)])))

    first, *copied, last = ns.split(ns.read(lba, 6))
    assert (first, last) == (old[0], old[5])
    assert set(copied) <= set(old[:4]), "the destination holds a block that is not of the source"


def check_progress(ns, answer, lba, wanted):
    """Dword 0 is the lowest range that was not copied; each range here is one block."""
    found = ns.split(ns.read(lba, len(wanted)))
    copied = [have == want for have, want in zip(found, wanted, strict=True)]
    assert answer.result & 0xFFFF_FFFF == [*copied, False].index(False)


@COMPLETION
def test_failure_names_the_first_range_not_copied(ns):
    """When a source is out of range, dword 0 is the lowest range that was not copied."""
    copy_limits(ns, ranges=4, total=4)
    (source, data), (lba, _) = ns.fill(2), ns.fill(4)
    sources = [ns.source(at, 1) for at in (source, source + 1, ns.blocks, source)]

    answer = ns.submit(ns.copy_command(lba, sources))

    expect(answer, Status.LBA_OUT_OF_RANGE)
    check_progress(ns, answer, lba, ns.split(data))


@COMPLETION
def test_media_error_names_the_first_range_not_copied(ns, spoil):
    """When a source cannot be read, dword 0 is the lowest range that was not copied."""
    copy_limits(ns, ranges=4, total=4)
    (source, data), (lba, _) = ns.fill(4), ns.fill(4)
    spoil(source + 2)

    answer = ns.submit(ns.copy_command(lba, [ns.source(source + at, 1) for at in range(4)]))

    expect(answer, Status.UNRECOVERED_READ_ERROR)
    check_progress(ns, answer, lba, ns.split(data)[:2])
