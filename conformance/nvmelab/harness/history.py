"""Keeps the last commands and completions of a guest's path, for the report of a failure."""

from collections import deque
from collections.abc import Callable, Sequence

from nvmelab.command import Command, Completion
from nvmelab.history import LINES
from nvmelab.paths.base import Path
from nvmelab.safety.permit import Forbidden
from nvmelab.wire import describe, describe_completion


class Recorded(Path):
    """A path that notes what passes through it."""

    def __init__(self, path: Path, history: deque[str]) -> None:
        self._path = path
        self._history = history
        self.name = path.name

    @property
    def max_transfer(self) -> int:
        return self._path.max_transfer

    def admin(self, command: Command) -> Completion:
        return self._record([command], True, lambda: [self._path.admin(command)])[0]

    def io_batch(self, commands: Sequence[Command], via: int) -> list[Completion]:
        return self._record(commands, False, lambda: self._path.io_batch(commands, via))

    def _record(
        self, commands: Sequence[Command], admin: bool, run: Callable[[], list[Completion]]
    ) -> list[Completion]:
        kind = "admin" if admin else "io"
        labels = [kind] if len(commands) == 1 else [f"{kind} #{n}" for n in range(len(commands))]
        # Of a long batch, the end is kept, with room for its completions.
        kept = range(len(commands))[-LINES // 2 :]
        for n in kept:
            self._history.append(f"{labels[n]} -> {describe(commands[n], admin)}")
        try:
            completions = run()
        except Forbidden as error:
            self._history.append(f"{kind} <- not sent: {error}")
            raise
        except OSError as error:
            self._history.append(f"{kind} <- from Linux: {error}")
            raise
        for n in kept:
            self._history.append(f"{labels[n]} <- {describe_completion(completions[n])}")
        return completions
