"""Namespaces: what all kinds share, and those of logical blocks.

A command set with blocks, such as ZNS, extends `BlockNamespace`; one without, such as Key Value,
extends `Namespace`.
"""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, Self

from nvmelab.command import Command, Completion
from nvmelab.device.controller import Controller
from nvmelab.errors import DeviceLacks, Inconclusive
from nvmelab.paths.base import FEATURES, Feature
from nvmelab.wire import nvm
from nvmelab.wire.blocks import Block, Layout
from nvmelab.wire.identify import Cns, Csi, IdentifyNamespace, NvmNamespace
from nvmelab.wire.nvm import Dataset, Extent, NvmOpcode, Source
from nvmelab.wire.pi import UNCHECKED, Prinfo, Protection, Tags
from nvmelab.wire.text import require_success

Contents = bytes | Sequence[Block]
"""Blocks with their metadata, or data alone, whose metadata is then zeros."""


class Namespace:
    """An active namespace of any command set. `seed` decides its data patterns."""

    CSI: ClassVar[Csi | None] = None
    """The command set that the class drives; None for any."""

    def __init__(self, controller: Controller, nsid: int, seed: str = "") -> None:
        self.controller, self.nsid, self.seed = controller, nsid, seed
        self.random = random.Random(f"{seed} {nsid}")

    def __repr__(self) -> str:
        return f"<namespace {self.nsid}>"

    @classmethod
    def all(cls, controller: Controller, seed: str = "") -> list[Self]:
        """The namespaces of this class's command set. Raises `Unsupported` if there are none."""
        active = (cls(controller, nsid, seed) for nsid in controller.active_nsids())
        if found := [ns for ns in active if cls.CSI is None or ns.csi == cls.CSI]:
            return found
        raise DeviceLacks(cls._absence())

    @classmethod
    def usable(cls, controller: Controller, seed: str = "") -> list[Self]:
        """Those of `all` that tests can write to. Raises `DeviceLacks` if there are none."""
        return list(cls.each_usable(controller, seed))

    @classmethod
    def first(cls, controller: Controller, seed: str = "") -> Self:
        """The first of `usable`."""
        return next(cls.each_usable(controller, seed))

    @classmethod
    def each_usable(cls, controller: Controller, seed: str = "") -> Iterator[Self]:
        """As `usable`, but a namespace is asked about only when its turn comes."""
        obstacles, found = [], False
        for nsid in controller.active_nsids():
            ns = cls(controller, nsid, seed)
            if cls.CSI is not None and ns.csi != cls.CSI:
                continue
            if obstacle := ns.obstacle():
                obstacles.append(f"namespace {nsid} {obstacle}")
            else:
                found = True
                yield ns
        if not found:
            raise Inconclusive("; ".join(obstacles)) if obstacles else DeviceLacks(cls._absence())

    @classmethod
    def _absence(cls) -> str:
        return f"the controller has no {'active' if cls.CSI is None else cls.CSI.name} namespace"

    def obstacle(self) -> str | None:
        """Why this class cannot write to the namespace; it completes "namespace 1 ..."."""
        return None

    @cached_property
    def csi(self) -> int:
        return self.controller.csi(self.nsid)

    def submit(self, command: Command) -> Completion:
        """Send an I/O command through this namespace's node, whatever NSID it names."""
        return self.controller.path.io(command, via=self.nsid)

    def submit_all(self, commands: Sequence[Command]) -> list[Completion]:
        """Send I/O commands together, so that they may run in any order."""
        return self.controller.path.io_batch(commands, via=self.nsid)

    def run(self, command: Command) -> Completion:
        return self.run_all([command])[0]

    def run_all(self, commands: Sequence[Command]) -> list[Completion]:
        completions = self.submit_all(commands)
        for command, completion in zip(commands, completions, strict=True):
            require_success(command, completion, admin=False)
        return completions

    def flush_command(self) -> Command:
        return nvm.flush(self.nsid)

    def flush(self) -> None:
        self.run(self.flush_command())


class BlockNamespace(Namespace):
    """A namespace of the NVM Command Set, in any format.

    A command that is given no `prinfo` checks nothing, and leaves valid protection information
    such as Linux would write. The `flags` of commands are those of `nvm.Control`.
    """

    CSI = Csi.NVM

    def __init__(self, controller: Controller, nsid: int, seed: str = "") -> None:
        super().__init__(controller, nsid, seed)
        self._placed: list[Extent] = []

    @cached_property
    def id(self) -> IdentifyNamespace:
        return self.identify()

    def identify(self) -> IdentifyNamespace:
        """As it is now, unlike `id`."""
        return IdentifyNamespace(self.controller.identify(Cns.NAMESPACE, self.nsid))

    @cached_property
    def nvm_id(self) -> NvmNamespace:
        return NvmNamespace(self.controller.identify_nvm(Cns.SET_NAMESPACE, self.nsid))

    @cached_property
    def layout(self) -> Layout:
        entry, protection = self.id.formats[self.id.format_index], None
        if self.id.protection:
            more = self.nvm_id.formats[self.id.format_index]
            first = bool(self.id.pi_first)
            protection = Protection(self.id.protection, more.guard, more.sts, first)
        return Layout(1 << entry.lbads, entry.ms, bool(entry.ms and self.id.extended), protection)

    @property
    def block_size(self) -> int:
        return self.layout.block_size

    @property
    def blocks(self) -> int:
        return self.id.nsze

    @cached_property
    def max_blocks(self) -> int:
        """The most blocks that one command can move."""
        stride, _ = self.layout.sizes(1)
        return min(self.controller.max_transfer // stride, nvm.MAX_BLOCKS, self.blocks)

    def obstacle(self) -> str | None:
        if self.id.write_protected:
            return "is write protected"
        if not self.max_blocks:
            return f"has blocks of {self.block_size} bytes, too large for one command on this path"
        return None

    # Seeded data and addresses

    def pattern(self, blocks: int) -> bytes:
        """Data that no other call, test or path produces, and that is the same in every run."""
        return self.random.randbytes(blocks * self.block_size)

    def block_pattern(self, blocks: int) -> list[Block]:
        """As `pattern`, with metadata. Any protection information in it is noise."""
        size = self.layout.metadata_size
        return [Block(self.pattern(1), self.random.randbytes(size)) for _ in range(blocks)]

    def place(self, blocks: int, alignment: int = 1) -> int:
        """The first address of a range of this size, apart from those placed before if it can."""
        self._check_size(blocks, self.blocks, "the namespace has")
        for _ in range(16):
            lba = self.random.randrange(0, self.blocks - blocks + 1, alignment)
            if not any(lba < at + size and at < lba + blocks for at, size in self._placed):
                break
        self._placed.append(Extent(lba, blocks))
        return lba

    def fill(self, blocks: int, alignment: int = 1) -> tuple[int, bytes]:
        """Write a pattern somewhere, and return its address and the data."""
        lba, data = self.place(blocks, alignment), self.pattern(blocks)
        self.write(lba, data)
        return lba, data

    @contextmanager
    def rewriting(self) -> Iterator[None]:
        """Afterwards, write zeros wherever `place` pointed, so that no block stays unreadable."""
        try:
            yield
        finally:
            step = self.max_blocks
            self.run_all(
                [
                    self.write_command(at, bytes(min(step, lba + blocks - at) * self.block_size))
                    for lba, blocks in self._placed
                    for at in range(lba, lba + blocks, step)
                ]
            )

    def split(self, data: bytes, blocks: int = 1) -> list[bytes]:
        """Cut data into pieces of this many blocks."""
        size = blocks * self.block_size
        return [data[at : at + size] for at in range(0, len(data), size)]

    # Read and Write

    def read_command(
        self, lba: int, blocks: int, prinfo: Prinfo | None = None, **flags: bool
    ) -> Command:
        self._check_size(blocks, self.max_blocks, "one command moves")
        prinfo = prinfo or self.plain_prinfo(lba)
        data, metadata = self.buffer_layout(prinfo).sizes(blocks)
        command = nvm.transfer(NvmOpcode.READ, self.nsid, lba, blocks, prinfo, **flags)
        return replace(command, receive=data, receive_metadata=metadata)

    def write_command(
        self, lba: int, contents: Contents, prinfo: Prinfo | None = None, **flags: bool
    ) -> Command:
        prinfo = prinfo or self.plain_prinfo(lba)
        return self._sending(NvmOpcode.WRITE, lba, contents, prinfo, flags)

    def read(self, lba: int, blocks: int, **flags: bool) -> bytes:
        return self.data_of(self.run(self.read_command(lba, blocks, None, **flags)))

    def read_blocks(self, lba: int, blocks: int, prinfo: Prinfo = UNCHECKED) -> list[Block]:
        answer = self.run(self.read_command(lba, blocks, prinfo))
        return self.buffer_layout(prinfo).unpack(answer.data, answer.metadata)

    def data_of(self, answer: Completion) -> bytes:
        """The data that a Read without `prinfo` returned, less any metadata among it."""
        layout = self.buffer_layout()
        if not layout.extended:
            return answer.data
        return b"".join(block.data for block in layout.unpack(answer.data, answer.metadata))

    def write(
        self, lba: int, contents: Contents, prinfo: Prinfo | None = None, **flags: bool
    ) -> None:
        self.run(self.write_command(lba, contents, prinfo, **flags))

    # The optional commands

    def compare_command(
        self, lba: int, contents: Contents, prinfo: Prinfo = UNCHECKED, **flags: bool
    ) -> Command:
        return self._sending(NvmOpcode.COMPARE, lba, contents, prinfo, flags)

    def verify_command(
        self, lba: int, blocks: int, prinfo: Prinfo = UNCHECKED, **flags: bool
    ) -> Command:
        return nvm.transfer(NvmOpcode.VERIFY, self.nsid, lba, blocks, prinfo, **flags)

    def zeroes_command(
        self, lba: int, blocks: int, prinfo: Prinfo | None = None, **flags: bool
    ) -> Command:
        prinfo = prinfo or self.plain_prinfo(lba)
        return nvm.transfer(NvmOpcode.WRITE_ZEROES, self.nsid, lba, blocks, prinfo, **flags)

    def uncorrectable_command(self, lba: int, blocks: int) -> Command:
        return nvm.transfer(NvmOpcode.WRITE_UNCORRECTABLE, self.nsid, lba, blocks)

    def deallocate_command(self, *extents: tuple[int, int]) -> Command:
        """Each extent is an address and a number of blocks."""
        return nvm.dataset_management(self.nsid, extents, Dataset.DEALLOCATE)

    def copy_format(self, *, across: bool = False) -> int:
        """The descriptor format that suits the layout; `across` is for one that names an NSID."""
        wide = self.layout.protection is not None and self.layout.pi.size == 16
        descriptor_format = 2 * across + wide
        if not self.controller.id.copy_formats >> descriptor_format & 1:
            raise DeviceLacks(f"the controller does not support Copy format {descriptor_format}")
        return descriptor_format

    def source(self, lba: int, blocks: int, *, across: bool = False) -> Source:
        """A range for Copy, read without a check."""
        return Source(lba, blocks, self.nsid if across else 0, self.plain_prinfo(lba))

    def copy_command(
        self,
        lba: int,
        sources: Sequence[Source],
        prinfo: Prinfo | None = None,
        descriptor_format: int | None = None,
        **flags: bool,
    ) -> Command:
        """By default in the format that suits the layout, with NSIDs if a source has one."""
        if descriptor_format is None:
            descriptor_format = self.copy_format(across=any(each.nsid for each in sources))
        prinfo = prinfo or self.plain_prinfo(lba)
        return nvm.copy(self.nsid, lba, sources, descriptor_format, prinfo, **flags)

    # Metadata

    def plain_prinfo(self, lba: int) -> Prinfo:
        """Leaves protection information to the controller."""
        if not self._carries_metadata or not (pi := self.layout.protection):
            return UNCHECKED
        return pi.prinfo(Tags(reference=pi.reference(lba)), action=True)

    def buffer_layout(self, prinfo: Prinfo | None = None) -> Layout:
        """How blocks lie in the buffers of a Read or a Write."""
        if not self._carries_metadata:
            return Layout(self.block_size)
        return self.layout.in_transfer(prinfo or self.plain_prinfo(0))

    @property
    def _carries_metadata(self) -> bool:
        """On the block path, Linux sees to it."""
        return Feature.PASSTHROUGH in FEATURES[self.controller.path.name]

    def _sending(
        self, opcode: int, lba: int, contents: Contents, prinfo: Prinfo, flags: dict[str, bool]
    ) -> Command:
        if isinstance(contents, bytes):
            if len(contents) % self.block_size:
                raise ValueError(f"{len(contents)} bytes are not whole blocks of {self.block_size}")
            zeros = bytes(self.layout.metadata_size)
            contents = [Block(data, zeros) for data in self.split(contents)]
        self._check_size(len(contents), self.max_blocks, "one command moves")
        data, metadata = self.buffer_layout(prinfo).pack(contents)
        command = nvm.transfer(opcode, self.nsid, lba, len(contents), prinfo, **flags)
        return replace(command, data=data, metadata=metadata)

    @staticmethod
    def _check_size(blocks: int, limit: int, subject: str) -> None:
        if blocks > limit:
            raise DeviceLacks(f"the test needs {blocks} blocks, and {subject} only {limit}")
