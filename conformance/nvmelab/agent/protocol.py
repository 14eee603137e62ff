"""The agent's frames. kernel-tests/agent/protocol.h describes each operation."""

import enum
import os
import struct
from typing import NamedTuple

REQUEST = struct.Struct("<II3Q")
REPLY = struct.Struct("<iI")
GREETING = struct.Struct("<QQ64s")
INPUT_CHUNK = 32768


class Operation(enum.IntEnum):
    STORE = 0
    FILL = 1
    LOAD = 2
    OPEN = 3
    CLOSE = 4
    IOCTL = 5
    DRAIN = 6
    READ_FILES = 7
    RING_OPEN = 8
    RING_SUBMIT = 9
    MAP = 10
    SYSCALL = 11
    FORK = 12
    RELAY = 13
    RUN = 14
    INPUT = 15
    RESIZE = 16
    KILL = 17


class Event(enum.IntEnum):
    STDOUT = 0
    STDERR = 1
    WANTS_INPUT = 2
    ALIVE = 3
    EXIT = 4


def request(operation: Operation, *arguments: int, data: bytes = b"") -> bytes:
    return REQUEST.pack(operation, len(data), *(*arguments, 0, 0, 0)[:3]) + data


class Reply(NamedTuple):
    result: int
    data: bytes

    def checked(self) -> "Reply":
        """Itself, unless it reports an errno."""
        or_raise(self.result)
        return self


def or_raise(result: int) -> int:
    """A system call's result. A negative one is raised as an `OSError`."""
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result
