"""The workers of `nvmelab run`: how many, where, and getting them ready."""

import argparse
import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import execnet
import pytest

from nvmelab.errors import LabError
from nvmelab.harness.job import Job
from nvmelab.harness.options import Options
from nvmelab.plugin import remote
from nvmelab.plugin.packaged import portable_arguments, settle
from nvmelab.plugin.workers import one_device

MOST_BY_DEFAULT = 4
"""Each worker may have a guest, with its gigabyte of memory."""
MOST = 64
_LOCAL = "popen"
_KEEP_ALIVE = "-o ServerAliveInterval=15 -o ServerAliveCountMax=4"
"""Without these, a run would wait for ever for a host that has vanished."""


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


def run(
    given: argparse.Namespace, options: Options, workers: Sequence[str], watcher: object
) -> int:
    if any(not worker.startswith(_LOCAL) for worker in workers):
        given = remote.with_absolute_paths(given, options)
    settle(given.selectors)
    # Or a worker would look for its modules in the working directory first.
    os.environ["PYTHONSAFEPATH"] = "1"
    arguments = [*portable_arguments(given), "-pxdist.plugin", "-pxdist.looponfail"]
    arguments += ["--dist=loadgroup", *(f"--tx={worker}" for worker in workers)]
    starter = _Starter(given, workers)
    status = pytest.main(arguments, plugins=[watcher, starter])
    if starter.error:
        raise starter.error
    return status


class _Starter:
    def __init__(self, given: argparse.Namespace, workers: Sequence[str]) -> None:
        self._given = given
        self._waiting = list(workers)
        """Those that have not started yet. They start in this order."""
        self.error: LabError | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self) -> Any:
        try:
            return (yield)
        except (execnet.HostNotFound, execnet.RemoteError, EOFError, OSError, ValueError) as error:
            which = f"{self._waiting[0]}: " if self._waiting else ""
            self.error = LabError(f"a worker could not be started: {which}{_cause(error)}")
            pytest.exit(str(self.error))

    def pytest_xdist_setupnodes(self, config: pytest.Config, specs: list[execnet.XSpec]) -> None:
        # pytest-xdist would copy this machine's pytest into a directory of the worker's home.
        session: Any = config.pluginmanager.getplugin("dsession")
        session.nodemanager.roots.clear()
        for spec, worker in zip(specs, self._waiting, strict=True):
            spec.chdir = execnet.XSpec(worker).chdir
            if spec.ssh:
                spec.ssh = f"{_KEEP_ALIVE} {spec.ssh}"

    def pytest_xdist_newgateway(self, gateway: execnet.Gateway) -> None:
        _call(gateway, settle, self._given.selectors)
        if not gateway.spec.popen:
            _call(gateway, remote.enter, remote.files_of(self._given), bool(gateway.spec.chdir))
        del self._waiting[0]


def _call(gateway: execnet.Gateway, function: Callable[..., None], *arguments: object) -> None:
    name = function.__name__
    source = f"from {function.__module__} import {name}; {name}(*channel.receive())"
    channel = gateway.remote_exec(source)
    # If the import fails the channel is closed, and `waitclose` has the reason.
    with contextlib.suppress(OSError):
        channel.send(arguments)
    channel.waitclose()


def _cause(error: Exception) -> str:
    """ssh and the worker's shell have printed their own messages."""
    last_line = str(error).strip().rpartition("\n")[2]
    if isinstance(error, execnet.HostNotFound):
        return "ssh could not log in. Check that `ssh HOST true` works with no question asked"
    if isinstance(error, execnet.RemoteError):
        if last_line.startswith(("ModuleNotFoundError", "ImportError")):
            return f"{last_line}. Install this version of nvmelab for the Python that python= names"
        return last_line.removeprefix(f"{LabError.__module__}.{LabError.__name__}: ")
    return (
        f"{type(error).__name__}: {last_line}. Check that its host can be reached, "
        "and that python= names a Python there"
    )
