"""Reservation commands (7.5 to 7.8), their log (5.1.12.1.32) and the Host Identifier."""

import struct
from enum import IntEnum
from typing import NamedTuple

from nvmelab.command import Command
from nvmelab.wire import admin
from nvmelab.wire.features import Fid
from nvmelab.wire.layout import Bits, Structure, Unsigned, Word

LOG_AVAILABLE = admin.Event.of(type=6, information=0, lid=0x80)
SHORT, EXTENDED = 8, 16
"""The sizes of a Host Identifier."""
_REGISTRANT = struct.Struct("<HB5x8sQ")
_EXTENDED_REGISTRANT = struct.Struct("<HB5xQ16s32x")


class ReservationOpcode(IntEnum):
    RESERVATION_REGISTER = 0x0D
    RESERVATION_REPORT = 0x0E
    RESERVATION_ACQUIRE = 0x11
    RESERVATION_RELEASE = 0x15


class Kind(IntEnum):
    """Reservation types (Figure 572). Each is also the number of its bit in RESCAP."""

    WRITE_EXCLUSIVE = 1
    EXCLUSIVE_ACCESS = 2
    WRITE_EXCLUSIVE_REGISTRANTS_ONLY = 3
    EXCLUSIVE_ACCESS_REGISTRANTS_ONLY = 4
    WRITE_EXCLUSIVE_ALL_REGISTRANTS = 5
    EXCLUSIVE_ACCESS_ALL_REGISTRANTS = 6

    @property
    def excludes_reads(self) -> bool:
        return self.name.startswith("EXCLUSIVE_ACCESS")

    @property
    def admits_registrants(self) -> bool:
        return "REGISTRANTS" in self.name

    @property
    def is_held_by_all(self) -> bool:
        return self.name.endswith("ALL_REGISTRANTS")


class ReservationCapabilities(Word):
    """RESCAP, in Figure 320."""

    TITLE = "RESCAP"
    ignores_key_as_in_1_3 = Bits(7, name="IEKS")
    kinds = Bits(6, 1, name="Supported Types")
    persistence = Bits(0, name="PTPLS")


class Register(IntEnum):
    REGISTER = 0
    UNREGISTER = 1
    REPLACE = 2


class Acquire(IntEnum):
    ACQUIRE = 0
    PREEMPT = 1
    PREEMPT_AND_ABORT = 2


class Release(IntEnum):
    RELEASE = 0
    CLEAR = 1


class Persistence(IntEnum):
    """CPTPL."""

    UNCHANGED = 0b00
    RESERVED = 0b01
    OFF = 0b10
    ON = 0b11


class _Control(Word):
    """Figures 570, 574 and 577."""

    TITLE = "Dword 10 of the reservation command"
    persistence = Bits(31, 30, name="CPTPL")
    kind = Bits(15, 8, name="RTYPE")
    ignore_key = Bits(3, name="IEKEY")
    action = Bits(2, 0, name="Action")


def register(
    nsid: int,
    action: int,
    current: int = 0,
    new: int = 0,
    *,
    ignore_key: bool = False,
    persistence: int = Persistence.UNCHANGED,
) -> Command:
    control = _Control.of(action=action, ignore_key=ignore_key, persistence=persistence)
    return _with_keys(ReservationOpcode.RESERVATION_REGISTER, nsid, control, current, new)


def acquire(
    nsid: int, action: int, kind: int, current: int, victim: int = 0, *, ignore_key: bool = False
) -> Command:
    control = _Control.of(action=action, kind=kind, ignore_key=ignore_key)
    return _with_keys(ReservationOpcode.RESERVATION_ACQUIRE, nsid, control, current, victim)


def release(
    nsid: int, action: int, kind: int, current: int, *, ignore_key: bool = False
) -> Command:
    control = _Control.of(action=action, kind=kind, ignore_key=ignore_key)
    return _with_keys(ReservationOpcode.RESERVATION_RELEASE, nsid, control, current)


def _with_keys(opcode: int, nsid: int, control: int, *keys: int) -> Command:
    return Command(opcode, nsid, cdw10=int(control), data=struct.pack(f"<{len(keys)}Q", *keys))


def report(nsid: int, size: int = 4096, *, extended: bool = False) -> Command:
    opcode = ReservationOpcode.RESERVATION_REPORT
    return Command(opcode, nsid, cdw10=size // 4 - 1, cdw11=int(extended), receive=size)


class Registrant(NamedTuple):
    """Figures 584 and 585."""

    key: int
    holds: bool
    host: bytes
    cntlid: int


class Report(Structure):
    """Figure 582."""

    TITLE = "the Reservation Status"
    HEADER_SIZE, ENTRY_SIZE = 24, _REGISTRANT.size
    generation = Unsigned(3, 0, name="GEN")
    kind = Unsigned(4, name="RTYPE")
    count = Unsigned(6, 5, name="REGSTRNT")
    persists = Unsigned(9, name="PTPLS")

    @property
    def size(self) -> int:
        return self.HEADER_SIZE + self.count * self.ENTRY_SIZE

    @property
    def registrants(self) -> list[Registrant]:
        entries = _REGISTRANT.iter_unpack(self.raw[self.HEADER_SIZE : self.size])
        return [Registrant(key, bool(held & 1), host, id) for id, held, host, key in entries]


class ExtendedReport(Report):
    """Figure 583."""

    TITLE = "the extended Reservation Status"
    HEADER_SIZE, ENTRY_SIZE = 64, _EXTENDED_REGISTRANT.size

    @property
    def registrants(self) -> list[Registrant]:
        entries = _EXTENDED_REGISTRANT.iter_unpack(self.raw[self.HEADER_SIZE : self.size])
        return [Registrant(key, bool(held & 1), host, id) for id, held, key, host in entries]


class NotificationType(IntEnum):
    """Types of notification. Each is also the number of its bit in the mask (Figure 440)."""

    REGISTRATION_PREEMPTED = 1
    RESERVATION_RELEASED = 2
    RESERVATION_PREEMPTED = 3


class Notification(Structure):
    """Figure 291."""

    TITLE = "the Reservation Notification log"
    SIZE = 64
    count = Unsigned(7, 0, name="Log Page Count")
    type = Unsigned(8, name="Log Page Type")
    more = Unsigned(9, name="Number of Available Log Pages")
    nsid = Unsigned(15, 12)


def set_host_identifier(identifier: bytes, *, save: bool = False) -> Command:
    """Its size chooses the format (Figure 438)."""
    extended = int(len(identifier) == EXTENDED)
    return admin.set_features(Fid.HOST_IDENTIFIER, extended, save=save, data=identifier)


def get_host_identifier(size: int) -> Command:
    return admin.get_features(Fid.HOST_IDENTIFIER, int(size == EXTENDED), receive=size)
