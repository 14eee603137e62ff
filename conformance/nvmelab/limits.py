"""How long a drive may take, and the waits that hold it to that.

A process drives one device at a time, and has one timer for its test. So it also has one `Limits`,
which the harness replaces with each session.
"""

import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field

from nvmelab.command import Command
from nvmelab.durations import in_words
from nvmelab.errors import TimedOut
from nvmelab.overload import Overload
from nvmelab.wire.admin import AdminOpcode
from nvmelab.wire.nvm import NvmOpcode
from nvmelab.wire.zns import ZnsOpcode

MINUTE, HOUR = 60.0, 3600.0
QUIET_SECONDS = 3.0
"""A wait is shown once it has lasted this long, and then every second."""
MARGIN = 3
"""How many times its own estimate somebody's drive may take."""

_ADMIN: dict[int, tuple[str, float]] = {
    AdminOpcode.FORMAT_NVM: ("Format NVM", 4 * HOUR),
    AdminOpcode.NAMESPACE_MANAGEMENT: ("Namespace Management", HOUR),
    AdminOpcode.NAMESPACE_ATTACHMENT: ("Namespace Attachment", 10 * MINUTE),
    AdminOpcode.SANITIZE: ("Sanitize", HOUR),
    AdminOpcode.FIRMWARE_COMMIT: ("Firmware Commit", 10 * MINUTE),
    AdminOpcode.SET_FEATURES: ("Set Features", 2 * MINUTE),
}
_IO: dict[int, tuple[str, float]] = {
    NvmOpcode.FLUSH: ("Flush", 5 * MINUTE),
    NvmOpcode.WRITE_ZEROES: ("Write Zeroes", 30 * MINUTE),
    NvmOpcode.DATASET_MANAGEMENT: ("Dataset Management", 30 * MINUTE),
    ZnsOpcode.ZONE_SEND: ("Zone Management Send", 30 * MINUTE),
}
"""Commands whose time may grow with the drive's capacity or cache, and what they are allowed."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 1.0


@dataclass
class Limits:
    own: bool = True
    """Whether the run started the drive, which then answers at once, or hangs."""
    timeout: float = 0
    """The user's `--timeout`: the limit of a test, and the least of every other."""
    delay: float = 0
    """What the fault rules of a drive that the run started may add to a command."""
    announce: Callable[[str], None] = lambda activity: None
    """Told how a long wait is going, as "WHAT: HOW FAR"."""

    @property
    def test(self) -> float:
        return self.timeout or (MINUTE if self.own else 5 * MINUTE)

    @property
    def answer(self) -> float:
        """For what any drive does quickly. Somebody's drive gets what Linux gives I/O."""
        return max(10.0 if self.own else 30.0, self.timeout) + self.delay

    @property
    def settling(self) -> float:
        """For a counter or a warning to catch up with what has happened."""
        return 1.0 if self.own else max(30.0, self.timeout)

    def for_estimate(self, seconds: float) -> float:
        return self.answer + seconds * (1 if self.own else MARGIN)

    def for_command(self, command: Command, admin: bool) -> float:
        """Zero leaves it to the usual limit of the path."""
        if self.own:
            generous = 0.0
        else:
            _, generous = (_ADMIN if admin else _IO).get(command.opcode, ("", 0.0))
        if generous or command.estimate or self.timeout or self.delay:
            return max(generous, self.for_estimate(command.estimate))
        return 0


@dataclass
class Wait:
    """Something that the drive is doing."""

    what: str
    limit: float
    done: float | None = None
    """The fraction that the drive reports."""
    started: float = field(default_factory=time.monotonic)
    _shown: float = QUIET_SECONDS - 1

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def show(self) -> None:
        if (elapsed := self.elapsed) >= self._shown + 1:
            self._shown = elapsed
            done = "" if self.done is None else f"{self.done:.0%}, "
            times = f"{in_words(round(elapsed))} so far, limit {in_words(self.limit)}"
            current.announce(f"{self.what}: {done}{times}")


current = Limits()
on_extension: Callable[[float], None] = lambda seconds: None  # noqa: E731 - it is replaced
"""For a front end that keeps a test's deadline itself: told the seconds to add to it."""
_waits: list[Wait] = []
"""The outermost first."""
_commands: list[float] = []
"""The limits of the commands in flight."""
_pauses: list[float] = []


class Deadline:
    """The end of a wait that polls. Asking also shows the progress of a long operation."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._started = seconds, time.monotonic()
        self._end = self._started + seconds
        self._overload: Overload | None = None

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def passed(self) -> bool:
        now = time.monotonic()
        if _waits:
            _waits[0].show()
        # Most waits end too soon to be worth the cost of counting.
        if not self._overload and now > self._started + self._seconds / 20:
            self._overload = Overload(self._seconds)
        if self._overload and now > self._end and (owed := self._overload.owed()):
            self._end = now + owed
        return now > self._end


@contextmanager
def extending_the_test() -> Iterator[None]:
    """The time spent here is added to the test's limit, so the test is not cut short in it."""
    left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
    _pauses.append(time.monotonic())
    try:
        yield
    finally:
        spent = time.monotonic() - _pauses.pop()
        # A test that loops for ever over quick operations still has to end.
        if spent < 1:
            left = left and max(left - spent, 1e-3)
        elif not _pauses:
            on_extension(spent)
        if left:
            signal.setitimer(signal.ITIMER_REAL, left)


@contextmanager
def _waiting(wait: Wait, extends: bool) -> Iterator[Wait]:
    with extending_the_test() if extends else nullcontext():
        _waits.append(wait)
        try:
            yield wait
        finally:
            _waits.pop()


def in_flight(commands: Sequence[Command], admin: bool) -> AbstractContextManager[Wait | None]:
    """Around the sending of commands: whatever waits for them finds their `command_limit`."""
    longest = max(commands, key=lambda each: current.for_command(each, admin), default=None)
    if longest is None or not (limit := current.for_command(longest, admin)):
        return nullcontext()
    name, is_long = (_ADMIN if admin else _IO).get(longest.opcode, ("A command", 0))
    expected = is_long and (current.delay or not current.own)
    return _in_flight(Wait(name, limit), extends=bool(expected or longest.estimate))


@contextmanager
def _in_flight(wait: Wait, extends: bool) -> Iterator[Wait]:
    _commands.append(wait.limit)
    try:
        with _waiting(wait, extends):
            yield wait
    finally:
        _commands.pop()


def command_limit() -> float:
    """That of the commands in flight. Zero if they have the usual limit, or there are none."""
    return _commands[-1] if _commands else 0


def operation(what: str, estimate: float) -> AbstractContextManager[Wait]:
    """Around a wait for a register, whose longest or usual time the drive has stated."""
    limit = max(current.answer, estimate) if current.own else current.for_estimate(estimate)
    return _waiting(Wait(what, limit), extends=not current.own)


def await_background(
    what: str, progress: Callable[[], float | None], estimate: float | None, otherwise: float
) -> None:
    """Poll until `progress`, the fraction that is done, is None. Raises `TimedOut` if it stalls.

    The limit counts from the last advance. It comes from the drive's `estimate`. Without one,
    somebody's drive is allowed `otherwise`, and one that the run started only its test's time.
    """
    if estimate is not None:
        limit = current.for_estimate(estimate)
    else:
        limit = current.test if current.own else max(otherwise, current.timeout)
    with _waiting(Wait(what, limit), extends=estimate is not None or not current.own) as wait:
        deadline = Deadline(limit)
        while True:
            expired = deadline.passed()
            if (done := progress()) is None:
                return
            if done > (wait.done or 0):
                wait.done, deadline = done, Deadline(limit)
            elif expired:
                raise TimedOut(f"{what} neither ended nor advanced within {in_words(limit)}")
            _pause(wait)


def comes_true(what: str, condition: Callable[[], object]) -> bool:
    """Whether the condition does so while the drive may still be catching up."""
    if condition():
        return True
    with _waiting(Wait(what, current.settling), extends=not current.own) as wait:
        deadline = Deadline(wait.limit)
        while True:
            _pause(wait)
            expired = deadline.passed()
            if (met := bool(condition())) or expired:
                return met


def _pause(wait: Wait) -> None:
    time.sleep(min(max(wait.elapsed / 10, _FIRST_PAUSE), _LONGEST_PAUSE))
