"""Compiles the project's C with optimisation, and fails on any warning."""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.preload import compile_load

from nvmelab.bench import agent_binary, clang
from nvmelab.bench.process import run_tool
from nvmelab.errors import LabError
from nvmelab.experiments.fio.drive import compile_ioctl_library

VFIO = Path(__file__).parents[1] / "emulator/vfio"
GLUE = VFIO / "src/glue.c"
TEST_PROGRAMS = Path(__file__).parents[1] / "conformance/selftests/programs"


def compile_glue(output: Path) -> None:
    """Apart from cargo, which does not compile a file again for the sake of its warnings."""
    sources = os.fsdecode(run_tool(["bash", VFIO / "fetch-sources.sh"])).rstrip("\n")
    headers = Path(sources, "libvfio-user/include")
    flags = ["-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-Werror"]
    run_tool([agent_binary.COMPILER, *flags, "-isystem", headers, "-c", GLUE, "-o", output])


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory() as scratch:
            agent_binary.compile_agent(Path(scratch, "agent"), "-Werror")
            compile_load(Path(scratch, "load"), "-Werror", linking="static")
            compile_glue(Path(scratch, "glue.o"))
            compile_ioctl_library(Path(scratch, "ioctl.so"), "-Werror")
        for source in sorted(clang.PROGRAMS.glob("*.c")) + sorted(TEST_PROGRAMS.glob("*.c")):
            clang.compile_program(source, "-Wall", "-Wextra", "-Werror")
    except LabError as error:
        sys.exit("\n".join([*error.logs.values(), str(error)]))
