"""A permitted run that is interrupted, killed or timed out leaves the drive as it found it."""

import contextlib
import random
import shlex
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
from drive_state import EVERYTHING, SERIAL, look, settings
from remote import remote
from stopping import NEVER, run_until

from nvmelab.bench import agent_binary
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.process import Process, RunDirectory
from nvmelab.device import Controller
from nvmelab.paths.kernel import open_path
from nvmelab.safety.journal import state_directory
from nvmelab.wire import admin, management
from nvmelab.wire.features import Fid

SETTINGS = (f"controller.serial={SERIAL}", "controller.io_queues=2", "namespace.1.size=2M")
PROTECTS = "nvm/test_write_protection.py::test_protection_can_be_lifted"
CHANGING = [
    PROTECTS,
    "admin/test_format.py::test_block_size_changes",
    "nvm/test_write_protection.py::test_state_is_reported",
    "admin/test_attachment.py::test_attach_makes_a_namespace_active",
    "nvm/test_uncorrectable.py::test_only_the_marked_blocks_fail",
    "admin/test_features.py::test_write_cache_switch",
    "admin/test_saved_features.py::test_save_sets_the_current_and_saved_values",
    "admin/test_saved_features.py::test_thresholds_are_saved_apart",
    "admin/test_attachment.py::test_detach_makes_a_namespace_inactive",
    "admin/test_namespace_management.py::test_delete_detaches",
]
READING = "admin/test_identify.py::test_controller_type"
TIME_IS_UP = signal.SIGALRM
WAYS = [signal.SIGINT, signal.SIGKILL, TIME_IS_UP, signal.SIGTERM, signal.SIGKILL]
PATIENCE = 300


@dataclass
class Drive:
    folder: Path
    options: list[str]
    state: Callable[[], dict]

    def run_until(self, way, point, test):
        return run_until(self.folder, way, point, test, *self.options)

    def points(self, test):
        """Those from the test's first change to its end."""
        run, passed = self.run_until(signal.SIGKILL, NEVER, test)
        assert run.status == 0, run.output
        return range(passed.index(True) + 1, len(passed) + 1)

    def stop(self, way, test, point, before):
        """Returns whether the stopped run left a change for the next one to undo."""
        run, passed = self.run_until(way, point, test)
        where = f"{way.name} at point {point} of {test}:\n{run.output}"
        assert len(passed) == point, where
        assert run.status == {signal.SIGKILL: -way, TIME_IS_UP: 1}.get(way, 128 + way), where
        left = self.state() != before
        if way == signal.SIGKILL:
            assert journals() or not left, where
            run, _ = self.run_until(way, NEVER, READING)
            assert run.status == 0, where + run.output
            assert self.state() == before, where
        else:
            assert not left, where
        assert "left_changed" not in run.results["run"], where
        assert not journals(), where
        return left


def journals():
    return list(state_directory().glob("*.json"))


def personalise(controller):
    """So that putting the drive back differs from giving it its defaults."""
    controller.run(management.format_nvm(1, management.FormatSetting(1)))
    controller.run(admin.set_features(Fid.TEMPERATURE_THRESHOLD, 351, save=True))
    controller.run(admin.set_features(Fid.VOLATILE_WRITE_CACHE, 0, save=True))
    return {}


@contextlib.contextmanager
def served(folder):
    with Emulator("nvm", SETTINGS) as emulator:
        look(emulator, personalise)
        options = [f"--target=vfio-user:{emulator.socket}", "--path=direct", *EVERYTHING]
        yield Drive(folder, options, lambda: look(emulator, settings))


@contextlib.contextmanager
def in_a_guest(folder):
    """The agent makes every system call of `device:`, and `--become` starts it in the guest."""
    with remote(folder, "nvm", *SETTINGS) as machine, RunDirectory() as private:
        guest, shared = machine.guest, private.path / "ssh"
        guest.output("rm /root/.bashrc")
        ssh = [*shlex.split(machine.ssh), "-S", str(shared), "-p", str(machine.port)]
        become = [*ssh, "root@127.0.0.1", f"exec /usr/local/bin/{agent_binary.NAME} #"]
        controller = Controller(open_path("ioctl", guest.agent))
        personalise(controller)

        def state():
            """The agent of a killed run ends when it sees its input closed."""
            users = "ls -l /proc/[0-9]*/fd/ 2>/dev/null | grep -qE ' /dev/(nvme|ng)'"
            guest.output(f"while {users}; do sleep 0.1; done", timeout=PATIENCE)
            guest.nodes.rescan()
            found = settings(controller)
            assert guest.nodes.state() == "live"  # Asking also closes the last command's node.
            return found

        # A first session with a terminal has both ends send small packets without delay.
        first = [*ssh, "-M", "-tt", "root@127.0.0.1", "echo ready; exec sleep 1d"]
        with Process("ssh", first) as connection:
            deadline = time.monotonic() + PATIENCE
            while "ready" not in connection.log():
                assert connection.wait(0.1) is None, connection.log()
                assert time.monotonic() < deadline
            options = ["--target=device:/dev/nvme0", f"--become={shlex.join(become)}"]
            yield Drive(folder, [*options, "--path=ioctl", *EVERYTHING], state)


def test_a_run_that_is_stopped_in_a_change_undoes_it(tmp_path):
    with served(tmp_path) as drive:
        before, protected = drive.state(), drive.points(PROTECTS)[1]

        assert drive.stop(signal.SIGKILL, PROTECTS, protected, before), "nothing was changed there"
        drive.stop(signal.SIGINT, PROTECTS, protected, before)
        drive.stop(TIME_IS_UP, PROTECTS, protected, before)


@pytest.mark.slow
@pytest.mark.timeout(7200)
@pytest.mark.parametrize("reached", [served, in_a_guest])
def test_a_run_can_be_stopped_at_any_point(tmp_path, reached):
    dice = random.Random(1)
    with reached(tmp_path) as drive:
        before, finished_later = drive.state(), 0

        for test in CHANGING:
            points = drive.points(test)
            for way in WAYS * 2:
                point = dice.choice(points)
                finished_later += (left := drive.stop(way, test, point, before))
                print(f"{way.name} at {point} of {points} in {test}; left for the next: {left}")

    assert finished_later, "no kill came during a change"
