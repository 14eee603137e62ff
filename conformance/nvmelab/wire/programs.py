"""What only nvmelab's compute namespaces define (docs/reference/compute.md), and eBPF for them."""

import struct
from enum import IntEnum

OBJECT, BARE = 0xC0, 0xC1
"""Program types: an ELF object, and instructions alone."""


class Builtin(IntEnum):
    """Indexes of the device-defined programs."""

    CRC32C = 0
    SEARCH = 1
    FILTER = 2
    DECOMPRESS = 3


class Fault(IntEnum):
    """Statuses of a program that failed."""

    BUDGET = 0x7C0
    ACCESS = 0x7C1
    DIVISION = 0x7C2
    CONTROL_FLOW = 0x7C3
    MALFORMED_INPUT = 0x7C4
    OUTPUT_TOO_SMALL = 0x7C5


class Job(IntEnum):
    """Offsets in struct nvmelab_job. Each range is an address and then a length."""

    CPARAM1 = 0
    CPARAM2 = 8
    DATA = 16
    DATA_LENGTH = 24
    RANGE_COUNT = 32
    RANGES = 40


class Op(IntEnum):
    """eBPF opcodes (RFC 9669). Operands have 64 bits, unless the name says otherwise."""

    ADD = 0x0F
    ADD_IMMEDIATE = 0x07
    DIVIDE = 0x3F
    MODULO = 0x9F
    MOVE = 0xBF
    MOVE_IMMEDIATE = 0xB7
    LOAD = 0x79
    LOAD_BYTE = 0x71
    STORE = 0x7B
    STORE_BYTE = 0x73
    JUMP = 0x05
    JUMP_IF_IMMEDIATE = 0x15
    JUMP_UNLESS_IMMEDIATE = 0x55
    CALL = 0x85
    EXIT = 0x95


def instruction(op: int, dst: int = 0, src: int = 0, offset: int = 0, immediate: int = 0) -> bytes:
    return struct.pack("<BBhi", op, src << 4 | dst, offset, immediate)


def from_job(register: int, offset: int) -> bytes:
    return instruction(Op.LOAD, register, 1, offset)


EXIT = instruction(Op.EXIT)


def returning(value: int) -> bytes:
    return instruction(Op.MOVE_IMMEDIATE, 0, immediate=value) + EXIT
