"""Namespaces with the Streams directive enabled, which have no stream open and no resources."""

import pytest

from nvmelab.device.directives import StreamedNamespace
from nvmelab.device.placement import EnduranceGroup
from nvmelab.needs import DIRECTIVES
from nvmelab.suite.nvm.support import require
from nvmelab.wire.directives import Directive

FEWEST_STREAMS = 4


@pytest.fixture
def first(controller, seed):
    """The first NVM namespace that the suite can write to, with its directives as they are."""
    require(controller, DIRECTIVES)
    return StreamedNamespace.first(controller, seed)


@pytest.fixture
def stream_on(controller, stack):
    def enable(ns):
        if Directive.STREAMS not in ns.directives().supported:
            pytest.skip("the controller does not support the Streams directive")
        if controller.id.fdp and EnduranceGroup(controller, ns.id.endgid).mode().enabled:
            pytest.skip("Flexible Data Placement is enabled, which rules out streams")
        stack.enter_context(ns.switched(Directive.STREAMS, False))
        ns.switch(Directive.STREAMS, True)
        if ns.parameters().nssa < FEWEST_STREAMS:
            pytest.skip(f"fewer than {FEWEST_STREAMS} streams are available")
        return ns

    return enable


@pytest.fixture
def ns(first, stream_on):
    return stream_on(first)


@pytest.fixture
def other(controller, seed, ns, stream_on):
    """A second such namespace."""
    if len(usable := StreamedNamespace.usable(controller, seed)) < 2:
        pytest.skip("the controller has only one NVM namespace")
    return stream_on(usable[1])
