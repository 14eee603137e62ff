"""A dry run sends the tests' reads, and counts every other command in place of sending it.

A test is told that such a command succeeded, so it goes on until an answer shows otherwise.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from nvmelab import limits
from nvmelab.command import Command, Completion
from nvmelab.device import Controller
from nvmelab.device.maintenance import sanitize_log
from nvmelab.errors import SkipCause
from nvmelab.paths.base import Path
from nvmelab.safety.permit import Act, Forbidden
from nvmelab.wire import Status, describe
from nvmelab.wire.admin import AdminOpcode
from nvmelab.wire.maintenance import SanitizeCapabilities, SanitizeRequest

FOLLOWED, CUT_SHORT = "a dry run followed it to its end", "a dry run followed it in part"
"""The reasons that stand in for the verdict of a test that would run."""
_MOST_REPEATS = 20
"""A test that repeats a read more often than this is waiting for a change that will not come."""


class Withheld(Forbidden):
    """The permit allows the command, but this is a dry run."""

    cause = "no verdict"


class _Abandoned(Forbidden):
    """The dry run cannot follow the test any further."""

    cause = "no verdict"


class Sent(NamedTuple):
    command: Command
    admin: bool

    @property
    def name(self) -> str:
        return describe(self.command, self.admin).partition(")")[0] + ")"


class DryRun:
    def __init__(self) -> None:
        self.counts: Counter[tuple[Act, str]] = Counter()
        """How often each kind of command would be sent."""
        self.pretended = False
        """Whether the running test has had a command withheld, so that its verdict is void."""
        self.sanitize_seconds = 0
        """What the drive estimates for the sanitize operations that were withheld."""
        self._estimates: dict[int, int | None] = {}
        self._reads: Counter[Sent] = Counter()

    def ask(self, controller: Controller) -> None:
        """At a session's start: learn the drive's own estimates."""
        limits.current.dry = True
        with suppress(AssertionError, OSError):
            if actions := SanitizeCapabilities(controller.id.sanicap).actions:
                log = sanitize_log(controller, retain_event=True)
                self._estimates = {action: log.estimate(action) for action in actions}

    def begin_test(self) -> None:
        self.pretended = False

    def end_test(self, passed: bool, skip: SkipCause | None) -> str | None:
        """`FOLLOWED` or `CUT_SHORT`, or None if the test would be skipped."""
        pretended, self.pretended = self.pretended, False
        if skip == "no permit" or (skip and not pretended):
            return None
        return CUT_SHORT if pretended and not passed else FOLLOWED

    def note_read(self, sent: Sent) -> None:
        if self.pretended:
            self._reads[sent] += 1
            if self._reads[sent] == _MOST_REPEATS:
                raise _Abandoned("the test waits for a change that a dry run does not make")
        self.counts[Act.READ, sent.name] += 1

    def withhold(self, act: Act, what: Sent | str) -> NoReturn:
        self.pretended = True
        self._reads.clear()
        self.counts[act, what if isinstance(what, str) else what.name] += 1
        if isinstance(what, Sent) and what.admin and what.command.opcode == AdminOpcode.SANITIZE:
            action = SanitizeRequest(what.command.cdw10).action
            self.sanitize_seconds += self._estimates.get(action) or 0
        raise Withheld(f"the test {act.value}, and this is a dry run")


class Pretending(Path):
    """A guarded path on which a withheld command seems to succeed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.name = path.name

    def __getattr__(self, name: str) -> Any:
        """The direct path's driver is guarded too, but a test ends where that withholds."""
        return getattr(self._path, name)

    @property
    def max_transfer(self) -> int:
        return self._path.max_transfer

    def admin(self, command: Command) -> Completion:
        return _pretend(self._path.admin, command)

    def io_batch(self, commands: Sequence[Command], via: int) -> list[Completion]:
        return [_pretend(lambda one: self._path.io_batch([one], via)[0], c) for c in commands]


def _pretend(send: Callable[[Command], Completion], command: Command) -> Completion:
    try:
        return send(command)
    except Withheld:
        data, metadata = bytes(command.receive), bytes(command.receive_metadata)
        return Completion(Status.SUCCESS, data=data, metadata=metadata)
