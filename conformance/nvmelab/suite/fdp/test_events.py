"""The FDP Events feature, and the events that a host causes directly."""

import pytest

from nvmelab.device.expect import expect
from nvmelab.needs import PASSTHROUGH, SELECT, TIMESTAMP, needs, spec
from nvmelab.wire import Status, admin, directives, fdp
from nvmelab.wire.admin import ALL_NAMESPACES
from nvmelab.wire.directives import Directive
from nvmelab.wire.fdp import EventLog, EventType
from nvmelab.wire.features import Fid, Select, Timestamp

pytestmark = needs(PASSTHROUGH)

NOT_FULL, INVALID = EventType.UNIT_NOT_FULL, EventType.INVALID_IDENTIFIER
IMPLICIT = EventType.IMPLICITLY_MODIFIED
VENDOR_TYPES = {*range(0x70, 0x80), *range(0xF0, 0x100)}


@pytest.fixture
def listen(ns, group, stack):
    """Enables just these events, on units that are empty. Returns what `watch` does."""

    def listen(*types, host=True):
        ns.update(ns.pids)
        stack.enter_context(ns.reporting(*types))
        return group.watch(host=host)

    return listen


@pytest.fixture
def invalid_is_logged(ns, group):
    """If this event is never logged, the first test that needs it fails and blocks the others."""
    with ns.reporting(INVALID):
        news = group.watch(host=True)
        ns.put(ns.invalid_pid)
        assert news(), "a write with an invalid placement identifier logged no event"


def abandon(ns, pid):
    """Leave a unit that is partly written."""
    ns.put(pid)
    ns.update([pid])


def overflow(ns, pid):
    """End with a write that is larger than what is left of the unit."""
    ns.put(pid, ns.available()[pid] - ns.page)
    ns.put(pid, 2 * ns.page)


def check_origin(event, ns, pid):
    """Each field is right, or else marked as not valid and cleared."""
    index, group = ns.configuration.split(pid)
    assert event.nsid == (ns.nsid if event.has_nsid else 0)
    place = (group, ns.handles[index]) if event.has_location else (0, 0)
    assert (event.group, event.handle) == place


@spec("Base 2.2", "5.1.25.1.21")
def test_supported_events_are_in_order(controller, ns):
    """The supported event types are defined ones, listed once each in ascending order."""
    answer = controller.run(fdp.get_event_types(ns.nsid, 0))

    types = [kind for kind, _ in fdp.event_types(answer.data, answer.result & 0xFF)]

    assert types == sorted(set(types))
    assert set(types) <= {*EventType, *VENDOR_TYPES}


@spec("Base 2.2", "5.1.25.1.21")
def test_get_ignores_the_number_of_types(controller, ns):
    """Get Features returns every supported type, whatever Number of FDP Event Types says."""
    answer = controller.run(fdp.get_event_types(ns.nsid, 0, count=0))

    assert dict(fdp.event_types(answer.data, answer.result & 0xFF)) == ns.event_types(0)


@spec("Base 2.2", "5.1.25.1.21")
def test_events_are_switched_one_by_one(ns, listen):
    """Set Features changes the types in its list, and leaves the others."""
    listen(NOT_FULL, INVALID)
    assert ns.enabled_events(0) == {NOT_FULL, INVALID}

    ns.switch_events(0, [NOT_FULL], False)
    assert ns.enabled_events(0) == {INVALID}

    ns.switch_events(0, [NOT_FULL], True)
    assert ns.enabled_events(0) == {NOT_FULL, INVALID}


@spec("Base 2.2", "5.1.25.1.21")
def test_events_are_switched_for_one_handle(several, listen):
    """Set Features changes the events of its own placement handle only."""
    listen(NOT_FULL)

    several.switch_events(1, [NOT_FULL], False)

    assert (several.enabled_events(0), several.enabled_events(1)) == ({NOT_FULL}, set())


@spec("Base 2.2", "5.1.25.1.21")
def test_events_of_an_invalid_placement_handle(controller, ns):
    """The feature of a placement handle past the last can be neither read nor set."""
    index = len(ns.handles)
    disable = fdp.set_event_types(ns.nsid, index, [NOT_FULL], False)

    expect(controller.submit(fdp.get_event_types(ns.nsid, index)), Status.INVALID_FIELD)
    expect(controller.submit(disable), Status.INVALID_FIELD)


@spec("Base 2.2", "5.1.25.1.21")
def test_events_of_all_namespaces(controller, ns):
    """The feature fails with Invalid Field in Command for the broadcast NSID."""
    disable = fdp.set_event_types(ALL_NAMESPACES, 0, [NOT_FULL], False)

    expect(controller.submit(fdp.get_event_types(ALL_NAMESPACES, 0)), Status.INVALID_FIELD)
    expect(controller.submit(disable), Status.INVALID_FIELD)


@spec("Base 2.2", "4.4", "5.1.25.1.21")
@needs(SELECT)
def test_saved_events_survive_a_reset(driver, ns, listen, stack):
    """The feature is saveable, and a reset brings back what was saved."""
    listen(NOT_FULL)
    before = NOT_FULL in ns.enabled_events(0, Select.SAVED)
    ns.switch_events(0, [NOT_FULL], not before, save=True)
    stack.callback(ns.switch_events, 0, [NOT_FULL], before, save=True)
    ns.switch_events(0, [NOT_FULL], before)

    driver.reset()

    assert (NOT_FULL in ns.enabled_events(0)) != before


@spec("Base 2.2", "5.1.12.1.31")
def test_unit_not_fully_written(ns, listen):
    """Updating a partly written unit logs a host event that says which it was."""
    news, pid = listen(NOT_FULL), ns.pids[-1]

    abandon(ns, pid)

    assert [event.type for event in news()] == [NOT_FULL]
    (event,) = news()
    assert not event.has_pid or event.pid == pid
    check_origin(event, ns, pid)


@spec("Base 2.2", "5.1.12.1.31")
def test_full_unit_is_not_reported(ns, listen):
    """A unit that is written exactly to capacity is not reported as partly written."""
    news, pid = listen(NOT_FULL), ns.pids[0]

    ns.put(pid, ns.available()[pid])

    assert news() == []


@spec("Base 2.2", "5.1.12.1.31", "8.1.10")
@pytest.mark.usefixtures("invalid_is_logged")
def test_invalid_identifier_is_reported(ns, listen):
    """An invalid identifier logs a host event with it, and with the unit that was used instead."""
    used = ns.watch_units()
    news = listen(INVALID)

    ns.put(ns.invalid_pid)

    assert [event.type for event in news()] == [INVALID]
    (event,), (chosen,) = news(), used()
    assert not event.has_pid or event.pid == ns.invalid_pid
    check_origin(event, ns, chosen)


@spec("Base 2.2", "5.1.12.1.31", "8.1.10")
def test_valid_writes_are_not_reported(ns, listen):
    """Neither a valid identifier nor a write without the directive is reported as invalid."""
    news = listen(INVALID)

    ns.put(ns.pids[-1])
    ns.run(ns.directed_write(0, ns.invalid_pid))

    assert news() == []


@spec("Base 2.2", "5.1.12.1.31")
def test_disabled_events_are_not_logged(ns, group, listen):
    """An event that is not enabled is in neither log."""
    news, controller_news = listen(), group.watch(host=False)

    abandon(ns, ns.pids[0])
    ns.put(ns.invalid_pid)
    overflow(ns, ns.pids[-1])

    assert news() + controller_news() == []


@spec("Base 2.2", "5.1.12.1.31")
def test_event_of_another_handle_is_not_logged(several, listen):
    """An event is logged only for the handles on which it is enabled."""
    ns, news = several, listen(NOT_FULL)
    ns.switch_events(0, [NOT_FULL], False)

    abandon(ns, ns.pids[0])
    assert news() == []

    abandon(ns, ns.pids[-1])
    assert len(news()) == 1


@spec("Base 2.2", "5.1.12.1.31")
@pytest.mark.usefixtures("invalid_is_logged")
def test_events_are_in_order(ns, listen):
    """Events are listed from the oldest to the newest."""
    news = listen(NOT_FULL, INVALID)

    abandon(ns, ns.pids[-1])
    ns.put(ns.invalid_pid)
    ns.put(ns.invalid_pid)

    assert [event.type for event in news()] == [NOT_FULL, INVALID, INVALID]


@spec("Base 2.2", "5.1.12.1.31")
@pytest.mark.usefixtures("invalid_is_logged")
def test_oldest_event_is_discarded(ns, group, listen):
    """A full log keeps the newest events."""
    listen(INVALID)
    pids = range(ns.invalid_pid, ns.invalid_pid + EventLog.CAPACITY + 2)
    if ns.configuration.split(pids[-1])[1]:
        pytest.skip("too few placement handles are invalid")
    write = ns.write_command(ns.place(1), ns.pattern(1))

    for pid in pids:
        ns.run(directives.directed(write, Directive.PLACEMENT, pid))

    log = group.event_log(host=True)
    assert 0 < log.count <= EventLog.CAPACITY
    if not all(event.has_pid for event in log.events):
        pytest.skip("the events do not say which identifier was invalid")
    assert [event.pid for event in log.events] == list(pids[-log.count :])


@spec("Base 2.2", "5.1.12.1.31")
@needs(TIMESTAMP)
@pytest.mark.usefixtures("invalid_is_logged")
def test_event_has_the_time(controller, ns, listen):
    """An event carries the value that the Timestamp feature had when it occurred."""

    def now():
        data = controller.run(admin.get_features(Fid.TIMESTAMP, receive=Timestamp.SIZE)).data
        return Timestamp.from_bytes(data, "little").milliseconds

    news, before = listen(INVALID), now()

    ns.put(ns.invalid_pid)

    assert [before <= event.milliseconds <= now() for event in news()] == [True]


@spec("Base 2.2", "5.1.12.1.31")
def test_handle_moved_by_a_large_write(ns, listen):
    """The controller event for a write past the end of its unit names that handle."""
    news, pid = listen(IMPLICIT, host=False), ns.pids[-1]

    overflow(ns, pid)

    if not news():
        pytest.skip("no event was logged, and the text can be read as calling this a host action")
    assert [event.type for event in news()] == [IMPLICIT]
    check_origin(news()[0], ns, pid)


@spec("Base 2.2", "5.1.12.1.31")
def test_update_is_not_an_implicit_move(ns, listen):
    """A handle that the host updates is not reported as implicitly modified."""
    news = listen(IMPLICIT, host=False)

    abandon(ns, ns.pids[-1])

    assert news() == []


@spec("Base 2.2", "5.1.12.1.31")
def test_host_and_controller_events_are_apart(ns, group, listen):
    """The log holds either host events or controller events, as the host asks."""
    listen(NOT_FULL, IMPLICIT)

    overflow(ns, ns.pids[-1])
    abandon(ns, ns.pids[-1])

    assert {event.type < 0x80 for event in group.event_log(host=True).events} == {True}
    assert all(event.type >= 0x80 for event in group.event_log(host=False).events)
