"""Builders of NVM commands (NVM 1.2, section 3.3). They take true counts."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, IntFlag
from typing import Literal, NamedTuple

from nvmelab.command import Command
from nvmelab.wire.layout import Bits, Word
from nvmelab.wire.pi import UNCHECKED, Prinfo

MAX_BLOCKS = 1 << 16
"""The most logical blocks that a Read or Write can name."""
MAX_RANGES = 256
"""The most ranges that a Dataset Management or a Copy can name."""


class NvmOpcode(IntEnum):
    FLUSH = 0x00
    WRITE = 0x01
    READ = 0x02
    WRITE_UNCORRECTABLE = 0x04
    COMPARE = 0x05
    WRITE_ZEROES = 0x08
    DATASET_MANAGEMENT = 0x09
    VERIFY = 0x0C
    COPY = 0x19


class Control(Word):
    """Dword 12 of the commands that name one range. The last two flags are Write Zeroes'."""

    TITLE = "Dword 12"
    limited_retry = Bits(31, name="LR")
    fua = Bits(30)
    prinfo = Bits(29, 26)
    storage_check = Bits(24, name="STC")
    nlb = Bits(15, 0)
    deallocate = Bits(25, name="DEAC")
    whole_namespace = Bits(23, name="NSZ")


def transfer(
    opcode: int, nsid: int, lba: int, blocks: int, prinfo: Prinfo = UNCHECKED, **flags: bool
) -> Command:
    """A command that names a range of logical blocks, as Read does, without its buffers.

    The flags are those of `Control`.
    """
    control = Control.of(
        nlb=blocks - 1, prinfo=prinfo.field, storage_check=prinfo.storage_check, **flags
    )
    return replace(_addressed(opcode, nsid, lba, prinfo), cdw12=int(control))


def _addressed(opcode: int, nsid: int, lba: int, prinfo: Prinfo) -> Command:
    return Command(
        opcode,
        nsid,
        cdw2=prinfo.space >> 64,
        cdw3=prinfo.space >> 32 & 0xFFFF_FFFF,
        cdw10=lba & 0xFFFF_FFFF,
        cdw11=lba >> 32,
        cdw14=prinfo.space & 0xFFFF_FFFF,
        cdw15=prinfo.mask << 16 | prinfo.application,
    )


def flush(nsid: int) -> Command:
    return Command(NvmOpcode.FLUSH, nsid)


class Dataset(IntFlag):
    """The attributes of Dataset Management (Figure 45)."""

    INTEGRAL_READ = 1 << 0
    INTEGRAL_WRITE = 1 << 1
    DEALLOCATE = 1 << 2


DATASET_RANGE = struct.Struct("<IIQ")
"""Context attributes, length and starting LBA (Figure 46)."""


class Extent(NamedTuple):
    lba: int
    blocks: int

    @property
    def lbas(self) -> range:
        return range(self.lba, self.lba + self.blocks)


def dataset_management(
    nsid: int, extents: Sequence[tuple[int, int]], attributes: int, context: int = 0
) -> Command:
    ranges = b"".join(DATASET_RANGE.pack(context, blocks, lba) for lba, blocks in extents)
    return Command(
        NvmOpcode.DATASET_MANAGEMENT,
        nsid,
        cdw10=len(extents) - 1,
        cdw11=int(attributes),
        data=ranges,
    )


@dataclass(frozen=True)
class Source:
    """A Source Range entry. Only formats 2 and 3 carry `nsid` and `fast_only`."""

    lba: int
    blocks: int
    nsid: int = 0
    expected: Prinfo = UNCHECKED
    """Its tags and mask. The checks and the action are the same for all of a command's ranges."""
    fast_only: bool = False
    tag_order: Literal["little", "big"] = "little"
    """Of the ten bytes of tags in formats 1 and 3. The figure names no order, which means little
    endian; nvme-cli and QEMU take them as big endian."""

    def encode(self, descriptor_format: int) -> bytes:
        """Figures 39 and 40."""
        head = struct.pack("<I4xQI2xH", self.nsid, self.lba, self.blocks - 1, self.fast_only << 15)
        tail = struct.pack("<HH", self.expected.application, self.expected.mask)
        if descriptor_format % 2:
            return head + bytes(2) + self.expected.space.to_bytes(10, self.tag_order) + tail
        return head + (self.expected.space & 0xFFFF_FFFF).to_bytes(4, "little") + tail


class _CopyControl(Word):
    """Figure 34."""

    TITLE = "Dword 12 of Copy"
    limited_retry = Bits(31, name="LR")
    fua = Bits(30)
    write_prinfo = Bits(29, 26, name="PRINFOW")
    read_storage_check = Bits(25, name="STCR")
    write_storage_check = Bits(24, name="STCW")
    read_prinfo = Bits(15, 12, name="PRINFOR")
    descriptor_format = Bits(11, 8, name="DESFMT")
    ranges = Bits(7, 0, name="NR")


def copy(
    nsid: int,
    lba: int,
    sources: Sequence[Source],
    descriptor_format: int,
    prinfo: Prinfo = UNCHECKED,
    **flags: bool,
) -> Command:
    """`prinfo` is for the write; the first source's is for the reads."""
    control = _CopyControl.of(
        write_prinfo=prinfo.field,
        write_storage_check=prinfo.storage_check,
        read_prinfo=sources[0].expected.field,
        read_storage_check=sources[0].expected.storage_check,
        descriptor_format=descriptor_format,
        ranges=len(sources) - 1,
        **flags,
    )
    entries = b"".join(source.encode(descriptor_format) for source in sources)
    return replace(_addressed(NvmOpcode.COPY, nsid, lba, prinfo), cdw12=int(control), data=entries)
