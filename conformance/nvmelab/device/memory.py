"""Namespaces of the Subsystem Local Memory command set."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property

from nvmelab.command import Command
from nvmelab.device.controller import Controller
from nvmelab.device.namespace import BlockNamespace, Namespace
from nvmelab.errors import DeviceLacks
from nvmelab.wire import memory
from nvmelab.wire.identify import Cns, Csi
from nvmelab.wire.memory import FROM_BLOCKS, FROM_MEMORY, IdentifyMemory, Span

_PAGE = 4096


class MemoryNamespace(Namespace):
    CSI = Csi.MEMORY

    def __init__(self, controller: Controller, nsid: int, seed: str = "") -> None:
        super().__init__(controller, nsid, seed)
        self._free = 0

    @cached_property
    def id(self) -> IdentifyMemory:
        return IdentifyMemory(self.controller.identify(Cns.SET_NAMESPACE, self.nsid, csi=self.CSI))

    @property
    def size(self) -> int:
        return self.id.nsze

    def span(self, start: int, length: int) -> Span:
        return Span(self.nsid, start, length)

    def place(self, length: int) -> Span:
        """A span that starts on a page, apart from those placed before."""
        start = self._free
        if start + length > self.size:
            raise DeviceLacks(f"the test needs more than the namespace's {self.size} bytes")
        self._free += -(-length // _PAGE) * _PAGE
        return self.span(start, length)

    def hold(self, data: bytes) -> Span:
        """Write this somewhere."""
        span = self.place(len(data))
        self.write(span, data)
        return span

    def fill(self, length: int) -> tuple[Span, bytes]:
        """Write a seeded pattern somewhere, and return its place and the data."""
        data = self.random.randbytes(length)
        return self.hold(data), data

    def read(self, span: Span) -> bytes:
        """By as many commands as it takes."""
        commands = [memory.read(piece) for piece in self._pieces(span)]
        return b"".join(answer.data for answer in self.run_all(commands))

    def write(self, span: Span, data: bytes) -> None:
        """By as many commands as it takes."""
        pieces = ((piece, piece.start - span.start) for piece in self._pieces(span))
        self.run_all([memory.write(piece, data[at : at + piece.length]) for piece, at in pieces])

    def copy_command(self, to: Span, *sources: Span) -> Command:
        return memory.copy(to, sources, FROM_MEMORY)

    def fetch_command(
        self,
        to: Span,
        source: BlockNamespace,
        extents: Sequence[tuple[int, int]],
        descriptor_format: int = FROM_BLOCKS,
    ) -> Command:
        """A Memory Copy of blocks. Each extent is an address and a number of them."""
        sources = [source.source(lba, blocks, across=True) for lba, blocks in extents]
        return memory.copy(to, sources, descriptor_format)

    def _pieces(self, span: Span) -> list[Span]:
        step = self.controller.max_transfer
        return [span.part(at, min(step, span.length - at)) for at in range(0, span.length, step)]


def copying(controller: Controller, *formats: int) -> AbstractContextManager[None]:
    """Have these descriptor formats enabled for a while. Raises `DeviceLacks` if one is lacking."""
    for each in formats:
        if not controller.id.copy_formats >> each & 1:
            raise DeviceLacks(f"the controller does not support Copy format {each}")
    wanted = sum(1 << each for each in formats)
    return controller.behaving(cdfe=controller.host_behavior().cdfe | wanted)


@contextmanager
def not_copying(controller: Controller, descriptor_format: int) -> Iterator[None]:
    """Have a descriptor format disabled for a while. Raises `DeviceLacks` if it cannot be."""
    with controller.behaving(cdfe=controller.host_behavior().cdfe & ~(1 << descriptor_format)):
        if controller.host_behavior().cdfe >> descriptor_format & 1:
            raise DeviceLacks(f"the controller keeps Copy format {descriptor_format} enabled")
        yield
