"""A run of `nvmelab robot`, in Robot's terms: getting ready, being interrupted, and its logs."""

import io
import signal
from collections.abc import Sequence
from types import FrameType

from rich.console import Console
from robot import result, running
from robot.api import ResultWriter
from robot.errors import DataError

from nvmelab import gate
from nvmelab.errors import LabError
from nvmelab.harness import costs
from nvmelab.harness.job import Job
from nvmelab.harness.options import Options
from nvmelab.harness.planning import Declared
from nvmelab.harness.progress import Progress
from nvmelab.harness.recorder import Recorder
from nvmelab.harness.routes import Route
from nvmelab.report.results import Evidence, Results
from nvmelab.robot.case import RobotCase
from nvmelab.robot.listener import Listener
from nvmelab.robot.plan import Plan, Planned

LOG, REPORT, OUTPUT = "robot-log.html", "robot-report.html", "robot-output.xml"


class Run(Listener):
    def __init__(
        self,
        options: Options,
        plan: Plan,
        variables: Sequence[str],
        baseline: gate.Baseline | None,
        console: Console,
    ) -> None:
        super().__init__(options)
        self.recorder = Recorder(options, Job(list(plan.selectors), None, None), baseline)
        self.recorder.plan["cases"] = len(plan.cases)
        self.recorder.plan["cost"] = costs.of_cases((p.case, p.key) for p in plan.cases.values())
        self.recorder.plan["unplanned"] = plan.unplanned
        self._plan, self._variables = plan, variables
        self._order = {id: place for place, id in enumerate(plan.cases)}
        self._progress = Progress(console, self.recorder)
        self._planned: Planned | None = None
        self._stopped: str | None = None

    def execute(self) -> Results:
        """Raises `LabError` if it cannot begin, and then leaves the previous report."""
        out, keys = self.options.out, [planned.key for planned in self._plan.cases.values()]
        self.manager.announce, self.manager.report = self._progress.announce, self.recorder.found
        dry = self.options.target.dry_run
        Listener.provided = self
        try:
            self.manager.get_ready(keys, keys[0])
            self.recorder.begin()
            for page in () if dry else (LOG, REPORT):
                (out / page).unlink(missing_ok=True)
            self._plan.suite.run(
                listener=self,
                variable=list(self._variables),
                output=None if dry else str(out / OUTPUT),
                log=None,
                console="quiet",
            )
        except DataError as error:
            raise LabError(str(error)) from error
        finally:
            Listener.provided = None
            self._progress.close()
            super().close()
        if not dry:
            ResultWriter(str(out / OUTPUT)).write_results(
                log=str(out / LOG), report=str(out / REPORT), stdout=io.StringIO()
            )
        return self.recorder.end(self._stopped, "Robot stopped early")

    # Robot calls these.

    def start_suite(self, data: running.TestSuite, suite: result.TestSuite) -> None:
        if not data.parent:
            self._catch_signals()
        if self._stopped or self.recorder.signal:
            data.tests.clear()
            data.suites.clear()

    def start_test(self, data: running.TestCase, test: result.TestCase) -> None:
        self._planned = self._plan.cases.get(data.id)
        self._progress.show(test.name)
        super().start_test(data, test)

    def end_suite(self, data: running.TestSuite, suite: result.TestSuite) -> None:
        if suite.has_teardown and suite.teardown.failed and not self.recorder.signal:
            self._blame_teardown(suite)

    def close(self) -> None:
        """`execute` ends the session."""

    # And `Listener` these.

    def route_for(self, declared: Declared) -> Route:
        if not self._planned:
            raise LabError("the test was added during the run: run such a suite with `robot`")
        return self._planned.case.route

    def record(self, case: RobotCase, data: running.TestCase, test: result.TestCase) -> None:
        super().record(case, data, test)
        if self.recorder.signal or self._stopped or "robot:exit" in test.tags or not self._planned:
            return
        duration = test.elapsed_time.total_seconds() - case.start_seconds
        entry = case.result(duration, self._rerun(self._planned))
        self._progress.add(self.recorder.add(self._order[data.id], entry, case.clues()))
        if case.loss and not self.manager.has_started(case.key.kernel):
            self._stopped = str(case.loss)

    def _catch_signals(self) -> None:
        """Robot's own handler stops the run, but does not say which signal came."""
        stop = signal.getsignal(signal.SIGTERM)

        def interrupt(number: int, frame: FrameType | None) -> None:
            # Another would cut short the cleaning up and the report.
            if not self.recorder.signal:
                self.recorder.signal = number
                if callable(stop):
                    stop(number, frame)

        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, interrupt)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, interrupt)

    def _blame_teardown(self, suite: result.TestSuite) -> None:
        """As Robot does, on each of the suite's tests."""
        message = f"Suite teardown failed: {suite.teardown.message}"
        for id, planned in self._plan.cases.items():
            entry = self.recorder.tests.get(self._order[id])
            if entry and id.startswith(f"{suite.id}-") and not entry["evidence"]:
                rerun = self.options.rerun(self._rerun(planned), planned.case.route)
                entry.pop("skip", None)
                entry["outcome"], entry["reason"] = "error", message.partition("\n")[0]
                entry["evidence"] = Evidence(
                    traceback=message, commands=[], logs={}, rerun=rerun, cause="test"
                )

    def _rerun(self, planned: Planned) -> list[str]:
        return ["robot", *planned.selector, *(f"--variable={each}" for each in self._variables)]
