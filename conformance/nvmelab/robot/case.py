"""One Robot test on one route: what its keywords hold, and what they have raised."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import pytest
from robot.api import SkipExecution

from nvmelab import limits
from nvmelab.bench.control import ControlRefused
from nvmelab.bench.guest import Guest
from nvmelab.device import Namespace
from nvmelab.errors import LabError, Unsupported
from nvmelab.harness.case_run import WRONG_ANSWERS, CaseRun
from nvmelab.harness.manager import SessionManager
from nvmelab.harness.options import Options
from nvmelab.harness.planning import Declared
from nvmelab.harness.routes import Case
from nvmelab.harness.sessions import GuestSession, KernelWarning

_HARMLESS = (*WRONG_ANSWERS, ControlRefused, ValueError, TypeError, LookupError)
"""Anything else, such as a timeout of Robot's, may have cut an exchange short."""


class RobotCase(CaseRun):
    """The device is started by the first keyword that needs it."""

    def __init__(
        self, manager: SessionManager, options: Options, case: Case, declared: Declared
    ) -> None:
        super().__init__(
            manager, options, case, declared, declared.session_key(case.route, options.target)
        )
        self.seed = f"{case.id.partition('::')[2]} {case.route}"
        self.stack = ExitStack()
        """Undoes the test's changes when it ends."""
        self.faults = ExitStack()
        """Ends its faults, before that. An emulator that was already running would keep them."""
        self.namespaces: list[Namespace] = []
        """Those in use, from the last that was chosen."""
        self.state: dict[str, Any] = {}
        """What else keywords keep for the length of a test."""
        self.errors: list[BaseException] = []
        """What keywords have raised, whether or not the test went on."""
        self.unmet: BaseException | None = None
        """The first need that was not met."""
        self._alarm: limits.Alarm | None = None

    @property
    def guest(self) -> Guest:
        if not self.declared.guest:
            raise ValueError("this keyword needs the guest: give the test the tag needs:guest")
        if not isinstance(session := self.session, GuestSession):
            raise Unsupported("the target is not in a guest of ours")
        return session.guest

    @contextmanager
    def step(self) -> Iterator[None]:
        """Around a keyword: an unmet need becomes a skip, and anything else is noted."""
        try:
            if self.loss:
                raise LabError(f"the device was lost earlier in the test: {self.loss}")
            self.require(*self.declared.needs)
            with self._timed():
                yield
        except (Unsupported, pytest.skip.Exception) as reason:
            self.unmet = self.unmet or reason
            raise SkipExecution(str(reason)) from None
        except BaseException as error:
            self.errors.append(error)
            self.note(error)
            if isinstance(error, KernelWarning) or not isinstance(error, _HARMLESS):
                self.lose(error)
            raise

    @contextmanager
    def _timed(self) -> Iterator[None]:
        """Holds the test to `--timeout`, unless it has a timeout of Robot's."""
        if not self.options.timeout or signal.getitimer(signal.ITIMER_REAL)[0]:
            yield
            return
        self._alarm = self._alarm or limits.Alarm(self.options.timeout)
        self._alarm.arm()
        try:
            yield
        finally:
            self._alarm.disarm()

    def lose(self, error: BaseException) -> None:
        with suppress(LabError, OSError):
            self.faults.close()
        super().lose(error)

    def tidy(self) -> None:
        """Undo the test's changes. Raises if the device may be left as no other test expects it."""
        if self.loss:
            return
        self.faults.close()
        try:
            self.stack.close()
        except Exception as error:
            if not self.is_needless_undo(error):
                raise
        self.finish()
