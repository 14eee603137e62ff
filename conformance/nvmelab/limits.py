"""How long a drive may take, and the waits that hold it to that.

A process drives one device at a time, and has one timer for its test. So it also has one `Limits`,
which the harness sets.
"""

import select
import signal
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from types import FrameType
from typing import ClassVar

from nvmelab.command import Command
from nvmelab.durations import in_words
from nvmelab.errors import TargetLost, TimedOut
from nvmelab.overload import Overload
from nvmelab.wire.admin import AdminOpcode
from nvmelab.wire.nvm import NvmOpcode
from nvmelab.wire.zns import ZnsOpcode

MINUTE, HOUR = 60.0, 3600.0
QUIET_SECONDS = 3.0
"""A wait is shown once it has lasted this long, and then every second."""
ANSWER_SECONDS = {True: 10.0, False: 30.0}
"""For a drive that the run started, and for somebody's, which gets what Linux gives I/O."""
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
_TICK_MS = 100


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
    dry: bool = False
    """Whether it is a dry run, in which nothing happens that the drive could catch up with."""

    @property
    def test(self) -> float:
        return self.timeout or (MINUTE if self.own else 5 * MINUTE)

    @property
    def answer(self) -> float:
        """For what any drive does quickly."""
        return max(ANSWER_SECONDS[self.own], self.timeout) + self.delay

    @property
    def settling(self) -> float:
        """For a counter or a warning to catch up with what has happened."""
        if self.dry:
            return 0.01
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
    started: float = field(default_factory=lambda: time.monotonic())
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
_waits: list[Wait] = []
"""The outermost first."""
_commands: list[float] = []
"""The limits of the commands in flight."""
_untimed: list[None] = []
"""One for each `untimed` that has been entered."""


class Deadline:
    """The end of a wait that polls. Asking also shows the progress of a long operation.

    A busy machine postpones it: see `Overload`. So does a long gap between two questions, in
    which the whole machine may have stood still.
    """

    def __init__(self, seconds: float, own_work: bool = False) -> None:
        self._seconds, self._own_work = seconds, own_work
        self._started = self._asked = time.monotonic()
        self._left = seconds
        self._longest_gap = min(2 * _LONGEST_PAUSE, seconds / 4)
        self._overload: Overload | None = None

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def overlook(self) -> None:
        """Do not count the time since the last question."""
        self._asked = time.monotonic()

    def passed(self) -> bool:
        before, self._asked = self._asked, time.monotonic()
        self._left -= min(self._asked - before, self._longest_gap)
        # An alarm asks from a signal handler, which must not print.
        if _waits and not self._own_work:
            _waits[0].show()
        # Most waits end too soon to be worth the cost of counting.
        if not self._overload and self._left < 0.9 * self._seconds:
            self._overload = Overload(self._seconds, self._own_work)
        if self._overload and self._left <= 0:
            self._left = self._overload.owed() or self._left
        return self._left <= 0


def await_input(connection: socket.socket, seconds: float) -> None:
    """Wait until it can be read, or has been closed. Raises `TimeoutError`."""
    poller, deadline = select.poll(), None
    poller.register(connection, select.POLLIN)
    expired = False
    while not poller.poll(_TICK_MS):
        if expired:
            raise TimeoutError(f"nothing came within {in_words(seconds)}")
        deadline = deadline or Deadline(seconds)
        expired = deadline.passed()


class Alarm:
    """Ends a test that overruns, by raising `TargetLost` wherever it is."""

    armed: ClassVar["Alarm | None"] = None

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline = Deadline(seconds, own_work=True)
        self._tick = min(_LONGEST_PAUSE, seconds / 10)

    def arm(self) -> None:
        Alarm.armed = self
        signal.signal(signal.SIGALRM, self._ring)
        signal.setitimer(signal.ITIMER_REAL, self._tick)

    @staticmethod
    def disarm() -> None:
        Alarm.armed = None
        signal.setitimer(signal.ITIMER_REAL, 0)

    def _ring(self, number: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        if Alarm.armed is not self:
            return
        if _untimed:
            self._deadline.overlook()
        # The jump at the end of a loop may have no line, and pytest cannot show such a frame.
        elif self._deadline.passed() and not (frame and frame.f_lineno is None):
            raise TargetLost(
                f"the test did not end within {in_words(self._seconds)}: "
                "if it needs longer, give --timeout"
            )
        signal.setitimer(signal.ITIMER_REAL, self._tick)


@contextmanager
def untimed() -> Iterator[None]:
    """The test's time stands still meanwhile, by an `Alarm` or by a timer such as Robot's."""
    _untimed.append(None)
    others = None if Alarm.armed else signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        yield
    finally:
        _untimed.pop()
        if others:
            signal.setitimer(signal.ITIMER_REAL, *others)


@contextmanager
def _waiting(wait: Wait, extends: bool) -> Iterator[Wait]:
    with untimed() if extends else nullcontext():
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
