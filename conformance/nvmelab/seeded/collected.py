"""Collects the direct-path suite once, and then runs any of its tests on any number of drives."""

import argparse
import contextlib
import gc
import inspect
import io
import multiprocessing
import signal
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

import pytest

from nvmelab.bench.emulator import Emulator
from nvmelab.errors import LabError
from nvmelab.harness.areas import USUAL_DRIVE
from nvmelab.harness.blocking import Clues
from nvmelab.harness.routes import DIRECT, SessionKey
from nvmelab.harness.selection import select
from nvmelab.plugin.packaged import isolate, pytest_arguments
from nvmelab.plugin.planning import PLANNED
from nvmelab.plugin.run import RUN
from nvmelab.plugin.runner import RUNNER
from nvmelab.report.results import Result
from nvmelab.targets.emulator import EmulatorTarget

T = TypeVar("T")


class DriveRun:
    """One drive, which is replaced if a test loses it. Tests are named by their selectors."""

    def __init__(self, config: pytest.Config, items: dict[str, pytest.Item]) -> None:
        self._items = items
        self._manager = config.stash[RUN].manager
        self._result: Result
        self.clues: Clues | None = None
        """Those of the last test."""
        self.on_failure: Callable[[Emulator], object] = lambda emulator: None
        """Called before a drive that a test has lost is closed."""
        config.pluginmanager.register(self)

    def emulator(self) -> Emulator:
        """The one that the next test gets. Raises `LabError` if it cannot be started."""
        server = self._manager.switch_to(SessionKey(None)).server
        assert isinstance(server, Emulator)
        return server

    def run(self, test: str, seconds: float | None = None) -> Result:
        """`seconds` replaces the test's own time limit."""
        item = self._items[test]
        if seconds:
            item.add_marker(pytest.mark.timeout(seconds), append=False)
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        return self._result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if (
            call.excinfo
            and self._manager.session
            and isinstance(self._manager.session.server, Emulator)
        ):
            with contextlib.suppress(LabError):
                self.on_failure(self._manager.session.server)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if result := getattr(report, "nvmelab_result", None):
            self._result, self.clues = result, getattr(report, "nvmelab_clues", None)


class CollectedSuite:
    def __init__(self, session: pytest.Session) -> None:
        self._config = session.config
        self._cases = {
            plan.case: item for item in session.items if not (plan := item.stash[PLANNED]).obstacle
        }
        self._items = {case.selector: item for case, item in self._cases.items()}

    def tests(self, selectors: Sequence[str] = ()) -> list[str]:
        """Those that `nvmelab run` would choose, in its order."""
        chosen = select(selectors, self._cases) if selectors else self._cases
        return [case.selector for case in self._cases if case in chosen]

    def by_drive(self) -> dict[str, list[str]]:
        """The tests that a default run gives to each of the suite's drives."""
        tests: dict[str, list[str]] = {}
        for test, item in self._items.items():
            drives = item.stash[PLANNED].declared.drives
            tests.setdefault(drives[0] if drives else USUAL_DRIVE, []).append(test)
        return tests

    def on_drive(self, target: EmulatorTarget, job: Callable[[DriveRun], T]) -> T:
        """Do a job on a new drive, in a fork, so that nothing of one run reaches the next."""
        forks = multiprocessing.get_context("fork")
        answers, answer = forks.Pipe(duplex=False)
        child = forks.Process(target=lambda: answer.send(self._in_fork(target, job)), daemon=True)
        child.start()
        answer.close()
        try:
            outcome: T | LabError = answers.recv()
        except EOFError:
            raise LabError("the process that ran the tests died") from None
        finally:
            child.kill()
            child.join()
            answers.close()
        if isinstance(outcome, LabError):
            raise outcome
        return outcome

    def _in_fork(self, target: EmulatorTarget, job: Callable[[DriveRun], T]) -> T | LabError:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        run = self._config.stash[RUN]
        vars(run.options.target).update(vars(target))
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                return job(DriveRun(self._config, self._items))
        except LabError as error:
            return error
        finally:
            run.manager.close()


def with_suite(work: Callable[[CollectedSuite], T], folders: Sequence[str] = ()) -> T:
    """Collect the suite, or some of its folders, and do the work.

    That must start no `Process` outside a run: the thread that starts them would not be forked.
    """
    console = sys.stdout
    results: list[T] = []
    errors: list[BaseException] = []

    class Session:
        @pytest.hookimpl(tryfirst=True)
        def pytest_sessionstart(self, session: pytest.Session) -> None:
            # They would start a drive of their own, and write a report.
            session.config.pluginmanager.unregister(session.config.stash[RUNNER])
            session.config.pluginmanager.unregister(session.config.stash[RUN])

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtestloop(self, session: pytest.Session) -> bool:
            # Fills a cache that each fork would otherwise fill for its first traceback.
            inspect.getmodule(with_suite.__code__)
            # A fork's garbage collector would copy every page that the collected tests are on.
            gc.freeze()
            gc.enable()
            try:
                with contextlib.redirect_stdout(console):
                    results.extend([] if session.testsfailed else [work(CollectedSuite(session))])
            except (Exception, KeyboardInterrupt) as error:
                errors.append(error)
            return True

    isolate()
    gc.disable()
    # A profile is named, so that each test gets the drive of `CollectedSuite.on_drive`,
    # and not one of its own.
    options = argparse.Namespace(
        nvmelab_path=DIRECT, nvmelab_profile=USUAL_DRIVE, selectors=folders
    )
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = pytest.main(pytest_arguments(options), plugins=[Session()])
    if errors:
        raise errors[0]
    if not results:
        raise LabError(f"the suite could not be run ({status!r})", {"pytest": output.getvalue()})
    return results[0]
