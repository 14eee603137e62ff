"""A namespace that two controllers share, new ones, and ANA states on demand."""

import pytest

from nvmelab.device import BlockNamespace
from nvmelab.device.ana import ana_log
from nvmelab.device.management import scratch_from, setting_of
from nvmelab.suite.admin.helpers import SCRATCH_BLOCKS
from nvmelab.wire.ana import AnaCapabilities, AnaState
from nvmelab.wire.management import create_namespace


@pytest.fixture
def far(ns, second, seed):
    """`ns` through the second controller."""
    if not (ns.id.shared and ns.nsid in second.active_nsids()):
        pytest.skip("the controllers do not share the first NVM namespace")
    return BlockNamespace(second, ns.nsid, f"{seed} second")


@pytest.fixture
def creation(controller, ns):
    """Makes the command that creates a small namespace."""
    setting = setting_of(controller, ns.nsid)
    return lambda **fields: create_namespace(SCRATCH_BLOCKS, setting, **fields)


@pytest.fixture
def create(controller, creation, stack):
    """Creates an unattached namespace for the length of the test, and returns its NSID."""

    def create(**fields):
        return stack.enter_context(scratch_from(controller, creation(**fields), attached=False))

    return create


@pytest.fixture
def enter(control):
    """`enter(ns, state)` puts the namespace's group in a state at its controller, for this test."""
    before = {}

    def enter(ns, state):
        controller, group = ns.controller, ns.id.anagrpid
        if not AnaCapabilities(controller.id.anacap).reports(state):
            pytest.skip(f"the controller does not report the ANA state {state}")
        if (where := (controller.id.cntlid, group)) not in before:
            before[where] = AnaState(ana_log(controller, retain_event=True).group(group).state)
        control("ana", controller=where[0], group=group, state=str(state))

    yield enter
    for (cntlid, group), state in before.items():
        control("ana", controller=cntlid, group=group, state=str(state))
