"""Metadata, separate and extended, as bytes that the controller only stores."""

from dataclasses import replace

import pytest

from nvmelab.device.expect import expect, expect_success
from nvmelab.device.nvm import copy_limits
from nvmelab.needs import (
    COMPARE,
    CONCURRENCY,
    COPY,
    PASSTHROUGH,
    TRANSFER_LIMIT,
    TRANSPORT,
    WRITE_ZEROES,
    foundation,
    needs,
    spec,
)
from nvmelab.suite.nvm.support import HOLE, deallocated_bytes, hole
from nvmelab.suite.pi.support import EXTENDED, METADATA, SPARE, UNPROTECTED
from nvmelab.suite.sweep import on_layouts
from nvmelab.wire import Status, nvm
from nvmelab.wire.nvm import NvmOpcode, Source
from nvmelab.wire.pi import UNCHECKED, Check, Prinfo

HANDLING = spec("NVM 1.2", "5.2.3")
RACES = 8
"""One attempt may miss a race, and the outcome should be the same in every run."""


def stored(ns, blocks):
    lba, contents = ns.place(blocks), ns.block_pattern(blocks)
    ns.write(lba, contents, UNCHECKED)
    return lba, contents


@HANDLING
@on_layouts(METADATA, thorough=True)
def test_data_is_kept_beside_metadata(ns):
    """In each format with metadata, data that is written reads back."""
    lba, data = ns.fill(9)

    assert ns.read(lba, 9) == data


@HANDLING
@needs(PASSTHROUGH)
@on_layouts(METADATA)
@foundation((NvmOpcode.READ, "receive_metadata"))
def test_metadata_stays_with_its_block(ns):
    """Each block's metadata reads back with it, wherever the read starts."""
    lba, blocks = stored(ns, 9)

    assert ns.read_blocks(lba, 9) == blocks
    assert ns.read_blocks(lba + 4, 2) == blocks[4:6]


@HANDLING
@needs(PASSTHROUGH)
@on_layouts(METADATA)
def test_overwrite_replaces_only_its_own_metadata(ns):
    """A write replaces the metadata of its block, and leaves that of the neighbours."""
    lba, blocks = stored(ns, 3)
    blocks[1:2] = ns.block_pattern(1)

    ns.write(lba + 1, blocks[1:2], UNCHECKED)

    assert ns.read_blocks(lba, 3) == blocks


@HANDLING
@needs(PASSTHROUGH)
@on_layouts(METADATA)
def test_metadata_at_both_ends(ns):
    """The first and the last block have metadata of their own."""
    written = {lba: ns.block_pattern(1) for lba in (0, ns.blocks - 1)}
    try:
        for lba, blocks in written.items():
            ns.write(lba, blocks, UNCHECKED)

        assert {lba: ns.read_blocks(lba, 1) for lba in written} == written
    finally:
        for lba in written:
            ns.write(lba, ns.pattern(1))


@spec("Base 2.2", "5.1.13.2.1")
@needs(PASSTHROUGH)
@on_layouts(METADATA.where("type 1 or no PI", lambda it: not it.protection or it.pi.type == 1))
def test_largest_transfer_with_metadata(ns):
    """The largest transfer carries all of its metadata."""
    lba, blocks = stored(ns, ns.max_blocks)

    assert ns.read_blocks(lba, ns.max_blocks) == blocks


@spec("Base 2.2", "5.1.13.2.1")
@needs(TRANSPORT, TRANSFER_LIMIT)
@on_layouts(EXTENDED.where("extended blocks and no PI", lambda layout: not layout.protection))
def test_mdts_counts_interleaved_metadata(ns):
    """MDTS includes the metadata of extended blocks, unless the MEM attribute says otherwise."""
    controller = ns.controller
    limit = 4096 << controller.path.driver.cap.mpsmin + controller.id.mdts
    blocks = limit // ns.block_size
    if blocks > min(nvm.MAX_BLOCKS, ns.blocks):
        pytest.skip("no command within the namespace can reach MDTS")
    command = nvm.transfer(NvmOpcode.READ, ns.nsid, 0, blocks)

    answer = ns.submit(replace(command, receive=ns.layout.sizes(blocks)[0]))

    excluded = controller.id.limits_exclude_metadata
    expect(answer, Status.SUCCESS if excluded else Status.INVALID_FIELD)


@spec("NVM 1.2", "2.1.6")
@needs(PASSTHROUGH, CONCURRENCY)
@on_layouts(METADATA)
def test_metadata_is_written_with_its_data(ns):
    """Of writes in flight to one block, the data and the metadata of the same one win."""
    lba, candidates = ns.place(1), ns.block_pattern(16)
    writes = [ns.write_command(lba, [block], UNCHECKED) for block in candidates]

    for _ in range(RACES):
        ns.run_all(writes)

        assert ns.read_blocks(lba, 1)[0] in candidates


@spec("NVM 1.2", "2.1.5")
@needs(PASSTHROUGH)
@on_layouts(UNPROTECTED)
def test_prinfo_is_ignored_without_pi(ns):
    """Without protection information, PRACT, the check bits and the tags change nothing."""
    everything = Prinfo(True, ~Check.NONE, space=0x1234, application=0x5678, mask=0xFFFF)
    lba, blocks = ns.place(2), ns.block_pattern(2)

    ns.write(lba, blocks, everything)

    assert ns.read_blocks(lba, 2, everything) == blocks


@spec("NVM 1.2", "3.3.1")
@needs(PASSTHROUGH, COMPARE)
@on_layouts(SPARE)
def test_compare_includes_metadata(ns):
    """Compare fails on a difference in metadata that is not protection information."""
    lba, blocks = stored(ns, 3)
    pi, size = ns.layout.protection, ns.layout.spare_size
    start = pi.size if pi and pi.first else 0
    expect_success(ns.submit(ns.compare_command(lba, blocks)))

    for at in (start, start + size - 1):
        metadata = bytearray(blocks[2].metadata)
        metadata[at] ^= 1
        other = [*blocks[:2], replace(blocks[2], metadata=bytes(metadata))]
        expect(ns.submit(ns.compare_command(lba, other)), Status.COMPARE_FAILURE)


@spec("NVM 1.2", "3.3.2", "5.3.2.5")
@needs(PASSTHROUGH, COPY)
@on_layouts(METADATA)
def test_copy_carries_metadata(ns):
    """Without PRACT, Copy takes each block's metadata with it, unchanged."""
    copy_limits(ns, ranges=2, longest=2, total=3)
    (start, blocks), lba = stored(ns, 3), ns.place(3)

    ns.run(ns.copy_command(lba, [Source(start + 1, 2), Source(start, 1)], UNCHECKED))

    assert ns.read_blocks(lba, 3) == [*blocks[1:], blocks[0]]


@spec("NVM 1.2", "3.3.8")
@needs(PASSTHROUGH, WRITE_ZEROES)
@on_layouts(SPARE)
def test_write_zeroes_clears_metadata(ns):
    """Write Zeroes clears the metadata of its blocks that is not PI, and that of no others."""
    lba, blocks = stored(ns, 4)
    blocks[1:3] = [ns.layout.uniform(0)] * 2

    ns.run(ns.zeroes_command(lba + 1, 2))

    without_pi = ns.layout.without_pi
    assert list(map(without_pi, ns.read_blocks(lba, 4))) == list(map(without_pi, blocks))


@spec("NVM 1.2", "3.3.3.2.1")
@needs(PASSTHROUGH)
@on_layouts(SPARE)
def test_metadata_of_deallocated_blocks(ns):
    """A deallocated block's metadata, other than PI, reads as its data does."""
    lba = hole(ns)
    ns.write(lba, ns.block_pattern(HOLE))
    ns.run(ns.deallocate_command((lba, HOLE)))

    found = {ns.layout.without_pi(block) for block in ns.read_blocks(lba, HOLE)}

    allowed = [ns.layout.without_pi(ns.layout.uniform(byte)) for byte in deallocated_bytes(ns)]
    assert found <= set(allowed)
