"""What every target provides: a device for the direct path, and one for a guest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from nvmelab.bench import guest
from nvmelab.bench.hardware import Hardware
from nvmelab.bench.kernels import DEFAULT_KERNEL
from nvmelab.bench.request import Bench
from nvmelab.direct.link import Link
from nvmelab.direct.vfio_link import VfioUserLink
from nvmelab.errors import LabError, Unsupported
from nvmelab.safety.dry_run import DryRun
from nvmelab.safety.guard import Guard
from nvmelab.safety.permit import Act, options_for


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
    setup: Sequence[str] = ()
    """A program that makes the controller in the guest, if QEMU does not."""
    hardware: Hardware = field(default_factory=Hardware)
    share: Path | None = None
    on_boot: Callable[[guest.Guest], None] | None = None
    on_end: Callable[[], None] | None = None
    """Called before the guest is ended, even if it has been lost."""


class Target(ABC):
    """What answers the commands.

    A run holds one device at a time, and closes `resources` before it asks for the next.
    """

    name: str
    """As given to `--target`."""
    exclusive = False
    """Whether there is just one such device, so that only one worker may use it at a time."""
    no_direct: str | None = None
    """Why the direct path cannot reach it, if it cannot."""
    no_block: str | None = None
    """The same for the block path."""
    no_kernel: str | None = None
    """Why it has no guest, whatever paths are chosen."""
    has_control = False
    """Whether it has the emulator's control socket, by which tests cause faults."""
    is_default = False
    """Whether the user has left the choice of a drive to the suite."""
    in_guest = True
    """Whether the paths through Linux use a guest of ours."""
    usual_kernel = DEFAULT_KERNEL
    kernel_options: Sequence[str] = ()
    """They come before a bench's and the run's."""
    variables: tuple[str, ...] = ("NVMELAB_QEMU", "NVMELAB_LOCK")
    """The environment variables that decide what is tested, or how it is reached."""

    @property
    def dry_run(self) -> DryRun | None:
        """What would have been sent, if the run is only to say that."""
        return None

    def options(self) -> dict[str, str | list[str]]:
        """The other options that choose this device, by their names on the command line."""
        return {}

    def rerun_options(self) -> dict[str, str | list[str]]:
        """Those that it takes to repeat the test that has just run."""
        return self.options()

    def for_drive(self, name: str) -> "Target | None":
        """The same kind of target with one of the suite's drives, if it has that one."""
        return None

    def for_bench(self, bench: Bench) -> "Target":
        """The target with the bench's device. Raises `Unsupported` if it cannot be that."""
        if bench.profile:
            raise Unsupported(f"only the emulator target can be the device of bench {bench.name}")
        return self

    def check_kernel(self, kernel: str) -> None:  # noqa: B027 - most take any
        """Raise `LabError` if a guest with this kernel is known not to reach the device."""

    def firmware_image(self, revision: bytes, size: int) -> bytes:
        """An image that the device accepts, with this 8-byte revision. Only its maker has one."""
        raise Unsupported("only the emulator target can supply a valid firmware image")

    @abstractmethod
    def prepare(self) -> None:
        """Fetch what is missing. Raise `LabError` if the device could never be had."""

    def prepare_guest(self, kernel: str) -> None:
        """The same for its guest."""
        guest.prepare(kernel)

    def for_direct(self, resources: ExitStack) -> DirectDevice:
        """Start a device for our own driver."""
        raise Unsupported(f"the direct path cannot reach {self.name}: {self.no_direct}")

    def for_guest(self, resources: ExitStack) -> GuestDevice:
        """Start a device for a guest."""
        raise Unsupported(f"{self.name} cannot be attached to a guest")

    def for_kernel(self, kernel: str, resources: ExitStack) -> GuestDevice:
        """As `for_guest`, for a target that also decides what the guest is made of."""
        return self.for_guest(resources)

    def link(self, socket: Path) -> Link:
        """Connect our own driver to one of its controllers."""
        return VfioUserLink(socket)


class GuardedTarget(Target):
    """A device that the run did not start, and so somebody's data."""

    exclusive = True
    guard: Guard

    @property
    def dry_run(self) -> DryRun | None:
        return self.guard.dry_run

    def options(self) -> dict[str, str | list[str]]:
        permit = self.guard.permit
        return {} if permit.serial is None else options_for({Act.WRITE, *permit.destructive})

    def rerun_options(self) -> dict[str, str | list[str]]:
        return options_for(self.guard.acts)

    def restart(self) -> dict[str, str]:
        """Bring a lost device back, if the user has said how. Returns the logs of that."""
        return {}

    def undo_faults(self) -> None:
        """End what a test has done by other ways than the controller."""

    def release(self) -> None:
        """After a session, however it ended: undo what is still due, by a new connection."""
        try:
            if self.guard.due:
                self._undo_anew()
        except (LabError, AssertionError, OSError) as error:
            self.guard.review(error)
        finally:
            self.guard.detach()

    @abstractmethod
    def _undo_anew(self) -> None:
        """Connect, and have the guard finish what its journal holds."""
