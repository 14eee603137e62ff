"""I/O on the block node, from which Linux makes the commands.

Read, Write and Flush are O_DIRECT I/O, Write Zeroes is fallocate, and deallocation is BLKDISCARD.
Linux supplies any metadata and protection information. Zone management is in `block_zones`.
"""

import dataclasses
import errno
import os
import struct
from collections.abc import Sequence
from typing import NamedTuple

from nvmelab import limits
from nvmelab.agent import uapi
from nvmelab.agent.batch import Batch, Buffer
from nvmelab.agent.protocol import or_raise
from nvmelab.command import Command, Completion
from nvmelab.errors import Unsupported
from nvmelab.paths import block_zones
from nvmelab.paths.ioctl import IoctlPath
from nvmelab.paths.kernel_base import KernelPath, Transfer, ioctl_numbers
from nvmelab.wire import nvm
from nvmelab.wire.nvm import Control, Dataset, NvmOpcode
from nvmelab.wire.zns import ZnsOpcode

_READS = (NvmOpcode.READ, NvmOpcode.COMPARE, NvmOpcode.VERIFY, ZnsOpcode.ZONE_RECEIVE)


class Geometry(NamedTuple):
    block_size: int
    capacity: int

    def span(self, lba: int, blocks: int) -> tuple[int, int]:
        """An offset and a size in bytes."""
        if (lba + blocks) * self.block_size > self.capacity:
            raise Unsupported("Linux sends no block I/O beyond the capacity of the node")
        return lba * self.block_size, blocks * self.block_size


class BlockIo(NamedTuple):
    opcode: int
    offset: int = 0
    size: int = 0
    flags: int = 0

    @property
    def moved(self) -> int:
        """The result of a full success."""
        return 0 if self.opcode == uapi.IORING_OP_FALLOCATE else self.size

    def sqe(self, node: int, tag: int, address: int) -> bytes:
        if self.opcode == uapi.IORING_OP_FALLOCATE:
            return uapi.fallocate_sqe(node, tag, self.flags, self.offset, self.size)
        buffer = Buffer(address, self.size)
        return uapi.sqe(self.opcode, node, tag, buffer, self.offset, self.flags)


class BlockPath(KernelPath):
    name = "block"

    def admin(self, command: Command) -> Completion:
        return IoctlPath(self.agent).admin(command)

    def io_batch(self, commands: Sequence[Command], via: int) -> list[Completion]:
        """Linux gives each command its queue's `io_timeout`, but may make many of one call."""
        with limits.in_flight(commands, admin=False):
            return self._run(commands, via)

    def _run(self, commands: Sequence[Command], via: int) -> list[Completion]:
        if not (path := self.nodes.namespace(via).block):
            raise Unsupported(f"Linux has no block node for namespace {via:#x}")
        if any(command.nsid != via for command in commands):
            raise Unsupported("block I/O cannot name a namespace other than its node's")
        # When a node that was open for writing is closed, udev has its partitions read again.
        reading = all(command.opcode in _READS for command in commands)
        with self.agent.opened(path, os.O_DIRECT | (os.O_RDONLY if reading else os.O_RDWR)) as node:
            if commands and all(command.opcode in block_zones.OPCODES for command in commands):
                zones = block_zones.BlockZones(self.agent, node)
                return [zones.run(command) for command in commands]
            geometry = self._geometry(node)
            batch = Batch(self.agent)
            transfers = [Transfer(batch, command) for command in commands]
            sqes: list[bytes] = []
            ios, discards = [], []
            for tag, (command, transfer) in enumerate(zip(commands, transfers, strict=True)):
                if command.opcode == NvmOpcode.DATASET_MANAGEMENT:
                    for span in _discarded(command, geometry):
                        argument = batch.buffer_of(struct.pack("<QQ", *span))
                        discards.append(batch.ioctl(node, uapi.BLKDISCARD, argument))
                else:
                    ios.append(_translate(command, geometry))
                    sqes.append(ios[-1].sqe(node, tag, transfer.data.address))
            cqes, replies = self.run_on_ring(batch, 0, sqes, transfers)
        for step in discards:
            replies[step].checked()
        for io, cqe in zip(ios, cqes, strict=True):
            if or_raise(cqe.res) != io.moved:
                raise OSError(errno.EIO, f"Linux moved {cqe.res} of {io.size} bytes")
        arrivals = {cqe.tag: cqe.arrival for cqe in cqes}
        return [
            transfer.completion(replies, status_field=0, result=0, arrival=arrivals.get(tag, 0))
            for tag, transfer in enumerate(transfers)
        ]

    def _geometry(self, node: int) -> Geometry:
        """Asked afresh each time, since a format changes it."""
        return Geometry(*ioctl_numbers(self.agent, node, (uapi.BLKSSZGET, uapi.BLKGETSIZE64)))


def _discarded(command: Command, geometry: Geometry) -> list[tuple[int, int]]:
    extents = [(lba, blocks) for _, blocks, lba in nvm.DATASET_RANGE.iter_unpack(command.data)]
    plain = nvm.dataset_management(command.nsid, extents, Dataset.DEALLOCATE)
    if command != plain or not all(blocks for _, blocks in extents):
        raise Unsupported("block I/O can only deallocate, and only ranges that are not empty")
    return [geometry.span(*extent) for extent in extents]


_OPTIONS: dict[int, int] = {
    NvmOpcode.READ: 0,
    NvmOpcode.WRITE: Control.of(fua=1),
    NvmOpcode.WRITE_ZEROES: Control.of(deallocate=1),
}
"""The bits of dword 12 that block I/O can choose."""


def _translate(command: Command, geometry: Geometry) -> BlockIo:
    if command == nvm.flush(command.nsid):
        return BlockIo(uapi.IORING_OP_FSYNC)
    if command.opcode not in _OPTIONS:
        raise Unsupported("block I/O carries only Read, Write, Flush, zeroing and deallocation")
    control, lba = Control(command.cdw12), command.cdw11 << 32 | command.cdw10
    plain = nvm.transfer(command.opcode, command.nsid, lba, control.nlb + 1)
    bare = dataclasses.replace(command, cdw12=control & ~_OPTIONS[command.opcode])
    if bare != dataclasses.replace(plain, data=command.data, receive=command.receive):
        raise Unsupported("block I/O cannot set metadata, or options other than FUA and DEAC")

    offset, size = geometry.span(lba, control.nlb + 1)
    if command.opcode == NvmOpcode.WRITE_ZEROES:
        mode = uapi.FALLOC_FL_PUNCH_HOLE if control.deallocate else uapi.FALLOC_FL_ZERO_RANGE
        return BlockIo(uapi.IORING_OP_FALLOCATE, offset, size, mode | uapi.FALLOC_FL_KEEP_SIZE)
    reading = command.opcode == NvmOpcode.READ
    if size > (command.receive if reading else len(command.data)):
        raise Unsupported("block I/O cannot have a buffer shorter than its transfer")
    if reading:
        return BlockIo(uapi.IORING_OP_READ, offset, size)
    return BlockIo(uapi.IORING_OP_WRITE, offset, size, uapi.RWF_DSYNC if control.fua else 0)
