"""The things that can answer a run's commands, by the names that `--target` takes."""

from collections.abc import Sequence
from pathlib import Path

from nvmelab.errors import LabError
from nvmelab.safety.permit import Permit
from nvmelab.targets.base import Target
from nvmelab.targets.device import DeviceTarget
from nvmelab.targets.emulator import EmulatorTarget
from nvmelab.targets.nvmet import NvmetTarget
from nvmelab.targets.preload import PreloadTarget
from nvmelab.targets.qemu import QemuTarget
from nvmelab.targets.running import RunningTarget
from nvmelab.targets.ssh import FORM, SshTarget
from nvmelab.targets.vfio_user import VfioUserTarget

NAMES = f"emulator, preload, qemu, nvmet, emulator:DIR, vfio-user:PATH, device:/dev/nvmeN or {FORM}"
_READ_ONLY = Permit()


def choose(
    name: str,
    profile: str | None,
    settings: Sequence[str],
    doorbells: str | None,
    permit: Permit = _READ_ONLY,
    become: Sequence[str] = (),
    restart: str | None = None,
) -> Target:
    """The target that these options name. Nothing is started."""
    kind, _, address = name.partition(":")
    real = {"device": DeviceTarget, "ssh": SshTarget}.get(kind.lower())
    served = kind.lower() == "vfio-user" or (kind.lower() == "emulator" and bool(address))
    if become and not real:
        raise LabError("--become is for the targets device: and ssh://: leave it out")
    if restart is not None and not served:
        raise LabError("--restart is for the targets vfio-user: and emulator:DIR: leave it out")
    if restart is not None and not restart.strip():
        raise LabError("--restart is empty: give a command, or leave the option out")
    if permit.serial and not (real or served):
        raise LabError(
            "--allow-writes is for a device that the run does not start, and the others are "
            "always written: leave it out"
        )
    if name.lower() == "emulator":
        usual = EmulatorTarget()
        return EmulatorTarget(
            usual.profile if profile is None else profile,
            settings,
            doorbells or usual.doorbells,
            is_default=profile is None and not settings,
        )
    if real:
        target: Target = real(address, permit, become)
    elif served:
        target = _server(kind.lower(), address, permit, restart)
    else:
        target = _other(name, profile, settings)
    takes_settings = isinstance(target, QemuTarget | PreloadTarget)
    for option, value in {
        "--profile": None if takes_settings or isinstance(target, NvmetTarget) else profile,
        "--set": None if takes_settings else settings,
        "--doorbells": doorbells,
    }.items():
        if value:
            raise LabError(
                f"{option} sets up the emulator, so it has no effect on {target.name}: "
                "leave it out, or use --target emulator"
            )
    if isinstance(target, QemuTarget | PreloadTarget | NvmetTarget):
        target.is_default = profile is None and not settings
    return target


def _server(kind: str, address: str, permit: Permit, restart: str | None) -> Target:
    if not address:
        raise LabError("the target vfio-user needs its socket, as in vfio-user:/tmp/nvme.sock")
    make = RunningTarget if kind == "emulator" else VfioUserTarget
    return make(Path(address).expanduser().absolute(), permit, restart)


def _other(name: str, profile: str | None, settings: Sequence[str]) -> Target:
    if name.lower() == "preload":
        return PreloadTarget("nvm" if profile is None else profile, settings)
    if name.lower() == "qemu":
        return QemuTarget("nvm" if profile is None else profile, settings)
    if name.lower() == "nvmet":
        return NvmetTarget("nvm" if profile is None else profile)
    if name.startswith("/dev/"):
        raise LabError(f"for a drive of this machine, write --target device:{name}")
    raise LabError(f"there is no target {name!r}: choose {NAMES}")
