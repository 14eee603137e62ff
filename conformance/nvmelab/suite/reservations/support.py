"""What the tests of reservations share."""

import pytest

from nvmelab.device.reservations import name_host, notifications
from nvmelab.wire.reservations import Kind

WE, EA = Kind.WRITE_EXCLUSIVE, Kind.EXCLUSIVE_ACCESS
WE_REGISTRANTS = Kind.WRITE_EXCLUSIVE_REGISTRANTS_ONLY
EA_REGISTRANTS = Kind.EXCLUSIVE_ACCESS_REGISTRANTS_ONLY
WE_ALL, EA_ALL = Kind.WRITE_EXCLUSIVE_ALL_REGISTRANTS, Kind.EXCLUSIVE_ACCESS_ALL_REGISTRANTS

OURS, THEIRS = b"first host, ours", b"other host, them"


def kinds(*chosen):
    """Runs a test with each of these reservation types as `kind`; by default with all six."""
    return pytest.mark.parametrize("kind", chosen or Kind, ids=lambda kind: kind.name.lower())


def restart(controller, name=OURS):
    """Reset the controller, which forgets its Host Identifier, and give it this one."""
    controller.path.restore()
    return name_host(controller, name)


def heard(ns):
    """The types of the notifications that wait at the namespace's controller, which are for it."""
    waiting = notifications(ns.controller)
    assert {each.nsid for each in waiting} <= {ns.nsid}
    return [each.type for each in waiting]
