"""Memory Read, Write and Fill, and what a memory namespace says of itself."""

from dataclasses import replace

import pytest

from nvmelab.device.expect import expect, expect_success
from nvmelab.direct.pointers import Scattered, prp_pointer
from nvmelab.needs import (
    CONCURRENCY,
    IO_SPARE_ROOM,
    PASSTHROUGH,
    TRANSFER_LIMIT,
    TRANSPORT,
    foundation,
    needs,
    spec,
)
from nvmelab.paths.base import UNTOUCHED
from nvmelab.suite.memory.support import AGREED, ONE_SOURCE
from nvmelab.wire import Status, memory
from nvmelab.wire.identify import Cns, Csi, Version, namespace_list
from nvmelab.wire.memory import MemoryOpcode

pytestmark = needs(PASSTHROUGH)

BUILDERS = {
    "read": memory.read,
    "write": lambda span: memory.write(span, bytes(span.length)),
    "fill": memory.fill,
}
each_command = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


@AGREED
def test_identify_namespace(mem):
    """A memory namespace has a size in whole dwords, and a valid format."""
    assert mem.size > 0
    assert mem.size % 4 == 0
    assert any(each.valid for each in mem.id.formats)


@AGREED
def test_identify_controller(controller, mem):
    """The command set's Identify Controller structure has its version."""
    raw = controller.identify(Cns.SET_CONTROLLER, csi=Csi.MEMORY)

    assert Version.decode(int.from_bytes(raw[:4], "little")) >= (1, 0)


@spec("Base 2.2", "5.1.13")
def test_listed_under_its_command_set(controller, mem, namespaces):
    """The active namespace list of the command set has the memory namespaces, and no others."""
    listed = namespace_list(controller.identify(Cns.SET_ACTIVE_NAMESPACES, csi=Csi.MEMORY))

    assert listed == [ns.nsid for ns in namespaces if ns.csi == Csi.MEMORY]
    assert Csi.MEMORY in controller.selected_combination()


@AGREED
def test_effects(controller, mem):
    """The effects log of the command set has Memory Read and Memory Write."""
    io = controller.effects(Csi.MEMORY).io

    assert io[MemoryOpcode.READ].supported
    assert io[MemoryOpcode.WRITE].supported


@AGREED
@pytest.mark.parametrize("length", [4, 4100, 20_000])
@foundation(MemoryOpcode.WRITE)
def test_read_returns_what_was_written(mem, length):
    """Memory Read returns the bytes of the last Memory Write."""
    span, data = mem.fill(length)

    assert mem.read(span) == data


@AGREED
def test_write_changes_only_its_bytes(mem):
    """Addresses and lengths are in bytes, and a Memory Write leaves its neighbours alone."""
    (span, old), new = mem.fill(64), mem.random.randbytes(12)

    mem.write(span.part(20, 12), new)

    assert mem.read(span) == old[:20] + new + old[32:]


@AGREED
@needs(IO_SPARE_ROOM)
def test_read_fills_only_its_length(mem):
    """Memory Read returns the bytes that it names, and leaves the rest of the buffer alone."""
    span, data = mem.fill(64)

    answer = mem.run(replace(memory.read(span.part(8, 12)), receive=64))

    assert answer.data == data[8:20] + bytes([UNTOUCHED]) * 52


@AGREED
def test_last_dword(mem):
    """The last dword of the namespace holds data."""
    last, data = mem.span(mem.size - 4, 4), mem.random.randbytes(4)

    mem.write(last, data)

    assert mem.read(last) == data


@AGREED
def test_largest_transfer(controller, mem):
    """One Memory Write, and one Memory Read, can move the largest transfer."""
    span, data = mem.fill(min(controller.max_transfer, mem.size, 1 << 20))

    assert mem.run(memory.read(span)).data == data


@AGREED
@needs(CONCURRENCY)
def test_writes_in_flight_together(mem):
    """Writes to neighbouring bytes that are in flight together all take effect."""
    span, data = mem.place(32 * 12), mem.random.randbytes(32 * 12)
    starts = range(0, span.length, 12)

    mem.run_all([memory.write(span.part(at, 12), data[at : at + 12]) for at in starts])

    assert mem.read(span) == data


@AGREED
def test_scattered_buffer(driver, mem, sq):
    """Memory Read follows a PRP list whose first entry has an offset."""
    span, data = mem.fill(10_000)
    buffer = Scattered.in_pages(driver.memory, span.length, offset=2052)

    expect_success(sq.run(memory.read(span), prp_pointer(driver.memory, buffer.addresses)))

    assert buffer.read() == data


@ONE_SOURCE
def test_fill_writes_zeros(mem):
    """Memory Fill clears the bytes that it names, and no others."""
    span, old = mem.fill(64)

    mem.run(memory.fill(span.part(12, 40)))

    assert mem.read(span) == old[:12] + bytes(40) + old[52:]


@ONE_SOURCE
@needs(TRANSFER_LIMIT)
def test_fill_is_not_a_transfer(controller, mem):
    """Memory Fill may be longer than MDTS."""
    span = mem.place((4096 << controller.id.mdts) + 4)
    last = span.part(span.length - 4, 4)
    mem.write(last, b"full")

    mem.run(memory.fill(span))

    assert mem.read(last) == bytes(4)


@AGREED
@each_command
def test_length_zero(mem, build):
    """A length of 0 succeeds and changes nothing."""
    span, data = mem.fill(8)

    mem.run(build(span.part(0, 0)))

    assert mem.read(span) == data


@AGREED
@each_command
def test_unaligned_address(mem, build):
    """An address that is not a multiple of 4 fails with Invalid Field in Command."""
    expect(mem.submit(build(mem.span(2, 4))), Status.INVALID_FIELD)


@AGREED
@each_command
def test_unaligned_length(mem, build):
    """A length that is not a multiple of 4 fails with Invalid Field in Command."""
    expect(mem.submit(replace(build(mem.span(0, 8)), cdw12=6)), Status.INVALID_FIELD)


@AGREED
@each_command
def test_past_the_end(mem, build):
    """A range that ends past the namespace fails with Invalid Field, and changes nothing."""
    last, data = mem.span(mem.size - 4, 4), mem.random.randbytes(4)
    mem.write(last, data)

    expect(mem.submit(build(last.part(0, 8))), Status.INVALID_FIELD)

    assert mem.read(last) == data


@AGREED
@each_command
def test_addresses_do_not_wrap(mem, build):
    """An address has 64 bits, and a range does not wrap around their end."""
    for start in (1 << 63, (1 << 64) - 4):
        expect(mem.submit(build(mem.span(start, 8))), Status.INVALID_FIELD)


@AGREED
@needs(TRANSPORT, TRANSFER_LIMIT)
def test_beyond_the_transfer_limit(controller, mem):
    """A Memory Read longer than MDTS fails with Invalid Field in Command."""
    span = mem.place((4096 << controller.id.mdts) + 4)

    expect(mem.submit(memory.read(span)), Status.INVALID_FIELD)


@ONE_SOURCE
def test_flush_changes_nothing(mem):
    """Flush of a memory namespace succeeds, and its contents stay."""
    span, data = mem.fill(64)

    mem.flush()

    assert mem.read(span) == data
