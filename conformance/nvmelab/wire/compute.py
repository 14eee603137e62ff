"""The Computational Programs command set, as its implementations agree on it."""

import struct
from collections.abc import Sequence
from enum import IntEnum

from nvmelab.command import Command
from nvmelab.wire.admin import AdminOpcode
from nvmelab.wire.layout import Bits, Structure, Unsigned
from nvmelab.wire.memory import Span

ALL = 0xFFFF
"""As a program index or a set's identifier."""
_RANGE = struct.Struct("<IIQ16x")
_SET_HEADER = struct.Struct("<HI26x")


class ComputeOpcode(IntEnum):
    EXECUTE = 0x01


class ComputeCommand(Command):
    """Its opcode is a `ComputeOpcode`, which other command sets give another meaning."""


class IdentifyCompute(Structure):
    """CNS 05h. A maximum of 0 is no limit."""

    TITLE = "the compute namespace's Identify Namespace"
    maxact = Unsigned(1, 0)
    maxmemrs = Unsigned(3, 2)
    mrsg = Unsigned(5, 4)
    maxmemr = Unsigned(6)
    maxpb = Unsigned(15, 8)
    lpg = Unsigned(16)


class Occupant(IntEnum):
    NONE = 0
    DOWNLOADED = 1
    DEVICE_DEFINED = 2


class Slot(Structure):
    """An entry of the Program List, whose header has the same size."""

    TITLE = "the Program List entry"
    SIZE = 64
    occupant = Unsigned(0, bits=Bits(1, 0), name="Occupant")
    active = Unsigned(0, bits=Bits(2), name="Active")
    pit = Unsigned(0, bits=Bits(5, 3))
    ptype = Unsigned(1)
    pid = Unsigned(15, 8)


PROGRAM_TYPE_SIZE = 32
"""Of the header and of each entry of the Downloadable Program Types List."""


def range_sets(raw: bytes) -> dict[int, list[Span]]:
    """The Memory Range Set List, by identifier. Some devices list a set 0, which is left out."""
    sets, at = {}, 4
    for _ in range(int.from_bytes(raw[:at], "little")):
        rsid, count = _SET_HEADER.unpack_from(raw, at)
        first, at = at + _SET_HEADER.size, at + _SET_HEADER.size + count * _RANGE.size
        ranges = _RANGE.iter_unpack(raw[first:at])
        sets[rsid] = [Span(nsid, start, length) for nsid, length, start in ranges]
    return {rsid: ranges for rsid, ranges in sets.items() if rsid}


def _descriptors(ranges: Sequence[Span]) -> bytes:
    return b"".join(_RANGE.pack(each.nsid, each.length, each.start) for each in ranges)


def execute(
    nsid: int,
    index: int,
    rsid: int = 0,
    cparam1: int = 0,
    cparam2: int = 0,
    *,
    ranges: Sequence[Span] = (),
    data: bytes = b"",
) -> Command:
    """Linux cannot carry one with `ranges` or `data`."""
    buffer = _descriptors(ranges) + data
    (cdw11, cdw10), (cdw13, cdw12) = divmod(cparam1, 1 << 32), divmod(cparam2, 1 << 32)
    dwords = (rsid << 16 | index, len(ranges), cdw10, cdw11, cdw12, cdw13)
    return ComputeCommand(ComputeOpcode.EXECUTE, nsid, *dwords, data=buffer, cdw4=len(buffer))


def load(
    nsid: int,
    index: int,
    ptype: int,
    piece: bytes,
    *,
    size: int | None = None,
    offset: int = 0,
    pid: int | None = None,
) -> Command:
    """`size` is that of the whole program, if this is only a piece of it."""
    high, low = divmod(pid or 0, 1 << 32)
    return Command(
        AdminOpcode.LOAD_PROGRAM,
        nsid,
        cdw10=(pid is not None) << 25 | ptype << 16 | index,
        cdw11=len(piece) if size is None else size,
        cdw12=low,
        cdw13=high,
        cdw14=len(piece),
        cdw15=offset,
        data=piece,
    )


def unload(nsid: int, index: int) -> Command:
    return Command(AdminOpcode.LOAD_PROGRAM, nsid, cdw10=1 << 24 | index)


def activate(nsid: int, index: int) -> Command:
    return Command(AdminOpcode.PROGRAM_ACTIVATION, nsid, cdw10=1 << 16 | index)


def deactivate(nsid: int, index: int) -> Command:
    return Command(AdminOpcode.PROGRAM_ACTIVATION, nsid, cdw10=index)


def create_set(nsid: int, ranges: Sequence[Span]) -> Command:
    data = _descriptors(ranges)
    return Command(AdminOpcode.RANGE_SET_MANAGEMENT, nsid, cdw11=len(ranges), data=data)


def delete_set(nsid: int, rsid: int) -> Command:
    return Command(AdminOpcode.RANGE_SET_MANAGEMENT, nsid, cdw10=rsid << 16 | 1)
