"""Installs nvmelab in a new environment, with the pinned versions of what it needs."""

import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
CONSTRAINTS = CHECKOUT / "tools/constraints.txt"


def install(venv, package, *options):
    """The environment has no pip of its own, which would take seconds to set up."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--quiet"]
    pins = ["--constraint", CONSTRAINTS, "--build-constraint", CONSTRAINTS]
    subprocess.run([*pip, *pins, *options, package], check=True)
