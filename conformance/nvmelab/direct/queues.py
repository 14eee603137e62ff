"""Submission and completion queues, step by step (3.3.1)."""

from collections import deque
from dataclasses import dataclass, field, replace

from nvmelab.command import Command
from nvmelab.direct.doorbells import Doorbells
from nvmelab.direct.link import Link
from nvmelab.direct.memory import Buffer, HostMemory
from nvmelab.wire import describe, describe_completion
from nvmelab.wire.admin import AdminOpcode
from nvmelab.wire.entries import (
    COMPLETION,
    NO_DATA,
    PHASE_BYTE,
    SUBMISSION,
    CompletionEntry,
    DataPointer,
    submission_entry,
)

_CIDS = 0xFFFF
"""FFFFh is left out, since the error log uses it for "no command"."""


@dataclass
class QueueIds:
    """The identifiers of some I/O queues."""

    sqs: set[int] = field(default_factory=set)
    cqs: set[int] = field(default_factory=set)


class CompletionQueue:
    def __init__(
        self, link: Link, doorbells: Doorbells, qid: int, buffer: Buffer, trace: deque[str]
    ) -> None:
        self._link, self._doorbells, self.trace = link, doorbells, trace
        self.qid, self.buffer = qid, buffer
        self.entries = buffer.size // COMPLETION.size
        self.doorbell = 2 * qid + 1
        self.head, self._phase = 0, 1
        self.unclaimed: list[CompletionEntry] = []
        """Entries that `claim` passed over while it looked for another."""

    def slot(self, index: int) -> CompletionEntry:
        """Whatever a slot holds now, new or old."""
        return CompletionEntry.decode(self._slot(index).read())

    def has_new(self) -> bool:
        return self._slot(self.head).read()[PHASE_BYTE] & 1 == self._phase

    def take(self) -> CompletionEntry:
        """Wait for the next entry, without telling the controller that its slot is free."""
        self._link.wait(self.has_new, f"post an entry to completion queue {self.qid}")
        entry = self.slot(self.head)
        self.trace.append(f"sq {entry.sqid} cid {entry.cid} <- {describe_completion(entry)}")
        self.head = (self.head + 1) % self.entries
        self._phase ^= self.head == 0
        return entry

    def ring(self) -> None:
        """Free the slots of the entries taken so far."""
        self._doorbells.ring(self.doorbell, self.head, self.entries)

    def reap(self, count: int) -> list[CompletionEntry]:
        """Take entries, freeing their slots whenever the queue runs dry and at the end."""
        entries = []
        for remaining in reversed(range(count)):
            entries.append(self.take())
            if not remaining or not self.has_new():
                self.ring()
        return entries

    def claim(self, sqid: int, cid: int) -> CompletionEntry:
        """Wait for the entry of one command."""
        while True:
            for index, entry in enumerate(self.unclaimed):
                if (entry.sqid, entry.cid) == (sqid, cid):
                    return self.unclaimed.pop(index)
            self.unclaimed += self.reap(1)

    def _slot(self, index: int) -> Buffer:
        return self.buffer.part(index * COMPLETION.size, COMPLETION.size)


class SubmissionQueue:
    """The caller keeps fewer commands outstanding than the queue has entries."""

    def __init__(
        self,
        doorbells: Doorbells,
        memory: HostMemory,
        qid: int,
        buffer: Buffer,
        cq: CompletionQueue,
    ) -> None:
        self._doorbells, self.memory = doorbells, memory
        self.qid, self.buffer, self.cq = qid, buffer, cq
        self.entries = buffer.size // SUBMISSION.size
        self.doorbell = 2 * qid
        self.tail = 0
        self._last_cid = 0

    def place(
        self,
        command: Command,
        pointer: DataPointer = NO_DATA,
        *,
        cid: int | None = None,
        fuse: int = 0,
    ) -> int:
        """Put a command in the next slot without ringing, and return its identifier.

        Only `pointer` says where the data is; the command's own data is ignored. Separate
        metadata is given a buffer, unless `pointer` has one.
        """
        self._doorbells.link.screen(command, admin=self.qid == 0)
        if not pointer.mptr and (command.metadata or command.receive_metadata):
            metadata = self.memory.holding(command.metadata or bytes(command.receive_metadata))
            pointer = replace(pointer, mptr=metadata.address)
        if cid is None:
            cid = self._last_cid = (self._last_cid + 1) % _CIDS
        text = describe(command, admin=self.qid == 0)
        if fuse:
            text += f" fuse={fuse:02b}b"
        self.cq.trace.append(f"sq {self.qid} cid {cid} -> {text} {pointer}".rstrip())
        slot = self.buffer.part(self.tail * SUBMISSION.size, SUBMISSION.size)
        slot.write(submission_entry(command, cid, pointer, fuse))
        self.tail = (self.tail + 1) % self.entries
        return cid

    def ring(self) -> None:
        """Submit the commands placed so far."""
        self._doorbells.ring(self.doorbell, self.tail, self.entries)

    def submit(self, command: Command, pointer: DataPointer = NO_DATA) -> int:
        """Place one command and ring."""
        cid = self.place(command, pointer)
        self.ring()
        return cid

    def submit_copies(self, command: Command, count: int) -> list[int]:
        """Place several copies of a command that has no data, and ring once."""
        cids = [self.place(command) for _ in range(count)]
        self.ring()
        return cids

    def run(self, command: Command, pointer: DataPointer = NO_DATA) -> CompletionEntry:
        """Submit one command and wait for it."""
        return self.cq.claim(self.qid, self.submit(command, pointer))


class AdminQueue(SubmissionQueue):
    """Notes in `made` each I/O queue that `run` creates, and forgets those that it deletes."""

    def __init__(
        self,
        doorbells: Doorbells,
        memory: HostMemory,
        buffer: Buffer,
        cq: CompletionQueue,
        made: QueueIds,
    ) -> None:
        super().__init__(doorbells, memory, 0, buffer, cq)
        self._made = made

    def run(self, command: Command, pointer: DataPointer = NO_DATA) -> CompletionEntry:
        entry = super().run(command, pointer)
        if not entry.status and (qid := command.cdw10 & 0xFFFF):
            match command.opcode:
                case AdminOpcode.CREATE_SQ:
                    self._made.sqs.add(qid)
                case AdminOpcode.CREATE_CQ:
                    self._made.cqs.add(qid)
                case AdminOpcode.DELETE_SQ:
                    self._made.sqs.discard(qid)
                case AdminOpcode.DELETE_CQ:
                    self._made.cqs.discard(qid)
        return entry
