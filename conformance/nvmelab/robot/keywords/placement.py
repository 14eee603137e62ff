"""Flexible Data Placement."""

from nvmelab.device.placement import PlacedNamespace
from nvmelab.errors import Unsupported
from nvmelab.needs import FDP, PASSTHROUGH
from nvmelab.robot.keywords.base import OK, Expected, Keywords, keyword
from nvmelab.wire import fdp
from nvmelab.wire.directives import Directive, directed
from nvmelab.wire.fdp import Statistics


class Placement(Keywords):
    @property
    def _placed(self) -> PlacedNamespace:
        self._case.require(PASSTHROUGH)
        self._case.require(FDP)
        ns = self._namespace(PlacedNamespace)
        if self._first_time(f"placement in {ns.nsid}"):
            if not ns.group.mode().enabled:
                raise Unsupported("Flexible Data Placement is disabled")
            self._case.stack.enter_context(ns.switched(Directive.PLACEMENT))
        return ns

    @keyword
    def get_placement_identifiers(self, count: int = 2) -> list[int]:
        """Returns the namespace's last ``count``. Skips if it has fewer, or FDP is disabled.

        This and the other placement keywords enable the directive until the test ends.
        """
        if len(pids := self._placed.pids) < count:
            raise Unsupported(f"the namespace has fewer than {count} placement identifiers")
        return pids[-count:]

    @keyword
    def get_invalid_placement_identifier(self) -> int:
        """Returns the first whose placement handle the namespace lacks."""
        return self._placed.invalid_pid

    @keyword
    def write_placed_blocks(self, identifier: int, lba: int, blocks: int = 1) -> bytes:
        """Writes a pattern through a placement identifier, and returns it."""
        ns = self._placed
        data = ns.pattern(blocks)
        self._io(ns, directed(ns.write_command(lba, data), Directive.PLACEMENT, identifier))
        return data

    @keyword
    def get_room_in_reclaim_unit(self, identifier: int) -> int:
        """Returns how many more blocks the identifier's unit takes."""
        return self._placed.available()[identifier]

    @keyword
    def update_reclaim_unit_handles(self, *identifiers: int, expect: Expected = OK) -> None:
        """Gives each an empty reclaim unit, by a command of its own."""
        ns = self._placed
        for identifier in identifiers:
            self._io(ns, fdp.send(ns.nsid, [identifier]), expect)

    @keyword
    def get_placement_statistics(self) -> Statistics:
        """Returns the bytes written and erased: ``${log.host}``, ``.media`` and ``.erased``."""
        return self._placed.group.statistics()
