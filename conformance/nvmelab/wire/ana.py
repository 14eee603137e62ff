"""Asymmetric Namespace Access: its states, log and notice (5.1.12.1.13, 8.1.1)."""

from enum import IntEnum
from typing import NamedTuple

from nvmelab.wire.admin import Event
from nvmelab.wire.layout import Bits, Word
from nvmelab.wire.reachability import ReachabilityLog
from nvmelab.wire.status import Status

ANA_CHANGED = Event.of(type=2, information=3, lid=0x0C)
GROUPS_ONLY = 1
"""The log specific parameter RGO."""
HEADER_SIZE, DESCRIPTOR_SIZE = 16, 32


class AnaState(IntEnum):
    OPTIMIZED = 0x1
    NON_OPTIMIZED = 0x2
    INACCESSIBLE = 0x3
    PERSISTENT_LOSS = 0x4
    CHANGE = 0xF

    def __str__(self) -> str:
        """As Linux and the emulator spell it."""
        return self.name.lower().replace("_", "-")


REFUSALS = {
    AnaState.INACCESSIBLE: Status.ANA_INACCESSIBLE,
    AnaState.PERSISTENT_LOSS: Status.ANA_PERSISTENT_LOSS,
    AnaState.CHANGE: Status.ANA_TRANSITION,
}
"""The states that give no access, and the status of a command in each."""


class AnaCapabilities(Word):
    """ANACAP, in Figure 313."""

    TITLE = "ANACAP"
    host_chooses_group = Bits(7, name="ANAGIDS")
    group_is_locked = Bits(6, name="ANAGIDLWAS")
    states = Bits(4, 0, name="Reported States")

    def reports(self, state: AnaState) -> bool:
        """Whether ANACAP has the state among those that the controller reports."""
        return bool(self.states >> list(AnaState).index(state) & 1)


class Group(NamedTuple):
    """Figure 225."""

    identifier: int
    change_count: int
    state: int
    nsids: list[int]


class AnaLog(ReachabilityLog):
    """Figure 224, whose layout the reachability logs have too."""

    TITLE = "the ANA log"

    @property
    def groups(self) -> list[Group]:
        return [Group(*descriptor) for descriptor in self.descriptors]

    def group(self, identifier: int) -> Group:
        found = [group for group in self.groups if group.identifier == identifier]
        assert len(found) == 1, f"the log describes ANA group {identifier} {len(found)} times"
        return found[0]
