"""Write Uncorrectable, and how the errors that it causes are reported."""

import pytest

from nvmelab.device.expect import expect, expect_success
from nvmelab.direct.exchange import exchange
from nvmelab.needs import (
    COPY,
    PASSTHROUGH,
    WRITE_UNCORRECTABLE,
    WRITE_ZEROES,
    foundation,
    needs,
    spec,
)
from nvmelab.suite.nvm.support import hole, write_zeroes
from nvmelab.wire import Status
from nvmelab.wire.nvm import NvmOpcode

pytestmark = [spec("NVM 1.2", "3.3.7"), needs(PASSTHROUGH, WRITE_UNCORRECTABLE)]


def unreadable(ns, lba, blocks):
    """The offsets of the blocks that give Unrecovered Read Error. The rest must be readable."""
    answers = ns.submit_all([ns.read_command(lba + index, 1) for index in range(blocks)])
    for answer in answers:
        expect(answer, Status.SUCCESS, Status.UNRECOVERED_READ_ERROR)
    return [index for index, answer in enumerate(answers) if answer.status]


@foundation(NvmOpcode.WRITE_UNCORRECTABLE)
def test_only_the_marked_blocks_fail(ns, spoil):
    """The marked blocks give Unrecovered Read Error, and their neighbours keep their data."""
    lba, data = ns.fill(8)

    spoil(lba + 2, 3)

    assert unreadable(ns, lba, 8) == [2, 3, 4]
    assert ns.read(lba, 2) + ns.read(lba + 5, 3) == b"".join(
        ns.split(data)[:2] + ns.split(data)[5:]
    )


@spec("NVM 1.2", "3.3.1", "3.3.2", "3.3.5")
def test_one_bad_block_fails_a_range(ns, spoil, reading):
    """A command that reads a range fails if even the last block of it is marked."""
    lba, data = ns.fill(4)
    spoil(lba + 3)
    command = reading(lba, data)

    answer = ns.submit(command)

    if command.opcode == NvmOpcode.VERIFY:
        assert answer.status, "Verify may give another error than Read, but must give one"
    else:
        expect(answer, Status.UNRECOVERED_READ_ERROR)


def test_write_clears_the_mark(ns, spoil):
    """A write makes the blocks that it names readable again, and no others."""
    lba, data = ns.place(4), ns.pattern(2)
    spoil(lba, 4)

    ns.write(lba + 1, data)

    assert ns.read(lba + 1, 2) == data
    assert unreadable(ns, lba, 4) == [0, 3]


@spec("NVM 1.2", "3.3.8")
@needs(WRITE_ZEROES)
@pytest.mark.parametrize("deallocate", [False, True], ids=["kept", "deallocated"])
def test_write_zeroes_clears_the_mark(ns, spoil, deallocate):
    """Marked blocks read as zeros after Write Zeroes."""
    lba = ns.place(2)
    spoil(lba, 2)

    write_zeroes(ns, lba, 2, deallocate=deallocate)

    assert ns.read(lba, 2) == bytes(2 * ns.block_size)


@spec("NVM 1.2", "3.3.2")
@needs(COPY)
def test_copy_clears_the_mark(ns, spoil):
    """A marked block that a Copy writes is readable again."""
    (source, data), lba = ns.fill(1), ns.place(1)
    spoil(lba)

    ns.run(ns.copy_command(lba, [ns.source(source, 1)]))

    assert ns.read(lba, 1) == data


@spec("NVM 1.2", "2.1.1")
def test_mark_on_a_deallocated_block(ns, spoil):
    """A deallocated block can be marked like any other."""
    lba = hole(ns)

    spoil(lba + 1)

    assert unreadable(ns, lba, 3) == [1]


def test_mark_lasts(driver, ns, spoil):
    """The mark outlasts failed reads, a Flush and a controller reset."""
    lba, _ = ns.fill(1)
    spoil(lba)
    assert unreadable(ns, lba, 1) == [0]

    ns.flush()
    driver.reset()

    assert unreadable(ns, lba, 1) == [0]


@spec("Base 2.2", "5.1.12.1.2")
@spec("NVM 1.2", "4.1.4.1")
def test_error_log_names_the_lowest_bad_block(controller, ns, sq, spoil):
    """The error log's entry for a failed read gives its status, NSID and lowest bad LBA."""
    lba, _ = ns.fill(8)
    spoil(lba + 3)
    spoil(lba + 6)
    known = {entry.count for entry in controller.errors()}

    (answer,) = exchange(sq, [ns.read_command(lba, 8)])

    new = [entry for entry in controller.errors() if entry.count not in known]
    if not (new or answer.more):
        pytest.skip("the controller does not log this error")
    assert [(entry.sqid, entry.cid) for entry in new] == [(answer.sqid, answer.cid)]
    assert (new[0].status, new[0].nsid, new[0].lba) == (answer.status, ns.nsid, lba + 3)


@spec("NVM 1.2", "2.1.2")
def test_media_error_stays_with_its_command(ns, spoil):
    """A read of a marked block does not disturb a write that is sent with it."""
    lba, data = ns.place(2), ns.pattern(1)
    spoil(lba, 2)

    read, write = ns.submit_all([ns.read_command(lba, 1), ns.write_command(lba + 1, data)])

    expect(read, Status.UNRECOVERED_READ_ERROR)
    expect_success(write)
    assert ns.read(lba + 1, 1) == data
