"""Errors that are nvmelab's own or the machine's, as opposed to a device's wrong answer."""

from collections.abc import Mapping
from typing import ClassVar, Literal

COULD_NOT_RUN = 2
"""The exit status after a `LabError`."""
SkipCause = Literal["not supported", "no permit", "no path", "no verdict", "blocked"]
"""Why a case was skipped. All but the first leave its requirement untested."""


def logs_as_text(logs: Mapping[str, str]) -> str:
    """Each under its title."""
    return "".join(f"--- {title} ---\n{text}\n" for title, text in logs.items())


class LabError(Exception):
    """The job could not be done. The message names the cause and the fix.

    `logs` holds evidence by title, such as "guest console" or "emulator log".
    """

    def __init__(self, message: str, logs: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.logs = dict(logs or {})


class TargetLost(LabError):
    """A guest, emulator or device died or stopped answering; it must be replaced."""


class TimedOut(TargetLost):
    """Nothing was seen to die, but an answer did not come in time."""


class Unsupported(LabError):
    """This path or target cannot carry the command. The message is the reason for the skip."""

    cause: ClassVar[SkipCause] = "no path"


class DeviceLacks(Unsupported):
    """The device does not have something that the test needs."""

    cause = "not supported"


class Inconclusive(Unsupported):
    """The device's answer is allowed, but it does not show what the test is for."""

    cause = "no verdict"
