"""The licences of all that is linked into the wheel's programs."""

import json
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import toolchain

from nvmelab.bench import agent_binary, debian

PROGRAMS = ("nvmelab-server", "nvmelab-preload")
TARGET = "x86_64-unknown-linux-gnu"
_LICENCE_FILE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
_RULE = "=" * 100
_SHARED = agent_binary.SHARED_LIBURING
_LIBURING = debian.PinnedEntry(
    "liburing-licence", "liburing's licence", _SHARED.request, set_name=_SHARED.name
)

Licence = tuple[str, str]
"""What is licensed, and the text."""


def collect(source: Path) -> str:
    """One text, in which each licence stands once, under the names of all that have it."""
    owners = defaultdict(list)
    for name, text in [*_crates(source), *_c_libraries(source), *_runtimes()]:
        owners[text.strip()].append(name)
    sections = ("\n".join([_RULE, *names, _RULE, "", text, ""]) for text, names in owners.items())
    return "\n".join(["The programs in this wheel contain the following software.\n", *sections])


def _output(*argv: str | Path) -> str:
    return os.fsdecode(subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout)


def _files(name: str, directory: Path) -> list[Licence]:
    files = (f for f in sorted(directory.iterdir()) if f.is_file() and _LICENCE_FILE.match(f.name))
    return [(name, file.read_text(encoding="utf-8", errors="replace")) for file in files]


def _required(name: str, directory: Path) -> list[Licence]:
    if not (found := _files(name, directory)):
        raise OSError(f"{directory} has no licence of {name}: correct tools/licences.py")
    return found


def _crates(source: Path) -> Iterator[Licence]:
    common = ["--locked", f"--manifest-path={source / 'emulator/Cargo.toml'}"]
    shape = ["--edges=normal,no-proc-macro", "--prefix=none", f"--target={TARGET}"]
    tree = _output("cargo", "tree", *common, *shape, *(f"--package={name}" for name in PROGRAMS))
    linked = set(re.findall(r"^(\S+) v(\S+)", tree, re.MULTILINE))
    listing = _output(
        "cargo", "metadata", *common, "--format-version=1", "--filter-platform", TARGET
    )
    for crate in json.loads(listing)["packages"]:
        if crate["source"] and (crate["name"], crate["version"]) in linked:
            name = f"The crate {crate['name']} {crate['version']} ({crate['license']})"
            origin = ", ".join([*crate["authors"], crate["repository"] or ""])
            declared = f"It has no licence file, and is under the licence named above. By {origin}"
            yield from _files(name, Path(crate["manifest_path"]).parent) or [(name, declared)]


def _c_libraries(source: Path) -> Iterator[Licence]:
    fetched = Path(_output("bash", source / "emulator/vfio/fetch-sources.sh").rstrip("\n"))
    for name in ("libvfio-user", "json-c"):
        yield from _required(f"{name}, in the emulator", fetched / name)
    yield from _required("liburing, in the agent", _LIBURING.get() / "usr/share/doc/liburing2")


def _runtimes() -> Iterator[Licence]:
    rust, glibc = (
        toolchain.unpacked("rust", "rust"),
        toolchain.unpacked("manylinux", "sysroot_linux-64"),
    )
    yield from _required("Rust's standard library", rust / "info/licenses")
    yield from _required(
        f"The GNU C Library {toolchain.OLDEST_GLIBC}, in the static agent.\n"
        f"It is from conda-forge's {glibc.name}, and its source is AlmaLinux 8's package glibc.\n"
        "To link the agent with another, compile nvmelab/kernel_tests/agent from this wheel.",
        glibc / toolchain.TARGET / "sysroot/usr/share/licenses/glibc",
    )
