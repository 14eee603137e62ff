"""Fixtures of the tests of polling."""

import pytest

from nvmelab.kernel_tests.passthrough_fixtures import *  # noqa: F403


@pytest.fixture
def latency(guest, control):
    """`latency(read="50ms")` replaces the drive's latency until the test ends."""
    yield lambda **table: control("latency", replace=table)
    if not guest.agent.channel.broken:
        control("latency", replace={})
