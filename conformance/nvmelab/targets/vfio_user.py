"""Any device that somebody else serves on a vfio-user socket."""

import os
import time
from contextlib import ExitStack, closing
from pathlib import Path

from nvmelab.bench.process import Process
from nvmelab.bench.qemu import vfio_user_device
from nvmelab.device import Controller
from nvmelab.direct.vfio_link import VfioUserLink
from nvmelab.errors import LabError
from nvmelab.paths.direct import DirectPath
from nvmelab.safety.guard import Guard
from nvmelab.safety.guarded import GuardedLink
from nvmelab.safety.permit import Permit
from nvmelab.targets import health
from nvmelab.targets.base import DirectDevice, GuardedTarget, GuestDevice
from nvmelab.wire.text import Mismatch

RESTART_SECONDS = 120
"""Allowed for the command of `--restart`, and again for the server to take a client."""
_POLL_SECONDS = 0.1


class VfioUserTarget(GuardedTarget):
    """The server takes one client at a time, so our driver and the guests take turns."""

    def __init__(self, socket: Path, permit: Permit, restart: str | None = None) -> None:
        self.name = self._name(socket)
        self.guard = Guard(permit, self.name, os.path.realpath(socket))
        self._socket, self._restart = socket, restart
        self._was_healthy: bool | None = None
        """At the run's start. A fault that it has from the start is for a test to report."""

    def _name(self, socket: Path) -> str:
        return f"vfio-user:{socket}"

    def rerun_options(self) -> dict[str, str | list[str]]:
        return super().rerun_options() | ({"restart": self._restart} if self._restart else {})

    def prepare(self) -> None:
        if not self._socket.is_socket():
            raise LabError(
                f"there is no socket at {self._socket}: start a vfio-user server there first"
            )
        self._open()
        VfioUserLink(self._socket).close()

    def for_direct(self, resources: ExitStack) -> DirectDevice:
        self._open()
        return DirectDevice(resources.enter_context(closing(self.link(self._socket))))

    def for_guest(self, resources: ExitStack) -> GuestDevice:
        self._open()
        # Linux keeps what it finds at boot, such as that a namespace is write protected.
        if self.guard.may_change and any(self.guard.open_journal().drives.values()):
            self._undo_anew()
        return GuestDevice(vfio_user_device(self._socket))

    def link(self, socket: Path) -> VfioUserLink:
        return GuardedLink(socket, self.guard)

    def check_start(self, path: DirectPath) -> None:
        """Raise `LabError` if a new connection finds a fault that the first did not."""
        fault = self._fault_of(path)
        if self._was_healthy is None:
            self._was_healthy = not fault
            if fault:
                path.restore()
        elif fault:
            fix = "even after --restart" if self._restart else "so restart it, or give --restart"
            raise LabError(f"{self.name} has not recovered from an earlier test, {fix}: {fault}")

    def check_after_test(self, path: DirectPath) -> None:
        """Fail the test that has left a fault which a reset does not clear."""
        if fault := self._fault_of(path):
            raise Mismatch(f"a reset after the test left the controller unfit for others: {fault}")

    def _fault_of(self, path: DirectPath) -> str | None:
        return None if self._was_healthy is False else health.fault_of(path.driver)

    def _recovers_by_itself(self) -> bool:
        try:
            self.undo_faults()
            with closing(DirectPath(self.link(self._socket))) as path:
                return not self._fault_of(path)
        except (LabError, AssertionError, OSError):
            return False

    def restart(self) -> dict[str, str]:
        # A restart may cost the server its data, so a new connection is tried first.
        if not self._restart or self.dry_run or self._recovers_by_itself():
            return {}
        with Process("--restart", ["/bin/sh", "-c", self._restart]) as command:
            if (status := command.wait(RESTART_SECONDS)) is None:
                outcome = f"did not end in {RESTART_SECONDS} s: put the server in the background"
            else:
                outcome = f"ended with status {status}" if status else self._await_server()
            return {"restart command": f"$ {self._restart}\n{command.log()}The command {outcome}."}

    def _await_server(self) -> str:
        deadline = time.monotonic() + RESTART_SECONDS
        while True:
            try:
                self._reach()
            except LabError as error:
                if time.monotonic() > deadline:
                    return f"succeeded, but {error}"
                time.sleep(_POLL_SECONDS)
            else:
                return "succeeded, and the server is back"

    def _reach(self) -> None:
        VfioUserLink(self._socket).close()

    def _open(self) -> None:
        """Take the journal before the socket, whose client may be another run."""
        self.guard.open_journal()

    def _undo_anew(self) -> None:
        self._open()
        with closing(DirectPath(self.link(self._socket))) as path:
            self.guard.identify(controller := Controller(path))
            self.guard.finish(controller)
