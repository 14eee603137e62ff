"""Time that a busy machine took from this process and those it started.

It is given back to whatever has a limit. A drive that hangs asks for no processor, so it gains
nothing, and is noticed as soon as on an idle machine.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MOST = 3
"""At most this many times a limit is given back."""
_NEGLIGIBLE = 0.05
"""A part of the limit that is not worth another wait."""


class Overload:
    """Counts from its making. `own_work` includes this process, which otherwise only polls."""

    def __init__(self, limit: float, own_work: bool = False) -> None:
        self._limit, self._own_work = limit, own_work
        self._left = MOST * limit
        self._seen = self._delays()

    def owed(self) -> float:
        """The seconds to add now that the time is up. Zero if the limit stands."""
        before, self._seen = self._seen, self._delays()
        lost = sum(delay - before.get(thread, 0) for thread, delay in self._seen.items())
        seconds = min(lost, self._left)
        if seconds <= _NEGLIGIBLE * self._limit:
            return 0
        self._left -= seconds
        return seconds

    def _delays(self) -> dict[str, float]:
        return dict(_run_delays(str(os.getpid()), self._own_work))


def _run_delays(pid: str, itself: bool = True) -> Iterator[tuple[str, float]]:
    """The seconds that each thread of a process, and of its descendants, has waited to run."""
    # A process may end meanwhile, and a kernel may have been built without these files.
    with suppress(OSError):
        for thread in Path("/proc", pid, "task").iterdir():
            with suppress(OSError, IndexError):
                if itself:
                    yield thread.name, int((thread / "schedstat").read_text().split()[1]) / 1e9
                for child in (thread / "children").read_text().split():
                    yield from _run_delays(child)
