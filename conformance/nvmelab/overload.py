"""Time that a busy machine took from this process and those it started.

It is given back to whatever has a limit. A drive that hangs asks for no processor, so it gains
nothing, and is noticed as soon as on an idle machine.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MOST = 10
"""At most this many times a limit is given back."""
_NEGLIGIBLE = 0.05
"""A part of the limit that is not worth another wait."""
_WAITS_FOR_DISK = b"D"


class Overload:
    """Counts from its making. `own_work` includes this process, which otherwise only polls."""

    def __init__(self, limit: float, own_work: bool = False) -> None:
        self._limit, self._own_work = limit, own_work
        self._left = MOST * limit
        self._since = time.monotonic()
        self._delays, _ = self._survey()

    def owed(self) -> float:
        """The seconds to add now that the time is up. Zero if the limit stands."""
        before, since, self._since = self._delays, self._since, time.monotonic()
        self._delays, waits_for_disk = self._survey()
        # A process's threads wait side by side. Added up, they would excuse a guest that spins.
        lost = sum(
            max((delay - before.get(pid, {}).get(t, 0) for t, delay in threads.items()), default=0)
            for pid, threads in self._delays.items()
        )
        seconds = min(self._limit if waits_for_disk else min(lost, self._since - since), self._left)
        if seconds <= _NEGLIGIBLE * self._limit:
            return 0
        self._left -= seconds
        return seconds

    def _survey(self) -> tuple[dict[str, dict[str, float]], bool]:
        """Each process's threads' waits for a processor, in seconds, and if one awaits a disk."""
        delays: dict[str, dict[str, float]] = defaultdict(dict)
        waits_for_disk = False
        for process in _family(with_self=self._own_work):
            # A thread may end meanwhile, and a kernel may have been built without `schedstat`.
            with suppress(OSError):
                for thread in list((process / "task").iterdir()):
                    with suppress(OSError, IndexError):
                        waits_for_disk |= _status(thread)[0] == _WAITS_FOR_DISK
                        nanoseconds = (thread / "schedstat").read_bytes().split()[1]
                        delays[process.name][thread.name] = int(nanoseconds) / 1e9
        return delays, waits_for_disk


def _family(with_self: bool) -> Iterator[Path]:
    """The folders in /proc of this process's descendants. Not every kernel lists children."""
    children = defaultdict(list)
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            children[int(_status(process)[1])].append(process)
    due = [Path("/proc", str(os.getpid()))] if with_self else children.pop(os.getpid(), [])
    while due:
        yield (process := due.pop())
        due += children.pop(int(process.name), [])


def _status(folder: Path) -> list[bytes]:
    """The fields of `stat` after the name: the state, the parent, and so on."""
    return (folder / "stat").read_bytes().rpartition(b")")[2].split()
