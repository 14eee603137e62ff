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
from nvmelab.bench import accelerator, agent_binary, cache, debian, inventory, kernels, qemu, rootfs
from nvmelab.bench.debian import apt, lock, mirrors
from nvmelab.bench.process import run_tool
from nvmelab.errors import LabError
from nvmelab.report.text import one_line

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
    findings = [_architecture(), _emulator(), pins := _lock()]
    if pins.state is not State.MISSING:
        findings += _guest()
    findings += [_cache(), *_mirrors(), _apt(), _accelerator()]
    for state, subject, detail, fix in findings:
        print(f"{state.value:<8} {subject:<13} {one_line(detail)}")
        if fix:
            print(f"{'':<22} fix: {fix}")
    missing = [finding.subject for finding in findings if finding.state is State.MISSING]
    print(f"\nLacking: {', '.join(missing)}." if missing else "\nNothing required is missing.")
    return 1 if missing else 0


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


def _lock() -> Finding:
    try:
        project, file = lock.project(), lock.project_file()
    except LabError as error:
        return Finding(State.MISSING, "lock", str(error))
    stock = inventory.stock_sets()
    if stale := [e.name for e in stock if e.name in project and project[e.name] != e.pinned]:
        detail = (
            f"{file} was made for another nvmelab, so its pins of {', '.join(stale)} are unused"
        )
        return Finding(State.NOTE, "lock", detail, "nvmelab cache lock")
    return Finding(State.OK, "lock", str(file or "the one in the package"))


def _mirrors() -> Iterator[Finding]:
    suites: dict[str, list[str]] = {}
    try:
        for suite in dict.fromkeys(each.request.suite for each in inventory.stock_sets()):
            places = map(mirrors.shown, (mirrors.address(suite), *mirrors.fallbacks(suite)))
            suites.setdefault(", then ".join(places), []).append(suite)
    except LabError as error:
        yield Finding(State.MISSING, "mirror", str(error))
        return
    for order, own in suites.items():
        yield Finding(State.OK, "mirror", order + (f" ({', '.join(own)})" * (len(suites) > 1)))


def _apt() -> Finding:
    if not (reason := apt.lacking()):
        return Finding(State.OK, "apt", "it can choose versions, for --package and `cache refresh`")
    detail = f"{reason}; only `cache refresh`, and a --package that is not pinned, need it"
    return Finding(State.NOTE, "apt", detail)


def _guest() -> Iterator[Finding]:
    """What depends on the lock."""
    if native.prebuilt("agent") or agent_binary.agent_entry().ready:
        yield Finding(State.OK, "agent", "it is built, so no compiler is needed")
    else:
        yield _compiler()
    yield _qemu()
    yield _cached("guest root", rootfs.ROOT)
    for name in kernels.KERNELS:
        yield _cached(f"Linux {name}", kernels.debian_kernel(name))


def _compiler() -> Finding:
    compiler = agent_binary.COMPILER
    fix = "install gcc libc6-dev, or nvmelab's wheel, or use `nvmelab cache import`"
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
        if any(root.glob(f"{rootfs.ROOT.name}-*")):
            return Finding(State.NOTE, "cache", f"{root} is read-only, so nothing can be added")
        return Finding(State.MISSING, "cache", f"{root} cannot be written", fix)
    if os.statvfs(existing).f_flag & os.ST_NOEXEC:
        return Finding(State.MISSING, "cache", f"{root} is mounted noexec", fix)
    free = shutil.disk_usage(existing).free
    detail = f"{root}, {free / 1e9:.1f} GB free"
    if free < SETUP_BYTES:
        fix = f"run `nvmelab cache prune`, or {fix}"
        return Finding(State.NOTE, "cache", f"{detail}; set-up needs {SETUP_BYTES / 1e9:g} GB", fix)
    return Finding(State.OK, "cache", detail)


def _qemu() -> Finding:
    if found := qemu.host_qemu():
        return Finding(State.OK, "QEMU", f"{found.argv[0]}, version {found.version}")
    return _cached("QEMU", qemu.DEBIAN_QEMU)


def _cached(subject: str, entry: debian.PinnedEntry) -> Finding:
    if not entry.ready:
        size = sum(pin.size for pin in entry.pinned.pins) if entry.pinned else 0
        return Finding(State.NOTE, subject, f"will be fetched on first use ({size / 1e6:.0f} MB)")
    if entry.current != entry.pinned:
        fix = (
            f"`nvmelab cache fetch` asks for them again, also at {mirrors.FALLBACK_VARIABLE}; "
            "`nvmelab cache lock` pins these instead"
        )
        detail = f"{entry.path}, since the pinned versions could not be had"
        return Finding(State.NOTE, subject, detail, fix)
    return Finding(State.OK, subject, str(entry.path))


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
