"""Holds a run's results to a baseline. See docs/reference/gate.md."""

from collections.abc import Container, Iterator
from typing import Literal

from nvmelab.gate.baseline import WRONG, Baseline, Key, key_of, outcome_of
from nvmelab.report import drift
from nvmelab.report.results import Finding, Gate, Result, Results, exit_status, is_short

__all__ = ["Baseline", "apply", "exit_status"]

_SHARED_CAUSE = "the baseline has it as blocked by another failure"


def apply(results: Results, baseline: Baseline, elsewhere: Container[Key] = ()) -> None:
    """Add the gate to `results`, and its reason to each known failure.

    `elsewhere` are the cases that other shards run.
    """
    findings = []
    for test in results["tests"]:
        test.pop("known", None)
        if finding := _difference(test, baseline):
            findings.append(finding)
        elif test["outcome"] in WRONG:
            test["known"] = baseline.reason(key_of(test)) or _SHARED_CAUSE
    # What an interrupted run did not reach has not vanished.
    if not is_short(results):
        findings += _missing(results["tests"], baseline, elsewhere)
    results["gate"] = Gate(baseline=str(baseline.file), findings=findings)
    # The parts of a merged run may each have drifted in their own way.
    recorded = [part["run"].get("software", {}) for part in results.get("parts", [])]
    if drifted := drift.distinct(
        each
        for software in (drift.software_of(results), *recorded)
        for each in drift.between(baseline.software, software, "baseline")
    ):
        results["gate"]["drift"] = drifted


def _difference(test: Result, baseline: Baseline) -> Finding | None:
    if baseline.expects(test):
        return None
    key, outcome = key_of(test), outcome_of(test)
    expected = baseline.outcomes.get(key)
    if outcome in (*WRONG, "blocked"):
        return _finding("new failure", test, test["reason"])
    if outcome == "skipped":
        return _finding("new skip", test, test["reason"])
    if expected == "blocked":
        return _finding("now passes", test, _SHARED_CAUSE)
    if expected in WRONG:
        return _finding("now passes", test, f"it was known to fail: {baseline.reason(key)}")
    return None


def _finding(
    kind: Literal["new failure", "new skip", "now passes"], test: Result, detail: str
) -> Finding:
    finding = Finding(
        kind=kind,
        id=test["id"],
        parameters=test["parameters"],
        path=test["path"],
        kernel=test["kernel"],
        detail=detail,
    )
    if "part" in test:
        finding["part"] = test["part"]
    if "setup" in test:
        finding["setup"] = test["setup"]
    return finding


def _missing(
    tests: list[Result], baseline: Baseline, elsewhere: Container[Key]
) -> Iterator[Finding]:
    if all(test["outcome"] == "skipped" for test in tests):
        detail = "every test was skipped" if tests else "there are no results"
        yield Finding(kind="nothing ran", id="", parameters="", path="", kernel=None, detail=detail)
    present = set(map(key_of, tests))
    for key, outcome in baseline.outcomes.items():
        # A skip tested nothing, so nothing is lost if its case is no longer planned.
        if outcome != "skipped" and key not in present and key not in elsewhere:
            yield key.vanished(f"the baseline has it as {outcome}, and the run does not have it")
