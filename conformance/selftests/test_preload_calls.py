"""What libc and liburing do under `nvmelab preload`. The scenarios are C, in preloaded/."""

import subprocess

import pytest
from preloading import ENVIRONMENT, command, preload, scenario_program, scenarios_in

from nvmelab.bench.emulator import Emulator

SIZE = 16 << 20
ON_ANY = scenarios_in("calls.c", "rings.c", "sharing.c")
ON_FILES = [*ON_ANY, *scenarios_in("files.c")]
FAULTS = [
    *("fault.held.command=read", "fault.held.lba=8", "fault.held.hold=true"),
    *("fault.slow.command=read", "fault.slow.lba=16", "fault.slow.delay=200ms"),
]
WITH_FAULTS = ("slow_and_held_commands", "losing_the_emulator")


def empty_file(path):
    with path.open("wb") as file:
        file.truncate(SIZE)
    return path


def assert_quiet_success(done):
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("name", ON_FILES)
def test_a_served_file_is_like_linux_s_own(name, tmp_path):
    """The run without the library shows that the scenario expects what Linux does."""
    plain, served = empty_file(tmp_path / "plain"), empty_file(tmp_path / "served")
    argv = [scenario_program(), name]
    assert_quiet_success(subprocess.run([*argv, plain], capture_output=True, text=True))

    with Emulator("nvm") as emulator:
        done = preload(f"--socket={emulator.socket}", f"--file={served}", "--", *argv, served)

    assert_quiet_success(done)
    assert served.read_bytes() == plain.read_bytes()


@pytest.mark.parametrize("latency", [[], ["--set=latency.default=500us"]], ids=["fast", "slow"])
@pytest.mark.parametrize("name", ON_ANY)
def test_a_block_node(name, latency):
    """With latency, waits outlast their spinning."""
    drive = [f"--set=namespace.1.size={SIZE}", "--set=namespace.1.block_size=4096", *latency]

    assert_quiet_success(preload(*drive, "--", scenario_program(), name, "/dev/nvme0n1"))


@pytest.mark.parametrize("name", sorted({*scenarios_in("commands.c")} - {*WITH_FAULTS}))
def test_passthrough(name):
    assert_quiet_success(preload("--profile=all", "--", scenario_program(), name, "-"))


def test_timeouts_and_signals_while_a_command_is_with_the_drive():
    """On a busy machine a slow command may end before its timeout is seen, so it is made slower."""
    for delay in ("200", "2000", "20000"):
        faults = [f"--set={setting}" for setting in [*FAULTS, f"fault.slow.delay={delay}ms"]]
        done = preload(*faults, "--", scenario_program(), WITH_FAULTS[0], delay)
        if not done.returncode:
            break

    assert_quiet_success(done)


def test_commands_fail_when_the_emulator_ends():
    with Emulator("nvm", FAULTS) as emulator:
        argv = command(f"--socket={emulator.socket}", "--", scenario_program(), WITH_FAULTS[1], "-")
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        program = subprocess.Popen(argv, env=ENVIRONMENT, text=True, **streams)
        assert program.stdout.readline() == "waiting\n"

    _, complaints = program.communicate()

    assert program.returncode == 0, complaints
    assert "the emulator cannot be reached" in complaints
