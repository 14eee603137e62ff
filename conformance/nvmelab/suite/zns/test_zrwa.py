"""Zone random write areas, which take writes in any order near the write pointer."""

import pytest

from nvmelab.device.expect import expect, expect_refusal
from nvmelab.errors import Inconclusive
from nvmelab.needs import APPEND, PASSTHROUGH, needs, provisional
from nvmelab.suite.zns.support import each
from nvmelab.wire import Status
from nvmelab.wire.zns import Action, State, send

pytestmark = [
    provisional("ZNS 1.1 has no ZRWA, so this follows libnvme's headers and QEMU's model"),
    needs(PASSTHROUGH),
]

OPEN = State.EXPLICITLY_OPENED


@pytest.fixture
def ns(ns_with):
    return ns_with(lambda ns: ns.zoned_id.zrwa, "zone random write areas")


@pytest.fixture
def zone(ns):
    """An unwritten zone with a random write area."""
    return with_area(ns.empty_zone())


@pytest.fixture
def size(ns):
    return ns.zoned_id.zrwasz


@pytest.fixture
def granule(ns):
    return ns.zoned_id.zrwafg


@pytest.fixture
def flush(ns, zone):
    """Asks to commit the blocks before an offset."""
    if not ns.zoned_id.explicit_flush:
        pytest.skip("the namespace does not support an explicit flush of the area")
    return lambda end, zone=zone: ns.submit(send(ns.nsid, zone.start + end - 1, Action.FLUSH_ZRWA))


def with_area(zone):
    zone.act(Action.OPEN, allocate_zrwa=True)
    return zone


def use_every_area(ns):
    """The zones that got an area, and the first that was refused one."""
    if (tries := ns.zoned_id.numzrwa + 2) > min(ns.max_open, ns.zone_count - 1):
        raise Inconclusive("the namespace runs out of open zones before it runs out of areas")
    zones = ns.empty_zones(tries)
    for count, zone in enumerate(zones):
        if (answer := ns.submit(zone.command(Action.OPEN, allocate_zrwa=True))).status:
            expect(answer, Status.ZRWA_UNAVAILABLE)
            return zones[:count], zone
    pytest.fail(f"{tries} zones got an area, and NUMZRWA is {ns.zoned_id.numzrwa}")


def test_area_geometry(ns, size, granule):
    """The area is a whole number of flush granules, and there is no area without an active zone."""
    assert 0 < granule <= size
    assert size % granule == 0
    assert ns.zoned_id.numzrwa <= ns.max_active


def test_open_allocates_an_area(ns, zone):
    """Open Zone gives a zone an area if asked to, and only then."""
    other = ns.empty_zone()
    other.act(Action.OPEN)

    assert zone.standing() == (OPEN, 0)
    assert (zone.describe().has_zrwa, other.describe().has_zrwa) == (1, 0)


def test_writes_in_any_order(zone, size):
    """Writes inside the area may come in any order, and leave the write pointer."""
    last, first = zone.write(size - 1, 1), zone.write(0, 1)

    assert (zone.read(0, 1), zone.read(size - 1, 1)) == (first, last)
    assert zone.standing() == (OPEN, 0)


def test_overwrite_in_the_area(zone):
    """A block in the area can be written again."""
    zone.write(0, 1)

    data = zone.write(0, 1)

    assert zone.read(0, 1) == data


def test_implicit_flush(zone, size, granule):
    """A write just past the area moves the write pointer by one granule, and keeps the data."""
    first = zone.write(0, 1)

    beyond = zone.write(size, 1)

    assert zone.standing() == (OPEN, granule)
    assert (zone.read(0, 1), zone.read(size, 1)) == (first, beyond)


def test_farthest_write(ns, zone, size):
    """A write may end twice the area's size from the write pointer, and no further."""
    too_far = ns.write_command(zone.start + 2 * size, ns.pattern(1))
    expect(ns.submit(too_far), Status.ZONE_INVALID_WRITE)

    zone.write(2 * size - 1, 1)

    assert zone.standing() == (OPEN, size)


def test_explicit_flush(zone, granule, flush):
    """Flush Explicit ZRWA Range moves the write pointer past the block that it names."""
    data = zone.write(0, granule)

    expect(flush(granule), Status.SUCCESS)

    assert zone.standing() == (OPEN, granule)
    assert zone.read(0, granule) == data


def test_flushed_blocks_are_final(ns, zone, granule, flush):
    """A write behind the write pointer is a Zone Invalid Write, also with an area."""
    zone.write(0, granule)
    expect(flush(granule), Status.SUCCESS)

    answer = ns.submit(ns.write_command(zone.start + granule - 1, ns.pattern(1)))

    expect(answer, Status.ZONE_INVALID_WRITE)


def test_flush_of_part_of_a_granule(zone, granule, flush):
    """A flush that is not whole granules is an invalid field."""
    if granule == 1:
        pytest.skip("a granule is one block")

    expect(flush(granule - 1), Status.INVALID_FIELD)

    assert zone.standing() == (OPEN, 0)


def test_flush_past_the_area(zone, size, granule, flush):
    """A flush that ends outside the area is a Zone Boundary Error."""
    expect(flush(size + granule), Status.ZONE_BOUNDARY_ERROR)

    assert zone.standing() == (OPEN, 0)


def test_flush_of_a_zone_without_an_area(ns, granule, flush):
    """A zone that has no area cannot be flushed."""
    other = ns.empty_zone()

    expect(flush(granule, other), Status.INVALID_FIELD, Status.INVALID_ZONE_OPERATION)

    assert other.standing() == (State.EMPTY, 0)


def test_flush_to_the_capacity_fills_the_zone(ns, zone, size, granule, flush):
    """A flush of a zone's last granule makes it Full, and releases the area."""
    if zone.capacity % granule:
        pytest.skip("the zone's capacity is not whole granules")
    for offset in range(0, zone.capacity, size):
        ns.pad(zone.start + offset, min(size, zone.capacity - offset))
    assert zone.standing() == (OPEN, zone.capacity - size)

    expect(flush(zone.capacity), Status.SUCCESS)

    assert zone.standing().state == State.FULL
    assert not zone.describe().has_zrwa


@needs(APPEND)
def test_append_is_refused(ns, zone):
    """Zone Append to a zone with an area is an Invalid Zone Operation Request."""
    expect(ns.submit(zone.append_command(ns.pattern(1))), Status.INVALID_ZONE_OPERATION)


def test_close_keeps_the_area(zone, size):
    """A Closed zone keeps its area, with the data that is in it."""
    data = zone.write(size - 1, 1)

    zone.act(Action.CLOSE)

    assert zone.describe().has_zrwa
    zone.write(0, 1)
    assert zone.read(size - 1, 1) == data


def test_finish_commits_the_area(zone, size):
    """Finish Zone keeps the data that was still in the area."""
    data = zone.write(size - 1, 1)

    zone.act(Action.FINISH)

    assert zone.read(size - 1, 1) == data


def test_reset_discards_the_area(zone, size):
    """Reset Zone drops the data in the area, though the write pointer never moved."""
    data = zone.write(size - 1, 1)

    zone.act(Action.RESET)

    assert zone.read(size - 1, 1) != data


def test_written_zone_gets_no_area(ns):
    """Asking for an area on a zone that was written without one is an invalid operation."""
    zone = ns.empty_zone()
    zone.write(0, ns.zoned_id.zrwafg)
    zone.act(Action.CLOSE)

    answer = ns.submit(zone.command(Action.OPEN, allocate_zrwa=True))

    expect(answer, Status.INVALID_ZONE_OPERATION)


def test_areas_run_out(ns):
    """Past NUMZRWA, which sources count from 0 or from 1, an area is unavailable."""
    granted, refused = use_every_area(ns)

    assert len(granted) >= ns.zoned_id.numzrwa
    assert refused.standing() == (State.EMPTY, 0)


@each("action", [Action.FINISH, Action.RESET])
def test_area_is_returned(ns, action):
    """A zone that is finished or reset gives up its area to another."""
    (zone, *_), refused = use_every_area(ns)

    zone.act(action)

    assert not zone.describe().has_zrwa
    assert with_area(refused).describe().has_zrwa


def test_flush_without_support(ns_with):
    """Where OZCS has no ZRWA, the flush action fails."""
    ns = ns_with(lambda ns: not ns.zoned_id.zrwa, "no random write areas")

    answer = ns.submit(ns.empty_zone().command(Action.FLUSH_ZRWA))

    if answer.status != Status.INVALID_ZONE_OPERATION:
        expect_refusal(answer, Status.INVALID_FIELD)
