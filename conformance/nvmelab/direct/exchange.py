"""Runs whole commands, buffers and all, on a queue."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat

from nvmelab import limits
from nvmelab.command import Command
from nvmelab.direct.memory import Buffer, HostMemory
from nvmelab.direct.pointers import pages_of, prp_pointer
from nvmelab.direct.queues import SubmissionQueue
from nvmelab.errors import Unsupported
from nvmelab.wire.entries import NO_DATA, CompletionEntry, Fuse


def exchange(
    sq: SubmissionQueue, commands: Sequence[Command], fuses: Sequence[int] = ()
) -> list[CompletionEntry]:
    """Submit commands by PRPs with one doorbell write, and wait for them all."""
    memory = sq.memory
    with memory.scope():
        buffers = [
            (_buffer(memory, c.data, c.receive), _buffer(memory, c.metadata, c.receive_metadata))
            for c in commands
        ]
        cids, tail = [], sq.tail
        fields = fuses or repeat(Fuse.NONE, len(commands))
        for command, (data, metadata), fuse in zip(commands, buffers, fields, strict=True):
            pointer = prp_pointer(memory, pages_of(memory, data)) if data.size else NO_DATA
            if metadata.size:
                pointer = replace(pointer, mptr=metadata.address)
            try:
                cids.append(sq.place(command, pointer, fuse=fuse))
            except Unsupported:
                sq.tail = tail  # A batch goes whole or not at all.
                raise
        sq.ring()
        with limits.in_flight(commands, admin=sq.qid == 0):
            sq.cq.unclaimed += sq.cq.reap(len(cids))
        arrivals = {(entry.sqid, entry.cid): n for n, entry in enumerate(sq.cq.unclaimed)}
        return [
            replace(
                sq.cq.claim(sq.qid, cid),
                data=data.part(0, command.receive).read(),
                metadata=metadata.part(0, command.receive_metadata).read(),
                arrival=arrivals.get((sq.qid, cid), len(arrivals)),
            )
            for command, cid, (data, metadata) in zip(commands, cids, buffers, strict=True)
        ]


def fused(sq: SubmissionQueue, first: Command, second: Command) -> list[CompletionEntry]:
    """Run two commands as one fused operation."""
    return exchange(sq, [first, second], [Fuse.FIRST, Fuse.SECOND])


def _buffer(memory: HostMemory, sent: bytes, receive: int) -> Buffer:
    buffer = memory.allocate(max(len(sent), receive))
    buffer.part(0, len(sent)).write(sent)
    return buffer
