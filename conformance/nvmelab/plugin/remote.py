"""What a worker on another machine needs: a directory to work in, and the user's profile."""

import argparse
import os
from pathlib import Path

from nvmelab.bench.process import RunDirectory
from nvmelab.errors import LabError
from nvmelab.harness.options import Options

_directories: list[RunDirectory] = []
"""They last as long as the worker."""


def with_absolute_paths(given: argparse.Namespace, options: Options) -> argparse.Namespace:
    """The options, with a path made absolute unless `enter` can send its file along."""
    changed = argparse.Namespace(**vars(given))
    if given.nvmelab_kernel:
        changed.nvmelab_kernel = list(options.kernels)
    if given.nvmelab_machine:
        changed.nvmelab_machine = str(Path(given.nvmelab_machine).expanduser().absolute())
    if ".." in Path(given.nvmelab_profile or "").parts:
        changed.nvmelab_profile = str(Path(given.nvmelab_profile).resolve())
    return changed


def files_of(given: argparse.Namespace) -> dict[str, bytes]:
    """The files that describe the device, by their names in the options."""
    names = filter(None, (given.nvmelab_profile, given.nvmelab_machine))
    return {name: Path(name).read_bytes() for name in names if os.path.isfile(name)}  # noqa: PTH113


def enter(files: dict[str, bytes], has_directory: bool) -> None:
    """Run by the worker. Unless the user has given it a directory, it gets a temporary one."""
    if not has_directory:
        _directories.append(RunDirectory())
        os.chdir(_directories[-1].path)
    for name, contents in files.items():
        file = Path(name)
        if not (has_directory or file.is_absolute()):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(contents)
        if not file.is_file() or file.read_bytes() != contents:
            raise LabError(
                f"{name} is absent there, or is not the same: copy it there. A profile is sent "
                "along if it is under the working directory, and is named by a relative path"
            )
