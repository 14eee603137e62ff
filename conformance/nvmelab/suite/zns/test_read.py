"""The commands that read: in each state, past the write pointer, and across zones."""

import pytest

from nvmelab.device.expect import expect
from nvmelab.needs import COMPARE, DATASET_MANAGEMENT, PASSTHROUGH, needs, spec
from nvmelab.suite.nvm.support import deallocated_error
from nvmelab.suite.zns.support import WRITTEN, each, is_blank, standing_after_put, zns
from nvmelab.wire import Status
from nvmelab.wire.zns import ACTIVE, Action, State

READING = zns("2.1.1.2.1.2")
WITH_DATA = [*ACTIVE, State.FULL, State.READ_ONLY]


@pytest.fixture
def crossing(ns_with):
    return ns_with(lambda ns: ns.zoned_id.read_across_zones, "reads across zones")


@pytest.fixture
def confined(ns_with):
    return ns_with(lambda ns: not ns.zoned_id.read_across_zones, "reads confined to one zone")


def straddle(ns):
    """The address of a zone's last block, and the data from there into the next zone."""
    first, second = ns.adjacent_zones(2)
    first.write(first.leave_room(1), 1)
    head = second.write(0, 1)
    second.act(Action.FINISH)
    return second.start - 1, ns.read(second.start - 1, 1) + head


@READING
@each("state", WITH_DATA)
def test_read_in_each_state(zone, put, state):
    """A zone that is not offline returns its data, and a read does not open it."""
    data = put(zone, state)

    assert zone.read(0, WRITTEN) == data
    assert zone.standing() == standing_after_put(state)


@READING
@needs(PASSTHROUGH)
def test_read_only_zone_can_be_read(ns, zone, put, reading):
    """Read, Compare, Verify and the source of a Copy all work in a read-only zone."""
    data = put(zone, State.READ_ONLY)

    expect(ns.submit(reading(ns, zone.start, data)), Status.SUCCESS)


@READING
@needs(PASSTHROUGH)
def test_offline_zone_cannot_be_read(ns, zone, put, reading):
    """Any command that reads an offline zone fails with Zone Is Offline."""
    data = put(zone, State.OFFLINE)

    expect(ns.submit(reading(ns, zone.start, data)), Status.ZONE_IS_OFFLINE)


@zns("2.1.1.5")
def test_empty_zone_is_deallocated(ns, zone):
    """Both ends of an Empty zone read as deallocated blocks, and it stays Empty."""
    assert is_blank(ns, zone.read(0, 1) + zone.read(zone.capacity - 1, 1))
    assert zone.standing() == (State.EMPTY, 0)


@READING
def test_read_past_the_pointer(ns, zone):
    """A read may pass the write pointer, where it finds unwritten blocks."""
    data = zone.write(0, 2)

    written, rest = ns.split(zone.read(0, 4), blocks=2)

    assert written == data
    assert is_blank(ns, rest)


@READING
def test_finish_exposes_no_old_data(ns, zone):
    """The blocks that Finish Zone passes over do not hold the data from before a reset."""
    old = ns.split(zone.write(0, 4))
    zone.act(Action.RESET)
    zone.write(0, 1)

    zone.act(Action.FINISH)

    assert set(ns.split(zone.read(1, 3))).isdisjoint(old)


@zns("A.5")
def test_gap_reads_as_deallocated(ns_with):
    """The blocks between a zone's capacity and its size read as deallocated."""
    ns = ns_with(lambda ns: ns.zone(0).capacity < ns.zone_size, "a capacity below its zone size")
    zone = ns.empty_zone()
    data = zone.write(zone.leave_room(1), 1)

    last, beyond = ns.split(zone.read(zone.capacity - 1, 2))

    assert last == data
    assert is_blank(ns, beyond + zone.read(ns.zone_size - 1, 1))


@zns("2.1.1.5")
@spec("NVM 1.2", "3.3.3.2.1")
@needs(PASSTHROUGH)
def test_reset_blocks_give_the_unwritten_error(ns, zone):
    """With DULBE, a block can be read once it is written, and not after its zone is reset."""
    with deallocated_error(ns):
        data = zone.write(0, 1)
        assert zone.read(0, 1) == data

        zone.act(Action.RESET)

        expect(ns.submit(ns.read_command(zone.start, 1)), Status.DEALLOCATED_OR_UNWRITTEN_BLOCK)


@READING
def test_read_across_zones(crossing):
    """Where OZCS allows it, one Read returns the end of a zone and the start of the next."""
    lba, data = straddle(crossing)

    assert crossing.read(lba, 2) == data


@zns("2.1.1.2.1.2", "3.1.2")
@needs(PASSTHROUGH)
def test_every_reader_may_cross(crossing, reading):
    """Where OZCS allows it, Compare, Verify and a Copy's source may cross a boundary too."""
    expect(crossing.submit(reading(crossing, *straddle(crossing))), Status.SUCCESS)


@READING
@needs(PASSTHROUGH)
def test_read_into_an_offline_zone(crossing, put):
    """A read that starts in a good zone and ends in an offline one fails with Zone Is Offline."""
    _, offline = crossing.adjacent_zones(2)
    put(offline, State.OFFLINE)

    expect(crossing.submit(crossing.read_command(offline.start - 1, 2)), Status.ZONE_IS_OFFLINE)


@READING
@needs(PASSTHROUGH)
def test_crossing_is_refused(confined, reading):
    """Where OZCS forbids it, a command that reads two zones is a Zone Boundary Error."""
    expect(confined.submit(reading(confined, *straddle(confined))), Status.ZONE_BOUNDARY_ERROR)


@zns("3.3.1")
@needs(PASSTHROUGH, COMPARE)
def test_compare_finds_a_difference(ns, zone):
    """Compare succeeds on a zone's data and fails on other data, and moves no write pointer."""
    data = zone.write(0, 2)

    expect(ns.submit(ns.compare_command(zone.start, data)), Status.SUCCESS)
    expect(ns.submit(ns.compare_command(zone.start, ns.pattern(2))), Status.COMPARE_FAILURE)

    assert zone.standing().written == 2


@zns("3.3.3", "2.1.1.3")
@needs(PASSTHROUGH, DATASET_MANAGEMENT)
def test_deallocation_is_no_reset(ns, zone, put):
    """Deallocating all that a zone holds changes neither its state nor its write pointer."""
    put(zone, State.CLOSED)

    ns.run(ns.deallocate_command((zone.start, WRITTEN)))

    assert zone.standing() == (State.CLOSED, WRITTEN)


@zns("3.3.3")
@needs(PASSTHROUGH, DATASET_MANAGEMENT)
def test_deallocation_of_the_last_block(ns):
    """A deallocation may end where the namespace does, and leaves the last zone's state."""
    last = ns.zone(ns.zone_count - 1)
    if last.standing().state != State.EMPTY:
        pytest.skip("the last zone has failed")

    ns.run(ns.deallocate_command((ns.blocks - 1, 1)))

    assert last.standing() == (State.EMPTY, 0)


@zns("3.3.3")
@needs(PASSTHROUGH, DATASET_MANAGEMENT)
def test_deallocation_in_an_offline_zone(ns, zone, put):
    """Dataset Management of an offline zone fails with Zone Is Offline."""
    put(zone, State.OFFLINE)

    expect(ns.submit(ns.deallocate_command((zone.start, 1))), Status.ZONE_IS_OFFLINE)
