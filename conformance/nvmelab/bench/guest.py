"""A booted Linux guest with the agent in it."""

import contextlib
import dataclasses
import os
import re
import shlex
import socket
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from nvmelab.agent import program
from nvmelab.agent.channel import Channel, Supervised
from nvmelab.agent.client import Agent, KernelLog, KernelMessage
from nvmelab.agent.nodes import Nodes
from nvmelab.bench import accelerator, initramfs, kernel_files, kernels, rootfs
from nvmelab.bench.hardware import Hardware
from nvmelab.bench.process import Closing
from nvmelab.bench.qemu import find_qemu, option_value, virtio_disk
from nvmelab.bench.vm import Boot, Vm
from nvmelab.errors import LabError, TargetLost, TimedOut, logs_as_text

BOOT_SECONDS = 120
RUN_SECONDS = 60
SHARE = "/share"
_MOUNT_SHARE = f"""
modprobe -a 9pnet_virtio 9p && mkdir {SHARE} &&
mount -t 9p -o trans=virtio,version=9p2000.L,msize=262144,cache=mmap,access=any share {SHARE} &&
if [ ! -e "$1" ]; then mkdir -p "${{1%/*}}/" && ln -s {SHARE} "$1"; fi
"""
_USUAL_HARDWARE = Hardware()
_LASTING = "bus=lasting,x-pcie-pm-no-soft-reset=on"
"""Linux leaves such a PCIe device as it is during a suspend. It cannot set 9P up again."""


class BootTimedOut(TimedOut):
    """The guest's agent never spoke."""


def prepare(kernel: str) -> Boot:
    """Fetch and build whatever a guest with this kernel lacks, showing progress."""
    entry = kernels.kernel_entry(kernel)
    accelerator.known()  # Refuses a bad setting before anything is fetched.
    find_qemu()
    rootfs.ROOT.get()
    boot = Boot(entry.get() / kernel_files.VMLINUX, initramfs.get(entry))
    accelerator.choose(boot)
    return boot


class Guest(Closing):
    """A guest whose NVMe controller, given as QEMU arguments, is probed and scanned.

    `share` is a host directory to mount at SHARE. `companion` is the process that serves the
    device: when it dies the guest is lost at once, and its logs join the guest's.
    `kernel_options` come last on Linux's command line, and so override nvmelab's own.
    `setup` is a program that makes the controller in the guest, if the arguments do not.
    `on_boot` finishes each boot, in place of the check that the first controller is live.
    """

    def __init__(
        self,
        kernel: str,
        device_arguments: Sequence[str],
        share: Path | None = None,
        companion: Supervised | None = None,
        kernel_options: Sequence[str] = (),
        setup: Sequence[str] = (),
        hardware: Hardware = _USUAL_HARDWARE,
        on_boot: "Callable[[Guest], None] | None" = None,
    ) -> None:
        self._setup, self._on_boot = setup, on_boot or Guest._require_controller
        boot = prepare(kernel)
        self.accelerator = accelerator.choose(boot)
        boot = dataclasses.replace(boot, kernel_options=kernel_options, hardware=hardware)
        self.kernel_entry, self.root_entry = boot.vmlinux.parent, _root_image(hardware).parent
        """The directories of the cache that it boots from."""
        self.directory = "/root"
        """Where programs start."""
        self.failed_boot: TargetLost | None = None
        """How the first boot was lost, if there had to be a second."""
        try:
            self._start(boot, device_arguments, share, companion)
        except TargetLost as loss:
            # Under TCG, one CPU can still run a breakpoint that another has patched out of Linux.
            stale_code = self.accelerator == "tcg" and "int3: " in loss.logs.get(
                "guest console", ""
            )
            if not (stale_code or isinstance(loss, BootTimedOut)):
                raise
            sys.stderr.write(f"nvmelab: booting again, since {loss}\n{logs_as_text(loss.logs)}")
            self.failed_boot = loss
            self._start(boot, device_arguments, share, companion)

    def _start(
        self,
        boot: Boot,
        device_arguments: Sequence[str],
        share: Path | None,
        companion: Supervised | None,
    ) -> None:
        ours, theirs = socket.socketpair()
        with contextlib.ExitStack() as stack:
            stack.enter_context(ours)
            with theirs:
                port = theirs.fileno()
                arguments = [*_fixtures(boot, port, share), *device_arguments]
                self._machine = Vm(boot, self.accelerator, arguments, [port], companion)
                stack.enter_context(self._machine)
            self.pid = self._machine.pid
            channel = Channel(ours.fileno(), ours.fileno(), self._machine)
            try:
                self.agent = Agent(channel, BOOT_SECONDS)
            except TimedOut as error:
                raise BootTimedOut(f"the guest's boot stalled: {error}", error.logs) from error
            self.release = self.agent.release
            self._kernel_log = KernelLog(self.agent)
            self.boot_messages = self._kernel_log.read()
            """The kernel's log up to the end of the namespace scan."""
            self._unread = list(self.boot_messages)
            self.nodes = Nodes.of(self.agent)
            self._require_parameters(boot.kernel_options)
            if self._setup:
                self._make_controller()
            self._on_boot(self)
            if share:
                self._mount(share)
            self._resources = stack.pop_all()

    def run(self, command: Sequence[str] | str, timeout: float = RUN_SECONDS) -> program.Result:
        """Run a program, or a string with bash. One that overruns is killed: `program.Overdue`."""
        argv = ["bash", "-c", command] if isinstance(command, str) else command
        return program.run(self.agent, program.Program(argv, self.directory), timeout)

    def output(self, command: Sequence[str] | str, timeout: float = RUN_SECONDS) -> str:
        """As `run`, for a test: return the output, or fail an assertion unless the status is 0."""
        result = self.run(command, timeout)
        if result.status:
            name, text = (
                ("bash", command) if isinstance(command, str) else (command[0], shlex.join(command))
            )
            raise AssertionError(
                f"{name} exited with status {result.status}: {result.stderr.strip()}\n"
                f"$ {text}\n{result.stdout}"
            )
        return result.stdout

    def kernel_messages(self) -> list[KernelMessage]:
        """What the kernel has logged since the last call, or else since boot."""
        unread, self._unread = self._unread, []
        return unread + self._kernel_log.read()

    def logs(self) -> dict[str, str]:
        return self._machine.logs()

    def check(self) -> None:
        """Raise `TargetLost` unless the guest can still be used."""
        self.agent.channel.check()

    def check_processes(self) -> None:
        """As `check`, but a request to the agent may be under way."""
        self._machine.check()

    def close(self) -> None:
        self._resources.close()

    def _require_parameters(self, options: Sequence[str]) -> None:
        given = {option.partition("=")[0].replace("-", "_") for option in " ".join(options).split()}
        for message in self.boot_messages:
            found = re.fullmatch(r"(\w+): unknown parameter '(.+)' ignored", message.text)
            if found and f"{found[1]}.{found[2].replace('-', '_')}" in given:
                raise LabError(
                    f"the module {found[1]} of Linux {self.release} has no parameter {found[2]}: "
                    "correct the kernel option, or leave it out"
                )

    def _make_controller(self) -> None:
        if (made := self.run(self._setup)).status:
            raise LabError(
                f"the guest could not make the device: {made.stderr.strip()}", self.logs()
            )
        self.nodes.rescan()

    def _require_controller(self) -> None:
        if self.nodes.state() != "live":
            raise TargetLost("Linux could not bring up the NVMe controller", self.logs())

    def _mount(self, share: Path) -> None:
        mounted = self.run(["sh", "-c", _MOUNT_SHARE, "sh", os.path.abspath(share)])  # noqa: PTH100
        if mounted.status:
            raise LabError(f"cannot share {share}: {mounted.stderr.strip()}", self.logs())
        self.directory = SHARE


def _root_image(hardware: Hardware) -> Path:
    return hardware.root or rootfs.ROOT.get() / rootfs.IMAGE


def _fixtures(boot: Boot, port: int, share: Path | None) -> list[str]:
    """The QEMU arguments for what init.sh expects to find."""
    arguments = [
        *("-chardev", f"socket,id=agent,fd={port}"),
        *("-device", "pcie-root-port,id=lasting,slot=0,hotplug=off,io-reserve=0"),
        *("-device", f"virtio-serial-pci,max_ports=3,{_LASTING},addr=0.0,multifunction=on"),
        *("-device", "virtserialport,chardev=agent"),
    ]
    images = {
        "root": _root_image(boot.hardware),
        "modules": boot.vmlinux.with_name(kernel_files.MODULES_IMAGE),
    }
    for name, image in images.items():
        arguments += virtio_disk(image, name, "readonly=on")
    if share:
        export = f"path={option_value(share.absolute())},security_model=none,multidevs=remap"
        arguments += ["-fsdev", f"local,id=share,{export}"]
        arguments += ["-device", f"virtio-9p-pci,fsdev=share,mount_tag=share,{_LASTING},addr=0.1"]
    return arguments
