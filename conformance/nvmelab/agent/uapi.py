"""What the paths use of Linux's x86-64 nvme_ioctl.h, io_uring.h, fs.h and blkzoned.h."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from nvmelab.agent.batch import Buffer
from nvmelab.command import Command

NVME_IOCTL_ID = 0x4E40
NVME_IOCTL_RESET = 0x4E44
NVME_IOCTL_RESCAN = 0x4E46
NVME_IOCTL_ADMIN64_CMD = 0xC0504E47
NVME_IOCTL_IO64_CMD = 0xC0504E48
NVME_URING_CMD_IO = 0xC0484E80
NVME_URING_CMD_ADMIN = 0xC0484E82
BLKSSZGET = 0x1268
BLKDISCARD = 0x1277
BLKGETSIZE64 = 0x80081272
BLKROGET = 0x125E
BLKREPORTZONE = 0xC0101282
BLKRESETZONE = 0x40101283
BLKGETZONESZ = 0x80041284
BLKOPENZONE = 0x40101286
BLKCLOSEZONE = 0x40101287
BLKFINISHZONE = 0x40101288
BLK_ZONE_REPORT = struct.Struct("<QI4x")
"""The first sector and the number of zones."""
BLK_ZONE = struct.Struct("<Q8xQBB6xQ24x")
"""The start, write pointer, type, condition and capacity."""

IORING_SETUP_SQE128 = 1 << 10
IORING_SETUP_CQE32 = 1 << 11
IORING_OP_FSYNC = 3
IORING_OP_FALLOCATE = 17
IORING_OP_READ = 22
IORING_OP_WRITE = 23
IORING_OP_URING_CMD = 46
RWF_DSYNC = 2
FALLOC_FL_KEEP_SIZE = 0x01
FALLOC_FL_PUNCH_HOLE = 0x02
FALLOC_FL_ZERO_RANGE = 0x10

_NVME_COMMAND = struct.Struct("<B3x3I2Q2I6II4x")
_SQE_HEAD = struct.Struct("<B3xi2Q2IQ8x")
_WRITE_STREAM_OFFSET = 44
_CQE = struct.Struct("<Qi4x")
_BIG_CQE = struct.Struct("<Qi4xQ8x")
RESULT_OFFSET = _NVME_COMMAND.size
"""Of `result` in struct nvme_passthru_cmd64."""


def passthru_command(
    command: Command, data: Buffer, metadata: Buffer, timeout_ms: int = 0
) -> bytes:
    """struct nvme_passthru_cmd64, which is struct nvme_uring_cmd followed by the result.

    A `timeout_ms` of 0 leaves the limit to Linux.
    """
    head = (command.opcode, command.nsid, command.cdw2, command.cdw3)
    pointers = (metadata.address, data.address, metadata.size, data.size)
    tail = (command.cdw10, command.cdw11, command.cdw12, command.cdw13, command.cdw14)
    return _NVME_COMMAND.pack(*head, *pointers, *tail, command.cdw15, timeout_ms) + bytes(8)


def sqe(
    opcode: int, descriptor: int, tag: int, buffer: Buffer, offset: int = 0, flags: int = 0
) -> bytes:
    """A 64-byte submission entry."""
    head = _SQE_HEAD.pack(opcode, descriptor, offset, buffer.address, buffer.size, flags, tag)
    return head + bytes(16)


def stream_write_sqe(descriptor: int, tag: int, buffer: Buffer, offset: int, stream: int) -> bytes:
    entry = bytearray(sqe(IORING_OP_WRITE, descriptor, tag, buffer, offset))
    entry[_WRITE_STREAM_OFFSET] = stream
    return bytes(entry)


def fallocate_sqe(descriptor: int, tag: int, mode: int, offset: int, size: int) -> bytes:
    return _SQE_HEAD.pack(IORING_OP_FALLOCATE, descriptor, offset, size, mode, 0, tag) + bytes(16)


def command_sqe(descriptor: int, tag: int, operation: int, command: bytes) -> bytes:
    """A 128-byte submission entry that carries an 80-byte driver command."""
    return _SQE_HEAD.pack(IORING_OP_URING_CMD, descriptor, operation, 0, 0, 0, tag) + command


class Cqe(NamedTuple):
    tag: int
    res: int
    extra: int = 0
    """The first word of a big entry."""
    arrival: int = 0
    """How many entries came before it."""


def cqes(data: bytes, ring_flags: int) -> Iterator[Cqe]:
    layout = _BIG_CQE if ring_flags & IORING_SETUP_CQE32 else _CQE
    return (Cqe(*fields)._replace(arrival=n) for n, fields in enumerate(layout.iter_unpack(data)))
