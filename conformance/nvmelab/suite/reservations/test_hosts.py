"""The Host Identifier, which says whose a controller is."""

import pytest

from nvmelab.device.expect import expect
from nvmelab.device.reservations import ReservationStatus, name_host
from nvmelab.needs import (
    RESERVATIONS,
    TRANSPORT,
    Capability,
    needs,
    on_drive,
    spec,
    version,
    without,
)
from nvmelab.suite.reservations.support import EA, OURS, THEIRS, WE, restart
from nvmelab.wire import Status, reservations
from nvmelab.wire.reservations import EXTENDED, SHORT, get_host_identifier, set_host_identifier

# Only a reset takes an identifier back.
pytestmark = needs(TRANSPORT, RESERVATIONS)

LONG_IDENTIFIERS = Capability(
    "support a 128-bit Host Identifier", lambda c: c.id.extended_host_identifier
)
each_size = pytest.mark.parametrize(
    "size",
    [
        pytest.param(SHORT, id="64-bit"),
        pytest.param(EXTENDED, id="128-bit", marks=needs(LONG_IDENTIFIERS)),
    ],
)


@pytest.fixture
def nameless(path, ns):
    """`ns`, on a controller that has just been reset."""
    path.restore()
    return ns


@spec("Base 2.2", "5.1.25.1.28")
@needs(version(2, 1))
@each_size
def test_identifier_is_set_once(controller, nameless, size):
    """The identifier starts as zero, can be set once, and is zero again after a reset."""
    get = get_host_identifier(size)
    identifier = name_host(controller, OURS, size)

    expect(controller.submit(set_host_identifier(THEIRS[:size])), Status.COMMAND_SEQUENCE_ERROR)
    assert controller.run(get).data == identifier

    controller.path.restore()
    assert controller.run(get).data == bytes(size)


@spec("Base 2.2", "5.1.25.1.28")
@needs(without(LONG_IDENTIFIERS))
@on_drive("multipath")
def test_unadvertised_long_identifier(controller, nameless):
    """A 128-bit identifier is an invalid field unless it is advertised."""
    expect(controller.submit(set_host_identifier(OURS)), Status.INVALID_FIELD)


@spec("Base 2.2", "7.8")
@each_size
def test_report_names_the_host(controller, nameless, size):
    """The report gives the identifier in its own format, and refuses the other format."""
    identifier = name_host(controller, OURS, size)
    nameless.reserve(WE)

    other = nameless.submit(reservations.report(nameless.nsid, extended=size == SHORT))

    expect(other, Status.HOST_IDENTIFIER_INCONSISTENT)
    assert nameless.report().registrants == [(nameless.key, True, identifier, controller.id.cntlid)]


@spec("Base 2.2", "5.1.25.1.28")
@needs(LONG_IDENTIFIERS)
@each_size
def test_one_size_in_a_subsystem(controller, beside, size):
    """A controller refuses an identifier of another size than the other controller's."""
    name_host(beside.controller, THEIRS, SHORT)
    if size == EXTENDED:
        restart(beside.controller, THEIRS)

    answer = controller.submit(set_host_identifier(OURS[: SHORT + EXTENDED - size]))

    expect(answer, Status.HOST_IDENTIFIER_INCONSISTENT)


@spec("Base 2.2", "8.1.22")
def test_host_without_an_identifier(controller, nameless):
    """Without an identifier a host registers, or is told to set one, as it is if RHII says so."""
    optional = [] if controller.id.reservations_need_identifier else [Status.SUCCESS]

    answer = nameless.submit(nameless.register_command())

    expect(answer, Status.HOST_IDENTIFIER_NOT_INITIALIZED, *optional)


@spec("Base 2.2", "8.1.22")
def test_host_without_an_identifier_is_shut_out(ns, beside):
    """A host that has no identifier conflicts with another's reservation."""
    name_host(ns.controller, OURS)
    ns.reserve(EA)

    expect(beside.submit(beside.read_command(0, 1)), Status.RESERVATION_CONFLICT)


def reserve_without_an_identifier(ns):
    if ns.submit(ns.register_command()).status == Status.HOST_IDENTIFIER_NOT_INITIALIZED:
        pytest.skip("the controller has reservations only for a host with an identifier")
    ns.reserve(EA)


@spec("Base 2.2", "5.1.25.1.28")
def test_zero_identifiers_are_different_hosts(ns, beside):
    """Two controllers whose identifiers are both zero do not share a reservation."""
    reserve_without_an_identifier(ns)

    expect(beside.submit(beside.read_command(0, 1)), Status.RESERVATION_CONFLICT)


@spec("Base 2.2", "8.1.22")
def test_reservation_stays_with_identifier_zero(controller, nameless):
    """A reservation made without an identifier does not pass to the one that is set later."""
    reserve_without_an_identifier(nameless)

    name_host(controller, OURS)

    expect(nameless.submit(nameless.read_command(0, 1)), Status.RESERVATION_CONFLICT)


@spec("Base 2.2", "5.1.25.1.28")
def test_reset_ends_a_reservation_without_an_identifier(controller, nameless):
    """A reservation made without an identifier does not outlast a reset."""
    reserve_without_an_identifier(nameless)

    controller.path.restore()

    assert nameless.standing() == ReservationStatus(0, set(), set())


@spec("Base 2.2", "7.8")
def test_report_names_each_host(ns, rival):
    """Each registrant is reported with its own identifier and controller."""
    ns.register()
    rival.register()

    found = {each.key: (each.host[:SHORT], each.cntlid) for each in ns.report().registrants}

    assert found == {
        ns.key: (OURS[:SHORT], ns.controller.id.cntlid),
        rival.key: (THEIRS[:SHORT], rival.controller.id.cntlid),
    }


@spec("Base 2.2", "8.1.22", "8.1.22.3")
def test_rights_on_every_controller_of_a_host(ns, twin):
    """A host that reserves through one controller writes and releases through the other."""
    ns.reserve(EA)

    lba, data = twin.fill(1)
    twin.run(twin.release_command(EA))

    assert ns.read(lba, 1) == data
    assert ns.standing() == ReservationStatus(0, {ns.key}, set())


@spec("Base 2.2", "8.1.22.3")
def test_one_key_on_every_controller_of_a_host(ns, twin):
    """A host cannot register a second key through its other controller, but can replace it."""
    ns.register()
    new = ns.new_key()

    expect(twin.submit(twin.register_command(new)), Status.RESERVATION_CONFLICT)
    twin.run(twin.replace_command(new))

    ns.run(ns.acquire_command(WE, new))
    assert ns.standing() == ReservationStatus(WE, {new}, {new})


@spec("Base 2.2", "7.8")
@needs(version(2, 1))
def test_registrant_without_a_controller(ns, rival):
    """A registrant that no controller belongs to any more is reported with CNTLID FFFFh."""
    rival.register()

    restart(rival.controller, b"a third host")

    assert [(each.key, each.cntlid) for each in ns.report().registrants] == [(rival.key, 0xFFFF)]
