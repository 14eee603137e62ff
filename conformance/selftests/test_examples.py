"""The machine files in `examples` load. Their commands need other projects' sources."""

import subprocess
from pathlib import Path

import pytest

from nvmelab import native
from nvmelab.machine.description import Machine
from nvmelab.machine.drives import USUAL_PROFILE

MACHINES = sorted(Path(__file__).parents[2].glob("examples/*/machine.toml"))


def test_the_machine_files_are_found():
    assert "blktests" in {file.parent.name for file in MACHINES}


@pytest.mark.parametrize("file", MACHINES, ids=lambda file: file.parent.name)
def test_a_machine_file_loads_and_the_emulator_accepts_its_drives(file):
    machine = Machine.load(file)

    for drive in machine.drives:
        if drive.target != "emulator" or drive.socket:
            continue
        settings = [f"--set={setting}" for setting in drive.settings]
        argv = [native.executable(), "profiles", drive.profile or USUAL_PROFILE, *settings]
        done = subprocess.run(argv, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
