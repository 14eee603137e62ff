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
    """The directory with each job's command, output and errors."""


def one_each(cases, quick):
    slow = pytest.mark.slow
    return [pytest.param(n, marks=[] if n in quick else slow) for n in cases]


def _command(script, cases, artifacts, options):
    only = " ".join(map(str, cases))
    where = f"--dut {judging.GENERIC_NODE} --artifact-root {artifacts}"
    return " ".join([f"python3 fio/t/{script}", where, *options, f"--run-only {only}"])


def run(guest, script, cases, *options):
    """Run a script, and ask it for these cases alone."""
    artifacts = f"{guest.directory}/artifacts-{next(_RUNS)}"
    return Run(*judging.run_judge(guest, _command(script, cases, artifacts, options)), artifacts)


def run_preloaded(run, profile, script, cases, *options, settings=()):
    """The same through the fixture `run`, with the artifacts in `place`."""
    artifacts = f"artifacts-{next(_RUNS)}"
    done = run(profile, f"{_command(script, cases, artifacts, options)} 2>&1", settings=settings)
    return Run(done.returncode, done.stdout.decode(), artifacts)


def verdicts(output):
    """By case. A script lists every case that it has, with those not asked for as skipped."""
    found = re.findall(r"^Test (\d+) (PASSED|FAILED|SKIPPED)", output, re.MULTILINE)
    return {int(case): verdict for case, verdict in found}


def expected(every_case, passing):
    return {case: PASSED if case in passing else SKIPPED for case in every_case}


def errors(guest, artifacts, case):
    """What each job of a case wrote as errors. A case that wants fio to fail takes any failure."""
    return list(guest.agent.read_files(f"{artifacts}/{case:04}/*.stderr").values())
