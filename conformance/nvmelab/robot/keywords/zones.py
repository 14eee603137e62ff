"""The Zoned Namespace Command Set."""

from nvmelab.device.zoned import Zone, ZonedNamespace, ZoneStatus
from nvmelab.explain import require_equal
from nvmelab.needs import APPEND
from nvmelab.paths.base import Feature
from nvmelab.robot.keywords.base import OK, Expected, Keywords, keyword
from nvmelab.wire.zns import Action, State


class Zones(Keywords):
    @keyword
    def get_empty_zone(self) -> Zone:
        """Returns a zone that the test has not had: ``${zone.start}``, ``${zone.capacity}``.

        *Every zone of the namespace is reset* the first time, and when the test ends.
        """
        ns = self._namespace(ZonedNamespace)
        if self._first_time(f"zones of {ns.nsid}"):
            self._case.stack.enter_context(ns.emptied())
        return ns.empty_zone()

    @keyword
    def write_to_zone(
        self, zone: Zone, offset: int, blocks: int = 1, *, expect: Expected = OK
    ) -> bytes:
        """Writes a pattern so many blocks from the zone's start, and returns it."""
        data = zone.ns.pattern(blocks)
        self._io(zone.ns, zone.ns.write_command(zone.start + offset, data), expect)
        return data

    @keyword
    def append_to_zone(
        self, zone: Zone, blocks: int = 1, *, expect: Expected = OK
    ) -> tuple[int, bytes]:
        """Appends a pattern. Returns the offset in the zone that it was given, and the pattern."""
        self._case.require(Feature.PASSTHROUGH)
        self._case.require(APPEND)
        data = zone.ns.pattern(blocks)
        return self._io(zone.ns, zone.append_command(data), expect).result - zone.start, data

    @keyword
    def fill_zone(self, zone: Zone, leave: int = 0) -> int:
        """Writes zeros to an empty zone until ``leave`` blocks remain. Returns the offset."""
        return zone.leave_room(leave)

    @keyword
    def manage_zone(self, zone: Zone, action: Action, *, expect: Expected = OK) -> None:
        """Sends Zone Management Send: ``open``, ``close``, ``finish``, ``reset`` and so on."""
        self._io(zone.ns, zone.command(action), expect)

    @keyword
    def zone_should_be(self, zone: Zone, state: State, written: int | None = None) -> None:
        """Fails unless the zone is in this state, with ``written`` blocks before its pointer."""
        found = zone.standing()
        wanted = ZoneStatus(state, found.written if written is None else written)
        require_equal(f"the zone at LBA {zone.start}", found, wanted)

    @keyword
    def zone_should_contain(self, zone: Zone, data: bytes, *more: bytes) -> None:
        """Fails unless the zone starts with these pieces, one after another."""
        wanted = b"".join([data, *more])
        found = zone.read(0, max(len(wanted) // zone.ns.block_size, 1))
        subject = f"the data read from the zone at LBA {zone.start}"
        require_equal(subject, found, wanted, zone.ns.block_size)
