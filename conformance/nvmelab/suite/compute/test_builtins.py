"""nvmelab's device-defined programs, against the host's own answers."""

import struct
import zlib

import pytest

from nvmelab.device.expect import expect
from nvmelab.needs import PASSTHROUGH, TRANSPORT, needs
from nvmelab.suite.compute.support import OURS
from nvmelab.wire import Status, compute
from nvmelab.wire.crc import crc
from nvmelab.wire.layout import numbers
from nvmelab.wire.programs import Builtin, Fault

pytestmark = [needs(PASSTHROUGH), OURS]

RECORD = struct.Struct("<5sH5s")
BY_KEY = 2 << 32 | 5 << 16 | RECORD.size


@pytest.fixture
def run(ours):
    """Runs a program on these ranges, and returns the completion."""

    def run(program, ranges, *parameters, data=b""):
        index, rsid = ours.activate(program), ours.create_set(*ranges)
        return ours.submit(compute.execute(ours.nsid, index, rsid, *parameters, data=data))

    return run


def result(answer):
    """The program's result."""
    expect(answer, Status.SUCCESS)
    return answer.result


def text(mem, length):
    """Of two letters, so that any short pattern is frequent and overlaps itself."""
    return bytes(mem.random.choices(b"ab", k=length))


def offsets(data, pattern):
    return [at for at in range(len(data)) if data.startswith(pattern, at)]


def padded(data):
    return data + bytes(-len(data) % 4)


def records(mem, count):
    noise = mem.random.randbytes
    return [RECORD.pack(noise(5), 0x0100 + mem.random.randrange(4), noise(5)) for _ in range(count)]


def test_checksum(mem, run):
    """CRC-32C of a whole range is the host's."""
    span, data = mem.fill(70_000)

    assert result(run(Builtin.CRC32C, [span])) == crc(32, data)


def test_checksum_of_a_part(mem, run):
    """CRC-32C of the first CPARAM1 bytes "123456789" is the published check value."""
    assert result(run(Builtin.CRC32C, [mem.hold(b"123456789abc")], 9)) == 0xE3069283


def test_checksum_beyond_its_range(mem, run):
    """CRC-32C of more bytes than the range has is refused."""
    assert run(Builtin.CRC32C, [mem.place(8)], 9).status != Status.SUCCESS


@pytest.mark.parametrize("program", Builtin, ids=lambda program: program.name.lower())
def test_without_a_range(ours, program):
    """A device-defined program that is given no range is refused."""
    command = ours.execute_command(ours.activate(program))

    assert ours.submit(command).status != Status.SUCCESS


def test_search_counts_overlapping_matches(mem, run):
    """Search counts every offset at which the pattern starts."""
    data = text(mem, 70_000)

    answer = run(Builtin.SEARCH, [mem.hold(data)], 5, int.from_bytes(b"abaab", "little"))

    assert result(answer) == len(offsets(data, b"abaab"))


def test_search_lists_what_fits(mem, run):
    """Range 2 gets the first offsets, as many as fit, and the count is still of them all."""
    data, (around, old) = text(mem, 400), mem.fill(48)
    ranges = [mem.hold(data), around.part(0, 36)]

    answer = run(Builtin.SEARCH, ranges, 2, int.from_bytes(b"ab", "little"))

    assert result(answer) == len(offsets(data, b"ab"))
    written = mem.read(around)
    assert (numbers(written[:32], 8), written[32:]) == (offsets(data, b"ab")[:4], old[32:])


@needs(TRANSPORT)
def test_search_for_the_program_data(mem, run):
    """Program data takes the place of the pattern, and may be longer than 8 bytes."""
    pattern = mem.random.randbytes(200)
    span = mem.hold(b"abc" + pattern + pattern[:-1] + b"--" + pattern)

    assert result(run(Builtin.SEARCH, [span], data=pattern)) == 2


def test_filter(mem, run):
    """Filter copies the records whose field has the value, in order, and counts them."""
    table = records(mem, 6000)
    wanted = [record for record in table if RECORD.unpack(record)[1] == 0x0102]
    output = mem.place(len(wanted) * RECORD.size)

    answer = run(Builtin.FILTER, [mem.hold(b"".join(table)), output], BY_KEY, 0x0102)

    assert result(answer) == len(wanted)
    assert mem.read(output) == b"".join(wanted)


def test_filter_without_room(mem, run):
    """Filter fails when the matches do not fit range 2, and writes nothing past it."""
    source, (around, old) = mem.hold(b"".join(records(mem, 200))), mem.fill(64)

    answer = run(Builtin.FILTER, [source, around.part(0, 32)], BY_KEY, 0x0102)

    expect(answer, Fault.OUTPUT_TOO_SMALL)
    assert mem.read(around)[32:] == old[32:]


@pytest.mark.parametrize(
    "shape", [2 << 32, 2 << 32 | 11 << 16 | 12, 9 << 32 | 12], ids=["no-size", "outside", "long"]
)
def test_filter_of_an_impossible_field(mem, run, shape):
    """Filter refuses a record of no size, and a field that is too long or outside the record."""
    assert run(Builtin.FILTER, [mem.place(24), mem.place(24)], shape).status != Status.SUCCESS


def test_decompress(mem, run):
    """Decompress gives back what zlib compressed, and its length."""
    data = text(mem, 100_000)
    output = mem.place(len(data))

    answer = run(Builtin.DECOMPRESS, [mem.hold(padded(zlib.compress(data))), output])

    assert result(answer) == len(data)
    assert mem.read(output) == data


def test_decompress_without_room(mem, run):
    """A stream that expands beyond range 2 fails, and writes nothing past it."""
    source, (around, old) = mem.hold(padded(zlib.compress(bytes(1 << 20)))), mem.fill(128)

    expect(run(Builtin.DECOMPRESS, [source, around.part(0, 64)]), Fault.OUTPUT_TOO_SMALL)

    assert mem.read(around)[64:] == old[64:]


@pytest.mark.parametrize("damage", ["cut", "checksum"])
def test_decompress_of_a_damaged_stream(mem, run, damage):
    """A stream that is cut short, or whose checksum is wrong, fails as malformed."""
    stream = zlib.compress(text(mem, 4000))
    stream = stream[:200] if damage == "cut" else stream[:-1] + bytes([stream[-1] ^ 1])

    answer = run(Builtin.DECOMPRESS, [mem.hold(padded(stream)), mem.place(8192)])

    expect(answer, Fault.MALFORMED_INPUT)
