"""An emulated drive, its faults and a guest, for other projects' tests. See docs/fixtures.md."""

import contextlib
import json
import pathlib
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from nvmelab.agent.client import KernelLog
from nvmelab.bench import kernels
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.guest import RUN_SECONDS, Guest
from nvmelab.bench.process import Closing
from nvmelab.bench.qemu import vfio_user_device
from nvmelab.command import Command, Completion
from nvmelab.device import Controller
from nvmelab.device.kinds import open_namespace
from nvmelab.errors import LabError
from nvmelab.harness.history import Recorded
from nvmelab.history import History
from nvmelab.paths.base import Path
from nvmelab.paths.direct import DirectPath
from nvmelab.paths.kernel import open_path

Settings = Mapping[str, object] | Sequence[str]


def as_settings(settings: Settings) -> list[str]:
    """As `--set` takes them."""
    if isinstance(settings, Mapping):
        return [f"{key}={json.dumps(value)}" for key, value in settings.items()]
    return [settings] if isinstance(settings, str) else list(settings)


class Testbed(Closing):
    """The drive has one host at a time: the guest while one runs, and otherwise our own driver."""

    __test__ = False

    def __init__(
        self,
        profile: str | pathlib.Path = "nvm",
        settings: Settings = (),
        kernel: str | pathlib.Path = kernels.DEFAULT_KERNEL,
        kernel_options: Sequence[str] = (),
        share: str | pathlib.Path | None = None,
    ) -> None:
        self._kernel = kernels.canonical(str(kernel))
        one_option = isinstance(kernel_options, str)
        self._kernel_options = [str(kernel_options)] if one_option else kernel_options
        if share and not pathlib.Path(share).is_dir():
            raise LabError(f"share needs a directory, and {share} is not one")
        self._guest: Guest | None = None
        self._path: Path | None = None
        self._history = History()
        self._guest_logs: dict[str, str] = {}
        self._kernel_messages: list[str] = []
        self._namespaces: dict[int, Any] = {}
        with contextlib.ExitStack() as stack:
            share = share or stack.enter_context(tempfile.TemporaryDirectory(prefix="nvmelab-"))
            self.share = pathlib.Path(share).absolute()
            """The host's side of the guest's /share, where its programs start."""
            self.emulator = stack.enter_context(Emulator(str(profile), as_settings(settings)))
            self._host = stack.enter_context(contextlib.ExitStack())
            stack.callback(self.disconnect)
            self._resources = stack.pop_all()
        self.faults = self.emulator.faults
        self.controller = Controller(Recorded(_Current(self), self._history))

    def namespace(self, nsid: int = 1) -> Any:
        """The namespace, as the class of `nvmelab.device` that drives its command set."""
        if nsid not in self._namespaces:
            self._namespaces[nsid] = open_namespace(self.controller, nsid)
        return self._namespaces[nsid]

    @property
    def guest(self) -> Guest:
        """Linux with the drive attached. It boots now, unless it is running."""
        if not self._guest:
            self.disconnect()
            device = vfio_user_device(*self.emulator.sockets)
            try:
                guest = Guest(self._kernel, device, self.share, self.emulator, self._kernel_options)
            except LabError as error:
                self._guest_logs = error.logs
                raise
            self._host.enter_context(guest)
            # A reader of our own, since a test that reads the guest's messages consumes them.
            self._kernel_log = KernelLog(guest.agent)
            self._kernel_log.read()
            self._guest, self._path = guest, open_path("ioctl", guest.agent)
        return self._guest

    def run(self, command: Sequence[str] | str, timeout: float = RUN_SECONDS) -> str:
        """The output of a program, or of a line of bash, in the guest. It has to succeed."""
        return self.guest.output(command, timeout)

    def block_device(self, nsid: int = 1) -> str:
        """The namespace's /dev/nvmeXnY in the guest."""
        if not (node := self.guest.nodes.namespace(nsid).block):
            raise LabError(f"Linux made no block device for namespace {nsid}")
        return node

    def set_latency(self, **keys: object) -> None:
        """Replace the `[latency]` table, as in `read="5ms"`. With no keys, nothing is delayed."""
        self.emulator.control("latency", replace=keys)

    def power_cut(self, keep: str = "0%", seed: int = 1) -> None:
        """Cut the power of drive and guest together. `keep` is how much of the cache survives."""
        self._note_guest()
        self.faults.power_cut(seed, keep, stay_off=True)
        self._end_host()
        self.faults.power_on()

    def disconnect(self) -> None:
        """End the guest or our driver, which leaves `emulator.socket` free for another client."""
        self._note_guest()
        self._end_host()

    def logs(self) -> dict[str, str]:
        """Evidence by title. It can still be had after `close`."""
        self._note_guest()
        logs = {
            "last commands": "\n".join(self._history),
            "kernel messages": "\n".join(self._kernel_messages),
            **self._guest_logs,
            **self.emulator.logs(),
        }
        return {title: text for title, text in logs.items() if text.strip()}

    def close(self) -> None:
        self._resources.close()

    def _connected(self) -> Path:
        if not self._path:
            direct = DirectPath(self.emulator.socket)
            self._path = self._host.enter_context(contextlib.closing(direct))
        return self._path

    def _note_guest(self) -> None:
        if self._guest:
            with contextlib.suppress(LabError):
                self._kernel_messages += map(str, self._kernel_log.read())
            self._guest_logs = self._guest.logs()

    def _end_host(self) -> None:
        self._guest = self._path = None
        self._host.close()


class _Current(Path):
    """Whichever host has the drive, so that a namespace object outlasts a boot or a power cut."""

    name = "ioctl"

    def __init__(self, testbed: Testbed) -> None:
        self._connected = testbed._connected

    @property
    def max_transfer(self) -> int:
        return self._connected().max_transfer

    def admin(self, command: Command) -> Completion:
        return self._connected().admin(command)

    def io_batch(self, commands: Sequence[Command], via: int) -> list[Completion]:
        return self._connected().io_batch(commands, via)
