"""The run as a whole, in pytest's terms: being interrupted, progress and the exit status."""

from collections.abc import Generator

import pytest

from nvmelab import gate
from nvmelab import report as reports
from nvmelab.errors import COULD_NOT_RUN, LabError
from nvmelab.harness.manager import Findings, SessionManager
from nvmelab.harness.progress import Progress
from nvmelab.harness.recorder import Plan, Recorder
from nvmelab.plugin import signals
from nvmelab.plugin.runner import give_up
from nvmelab.report import drift, terminal
from nvmelab.report.text import printable


class Run:
    """It is the `Listener` of the `Runner` in this process, or of those in its workers."""

    def __init__(self, recorder: Recorder, manager: SessionManager) -> None:
        self.recorder, self.manager, self.options = recorder, manager, recorder.options
        self.progress: Progress | None = None
        """`nvmelab run` has one, and pytest has its own."""
        self.error: LabError | None = None
        """Why the run could not begin."""
        self.broken: str | None = None
        """Why pytest or a worker gave up."""
        self._unreported_failures: set[str] = set()

    @property
    def planned(self) -> int:
        return self.recorder.plan["cases"]

    def plan(self, plan: Plan) -> None:
        self.recorder.plan = plan

    def refuse(self, message: str, logs: dict[str, str]) -> None:
        self.error = self.error or LabError(message, logs)

    def announce(self, activity: str) -> None:
        if self.progress:
            self.progress.announce(activity)

    def found(self, findings: Findings) -> None:
        self.recorder.found(findings)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if self.error:
            give_up(self.error)
        if self.planned or session.config.pluginmanager.hasplugin("dsession"):
            signals.catch(session.config, lambda number: setattr(self.recorder, "signal", number))
        return (yield)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if self.progress:
            self.progress.show(nodeid.partition("::")[2])
        if self.planned and not self.recorder.results:
            try:
                self.recorder.begin()
            except LabError as error:
                self.error = error
                give_up(error)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self) -> None:
        # A test's `finally` may have raised an error of its own in place of the interruption.
        if self.recorder.signal:
            raise KeyboardInterrupt

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._unreported_failures.add(report.nodeid)
        if result := getattr(report, "nvmelab_result", None):
            self._unreported_failures.discard(report.nodeid)
            place = getattr(report, "item_index", len(self.recorder.tests))
            shown = self.recorder.add(place, result, getattr(report, "nvmelab_clues", None))
            if self.progress:
                self.progress.add(shown, getattr(report, "worker_id", ""))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.progress:
            self.progress.close()
        if self.error:
            session.exitstatus = COULD_NOT_RUN
        elif self.planned:
            stopped = self.broken or (str(session.shouldstop) if session.shouldstop else None)
            results = self.recorder.end(stopped, str(session.shouldfail or "pytest stopped early"))
            if results["run"]["stopped"]:
                if not session.shouldfail:
                    session.exitstatus = gate.exit_status(results)
            elif self.recorder.baseline and session.exitstatus in (0, 1):
                others_failed = bool(self._unreported_failures)
                session.exitstatus = gate.exit_status(results) or int(others_failed)
        elif self.recorder.baseline and not session.config.option.collectonly:
            self.error = LabError("no test of a device ran, so the baseline is not met")
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.broken = f"pytest itself failed with {excinfo.exconly()}"

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._unreported_failures.add(report.nodeid)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        results = self.recorder.results
        if self.error or not results:
            for change in self.manager.left_changed:
                terminalreporter.write_line(printable(f"LEFT CHANGED: {change}"))
        if self.error:
            terminalreporter.write_line(printable(f"nvmelab: {self.error}"))
        elif results:
            lines = [*terminal.drift_lines(drift.of(results)), *terminal.warnings(results)]
            for line in (*lines, *terminal.gate_summary(results)):
                terminalreporter.write_line(line.plain)
            summary = f"nvmelab: {results['verdict']}, see {self.options.out / reports.PAGE}"
            terminalreporter.write_line(summary)


RUN = pytest.StashKey[Run]()
