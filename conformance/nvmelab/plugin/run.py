"""The run as a whole: getting ready, being interrupted, the report and the exit status."""

import platform
import signal
import time
from collections.abc import Generator
from datetime import UTC, datetime
from importlib.metadata import version
from typing import NoReturn

import pytest

from nvmelab import report as reports
from nvmelab.errors import LabError, logs_as_text
from nvmelab.plugin.lab import Lab
from nvmelab.plugin.options import Options
from nvmelab.plugin.planning import is_skipped
from nvmelab.plugin.routes import STATION, Station, case_of
from nvmelab.report.results import SCHEMA, Result, Results, RunFacts, verdict
from nvmelab.report.text import printable

COULD_NOT_RUN = 2
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Run:
    def __init__(self, options: Options, lab: Lab) -> None:
        self.options = options
        self.lab = lab
        self.planned = 0
        self.error: LabError | None = None
        """Why the run could not begin."""
        self.signal: int | None = None
        """The signal that ended it."""
        self.results: Results | None = None
        """What the report says, once one is written."""
        self._tests: list[Result] = []
        self._started = datetime.now(UTC)
        self._clock = time.monotonic()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        option = session.config.option
        cases = [item for item in session.items if case_of(item)]
        collection_failed = session.testsfailed and not option.continue_on_collection_errors
        if not cases or collection_failed or option.collectonly or option.setuponly:
            return (yield)
        self.planned = len(cases)
        self._catch_signals(session.config)
        try:
            self._get_ready([item.stash[STATION] for item in cases if not is_skipped(item)])
        except LabError as error:
            self.error = error
            message = f"{error}\n{logs_as_text(error.logs)}".removesuffix("\n")
            pytest.exit(printable(message), COULD_NOT_RUN)
        return (yield)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if result := getattr(report, "nvmelab_result", None):
            self._tests.append(result)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        self.lab.close()
        if self.planned and not self.error:
            stopped = self._why_stopped(session)
            self._write(stopped)
            if stopped and not session.shouldfail:
                session.exitstatus = COULD_NOT_RUN
        try:
            yield
        except Exception:
            # An interrupted test's fixtures are torn down now, and find their rig closed.
            if not self.planned:
                raise

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.results:
            summary = f"nvmelab: {self.results['verdict']}, see {self.options.out / reports.PAGE}"
            terminalreporter.write_line(summary)

    def pytest_unconfigure(self) -> None:
        self.lab.close()

    def _get_ready(self, stations: list[Station]) -> None:
        out = self.options.out
        try:
            self.lab.prepare(dict.fromkeys(each.kernel for each in stations if each.kernel))
            if stations:
                self.lab.switch_to(stations[0])
        except OSError as error:
            raise LabError(f"the target could not be started: {error}") from error
        try:
            # If this process is killed outright, an older report does not stand in for this run's.
            self._write("the run is still going, or was killed")
        except OSError as error:
            raise LabError(
                f"cannot write the report to {out} ({error.strerror}): choose another --out"
            ) from error

    def _catch_signals(self, config: pytest.Config) -> None:
        def interrupt(number: int, frame: object) -> NoReturn:
            self.signal = number
            # Another would cut short the cleaning up and the report.
            for other in previous:
                signal.signal(other, signal.SIG_IGN)
            raise KeyboardInterrupt

        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler)

        # Under nohup, for one, a signal is ignored and has to stay so.
        caught = [n for n in _ENDING_SIGNALS if signal.getsignal(n) != signal.SIG_IGN]
        previous = {number: signal.getsignal(number) for number in caught}
        config.add_cleanup(restore)
        for number in caught:
            signal.signal(number, interrupt)

    def _why_stopped(self, session: pytest.Session) -> str | None:
        if self.signal:
            return f"interrupted by {signal.Signals(self.signal).name}"
        if session.shouldstop or len(self._tests) < self.planned:
            return str(session.shouldstop or session.shouldfail or "pytest stopped early")
        if all(test["outcome"] == "skipped" for test in self._tests):
            return "no test ran: every one was skipped"
        return None

    def _write(self, stopped: str | None) -> None:
        facts = RunFacts(
            nvmelab=version("nvmelab"),
            started=self._started.isoformat(timespec="seconds"),
            duration=round(time.monotonic() - self._clock, 3),
            host=f"{platform.system()} {platform.release()} {platform.machine()}",
            target=self.options.target.name,
            target_options=self.options.target.options(),
            paths=self.options.paths,
            guests=list(self.lab.guests.values()),
            planned=self.planned,
            stopped=stopped,
            kernel_options=list(self.options.kernel_options),
            expect=self.options.expect,
        )
        results = Results(
            schema=SCHEMA,
            verdict=verdict(self._tests, stopped),
            device=self.lab.device,
            run=facts,
            tests=self._tests,
        )
        reports.write(results, self.options.out)
        self.results = results


RUN = pytest.StashKey[Run]()
