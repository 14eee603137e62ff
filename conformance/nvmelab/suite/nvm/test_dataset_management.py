"""Dataset Management. It is advice, so a block that it names may keep its data."""

from dataclasses import replace

import pytest

from nvmelab.device.expect import expect, expect_success
from nvmelab.needs import DATASET_MANAGEMENT, PASSTHROUGH, needs, spec, version
from nvmelab.suite.nvm.support import HOLE, deallocated_bytes
from nvmelab.wire import Status, nvm
from nvmelab.wire.identify import Oncs
from nvmelab.wire.nvm import Dataset

pytestmark = needs(DATASET_MANAGEMENT)

DATASET = spec("NVM 1.2", "3.3.3")
LIMITS = spec("NVM 1.2", "3.3.3.1")


def changed(ns, lba, data):
    """The offsets of the blocks that no longer hold the data. They must read as deallocated."""
    before = ns.split(data)
    after = ns.split(ns.read(lba, len(before)))
    offsets = {index for index, block in enumerate(after) if block != before[index]}
    allowed = [ns.layout.uniform(byte).data for byte in deallocated_bytes(ns)]
    assert [index for index in offsets if after[index] not in allowed] == []
    return offsets


@DATASET
@pytest.mark.parametrize(("start", "blocks"), [(9, 1), (3, 27), (16, 16)])
def test_deallocation_keeps_to_its_range(ns, start, blocks):
    """Each named block keeps its data or reads as deallocated, and no other block changes."""
    lba, data = ns.fill(48, alignment=16)

    ns.run(ns.deallocate_command((lba + start, blocks)))

    assert changed(ns, lba, data) <= set(range(start, start + blocks))


@DATASET
def test_several_ranges(controller, ns):
    """Ranges may come in any order and overlap, and the blocks between them keep their data."""
    ranges = [(48, 16), (0, 16), (8, 16), (33, 2)][: controller.nvm_id.dmrl or None]
    lba, data = ns.fill(72, alignment=16)

    ns.run(ns.deallocate_command(*((lba + start, blocks) for start, blocks in ranges)))

    assert changed(ns, lba, data) <= {at + n for at, blocks in ranges for n in range(blocks)}


@DATASET
@needs(PASSTHROUGH)
def test_most_ranges(controller, ns):
    """A command may carry as many ranges as DMRL allows, or else 256."""
    count = controller.nvm_id.dmrl or nvm.MAX_RANGES
    lba, data = ns.fill(32, alignment=16)
    ranges = [(lba + 2 * (index % 16), 1) for index in range(count)]

    ns.run(ns.deallocate_command(*ranges))

    assert changed(ns, lba, data) <= set(range(0, 32, 2))


@DATASET
@needs(PASSTHROUGH)
def test_only_the_counted_ranges_apply(ns):
    """Ranges in the buffer beyond the number that the command gives are not used."""
    lba, data = ns.fill(2 * HOLE, alignment=HOLE)
    command = ns.deallocate_command((lba, HOLE), (lba + HOLE, HOLE))

    ns.run(replace(command, cdw10=0))

    assert changed(ns, lba, data) <= set(range(HOLE))


@DATASET
@needs(PASSTHROUGH)
def test_range_of_no_blocks(ns):
    """A range's length is not zero-based: a length of zero deallocates nothing."""
    lba, data = ns.fill(HOLE, alignment=HOLE)

    ns.submit(ns.deallocate_command((lba, 0)))

    assert ns.read(lba, HOLE) == data


@DATASET
@needs(PASSTHROUGH)
def test_hints_change_no_data(ns):
    """Without the Deallocate attribute, the command succeeds and changes nothing."""
    lba, data = ns.fill(HOLE, alignment=HOLE)
    frequent_sequential_writes = 1 << 9 | 0x4

    for attributes in range(Dataset.DEALLOCATE):
        ns.run(
            nvm.dataset_management(ns.nsid, [(lba, HOLE)], attributes, frequent_sequential_writes)
        )

    assert ns.read(lba, HOLE) == data


@DATASET
@needs(PASSTHROUGH)
def test_all_attributes_together(ns):
    """Deallocate may be combined with the other attributes."""
    lba, data = ns.fill(2 * HOLE, alignment=HOLE)
    everything = Dataset.DEALLOCATE | Dataset.INTEGRAL_READ | Dataset.INTEGRAL_WRITE

    expect_success(ns.submit(nvm.dataset_management(ns.nsid, [(lba, HOLE)], everything)))

    assert changed(ns, lba, data) <= set(range(HOLE))


@LIMITS
@needs(PASSTHROUGH)
def test_deallocation_outside_the_namespace(ns):
    """A range past the end is refused or ignored, and does not wrap to the start."""
    data = ns.pattern(2 * HOLE)
    ns.write(0, data)

    for lba in (ns.blocks, 1 << 63, (1 << 64) - HOLE):
        answer = ns.submit(ns.deallocate_command((lba, 2 * HOLE)))
        expect(answer, Status.LBA_OUT_OF_RANGE, Status.SUCCESS)

    assert ns.read(0, 2 * HOLE) == data


@LIMITS
@needs(PASSTHROUGH, version(2, 0))
def test_limits_come_together(controller):
    """DMRL, DMRSL and DMSL are all zero, or none is."""
    limits = controller.nvm_id

    assert bool(limits.dmrl) == bool(limits.dmrsl) == bool(limits.dmsl)


@LIMITS
@needs(PASSTHROUGH)
@pytest.mark.parametrize("limit", ["dmrl", "dmrsl"])
def test_command_above_a_limit(controller, ns, limit):
    """Above a limit the command is refused, unless ONCS makes the limit a recommendation."""
    size = getattr(controller.nvm_id, limit) + 1
    if not 1 < size <= (nvm.MAX_RANGES if limit == "dmrl" else min(ns.blocks, 0xFFFF_FFFF)):
        pytest.skip("no command can exceed the limit, if there is one")
    ranges = [(ns.place(1), 1)] * size if limit == "dmrl" else [(ns.place(size), size)]

    answer = ns.submit(ns.deallocate_command(*ranges))

    recommended = controller.id.oncs & Oncs.DATASET_MANAGEMENT
    expect(answer, Status.SUCCESS if recommended else Status.COMMAND_SIZE_LIMIT_EXCEEDED)
