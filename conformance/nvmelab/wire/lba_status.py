"""Get LBA Status (NVM 1.2, 4.2.1), its log (4.1.4.5) and its feature (4.1.3.5)."""

import struct
from enum import IntEnum
from typing import NamedTuple

from nvmelab.command import Command
from nvmelab.wire.admin import AdminOpcode, Event
from nvmelab.wire.layout import Bits, Structure, Unsigned, Word
from nvmelab.wire.logs import Lid
from nvmelab.wire.nvm import Extent

LBA_STATUS_ALERT = Event.of(type=2, information=0x05, lid=Lid.LBA_STATUS)
_RANGE = struct.Struct("<QI4x")


class Action(IntEnum):
    ALLOCATED = 0x02
    SCAN = 0x10
    TRACKED = 0x11


def get_lba_status(nsid: int, action: int, lba: int, blocks: int, size: int = 4096) -> Command:
    """No `blocks` means all up to the end of the namespace. `size` is the buffer's."""
    return Command(
        AdminOpcode.GET_LBA_STATUS,
        nsid,
        cdw10=lba & 0xFFFF_FFFF,
        cdw11=lba >> 32,
        cdw12=size // 4 - 1,
        cdw13=action << 24 | blocks,
        receive=size,
    )


def _extents(raw: bytes) -> list[Extent]:
    return [Extent(lba, last + 1) for lba, last in _RANGE.iter_unpack(raw)]


class StatusList(Structure):
    """Figure 131."""

    TITLE = "the LBA Status Descriptor List"
    HEADER, ENTRY = 8, _RANGE.size
    INCOMPLETE, COMPLETE = 1, 2
    count = Unsigned(3, 0, name="NLSD")
    condition = Unsigned(4, name="CMPC")

    @property
    def extents(self) -> list[Extent]:
        return _extents(self.raw[self.HEADER :][: self.count * self.ENTRY])

    @property
    def lbas(self) -> set[int]:
        return {lba for extent in self.extents for lba in extent.lbas}


class LogElement(NamedTuple):
    """Figure 110."""

    nsid: int
    action: int
    extents: list[Extent]
    size: int


class StatusLog(Structure):
    """Figure 109."""

    TITLE = "the LBA Status Information log"
    HEADER = 16
    length = Unsigned(3, 0, name="LSLPLEN")
    count = Unsigned(7, 4, name="NLSLNE")
    estimate = Unsigned(11, 8, name="ESTULB")
    generation = Unsigned(15, 14, name="LSGC")

    @property
    def elements(self) -> list[LogElement]:
        found, at = [], self.HEADER
        for _ in range(self.count):
            nsid, ranges, action = struct.unpack_from("<IIB", self.raw, at)
            size = 16 + (0 if ranges == 0xFFFF_FFFF else ranges * _RANGE.size)
            found.append(LogElement(nsid, action, _extents(self.raw[at + 16 : at + size]), size))
            at += size
        return found


class StatusIntervals(Word):
    """Figure 99, in tenths of a second."""

    TITLE = "the LBA Status Information Attributes feature"
    poll = Bits(31, 16, name="LSIPI")
    report = Bits(15, 0, name="LSIRI")
