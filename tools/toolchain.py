"""Installs programs from conda-forge in build/toolchain, as toolchain.lock pins them.

`toolchain.py NAME` prints a directory for PATH that holds that set's commands and nothing else.
`toolchain.py --lock` pins the newest packages that fit. Both need the dependency group `toolchain`.
"""

import argparse
import asyncio
import fcntl
import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import rattler
from rattler.exceptions import InstallerError

LOCK = Path(__file__).resolve().with_suffix(".lock")
HOME = LOCK.parents[1] / "build/toolchain"
CHANNEL = rattler.Channel("conda-forge")
TARGET = "x86_64-conda-linux-gnu"
OLDEST_GLIBC = "2.28"


@dataclass(frozen=True)
class ToolSet:
    requests: list[list[str]]
    """Each is solved alone, and its packages replace those of the same name before it."""
    commands: dict[str, str]
    """The program in bin/ that each command runs."""
    unused: str = "tzdata"
    """A pattern of the packages that are depended on, but are left out."""


def _gcc(glibc: str) -> ToolSet:
    return ToolSet(
        # A sysroot's own kernel headers are from before io_uring passthrough.
        [["gcc_impl_linux-64 14.*", f"sysroot_linux-64 {glibc}.*"], ["kernel-headers_linux-64"]],
        {"cc": f"{TARGET}-gcc"} | {name: f"{TARGET}-{name}" for name in ("gcc", "ar")},
        "tzdata|libsanitizer|libstdcxx-devel.*",
    )


_RUST = ("cargo", "cargo-clippy", "cargo-fmt", "clippy-driver", "rustc", "rustdoc", "rustfmt")
SETS = {
    "actionlint": ToolSet([["actionlint"]], {"actionlint": "actionlint"}, "(?!actionlint).*"),
    "rust": ToolSet([["rust 1.95.*"]], {n: n for n in _RUST}, "(?!rust|libgcc$|libzlib).*"),
    # The tests' C programs call functions that came with glibc 2.34.
    "gcc": _gcc("2.34"),
    "manylinux": _gcc(OLDEST_GLIBC),
}


def pinned(name: str) -> list[tuple[str, str]]:
    """The path in the channel, and the SHA-256, of each package of a set."""
    rows = (line.split() for line in LOCK.read_text().splitlines() if not line.startswith("#"))
    return [(path, digest) for owner, path, digest in rows if owner == name]


def unpacked(name: str, package: str) -> Path:
    """The files of one package of an installed set, with conda's info/ among them."""
    stems = (_stem(path) for path, _ in pinned(name))
    return HOME / "packages" / next(stem for stem in stems if stem.rsplit("-", 2)[0] == package)


def _stem(path: str) -> str:
    return path.split("/")[1].removesuffix(".conda").removesuffix(".tar.bz2")


def record(path: str, digest: str) -> rattler.RepoDataRecord:
    subdir, file = path.split("/")
    name, version, build = _stem(path).rsplit("-", 2)
    package = rattler.PackageRecord(
        name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(digest)
    )
    return rattler.RepoDataRecord(package, file, CHANNEL.base_url + path, CHANNEL.base_url)


def client() -> rattler.Client:
    """It follows the mirrors, proxies and certificates of rattler's and pixi's settings."""
    return rattler.Client.from_config(rattler.Config.load_from_default_locations("pixi"))


def install(name: str) -> Path:
    prefix, packages = HOME / name, pinned(name)
    commands, stamp = prefix / "commands", prefix / "installed"
    # Packages have the prefix written into them, so a checkout that has moved installs them again.
    wanted = repr((str(prefix), packages, SETS[name].commands))
    HOME.mkdir(parents=True, exist_ok=True)
    with (HOME / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp.exists() and stamp.read_text() == wanted:
            return commands
        print(f"nvmelab: installing {name} from conda-forge in {prefix}", file=sys.stderr)
        shutil.rmtree(prefix, ignore_errors=True)
        records = [record(*package) for package in packages]
        asyncio.run(
            rattler.install(
                records, prefix, HOME / "packages", show_progress=False, client=client()
            )
        )
        for specs in prefix.glob("lib/gcc/*/*/specs"):
            # It would have every program look for its libraries in this directory.
            text = re.sub(r"%\{!static:-rpath [^}]*}", "", specs.read_text())
            specs.unlink()
            specs.write_text(text)
        commands.mkdir()
        for command, program in SETS[name].commands.items():
            _write_command(commands / command, prefix / "bin" / program)
        stamp.write_text(wanted)
    return commands


def _write_command(script: Path, program: Path) -> None:
    lines = ["#!/bin/sh", f'exec {shlex.quote(str(program))} "$@"\n']
    if script.name == "cargo":
        # A user's own settings and crates are used, but no ~/.cargo is made for one who has none.
        own = shlex.quote(str(HOME / "cargo"))
        lines.insert(1, f'[ -n "$CARGO_HOME" ] || [ -d ~/.cargo ] || export CARGO_HOME={own}')
    script.write_text("\n".join(lines))
    script.chmod(0o755)


async def solve() -> str:
    """The text of a new lock file."""
    gateway = rattler.Gateway(HOME / "index", client=client())
    host = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in {"__unix": "0", "__linux": "4.18", "__glibc": OLDEST_GLIBC}.items()
    ]
    lines = ["# Written by tools/lock: a set of tools/toolchain.py, a package, and its SHA-256."]
    for name, tools in SETS.items():
        chosen: dict[str, rattler.RepoDataRecord] = {}
        for specs in tools.requests:
            found = await rattler.solve(
                [CHANNEL], specs, gateway, ["linux-64", "noarch"], virtual_packages=host
            )
            chosen |= {package.name.normalized: package for package in found}
        lines += [
            f"{name} {package.subdir}/{package.file_name} {(package.sha256 or b'').hex()}"
            for key, package in sorted(chosen.items())
            if not re.fullmatch(tools.unused, key)
        ]
    return "\n".join([*lines, ""])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("name", nargs="?", choices=SETS)
    choice.add_argument("--lock", action="store_true")
    options = parser.parse_args()
    if options.lock:
        LOCK.write_text(asyncio.run(solve()))
        return 0
    try:
        print(install(options.name), flush=True)
    except InstallerError as error:
        print(
            f"{error}\nnvmelab: cannot install {options.name} from conda-forge: check the network, "
            "the proxy variables and the free space",
            file=sys.stderr,
        )
        return 1
    return 0


if __name__ == "__main__":
    # A thread of rattler's can outlive its task, and aborts a Python that is shutting down.
    os._exit(main())
