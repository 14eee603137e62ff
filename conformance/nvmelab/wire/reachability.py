"""The Reachability Groups and Reachability Associations logs (5.1.12.1.25, 5.1.12.1.26)."""

import struct
from typing import NamedTuple

from nvmelab.wire.admin import Event
from nvmelab.wire.layout import Structure, Unsigned, numbers

GROUP_CHANGED = Event.of(type=2, information=7, lid=0x1A)
ASSOCIATION_CHANGED = Event.of(type=2, information=8, lid=0x1B)
GROUP_NOTICES, ASSOCIATION_NOTICES = 1 << 18, 1 << 17
"""In the feature that enables events."""
NO_MEMBERS = 1
"""The log specific parameter RGO, or RAO."""
_DESCRIPTOR = struct.Struct("<IIQB15x")


class Descriptor(NamedTuple):
    identifier: int
    change_count: int
    characteristics: int
    """Of an association."""
    members: list[int]
    """A group's namespaces, or an association's groups."""


class ReachabilityLog(Structure):
    """Figures 275 and 276, or 278 and 279."""

    TITLE = "the reachability log"
    change_count = Unsigned(7, 0, name="Change Count")
    count = Unsigned(9, 8, name="Number of Descriptors")

    @property
    def descriptors(self) -> list[Descriptor]:
        found, at = [], 16
        for _ in range(self.count):
            identifier, members, changes, kind = _DESCRIPTOR.unpack_from(self.raw, at)
            first, at = at + _DESCRIPTOR.size, at + _DESCRIPTOR.size + 4 * members
            found.append(Descriptor(identifier, changes, kind, numbers(self.raw[first:at], 4)))
        return found
