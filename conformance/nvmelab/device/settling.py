"""Judges values that a real drive updates lazily: counters, utilisation and warnings."""

import functools
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from nvmelab import limits
from nvmelab.errors import DeviceLacks
from nvmelab.wire.layout import fields_of
from nvmelab.wire.text import Mismatch

P = ParamSpec("P")
T = TypeVar("T")
_remeasuring = ContextVar("remeasuring", default=False)


class WrongChange(Mismatch):
    """Either the drive is wrong, or a gauge's first reading still lacked earlier work."""


def settled(read: Callable[[], T], wanted: Callable[[T], object], what: str = "A value") -> T:
    """The first reading that is as wanted, or else the last when the drive's time is up."""
    readings: list[T] = []

    def arrived() -> object:
        readings[:] = [read()]
        return wanted(readings[0])

    limits.comes_true(f"{what} to settle", arrived)
    return readings[0]


class Gauge:
    """A field of whatever `read` returns, measured from now.

    Its test needs `remeasured`, unless nothing before it can have changed the field. An `optional`
    field that stays zero is one that the drive does not report.
    """

    def __init__(self, read: Callable[[], object], field: str, optional: bool = False) -> None:
        self._read, self._field, self._optional = read, field, optional
        if _remeasuring.get():
            limits.comes_true(f"{field} to settle", lambda: False)
        first = read()
        self.before = int(getattr(first, field))
        wired = fields_of(type(first)).get(field)
        self._name = wired.describe(type(first)) if wired else field.replace("_", " ")

    def now(self) -> int:
        return int(getattr(self._read(), self._field))

    def expect_change(self, least: int, most: float | None = None) -> None:
        """Wait for it to have changed by `least`, or by anything from that to `most`."""
        __tracebackhide__ = True
        top = least if most is None else most
        value = settled(self.now, lambda now: least <= now - self.before <= top, self._field)
        if self._optional and not value:
            raise DeviceLacks(f"the controller does not report {self._field.replace('_', ' ')}")
        if not least <= value - self.before <= top:
            span = {least: "", math.inf: " or more"}.get(top, f" to {top:+}")
            due = f"{least:+}{span}"
            change = f"{value - self.before:+}, from {self.before} to {value}"
            raise WrongChange(
                f"expected {self._name} to change by {due}, got {change}",
                f"{self._name} changes by {due}",
                f"it changed by {change}",
            )


def remeasured(test: Callable[P, None]) -> Callable[P, None]:
    """If a gauge is wrong on somebody's drive, run the test again and let each settle first.

    So a drive whose values are always current is never waited for.
    """

    @functools.wraps(test)
    def run(*arguments: P.args, **named: P.kwargs) -> None:
        __tracebackhide__ = True
        try:
            return test(*arguments, **named)
        except WrongChange:
            if limits.current.own:
                raise
        token = _remeasuring.set(True)
        try:
            return test(*arguments, **named)
        finally:
            _remeasuring.reset(token)

    return run
