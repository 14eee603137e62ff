"""Spreads a run over the workers of pytest-xdist.

Each worker has devices and guests of its own. Results travel in pytest's reports, and whatever else
a `Runner` tells its `Listener` travels by a channel of ours, which can also stop the worker.
"""

import os
import signal
import time
from collections.abc import Generator
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import pytest

from nvmelab.bench.debian import lock
from nvmelab.errors import LabError
from nvmelab.harness.manager import Findings
from nvmelab.harness.recorder import Plan
from nvmelab.harness.routes import DIRECT, SessionKey
from nvmelab.harness.sharding import has_own_guest
from nvmelab.plugin import signals
from nvmelab.plugin.planning import PLANNED
from nvmelab.plugin.run import Run

_INPUT = "nvmelab"
_PINS = "nvmelab lock"
"""The project's lock file, which a worker on another machine could not find."""


class Coordinator:
    """In the process that starts the workers, which runs no test itself."""

    def __init__(self, config: pytest.Config, run: Run) -> None:
        self._run = run
        self._channels: list[Any] = []
        try:
            self._pins = lock.dumps(lock.project())
        except LabError as error:
            raise pytest.UsageError(str(error)) from error
        if config.option.dist == "each":
            raise pytest.UsageError("--dist each would give a test two results: leave it out")
        if config.option.dist == "load":
            config.option.dist = "loadgroup"
        config.option.loadscopereorder = False
        config.option.maxworkerrestart = "0"

    def pytest_xdist_setupnodes(self, specs: list[Any]) -> None:
        if len(specs) > 1 and self._run.options.target.exclusive:
            raise pytest.UsageError(one_device(self._run.options.target.name))

    def pytest_configure_node(self, node: Any) -> None:
        channel = node.gateway.newchannel()
        channel.setcallback(lambda call: getattr(self._run, call[0])(*call[1:]))
        node.workerinput[_INPUT] = channel, version("nvmelab")
        node.workerinput[_PINS] = self._pins
        self._channels.append(channel)
        # A socket server whose main thread is still busy would run the tests in another thread,
        # which can have neither signals nor time limits.
        while node.gateway.spec.socket and node.gateway.remote_status().numexecuting:
            time.sleep(0.01)

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        output = getattr(node, "workeroutput", {})
        if self._run.planned and (cause := output.get("shouldstop") or error):
            host = (node.gateway.spec.ssh or "").split()[-1:]
            lost = f"worker {' on '.join([node.gateway.id, *host])} was lost: {cause}"
            self._run.broken = self._run.broken or output.get("shouldstop") or lost
        if self._run.broken or self._run.error:
            self._stop_workers()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._stop_workers()

    def _stop_workers(self) -> None:
        """pytest-xdist would let each finish all that it has been given."""
        for channel in self._channels:
            channel.close()


class Worker:
    """The `Listener` of a worker's `Runner`."""

    def __init__(self, config: pytest.Config) -> None:
        self._channel, theirs = vars(config)["workerinput"][_INPUT]
        self._running = False
        config.option.loadgroup = True
        if theirs != (ours := version("nvmelab")):
            raise pytest.UsageError(f"a worker has nvmelab {ours}: install {theirs} there")
        lock.adopt(vars(config)["workerinput"][_PINS])

    def plan(self, plan: Plan) -> None:
        self._channel.send(("plan", plan))

    def refuse(self, message: str, logs: dict[str, str]) -> None:
        self._channel.send(("refuse", message, logs))

    def announce(self, activity: str) -> None:
        self._channel.send(("announce", activity))

    def found(self, findings: Findings) -> None:
        self._channel.send(("found", findings))

    # Inside the `Runner`'s wrapper, and before pytest-xdist reads the groups.
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """A unit of work starts its own device, so it does not matter which worker gets it."""
        units: dict[SessionKey, int] = {}
        for item in items:
            if planned := item.stash.get(PLANNED, None):
                path = planned.case.route.path
                if not has_own_guest(planned.key):
                    unit = item.path.parent.name if path == DIRECT else path
                    planned.key = replace(planned.key, unit=unit)
                group = f"nvmelab{units.setdefault(planned.key, len(units))}"
                item.add_marker(pytest.mark.xdist_group(group))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        signals.catch(session.config, lambda number: None)
        self._running = True
        self._channel.setcallback(self._stop, endmarker=None)
        try:
            return (yield)
        finally:
            self._running = False

    def _stop(self, end: None) -> None:
        if self._running:
            os.kill(os.getpid(), signal.SIGTERM)


def one_device(target: str) -> str:
    return f"{target} is one device, which workers cannot share: use one worker"
