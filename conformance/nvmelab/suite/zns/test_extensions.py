"""Zone descriptor extensions, and the reports that carry them."""

import pytest

from nvmelab.device.expect import expect
from nvmelab.needs import PASSTHROUGH, needs
from nvmelab.suite.zns.support import zns
from nvmelab.wire import Status
from nvmelab.wire.zns import Action, Report, ReportingOption, State, receive, send

pytestmark = needs(PASSTHROUGH)


@pytest.fixture
def ns(extensible):
    return extensible


@pytest.fixture
def bare(ns_with):
    return ns_with(lambda ns: not ns.extension_size, "a format without descriptor extensions")


def extension_of(zone):
    """The Zone Descriptor Extension, or None if the zone has none."""
    descriptor = zone.describe(extended=True)
    return descriptor.extension if descriptor.has_extension else None


@zns("3.4.3.1.6", "5.3")
def test_set_extension(zone):
    """Setting an extension makes an Empty zone Closed, sets ZDEV, and stores the data."""
    assert extension_of(zone) is None

    data = zone.extend()

    assert zone.standing() == (State.CLOSED, 0)
    assert zone.describe().has_extension
    assert extension_of(zone) == data


@zns("5.3")
def test_extension_lasts_while_the_zone_is_used(zone):
    """An extension outlasts writing, opening, closing and finishing its zone."""
    data = zone.extend()

    zone.write(0, 1)
    for action in (Action.OPEN, Action.CLOSE, Action.FINISH):
        zone.act(action)
        assert extension_of(zone) == data


@zns("3.4.3.1.6", "5.3")
def test_refused_extension_keeps_the_old_one(ns, zone):
    """A second Set Zone Descriptor Extension fails, and the first one's data stays."""
    data = zone.extend()

    expect(ns.submit(zone.command(Action.SET_EXTENSION)), Status.INVALID_ZONE_TRANSITION)

    assert extension_of(zone) == data


@zns("3.4.3.1.4")
@pytest.mark.parametrize("select_all", [False, True], ids=["one", "all"])
def test_reset_drops_the_extension(zone, select_all):
    """Reset Zone clears ZDEV, and the zone can then take another extension."""
    zone.extend()

    zone.act(Action.RESET, select_all=select_all)

    assert extension_of(zone) is None
    data = zone.extend()
    assert extension_of(zone) == data


@zns("5.3")
def test_extension_lasts_until_the_zone_is_offline(zone, befall):
    """A zone keeps its extension when it becomes read-only, and loses it when taken offline."""
    data = zone.extend()
    befall(zone, "read-only")
    assert extension_of(zone) == data

    zone.act(Action.OFFLINE)

    assert extension_of(zone) is None


@zns("3.4.3.1.6")
def test_extension_for_all_zones(ns, zone):
    """Set Zone Descriptor Extension with Select All is an invalid field."""
    expect(ns.submit(zone.command(Action.SET_EXTENSION, select_all=True)), Status.INVALID_FIELD)

    assert zone.standing() == (State.EMPTY, 0)


@zns("3.4.2.2.2")
def test_extended_report_interleaves(ns):
    """In an extended report, each descriptor is followed by its own zone's extension."""
    zones = ns.adjacent_zones(3)
    data = [zones[0].extend(), None, zones[2].extend()]

    report = ns.report(zones[0].start, 3, extended=True)

    assert report.starts == [zone.start for zone in zones]
    assert [each.extension if each.has_extension else None for each in report.zones] == data
    assert report.count == ns.zone_count - zones[0].index


@zns("3.4.2.1.2")
def test_extended_report_with_a_filter(ns):
    """A filtered extended report pairs the matching zones with their extensions."""
    zones = ns.empty_zones(2)
    expected = [(zone.start, zone.extend()) for zone in zones]

    report = ns.report(0, 4, extended=True, listing=ReportingOption.CLOSED)

    assert [(each.start, each.extension) for each in report.zones] == expected


@zns("3.4.2.2.2")
def test_cut_extension_is_not_counted(ns):
    """A zone whose extension does not fit whole does not count in a partial report."""
    size = ns.report_command(0, 2, extended=True).receive - 4

    answer = ns.run(receive(ns.nsid, 0, size, extended=True, partial=True))

    assert Report(answer.data).count == 1


@zns("3.4.3")
def test_set_extension_without_support(bare):
    """Where ZDES is 0, Set Zone Descriptor Extension is an invalid field."""
    command = send(bare.nsid, bare.empty_zone().start, Action.SET_EXTENSION, bytes(64))

    expect(bare.submit(command), Status.INVALID_FIELD)


@zns("3.4.2")
def test_extended_report_without_support(bare):
    """Where ZDES is 0, Extended Report Zones is an invalid field."""
    expect(bare.submit(bare.report_command(0, 1, extended=True)), Status.INVALID_FIELD)
