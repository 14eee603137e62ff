"""`nvmelab run`: pytest on the packaged suite, cut off from the user's own pytest set-up."""

import argparse
import contextlib
import gc
import io
import os
import sys

import pytest

from nvmelab.bench import cache
from nvmelab.errors import LabError
from nvmelab.plugin.options import Options, add_options
from nvmelab.plugin.progress import Progress
from nvmelab.plugin.routes import PACKAGE
from nvmelab.plugin.run import COULD_NOT_RUN
from nvmelab.plugin.selection import Selection, locations
from nvmelab.report import terminal

_STATUS = {"passed": 0, "failed": 1, "incomplete": COULD_NOT_RUN}
_SIGNALLED = 128
_ALLOCATIONS_PER_COLLECTION = 50_000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "selectors",
        nargs="*",
        metavar="SELECTOR",
        help="a folder (nvm), a file (pcie/test_prp.py), a test's id, or a word in one "
        "(default: every test)",
    )
    add_options(parser.add_argument)
    parser.epilog = "Exit status: 0 passed, 1 failures or errors, 2 could not run."


def main(options: argparse.Namespace) -> int:
    Options.parse(options)
    console = terminal.console(sys.stdout)
    selection, progress = Selection(options.selectors), Progress(console)
    isolate()
    # Thousands of collected tests make each pass of the garbage collector slow.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = pytest.main(pytest_arguments(options), plugins=[selection, progress])
    run = progress.run
    if error := selection.error or (run and run.error):
        raise error
    if not run or not run.results or status == pytest.ExitCode.INTERNAL_ERROR:
        if progress.interrupted:
            raise KeyboardInterrupt
        raise LabError("the suite could not be run", {"pytest's output": output.getvalue()})
    terminal.summarise(run.results, run.options.out, console)
    return _SIGNALLED + run.signal if run.signal else _STATUS[run.results["verdict"]]


def isolate() -> None:
    for name in [name for name in os.environ if name.startswith("PYTEST_")]:
        del os.environ[name]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    # Rewriting the tests' assertions takes seconds, and the package may be read-only.
    # A run makes no cache for this alone.
    sys.dont_write_bytecode = True
    with contextlib.suppress(LabError, OSError):
        if cache.root().is_dir():
            sys.pycache_prefix = str(cache.root() / "bytecode")
            sys.dont_write_bytecode = False


def pytest_arguments(options: argparse.Namespace) -> list[str]:
    arguments = ["-c", os.devnull, f"--rootdir={PACKAGE}", f"--confcutdir={PACKAGE}"]
    arguments += ["-p", "pytest_timeout", "-p", "nvmelab.plugin", "-p", "no:cacheprovider"]
    arguments += ["--capture=sys", "--tb=short", "--color=no", "--strict-markers"]
    arguments += ["-o", "verbosity_assertions=1"]
    for key, value in vars(options).items():
        if key.startswith("nvmelab_") and value is not None:
            values = value if isinstance(value, list) else [value]
            arguments += [f"--{key.removeprefix('nvmelab_')}={each}" for each in values]
    return [*arguments, *map(str, locations(options.selectors))]
