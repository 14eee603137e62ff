"""nvmelab's own emulator: a fresh one for the direct path, and for each guest."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import nvmelab
from nvmelab.bench import launcher
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.qemu import vfio_user_device
from nvmelab.bench.request import Bench
from nvmelab.direct.vfio_link import VfioUserLink
from nvmelab.targets.base import DirectDevice, GuestDevice, Target

PROFILES = Path(nvmelab.__file__).with_name("profiles")


def profile_of(drive: str) -> str:
    """One of the suite's drives is a file of the package, or else a stock profile."""
    file = PROFILES / f"{drive}.toml"
    return str(file) if file.is_file() else drive


def firmware_image(revision: bytes, size: int) -> bytes:
    return (b"NVMELAB1" + revision).ljust(size, b"\xf1")


@dataclass
class EmulatorTarget(Target):
    profile: str = "nvm"
    settings: Sequence[str] = ()
    doorbells: str = "trapped"
    every_controller: bool = False
    """Whether a guest gets them all. If so, Linux chooses which one a command reaches."""
    is_default: bool = False

    name = "emulator"
    has_control = True

    def options(self) -> dict[str, str | list[str]]:
        return {"profile": self.profile, "set": list(self.settings), "doorbells": self.doorbells}

    def for_drive(self, name: str) -> Target:
        return replace(self, profile=profile_of(name))

    def for_bench(self, bench: Bench) -> Target:
        if not bench.profile:
            return self
        return replace(
            self, profile=str(bench.profile), settings=bench.settings, every_controller=True
        )

    def firmware_image(self, revision: bytes, size: int) -> bytes:
        return firmware_image(revision, size)

    def prepare(self) -> None:
        # A bad profile is refused now, rather than after QEMU and a kernel have been fetched.
        self._start().close()

    def for_direct(self, resources: ExitStack) -> DirectDevice:
        emulator = resources.enter_context(self._start())
        return DirectDevice(
            resources.enter_context(closing(VfioUserLink(emulator.socket))), emulator
        )

    def for_guest(self, resources: ExitStack) -> GuestDevice:
        emulator = resources.enter_context(self._start())
        sockets = emulator.sockets if self.every_controller else [emulator.socket]
        return GuestDevice(vfio_user_device(*sockets), emulator)

    def _start(self) -> Emulator | launcher.LaunchedEmulator:
        if where := os.environ.get(launcher.VARIABLE):
            return launcher.LaunchedEmulator(
                Path(where), self.profile, self.settings, self.doorbells
            )
        return Emulator(self.profile, self.settings, self.doorbells)
