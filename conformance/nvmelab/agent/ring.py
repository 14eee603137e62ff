"""An io_uring of a `Process`, driven through its mappings.

The paths leave their rings to liburing. A test of io_uring itself has to choose each system call,
or make none, and needs ring layouts that are newer than the library.
"""

import enum
import errno
import mmap
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nvmelab.agent import uapi
from nvmelab.agent.batch import Buffer
from nvmelab.agent.process import Argument, Process, Syscall
from nvmelab.agent.protocol import or_raise
from nvmelab.limits import Deadline

WAIT_SECONDS = 20
FIXED_BUFFER = 1
"""IORING_URING_CMD_FIXED, for the `options` of a command."""
CQE_IS_BIG = 1 << 15
"""IORING_CQE_F_32, in the `flags` of a CQE on a mixed ring."""


class Setup(enum.IntFlag):
    IOPOLL = 1 << 0
    SQPOLL = 1 << 1
    SUBMIT_ALL = 1 << 7
    COOP_TASKRUN = 1 << 8
    SQE128 = uapi.IORING_SETUP_SQE128
    CQE32 = uapi.IORING_SETUP_CQE32
    SINGLE_ISSUER = 1 << 12
    DEFER_TASKRUN = 1 << 13
    HYBRID_IOPOLL = 1 << 17
    CQE_MIXED = 1 << 18
    SQE_MIXED = 1 << 19
    BIG = SQE128 | CQE32


class Op(enum.IntEnum):
    NOP = 0
    READ_FIXED = 4
    TIMEOUT = 11
    ASYNC_CANCEL = 14
    LINK_TIMEOUT = 15
    READ = uapi.IORING_OP_READ
    WRITE = uapi.IORING_OP_WRITE
    URING_CMD = uapi.IORING_OP_URING_CMD
    URING_CMD128 = 64


class Flag(enum.IntFlag):
    """Of an SQE."""

    FIXED_FILE = 1 << 0
    DRAIN = 1 << 1
    LINK = 1 << 2
    HARDLINK = 1 << 3
    ASYNC = 1 << 4
    SKIP_SUCCESS = 1 << 6


class Register(enum.IntEnum):
    BUFFERS = 0
    NO_BUFFERS = 1
    FILES = 2
    PERSONALITY = 9


_GETEVENTS, _SQ_WAKEUP, _EXT_ARG = 1, 2, 8
_NEED_WAKEUP, _CQ_OVERFLOW = 1, 2
_SQES_OFFSET = 0x1000_0000
_PARAMETERS = struct.Struct("<8xI4xI100x")
"""The flags and the SQ thread's idle time, in struct io_uring_params."""
_LAYOUT = struct.Struct("<II32x II8xI4xI12x II12xI16x")
"""What Linux fills in: both sizes; the SQ's head, tail, flags and array; the CQ's head, tail
and entries."""
_SQE = struct.Struct("<BB2xiQQIIQHH4x")
_CQE = struct.Struct("<QiI")
_WORD = struct.Struct("<I")


@dataclass(frozen=True)
class Sqe:
    opcode: int
    descriptor: int = -1
    offset: int = 0
    """For a command, its `cmd_op`."""
    address: int = 0
    length: int = 0
    options: int = 0
    """The flags that belong to the opcode."""
    flags: int = 0
    buffer_index: int = 0
    personality: int = 0
    command: bytes = b""
    """As much is kept as the entry has room for."""

    def encode(self, tag: int, size: int) -> bytes:
        where = (self.descriptor, self.offset, self.address, self.length)
        rest = (self.options, tag, self.buffer_index, self.personality)
        head = _SQE.pack(self.opcode, self.flags, *where, *rest)
        return (head + self.command).ljust(size, b"\0")[:size]


class Cqe(NamedTuple):
    tag: int
    """Which of the ring's entries it answers. They count from 0."""
    res: int
    flags: int
    extra: tuple[int, ...]
    """The two further words of a big entry."""


def timespec(seconds: float) -> bytes:
    return struct.pack("<qq", *divmod(round(seconds * 1e9), 10**9))


def iovecs(buffers: Sequence[Buffer]) -> bytes:
    return b"".join(struct.pack("<QQ", buffer.address, buffer.size) for buffer in buffers)


class Ring:
    """Raises `OSError` if Linux refuses the setup. Its CQ is twice as long as its SQ.

    Linux 6.12 may read a deferred command from its slot, so do not go round the SQ while any is
    outstanding.
    """

    def __init__(
        self, process: Process, setup: int = Setup.BIG, entries: int = 64, idle_ms: int = 0
    ) -> None:
        self.process, self._setup = process, setup
        parameters = process.place(_PARAMETERS.pack(setup, idle_ms))
        self.descriptor = process.call(Syscall.IO_URING_SETUP, entries, parameters)
        self._slots, cq_entries, *offsets = _LAYOUT.unpack(process.load(parameters))
        _, sq_tail, flags, array, cq_head, cq_tail, cqes = offsets
        self._sqe_size = 128 if setup & Setup.SQE128 else 64
        self._cqe_size = 32 if setup & Setup.CQE32 else 16
        cq_size = cq_entries * self._cqe_size
        rings = self._map(max(array + 4 * self._slots, cqes + cq_size), 0)
        self._sqes = self._map(self._slots * self._sqe_size, _SQES_OFFSET)
        self._sq_tail, self._cq_head = rings + sq_tail, rings + cq_head
        self._flags, self._cq_tail = Buffer(rings + flags, 4), Buffer(rings + cq_tail, 4)
        self._cqes = Buffer(rings + cqes, cq_size)
        process.store(rings + array, b"".join(map(_WORD.pack, range(self._slots))))
        self._tags = self._tail = self._head = 0

    def register(self, what: Register, argument: Argument = 0, count: int = 0) -> int:
        return self.process.call(Syscall.IO_URING_REGISTER, self.descriptor, what, argument, count)

    def register_buffers(self, *buffers: Buffer) -> None:
        self.register(Register.BUFFERS, iovecs(buffers), len(buffers))

    def register_files(self, *descriptors: int) -> None:
        table = struct.pack(f"<{len(descriptors)}i", *descriptors)
        self.register(Register.FILES, table, len(descriptors))

    # Submission

    def push(self, *sqes: Sqe) -> int:
        """Put entries in the SQ with no system call. Returns how many slots they took."""
        size, image = self._sqe_size, b""
        for sqe in sqes:
            image += sqe.encode(self._tags, 128 if sqe.opcode == Op.URING_CMD128 else size)
            self._tags += 1
        first = self._tail % self._slots * size
        room = self._slots * size - first
        self.process.store(self._sqes + first, image[:room])
        if image[room:]:
            self.process.store(self._sqes, image[room:])
        self._tail += len(image) // size
        self.process.store(self._sq_tail, _WORD.pack(self._tail))
        return len(image) // size

    def enter(self, slots: int) -> int:
        """Submit from the SQ, or wake its thread. Neither waits nor polls."""
        wake = _SQ_WAKEUP if self._setup & Setup.SQPOLL else 0
        return self.process.call(Syscall.IO_URING_ENTER, self.descriptor, slots, 0, wake)

    def submit(self, *sqes: Sqe) -> None:
        slots = self.push(*sqes)
        # Linux stops after an entry that it cannot prepare.
        while slots > 0 and (taken := self.enter(slots)):
            slots -= taken

    def run(self, *sqes: Sqe) -> list[Cqe]:
        """Submit entries together, and return their CQEs in the same order."""
        self.submit(*sqes)
        return sorted(self.wait(len(sqes)))

    @property
    def needs_wakeup(self) -> bool:
        return bool(self.process.load(self._flags)[0] & _NEED_WAKEUP)

    @property
    def overflowed(self) -> bool:
        return bool(self.process.load(self._flags)[0] & _CQ_OVERFLOW)

    # Completion

    def peek(self) -> list[Cqe]:
        """Take what is in the CQ, with no system call."""
        loaded = self.process.load(self._cq_tail, self._cqes)
        (tail,), entries = _WORD.unpack_from(loaded), loaded[_WORD.size :]
        found = []
        while self._head < tail:
            at = self._head * self._cqe_size % len(entries)
            tag, res, flags = _CQE.unpack_from(entries, at)
            big = self._setup & Setup.CQE32 or flags & CQE_IS_BIG
            extra = struct.unpack_from("<QQ", entries, at + _CQE.size) if big else ()
            found.append(Cqe(tag, res, flags, extra))
            self._head += 2 if big and not self._setup & Setup.CQE32 else 1
        self.process.store(self._cq_head, _WORD.pack(self._head))
        return found

    def poll(self) -> list[Cqe]:
        """Have Linux look for completions once, and take them."""
        self.process.call(Syscall.IO_URING_ENTER, self.descriptor, 0, 0, _GETEVENTS)
        return self.peek()

    def wait(self, count: int) -> list[Cqe]:
        """At least this many CQEs, in the order that they were posted."""
        deadline = Deadline(WAIT_SECONDS)
        limit = struct.pack("<16xQ", self.process.place(timespec(1)).address)
        found: list[Cqe] = []
        while len(found) < count:
            assert not deadline.passed(), f"only {len(found)} of {count} CQEs came"
            arguments = (0, count - len(found), _GETEVENTS | _EXT_ARG, limit, len(limit))
            result = self.process.attempt(Syscall.IO_URING_ENTER, self.descriptor, *arguments)
            if result not in (-errno.ETIME, -errno.EINTR):
                or_raise(result)
            found += self.peek()
        return found

    def _map(self, size: int, offset: int) -> int:
        return self.process.map(size, mmap.MAP_SHARED, self.descriptor, offset).address
