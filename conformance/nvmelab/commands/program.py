"""`nvmelab program`: compiles programs for a compute namespace, and runs the manual's example."""

import argparse
from pathlib import Path

from nvmelab import offload
from nvmelab.bench import clang
from nvmelab.bench.kernels import CHOICES, DEFAULT_KERNEL
from nvmelab.device import CommandFailed
from nvmelab.errors import LabError


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    include = actions.add_parser("include", help="print the folder of nvmelab.h and filter.c")
    include.set_defaults(action=_include)

    build = actions.add_parser("compile", help="compile C to an object, fetching clang if need be")
    build.add_argument("source", type=Path, metavar="FILE.c", help="the program's source")
    build.add_argument("-o", "--out", type=Path, help="the object (default: FILE.o)")
    build.set_defaults(action=_compile)

    example = actions.add_parser("example", help="filter 64 MiB on the drive and on the host")
    example.add_argument(
        "source",
        nargs="?",
        type=Path,
        default=clang.PROGRAMS / "filter.c",
        metavar="FILE.c",
        help="your own version of filter.c",
    )
    example.add_argument(
        "--kernel", default=DEFAULT_KERNEL, help=f"{CHOICES} (default: %(default)s)"
    )
    example.set_defaults(action=_example)


def main(options: argparse.Namespace) -> int:
    status: int = options.action(options)
    return status


def _include(options: argparse.Namespace) -> int:
    print(clang.PROGRAMS.resolve())
    return 0


def _compile(options: argparse.Namespace) -> int:
    program = clang.compile_program(options.source)
    out = options.out or options.source.with_suffix(".o")
    if out.exists() and out.samefile(options.source):
        raise LabError(f"{out} is the source: name another file with -o")
    out.write_bytes(program)
    return 0


def _example(options: argparse.Namespace) -> int:
    try:
        drive, host = offload.run(clang.compile_program(options.source), options.kernel)
    except CommandFailed as error:
        raise LabError(f"the drive refused the program or its run: {error}") from error
    print(f"{'Filtered on':<12}{'Matches':>9}{'Bytes to host':>15}{'Bytes from host':>17}")
    for place, answer in (("the drive", drive), ("the host", host)):
        matches = len(answer.matches) // offload.ORDER.size
        print(f"{place:<12}{matches:>9,}{answer.to_host:>15,}{answer.from_host:>17,}")
    if drive.matches != host.matches:
        print("The answers differ.")
        return 1
    print(f"The answers are the same, for {drive.to_host / host.to_host:.1%} of the bytes.")
    return 0
