"""The guest's own programs on this machine, under `nvmelab preload` as a plain user.

conftest.py offers these fixtures to every test here.
"""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from sources import JUDGES

from nvmelab import native
from nvmelab.bench import rootfs

NOBODY = 65534
PROGRAMS = ("usr/sbin/nvme", "usr/bin/fio")
DATA = bytes(range(256)) * 16


def add_command(place, name, argv):
    """Put a command on the PATH of `run`."""
    script = place / "bin" / name
    script.write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
    script.chmod(0o755)


@pytest.fixture(scope="session")
def place():
    """A directory that anyone can use, with the emulator, the judges and the guest's programs."""
    with tempfile.TemporaryDirectory() as name:
        place = Path(name)
        (place / "bin").mkdir()
        for path, argv in zip(PROGRAMS, rootfs.extract(place / "root", *PROGRAMS), strict=True):
            add_command(place, Path(path).name, argv)
        # fio's scripts run nvme-cli through sudo. This one gives no privilege.
        add_command(place, "sudo", [])
        shutil.copytree(JUDGES.get(), place, dirs_exist_ok=True)
        shutil.copy(native.executable(), place / native.NAME)
        library = (os.environ | native.preload_environment())[native.LIBRARY_VARIABLE]
        shutil.copy(library, place / "libnvmelab_preload.so")
        (place / "data").write_bytes(DATA)
        subprocess.run(["chmod", "-R", "a+rwX", place], check=True)
        yield place


@pytest.fixture
def run(place):
    """Runs lines of shell until one fails, on one drive, and returns their status and output."""

    def run(profile, *lines, settings=()):
        (place / "back").unlink(missing_ok=True)
        script = "\n".join(["test $(id -u) != 0", *lines])
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.getuid() == 0 else {}
        drive = [f"--profile={profile}", *(f"--set={setting}" for setting in settings)]
        argv = [place / native.NAME, "preload", *drive, "--", "sh", "-ec", script]
        environment = {"PATH": f"{place / 'bin'}:{os.defpath}"}
        done = subprocess.run(argv, cwd=place, env=environment, capture_output=True, **user)
        print(done.stdout, done.stderr.decode(errors="replace"), sep="\n")
        return done

    return run


def answer(done):
    assert done.returncode == 0
    return json.loads(done.stdout)
