"""`nvmelab defects`: runs the suite against drives that are known to be wrong."""

import argparse
import statistics
import time
from collections.abc import Sequence
from functools import partial

from nvmelab import native
from nvmelab.bench.process import run_tool
from nvmelab.errors import LabError
from nvmelab.report.text import one_line
from nvmelab.seeded import spread
from nvmelab.seeded.collected import CollectedSuite, with_suite
from nvmelab.seeded.defects import Defect, find, hunt


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="a defect (append-returns-zero), an area (zns) or a TOML file (default: all)",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--list", action="store_true", help="describe them, and run nothing")
    mode.add_argument(
        "--show", action="store_true", help="print one as a profile, for `run`, `serve` or `shell`"
    )
    mode.add_argument(
        "--tests",
        action="append",
        default=[],
        metavar="SELECTOR",
        help="judge by these tests alone; repeatable (default: the direct path's)",
    )
    mode.add_argument(
        "--spread", action="store_true", help="count the unrelated tests that fail with each"
    )
    parser.epilog = "Exit status: 0 all were caught, 1 some were missed, 2 could not run."


def main(options: argparse.Namespace) -> int:
    defects = find(options.names)
    if options.list:
        width = max(len(defect.name) for defect in defects)
        for defect in defects:
            print(f"{defect.name:{width}}  {one_line(defect.description)}")
        return 0
    if options.show:
        if len(defects) != 1:
            raise LabError("--show prints one defect: name it; --list shows the names")
        print(_profile(defects[0]), end="")
        return 0
    if options.spread:
        counts = with_suite(partial(_spread, defects))
        print(f"\nUnrelated failures: median {statistics.median(counts):g}, most {max(counts)}")
        return 0
    started = time.monotonic()
    missed = with_suite(partial(_judge, defects, options.tests), options.tests)
    score = f"{len(defects) - len(missed)} of {len(defects)} defects caught"
    score += f" in {time.monotonic() - started:.1f} s"
    print(f"\nFAILED: {score}; missed {', '.join(missed)}" if missed else f"\nPASSED: {score}")
    return 1 if missed else 0


def _profile(defect: Defect) -> str:
    settings = [*defect.faulty.settings, f"description={defect.description}"]
    options = [f"--set={setting}" for setting in settings]
    return run_tool(
        [native.executable(), "profiles", *options, "--", defect.faulty.profile]
    ).decode()


def _judge(defects: Sequence[Defect], selectors: Sequence[str], suite: CollectedSuite) -> list[str]:
    """Returns the names of those that were missed."""
    tests, missed = suite.tests(selectors), []
    for defect in defects:
        try:
            verdict = hunt(
                suite, defect, sorted(tests, key=lambda test: not defect.tries_first(test))
            )
        except LabError as error:
            raise LabError(f"defect {defect.name}: {error}", error.logs) from error
        if verdict.caught_by:
            test, result = verdict.caught_by
            print(
                f"caught {defect.name} by {test}\n       {one_line(result['reason'])}", flush=True
            )
        else:
            missed.append(defect.name)
            why = "no test noticed" if verdict.fired else "no test made its rule fire"
            print(f"MISSED {defect.name}: {why}\n       {one_line(defect.description)}", flush=True)
    return missed


def _spread(defects: Sequence[Defect], suite: CollectedSuite) -> list[int]:
    counts = []
    for defect, tests in spread.reached(suite, defects, suite.tests()):
        cases = spread.failures(suite, defect, tests)
        others = spread.unrelated(defect, cases)
        counts.append(len(others))
        name = one_line(defect.name)
        print(f"{name}: {len(cases)} cases go wrong, {len(others)} unrelated tests fail")
        print("".join(f"       {test}\n" for test in others), end="", flush=True)
    return counts
