"""An emulator that is already running, as in another container."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from nvmelab.bench.emulator import RunningEmulator
from nvmelab.errors import LabError
from nvmelab.safety.guarded import GuardedEmulator
from nvmelab.safety.permit import Permit
from nvmelab.targets.base import DirectDevice, GuestDevice
from nvmelab.targets.emulator import firmware_image
from nvmelab.targets.vfio_user import VfioUserTarget


class RunningTarget(VfioUserTarget):
    """With the control socket, tests can also inject faults and cut the power."""

    has_control = True

    def __init__(self, directory: Path, permit: Permit, restart: str | None = None) -> None:
        super().__init__(RunningEmulator(directory).socket, permit, restart)
        self._emulator = GuardedEmulator(directory, self.guard)

    def _name(self, socket: Path) -> str:
        return f"emulator:{socket.parent}"

    def firmware_image(self, revision: bytes, size: int) -> bytes:
        return firmware_image(revision, size)

    def prepare(self) -> None:
        socket, control = self._emulator.socket, self._emulator.control_socket
        for path in (socket, control):
            if not path.is_socket():
                raise LabError(
                    f"there is no socket at {path}: first start "
                    f"`nvmelab serve PROFILE --socket {socket} --control {control}`"
                )
        self._emulator.control("faults")
        super().prepare()

    def for_direct(self, resources: ExitStack) -> DirectDevice:
        return replace(super().for_direct(resources), server=self._emulator)

    def for_guest(self, resources: ExitStack) -> GuestDevice:
        return replace(super().for_guest(resources), server=self._emulator)

    def undo_faults(self) -> None:
        self._emulator.undo()

    def _reach(self) -> None:
        self._emulator.control("faults")
        super()._reach()

    def _open(self) -> None:
        super()._open()
        self._emulator.undo()
