"""Read and Write, as every path can carry them."""

import pytest

from nvmelab.device import BlockNamespace
from nvmelab.needs import CONCURRENCY, PASSTHROUGH, foundation, needs, on_drive, spec
from nvmelab.wire.nvm import NvmOpcode

READ_AND_WRITE = spec("NVM 1.2", "3.3.4", "3.3.6")


@READ_AND_WRITE
@pytest.mark.parametrize("blocks", [1, 2, 7, 8, 9, 17, 64])
@foundation(NvmOpcode.WRITE)
def test_read_returns_what_was_written(ns, blocks):
    """Read returns the data that Write stored."""
    lba, data = ns.place(blocks), ns.pattern(blocks)

    ns.write(lba, data)

    assert ns.read(lba, blocks) == data


@spec("NVM 1.2", "2.1.1")
def test_first_and_last_block(ns):
    """LBA 0 and the last LBA of the namespace are usable and distinct."""
    first, last = ns.pattern(1), ns.pattern(1)

    ns.write(0, first)
    ns.write(ns.blocks - 1, last)

    assert ns.read(0, 1) == first
    assert ns.read(ns.blocks - 1, 1) == last


@spec("NVM 1.2", "2.1.1", "3.3.6")
def test_range_that_ends_with_the_namespace(ns):
    """A range of several blocks may end exactly at the end of the namespace."""
    data = ns.pattern(5)

    ns.write(ns.blocks - 5, data)

    assert ns.read(ns.blocks - 5, 5) == data


@spec("Base 2.2", "5.1.13.2.1")
def test_largest_transfer(ns):
    """A transfer as large as both MDTS and the path allow works."""
    lba, data = ns.fill(ns.max_blocks)

    assert ns.read(lba, ns.max_blocks) == data


@READ_AND_WRITE
def test_block_count_above_255(ns):
    """The block count is not cut to its low byte."""
    lba, data = ns.fill(257)

    assert ns.read(lba, 257) == data
    assert ns.read(lba + 256, 1) == ns.split(data)[256]


@READ_AND_WRITE
@foundation(NvmOpcode.WRITE)
def test_every_address_bit_counts(ns):
    """Blocks whose addresses differ in one bit hold separate data."""
    lbas = [0, *(1 << bit for bit in range((ns.blocks - 1).bit_length()))]
    written = {lba: ns.pattern(1) for lba in lbas}

    for lba, data in written.items():
        ns.write(lba, data)

    for lba, data in written.items():
        assert ns.read(lba, 1) == data


@READ_AND_WRITE
def test_ranges_across_powers_of_two(ns):
    """A range may straddle any power-of-two boundary."""
    for bit in range(1, (ns.blocks - 2).bit_length()):
        data = ns.pattern(3)

        ns.write((1 << bit) - 1, data)

        assert ns.read((1 << bit) - 1, 3) == data


@spec("NVM 1.2", "3.3.6")
def test_overwrite(ns):
    """A later write replaces an earlier one."""
    lba, _ = ns.fill(4)
    ns.read(lba, 4)
    newer = ns.pattern(4)

    ns.write(lba, newer)

    assert ns.read(lba, 4) == newer


@spec("NVM 1.2", "3.3.6")
def test_neighbours_are_untouched(ns):
    """A write changes only the blocks that it names."""
    lba, data = ns.fill(19)
    blocks = ns.split(data)
    blocks[9] = ns.pattern(1)

    ns.write(lba + 9, blocks[9])

    assert ns.read(lba, 19) == b"".join(blocks)


@spec("NVM 1.2", "3.3.6")
@pytest.mark.parametrize("byte", [0x00, 0xFF], ids=["zeros", "ones"])
def test_uniform_data(ns, byte):
    """Blocks of all zeros or all ones replace old data like any other."""
    lba, _ = ns.fill(16)
    uniform = bytes([byte]) * 16 * ns.block_size

    ns.write(lba, uniform)

    assert ns.read(lba, 16) == uniform


@spec("NVM 1.2", "3.3.4")
def test_read_of_part_of_a_write(ns):
    """Each block of one large write can be read by itself."""
    lba, data = ns.fill(10)

    assert b"".join(ns.read(lba + index, 1) for index in range(10)) == data


@spec("NVM 1.2", "3.3.4")
@foundation(NvmOpcode.WRITE)
def test_read_across_several_writes(ns):
    """One read gathers blocks that were written separately and out of order."""
    lba, data = ns.place(10), ns.pattern(10)

    for index, block in ns.random.sample(list(enumerate(ns.split(data))), 10):
        ns.write(lba + index, block)

    assert ns.read(lba, 10) == data


@spec("NVM 1.2", "3.3.3.2.1")
def test_reads_are_repeatable(ns):
    """A block that this test did not write reads the same each time."""
    lba = ns.place(8)

    assert ns.read(lba, 8) == ns.read(lba, 8)


@spec("NVM 1.2", "2.1.2", "3.3.6")
@foundation(NvmOpcode.WRITE)
def test_overlapping_writes_in_sequence(ns):
    """After a random series of overlapping writes, each block holds the last one that named it."""
    lba, data = ns.fill(32)
    model = ns.split(data)
    for _ in range(24):
        start, end = sorted(ns.random.sample(range(33), 2))
        data = ns.pattern(end - start)

        ns.write(lba + start, data)
        model[start:end] = ns.split(data)

    assert ns.read(lba, 32) == b"".join(model)


@spec("NVM 1.2", "3.3.6")
def test_write_with_fua(ns):
    """A write with Force Unit Access replaces cached data."""
    lba, _ = ns.fill(4)
    data = ns.pattern(4)

    ns.write(lba, data, fua=True)

    assert ns.read(lba, 4) == data


@spec("NVM 1.2", "3.3.4")
@needs(PASSTHROUGH)
def test_read_with_fua(ns):
    """A read with Force Unit Access returns data that was written but not flushed."""
    lba, data = ns.fill(4)

    assert ns.read(lba, 4, fua=True) == data


@READ_AND_WRITE
@needs(PASSTHROUGH)
def test_limited_retry(ns):
    """Limited Retry does not change the outcome on healthy blocks."""
    lba, data = ns.place(2), ns.pattern(2)

    ns.write(lba, data, limited_retry=True)

    assert ns.read(lba, 2, limited_retry=True) == data


@spec("NVM 1.2", "2.1.1")
@on_drive("plain")
def test_namespaces_are_separate(controller, seed):
    """The same address in two namespaces holds separate data."""
    namespaces = BlockNamespace.usable(controller, seed)
    if len(namespaces) < 2:
        pytest.skip("the controller has only one namespace that the suite can write to")
    written = {ns: ns.pattern(1) for ns in namespaces}

    for ns, data in written.items():
        ns.write(0, data)

    for ns, data in written.items():
        assert ns.read(0, 1) == data


@spec("NVM 1.2", "2.1.2", "3.3.6")
@needs(CONCURRENCY)
def test_many_writes_in_flight(ns):
    """Writes that are in flight together each reach their own blocks."""
    lba, blocks = ns.place(64), ns.split(ns.pattern(64))
    order = ns.random.sample(range(64), 64)

    ns.run_all([ns.write_command(lba + index, blocks[index]) for index in order])

    assert ns.read(lba, 64) == b"".join(blocks)


@spec("NVM 1.2", "2.1.2", "3.3.4")
@needs(CONCURRENCY)
def test_many_reads_in_flight(ns):
    """Reads that are in flight together each fill their own buffer."""
    lba, data = ns.fill(64)
    blocks = ns.split(data)
    ranges = [(ns.random.randrange(60), ns.random.randint(1, 4)) for _ in range(64)]

    answers = ns.run_all([ns.read_command(lba + start, count) for start, count in ranges])

    for (start, count), answer in zip(ranges, answers, strict=True):
        assert ns.data_of(answer) == b"".join(blocks[start : start + count])


@spec("NVM 1.2", "2.1.2")
@needs(CONCURRENCY)
def test_reads_among_writes(ns):
    """Reads are not disturbed by writes in flight to the blocks between them."""
    lba, data = ns.fill(32)
    blocks = ns.split(data)
    blocks[1::2] = ns.split(ns.pattern(16))
    commands = [
        ns.write_command(lba + index, block) if index % 2 else ns.read_command(lba + index, 1)
        for index, block in enumerate(blocks)
    ]

    answers = ns.run_all(commands)

    assert b"".join(map(ns.data_of, answers[::2])) == b"".join(blocks[::2])
    assert ns.read(lba, 32) == b"".join(blocks)


@spec("NVM 1.2", "2.1.4.2")
@needs(CONCURRENCY)
def test_racing_writes_are_not_mixed(ns):
    """Of several writes in flight to one block, one wins whole."""
    lba, candidates = ns.place(1), ns.split(ns.pattern(16))

    ns.run_all([ns.write_command(lba, data) for data in candidates])

    assert candidates.count(ns.read(lba, 1)), "the block holds the whole data of none of the Writes"
