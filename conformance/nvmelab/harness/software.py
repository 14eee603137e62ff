"""Describes the QEMU, kernel and root that a device or a guest has just been started with."""

import functools
import hashlib
from pathlib import Path

from nvmelab.bench import kernel_files
from nvmelab.bench.debian import pinned
from nvmelab.bench.guest import Guest
from nvmelab.bench.qemu import PROGRAM, find_qemu
from nvmelab.report import drift
from nvmelab.report.results import Component, Drift, Software

Described = tuple[Software, list[Drift]]
"""The drift is that from the lock."""


def of_qemu() -> Described:
    qemu = find_qemu()
    if qemu.tree:
        return _from_packages(drift.QEMU, qemu.version, qemu.tree)
    files = {PROGRAM: _digest(Path(qemu.argv[0]))}
    return {drift.QEMU: Component(version=qemu.version, packages=files)}, []


def of_guest(kernel: str, guest: Guest) -> Described:
    name = drift.linux(kernel)
    linux = _from_packages(name, guest.release, guest.kernel_entry)
    if not (files := linux[0][name]["packages"]):
        # A kernel of the user's own is known by its image and the drivers that it boots with.
        files[kernel_files.BZIMAGE] = _digest(guest.kernel_entry / kernel_files.BZIMAGE)
        for module in sorted((guest.kernel_entry / kernel_files.BOOT_DIRECTORY).iterdir()):
            files[module.name.partition("-")[2]] = _digest(module)
    accelerator = {drift.ACCELERATOR: Component(version=guest.accelerator, packages={})}
    root = _from_packages(drift.ROOT, "", guest.root_entry)
    return drift.joined([of_qemu(), linux, root, (accelerator, [])])


def _from_packages(name: str, version: str, entry: Path) -> Described:
    actual, expected = pinned.versions_in(entry)
    software = {name: Component(version=version, packages=dict(sorted(actual.items())))}
    locked = {name: Component(version="", packages=expected)}
    return software, drift.between(locked, software, "lock")


@functools.cache
def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return f"sha256:{hashlib.file_digest(stream, 'sha256').hexdigest()[:16]}"
