"""`nvmelab robot`: Robot Framework suites on any target, with the report of `nvmelab run`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from robot.errors import DataError
from robot.libdocpkg import LibraryDocumentation

from nvmelab.errors import LabError
from nvmelab.gate import Baseline
from nvmelab.harness import dry_run
from nvmelab.harness.options import DEFAULT_OUT, Options, add_options
from nvmelab.report import terminal
from nvmelab.report.text import one_line
from nvmelab.robot import plan
from nvmelab.robot.run import LOG, Run

OUT = "reports/robot"


def configure(parser: argparse.ArgumentParser) -> None:
    def add(*names: str, help: str, **details: Any) -> None:
        parser.add_argument(*names, help=help.replace(DEFAULT_OUT, OUT), **details)

    def repeatable(name: str, metavar: str, text: str) -> None:
        add(name, metavar=metavar, help=f"{text}; repeatable", action="append", default=[])

    add(
        "suites",
        nargs="*",
        metavar="SUITE",
        help=f"{', '.join(plan.stock_names())}; your own .robot file or folder; or a test's id "
        "(default: every packaged suite)",
    )
    add_options(add)
    parser.set_defaults(nvmelab_out=OUT)
    add("--baseline", metavar="FILE", type=Path, help="fail only on a difference from this")
    repeatable("--test", "NAME", "run the tests with this name, which may have * and ?")
    repeatable("--include", "TAG", "run the tests that match this tag pattern")
    repeatable("--exclude", "TAG", "leave out the tests that match this tag pattern")
    repeatable("--variable", "NAME:VALUE", "set a Robot variable")
    add("--keywords", metavar="FILE", type=Path, help="only write the keywords' manual, as HTML")
    dry_run.add_option(parser)
    parser.epilog = "Exit status: 0 passed, 1 failures or errors, 2 could not run."


def main(given: argparse.Namespace) -> int:
    if given.keywords:
        if given.suites:
            raise LabError("--keywords runs no test: leave out the suites")
        _write_manual(given.keywords.expanduser())
        return 0
    for variable in given.variable:
        if ":" not in variable:
            raise LabError(f"--variable takes NAME:VALUE, and {variable!r} has no colon")
    options = Options.parse(given)
    if given.dry_run:
        dry_run.begin(options.target, baseline=given.baseline)
    baseline = Baseline.load(given.baseline.expanduser()) if given.baseline else None
    filters = plan.Filters(given.test, given.include, given.exclude)
    console = terminal.console(sys.stdout)
    run = Run(options, plan.make(given.suites, filters, options), given.variable, baseline, console)
    results = run.execute()
    if tally := options.target.dry_run:
        status = dry_run.summarise(results, tally, console)
        return run.recorder.exit_status() if run.recorder.signal else status
    terminal.summarise(results, options.out, console)
    console.print(f"Robot's log: {one_line(str(options.out / LOG))}")
    return run.recorder.exit_status()


def _write_manual(file: Path) -> None:
    manual = LibraryDocumentation("nvmelab.robot.NVMe")
    manual.convert_docs_to_html()
    try:
        manual.save(str(file), "HTML")
    except DataError as error:
        raise LabError(str(error)) from error
    print(file)
