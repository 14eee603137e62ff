"""What every target provides: a device for the direct path, and one for a guest."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Protocol

from nvmelab.bench.request import Bench
from nvmelab.direct.link import Link
from nvmelab.errors import Unsupported


class Server(Protocol):
    """A process of ours that holds the device."""

    def check(self) -> None:
        """Raise `TargetLost` if it has exited."""

    def logs(self) -> dict[str, str]: ...


@dataclass(frozen=True)
class DirectDevice:
    link: Link
    server: Server | None = None


@dataclass(frozen=True)
class GuestDevice:
    qemu_arguments: Sequence[str]
    server: Server | None = None


class Target(ABC):
    """What answers the commands.

    A run holds one device at a time, and closes `resources` before it asks for the next.
    """

    name: str
    """As given to `--target`."""

    def options(self) -> dict[str, str | list[str]]:
        """The other options that choose this device, by their names on the command line."""
        return {}

    @property
    def is_default(self) -> bool:
        """Whether the user has left the choice of a device to the suite."""
        return False

    def for_bench(self, bench: Bench) -> "Target":
        """The target with the bench's device. Raises `Unsupported` if it cannot be that."""
        if bench.profile:
            raise Unsupported(f"only the emulator target can be the device of bench {bench.name}")
        return self

    def firmware_image(self, revision: bytes, size: int) -> bytes:
        """An image that the device accepts, with this 8-byte revision. Only its maker has one."""
        raise Unsupported("only the emulator target can supply a valid firmware image")

    @abstractmethod
    def prepare(self) -> None:
        """Fetch what is missing. Raise `LabError` if the device could never be had."""

    @abstractmethod
    def for_direct(self, resources: ExitStack) -> DirectDevice:
        """Start a device for our own driver."""

    @abstractmethod
    def for_guest(self, resources: ExitStack) -> GuestDevice:
        """Start a device for a guest."""
