"""Doorbell registers (PCIe 1.0, 3.1.2) and their shadows (5.2.5, B.5)."""

import threading
from dataclasses import dataclass

from nvmelab.direct.link import Link
from nvmelab.direct.memory import Buffer
from nvmelab.wire.registers import DOORBELLS


@dataclass(frozen=True)
class ShadowBuffers:
    values: Buffer
    event_indexes: Buffer


class Doorbells:
    """All the doorbells of a controller. A doorbell's slot is 2y for SQ y, and 2y + 1 for CQ y."""

    def __init__(self, link: Link, dstrd: int) -> None:
        self.link = link
        self.stride = 4 << dstrd
        self.shadow: ShadowBuffers | None = None
        self.always_ring_admin = True
        """Linux never shadows the admin queue, so not every controller keeps its event indexes."""

    def write_register(self, slot: int, value: int) -> None:
        self.link.write_bar0(DOORBELLS + slot * self.stride, 4, value)

    def ring(self, slot: int, value: int, entries: int) -> None:
        """Announce a new tail or head, by the shadow alone if the event index allows."""
        if self.shadow is None:
            self.write_register(slot, value)
            return
        offset = slot * self.stride
        old = self.shadow.values.load(offset)
        self.shadow.values.store(offset, value)
        _memory_barrier()
        event_index = self.shadow.event_indexes.load(offset)
        # B.5.1: the value went from at most the event index to beyond it.
        asked = (event_index - old) % entries < (value - old) % entries
        if asked or (slot < 2 and self.always_ring_admin):
            self.write_register(slot, value)


def _memory_barrier() -> None:
    # Python has no fence, but taking a lock is an atomic read-modify-write, which is one.
    with threading.Lock():
        pass
