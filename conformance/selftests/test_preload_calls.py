"""What libc and liburing do under `nvmelab preload`. The scenarios are C, in preloaded/."""

import platform
import re
import subprocess

import pytest
from preloading import (
    ENVIRONMENT,
    command,
    preload,
    scenario_program,
    scenarios_in,
    with_own_liburing,
)

from nvmelab.bench.emulator import Emulator

SIZE = 16 << 20
OF_RINGS = scenarios_in("rings.c", "lifetimes.c", "sharing.c")
ON_ANY = [*OF_RINGS, *scenarios_in("calls.c", "native_aio.c")]
# It takes seconds, so it runs once with the program's own system calls.
MANY_RINGS = "rings_leave_nothing_open"
ON_RAW = [name for name in OF_RINGS if name != MANY_RINGS]
DIRECT = scenarios_in("direct.c")
ON_FILES = [*ON_ANY, *DIRECT, *scenarios_in("files.c")]
# These order the drive's entries with the kernel's.
CROSSING = {
    "a_cancelled_update_of_files",
    "a_chain_that_crosses",
    "a_child_with_its_parents_ring",
    "a_failure_cancels_the_rest",
    "a_link_timeout_that_is_not_needed",
    "a_short_read_cancels_the_rest",
    "a_thread_for_each_queue",
    "a_thread_that_was_waiting_already",
    "chains_that_are_cancelled_silently",
    "draining",
    "skipped_completions",
}
NEEDS_LINUX = {
    "a_ring_in_the_programs_memory": (6, 5),
    "a_resized_ring_with_a_registered_wait": (6, 13),
}
NODE = [f"--set=namespace.1.size={SIZE}", "--set=namespace.1.block_size=4096"]
FRONTS = {"liburing": scenario_program, "calls": with_own_liburing}
FAULTS = [
    *("fault.held.command=read", "fault.held.lba=8", "fault.held.hold=true"),
    *("fault.slow.command=read", "fault.slow.lba=16", "fault.slow.delay=200ms"),
]
WITH_FAULTS = ("slow_and_held_commands", "losing_the_emulator")


@pytest.fixture(autouse=True)
def new_enough_linux(request):
    name = getattr(request.node, "callspec", None) and request.node.callspec.params.get("name")
    release = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    if release < NEEDS_LINUX.get(name, ()):
        pytest.skip(f"the scenario needs a later Linux than {platform.release()}")


def empty_file(path):
    with path.open("wb") as file:
        file.truncate(SIZE)
    return path


def assert_quiet_success(done):
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("front", "name"),
    [*(("liburing", name) for name in ON_FILES), *(("calls", name) for name in ON_RAW + DIRECT)],
)
def test_a_served_file_is_like_linux_s_own(front, name, tmp_path):
    """The run without the library shows that the scenario expects what Linux does."""
    plain, served = empty_file(tmp_path / "plain"), empty_file(tmp_path / "served")
    argv = [FRONTS[front](), name]
    assert_quiet_success(subprocess.run([*argv, plain], capture_output=True, text=True))

    with Emulator("nvm") as emulator:
        done = preload(f"--socket={emulator.socket}", f"--file={served}", "--", *argv, served)

    assert_quiet_success(done)
    assert served.read_bytes() == plain.read_bytes()


@pytest.mark.parametrize("latency", [[], ["--set=latency.default=500us"]], ids=["fast", "slow"])
@pytest.mark.parametrize("name", ON_ANY)
def test_a_block_node(name, latency):
    """With latency, waits outlast their spinning."""
    assert_quiet_success(preload(*NODE, *latency, "--", scenario_program(), name, "/dev/nvme0n1"))


@pytest.mark.parametrize("latency", [[], ["--set=latency.default=500us"]], ids=["fast", "slow"])
@pytest.mark.parametrize("name", ON_RAW)
def test_a_block_node_by_the_program_s_own_system_calls(name, latency):
    environment = ENVIRONMENT | ({"SCENARIO_CQE32": "1"} if name in CROSSING else {})
    argv = [with_own_liburing(), name, "/dev/nvme0n1"]

    assert_quiet_success(preload(*NODE, *latency, "--", *argv, env=environment))


def test_raw_rings_leave_nothing_open():
    argv, environment = [with_own_liburing(), MANY_RINGS], ENVIRONMENT | {"SCENARIO_CQE32": "1"}

    assert_quiet_success(preload(*NODE, "--", *argv, "/dev/nvme0n1", env=environment))


def test_a_chain_that_a_raw_ring_cannot_run_fails_and_says_why():
    done = preload(*NODE, "--", with_own_liburing(), "skipped_completions", "/dev/nvme0n1")

    assert done.returncode == 1
    assert "needs IORING_SETUP_CQE32" in done.stderr


@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize("name", sorted({*scenarios_in("commands.c")} - {*WITH_FAULTS}))
def test_passthrough(name, front):
    assert_quiet_success(preload("--profile=all", "--", FRONTS[front](), name, "-"))


@pytest.mark.parametrize("front", FRONTS)
def test_timeouts_and_signals_while_a_command_is_with_the_drive(front):
    """On a busy machine a slow command may end before its timeout is seen, so it is made slower."""
    for delay in ("200", "2000", "20000"):
        faults = [f"--set={setting}" for setting in [*FAULTS, f"fault.slow.delay={delay}ms"]]
        done = preload(*faults, "--", FRONTS[front](), WITH_FAULTS[0], delay)
        if not done.returncode:
            break

    assert_quiet_success(done)


@pytest.mark.parametrize("front", FRONTS)
def test_commands_fail_when_the_emulator_ends(front):
    with Emulator("nvm", FAULTS) as emulator:
        argv = command(f"--socket={emulator.socket}", "--", FRONTS[front](), WITH_FAULTS[1], "-")
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        program = subprocess.Popen(argv, env=ENVIRONMENT, text=True, **streams)
        assert program.stdout.readline() == "waiting\n"

    _, complaints = program.communicate()

    assert program.returncode == 0, complaints
    assert "the emulator cannot be reached" in complaints
