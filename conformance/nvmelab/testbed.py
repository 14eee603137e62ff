"""Drives, their faults and a guest, for other projects' tests. See docs/reference/fixtures.md."""

import contextlib
import dataclasses
import pathlib
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from nvmelab.agent.client import KernelLog
from nvmelab.agent.nodes import Nodes
from nvmelab.bench.emulator import RunningEmulator
from nvmelab.bench.faults import Faults
from nvmelab.bench.guest import RUN_SECONDS, Guest
from nvmelab.bench.process import Closing
from nvmelab.command import Command, Completion
from nvmelab.device import Controller
from nvmelab.device.kinds import open_namespace
from nvmelab.errors import LabError
from nvmelab.harness.history import Recorded
from nvmelab.history import History
from nvmelab.machine.description import DRIVE_KEYS, DriveDescription, Machine, Settings
from nvmelab.machine.drives import Drive
from nvmelab.machine.running import RunningMachine
from nvmelab.paths.base import Path
from nvmelab.paths.direct import DirectPath
from nvmelab.paths.ioctl import IoctlPath


def describe(keys: Mapping[str, Any], directory: pathlib.Path) -> Machine:
    """The machine of the key `machine`, changed by the others. A drive's keys are the first's."""
    keys = dict(keys)
    machine = keys.pop("machine", None) or Machine()
    if not isinstance(machine, Machine):
        machine = Machine.load(directory / machine)
    first = {key: keys.pop(key) for key in DRIVE_KEYS if key in keys}
    machine = machine.changed(keys, directory)
    drives = (machine.drives[0].changed(first, directory), *machine.drives[1:])
    return dataclasses.replace(machine, drives=drives)


class Testbed(Closing):
    """A drive has one host at a time: the guest while one runs, and otherwise our own driver.

    It takes the keys of a machine file. The members that concern a drive are the first drive's.
    """

    __test__ = False

    def __init__(
        self,
        profile: str | pathlib.Path | None = None,
        settings: Settings = (),
        kernel: str | pathlib.Path | None = None,
        kernel_options: Sequence[str] = (),
        share: str | pathlib.Path | None = None,
        **keys: Any,
    ) -> None:
        keys |= {"profile": profile, "settings": settings, "share": share or None}
        keys |= {"kernel": kernel, "kernel_options": kernel_options}
        description = describe(keys, pathlib.Path.cwd())
        self._guest: Guest | None = None
        self._paths: dict[Drive, DirectPath] = {}
        self._nodes: dict[Drive, tuple[int, Nodes]] = {}
        self._history = History()
        self._guest_logs: dict[str, str] = {}
        self._kernel_messages: list[str] = []
        with contextlib.ExitStack() as stack:
            self.share = description.share or pathlib.Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="nvmelab-"))
            )
            """The host's side of the guest's /share, where its programs start."""
            self._machine = RunningMachine(dataclasses.replace(description, share=self.share))
            stack.enter_context(self._machine)
            self._host = stack.enter_context(contextlib.ExitStack())
            stack.callback(self.disconnect)
            self._resources = stack.pop_all()
        self.drives = [TestbedDrive(self, drive) for drive in self._machine.drives]
        first = self.drives[0]
        self.controller, self.namespace = first.controller, first.namespace
        self.block_device, self.set_latency = first.block_device, first.set_latency

    @property
    def emulator(self) -> RunningEmulator:
        return self.drives[0].emulator

    @property
    def faults(self) -> Faults:
        return self.drives[0].faults

    @property
    def guest(self) -> Guest:
        """Linux with the drives attached. It boots now, unless it is running."""
        if not self._guest:
            self.disconnect()
            try:
                guest = self._host.enter_context(self._machine.boot())
            except LabError as error:
                self._guest_logs = error.logs
                raise
            # A reader of our own, since a test that reads the guest's messages consumes them.
            self._kernel_log = KernelLog(guest.agent)
            self._kernel_log.read()
            self._guest = guest
        return self._guest

    def run(self, command: Sequence[str] | str, timeout: float = RUN_SECONDS) -> str:
        """The output of a program, or of a line of bash, in the guest. It has to succeed."""
        return self.guest.output(command, timeout)

    def plug(self, profile: str | pathlib.Path | None = None, **keys: Any) -> "TestbedDrive":
        """Add a drive, in an empty slot. It takes the keys of a `[[drive]]` table."""
        description = DriveDescription().changed(keys | {"profile": profile}, pathlib.Path.cwd())
        self.drives.append(TestbedDrive(self, self._machine.plug(description)))
        self._machine.settle(self._guest)
        return self.drives[-1]

    def power_cut(self, keep: str = "0%", seed: int = 1) -> None:
        """Cut the power of drives and guest together. `keep` is how much of a cache survives."""
        self._note_guest()
        faults = [
            d.emulator.faults for d in self._machine.drives if d.emulator and not d.power().removed
        ]
        for each in faults:
            each.power_cut(seed, keep, stay_off=True)
        self._end_host()
        for each in faults:
            each.power_on()

    def snapshot(self, name: str = "") -> None:
        """Remember what the drives hold. What is only in the guest's page cache is left out."""
        for drive in self.drives:
            drive.emulator.control("snapshot", name=name)

    def restore(self, name: str | None = None) -> None:
        """Go back to a snapshot, or to the newest. As after a cut, the guest has to boot again."""
        self.power_cut(keep="100%")
        for drive in self.drives:
            drive.emulator.control("restore", name=name)

    def disconnect(self) -> None:
        """End the guest or our driver, which leaves `emulator.socket` free for another client."""
        try:
            if self._guest:
                self._machine.shut_down_if_alive()
        finally:
            self._note_guest()
            self._end_host()

    def logs(self) -> dict[str, str]:
        """Evidence by title. It can still be had after `close`."""
        self._note_guest()
        logs = {
            "last commands": "\n".join(self._history),
            "kernel messages": "\n".join(self._kernel_messages),
            **self._guest_logs,
            **self._machine.logs(),
        }
        return {title: text for title, text in logs.items() if text.strip()}

    def close(self) -> None:
        self._resources.close()

    def _nodes_of(self, drive: Drive) -> Nodes:
        """They are looked for again after each program, which may have changed the drive's name."""
        guest = self.guest
        self._machine.settle(guest)
        if drive not in self._nodes or self._nodes[drive][0] != guest.agent.programs_run:
            if not (nodes := self._machine.nodes(guest, drive)):
                raise LabError("Linux has no controller for the drive: insert it, or boot again")
            if drive in self._nodes and self._nodes[drive][1].name == nodes.name:
                nodes = self._nodes[drive][1]
            elif nodes.name == guest.nodes.name:
                nodes = guest.nodes
            self._nodes[drive] = guest.agent.programs_run, nodes
        return self._nodes[drive][1]

    def _path_to(self, drive: Drive) -> Path:
        if self._guest or not drive.sockets:
            path = IoctlPath(self.guest.agent)
            path.nodes = self._nodes_of(drive)
            return path
        if drive not in self._paths:
            self._paths[drive] = DirectPath(drive.sockets[0])
            self._host.callback(self._release, drive)
        return self._paths[drive]

    def _release(self, drive: Drive) -> None:
        if path := self._paths.pop(drive, None):
            path.close()

    def _note_guest(self) -> None:
        if self._guest:
            with contextlib.suppress(LabError):
                self._kernel_messages += map(str, self._kernel_log.read())
            self._guest_logs = self._guest.logs()

    def _end_host(self) -> None:
        self._guest = None
        self._nodes.clear()
        self._host.close()


class TestbedDrive:
    __test__ = False

    def __init__(self, testbed: Testbed, drive: Drive) -> None:
        self._testbed, self._drive = testbed, drive
        self._namespaces: dict[int, Any] = {}
        self.controller = Controller(Recorded(_Current(testbed, drive), testbed._history))

    @property
    def emulator(self) -> RunningEmulator:
        if not self._drive.emulator:
            raise LabError(
                "the drive has no control socket, by which faults are caused: use the emulator, "
                "or give a running one's as control"
            )
        return self._drive.emulator

    @property
    def faults(self) -> Faults:
        return self.emulator.faults

    def namespace(self, nsid: int = 1) -> Any:
        """The namespace, as the class of `nvmelab.device` that drives its command set."""
        if nsid not in self._namespaces:
            self._namespaces[nsid] = open_namespace(self.controller, nsid)
        return self._namespaces[nsid]

    def block_device(self, nsid: int = 1) -> str:
        """The namespace's /dev/nvmeXnY in the guest."""
        if not (node := self._testbed._nodes_of(self._drive).namespace(nsid).block):
            raise LabError(f"Linux made no block device for namespace {nsid}")
        return node

    def set_latency(self, **keys: object) -> None:
        """Replace the `[latency]` table, as in `read="5ms"`. With no keys, nothing is delayed."""
        self.emulator.control("latency", replace=keys)

    def remove(self, keep: str = "0%", seed: int = 1) -> None:
        """Pull it out of its slot. `keep` is how much of its write cache survives."""
        self._drive.remove(keep, seed)
        self._testbed._release(self._drive)
        self._testbed._machine.settle(self._testbed._guest)

    def insert(self) -> None:
        """Put it back. A running guest has its nodes when this returns."""
        self._drive.insert()
        self._testbed._machine.settle(self._testbed._guest)


class _Current(Path):
    """Whichever host has the drive, so that a namespace object outlasts a boot or a power cut."""

    name = "ioctl"

    def __init__(self, testbed: Testbed, drive: Drive) -> None:
        self._testbed, self._drive = testbed, drive

    @property
    def max_transfer(self) -> int:
        return self._testbed._path_to(self._drive).max_transfer

    def admin(self, command: Command) -> Completion:
        return self._testbed._path_to(self._drive).admin(command)

    def io_batch(self, commands: Sequence[Command], via: int) -> list[Completion]:
        return self._testbed._path_to(self._drive).io_batch(commands, via)
