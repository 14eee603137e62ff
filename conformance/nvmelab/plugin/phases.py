"""Tells a `CaseRun` how each of a test's three phases ended."""

from pathlib import Path

import pytest

from nvmelab.errors import LabError, Unsupported
from nvmelab.explain import explain_crash, reword
from nvmelab.harness.case_run import WRONG_ANSWERS, CaseRun, skip_cause
from nvmelab.harness.routes import name_in_suite
from nvmelab.harness.sessions import KernelWarning, UnforeseenWarning
from nvmelab.report.results import Outcome
from nvmelab.report.text import printable
from nvmelab.safety.permit import Forbidden

_WRONG_ANSWERS = (*WRONG_ANSWERS, pytest.fail.Exception)


class Phases:
    def __init__(self, item: pytest.Item, run: CaseRun) -> None:
        self.run = run
        self.duration = 0.0
        self._item = item
        self._raised: BaseException | None = None

    def amend(self, call: pytest.CallInfo[None]) -> None:
        """Put the phase's exception in pytest's terms, before pytest makes its report."""
        self._raised = None
        if not call.excinfo:
            return
        # A `finally` that the guard refused would otherwise pass a failure off as a skip.
        error: BaseException | None = call.excinfo.value
        while isinstance(error, Forbidden):
            error = error.__context__
        if isinstance(error, AssertionError | LabError) and error is not call.excinfo.value:
            call.excinfo = pytest.ExceptionInfo.from_exception(error)
        self._raised = call.excinfo.value
        if isinstance(self._raised, AssertionError):
            reword(self._raised, self.run.declared.requirement)
        if call.when == "teardown":
            if self.run.is_needless_undo(self._raised):
                call.excinfo = None
        elif isinstance(self._raised, Unsupported):
            skip = pytest.skip.Exception(str(self._raised)).with_traceback(call.excinfo.tb)
            call.excinfo = pytest.ExceptionInfo.from_exception(skip)

    def judge(self, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
        """Take in one phase, and amend pytest's report of it to agree."""
        run = self.run
        self.duration += report.duration
        if run.loss:
            # Teardowns that trip over the closed session add nothing to the error already reported.
            report.outcome, report.longrepr = "passed", None
            return
        if report.skipped and isinstance(report.longrepr, tuple):
            run.skip(report.longrepr[2].removeprefix("Skipped: "), skip_cause(self._raised))
        elif report.skipped:
            run.skip(f"expected to fail: {report.wasxfail}", "no verdict")
        elif report.failed:
            self._take_failure(call, report)
        if call.when == "teardown":
            run.keep_logs()
        if report.failed:
            sections = {"last commands": "\n".join(run.commands), **run.logs}
            report.sections += [(name, printable(text)) for name, text in sections.items() if text]

    def _take_failure(self, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
        error = call.excinfo.value if call.excinfo else AssertionError(report.longreprtext)
        outcome: Outcome = "failed" if isinstance(error, _WRONG_ANSWERS) else "error"
        reason = call.excinfo.exconly(tryshort=True) if call.excinfo else ""
        mismatch = None
        if isinstance(error, AssertionError | pytest.fail.Exception):
            reason, mismatch = reword(error, self.run.declared.requirement)
        elif isinstance(error, LabError) and str(error):
            reason = str(error)
        elif outcome == "error":
            reason = explain_crash(error) or reason
        self.run.note(error)
        if call.when != "call" and not isinstance(error, KernelWarning | UnforeseenWarning):
            self.run.blame_fixture(error)
        traceback = self._traceback(call, report)
        self.run.fail(outcome, reason.partition("\n")[0], traceback, error, mismatch)
        # A teardown that fails may have left the device as no other test expects it.
        untidy = call.when == "teardown" and not isinstance(error, UnforeseenWarning)
        if isinstance(error, LabError | KernelWarning) or untidy:
            self.run.lose(error)
        vars(report)["nvmelab_outcome"] = outcome

    def _traceback(self, call: pytest.CallInfo[None], report: pytest.TestReport) -> str:
        """When the device is the cause, only the frames of tests and fixtures are of interest."""
        if not call.excinfo or not isinstance(call.excinfo.value, (LabError, *_WRONG_ANSWERS)):
            return report.longreprtext
        frames = call.excinfo.traceback
        unhooked = frames.filter(lambda frame: not frame.name.startswith("pytest_"))
        kept = unhooked.filter(lambda frame: self._is_test_code(Path(frame.path))) or frames[-1:]
        return str(call.excinfo.getrepr(style="short", tbfilter=lambda _: kept, chain=False))

    def _is_test_code(self, file: Path) -> bool:
        return file == self._item.path or name_in_suite(file) is not None


PHASES = pytest.StashKey[Phases]()
