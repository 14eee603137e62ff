"""The agent: a wheel's own, or else one built with the host's compiler and Debian's liburing."""

import os
import platform
import shutil
from pathlib import Path
from typing import Literal

import nvmelab
from nvmelab import native
from nvmelab.bench import cache, debian
from nvmelab.bench.process import Arguments, run_tool
from nvmelab.errors import LabError

SOURCES = Path(nvmelab.__file__).parent / "kernel_tests/agent"
SUITE = "trixie"
COMPILER = "gcc"
FLAGS = ("-std=gnu2x", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-s")
NAME = "nvmelab-agent"
_SHARED = "liburing.so.2"
# liburing needs one kernel header that an older host lacks.
HEADERS = ("liburing", "liburing.h", "linux/blkdev.h")


def _keep_liburing(packages: debian.Packages, output: Path, scratch: Path) -> None:
    packages.unpack(scratch)
    (output / "include/linux").mkdir(parents=True)
    for header in HEADERS:
        shutil.move(scratch / "usr/include" / header, output / "include" / header)
    shutil.move(scratch / "usr/lib/x86_64-linux-gnu/liburing.a", output)


_STATIC = debian.Request(SUITE, alone=("liburing-dev", "linux-libc-dev"))
LIBURING = debian.PinnedEntry("liburing", "liburing", _STATIC, _keep_liburing, HEADERS)


def _keep_shared_liburing(packages: debian.Packages, output: Path, scratch: Path) -> None:
    packages.unpack(scratch)
    shutil.copy(scratch / "usr/lib/x86_64-linux-gnu" / _SHARED, output)


SHARED_LIBURING = debian.PinnedEntry(
    "liburing-so", "liburing.so", debian.Request(SUITE, alone=("liburing2",)), _keep_shared_liburing
)


Linking = Literal["static", "shared", "own liburing"]
"""With "own liburing", liburing is linked statically and libc dynamically."""


def compile_program(
    program: Path, inputs: Arguments, *flags: str, linking: Linking = "static"
) -> None:
    """Link with liburing. If that is shared, it is copied beside the program."""
    liburing = LIBURING.get()
    libraries: list[str | Path] = [liburing / "liburing.a"]
    if linking == "static":
        libraries.append("-static")
    elif linking == "shared":
        library = shutil.copy(SHARED_LIBURING.get() / _SHARED, program.parent)
        libraries = [library, "-Wl,-rpath,$ORIGIN"]
    # Before glibc 2.34, the functions for terminals are in a library of their own.
    libraries.append("-lutil")
    headers = ("-isystem", liburing / "include")
    run_tool([COMPILER, *flags, *headers, *inputs, *libraries, "-o", program])


def compile_agent(program: Path, *extra_flags: str, linking: Linking = "static") -> None:
    compile_program(program, sorted(SOURCES.glob("*.c")), *FLAGS, *extra_flags, linking=linking)


def agent_entry(shared: bool = False) -> cache.Entry:
    """Holds the program, under NAME."""
    name = "agent-shared" if shared else "agent"
    prebuilt = native.prebuilt(name)

    def build(output: Path, _: Path) -> None:
        if prebuilt:
            for file in Path(prebuilt).iterdir():
                shutil.copyfile(file, output / file.name)
            (output / NAME).chmod(0o755)
        else:
            compile_agent(output / NAME, linking="shared" if shared else "static")

    inputs = Path(prebuilt).iterdir() if prebuilt else SOURCES.glob("*.[ch]")
    texts = [file.read_bytes() for file in sorted(inputs)]
    recipe = texts if prebuilt else (LIBURING.key, FLAGS, texts)
    return cache.Entry(name, "the agent", recipe, build)


def _require_x86() -> None:
    if (machine := platform.machine()) != "x86_64":
        raise LabError(f"the agent is for x86_64, but this machine is {machine}: use another")


def for_preload() -> Path:
    """The program, linked dynamically."""
    _require_x86()
    return agent_entry(shared=True).get() / NAME


def for_host() -> Path:
    """The program for a real machine: $NVMELAB_AGENT, or else ours, built on first use."""
    if given := os.environ.get("NVMELAB_AGENT"):
        if not os.access(given, os.X_OK) or not Path(given).is_file():
            raise LabError(f"NVMELAB_AGENT is {given!r}, which is not a program: correct it")
        return Path(given).absolute()
    _require_x86()
    return agent_entry().get() / NAME
