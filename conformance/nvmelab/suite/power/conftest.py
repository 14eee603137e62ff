"""A power cut, which only the emulator can be given."""

import pytest

from nvmelab.device.kv import KeyValueNamespace
from nvmelab.device.zoned import ZonedNamespace


@pytest.fixture
def cut_power(driver, faults):
    """Cuts the power, by default losing all that may be lost, and starts the controller again."""

    def cut(keep="0%", seed=1):
        faults.power_cut(seed, keep)
        driver.initialise()

    return cut


@pytest.fixture
def zone(controller, seed, stack):
    """An Empty zone."""
    ns = ZonedNamespace.first(controller, seed)
    stack.enter_context(ns.emptied())
    return ns.empty_zone()


@pytest.fixture
def pairs(controller, seed, stack):
    """A key-value namespace."""
    return stack.enter_context(KeyValueNamespace.first(controller, seed).tidying())
