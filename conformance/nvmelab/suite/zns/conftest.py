"""Zoned namespaces that start and end with every zone reset, and zones in any state."""

import pytest

from nvmelab.device.zoned import ZonedNamespace
from nvmelab.needs import APPEND
from nvmelab.suite.nvm.support import require
from nvmelab.suite.zns.support import READERS, WRITERS, WRITTEN
from nvmelab.wire.zns import Action, State

_FAILURES = {State.READ_ONLY: "read-only", State.OFFLINE: "offline"}


@pytest.fixture
def zoned_namespaces(controller, seed):
    """Every zoned namespace, as it is."""
    return ZonedNamespace.all(controller, seed)


@pytest.fixture
def ns_with(controller, seed, stack):
    """Gives the first that is `wanted`. `feature` completes "no zoned namespace has ..."."""

    def find(wanted, feature):
        for candidate in ZonedNamespace.each_usable(controller, seed):
            if wanted(candidate):
                stack.enter_context(candidate.emptied())
                return candidate
        pytest.skip(f"no zoned namespace has {feature}")

    return find


@pytest.fixture
def ns(ns_with):
    """The first zoned namespace that the suite can write to."""
    return ns_with(lambda ns: True, "room for data")


@pytest.fixture
def zone(ns):
    """An Empty zone of `ns`."""
    return ns.empty_zone()


@pytest.fixture
def extensible(ns_with):
    return ns_with(lambda ns: ns.extension_size, "zone descriptor extensions")


@pytest.fixture
def befall(request, stack):
    """Has the emulator do to a zone what no host can, and undo it afterwards."""

    def befall(zone, condition):
        control = request.getfixturevalue("control")
        stack.callback(control, "zone", nsid=zone.ns.nsid, zone=zone.index, become="new")
        control("zone", nsid=zone.ns.nsid, zone=zone.index, become=condition)

    return befall


@pytest.fixture
def put(befall):
    """Takes an Empty zone to a state, and returns the `WRITTEN` blocks that it wrote on the way."""

    def put(zone, state):
        if state == State.EMPTY:
            return b""
        if state == State.EXPLICITLY_OPENED:
            zone.act(Action.OPEN)
        data = zone.write(0, WRITTEN)
        if state in _FAILURES:
            befall(zone, _FAILURES[state])
        elif state in (State.CLOSED, State.FULL):
            zone.act(Action.CLOSE if state == State.CLOSED else Action.FINISH)
        assert zone.standing().state == state
        return data

    return put


@pytest.fixture
def one_of_each(ns, put):
    """Gives a zone of `ns` in each of these states, by state."""

    def build(states):
        if ns.max_open < 2 or ns.max_active < 4:
            pytest.skip("the test needs two open zones, and four active ones")
        zones = {state: ns.empty_zone() for state in states}
        # The open ones come last, so that the controller has no cause to close them.
        for state in sorted(states, reverse=True):
            put(zones[state], state)
        return zones

    return build


@pytest.fixture(params=WRITERS)
def writing(request, controller):
    """Builds a command that writes at an address, from a zone, an offset and a block count."""
    return _builder(controller, *WRITERS[request.param])


@pytest.fixture(params=[*WRITERS, "append"])
def adding(request, controller):
    """As `writing`, and also builds a Zone Append, which has no use for the offset."""
    if request.param in WRITERS:
        return _builder(controller, *WRITERS[request.param])
    require(controller, APPEND)
    return lambda zone, offset, blocks: zone.append_command(zone.ns.pattern(blocks))


@pytest.fixture(params=READERS)
def reading(request, controller):
    """Builds a command that reads, from a namespace, an address and the data that is there."""
    return _builder(controller, *READERS[request.param])


def _builder(controller, needed, build):
    if needed:
        require(controller, needed)
    return build
