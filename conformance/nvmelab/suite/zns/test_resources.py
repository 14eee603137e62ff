"""The limits on open and active zones."""

import pytest

from nvmelab.device.expect import expect
from nvmelab.errors import Inconclusive
from nvmelab.needs import PASSTHROUGH, needs, on_drive
from nvmelab.suite.zns.support import each, standings, zns
from nvmelab.wire import Status
from nvmelab.wire.zns import OPENED, Action, State

pytestmark = zns("2.1.1.4.1")

MOST = 256
"""Zones that a test will use up to reach a limit."""


def within_reach(ns, limit):
    return limit <= min(MOST, ns.zone_count - 4)


@pytest.fixture
def few_active(ns_with):
    return ns_with(lambda ns: within_reach(ns, ns.max_active), "a small limit on active zones")


@pytest.fixture
def few_open(ns_with):
    """A namespace whose open resources run out before its active ones."""
    return ns_with(
        lambda ns: within_reach(ns, ns.max_open) and ns.max_open < ns.max_active,
        "a small limit on open zones, below that on active zones",
    )


def closed_zones(ns, count):
    zones = ns.empty_zones(count)
    for zone in zones:
        zone.write(0, 1)
        zone.act(Action.CLOSE)
    return zones


def opened_zones(ns, count):
    zones = ns.empty_zones(count)
    ns.run_all([zone.command(Action.OPEN) for zone in zones])
    return zones


def written_zones(ns, count):
    zones = ns.empty_zones(count)
    ns.run_all([ns.write_command(zone.start, ns.pattern(1)) for zone in zones])
    return zones


def test_every_open_resource_can_be_used(ns_with):
    """MOR + 1 zones can be open at once."""
    ns = ns_with(lambda ns: within_reach(ns, ns.max_open), "a small limit on open zones")

    zones = opened_zones(ns, ns.max_open)

    assert standings(zones) == [(State.EXPLICITLY_OPENED, 0)] * ns.max_open


def test_no_limit(ns_with):
    """Where MOR is FFFFFFFFh, many zones can be open at once."""
    ns = ns_with(lambda ns: ns.max_open == 1 << 32, "unlimited open zones")

    zones = opened_zones(ns, min(ns.zone_count // 2, 32))

    assert set(standings(zones)) == {(State.EXPLICITLY_OPENED, 0)}


@needs(PASSTHROUGH)
def test_write_over_the_active_limit(few_active, adding):
    """With MAR + 1 zones active, a write to an Empty zone fails with Too Many Active Zones."""
    closed_zones(few_active, few_active.max_active)
    zone = few_active.empty_zone()

    expect(few_active.submit(adding(zone, 0, 1)), Status.TOO_MANY_ACTIVE_ZONES)

    assert zone.standing() == (State.EMPTY, 0)


@needs(PASSTHROUGH)
@each("action", [Action.OPEN, Action.SET_EXTENSION])
def test_action_over_the_active_limit(few_active, action):
    """With MAR + 1 zones active, an action that activates another fails and changes nothing."""
    if action == Action.SET_EXTENSION and not few_active.extension_size:
        pytest.skip("the namespace has no zone descriptor extensions")
    closed_zones(few_active, few_active.max_active)
    zone = few_active.empty_zone()

    expect(few_active.submit(zone.command(action)), Status.TOO_MANY_ACTIVE_ZONES)

    assert zone.standing() == (State.EMPTY, 0)
    assert not zone.describe().has_extension


@needs(PASSTHROUGH)
@on_drive("zns")
def test_equal_limits_report_the_active_one(ns_with):
    """Where MAR equals MOR and both are used up, the status is Too Many Active Zones."""
    ns = ns_with(
        lambda ns: within_reach(ns, ns.max_open) and ns.max_open == ns.max_active,
        "small and equal limits on open and active zones",
    )
    opened_zones(ns, ns.max_open)

    expect(ns.submit(ns.empty_zone().command(Action.OPEN)), Status.TOO_MANY_ACTIVE_ZONES)


def test_closed_zone_reopens_at_the_active_limit(few_active):
    """A Closed zone needs no further active resource to be written."""
    zone, *_ = closed_zones(few_active, few_active.max_active)

    zone.write(1, 1)

    assert zone.standing() == (State.IMPLICITLY_OPENED, 2)


def test_finishing_an_empty_zone_takes_no_resource(few_active):
    """An Empty zone can be finished when every active resource is in use."""
    closed_zones(few_active, few_active.max_active)
    zone = few_active.empty_zone()

    zone.act(Action.FINISH)

    assert zone.standing().state == State.FULL


@needs(PASSTHROUGH)
@pytest.mark.parametrize("end", ["finish", "reset", "fill", "read-only", "offline"])
def test_active_resource_is_returned(few_active, befall, end):
    """A zone that stops being active makes room for exactly one more."""
    ns = few_active
    zone, *_ = closed_zones(ns, ns.max_active)

    if end == "fill":
        ns.pad(zone.start + 1, zone.capacity - 1)
    elif end in ("finish", "reset"):
        zone.act(Action[end.upper()])
    else:
        befall(zone, end)

    closed_zones(ns, 1)
    answer = ns.submit(ns.empty_zone().command(Action.OPEN))
    assert answer.status != Status.SUCCESS, "the zone made room for two more active zones"


@each("action", [Action.FINISH, Action.RESET])
def test_select_all_returns_every_resource(ns_with, action):
    """After all zones are finished or reset, MOR + 1 others can be opened."""
    ns = ns_with(lambda ns: within_reach(ns, 2 * ns.max_open), "a small limit on open zones")
    written_zones(ns, ns.max_open)

    ns.run(ns.all_command(action))

    assert set(standings(opened_zones(ns, ns.max_open))) == {(State.EXPLICITLY_OPENED, 0)}


@needs(PASSTHROUGH)
def test_open_over_the_open_limit(few_open):
    """With MOR + 1 zones explicitly open, Open Zone fails with Too Many Open Zones."""
    zones, another = opened_zones(few_open, few_open.max_open), few_open.empty_zone()

    expect(few_open.submit(another.command(Action.OPEN)), Status.TOO_MANY_OPEN_ZONES)

    assert another.standing() == (State.EMPTY, 0)
    assert set(standings(zones)) == {(State.EXPLICITLY_OPENED, 0)}


@needs(PASSTHROUGH)
def test_write_over_the_open_limit(few_open, adding):
    """A write cannot reopen a Closed zone at the cost of an explicitly opened one."""
    (closed,) = closed_zones(few_open, 1)
    zones = opened_zones(few_open, few_open.max_open)

    expect(few_open.submit(adding(closed, 1, 1)), Status.TOO_MANY_OPEN_ZONES)

    assert closed.standing() == (State.CLOSED, 1)
    assert set(standings(zones)) == {(State.EXPLICITLY_OPENED, 0)}


@needs(PASSTHROUGH)
@each("action", [Action.CLOSE, Action.FINISH, Action.RESET])
def test_open_resource_is_returned(few_open, action):
    """A zone that stops being open makes room for exactly one more."""
    zone, *_ = opened_zones(few_open, few_open.max_open)
    zone.write(0, 1)

    zone.act(action)

    opened_zones(few_open, 1)
    answer = few_open.submit(few_open.empty_zone().command(Action.OPEN))
    assert answer.status != Status.SUCCESS, "the zone made room for two more open zones"


def test_explicit_open_of_an_open_zone_takes_no_resource(few_open):
    """At the open limit, an Implicitly Opened zone can still be opened explicitly."""
    opened_zones(few_open, few_open.max_open - 1)
    (zone,) = written_zones(few_open, 1)

    zone.act(Action.OPEN)

    assert zone.standing() == (State.EXPLICITLY_OPENED, 1)


@needs(PASSTHROUGH)
@pytest.mark.parametrize("opener", ["write", "open"])
def test_implicit_closing(few_open, opener):
    """To make room, a controller closes an Implicitly Opened zone, which keeps its data."""
    ns = few_open
    explicit = opened_zones(ns, ns.max_open - 1)
    implicit, another = ns.empty_zones(2)
    data = implicit.write(0, 1)
    write = ns.write_command(another.start, ns.pattern(1))

    answer = ns.submit(write if opener == "write" else another.command(Action.OPEN))

    if answer.status == Status.TOO_MANY_OPEN_ZONES:
        raise Inconclusive("the controller chose not to close a zone")
    expect(answer, Status.SUCCESS)
    assert another.standing().state in OPENED
    assert (implicit.standing(), implicit.read(0, 1)) == ((State.CLOSED, 1), data)
    assert standings(explicit) == [(State.EXPLICITLY_OPENED, 0)] * len(explicit)


@needs(PASSTHROUGH)
def test_writes_in_turn_keep_to_the_open_limit(few_open):
    """However many zones are written in turn, at most MOR + 1 are open, and all keep their data."""
    ns = few_open
    zones = ns.empty_zones(ns.max_open + 1)
    data = {zone: ns.pattern(2) for zone in zones}

    for offset in range(2):
        for zone in zones:
            answer = ns.submit(ns.write_command(zone.start + offset, ns.split(data[zone])[offset]))
            if answer.status == Status.TOO_MANY_OPEN_ZONES:
                raise Inconclusive("the controller chose not to close a zone")
            expect(answer, Status.SUCCESS)

    assert sum(each.state in OPENED for each in standings(zones)) <= ns.max_open
    assert {zone: zone.read(0, 2) for zone in zones} == data


@zns("3.4.3.1.3")
@needs(PASSTHROUGH)
def test_open_all_over_the_limit(few_open):
    """If not every Closed zone can be opened, Select All fails and opens none."""
    zones = closed_zones(few_open, few_open.max_open + 1)

    expect(few_open.submit(few_open.all_command(Action.OPEN)), Status.TOO_MANY_OPEN_ZONES)

    assert set(standings(zones)) == {(State.CLOSED, 1)}
