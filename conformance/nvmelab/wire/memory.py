"""The Subsystem Local Memory command set, as its implementations agree on it."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from nvmelab.command import Command
from nvmelab.wire.layout import Bits, Structure, Unsigned, Word, numbers
from nvmelab.wire.nvm import NvmOpcode, Source

FROM_BLOCKS, FROM_WIDE_BLOCKS, FROM_MEMORY = 2, 3, 4
"""Copy descriptor formats."""


class MemoryOpcode(IntEnum):
    COPY = 0x01
    READ = 0x02
    FILL = 0x04
    WRITE = 0x05


class MemoryCommand(Command):
    """Its opcode is a `MemoryOpcode`, which other command sets give another meaning."""


class MemoryFormat(Word):
    TITLE = "the memory format"
    valid = Bits(127, name="Valid")


class IdentifyMemory(Structure):
    """CNS 05h. Sizes are in bytes."""

    TITLE = "the memory namespace's Identify Namespace"
    nsze = Unsigned(7, 0)
    nf = Unsigned(8)
    mcmcl = Unsigned(20, 13)
    mcmssrl = Unsigned(24, 21)
    mcmsrc = Unsigned(25)

    @property
    def formats(self) -> list[MemoryFormat]:
        """Those that the namespace declares."""
        return [MemoryFormat(word) for word in numbers(self.raw[512:1024], 16)[: self.nf + 1]]


class Span(NamedTuple):
    """Bytes of a memory namespace: a source of a copy, or a range of a program."""

    nsid: int
    start: int
    length: int

    def part(self, offset: int, length: int) -> "Span":
        return Span(self.nsid, self.start + offset, length)

    def encode(self, descriptor_format: int) -> bytes:
        """As a source, which only format 4 describes."""
        return struct.pack("<I4xQI12x", *self)


def _addressed(opcode: int, span: Span) -> Command:
    high, low = divmod(span.start, 1 << 32)
    return MemoryCommand(opcode, span.nsid, cdw10=low, cdw11=high, cdw12=span.length)


def read(span: Span) -> Command:
    return replace(_addressed(MemoryOpcode.READ, span), receive=span.length)


def write(span: Span, data: bytes) -> Command:
    return replace(_addressed(MemoryOpcode.WRITE, span), data=data)


def fill(span: Span) -> Command:
    return _addressed(MemoryOpcode.FILL, span)


def copy(to: Span, sources: Sequence[Span | Source], descriptor_format: int) -> Command:
    high, low = divmod(to.length, 1 << 32)
    return replace(
        _addressed(MemoryOpcode.COPY, to),
        cdw2=low,
        cdw3=high,
        cdw12=descriptor_format << 8 | len(sources) - 1,
        data=b"".join(source.encode(descriptor_format) for source in sources),
    )


def copy_to_blocks(nsid: int, lba: int, sources: Sequence[Span]) -> Command:
    """The NVM Command Set's Copy (NVM 1.2, 3.3.2)."""
    high, low = divmod(lba, 1 << 32)
    control = FROM_MEMORY << 8 | len(sources) - 1
    entries = b"".join(source.encode(FROM_MEMORY) for source in sources)
    return Command(NvmOpcode.COPY, nsid, cdw10=low, cdw11=high, cdw12=control, data=entries)
