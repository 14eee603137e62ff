"""Fixtures of these tests."""

from nvmelab.kernel_tests.passthrough_fixtures import *  # noqa: F403
