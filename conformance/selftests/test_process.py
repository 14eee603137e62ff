"""Children and socket directories go when their owner does."""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from nvmelab.bench import process
from nvmelab.bench.process import Process, RunDirectory, run_tool
from nvmelab.errors import LabError, TargetLost

OWNER = """
import os, time
from nvmelab.bench.process import Process, RunDirectory

directory = RunDirectory()
child = Process("sleeper", ["sleep", "600"])
print(directory.path, flush=True)
time.sleep(600)
"""


def start_owner():
    """A process that owns a directory and a child; the directory; and a pidfd for each child."""
    owner = subprocess.Popen(
        [sys.executable, "-c", OWNER], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    directory = Path(owner.stdout.readline().strip())
    lists = Path(f"/proc/{owner.pid}/task").glob("*/children")
    return owner, directory, [os.pidfd_open(int(p)) for f in lists for p in f.read_text().split()]


def ends(pidfd):
    ended = select.select([pidfd], [], [], 20)[0]
    os.close(pidfd)
    return bool(ended)


@pytest.mark.parametrize(
    "ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL], ids=lambda s: s.name
)
def test_nothing_outlives_the_owner(ending):
    owner, directory, children = start_owner()
    assert directory.is_dir()

    owner.send_signal(ending)
    owner.communicate()

    assert [ends(child) for child in children] == [True, True]
    assert not directory.exists()


def test_the_next_run_removes_a_directory_whose_janitor_was_killed():
    owner, abandoned, children = start_owner()
    with RunDirectory() as in_use:
        for child in children:
            signal.pidfd_send_signal(child, signal.SIGKILL)
            assert ends(child)
        owner.kill()
        owner.communicate()

        RunDirectory().close()

        assert not abandoned.exists()
        assert in_use.path.is_dir()


def test_a_run_directory_is_private_and_can_hold_a_socket(tmp_path, monkeypatch):
    deep = tmp_path / ("long" * 30)
    deep.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(deep))

    with RunDirectory() as directory, socket.socket(socket.AF_UNIX) as server:
        server.bind(str(directory.path / "cntrl"))
        assert directory.path.stat().st_mode & 0o777 == 0o700

    assert not directory.path.exists()


def test_a_child_that_exits_is_reported_with_its_log():
    with Process("mayfly", ["sh", "-c", "echo farewell >&2; exit 3"]) as child:
        child.wait(120)
        with pytest.raises(TargetLost, match="mayfly exited with status 3") as lost:
            child.check()

    assert lost.value.logs == child.logs() == {"mayfly log": "farewell\n"}


def test_a_child_that_ignores_sigterm_is_killed(monkeypatch):
    monkeypatch.setattr(process, "GRACE_SECONDS", 0.05)
    ready, tell = os.pipe()
    script = f"trap '' TERM; echo >&{tell}; exec sleep 600"

    with Process("mule", ["bash", "-c", script], pass_fds=[tell]) as child:
        os.read(ready, 1)

    assert child.wait(0) == -signal.SIGKILL


def test_a_child_outlives_the_thread_that_started_it():
    started = []
    thread = threading.Thread(target=lambda: started.append(Process("x", ["sleep", "600"])))
    thread.start()
    thread.join()

    with started[0] as child:
        assert child.wait(0.2) is None


def test_a_missing_program_points_to_the_doctor():
    with pytest.raises(LabError, match=r"no-such-tool is missing.*nvmelab doctor"):
        run_tool(["no-such-tool"])
