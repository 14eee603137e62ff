"""End-to-end protection information."""

from typing import Literal

from nvmelab.device import BlockNamespace
from nvmelab.device.layouts import PROTECTED, laid_out
from nvmelab.device.protected import ProtectedNamespace, Sample, assert_generated
from nvmelab.errors import Unsupported
from nvmelab.paths.base import Feature
from nvmelab.robot.keywords.base import OK, Expected, keyword
from nvmelab.robot.keywords.blocks import Blocks
from nvmelab.wire.pi import UNCHECKED, Check

Field = Literal["guard", "application tag", "reference tag", "storage tag"]


class Protection(Blocks):
    @property
    def _protected(self) -> ProtectedNamespace:
        """If no namespace has protection information, one is formatted until the test ends."""
        self._case.require(Feature.PASSTHROUGH)
        if not any(isinstance(ns, ProtectedNamespace) for ns in self._case.namespaces):
            first = BlockNamespace.first(self._controller, self._case.seed)
            offer = max(PROTECTED.offered(first), key=lambda offer: offer.in_use)
            self._use(self._case.stack.enter_context(laid_out(offer)))
        return self._namespace(ProtectedNamespace)

    @keyword
    def make_protected_blocks(self, blocks: int = 3) -> Sample:
        """Returns blocks with valid protection information and an address, not yet written.

        If no namespace has such a format, one is given it until the test ends.
        """
        return self._protected.sample(blocks)

    @keyword
    def spoil_field(self, sample: Sample, field: Field) -> Sample:
        """Returns the blocks with one bit flipped in the last. Skips if that is never checked."""
        check = Check[field.split()[0].upper()]
        if check not in self._protected.checks:
            raise Unsupported(f"the namespace's format has no {field} to check")
        return self._protected.spoil(sample, check, index=len(sample) - 1)

    @keyword
    def write_protected_blocks(
        self, sample: Sample, *, checked: bool = True, expect: Expected = OK
    ) -> None:
        """Writes the blocks as they are, with every check or none."""
        ns = self._protected
        prinfo = ns.checking(sample.tags) if checked else UNCHECKED
        self._io(ns, ns.write_command(sample.lba, sample.blocks, prinfo), expect)

    @keyword
    def write_and_let_the_controller_protect(self, sample: Sample) -> None:
        """Writes the blocks with PRACT, so that the controller makes their protection."""
        ns = self._protected
        wrong = ns.spoil(sample, Check.GUARD, index=0)
        self._io(ns, ns.write_command(sample.lba, wrong.blocks, ns.generating(sample.tags)))

    @keyword
    def read_protected_blocks(
        self, sample: Sample, *, checked: bool = True, expect: Expected = OK
    ) -> None:
        """Reads the blocks' address. On success, fails unless all is as in ``sample``."""
        ns = self._protected
        prinfo = ns.checking(sample.tags) if checked else UNCHECKED
        answer = self._io(ns, ns.read_command(sample.lba, len(sample), prinfo), expect)
        if not answer.status:
            found = ns.buffer_layout(prinfo).unpack(answer.data, answer.metadata)
            assert_generated(ns, found, sample.blocks)
