"""Flexible Data Placement (5.1.12.1.28 to 31, 5.1.25.1.20 and 21, 7.3, 7.4)."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

from nvmelab.command import Command
from nvmelab.wire import admin
from nvmelab.wire.features import Fid, Select
from nvmelab.wire.layout import Bits, Bytes, Structure, Unsigned, Word, numbers

MOST_PLACEMENT_HANDLES = 128
"""In one namespace (NVM 1.2, 4.1.6)."""
EVENT_LOG_SIZE = 4096
MOST_EVENT_TYPES = 255


class FdpOpcode(IntEnum):
    IO_MANAGEMENT_RECEIVE = 0x12
    IO_MANAGEMENT_SEND = 0x1D


class Mode(Word):
    """The value of the feature (Figure 417)."""

    TITLE = "the FDP feature"
    index = Bits(15, 8, name="FDPCIDX")
    enabled = Bits(0, name="FDPE")


class Isolation(IntEnum):
    """Figure 282."""

    INITIAL = 1
    PERSISTENT = 2


class Usage(IntEnum):
    """Figure 286."""

    UNUSED = 0
    HOST_SPECIFIED = 1
    CONTROLLER_SPECIFIED = 2


class EventType(IntEnum):
    """Figure 290. Those from 80h are the controller's, and the others the host's."""

    UNIT_NOT_FULL = 0x00
    TIME_LIMIT_EXCEEDED = 0x01
    RESET_MODIFIED_HANDLES = 0x02
    INVALID_IDENTIFIER = 0x03
    MEDIA_REALLOCATED = 0x80
    IMPLICITLY_MODIFIED = 0x81


class Operation(IntEnum):
    """Figures 562 and 566."""

    NONE = 0x00
    HANDLES = 0x01
    """Reclaim Unit Handle Status to receive, and Reclaim Unit Handle Update to send."""
    RESERVED = 0x7E


class Configuration(Structure):
    """Figure 281."""

    TITLE = "the FDP configuration descriptor"
    HEAD = 64
    size = Unsigned(1, 0, name="DSZE")
    valid = Unsigned(2, bits=Bits(7), name="FDPA.FDPCV")
    write_cache = Unsigned(2, bits=Bits(4), name="FDPA.FDPVWC")
    rgif = Unsigned(2, bits=Bits(3, 0))
    vendor_size = Unsigned(3, name="VSS")
    groups = Unsigned(7, 4, name="NRG")
    handles = Unsigned(9, 8, name="NRUH")
    maxpids = Unsigned(11, 10)
    namespaces = Unsigned(15, 12, name="NNS")
    unit_size = Unsigned(23, 16, name="RUNS")
    reserved = Bytes(63, 28)

    @property
    def isolation(self) -> list[int]:
        """By reclaim unit handle."""
        return list(self.raw[self.HEAD :: 4][: self.handles])

    @property
    def padding(self) -> bytes:
        return self.raw[self.HEAD + 4 * self.handles + self.vendor_size :]

    def pid(self, placement_handle: int, group: int = 0) -> int:
        """Figures 283 and 284."""
        return group << 16 - self.rgif | placement_handle

    def split(self, pid: int) -> tuple[int, int]:
        """The placement handle and the reclaim group."""
        group, placement_handle = divmod(pid, 1 << 16 - self.rgif)
        return placement_handle, group


class ConfigurationLog(Structure):
    """Figure 280."""

    TITLE = "the FDP Configurations log"
    HEAD = 16
    last = Unsigned(1, 0, name="NUMFDPC")
    version = Unsigned(2, name="Version")
    size = Unsigned(7, 4, name="Size")

    @property
    def configurations(self) -> list[Configuration]:
        found, rest = [], self.raw[self.HEAD :]
        for _ in range(self.last + 1):
            size = Configuration(rest).size
            found.append(Configuration(rest[:size]))
            rest = rest[size:]
        return found


class UsageLog(Structure):
    """Figure 285."""

    TITLE = "the Reclaim Unit Handle Usage log"
    HEAD = ENTRY = 8
    handles = Unsigned(1, 0, name="NRUH")

    @property
    def usage(self) -> list[int]:
        """By reclaim unit handle."""
        return list(self.raw[self.HEAD :: self.ENTRY][: self.handles])


class Statistics(Structure):
    """Figure 287, in bytes."""

    TITLE = "the FDP Statistics log"
    SIZE = 64
    host = Unsigned(15, 0, name="HBMW")
    media = Unsigned(31, 16, name="MBMW")
    erased = Unsigned(47, 32, name="MBE")


class Event(Structure):
    """Figure 290. The last three fields are Media Reallocated's (NVM 1.2, Figure 112)."""

    TITLE = "the FDP event"
    SIZE = 64
    type = Unsigned(0, name="Event Type")
    has_pid = Unsigned(1, bits=Bits(0), name="PIV")
    has_nsid = Unsigned(1, bits=Bits(1), name="NSIDV")
    has_location = Unsigned(1, bits=Bits(2), name="LV")
    pid = Unsigned(3, 2)
    milliseconds = Unsigned(9, 4, name="Event Timestamp")
    nsid = Unsigned(15, 12)
    group = Unsigned(33, 32, name="Reclaim Group Identifier")
    handle = Unsigned(35, 34, name="RUHID")
    has_lba = Unsigned(16, bits=Bits(0), name="LBAV")
    moved = Unsigned(19, 18, name="NLBAM")
    lba = Unsigned(27, 20)

    def __repr__(self) -> str:
        return f"<event {self.type:02X}h: {self.raw[1:36].hex()}>"


class EventLog(Structure):
    """Figure 289."""

    TITLE = "the FDP Events log"
    CAPACITY = EVENT_LOG_SIZE // Event.SIZE - 1
    count = Unsigned(3, 0, name="Number of FDP Events")

    @property
    def events(self) -> list[Event]:
        starts = range(Event.SIZE, len(self.raw), Event.SIZE)[: self.count]
        return [Event(self.raw[at : at + Event.SIZE]) for at in starts]


class HandleStatus(Structure):
    """NVM 1.2, Figure 20."""

    TITLE = "the reclaim unit handle status descriptor"
    SIZE = 32
    pid = Unsigned(1, 0)
    handle = Unsigned(3, 2, name="RUHID")
    available = Unsigned(15, 8, name="RUAMW")
    """In logical blocks."""


class StatusList(Structure):
    """Figure 564."""

    TITLE = "the Reclaim Unit Handle Status"
    HEAD = 16
    count = Unsigned(15, 14, name="NRUHSD")

    @property
    def size(self) -> int:
        return self.HEAD + self.count * HandleStatus.SIZE

    @property
    def descriptors(self) -> list[HandleStatus]:
        starts = range(self.HEAD, self.size, HandleStatus.SIZE)
        return [HandleStatus(self.raw[at : at + HandleStatus.SIZE]) for at in starts]


def set_mode(group: int, mode: int, *, save: bool = True) -> Command:
    return replace(admin.set_features(Fid.FDP, group, save=save), cdw12=int(mode))


def get_event_types(
    nsid: int, placement_handle: int, count: int = MOST_EVENT_TYPES, select: int = Select.CURRENT
) -> Command:
    """Figure 419. The buffer has room for every type, whatever the `count`."""
    selector, room = count << 16 | placement_handle, 2 * (MOST_EVENT_TYPES + 1)
    return admin.get_features(Fid.FDP_EVENTS, selector, nsid=nsid, select=select, receive=room)


def event_types(raw: bytes, count: int) -> list[tuple[int, bool]]:
    """Figure 422: each type, and whether it is enabled."""
    return [(word & 0xFF, bool(word & 0x100)) for word in numbers(raw, 2)[:count]]


def set_event_types(
    nsid: int, placement_handle: int, types: Sequence[int], enabled: bool, *, save: bool = False
) -> Command:
    """Figures 419 to 421."""
    value, data = len(types) << 16 | placement_handle, _in_dwords(bytes(types))
    command = admin.set_features(Fid.FDP_EVENTS, value, nsid=nsid, save=save, data=data)
    return replace(command, cdw12=int(enabled))


def receive(nsid: int, size: int, operation: int = Operation.HANDLES) -> Command:
    opcode = FdpOpcode.IO_MANAGEMENT_RECEIVE
    return Command(opcode, nsid, cdw10=int(operation), cdw11=size // 4 - 1, receive=size)


def send(nsid: int, pids: Sequence[int], operation: int = Operation.HANDLES) -> Command:
    """Figures 566 to 568."""
    data = _in_dwords(struct.pack(f"<{len(pids)}H", *pids))
    cdw10 = (len(pids) - 1) << 16 | operation
    return Command(FdpOpcode.IO_MANAGEMENT_SEND, nsid, cdw10=cdw10, data=data)


def _in_dwords(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)
