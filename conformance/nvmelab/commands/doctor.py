"""`nvmelab doctor`: what this machine has and lacks. It downloads and changes nothing."""

import argparse
import enum
import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nvmelab import native
from nvmelab.bench import accelerator, agent_binary, cache, debian, kernels, qemu, rootfs
from nvmelab.bench.process import run_tool
from nvmelab.errors import LabError

PROGRAMS = {"apt-get": "apt", "apt-cache": "apt", "apt-config": "apt", "dpkg-deb": "dpkg"}
SETUP_BYTES = 2 * 10**9
"""Enough for the first set-up with one kernel, at its peak."""


class State(enum.Enum):
    OK = "ok"
    NOTE = "note"
    MISSING = "MISSING"


class Finding(NamedTuple):
    state: State
    subject: str
    detail: str
    fix: str = ""


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no options."""


def main(options: argparse.Namespace) -> int:
    findings = [
        _architecture(),
        _emulator(),
        *_programs(),
        _keyring(),
        _compiler(),
        _cache(),
        _qemu(),
        _cached("guest root", rootfs.ROOT),
        *(_cached(f"Linux {name}", kernels.kernel_entry(name)) for name in kernels.KERNELS),
        _accelerator(),
    ]
    for state, subject, detail, fix in findings:
        print(f"{state.value:<8} {subject:<13} {detail}")
        if fix:
            print(f"{'':<22} fix: {fix}")
    missing = [finding.subject for finding in findings if finding.state is State.MISSING]
    print(f"\nLacking: {', '.join(missing)}." if missing else "\nNothing required is missing.")
    return 1 if missing else 0


def _install(packages: str) -> str:
    return f"sudo apt-get install {packages}"


def _architecture() -> Finding:
    machine = platform.machine()
    if machine != "x86_64":
        return Finding(State.MISSING, "processor", machine, "guests need an x86-64 host")
    return Finding(State.OK, "processor", machine)


def _emulator() -> Finding:
    try:
        program = native.executable()
        run_tool([program, "profiles"])
    except (LabError, OSError):
        fix = "reinstall nvmelab, or set NVMELAB_EMULATOR to a working nvmelab-emulator"
        return Finding(State.MISSING, "emulator", "not found, or it does not run", fix)
    return Finding(State.OK, "emulator", program)


def _programs() -> Iterator[Finding]:
    for program, package in PROGRAMS.items():
        if path := shutil.which(program):
            yield Finding(State.OK, program, path)
        else:
            fix = f"use a Debian or Ubuntu host or container, with the package {package}"
            yield Finding(State.MISSING, program, "not on PATH", fix)


def _keyring() -> Finding:
    if debian.KEYRING.exists():
        return Finding(State.OK, "Debian's keys", str(debian.KEYRING))
    fix = _install("debian-archive-keyring")
    return Finding(State.MISSING, "Debian's keys", f"{debian.KEYRING} is absent", fix)


def _compiler() -> Finding:
    compiler, fix = agent_binary.COMPILER, _install("gcc libc6-dev")
    if not (path := shutil.which(compiler)):
        return Finding(State.MISSING, compiler, "not on PATH", fix)
    source = b"#include <errno.h>\nint main(void) { return errno; }\n"
    with tempfile.TemporaryDirectory() as scratch:
        try:
            run_tool(
                [path, *agent_binary.FLAGS, "-static", "-xc", "-", "-o", Path(scratch, "probe")],
                source,
            )
        except LabError:
            return Finding(State.MISSING, compiler, "cannot build a static program", fix)
    return Finding(State.OK, compiler, path)


def _cache() -> Finding:
    root = cache.root()
    existing = next(path for path in (root, *root.parents) if os.access(path, os.F_OK))
    fix = "set NVMELAB_CACHE to a directory of your own, with room"
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        return Finding(State.MISSING, "cache", f"{root} cannot be written", fix)
    if os.statvfs(existing).f_flag & os.ST_NOEXEC:
        return Finding(State.MISSING, "cache", f"{root} is mounted noexec", fix)
    free = shutil.disk_usage(existing).free
    detail = f"{root}, {free / 1e9:.1f} GB free"
    if free < SETUP_BYTES:
        return Finding(State.NOTE, "cache", f"{detail}; set-up needs {SETUP_BYTES / 1e9:g} GB", fix)
    return Finding(State.OK, "cache", detail)


def _qemu() -> Finding:
    if found := qemu.host_qemu():
        return Finding(State.OK, "QEMU", f"{found.argv[0]}, version {found.version}")
    return _cached("QEMU", qemu.DEBIAN_QEMU)


def _cached(subject: str, entry: cache.Entry) -> Finding:
    if entry.ready:
        return Finding(State.OK, subject, str(entry.path))
    return Finding(State.NOTE, subject, f"will be fetched on first use from {debian.mirror()}")


def _accelerator() -> Finding:
    subject, variable = "accelerator", accelerator.VARIABLE
    try:
        known = accelerator.known()
    except LabError as error:
        return Finding(State.MISSING, subject, str(error))
    if known and os.environ.get(variable):
        if known == "kvm" and not accelerator.kvm_is_accessible():
            return Finding(State.MISSING, subject, "/dev/kvm cannot be opened", f"unset {variable}")
        return Finding(State.OK, subject, f"{known.upper()}, as {variable} says")
    if not accelerator.kvm_is_accessible():
        fix = "for faster guests, enable virtualisation and join the group kvm"
        return Finding(State.NOTE, subject, "TCG, since /dev/kvm cannot be opened", fix)
    if known == "tcg":
        fix = f"if it works now, set {variable}=kvm"
        return Finding(State.NOTE, subject, "TCG, since KVM failed a trial boot", fix)
    return Finding(State.OK, subject, "KVM" if known else "KVM will be tried on first use")
