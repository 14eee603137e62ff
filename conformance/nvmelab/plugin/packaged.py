"""How pytest is pointed at the packaged suite, wherever that is installed."""

import argparse
import contextlib
import gc
import os
import shlex
import sys
from collections.abc import Sequence

from nvmelab.bench import cache
from nvmelab.errors import LabError
from nvmelab.harness.routes import PACKAGE
from nvmelab.harness.selection import locations

_ALLOCATIONS_PER_COLLECTION = 50_000


def isolate() -> None:
    """Cut this process off from the user's own pytest set-up."""
    for name in [name for name in os.environ if name.startswith("PYTEST_")]:
        del os.environ[name]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    # Thousands of collected tests make each pass of the garbage collector slow.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    # Rewriting the tests' assertions takes seconds, and the package may be read-only.
    sys.dont_write_bytecode = True
    with contextlib.suppress(LabError, OSError):
        if folder := cache.bytecode():
            sys.pycache_prefix = str(folder)
            sys.dont_write_bytecode = False


def pytest_arguments(options: argparse.Namespace) -> list[str]:
    return [*portable_arguments(options), *_local_arguments(options.selectors)]


def portable_arguments(options: argparse.Namespace) -> list[str]:
    """Those that mean the same on a worker's machine. None may be the name of a file."""
    arguments = [f"--config-file={os.devnull}"]
    arguments += ["-ppytest_timeout", "-pnvmelab.plugin", "-pno:cacheprovider"]
    arguments += ["--capture=sys", "--tb=short", "--color=no", "--strict-markers"]
    for key, value in vars(options).items():
        if key.startswith("nvmelab_") and value is not None and value is not False:
            name = f"--{key.removeprefix('nvmelab_')}"
            values = value if isinstance(value, list) else [value]
            arguments += [name if each is True else f"{name}={each}" for each in values]
    return [*arguments, *(f"--nvmelab-select={selector}" for selector in options.selectors)]


def settle(selectors: Sequence[str]) -> None:
    """Ready this process for a pytest that is given only `portable_arguments`."""
    isolate()
    os.environ["PYTEST_ADDOPTS"] = shlex.join(_local_arguments(selectors))


def _local_arguments(selectors: Sequence[str]) -> list[str]:
    return [f"--rootdir={PACKAGE}", f"--confcutdir={PACKAGE}", *map(str, locations(selectors))]
