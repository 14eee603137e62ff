"""Zone Management Send: every action on a zone in every state, and on all zones."""

import pytest

from nvmelab.device.expect import expect, expect_refusal
from nvmelab.errors import Inconclusive
from nvmelab.needs import PASSTHROUGH, foundation, needs
from nvmelab.suite.zns.support import (
    HOST_STATES,
    WRITTEN,
    each,
    is_blank,
    standing_after_put,
    standings,
    zns,
)
from nvmelab.wire import Status
from nvmelab.wire.zns import (
    ACTIVE,
    OPENED,
    WRITABLE,
    Action,
    ReportingOption,
    State,
    ZnsOpcode,
    send,
)

FAILED = [State.READ_ONLY, State.OFFLINE]
ON_ONE_ZONE = [Action.CLOSE, Action.FINISH, Action.OPEN, Action.RESET, Action.OFFLINE]
ALL_MOVES = {
    Action.CLOSE: (OPENED, (State.CLOSED, WRITTEN)),
    Action.FINISH: (ACTIVE, (State.FULL, None)),
    Action.OPEN: ([State.CLOSED], (State.EXPLICITLY_OPENED, WRITTEN)),
    Action.RESET: ([*ACTIVE, State.FULL], (State.EMPTY, 0)),
    Action.OFFLINE: ([State.READ_ONLY], (State.OFFLINE, None)),
}
"""With Select All, the states that an action takes, and where to."""


@pytest.fixture
def refused(put):
    """Checks that an action is no valid transition from a state, and leaves the zone as it was."""

    def check(zone, state, action):
        put(zone, state)
        expect(zone.ns.submit(zone.command(action)), Status.INVALID_ZONE_TRANSITION)
        assert zone.standing() == standing_after_put(state)

    return check


@zns("3.4.3.1.1")
@each("state", ACTIVE)
def test_close(zone, put, state):
    """Close Zone leaves an open or closed zone Closed, with its write pointer and data."""
    data = put(zone, state)

    zone.act(Action.CLOSE)

    assert zone.standing() == (State.CLOSED, WRITTEN)
    assert zone.read(0, WRITTEN) == data


@zns("3.4.3.1.1")
@needs(PASSTHROUGH)
@each("state", [State.EMPTY, State.FULL, *FAILED])
def test_close_is_refused(zone, refused, state):
    """Close Zone is an invalid transition for a zone that is not active."""
    refused(zone, state, Action.CLOSE)


@zns("2.1.1.3.3", "3.4.3.1.1")
def test_close_of_an_unwritten_zone(zone):
    """A zone that is opened and closed without a write is Closed, not Empty."""
    zone.act(Action.OPEN)

    zone.act(Action.CLOSE)

    assert zone.standing() == (State.CLOSED, 0)


@zns("3.4.3.1.2")
@each("state", HOST_STATES)
@foundation((ZnsOpcode.ZONE_SEND, f"cdw13={Action.FINISH:#x}"))
def test_finish(zone, put, state):
    """Finish Zone leaves a zone Full, with the data that it had."""
    data = put(zone, state)

    zone.act(Action.FINISH)

    assert zone.standing().state == State.FULL
    assert zone.read(0, WRITTEN).startswith(data)


@zns("3.4.3.1.2")
@needs(PASSTHROUGH)
@each("state", FAILED)
def test_finish_is_refused(zone, refused, state):
    """Finish Zone is an invalid transition for a read-only or offline zone."""
    refused(zone, state, Action.FINISH)


@zns("3.4.3.1.3")
@each("state", WRITABLE)
def test_open(zone, put, state):
    """Open Zone leaves a zone Explicitly Opened, with its write pointer."""
    put(zone, state)

    zone.act(Action.OPEN)

    assert zone.standing() == (State.EXPLICITLY_OPENED, standing_after_put(state)[1])


@zns("3.4.3.1.3")
@needs(PASSTHROUGH)
@each("state", [State.FULL, *FAILED])
def test_open_is_refused(zone, refused, state):
    """Open Zone is an invalid transition for a zone without a write pointer."""
    refused(zone, state, Action.OPEN)


@zns("3.4.3.1.4", "2.1.1.5")
@each("state", HOST_STATES)
def test_reset(ns, zone, put, state):
    """Reset Zone leaves a zone Empty, with its write pointer at the start and no data."""
    put(zone, state)

    zone.act(Action.RESET)

    assert zone.standing() == (State.EMPTY, 0)
    assert is_blank(ns, zone.read(0, WRITTEN))


@zns("3.4.3.1.4")
@needs(PASSTHROUGH)
@each("state", FAILED)
def test_reset_is_refused(zone, refused, state):
    """Reset Zone is an invalid transition for a read-only or offline zone."""
    refused(zone, state, Action.RESET)


@zns("3.4.3.1.4")
def test_reset_spares_the_neighbours(ns, put):
    """Reset Zone leaves the data and the states of the zones on either side."""
    before, middle, after = ns.adjacent_zones(3)
    last = before.leave_room(1)
    kept = [before.write(last, 1), put(after, State.FULL)]
    put(middle, State.FULL)

    middle.act(Action.RESET)

    assert [before.read(last, 1), after.read(0, WRITTEN)] == kept
    assert standings([before, after]) == [(State.FULL, None)] * 2


@zns("3.4.3.2", "3.4.2.2.3")
@needs(PASSTHROUGH)
def test_reset_reports_a_change_of_capacity(ns, zone, put):
    """Zone Capacity Changed is set exactly if a reset changes it, which ZOC must allow."""
    before = zone.capacity
    put(zone, State.FULL)

    changed = ns.run(zone.command(Action.RESET)).result & 1

    assert changed == (zone.describe().capacity != before)
    assert not changed or ns.zoned_id.variable_capacity


@zns("3.4.3.1.5")
@needs(PASSTHROUGH)
@each("state", FAILED)
def test_offline(zone, put, state):
    """Offline Zone leaves a read-only or offline zone Offline."""
    put(zone, state)

    zone.act(Action.OFFLINE)

    assert zone.standing().state == State.OFFLINE


@zns("3.4.3.1.5")
@needs(PASSTHROUGH)
@each("state", HOST_STATES)
def test_offline_is_refused(zone, refused, state):
    """Offline Zone is an invalid transition for a zone that works."""
    refused(zone, state, Action.OFFLINE)


@zns("3.4.3.1.6")
@needs(PASSTHROUGH)
@each("state", [state for state in State if state != State.EMPTY])
def test_set_extension_is_refused(extensible, refused, state):
    """Set Zone Descriptor Extension is an invalid transition for a zone that is not Empty."""
    zone = extensible.empty_zone()

    refused(zone, state, Action.SET_EXTENSION)

    assert not zone.describe().has_extension


def check_select_all(ns, zones, action):
    taken, destination = ALL_MOVES[action]
    if action == Action.OFFLINE:
        ours = [zones[State.READ_ONLY].start] if State.READ_ONLY in zones else []
        if ns.report(0, 2, listing=ReportingOption.READ_ONLY).starts != ours:
            raise Inconclusive(
                "the namespace has read-only zones, whose data would be lost for good"
            )

    ns.run(ns.all_command(action))

    assert {state: zone.standing() for state, zone in zones.items()} == {
        state: destination if state in taken else standing_after_put(state) for state in zones
    }


@zns("3.4.3.1")
@each("action", ON_ONE_ZONE)
def test_select_all(ns, one_of_each, action):
    """With Select All, an action takes the zones in the states that it names, and no others."""
    states = set(HOST_STATES) - ({State.IMPLICITLY_OPENED} if action == Action.OPEN else set())

    check_select_all(ns, one_of_each(sorted(states)), action)


@zns("3.4.3.1")
@each("action", ON_ONE_ZONE)
def test_select_all_with_failed_zones(ns, one_of_each, action):
    """Select All passes over read-only and offline zones, except to take the former offline."""
    check_select_all(ns, one_of_each([*FAILED, State.CLOSED]), action)


@zns("3.4.3.1.3")
@needs(PASSTHROUGH)
def test_open_all_passes_over_an_implicitly_opened_zone(ns, one_of_each):
    """Open Zone with Select All does not make an Implicitly Opened zone explicit."""
    check_select_all(ns, one_of_each([State.IMPLICITLY_OPENED, State.CLOSED]), Action.OPEN)


@zns("3.4.3")
@needs(PASSTHROUGH)
@pytest.mark.parametrize("place", ["inside a zone", "past the end"])
def test_select_all_ignores_the_address(ns, zone, put, place):
    """With Select All, the starting LBA need not be that of a zone."""
    put(zone, State.IMPLICITLY_OPENED)

    ns.run(ns.all_command(Action.FINISH, 1 if place == "inside a zone" else ns.blocks))

    assert zone.standing().state == State.FULL


@zns("3.4.3")
@needs(PASSTHROUGH)
@each("action", [Action.CLOSE, Action.FINISH, Action.OPEN, Action.RESET])
def test_address_inside_a_zone(ns, zone, put, action):
    """An address that is not the start of a zone is an invalid field, and changes nothing."""
    put(zone, State.IMPLICITLY_OPENED)

    expect(ns.submit(send(ns.nsid, zone.start + 1, action)), Status.INVALID_FIELD)

    assert zone.standing() == (State.IMPLICITLY_OPENED, WRITTEN)


@zns("3.4.3")
@needs(PASSTHROUGH)
def test_zone_past_the_end(ns):
    """An action on the zone after the last fails."""
    answer = ns.submit(send(ns.nsid, ns.blocks, Action.FINISH))

    expect(answer, Status.INVALID_FIELD, Status.LBA_OUT_OF_RANGE)


@zns("3.4.3")
@needs(PASSTHROUGH)
@pytest.mark.parametrize("action", [0x00, 0x06, 0xFF], ids=hex)
def test_reserved_action(ns, zone, action):
    """A reserved Zone Send Action is an invalid field."""
    expect_refusal(ns.submit(zone.command(action)), Status.INVALID_FIELD)
