"""Gives each test a live session, a time limit and a verdict."""

from collections.abc import Callable, Generator, Iterator
from typing import Any

import pytest
from _pytest.assertion import util as assertion

from nvmelab import limits
from nvmelab.bench.faults import Faults
from nvmelab.bench.guest import Guest
from nvmelab.harness.case_run import CaseRun
from nvmelab.harness.manager import SessionManager
from nvmelab.harness.options import Options
from nvmelab.harness.routes import Route
from nvmelab.harness.sessions import GuestSession, Session
from nvmelab.paths.base import Path
from nvmelab.plugin.phases import PHASES, Phases
from nvmelab.plugin.planning import PLANNED
from nvmelab.plugin.runner import needs_session


class Execution:
    """The report of a test's teardown carries its result, as `nvmelab_result`."""

    def __init__(self, options: Options, manager: SessionManager) -> None:
        self._options = options
        self._manager = manager
        self._phases: Phases | None = None
        self._alarm: limits.Alarm | None = None
        self._in_phase = False

    @pytest.fixture
    def path(self, nvmelab_session: Session, nvmelab_route: Route) -> Path:
        """A live path to the device. The test runs once on each chosen path."""
        return nvmelab_session.path(nvmelab_route.path)

    @pytest.fixture
    def guest(self, nvmelab_session: GuestSession) -> Guest:
        """A booted guest with the device attached. The test runs once on each chosen kernel."""
        return nvmelab_session.guest

    @pytest.fixture
    def control(self, nvmelab_case: CaseRun) -> Callable[..., Any]:
        """Sends a command to the emulator's control socket. Other targets leave the test out."""
        return nvmelab_case.emulator.control

    @pytest.fixture
    def faults(self, nvmelab_case: CaseRun) -> Iterator[Faults]:
        """The emulator's faults. Rules that the test adds end with it."""
        faults = nvmelab_case.emulator.faults
        before = {rule.name for rule in faults.rules()}
        yield faults
        if not nvmelab_case.loss:
            for rule in faults.rules():
                if rule.name not in before:
                    rule.close()

    @pytest.fixture
    def firmware_image(self) -> Callable[[bytes, int], bytes]:
        """Makes a valid image from a revision and a size, or skips if the target cannot."""
        return self._options.target.firmware_image

    @pytest.fixture
    def nvmelab_session(self, nvmelab_case: CaseRun) -> Session:
        """What `path` and `guest` stand on."""
        return nvmelab_case.session

    @pytest.fixture
    def nvmelab_case(
        self, request: pytest.FixtureRequest, nvmelab_route: Route
    ) -> Iterator[CaseRun]:
        """The running case, whose device has what the test needs."""
        run: CaseRun = request.node.stash[PHASES].run
        run.session.path(nvmelab_route.path)
        run.require(*run.declared.needs)
        yield run
        run.finish()

    # Outside pytest-timeout's wrapper, so that a boot does not count against a test's limit.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._phases = None
        if planned := item.stash.get(PLANNED, None):
            run = CaseRun(self._manager, self._options, planned.case, planned.declared, planned.key)
            self._phases = item.stash[PHASES] = Phases(item, run)
            if not item.get_closest_marker("timeout") and item.config.getoption("timeout") is None:
                item.add_marker(pytest.mark.timeout(limits.current.test))
            failure = run.start() if needs_session(item) else None
            if failure and not self._manager.has_started(planned.key.kernel):
                item.session.shouldstop = str(failure)
        try:
            return (yield)
        finally:
            # The case holds its session, which would keep a closed device's memory mapped.
            if self._phases:
                del item.stash[PHASES]

    @pytest.hookimpl(tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> bool | None:
        """Make a timeout a `TargetLost`. Left alone, it would pass for a failed assertion."""
        if PLANNED not in item.stash:
            return None
        self._alarm = limits.Alarm(settings.timeout)
        if self._in_phase:
            self._alarm.arm()
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_timeout_cancel_timer(self, item: pytest.Item) -> bool | None:
        if PLANNED not in item.stash:
            return None
        self._alarm = None
        limits.Alarm.disarm()
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, None, None]:
        """The alarm rings only in a phase. Between them, it would bring down pytest itself."""
        __tracebackhide__ = True
        if self._phases:
            # `explain` replaces pytest's comparison, which in CI takes minutes on a megabyte.
            assertion._reprcompare = None
        try:
            self._in_phase = True
            if self._alarm:
                self._alarm.arm()
            return (yield)
        finally:
            self._in_phase = False
            if self._alarm:
                self._alarm.disarm()

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if phases := item.stash.get(PHASES, None):
            phases.amend(call)
        report = yield
        if phases:
            phases.judge(call, report)
            if call.when == "teardown":
                rerun = ["run", phases.run.case.selector]
                vars(report)["nvmelab_result"] = phases.run.result(phases.duration, rerun)
                vars(report)["nvmelab_clues"] = phases.run.clues()
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """Have pytest's terminal tell failures from errors as the report does."""
        words = {"failed": ("failed", "F", "FAILED"), "error": ("error", "E", "ERROR")}
        return words.get(getattr(report, "nvmelab_outcome", ""))
