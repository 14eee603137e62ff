"""Time limits: where they come from, what postpones them, and `--timeout`."""

import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from robots import nvmelab_robot, write_suite
from running import nvmelab_run, run_tests
from virtual_clock import Idle, VirtualClock

from nvmelab import durations, limits
from nvmelab.bench.emulator import is_listening
from nvmelab.bench.process import RunDirectory
from nvmelab.command import Command
from nvmelab.errors import LabError, TargetLost, TimedOut
from nvmelab.limits import HOUR, MINUTE, Alarm, Deadline, Limits
from nvmelab.wire.admin import AdminOpcode

FORMAT, IDENTIFY = Command(AdminOpcode.FORMAT_NVM), Command(AdminOpcode.IDENTIFY)


@pytest.fixture
def clock(monkeypatch):
    """With the limits of somebody's drive."""
    monkeypatch.setattr(limits, "time", virtual := VirtualClock())
    monkeypatch.setattr(limits, "Overload", Idle)
    monkeypatch.setattr(limits, "current", Limits(own=False))
    return virtual


def seconds_until(clock, happened):
    start = clock.now
    while not happened():
        clock.sleep(1)
    return clock.now - start


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), (" 90S ", 90), ("1.5 min", 90), ("1h30m", 5400), ("250ms", 0.25)],
)
def test_a_time_is_read_as_people_write_it(text, seconds):
    assert durations.parse(text) == seconds


@pytest.mark.parametrize("text", ["", "0", "-5", "nan", "inf", "5 parsecs", "1:30", "9999h"])
def test_anything_else_is_no_time(text):
    with pytest.raises(LabError, match=r"no duration|out of range"):
        durations.parse(text)


@pytest.mark.parametrize(
    ("given", "command", "seconds"),
    [
        (Limits(), FORMAT, 0),
        (Limits(delay=90), FORMAT, 100),
        (Limits(own=False), IDENTIFY, 0),
        (Limits(own=False), FORMAT, 4 * HOUR),
        (Limits(own=False), Command(AdminOpcode.FIRMWARE_COMMIT, estimate=600), 1830),
        (Limits(own=False, timeout=90), IDENTIFY, 90),
        (Limits(own=False, timeout=90), FORMAT, 4 * HOUR),
        (Limits(own=False, timeout=9 * HOUR), FORMAT, 9 * HOUR),
    ],
)
def test_a_commands_limit_suits_the_drive(given, command, seconds):
    assert given.for_command(command, admin=True) == seconds


def test_an_operation_that_advances_may_outlast_its_estimate_and_is_shown(clock):
    shown = []
    limits.current.announce = shown.append

    def progress():
        return clock.now / HOUR if clock.now < HOUR else None

    limits.await_background("Sanitize operation", progress, estimate=MINUTE, otherwise=0)

    assert clock.now >= HOUR
    assert any(line.startswith("Sanitize operation: 50%, 30 min") for line in shown)


@pytest.mark.parametrize(("estimate", "limit"), [(100, 330), (None, 1000)])
def test_an_operation_that_stalls_is_given_up(clock, estimate, limit):
    with pytest.raises(TimedOut, match="neither ended nor advanced"):
        limits.await_background("Sanitize operation", lambda: 0, estimate, otherwise=1000)

    assert limit < clock.now < limit + 5


def test_a_wait_of_no_time_ends(clock):
    assert Deadline(0).passed()


def test_a_machine_that_stood_still_does_not_end_a_wait(clock):
    deadline = Deadline(10)

    clock.sleep(HOUR)

    assert seconds_until(clock, deadline.passed) == 8


def test_time_that_the_machine_took_is_given_back(clock, monkeypatch):
    debts = [0, 3, 7]
    monkeypatch.setattr(Idle, "owed", lambda self: debts.pop())

    assert seconds_until(clock, Deadline(10).passed) == 10 + 7 + 3


@pytest.fixture
def ring(clock, monkeypatch):
    """Lets a second pass for a test that has 10. No real timer runs."""
    handlers = []
    monkeypatch.setattr(signal, "setitimer", lambda *timer: (0, 0))
    monkeypatch.setattr(signal, "signal", lambda number, handler: handlers.append(handler))
    monkeypatch.setattr(Alarm, "armed", None)
    Alarm(10).arm()

    def ring(times):
        for _ in range(times):
            clock.sleep(1)
            handlers[0](signal.SIGALRM, None)

    return ring


def test_a_long_format_does_not_count_against_its_test(ring):
    ring(5)
    with limits.in_flight([FORMAT], admin=True):
        ring(3600)
    ring(4)

    with pytest.raises(TargetLost, match=r"did not end within 10 s: .* give --timeout"):
        ring(1)


def test_an_ordinary_command_does_count(ring):
    with pytest.raises(TargetLost), limits.in_flight([IDENTIFY], admin=True):
        ring(11)


_OWED = """
import os, signal, subprocess, sys, time
from pathlib import Path
from nvmelab.overload import Overload

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
counted = Overload(1)
# The shell is a child, and the program that it waits for a grandchild.
script = "yes >/dev/null & echo $!; wait"
shell = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE)
spinner = int(shell.stdout.readline())
try:
    while int(Path(f"/proc/{spinner}/schedstat").read_text().split()[1]) < 0.2e9:
        pass
    print(counted.owed())
    os.kill(spinner, signal.SIGSTOP)
    # On a busy machine, even stopping takes a while.
    for _ in range(300):
        counted = Overload(1)
        time.sleep(0.2)
        if not (owed := counted.owed()):
            break
    print(owed)
finally:
    os.kill(spinner, signal.SIGKILL)
    shell.wait()
"""


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="Linux keeps no schedstat")
def test_a_starved_descendant_is_owed_time_and_a_hung_one_is_not():
    starved, hung = subprocess.check_output([sys.executable, "-c", _OWED]).split()

    assert float(starved) > 0.1
    assert float(hung) == 0


def test_another_programs_odd_socket_does_not_stop_a_start():
    with RunDirectory() as folder, socket.socket(socket.AF_UNIX) as odd:
        odd.bind(str(folder.path / "line\nbreak"))

        assert not is_listening(folder.path / "absent")


def test_a_bad_timeout_gives_status_2(tmp_path):
    run = nvmelab_run(tmp_path, "--timeout=soon")

    assert run.status == 2
    assert "--timeout: 'soon' is no duration" in run.output


def test_the_timeout_of_a_run_ends_a_test_and_is_in_the_command_that_repeats_it(tmp_path):
    held = ["--set=fault.stuck.command=flush", "--set=fault.stuck.hold=true"]
    name = "nvm/test_flush.py::test_flush_keeps_the_data"

    run = nvmelab_run(tmp_path, name, "--path=direct", *held, "--timeout=.3s")

    (test,) = run.results["tests"]
    assert test["reason"].startswith("the test did not end within 0.3 s")
    assert "--timeout=0.3 " in test["evidence"]["rerun"]


def test_the_timeout_of_pytest_is_the_least_of_every_limit(tmp_path):
    source = """
        from nvmelab import limits

        def test_sample(path):
            assert limits.current.test == limits.current.answer == 5000
    """

    assert run_tests(tmp_path, source, "--path=direct", "--timeout=5000").status == 0


def test_the_time_that_pytest_takes_between_phases_cannot_end_the_run(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "import time\n\ndef pytest_runtest_logreport():\n    time.sleep(0.3)\n"
    )

    run = run_tests(tmp_path, "def test_sample(path): pass", "--path=direct", "--timeout=0.02")

    assert "INTERNALERROR" not in run.output
    assert list(run.outcomes) == ["test_sample"]


def test_the_timeout_of_robot_ends_a_test(tmp_path):
    tests = """
        Hangs
            Add Fault    command=flush    hold=true
            Flush
    """

    run = nvmelab_robot(tmp_path, write_suite(tmp_path, tests), "--path=direct", "--timeout=300ms")

    (test,) = run.results["tests"]
    assert test["outcome"] == "error"
    assert "the test did not end within 0.3 s" in test["reason"]
