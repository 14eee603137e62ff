"""I/O commands that must be refused. Linux sends only its node's NSID, so some need the driver."""

from dataclasses import replace

import pytest

from nvmelab.command import Command
from nvmelab.device.expect import expect, expect_since_2_2, expect_success
from nvmelab.needs import CONCURRENCY, PASSTHROUGH, TRANSPORT, needs, spec
from nvmelab.suite.nvm.support import refused_read
from nvmelab.wire import Status
from nvmelab.wire.admin import ALL_NAMESPACES

pytestmark = needs(PASSTHROUGH)


@pytest.fixture(params=["read", "write"])
def access(request, ns):
    """Builds a Read, or a Write, of a range."""
    if request.param == "read":
        return ns.read_command
    return lambda lba, blocks: ns.write_command(lba, ns.pattern(blocks))


@spec("NVM 1.2", "3.1.2")
def test_first_block_past_the_end(ns, access):
    """The block after the last fails with LBA Out of Range."""
    expect(ns.submit(access(ns.blocks, 1)), Status.LBA_OUT_OF_RANGE)


@spec("NVM 1.2", "3.1.2")
def test_range_across_the_end(ns, access):
    """A range that starts inside the namespace and ends outside fails with LBA Out of Range."""
    expect(ns.submit(access(ns.blocks - 1, 2)), Status.LBA_OUT_OF_RANGE)


@spec("NVM 1.2", "3.1.2")
@pytest.mark.parametrize("bit", [32, 55, 63])
def test_high_address_bits(ns, access, bit):
    """An address is out of range even if its low dword, or its byte offset, wraps to zero."""
    if ns.blocks > 1 << bit:
        pytest.skip("the namespace has a block at that address")

    expect(ns.submit(access(1 << bit, 1)), Status.LBA_OUT_OF_RANGE)


@spec("NVM 1.2", "3.1.2")
def test_range_that_overflows(ns, access):
    """A range whose end overflows 64 bits fails with LBA Out of Range."""
    expect(ns.submit(access((1 << 64) - 1, 2)), Status.LBA_OUT_OF_RANGE)


@spec("NVM 1.2", "3.1.2", "3.3.6")
def test_refused_write_does_not_wrap(ns):
    """A write past the end does not land at the start of the namespace."""
    data = ns.pattern(2)
    ns.write(0, data)

    for lba in (ns.blocks, (1 << 64) - 1):
        ns.submit(ns.write_command(lba, ns.pattern(2)))

    assert ns.read(0, 2) == data


@spec("Base 2.2", "4.2.3.1")
def test_reserved_io_opcode(ns):
    """A reserved I/O opcode fails with Invalid Command Opcode."""
    expect(ns.submit(Command(0x70, ns.nsid)), Status.INVALID_OPCODE)


@spec("NVM 1.2", "2.1.2")
@needs(CONCURRENCY)
def test_errors_stay_with_their_commands(ns):
    """Among commands in flight together, only the bad ones fail."""
    lba, data = ns.fill(1)
    alone = refused_read(ns)

    answers = ns.submit_all([ns.read_command(lba, 1), ns.read_command(ns.blocks, 1)] * 8)

    for good, bad in zip(answers[::2], answers[1::2], strict=True):
        expect_success(good)
        assert ns.data_of(good) == data
        expect(bad, alone.status)


@spec("Base 2.2", "3.2.1.2", "3.2.1.5")
@needs(TRANSPORT)
@pytest.mark.parametrize("which", ["zero", "above-nn"])
def test_invalid_nsid(controller, ns, access, which):
    """An invalid NSID fails with Invalid Namespace or Format."""
    nsid = 0 if which == "zero" else controller.invalid_nsid()

    expect(ns.submit(replace(access(0, 1), nsid=nsid)), Status.INVALID_NAMESPACE_OR_FORMAT)


@spec("Base 2.2", "3.2.1.5")
@needs(TRANSPORT)
def test_inactive_nsid(controller, ns, access):
    """An NSID that is valid but inactive fails with Invalid Field in Command."""
    expect(ns.submit(replace(access(0, 1), nsid=controller.inactive_nsid())), Status.INVALID_FIELD)


@spec("Base 2.2", "4.1.1")
@needs(TRANSPORT)
def test_broadcast_nsid(controller, ns, access):
    """Read and Write with the broadcast NSID fail with Invalid Field in Command."""
    answer = ns.submit(replace(access(0, 1), nsid=ALL_NAMESPACES))

    assert answer.status != Status.SUCCESS
    expect_since_2_2(controller, answer, Status.INVALID_FIELD)


@spec("Base 2.2", "3.2.1.5", "7.2")
@needs(TRANSPORT)
def test_flush_of_an_invalid_nsid(controller, ns):
    """Flush of an invalid NSID fails with Invalid Namespace or Format."""
    command = replace(ns.flush_command(), nsid=controller.invalid_nsid())

    expect(ns.submit(command), Status.INVALID_NAMESPACE_OR_FORMAT)
