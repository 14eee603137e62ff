"""Has every environment of tox.ini run in .venv, so that packages are installed only once."""

import os
import subprocess
import sys
from pathlib import Path

from tox.plugin import impl
from tox.tox_env.api import ToxEnv

CHECKOUT = Path(__file__).resolve().parent
VENV = CHECKOUT / ".venv"


@impl
def tox_before_run_commands(tox_env: ToxEnv) -> None:
    # ./run-tests has done the set-up, but a tox from elsewhere has not.
    if Path(sys.prefix).resolve() != VENV.resolve():
        subprocess.run([CHECKOUT / "tools/setup", "--tests"], check=True)
    variables = tox_env.environment_variables
    variables["PATH"] = os.pathsep.join([f"{VENV}/bin", f"{VENV}/toolchain", variables["PATH"]])
