"""What outlasts a reset, and a loss of power."""

import pytest

from nvmelab.device.expect import expect
from nvmelab.device.reservations import VACANT, ReservationStatus
from nvmelab.needs import PASSTHROUGH, RESERVATIONS, foundation, needs, spec
from nvmelab.suite.reservations.support import EA, THEIRS, restart
from nvmelab.wire import Status
from nvmelab.wire.admin import AdminOpcode
from nvmelab.wire.features import Fid
from nvmelab.wire.reservations import Persistence

pytestmark = needs(PASSTHROUGH, RESERVATIONS)

PTPL = Fid.RESERVATION_PERSISTENCE


def persists(ns):
    """The Persist Through Power Loss state, on which the feature and the report must agree."""
    state = ns.controller.feature(PTPL, nsid=ns.nsid)
    assert ns.report().persists == state
    return state


@pytest.fixture
def held(driver, ns):
    """The standing of `ns` once a host with an identifier has reserved it."""
    restart(ns.controller)
    ns.reserve(EA)
    return ReservationStatus(EA, {ns.key}, {ns.key})


@spec("Base 2.2", "5.1.25.1.30", "7.6")
def test_register_changes_the_state(ns):
    """CPTPL sets the state, clears it, or leaves it as it is."""
    states = []
    for change in (Persistence.ON, Persistence.UNCHANGED, Persistence.OFF, Persistence.UNCHANGED):
        ns.register(change)
        states.append(persists(ns))

    assert states == [1, 1, 0, 0]


@spec("Base 2.2", "5.1.25.1.30")
@foundation((AdminOpcode.SET_FEATURES, PTPL))
def test_feature_changes_the_state(controller, ns):
    """Set Features sets and clears the state that the report gives."""
    for state in (1, 0):
        controller.set_feature(PTPL, state, nsid=ns.nsid)

        assert persists(ns) == state


@spec("Base 2.2", "5.1.25.1.30")
def test_state_belongs_to_the_namespace(ns, rival):
    """One host sees the state that another has set."""
    ns.register(Persistence.ON)

    assert persists(rival) == 1


@spec("Base 2.2", "8.1.22.1")
def test_controller_reset(ns, held):
    """A reservation outlasts a controller reset, and its host has its rights back by name."""
    lba, data = ns.fill(1)

    restart(ns.controller, THEIRS)
    expect(ns.submit(ns.read_command(lba, 1)), Status.RESERVATION_CONFLICT)
    restart(ns.controller)

    assert ns.standing() == held
    assert ns.read(lba, 1) == data


@spec("Base 2.2", "8.1.22.1")
def test_subsystem_reset(ns, held, reset_subsystem):
    """A reservation outlasts an NVM Subsystem Reset, although PTPL is off."""
    reset_subsystem()

    restart(ns.controller)

    assert ns.standing() == held


@spec("Base 2.2", "5.1.25.1.30", "8.1.22.1")
@pytest.mark.parametrize("state", [0, 1], ids=["off", "on"])
def test_power_loss(controller, ns, held, faults, state):
    """Reservation and registration outlast a loss of power only with PTPL, which does too."""
    controller.set_feature(PTPL, state, nsid=ns.nsid)

    faults.power_cut(keep="100%")

    restart(controller)
    assert (ns.standing(), persists(ns)) == (held if state else VACANT, state)
