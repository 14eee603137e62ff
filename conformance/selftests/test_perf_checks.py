"""`nvmelab perf` with several queues, with its data verified, and on two devices. None is timed."""

import json
import statistics
import subprocess
import time
from pathlib import Path

import pytest
from running import finish

from nvmelab import native
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.process import spawn

PERF = [native.executable(), "perf", "--seconds=0.02", "--span=1M", "--depth=8"]
ZONES = ["--set=namespace.1.zone_size=256K", "--set=namespace.1.zone_capacity=192K"]


@pytest.fixture
def perf(tmp_path):
    return lambda *arguments: finish([*PERF, *arguments], tmp_path)


@pytest.fixture
def two():
    with Emulator("nvm") as first, Emulator("nvm") as second:
        yield first, second, [f"--socket={first.socket}", f"--against={second.socket}", "--fill"]


def report_of(done):
    assert done.status == 0, done.output
    return json.loads(done.output)


def reads(emulator):
    return emulator.control("counters")["namespaces"][0]["reads"]


def stopped(emulator):
    return "State:\tT" in Path(f"/proc/{emulator.pid}/status").read_text()


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


@pytest.mark.parametrize(
    "arguments",
    [
        ["--size=12k", "--queues=3"],
        ["--queues=4", "--threads=2", "--doorbells=trapped"],
        ["--profile=pi", "--size=8k", "--set=namespace.1.extended=true"],
        ["--profile=kv", "--size=1001", "--queues=2"],
        ["--profile=zns", *ZONES, "--queues=2"],
    ],
)
def test_every_read_of_a_sound_drive_is_verified(perf, arguments):
    report = report_of(perf("--verify", "--json", *arguments))

    assert report["verified"] == report["commands"] > 0


@pytest.mark.parametrize("profile", ["nvm", "pi", "kv"])
def test_writes_that_crowd_a_span_are_all_read_back(tmp_path, profile):
    crowded = ["--pattern=randwrite", "--size=4k", "--span=64K", "--queues=2", "--threads=2"]
    argv = [word for word in PERF if not word.startswith("--span")]
    done = finish([*argv, *crowded, f"--profile={profile}", "--verify", "--json"], tmp_path)

    assert report_of(done)["verified"] == 16


@pytest.mark.parametrize(
    ("pattern", "rule", "expected"),
    [
        ("read", {"command": "read", "nth": 2, "corrupt": "data", "offset": 511}, "1: byte 511"),
        ("read", {"command": "read", "nth": 3, "execute": False}, "block 2:"),
        ("read", {"command": "read", "ignore": {"cdw10": 1}}, "block 1:"),
        ("read", {"command": "write", "nth": 1, "execute": False}, "block 0:"),
        # The fill takes 8 writes, so these leave its data, which was once right.
        ("write", {"command": "write", "nth": 9, "times": 1 << 30, "execute": False}, "block 0:"),
        ("write", {"command": "write", "lba": "2047", "corrupt": "data"}, "block 2047:"),
    ],
    ids=["bad bit", "no data", "wrong block", "lost fill", "stale data", "bad media"],
)
def test_verification_names_the_first_wrong_block(perf, pattern, rule, expected):
    with Emulator("nvm") as emulator:
        arguments = [f"--socket={emulator.socket}", "--fill", "--verify", f"--pattern={pattern}"]
        assert perf(*arguments).status == 0
        with emulator.faults.add(**rule):
            done = perf(*arguments)

    assert done.status == 1
    assert "wrong data in block" in done.output
    assert expected in done.output


def test_the_last_of_several_queues_has_the_end_of_the_span(perf):
    with Emulator("nvm") as emulator:
        arguments = [f"--socket={emulator.socket}", "--fill", "--verify", "--pattern=read"]
        with emulator.faults.add(command="read", queue=4, corrupt="data"):
            done = perf(*arguments, "--queues=4", "--threads=2")

    assert "wrong data in block 1536:" in done.output


def test_a_comparison_gives_medians_of_runs_that_each_device_served(perf, two):
    first, second, both = two
    report = report_of(perf(*both, "--rounds=3", "--pause", "--verify", "--json"))

    rates = []
    for emulator, side in [(first, report["device"]), (second, report["against"])]:
        assert sum(run["commands"] for run in side["runs"]) == reads(emulator)
        rates.append([run["iops"] for run in side["runs"]])
        assert list(side["iops"].values()) == [sorted(rates[-1])[index] for index in (1, 0, 2)]
    ratios = [own / other for own, other in zip(*rates, strict=True)]
    assert report["ratio"]["median"] == pytest.approx(statistics.median(ratios))
    assert report["memcpy_per_second"]["least"] > 0


def test_a_comparison_names_the_device_that_is_wrong(perf, two):
    _, second, both = two
    with second.faults.add(command="read", corrupt="data"):
        done = perf(*both, "--verify")

    assert done.status == 1
    assert f"{second.socket}: wrong data" in done.output


def test_a_paused_server_resumes_even_if_perf_is_killed(two):
    first, second, both = two
    argv = [*PERF[:2], *both, "--span=1M", "--seconds=60", "--pause"]
    with spawn(argv, stderr=subprocess.DEVNULL) as process:
        try:
            assert eventually(lambda: reads(first) > 0)
            assert eventually(lambda: stopped(second))
        finally:
            process.kill()

    assert eventually(lambda: not stopped(second))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--threads=2"], "add --queues 2"),
        (["--queues=3", "--set=controller.io_queues=2"], "room for 2"),
        (["--queues=512", "--set=controller.io_queues=511"], "the device has room for 511"),
        (["--queues=4", "--size=512k"], "use 2 MiB to"),
        (["--socket=absent", "--verify"], "add --fill"),
        (["--socket=.", "--against=./."], "name a second device"),
        (["--against=absent"], "cannot attach to absent"),
        (["--rounds=3"], "--against"),
        (["--verify", "--pattern=write", "--size=256k"], "larger --span"),
        (["--verify", "--pattern=append", "--profile=zns", *ZONES], "use it with reads"),
    ],
)
def test_what_cannot_be_done_is_refused(perf, arguments, expected):
    done = perf(*arguments)

    assert done.status == 2
    assert expected in done.output
