"""What a controller advertises of reservations, and how one without them refuses."""

import pytest

from nvmelab.device.expect import expect
from nvmelab.device.reservations import next_notification, notifications
from nvmelab.needs import (
    EFFECTS_LOG,
    PASSTHROUGH,
    RESERVATIONS,
    SELECT,
    TRANSPORT,
    needs,
    spec,
    version,
    without,
)
from nvmelab.suite.admin.helpers import capabilities
from nvmelab.wire import Status, admin, reservations
from nvmelab.wire.admin import ALL_NAMESPACES
from nvmelab.wire.features import Fid
from nvmelab.wire.identify import Cns, IndependentNamespace, Oncs
from nvmelab.wire.reservations import (
    Acquire,
    Kind,
    Notification,
    Register,
    Release,
    ReservationCapabilities,
    ReservationOpcode,
)

pytestmark = needs(PASSTHROUGH)

COMMANDS = {
    "register": lambda nsid: reservations.register(nsid, Register.REGISTER, new=1),
    "acquire": lambda nsid: reservations.acquire(nsid, Acquire.ACQUIRE, Kind.WRITE_EXCLUSIVE, 1),
    "release": lambda nsid: reservations.release(nsid, Release.CLEAR, 0, 1),
    "report": reservations.report,
}
each_command = pytest.mark.parametrize("command", COMMANDS.values(), ids=list(COMMANDS))
each_feature = pytest.mark.parametrize(
    "fid", [Fid.RESERVATION_MASK, Fid.RESERVATION_PERSISTENCE], ids=["mask", "persistence"]
)


@spec("Base 2.2", "8.1.22")
@needs(without(RESERVATIONS))
@each_command
def test_unadvertised_command(block_namespaces, command):
    """Without reservations, each of their commands fails with Invalid Command Opcode."""
    ns = block_namespaces[0]

    expect(ns.submit(command(ns.nsid)), Status.INVALID_OPCODE)


@spec("Base 2.2", "4.4", "5.1.25.1.29", "5.1.25.1.30")
@needs(without(RESERVATIONS))
@each_feature
def test_unadvertised_feature(controller, namespaces, fid):
    """Without reservations, their features can be neither read nor set."""
    nsid = namespaces[0].nsid

    expect(controller.submit(admin.get_features(fid, nsid=nsid)), Status.INVALID_FIELD)
    expect(controller.submit(admin.set_features(fid, 0, nsid=nsid)), Status.INVALID_FIELD)


@spec("Base 2.2", "5.1.12.1.6", "8.1.22")
@needs(EFFECTS_LOG)
def test_effects_log_agrees(controller):
    """The effects log lists all four commands if ONCS advertises reservations, and else none."""
    io = controller.effects().io

    listed = {opcode for opcode in ReservationOpcode if io[opcode].supported}

    assert listed == (set(ReservationOpcode) if controller.id.oncs & Oncs.RESERVATIONS else set())


@spec("Base 2.2", "5.1.13.2.8", "8.1.22")
@needs(RESERVATIONS, version(1, 3))
def test_capabilities(ns):
    """A namespace with reservations can keep them through a power loss, and has today's IEKEY."""
    rescap = ReservationCapabilities(ns.id.rescap)

    assert (rescap.persistence, rescap.ignores_key_as_in_1_3) == (1, 1)


@spec("NVM 1.2", "4.1.5.1")
@needs(RESERVATIONS, version(2, 0))
def test_both_structures_give_the_capabilities(controller, block_namespaces):
    """RESCAP is the same in Identify Namespace and in its command set independent form."""
    for ns in block_namespaces:
        independent = IndependentNamespace(controller.identify(Cns.INDEPENDENT_NAMESPACE, ns.nsid))

        assert independent.rescap == ns.id.rescap


@spec("Base 2.2", "4.1.1")
@needs(RESERVATIONS, TRANSPORT)
@each_command
def test_inactive_namespace(controller, ns, command):
    """A reservation command for an inactive NSID fails with Invalid Field in Command."""
    expect(ns.submit(command(controller.inactive_nsid())), Status.INVALID_FIELD)


@spec("Base 2.2", "5.1.25.1.29", "5.1.25.1.30")
@needs(RESERVATIONS)
@each_feature
def test_feature_of_all_namespaces_cannot_be_read(controller, fid):
    """Reading either feature with the broadcast NSID fails with Invalid Field in Command."""
    expect(controller.submit(admin.get_features(fid, nsid=ALL_NAMESPACES)), Status.INVALID_FIELD)


@spec("Base 2.2", "5.1.25.1.28", "5.1.25.1.30")
@needs(RESERVATIONS, SELECT, version(2, 1))
def test_features_that_cannot_be_saved(controller, ns):
    """Neither the Host Identifier nor Reservation Persistence is saveable."""
    persistence = admin.set_features(Fid.RESERVATION_PERSISTENCE, 1, nsid=ns.nsid, save=True)

    assert not capabilities(controller, Fid.HOST_IDENTIFIER).saveable
    assert not capabilities(controller, Fid.RESERVATION_PERSISTENCE, ns.nsid).saveable
    expect(controller.submit(persistence), Status.FEATURE_NOT_SAVEABLE)


@spec("Base 2.2", "5.1.12.1.32")
@needs(RESERVATIONS)
def test_empty_notification_log(controller):
    """With no notification waiting, the log is all zeros."""
    notifications(controller)

    assert next_notification(controller).raw == bytes(Notification.SIZE)
