"""Emulators that another process starts for a run, as compose's emulator service does."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from nvmelab.bench import launcher
from nvmelab.bench.emulator import is_listening
from nvmelab.bench.launcher import LaunchedEmulator
from nvmelab.bench.process import RunDirectory
from nvmelab.errors import LabError, TargetLost
from nvmelab.report import read
from nvmelab.targets.serial_number import serial_number


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def service():
    with RunDirectory() as directory:
        socket = directory.path / "launcher"
        argv = [sys.executable, "-m", launcher.__name__, socket]
        env = os.environ | {"TMPDIR": str(directory.path)}
        with (
            tempfile.TemporaryFile("w+") as output,
            subprocess.Popen(argv, env=env, stdout=output) as process,
        ):
            process.socket, process.output = socket, output
            try:
                wait_until(lambda: is_listening(socket))
                yield process
            finally:
                process.kill()


def launch(service, profile="nvm", *settings):
    return LaunchedEmulator(service.socket, profile, settings, "trapped")


def pid_of(emulator):
    """The launcher's child that serves it."""
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if bytes(emulator.socket) in (process / "cmdline").read_bytes():
                return int(process.name)
        except OSError:
            continue
    return None


def test_each_client_has_its_own_drive_until_it_leaves(service):
    with launch(service, "nvm", "controller.serial=ONE") as one:
        with launch(service, "multipath", "controller.serial=TWO") as two:
            assert [serial_number(each.socket) for each in (one, two)] == ["ONE", "TWO"]
            assert [len(each.sockets) for each in (one, two)] == [1, 2]

        wait_until(lambda: not two.socket.parent.exists())
        assert pid_of(two) is None
        one.check()
    assert str(one.socket) in one.logs()["emulator log"]


def test_a_refused_profile_is_explained(service):
    with pytest.raises(LabError, match="no-such-profile"):
        launch(service, "no-such-profile")


def test_an_emulators_death_is_reported_with_its_cause(service):
    with launch(service) as emulator:
        os.kill(pid_of(emulator), signal.SIGKILL)

        with pytest.raises(TargetLost, match="signal 9") as loss:
            wait_until(emulator.check)
        assert str(emulator.socket) in loss.value.logs["emulator log"]


def test_a_launcher_that_is_stopped_takes_its_emulators_with_it(service):
    with launch(service) as emulator:
        service.terminate()

        assert service.wait() == 0
        wait_until(lambda: pid_of(emulator) is None)
        with pytest.raises(TargetLost):
            emulator.check()
    with pytest.raises(TargetLost, match="the launcher at"):
        launch(service)


def test_a_run_gets_each_areas_drive_from_it(service, tmp_path):
    run = [sys.executable, "-m", "nvmelab", "run", "--path=direct", f"--out={tmp_path}"]
    run += ["zns/test_append.py", "kv/test_delete.py"]

    subprocess.run(run, env=os.environ | {launcher.VARIABLE: str(service.socket)}, check=True)

    tests = read(tmp_path)["tests"]
    assert {t["id"].partition("/")[0] for t in tests if t["outcome"] == "passed"} == {"zns", "kv"}
    log = Path(f"/proc/self/fd/{service.output.fileno()}")
    wait_until(lambda: "serving kv" in log.read_text())
