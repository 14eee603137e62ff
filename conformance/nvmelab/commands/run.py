"""`nvmelab run`: pytest on the packaged suite, cut off from the user's own pytest set-up."""

import argparse
import contextlib
import io
import sys

import pytest
from rich.console import Console

from nvmelab.errors import LabError
from nvmelab.gate import Baseline
from nvmelab.harness import dry_run
from nvmelab.harness.job import Job, add_job_options
from nvmelab.harness.options import Options, add_options
from nvmelab.harness.progress import Progress
from nvmelab.plugin import spreading
from nvmelab.plugin.packaged import isolate, pytest_arguments
from nvmelab.plugin.run import RUN, Run
from nvmelab.report import terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "selectors",
        nargs="*",
        metavar="SELECTOR",
        help="a folder (nvm), a file (pcie/test_prp.py), a test's id, or a word in one "
        "(default: every test)",
    )
    add_options(parser.add_argument)
    add_job_options(parser.add_argument)
    spreading.add_options(parser)
    dry_run.add_option(parser)
    parser.epilog = "Exit status: 0 passed, 1 failures or errors, 2 could not run."


def main(options: argparse.Namespace) -> int:
    job = Job.parse(options)
    chosen = Options.parse(options)
    if options.dry_run:
        dry_run.begin(chosen.target, baseline=job.baseline, worker=options.worker)
    workers = spreading.choose(options, chosen, job)
    if job.baseline:
        Baseline.load(job.baseline)
    console = terminal.console(sys.stdout)
    watcher = _Watcher(console, options.dry_run)
    isolate()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if workers:
            status = spreading.run(options, chosen, workers, watcher)
        else:
            status = pytest.main(pytest_arguments(options), plugins=[watcher])
    run = watcher.run
    if run and run.error:
        raise run.error
    if not run or not (results := run.recorder.results) or status == pytest.ExitCode.INTERNAL_ERROR:
        if watcher.interrupted:
            raise KeyboardInterrupt
        raise LabError("the suite could not be run", {"pytest's output": output.getvalue()})
    if tally := run.options.target.dry_run:
        status = dry_run.summarise(results, tally, console)
        return run.recorder.exit_status() if run.recorder.signal else status
    terminal.summarise(results, run.options.out, console)
    return run.recorder.exit_status()


class _Watcher:
    """A pytest plugin that gives the run its progress display, and keeps hold of it."""

    def __init__(self, console: Console, dry: bool) -> None:
        self.run: Run | None = None
        self.interrupted = False
        self._console, self._dry = console, dry

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.run = session.config.stash[RUN]
        if self._dry:
            dry_run.begin(self.run.options.target)
        self.run.progress = Progress(self._console, self.run.recorder)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interrupted = excinfo.type is KeyboardInterrupt
