"""The settings of polled rings."""

from nvmelab.agent.ring import Setup

POLLED = Setup.BIG | Setup.IOPOLL
AWAKE_MS = 600_000
"""An idle time that keeps an SQ thread awake for any test."""
