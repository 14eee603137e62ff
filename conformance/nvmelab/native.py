"""Finds the package's programs. Imports little, since `nvmelab serve` starts through here."""

import os
import sys

NAME = "nvmelab-emulator"
LIBRARY_VARIABLE = "NVMELAB_PRELOAD_LIBRARY"
PREBUILT = "prebuilt"


def executable() -> str:
    """The emulator that was installed with this package, or the one in $NVMELAB_EMULATOR."""
    if chosen := os.environ.get("NVMELAB_EMULATOR"):
        return chosen
    # An installer puts scripts in PREFIX/bin and the package some levels under PREFIX.
    parts = __file__.split("/")
    prefixes = ["/".join(parts[:depth]) for depth in range(len(parts) - 2, 1, -1)]
    for prefix in [sys.prefix, *prefixes]:
        if os.access(candidate := f"{prefix}/bin/{NAME}", os.X_OK):
            return candidate
    from nvmelab.errors import LabError

    raise LabError(f"{NAME} is not installed: reinstall nvmelab, or set NVMELAB_EMULATOR to it")


def preload_environment() -> dict[str, str]:
    """What tells `nvmelab-emulator preload` of this package's library, unless another is chosen."""
    from importlib.util import find_spec

    if os.environ.get(LIBRARY_VARIABLE) or not (library := find_spec("nvmelab._preload")):
        return {}
    return {LIBRARY_VARIABLE: str(library.origin)}


def prebuilt(name: str) -> str | None:
    """The directory with the C program of this name, if the package is from `tools/wheel`."""
    directory = f"{__file__.rpartition('/')[0]}/{PREBUILT}/{name}"
    return directory if os.access(directory, os.F_OK) else None


def plotting_environment() -> dict[str, str]:
    """What tells the emulator which Python draws the page of a recording."""
    return {"NVMELAB_PYTHON": sys.executable}
