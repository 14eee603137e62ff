"""A child of the agent. It makes any system call, as anyone, and takes its mess with it."""

import enum
import errno
import mmap
import os
import signal
import struct
from collections.abc import Collection, Sequence
from typing import Self

from nvmelab.agent.batch import PAGE, Buffer
from nvmelab.agent.client import Agent
from nvmelab.agent.protocol import GREETING, Operation, Reply, or_raise, request
from nvmelab.errors import LabError

CAP_DAC_OVERRIDE = 1
CAP_SYS_RAWIO = 17
CAP_SYS_ADMIN = 21
_CAPABILITY_VERSION = 0x20080522
_PR_SET_KEEPCAPS = 8
_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER = 22, 2
_PR_SET_NO_NEW_PRIVS = 38

Argument = int | bytes | str | Buffer
"""Bytes and text are put in the process's memory, and passed by address."""


class Syscall(enum.IntEnum):
    """The numbers on x86-64."""

    WRITE = 1
    OPEN = 2
    CLOSE = 3
    MUNMAP = 11
    IOCTL = 16
    PREAD = 17
    PWRITE = 18
    MADVISE = 28
    GETPID = 39
    WAIT4 = 61
    KILL = 62
    CHMOD = 90
    CHOWN = 92
    SETGROUPS = 116
    SETRESUID = 117
    SETRESGID = 119
    CAPSET = 126
    PRCTL = 157
    MOUNT = 165
    SETXATTR = 188
    SCHED_SETAFFINITY = 203
    UNSHARE = 272
    PREADV = 295
    PWRITEV = 296
    IO_URING_SETUP = 425
    IO_URING_ENTER = 426
    IO_URING_REGISTER = 427


class Process:
    """It starts as root, with the descriptors that its parent has, and with empty memory.

    Buffers last as long as the process. Stores travel with the next request that has an answer.
    """

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._unsent: list[bytes] = []
        reply = agent.channel.exchange([request(Operation.FORK)])[0].checked()
        self._socket = reply.result
        self._free: int = GREETING.unpack(reply.data)[0]
        self.pid = self.call(Syscall.GETPID)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Kill it, unless that has been done, and wait until it has gone."""
        if self._socket >= 0 and not self._agent.channel.broken:
            kill = _system_call(Syscall.KILL, [self.pid, signal.SIGKILL])
            wait = _system_call(Syscall.WAIT4, [self.pid])
            self._agent.channel.exchange([kill, wait, request(Operation.CLOSE, self._socket)])
        self._socket = -1

    # System calls

    def attempt(self, number: Syscall, *arguments: Argument) -> int:
        """The result of a system call, which for a failure is a negative errno."""
        return self._ask(_system_call(number, list(map(self._word, arguments)))).result

    def call(self, number: Syscall, *arguments: Argument) -> int:
        """As `attempt`, but a failure raises `OSError`."""
        return or_raise(self.attempt(number, *arguments))

    def open(self, path: str, flags: int = os.O_RDWR) -> int:
        try:
            return self.call(Syscall.OPEN, path, flags)
        except OSError as error:
            error.filename = path
            raise

    def write_file(self, path: str, contents: bytes) -> None:
        """For sysfs and procfs, which take a value in one write."""
        descriptor = self.open(path, os.O_WRONLY)
        self.call(Syscall.WRITE, descriptor, contents, len(contents))
        self.call(Syscall.CLOSE, descriptor)

    # Memory

    def reserve(self, size: int, offset: int = 0) -> Buffer:
        """Untouched memory that starts this far into a page."""
        buffer = Buffer(self._free + offset, size)
        self._free += -(-(offset + size) // PAGE) * PAGE
        return buffer

    def place(self, contents: bytes, offset: int = 0) -> Buffer:
        buffer = self.reserve(len(contents), offset)
        self.store(buffer.address, contents)
        return buffer

    def map(
        self, size: int, flags: int = mmap.MAP_PRIVATE, descriptor: int = -1, offset: int = 0
    ) -> Buffer:
        """Without a descriptor, the mapping is anonymous."""
        flags |= mmap.MAP_ANONYMOUS if descriptor < 0 else 0
        frame = request(Operation.MAP, size, flags, offset, data=struct.pack("<i", descriptor))
        return Buffer(int.from_bytes(self._ask(frame).checked().data, "little"), size)

    def store(self, address: int, contents: bytes) -> None:
        self._unsent.append(request(Operation.STORE, address, data=contents))

    def fill(self, buffer: Buffer, byte: int) -> None:
        self._unsent.append(request(Operation.FILL, buffer.address, buffer.size, byte))

    def load(self, *buffers: Buffer) -> bytes:
        """Their contents, read in this order and joined."""
        loads = [request(Operation.LOAD, buffer.address, buffer.size) for buffer in buffers]
        return b"".join(reply.checked().data for reply in self._exchange(loads))

    # Identity

    def become(
        self, user: int, groups: Sequence[int] = (), capabilities: Collection[int] = ()
    ) -> None:
        """Change for good to a user, whose own group has the same number."""
        mask = sum(1 << capability for capability in capabilities)
        self.call(Syscall.PRCTL, _PR_SET_KEEPCAPS, 1)
        self.call(Syscall.SETGROUPS, len(groups), struct.pack(f"<{len(groups)}I", *groups))
        self.call(Syscall.SETRESGID, user, user, user)
        self.call(Syscall.SETRESUID, user, user, user)
        header = struct.pack("<Ii", _CAPABILITY_VERSION, 0)
        low, high = mask & 0xFFFF_FFFF, mask >> 32
        self.call(Syscall.CAPSET, header, struct.pack("<6I", low, low, 0, high, high, 0))

    def pin(self, processor: int) -> None:
        self.call(Syscall.SCHED_SETAFFINITY, 0, 8, struct.pack("<Q", 1 << processor))

    def forbid(self, number: Syscall) -> None:
        """From now on, seccomp fails this system call with EPERM."""
        load_number, jump_if_equal, answer = 0x20, 0x15, 0x06
        refuse, allow = 0x0005_0000 | errno.EPERM, 0x7FFF_0000
        steps = [
            (load_number, 0, 0, 0),
            (jump_if_equal, 0, 1, number),
            (answer, 0, 0, refuse),
            (answer, 0, 0, allow),
        ]
        code = self.place(b"".join(struct.pack("<HBBI", *step) for step in steps))
        self.call(Syscall.PRCTL, _PR_SET_NO_NEW_PRIVS, 1)
        program = struct.pack("<H6xQ", len(steps), code.address)
        self.call(Syscall.PRCTL, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program)

    def _word(self, argument: Argument) -> int:
        if isinstance(argument, str):
            argument = os.fsencode(argument) + b"\0"
        if isinstance(argument, bytes):
            argument = self.place(argument)
        return argument.address if isinstance(argument, Buffer) else argument

    def _ask(self, frame: bytes) -> Reply:
        return self._exchange([frame])[0]

    def _exchange(self, frames: Sequence[bytes]) -> list[Reply]:
        stores, self._unsent = self._unsent, []
        relayed = [request(Operation.RELAY, self._socket, data=each) for each in (*stores, *frames)]
        replies = self._agent.channel.exchange(relayed)
        if any(reply.result == -errno.ECHILD for reply in replies):
            raise LabError(f"the agent's child {self.pid} has died")
        for reply in replies[: len(stores)]:
            reply.checked()
        return replies[len(stores) :]


def _system_call(number: Syscall, words: Sequence[int]) -> bytes:
    padded = [*words, *[0] * (6 - len(words))]
    return request(Operation.SYSCALL, number, data=struct.pack("<6q", *padded))
