"""Runs fio's test scripts, and reads their verdicts."""

import itertools
import re
from dataclasses import dataclass

import judging
import pytest

PASSED, SKIPPED = "PASSED", "SKIPPED"
_RUNS = itertools.count(1)


@dataclass(frozen=True)
class Run:
    status: int
    output: str
    artifacts: str
    """The guest's directory with each job's command, output and errors."""


def one_each(cases, quick):
    slow = pytest.mark.slow
    return [pytest.param(n, marks=[] if n in quick else slow) for n in cases]


def run(guest, script, cases, *options):
    """Run a script, and ask it for these cases alone."""
    artifacts = f"{guest.directory}/artifacts-{next(_RUNS)}"
    only = " ".join(map(str, cases))
    where = f"--dut {judging.GENERIC_NODE} --artifact-root {artifacts}"
    command = " ".join([f"python3 fio/t/{script}", where, *options, f"--run-only {only}"])
    return Run(*judging.run_judge(guest, command), artifacts)


def verdicts(output):
    """By case. A script lists every case that it has, with those not asked for as skipped."""
    found = re.findall(r"^Test (\d+) (PASSED|FAILED|SKIPPED)", output, re.MULTILINE)
    return {int(case): verdict for case, verdict in found}


def expected(every_case, passing):
    return {case: PASSED if case in passing else SKIPPED for case in every_case}


def errors(guest, artifacts, case):
    """What each job of a case wrote as errors. A case that wants fio to fail takes any failure."""
    return list(guest.agent.read_files(f"{artifacts}/{case:04}/*.stderr").values())
