"""A namespace with protection information: blocks whose PI is right, or wrong in one field."""

from dataclasses import dataclass, replace

from nvmelab.device.namespace import BlockNamespace
from nvmelab.explain import require_equal
from nvmelab.wire import Status
from nvmelab.wire.blocks import Block
from nvmelab.wire.pi import UNCHECKED, Check, Pi, Prinfo, Protection, Tags

CHECK_ERRORS = {
    Check.GUARD: Status.GUARD_CHECK_ERROR,
    Check.APPLICATION: Status.APPLICATION_TAG_CHECK_ERROR,
    Check.REFERENCE: Status.REFERENCE_TAG_CHECK_ERROR,
    Check.STORAGE: Status.STORAGE_TAG_CHECK_ERROR,
}
_FAR_FROM_ESCAPE = 0xFE7F
"""Keeps two bits of an application tag clear, so that no one flipped bit makes it FFFFh."""


@dataclass(frozen=True)
class Sample:
    """Blocks for an address. `tags` are those that the first of them should have."""

    lba: int
    tags: Tags
    blocks: list[Block]

    def __len__(self) -> int:
        return len(self.blocks)


class ProtectedNamespace(BlockNamespace):
    @property
    def pi(self) -> Protection:
        return self.layout.pi

    @property
    def storage_mask(self) -> int:
        """The bits of the storage tag that are compared."""
        return self.nvm_id.lbstm & self.pi.all_ones.storage if self.pi.storage_bits else 0

    @property
    def checks(self) -> Check:
        """Those that can fail."""
        return self.pi.checks if self.storage_mask else self.pi.checks & ~Check.STORAGE

    def tags(self, lba: int) -> Tags:
        """Seeded tags that are valid at this address."""
        number = lba if self.pi.type == 1 else self.random.getrandbits(64)
        application = self.random.getrandbits(16) & _FAR_FROM_ESCAPE
        storage = self.random.getrandbits(self.pi.storage_bits)
        return Tags(application, storage, self.pi.reference(number))

    def checking(self, tags: Tags, checks: Check | None = None, *, action: bool = False) -> Prinfo:
        """Asks for these checks, by default all that can fail."""
        return self.pi.prinfo(tags, self.checks if checks is None else checks, action=action)

    def generating(self, tags: Tags) -> Prinfo:
        """Has the controller make the protection information."""
        return self.pi.prinfo(tags, action=True)

    def sample(self, blocks: int = 3, *, lba: int | None = None, **tags: int) -> Sample:
        """Seeded blocks with valid PI, not yet written. Keywords replace seeded tags."""
        lba = self.place(blocks) if lba is None else lba
        first = replace(self.tags(lba), **tags)
        return Sample(lba, first, self.layout.protect(self.block_pattern(blocks), first))

    def store(self, sample: Sample) -> Sample:
        """Write blocks as they are, without a check."""
        self.write(sample.lba, sample.blocks, UNCHECKED)
        return sample

    def spoil(self, sample: Sample, check: Check, index: int = 1, bit: int | None = None) -> Sample:
        """Flip one bit of each of these fields in one block; by default any bit that counts."""
        pi = self.layout.pi_of(sample.blocks[index])
        ones = self.pi.all_ones

        def flip(field: Check, value: int, counted: int) -> int:
            if field not in check:
                return value
            bits = [at for at in range(counted.bit_length()) if counted >> at & 1]
            return value ^ 1 << (self.random.choice(bits) if bit is None else bit)

        tags = Tags(
            flip(Check.APPLICATION, pi.tags.application, ones.application),
            flip(Check.STORAGE, pi.tags.storage, self.storage_mask),
            flip(Check.REFERENCE, pi.tags.reference, ones.reference),
        )
        guard = flip(Check.GUARD, pi.guard, (1 << self.pi.guard_bits) - 1)
        blocks = list(sample.blocks)
        blocks[index] = self.layout.with_pi(blocks[index], Pi(guard, tags))
        return replace(sample, blocks=blocks)


def assert_generated(ns: ProtectedNamespace, found: list[Block], expected: list[Block]) -> None:
    """The text does not say whether a type 3 reference tag advances, so only the first counts."""
    __tracebackhide__ = True
    for index, (block, wanted) in enumerate(zip(found, expected, strict=True)):
        have, want = ns.layout.pi_of(block), ns.layout.pi_of(wanted)
        if ns.pi.type == 3 and index:
            have = replace(have, tags=replace(have.tags, reference=want.tags.reference))
        require_equal(f"block {index}", ns.layout.without_pi(block), ns.layout.without_pi(wanted))
        require_equal(f"the Guard of block {index}", have.guard, want.guard)
        require_equal(f"block {index}", have.tags, want.tags)
