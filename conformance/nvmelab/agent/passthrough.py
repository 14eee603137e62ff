"""An NVMe command in a `Process`, ready for any of Linux's passthrough interfaces."""

import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nvmelab.agent import uapi
from nvmelab.agent.batch import Buffer
from nvmelab.agent.process import Process, Syscall
from nvmelab.agent.ring import FIXED_BUFFER, Op, Sqe, iovecs
from nvmelab.command import Command
from nvmelab.paths.base import UNTOUCHED
from nvmelab.wire.admin import AdminOpcode

_SUBMIT_IO = 0x40304E42
_OLD_ADMIN_CMD, _OLD_IO_CMD = 0xC0484E41, 0xC0484E43
_IO64_CMD_VEC = 0xC0504E49
_USER_IO = struct.Struct("<BxHH2xQQQ16x")
"""The opcode, control, block count, metadata, data and address in struct nvme_user_io."""


@dataclass(frozen=True)
class Request:
    """Each way of sending it returns an NVMe status field, or else a negative errno."""

    process: Process
    descriptor: int
    command: Command
    admin: bool
    pieces: Sequence[Buffer]
    """Where its data is."""
    pointer: Buffer
    """What Linux is given: the one piece, or the address and number of the iovecs."""
    metadata: Buffer
    vectored: bool = False
    flags: int = 0
    """The command's second byte, with FUSE and PSDT."""
    timeout_ms: int = 0

    def sqe(self, flags: int = 0, fixed_buffer: int | None = None) -> Sqe:
        operation = uapi.NVME_URING_CMD_ADMIN if self.admin else uapi.NVME_URING_CMD_IO
        return Sqe(
            Op.URING_CMD,
            self.descriptor,
            offset=operation + self.vectored,
            options=0 if fixed_buffer is None else FIXED_BUFFER,
            flags=flags,
            buffer_index=fixed_buffer or 0,
            command=self._encode(),
        )

    def ioctl(self) -> int:
        """By ADMIN64_CMD, IO64_CMD or IO64_CMD_VEC."""
        code = _IO64_CMD_VEC if self.vectored else uapi.NVME_IOCTL_IO64_CMD
        return self._ioctl(uapi.NVME_IOCTL_ADMIN64_CMD if self.admin else code, self._encode())

    def old_ioctl(self) -> int:
        """By ADMIN_CMD or IO_CMD, whose result has 32 bits."""
        return self._ioctl(_OLD_ADMIN_CMD if self.admin else _OLD_IO_CMD, self._encode())

    def submit_io(self) -> int:
        """By SUBMIT_IO, for which Linux supplies the NSID and the lengths."""
        command = self.command
        control, blocks = divmod(command.cdw12, 1 << 16)
        where = (self.metadata.address, self.pointer.address, command.cdw11 << 32 | command.cdw10)
        return self._ioctl(_SUBMIT_IO, _USER_IO.pack(command.opcode, control, blocks, *where))

    def over(self, pieces: Sequence[Buffer]) -> "Request":
        """Its vectored form, with these iovecs. Their memory is left as it is."""
        table = self.process.place(iovecs(pieces))
        return replace(self, vectored=True, pointer=Buffer(table.address, len(pieces)))

    def data(self) -> bytes:
        """What its pieces hold now."""
        return self.process.load(*self.pieces)

    def _encode(self) -> bytes:
        encoded = bytearray(
            uapi.passthru_command(self.command, self.pointer, self.metadata, self.timeout_ms)
        )
        encoded[1] = self.flags
        return bytes(encoded)

    def _ioctl(self, code: int, argument: bytes) -> int:
        return self.process.attempt(Syscall.IOCTL, self.descriptor, code, argument)


@dataclass(frozen=True)
class OpenNode:
    """A descriptor of a device node, and the process that uses it."""

    process: Process
    descriptor: int

    @staticmethod
    def open(process: Process, path: str, flags: int = os.O_RDWR) -> "OpenNode":
        return OpenNode(process, process.open(path, flags))

    def request(
        self, command: Command, *pieces: Buffer, vectored: bool = False, admin: bool = False
    ) -> Request:
        """Lay a command out. Its data goes in `pieces`, or else in a new buffer.

        Several pieces imply `vectored`, and an `AdminOpcode` implies `admin`. Whatever is to be
        received is written to first: Linux 6.12 pins metadata pages for the wrong direction.
        """
        process = self.process
        if not pieces and (size := len(command.data) or command.receive):
            pieces = (process.reserve(size),)
        scatter(process, pieces, command.data)
        metadata = command.metadata or bytes([UNTOUCHED]) * command.receive_metadata
        beside = process.place(metadata) if metadata else Buffer()
        admin = admin or isinstance(command.opcode, AdminOpcode)
        first = pieces[0] if pieces else Buffer()
        request = Request(process, self.descriptor, command, admin, pieces, first, beside)
        return request.over(pieces) if vectored or len(pieces) > 1 else request


def scatter(process: Process, pieces: Sequence[Buffer], data: bytes) -> None:
    """Spread data over buffers. With none, mark them as untouched."""
    at = 0
    for piece in pieces:
        if data:
            process.store(piece.address, data[at : at + piece.size])
        else:
            process.fill(piece, UNTOUCHED)
        at += piece.size
