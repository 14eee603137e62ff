"""Writes by the hundred thousand, for when only their addresses matter."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from nvmelab.command import Command
from nvmelab.direct.driver import Driver
from nvmelab.direct.pointers import pages_of, prp_pointer
from nvmelab.errors import LabError
from nvmelab.wire import describe_completion
from nvmelab.wire.directives import Directive
from nvmelab.wire.entries import COMPLETION, PHASE_BYTE, SUBMISSION, CompletionEntry
from nvmelab.wire.nvm import NvmOpcode

_MOST_ENTRIES = 1024


class Write(NamedTuple):
    lba: int
    blocks: int
    pid: int | None = None
    """The placement identifier, if it has one."""


class BulkWriter:
    """A queue of its own, on a namespace without metadata. Every write sends the same bytes.

    It fills the whole queue at a time, which saves most of Python's cost for each command.
    """

    def __init__(self, driver: Driver, nsid: int, block_size: int) -> None:
        self._driver, self._nsid, self._block_size = driver, nsid, block_size
        self._sq = driver.create_pair(min(_MOST_ENTRIES, driver.cap.mqes + 1))
        self._pointers: dict[int, bytes] = {}
        self._sent = 0

    def write(self, writes: Iterable[Write]) -> None:
        """Submit in this order, and wait for all. Raises `LabError` if one fails."""
        self._driver.link.screen(Command(NvmOpcode.WRITE, self._nsid), admin=False)
        entries = map(self._entry, writes)
        while wave := list(islice(entries, self._room())):
            self._run(wave)

    def _room(self) -> int:
        """A wave never wraps, and leaves the one slot free that a queue must."""
        return min(self._sq.entries - self._sq.tail, self._sq.entries - 1)

    def _entry(self, write: Write) -> bytes:
        lba, blocks, pid = write
        if blocks not in self._pointers:
            memory = self._driver.memory
            data = memory.allocate(blocks * self._block_size)
            self._pointers[blocks] = prp_pointer(memory, pages_of(memory, data)).dptr
        cdw12, cdw13 = blocks - 1, 0
        if pid is not None:
            cdw12, cdw13 = cdw12 | Directive.PLACEMENT << 20, pid << 16
        cid, self._sent = self._sent % self._sq.entries, self._sent + 1
        return SUBMISSION.pack(
            *(NvmOpcode.WRITE, 0, cid, self._nsid, 0, 0, 0, self._pointers[blocks]),
            *(lba & 0xFFFF_FFFF, lba >> 32, cdw12, cdw13, 0, 0),
        )

    def _run(self, wave: list[bytes]) -> None:
        sq, cq, count = self._sq, self._sq.cq, len(wave)
        slots = cq.buffer.part(cq.head * COMPLETION.size, count * COMPLETION.size)
        last = slots.part(slots.size - COMPLETION.size + PHASE_BYTE, 1)
        old_phase = last.read()[0] & 1
        sq.buffer.part(sq.tail * SUBMISSION.size, count * SUBMISSION.size).write(b"".join(wave))
        sq.tail = (sq.tail + count) % sq.entries
        sq.ring()
        self._driver.link.wait(lambda: last.read()[0] & 1 != old_phase, f"complete {count} writes")
        for fields in COMPLETION.iter_unpack(slots.read()):
            if fields[-1] >> 1:
                entry = CompletionEntry.decode(COMPLETION.pack(*fields))
                raise LabError(f"a write failed: {describe_completion(entry)}")
        cq.head = sq.tail
        cq.ring()
