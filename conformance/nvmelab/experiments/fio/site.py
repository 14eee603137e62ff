"""Where a comparison runs: the target, the Linux that reaches it, and the drives to read."""

import argparse
import shlex
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from nvmelab import targets
from nvmelab.agent.client import Agent
from nvmelab.agent.nodes import Nodes
from nvmelab.bench.guest import Guest
from nvmelab.bench.kernels import CHOICES, DEFAULT_KERNEL, canonical
from nvmelab.device import Controller
from nvmelab.errors import LabError
from nvmelab.experiments.fio.drive import MIB, Drive
from nvmelab.experiments.fio.findings import Case
from nvmelab.paths.ioctl import IoctlPath
from nvmelab.safety.permit import PLACEHOLDER, Act, Permit
from nvmelab.targets.base import GuardedTarget, Target
from nvmelab.targets.emulator import EmulatorTarget
from nvmelab.targets.host import HostTarget
from nvmelab.targets.qemu import SERIAL as QEMU_SERIAL
from nvmelab.targets.qemu import QemuTarget
from nvmelab.targets.vfio_user import VfioUserTarget

RIVAL_SETTINGS = ("controller.ioeventfd=on",)
"""QEMU's model applies this to I/O queues once it has shadow doorbells, which Linux gives it."""


@dataclass(frozen=True)
class Site:
    target: Target
    release: str
    accelerator: str | None
    """None if the machine is not known to be a guest."""
    filled: bool
    drive: Drive
    rival: Drive | None = None
    """QEMU's model."""

    def drive_for(self, case: Case) -> Drive:
        return self.rival if case.rival and self.rival else self.drive

    def facts(self) -> dict[str, Any]:
        drive = self.drive
        return {
            "target": self.target.name,
            "target_options": self.target.options(),
            "kernel": self.release,
            "accelerator": self.accelerator,
            "emulated_cpu": self.accelerator == "tcg",
            "fio": drive.fio_version,
            "model": drive.model,
            "nsid": drive.nsid,
            "block_size": drive.block_size,
            "region_bytes": drive.region,
            "filled": self.filled,
        }

    def __str__(self) -> str:
        under = f" under {self.accelerator.upper()}" if self.accelerator else ""
        drive = self.drive
        return (
            f"{self.target.name} ({drive.model}), Linux {self.release}{under}, {drive.fio_version}"
        )


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", default="emulator", help=f"{targets.NAMES} (default: %(default)s)")
    add(
        "--allow-writes",
        metavar=PLACEHOLDER,
        help="overwrite the region, before it is read, on your drive with this serial number "
        "(default: it is only read)",
    )
    add(
        "--become",
        type=shlex.split,
        default=[],
        metavar="COMMAND",
        help="what makes fio root on a real machine, such as 'sudo -n'",
    )
    configure_guest(parser)


def configure_guest(parser: argparse.ArgumentParser) -> None:
    """Add the options that remain when the target can only be the emulator."""
    add = parser.add_argument
    add(
        "--doorbells",
        type=str.lower,
        choices=("mapped", "trapped"),
        help="how doorbell writes reach the emulator (default: trapped)",
    )
    add("--kernel", help=f"the guest's Linux: {CHOICES} (default: {DEFAULT_KERNEL})")
    add(
        "--kernel-option",
        action="append",
        default=[],
        metavar="OPTION",
        help="add to Linux's command line, as in nvme.poll_queues=2; repeatable",
    )
    add("--nsid", type=int, metavar="N", help="the namespace (default: the first that will do)")
    add(
        "--mib",
        type=int,
        default=256,
        metavar="N",
        help="how many MiB at the namespace's start to fill and read (default: %(default)s)",
    )


def region_of(options: argparse.Namespace) -> int:
    """How many bytes are to be filled and read."""
    if options.mib < 1:
        raise LabError("--mib leaves nothing to read: use 1 or more")
    return int(options.mib * MIB)


def start(options: argparse.Namespace, resources: ExitStack, *, rival: bool) -> Site:
    """Start the target, with QEMU's model beside it if `rival`, and fill what will be read."""
    region = region_of(options)
    permit = Permit.parse(options.allow_writes)
    target = targets.choose(
        options.target, options.profile, options.set, options.doorbells, permit, options.become
    )
    if rival and not isinstance(target, EmulatorTarget | VfioUserTarget):
        raise LabError(
            f"{target.name} cannot share a guest with QEMU's model: "
            "use --target emulator or vfio-user:PATH"
        )
    if isinstance(target, GuardedTarget):
        resources.callback(target.release)
    if isinstance(target, HostTarget):
        return _on_host(target, options, resources)
    guest = _boot(target, options, resources, rival=rival)
    ours, *theirs = _by_owner(guest) if rival else [guest.nodes]
    drive = Drive(guest.agent, ours, options.nsid, region, resources)
    rivals = [Drive(guest.agent, nodes, None, drive.region, resources) for nodes in theirs]
    if filled := _may_fill(target, guest, ours):
        for each in (drive, *rivals):
            each.fill()
    elif rival:
        raise LabError(f"the comparison overwrites {target.name}: add --allow-writes {PLACEHOLDER}")
    return Site(target, guest.release, guest.accelerator, filled, drive, *rivals)


def _may_fill(target: Target, guest: Guest, nodes: Nodes) -> bool:
    """Raises `LabError` if the permit is for another drive."""
    if not isinstance(target, GuardedTarget):
        return True
    path = IoctlPath(guest.agent)
    path.nodes = nodes
    target.guard.identify(Controller(path))
    return target.guard.permit.serial is not None


def _on_host(target: HostTarget, options: argparse.Namespace, resources: ExitStack) -> Site:
    if options.kernel is not None or options.kernel_option:
        raise LabError(
            f"--kernel and --kernel-option have no effect on {target.name}, which its own "
            "machine's Linux drives: leave them out"
        )
    target.prepare()
    host = target.for_host(resources)
    drive = Drive(host.agent, host.nodes, options.nsid, region_of(options), resources)
    if filled := target.guard.permit.serial is not None:
        target.guard.require(Act.WRITE)
        drive.fill()
    return Site(target, host.agent.release, _accelerator_of(host.agent), filled, drive)


def _accelerator_of(agent: Agent) -> str | None:
    """Somebody's machine may be a guest too. One of QEMU's processors without KVM is TCG's."""
    clocks = agent.read_files("/sys/devices/system/clocksource/*/available_clocksource")
    if any("kvm-clock" in names for names in clocks.values()):
        return "kvm"
    processor = agent.read_files("/proc/cpuinfo").get("/proc/cpuinfo", "")
    return "tcg" if ": QEMU " in processor else None


def _boot(
    target: Target, options: argparse.Namespace, resources: ExitStack, *, rival: bool
) -> Guest:
    kernel = canonical(DEFAULT_KERNEL if options.kernel is None else options.kernel)
    target.check_kernel(kernel)
    target.prepare()
    device = target.for_guest(resources)
    beside = (
        QemuTarget(settings=RIVAL_SETTINGS).for_guest(resources).qemu_arguments if rival else ()
    )
    guest = Guest(
        kernel,
        [*device.qemu_arguments, *beside],
        companion=device.server,
        kernel_options=options.kernel_option,
        setup=device.setup,
    )
    return resources.enter_context(guest)


def _by_owner(guest: Guest) -> list[Nodes]:
    """The target's controller, and then QEMU's. Linux numbers them as it finds them."""
    serials = guest.agent.read_files("/sys/class/nvme/*/serial")
    if sorted(serial == QEMU_SERIAL for serial in serials.values()) != [False, True]:
        raise LabError(
            f"Linux should have the target and QEMU's model, but has {sorted(serials.values())}",
            guest.logs(),
        )
    paths = sorted(serials, key=lambda path: serials[path] == QEMU_SERIAL)
    return [Nodes(guest.agent, PurePosixPath(path).parent.name) for path in paths]
