"""What a run shows as it goes: a bar on a terminal, or else a line for each file that ran."""

import math
import time

import rich.progress
from rich.console import Console
from rich.table import Column

from nvmelab.harness import costs
from nvmelab.harness.recorder import Recorder
from nvmelab.report import terminal
from nvmelab.report.results import Result, route_of, tally
from nvmelab.report.text import one_line

_SECONDS_BEFORE_ESTIMATE = 3
_SECONDS_BETWEEN_LINES = 30
_LONG_CASE_SECONDS = 60


class Progress:
    def __init__(self, console: Console, recorder: Recorder) -> None:
        self._console, self._recorder = console, recorder
        self._files: dict[str, list[Result]] = {}
        """The results so far of the file that each worker is in."""
        self._done = 0
        self._spent = 0.0
        """The cost of the cases and boots so far."""
        self._waited = 0.0
        """The time of the cases that awaited a long operation, which says nothing of the rest."""
        self._since: float | None = None
        self._printed: dict[str, float] = {}
        """When the last line about each long wait was printed."""
        activity = Column(no_wrap=True, overflow="ellipsis", ratio=1)
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=20),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeElapsedColumn(),
            rich.progress.TextColumn("{task.fields[left]}"),
            rich.progress.TextColumn("{task.description}", markup=False, table_column=activity),
            console=console,
            expand=True,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("", left="")

    def announce(self, activity: str) -> None:
        """Something takes seconds. A log gets "WHAT: HOW FAR" only now and then."""
        what, ongoing, _ = activity.partition(": ")
        if self._console.is_interactive:
            self.show(activity)
        elif not ongoing:
            self._end_file("")
            self._console.print(one_line(activity))
        elif time.monotonic() >= self._printed.get(what, -math.inf) + _SECONDS_BETWEEN_LINES:
            self._printed[what] = time.monotonic()
            self._console.print(one_line(activity))

    def show(self, activity: str) -> None:
        # The clock and the bar start late, after the downloads of a first use and their progress.
        self._since = self._since or time.monotonic()
        if self._console.is_interactive:
            self._bar.update(
                self._task,
                description=one_line(activity),
                completed=self._done,
                total=self._recorder.plan["cases"],
                left=self._time_left(),
            )
            self._bar.start()

    def add(self, result: Result, worker: str = "") -> None:
        if (file := self._files.get(worker)) and _heading(file[0]) != _heading(result):
            self._end_file(worker)
        self._files.setdefault(worker, []).append(result)
        self._done += 1
        self._spent += costs.of_case(result["path"])
        if result["duration"] > _LONG_CASE_SECONDS:
            self._waited += result["duration"]
        if result["evidence"] and not self._recorder.is_known(result):
            self._console.print(terminal.headline(result))

    def close(self) -> None:
        for worker in list(self._files):
            self._end_file(worker)
        if self._bar.live.is_started:
            self._bar.stop()

    def _time_left(self) -> str:
        elapsed = time.monotonic() - self._since - self._waited if self._since else 0
        spent = self._spent + costs.BOOT * self._recorder.boots
        if (
            elapsed < _SECONDS_BEFORE_ESTIMATE
            or not spent
            or self._done >= self._recorder.plan["cases"]
        ):
            return ""
        seconds = max(round(elapsed * (self._recorder.plan["cost"] - spent) / spent), 1)
        return f"about {seconds // 60}:{seconds % 60:02} left"

    def _end_file(self, worker: str) -> None:
        file = self._files.pop(worker, [])
        if (
            any(result["outcome"] != "skipped" for result in file)
            and not self._console.is_interactive
        ):
            counts = ", ".join(f"{n} {outcome}" for outcome, n in tally(file).items() if n)
            line = f"[{self._done}/{self._recorder.plan['cases']}] {_heading(file[0])}: {counts}"
            left = self._time_left()
            self._console.print(one_line(f"{line} ({left})" if left else line))


def _heading(result: Result) -> str:
    return f"{route_of(result)} {result['id'].partition('::')[0]}"
