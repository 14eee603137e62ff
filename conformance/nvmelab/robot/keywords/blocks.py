"""The NVM Command Set."""

from nvmelab import needs
from nvmelab.device import BlockNamespace
from nvmelab.device.nvm import copy_limits
from nvmelab.explain import require_equal
from nvmelab.robot.keywords.base import OK, Expected, Keywords, keyword


class Blocks(Keywords):
    @property
    def _blocks(self) -> BlockNamespace:
        return self._namespace(BlockNamespace)

    @keyword
    def get_namespace_size(self) -> int:
        """Returns the number of blocks, which is also the first address past the end."""
        return self._blocks.blocks

    @keyword
    def get_block_size(self, *, with_metadata: bool = False) -> int:
        """Returns it in bytes."""
        layout = self._blocks.layout
        return layout.block_size + with_metadata * layout.metadata_size

    @keyword
    def pick_address(self, blocks: int = 1) -> int:
        """Returns the start of a range apart from those picked before, the same in every run."""
        return self._blocks.place(blocks)

    @keyword
    def write_blocks(
        self,
        lba: int,
        blocks: int = 1,
        *,
        data: bytes | None = None,
        fua: bool = False,
        expect: Expected = OK,
    ) -> bytes:
        """Writes ``data``, or else so many blocks that no other test writes. Returns the data."""
        ns = self._blocks
        data = ns.pattern(blocks) if data is None else data
        self._io(ns, ns.write_command(lba, data, fua=fua), expect)
        return data

    @keyword
    def read_blocks(self, lba: int, blocks: int = 1, *, expect: Expected = OK) -> bytes:
        """Returns the data, without metadata. After an error, there is none."""
        ns = self._blocks
        answer = self._io(ns, ns.read_command(lba, blocks), expect)
        return b"" if answer.status else ns.data_of(answer)

    @keyword
    def blocks_should_contain(self, lba: int, data: bytes, *more: bytes) -> None:
        """Reads from ``lba``, and fails unless it finds these pieces, one after another."""
        ns, wanted = self._blocks, b"".join([data, *more])
        if not wanted or len(wanted) % ns.block_size:
            raise ValueError(f"{len(wanted)} bytes are not whole blocks of {ns.block_size}")
        found = self.read_blocks(lba, len(wanted) // ns.block_size)
        require_equal(f"the data read from LBA {lba}", found, wanted, ns.block_size)

    @keyword
    def blocks_should_be_zero(self, lba: int, blocks: int = 1) -> None:
        """Fails unless every byte of them reads as 0."""
        self.blocks_should_contain(lba, bytes(blocks * self._blocks.block_size))

    @keyword
    def compare_blocks(self, lba: int, data: bytes, *, expect: Expected = OK) -> None:
        """Has the controller compare blocks with ``data``."""
        self._case.require(needs.COMPARE)
        self._io(self._blocks, self._blocks.compare_command(lba, data), expect)

    @keyword
    def write_zeroes(self, lba: int, blocks: int = 1, *, expect: Expected = OK) -> None:
        """Sends Write Zeroes."""
        self._case.require(needs.WRITE_ZEROES)
        self._io(self._blocks, self._blocks.zeroes_command(lba, blocks), expect)

    @keyword
    def write_uncorrectable(self, lba: int, blocks: int = 1) -> None:
        """Makes blocks unreadable. They are written with zeros when the test ends."""
        self._case.require(needs.WRITE_UNCORRECTABLE)
        ns = self._blocks
        self._io(ns, ns.uncorrectable_command(lba, blocks))
        self._case.stack.callback(ns.write, lba, bytes(blocks * ns.block_size))

    @keyword
    def deallocate_blocks(self, lba: int, blocks: int = 1, *, expect: Expected = OK) -> None:
        """Sends Dataset Management, which the controller may take as mere advice."""
        self._case.require(needs.DATASET_MANAGEMENT)
        self._io(self._blocks, self._blocks.deallocate_command((lba, blocks)), expect)

    @keyword
    def copy_blocks(self, source: int, to: int, blocks: int = 1, *, expect: Expected = OK) -> None:
        """Has the controller copy one range within the namespace."""
        self._case.require(needs.COPY)
        ns = self._blocks
        copy_limits(ns, longest=blocks, total=blocks)
        self._io(ns, ns.copy_command(to, [ns.source(source, blocks)]), expect)
