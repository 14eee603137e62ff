"""What the tests of several controllers share."""

import pytest

from nvmelab.wire.features import Fid


def listen(controller, notices):
    """Enable only these notices, and leave a request for one. Returns the controller's driver."""
    controller.set_feature(Fid.EVENT_CONFIGURATION, notices)
    controller.path.driver.request_event()
    return controller.path.driver


def states(*chosen):
    """Runs a test with each of these ANA states as `state`."""
    return pytest.mark.parametrize("state", chosen, ids=str)
