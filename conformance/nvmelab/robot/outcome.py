"""Tells a case how Robot judged its test."""

from collections.abc import Mapping
from typing import Any

from robot.result import Keyword, TestCase

from nvmelab.harness.case_run import WRONG_ANSWERS, skip_cause
from nvmelab.report.results import Outcome
from nvmelab.robot.case import RobotCase
from nvmelab.robot.steps import failed_steps
from nvmelab.wire.text import Mismatch

_LIBRARY = "nvmelab.robot.NVMe"
_BROKEN = ("Variable '", "Resolving variable '", "Evaluating expression ", "Test timeout ")
"""How Robot's messages start when the fault is the test's own, or it ran out of time."""


def conclude(case: RobotCase, test: TestCase, places: Mapping[int, str]) -> None:
    """Judge the test, tidy up after it, and amend Robot's result to agree.

    `places` has the file and line of each keyword that failed, by the `id` of its result.
    """
    if test.skipped and case.unmet:
        if failed := failed_steps(test):
            test.status, test.message = "FAIL", failed[-1].message
        else:
            test.message = str(case.unmet)
    _judge(case, test, places)
    try:
        case.tidy()
    except Exception as error:
        case.note(error)
        case.blame_fixture(error)
        case.lose(error)
        _judge(case, test, places)
    case.keep_logs()


def _judge(case: RobotCase, test: TestCase, places: Mapping[int, str]) -> None:
    if case.loss and not test.failed:
        test.status, test.message = "FAIL", str(case.loss)
    if test.skipped:
        case.skip(_reason(test), skip_cause(case.unmet))
    elif test.failed:
        steps = failed_steps(test)
        calls = [step for step in steps if isinstance(step, Keyword)]
        lines = [f"{'  ' * n}{places.get(id(call), '')}{call}" for n, call in enumerate(calls)]
        outcome = _outcome(case, steps[-1] if steps else None)
        case.note(case.loss)
        frames = "\n".join([*lines, test.message])
        case.fail(outcome, _reason(test), frames, case.loss, _mismatch(case, test))


def _mismatch(case: RobotCase, test: TestCase) -> tuple[str, str] | None:
    """What was expected and what came, if the reason is a comparison of one of our keywords."""
    for error in reversed(case.errors):
        if isinstance(error, Mismatch) and error.expected and str(error) in _reason(test):
            return error.expected, error.actual
    return None


def _reason(test: TestCase) -> str:
    """Robot puts a heading before the failure of a setup, and before several."""
    lines = [line.strip() for line in test.message.splitlines() if line.strip()]
    return " ".join(lines[:2]) if lines[1:] and lines[0].endswith(":") else "".join(lines[:1])


def _outcome(case: RobotCase, last: Any) -> Outcome:
    if case.loss:
        return "failed" if isinstance(case.loss, AssertionError) else "error"
    # Without a step or its owner, the test is empty, its suite's setup failed, or it is misspelt.
    if not isinstance(last, Keyword) or not last.owner or last.message.startswith(_BROKEN):
        return "error"
    if last.owner == _LIBRARY:
        raised = [error for error in case.errors if str(error) in last.message]
        return "failed" if raised and isinstance(raised[-1], WRONG_ANSWERS) else "error"
    return "failed"
