"""A run outlasts the device and the guest, and nothing outlasts the run."""

import json
import os
import select
import signal
import subprocess
from pathlib import Path

import pytest
from running import PYTEST, Finished, run_tests, write_tests

from nvmelab.bench.emulator import Emulator


@pytest.mark.parametrize(("target", "log"), [("emulator", "emulator"), ("qemu", "QEMU")])
def test_a_device_that_dies_or_hangs_is_an_error_and_is_replaced(tmp_path, target, log):
    source = """
        @pytest.fixture
        def tidy(path):
            yield
            Controller(path).identity()

        def test_killed(tidy, path, nvmelab_session):
            os.kill(nvmelab_session.server.pid, signal.SIGKILL)
            os.waitid(os.P_PID, nvmelab_session.server.pid, os.WEXITED | os.WNOWAIT)
            Controller(path).identity()

        @pytest.mark.timeout(1)
        def test_stopped(tidy, path, nvmelab_session):
            os.kill(nvmelab_session.server.pid, signal.SIGSTOP)
            os.waitid(os.P_PID, nvmelab_session.server.pid, os.WSTOPPED | os.WNOWAIT)
            Controller(path).identity()

        def test_dies_unnoticed(path, nvmelab_session):
            os.kill(nvmelab_session.server.pid, signal.SIGKILL)
            os.waitid(os.P_PID, nvmelab_session.server.pid, os.WEXITED | os.WNOWAIT)

        def test_afterwards(path):
            assert Controller(path).identity()
    """
    run = run_tests(tmp_path, source, "--path=direct", f"--target={target}")

    assert list(run.outcomes.values()) == ["error", "error", "error", "passed"]
    assert run.status == 1
    assert f"{log} was ended by signal 9" in run.by_name["test_killed"]["reason"]
    assert run.by_name["test_stopped"]["reason"].startswith("the test did not end within 1 s")


@pytest.mark.slow
def test_a_guest_that_warns_or_loses_its_device_is_replaced(tmp_path):
    source = """
        pids = []

        def test_fails(guest):
            guest.run("echo '<3>nvme0: a clue' > /dev/kmsg")
            pids.append(guest.pid)
            assert False

        def test_warns(guest):
            assert pids == [guest.pid]
            guest.run("echo '<4>WARNING: CPU: 0 PID: 1 at pci.c:1 f+0x1/0x2' > /dev/kmsg")
            guest.kernel_messages()

        def test_loses_the_emulator(guest, nvmelab_session):
            guest.run("echo '<3>last words' > /dev/kmsg")
            os.kill(nvmelab_session.server.pid, signal.SIGKILL)
            guest.run("sleep 30")

        def test_afterwards(guest):
            assert guest.pid not in pids
            assert guest.run("nvme id-ctrl /dev/nvme0").status == 0
    """
    run = run_tests(tmp_path, source, "--path=ioctl")

    assert list(run.outcomes.values()) == ["failed", "failed", "error", "passed"]
    failed, warned, lost, _ = run.results["tests"]
    assert "a clue" in failed["evidence"]["logs"]["kernel messages"]
    assert warned["reason"].startswith("Linux logged a backtrace: WARNING")
    assert "a clue" not in warned["evidence"]["logs"]["kernel messages"]
    assert "last words" in lost["evidence"]["logs"]["guest console"]


def test_a_server_that_never_returns_makes_the_rest_errors(tmp_path):
    with Emulator("nvm") as emulator:
        source = f"""
            @pytest.mark.parametrize("turn", range(5))
            def test_sample(path, turn):
                if turn == 1:
                    os.kill({emulator.pid}, signal.SIGKILL)
                    path.driver.happens(lambda: False, 10)
        """
        run = run_tests(tmp_path, source, "--path=direct", f"--target=vfio-user:{emulator.socket}")

    assert [test["outcome"] for test in run.results["tests"]] == ["passed", *["error"] * 4]
    assert run.results["tests"][-1]["reason"].startswith("not tried")
    assert run.status == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_only_an_incomplete_report(tmp_path, number):
    source = """
        @pytest.fixture
        def tidy(path):
            yield
            Controller(path).identity()

        def test_passes(path):
            pass

        def test_waits(tidy, nvmelab_session):
            os.write(int(os.environ["TELL"]), b'[%d, "%b"]' % (
                nvmelab_session.server.pid, bytes(nvmelab_session.server.socket)))
            signal.pause()
    """
    write_tests(tmp_path, source)
    ours, theirs = os.pipe()
    with subprocess.Popen(
        [*PYTEST, "--path=direct"],
        cwd=tmp_path,
        env={**os.environ, "TELL": str(theirs)},
        pass_fds=[theirs],
        stdout=subprocess.PIPE,
        text=True,
    ) as child:
        os.close(theirs)
        pid, socket = json.loads(os.read(ours, 4096))
        emulator = os.pidfd_open(pid)
        child.send_signal(number)
        output = child.communicate()[0]
    ended = select.select([emulator], [], [], 10)[0]
    for fd in (ours, emulator):
        os.close(fd)
    run = Finished(child.returncode, output, tmp_path / "reports/latest")

    assert ended
    assert run.results["verdict"] == "incomplete"
    if number != signal.SIGKILL:
        assert run.status == 2
        assert not Path(socket).parent.exists()
        assert run.outcomes == {"test_passes": "passed"}
        assert run.results["run"]["stopped"] == f"interrupted by {number.name}"
