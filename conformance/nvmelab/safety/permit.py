"""What the user has allowed a run to do to a real drive."""

import enum
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

from nvmelab.errors import LabError, Unsupported

PLACEHOLDER = "SERIAL"


class Forbidden(Unsupported):
    """A command was not sent, since it is not allowed. The message names the option it needs."""

    cause = "no permit"


class Act(enum.Enum):
    """What a command may do. The value completes "the test ..."."""

    READ = "reads"
    WRITE = "changes data or settings"
    FORMAT = "formats a namespace"
    NAMESPACES = "creates, deletes or detaches namespaces"
    SANITIZE = "sanitizes the drive"
    FIRMWARE = "downloads or activates firmware"
    RESERVATIONS = "changes reservations, which other hosts may rely on"


DESTRUCTIVE = {act.name.lower(): act for act in Act if act not in (Act.READ, Act.WRITE)}
"""By the names that `--allow-destructive` takes."""


@dataclass(frozen=True)
class Permit:
    serial: str | None = None
    """Of the drive that may be written."""
    destructive: frozenset[Act] = frozenset()

    @classmethod
    def parse(cls, serial: str | None, destructive: Sequence[str] = ()) -> Self:
        """From the values of `--allow-writes` and `--allow-destructive`."""
        if serial is not None and not serial.strip():
            raise LabError(
                "--allow-writes needs the drive's serial number, as `nvme list` shows it"
            )
        names = {name.strip().lower() for value in destructive for name in value.split(",")}
        for name in sorted(names - {"all", *DESTRUCTIVE}):
            raise LabError(
                f"--allow-destructive has no {name!r}: choose from {', '.join(DESTRUCTIVE)} or all"
            )
        if names and serial is None:
            raise LabError(f"--allow-destructive also needs --allow-writes {PLACEHOLDER}")
        acts = frozenset(act for name, act in DESTRUCTIVE.items() if names & {name, "all"})
        return cls(serial and serial.strip(), acts)

    def names(self, serial: str) -> bool:
        """Whether it is for the drive with this serial number."""
        return self.serial is not None and self.serial.casefold() == serial.casefold()

    def require(self, act: Act) -> None:
        """Raise `Forbidden` unless it allows this."""
        missing = []
        if act is not Act.READ and self.serial is None:
            missing.append(f"--allow-writes {PLACEHOLDER}")
        if act in DESTRUCTIVE.values() and act not in self.destructive:
            missing.append(f"--allow-destructive {act.name.lower()}")
        if missing:
            raise Forbidden(f"the test {act.value}, so it needs {' and '.join(missing)}")


def options_for(acts: Collection[Act]) -> dict[str, str | list[str]]:
    """The options that allow these. They grant nothing until the user fills in the serial."""
    options: dict[str, str | list[str]] = {}
    if set(acts) - {Act.READ}:
        options["allow-writes"] = PLACEHOLDER
    if names := [name for name, act in DESTRUCTIVE.items() if act in acts]:
        options["allow-destructive"] = ",".join(names)
    return options
