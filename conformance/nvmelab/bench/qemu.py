"""Finds a QEMU that has vfio-user-pci: the host's, or else Debian's."""

import functools
import json
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nvmelab.bench import debian
from nvmelab.bench.debian import lock
from nvmelab.bench.process import run_tool
from nvmelab.errors import LabError

PROGRAM = "qemu-system-x86_64"
OLDEST = (10, 1)
SUITE = "trixie-backports"
PACKAGES = ("qemu-system-x86",)
REPLY_MILLISECONDS = 2**31 - 1
"""The longest that QEMU can wait, since it counts in an int.

By default it gives up after 5 s, and takes the late reply of a paused server for a fatal error.
"""


@dataclass(frozen=True)
class Qemu:
    argv: list[str]
    """Options are appended to this."""
    env: Mapping[str, str]
    """Its whole environment."""
    version: str
    tree: Path | None = None
    """Its entry in the cache, if it is Debian's."""


DEBIAN_QEMU = debian.PinnedEntry("qemu", "QEMU", debian.Request(SUITE, PACKAGES))


@functools.cache
def find_qemu() -> Qemu:
    """The host's QEMU if it will do. Otherwise Debian's, fetched on first use."""
    return host_qemu() or _debian_qemu()


def host_qemu() -> Qemu | None:
    """The QEMU that the user named. Or that on $PATH, if it will do and the project pins none."""
    if named := os.environ.get("NVMELAB_QEMU"):
        if not (program := shutil.which(Path(named).expanduser().absolute())):
            raise LabError(f"NVMELAB_QEMU is {named}, which is no program: name a {PROGRAM}")
        return _identify([str(program)], dict(os.environ))
    if DEBIAN_QEMU.name in lock.project() or not (program := shutil.which(PROGRAM)):
        return None
    try:
        qemu = _identify([program], dict(os.environ))
        new_enough = tuple(map(int, qemu.version.split("."))) >= OLDEST
        usable = new_enough and b'"vfio-user-pci"' in run_tool([program, "-device", "help"])
    except LabError:
        return None
    return qemu if usable else None


def vfio_user_device(socket: Path, *others: Path) -> list[str]:
    """The arguments that attach the device at a vfio-user socket, and at any others."""
    device = json.dumps(vfio_user_properties(socket))
    return ["-device", device, *(vfio_user_device(*others) if others else ())]


def vfio_user_properties(socket: Path) -> dict[str, object]:
    return {
        "driver": "vfio-user-pci",
        "socket": {"type": "unix", "path": str(socket)},
        "x-msg-timeout": REPLY_MILLISECONDS,
    }


def virtio_disk(file: Path, name: str, options: str) -> list[str]:
    """The arguments that attach a raw file, with further options of `-drive`."""
    drive = f"file={option_value(file)},id={name},if=none,format=raw,{options}"
    return ["-drive", drive, "-device", f"virtio-blk-pci,drive={name},num-queues=1"]


def option_value(path: Path) -> str:
    """A path as the value in a list of options, where a comma is written twice."""
    return str(path).replace(",", ",,")


def _debian_qemu() -> Qemu:
    tree = DEBIAN_QEMU.get()
    argv = debian.program(tree, f"usr/bin/{PROGRAM}")
    for firmware in ("usr/share/qemu", "usr/share/seabios"):
        argv += ["-L", str(tree / firmware)]
    modules = tree / "usr/lib/x86_64-linux-gnu/qemu"
    return _identify(argv, {**os.environ, "QEMU_MODULE_DIR": str(modules)}, tree)


def _identify(argv: list[str], env: Mapping[str, str], tree: Path | None = None) -> Qemu:
    banner = run_tool([*argv, "-version"], env=env).decode(errors="replace")
    if not (version := re.search(r"version (\d+(\.\d+)+)", banner)):
        raise LabError(f"{PROGRAM} does not report its version", {"its output": banner})
    return Qemu(argv, env, version[1], tree)
