"""Compiles programs for a compute namespace, with the clang on PATH or else Debian's."""

import shutil
from pathlib import Path

import nvmelab
from nvmelab.bench import debian
from nvmelab.bench.process import run_tool
from nvmelab.errors import LabError

PROGRAMS = Path(nvmelab.__file__).parent / "programs"
"""Holds nvmelab.h and the example."""
SUITE = "trixie"
VERSION = 19
FLAGS = ("-target", "bpf", "-O2", "-ffreestanding")
# The package clang itself would bring a linker and the libraries of three languages.
_REQUEST = debian.Request(
    SUITE,
    (f"libclang-cpp{VERSION}",),
    alone=(f"clang-{VERSION}", f"libclang-common-{VERSION}-dev"),
)
CLANG = debian.PinnedEntry("clang", "clang", _REQUEST)


def command() -> list[str]:
    if found := shutil.which("clang"):
        return [found]
    tree, home = CLANG.get(), f"usr/lib/llvm-{VERSION}"
    # Started by the loader, clang can neither run itself again nor find its own headers.
    resources = f"-resource-dir={tree / home}/lib/clang/{VERSION}"
    return [*debian.program(tree, f"{home}/bin/clang"), "-fintegrated-cc1", resources]


def compile_program(source: Path, *flags: str) -> bytes:
    """The object, to be loaded as program type C0h."""
    if not source.is_file():
        raise LabError(f"{source} is not a file")
    argv = [*command(), *FLAGS, *flags, "-I", str(PROGRAMS), "-x", "c", "-c", "-o", "-"]
    try:
        return run_tool([*argv, source.absolute()])
    except LabError as error:
        raise LabError(f"clang could not compile {source}", error.logs) from error
