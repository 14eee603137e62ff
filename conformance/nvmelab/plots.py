"""Plots need matplotlib, which only the extra `nvmelab[plots]` installs."""

import shlex
import sys
from importlib.util import find_spec

from nvmelab.errors import LabError


def require(what: str) -> None:
    """Raise unless plots can be drawn. Call it before any long work, and import matplotlib after.

    `what` names the job that plots, such as "nvmelab experiment".
    """
    if find_spec("matplotlib") is None:
        raise LabError(
            f"{what} draws plots, and the extra nvmelab[plots] is not installed; run: "
            f"{shlex.quote(sys.executable)} -m pip install 'nvmelab[plots]'"
        )
