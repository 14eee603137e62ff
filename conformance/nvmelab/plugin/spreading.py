"""The workers of `nvmelab run`: how many, where, and getting them ready."""

import argparse
import os
from collections.abc import Sequence
from typing import Any

import execnet
import pytest

from nvmelab.errors import LabError
from nvmelab.harness.job import Job
from nvmelab.harness.options import Options
from nvmelab.plugin.packaged import portable_arguments, settle
from nvmelab.plugin.workers import one_device

MOST_BY_DEFAULT = 4
"""Each worker may have a guest, with its gigabyte of memory."""
MOST = 64
_LOCAL = "popen"
_SETTLE = f"from {settle.__module__} import settle; settle(channel.receive())"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-j",
        "--jobs",
        metavar="N|auto",
        type=str.lower,
        help="workers on this machine, each with its own device and guest (default: one for each "
        f"core, up to {MOST_BY_DEFAULT}, for the whole suite; otherwise 1)",
    )
    parser.add_argument(
        "--worker",
        metavar="SPEC",
        action="append",
        default=[],
        help="a worker elsewhere, as for pytest-xdist's --tx: ssh=HOST//python=PATH; repeatable",
    )


def choose(given: argparse.Namespace, options: Options, job: Job) -> list[str]:
    """One specification for each worker, or none if this process is to run the tests."""
    cores = len(os.sched_getaffinity(0))
    if given.jobs is None:
        whole = not (job.selectors or given.worker or options.target.exclusive)
        local = min(cores, MOST_BY_DEFAULT) if whole else 0
    elif given.jobs == "auto":
        local = min(cores, MOST)
    elif given.jobs.isdecimal() and len(given.jobs) < 9 and 1 <= int(given.jobs) <= MOST:
        local = int(given.jobs)
    else:
        raise LabError(f"--jobs {given.jobs!r} is no number of workers: give 1 to {MOST}, or auto")
    for spec in given.worker:
        if not spec.startswith(("ssh=", "socket=", _LOCAL)):
            raise LabError(f"--worker {spec!r} names no worker: write ssh=HOST//python=PATH")
    workers: list[str] = [_LOCAL] * local + given.worker
    if len(workers) > 1 and options.target.exclusive:
        raise LabError(one_device(options.target.name))
    return [] if workers == [_LOCAL] else workers


def run(given: argparse.Namespace, workers: Sequence[str], watcher: object) -> int:
    settle(given.selectors)
    # Or a worker would look for its modules in the working directory first.
    os.environ["PYTHONSAFEPATH"] = "1"
    arguments = [*portable_arguments(given), "-pxdist.plugin", "-pxdist.looponfail"]
    arguments += ["--dist=loadgroup", *(f"--tx={worker}" for worker in workers)]
    starter = _Starter(given.selectors)
    status = pytest.main(arguments, plugins=[watcher, starter])
    if starter.error:
        raise starter.error
    return status


class _Starter:
    def __init__(self, selectors: list[str]) -> None:
        self._selectors = selectors
        self.error: LabError | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self) -> Any:
        try:
            return (yield)
        except (execnet.HostNotFound, execnet.RemoteError, EOFError, OSError, ValueError) as error:
            cause = str(error).strip().rpartition("\n")[2]
            self.error = LabError(
                f"a worker could not be started ({type(error).__name__}: {cause}): "
                "check that its host can be reached, and that its Python has nvmelab"
            )
            pytest.exit(str(self.error))

    def pytest_xdist_newgateway(self, gateway: execnet.Gateway) -> None:
        channel = gateway.remote_exec(_SETTLE)
        channel.send(self._selectors)
        channel.waitclose()
