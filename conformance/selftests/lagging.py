"""A pytest plugin that makes the direct path's drive somebody's, with values that lag.

Its counters, warnings and NUSE are brought up to date once in $LAG seconds of a virtual clock.
"""

import os
from dataclasses import replace

import pytest
from virtual_clock import Idle, VirtualClock

from nvmelab import limits
from nvmelab.paths.direct import DirectPath
from nvmelab.wire.admin import AdminOpcode
from nvmelab.wire.identify import Cns
from nvmelab.wire.logs import Lid

LAG = float(os.environ["LAG"])
_LOGS = (Lid.SMART, Lid.ENDURANCE_GROUP, Lid.FDP_STATISTICS)
_NUSE = slice(16, 24)
_REMAKING = (AdminOpcode.FORMAT_NVM, AdminOpcode.NAMESPACE_MANAGEMENT, AdminOpcode.SANITIZE)
_clock, _admin = VirtualClock(), DirectPath.admin


def _lagging_part(command):
    which = command.cdw10 & 0xFF
    if command.opcode == AdminOpcode.GET_LOG_PAGE and which in _LOGS:
        return slice(None)
    if command.opcode == AdminOpcode.IDENTIFY and which == Cns.NAMESPACE:
        return _NUSE
    return None


def _lagging_admin(path, command):
    completion, shown = _admin(path, command), vars(path).setdefault("shown", {})
    if command.opcode in _REMAKING:
        shown.clear()
    if completion.status or not (part := _lagging_part(command)):
        return completion
    data = bytearray(completion.data)
    data[part] = shown.setdefault((repr(command), _clock.now // LAG), data[part])
    return replace(completion, data=bytes(data))


def pytest_runtest_setup(item):
    if {"faults", "control"} & set(item.fixturenames):
        pytest.skip("only the emulator has a control socket, and its values never lag")
    limits.current.own = False
    limits.time, limits.Overload = _clock, Idle
    DirectPath.admin = _lagging_admin
