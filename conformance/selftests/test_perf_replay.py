"""`nvmelab perf --replay`. The files in traces/ are as fio and blkparse wrote them."""

import json
import re
from pathlib import Path

import pytest
from running import finish

from nvmelab import native
from nvmelab.bench.emulator import Emulator

TRACES = Path(__file__).with_name("traces")
PERF = [native.executable(), "perf"]
VIRTUAL = ["--virtual-time", "--no-fill", "--set=latency.default=100us"]
OPERATIONS = ("reads", "writes", "trims", "flushes")
MIB = 1 << 20


@pytest.fixture
def replay(tmp_path):
    def run(trace, *arguments):
        if isinstance(trace, list):
            (tmp_path / "log").write_text("".join(f"{line}\n" for line in trace))
            trace = "log"
        return finish([*PERF, f"--replay={trace}", *arguments], tmp_path)

    return run


@pytest.fixture
def report(replay):
    def run(trace, *arguments):
        done = replay(trace, "--json", *arguments)
        assert done.status == 0, done.output
        return json.loads(done.output)

    return run


def timed(*lines):
    return ["fio version 3 iolog", *lines]


def untimed(*lines):
    return ["fio version 2 iolog", *lines]


def counts(report):
    return [report[name]["commands"] if report[name] else 0 for name in OPERATIONS]


def test_fios_log_of_two_jobs_reaches_a_drive_in_real_time(report):
    log = TRACES / "fio-3.39.iolog"
    lines = [line.split() for line in log.read_text().splitlines()]
    moved = [sum(int(it[4]) for it in lines if it[2] == name) for name in ("read", "write", "trim")]

    with Emulator("nvm") as emulator:
        found = report(log, f"--socket={emulator.socket}")
        (usage,) = emulator.control("counters")["namespaces"]

    assert counts(found) == [13, 14, 3, 3]
    assert [usage[f"bytes_{key}"] for key in ("read", "written", "deallocated")] == moved
    first, second = found["replay"]["parts"]
    assert (first["commands"], second["commands"]) == (26, 7)
    assert first["seconds"] >= (50111 - 144) / 1e6


def test_the_counts_are_those_in_blkparses_own_summary(report):
    trace = TRACES / "ext4.blkparse"
    totals = trace.read_text().partition("Total (")[2]
    read, written = (
        int(re.search(rf"{name} Dispatches: +\d+, +(\d+)KiB", totals)[1]) << 10
        for name in ("Read", "Write")
    )

    found = report(trace, *VIRTUAL)

    moved = [found[name]["bytes_per_second"] * found["seconds"] for name in OPERATIONS[:3]]
    assert [moved[0], moved[1] + moved[2]] == pytest.approx([read, written])
    assert found["flushes"]["commands"] == trace.read_text().count(" D  FN ")


@pytest.mark.parametrize(
    ("arguments", "seconds", "mean", "queued"),
    [
        ([], 1100e-6, 100, 0),
        # The second request waits for the first, and that counts.
        (["--depth=1"], 1100e-6, (100 + 190 + 100) / 3, 1),
        (["--no-stall"], 100e-6, 100, 0),
        (["--no-stall", "--depth=1"], 300e-6, 100, 0),
    ],
)
def test_requests_arrive_at_their_times_unless_told_otherwise(
    report, arguments, seconds, mean, queued
):
    log = timed("500 d read 0 512", "510 d read 0 512", "1500 d read 0 512")

    found = report(log, *VIRTUAL, *arguments)

    assert (found["seconds"], found["latency_us"]["mean"]) == pytest.approx((seconds, mean))
    assert found["replay"]["queued"] == queued


def test_a_wait_holds_back_what_follows_it(report):
    found = report(untimed("d write 0 512", "d wait 5000 0", "d sync 0 0"), *VIRTUAL)

    assert (found["seconds"], found["latency_us"]["max"]) == pytest.approx((5100e-6, 100))


def test_seconds_ends_a_trace_early(report):
    log = timed(*(f"{second}000000 d read 0 512" for second in range(9)))

    assert report(log, *VIRTUAL, "--seconds=2.5")["commands"] == 3


def test_a_request_over_mdts_is_split_and_ends_with_its_last_command(report):
    limits = ["--set=controller.max_transfer=128K", "--depth=2"]

    found = report(untimed(f"d read 100 {MIB}"), *VIRTUAL, *limits)

    # Rounded to whole blocks it takes nine commands, two at a time.
    assert (found["commands"], found["latency_us"]["mean"]) == (1, 500)
    assert found["bytes_per_second"] * found["seconds"] == pytest.approx(MIB + 512)
    assert (found["replay"]["split"], found["replay"]["unaligned"]) == (1, 1)


def test_each_source_has_a_share_of_the_span_and_wraps_in_it(report):
    log = untimed(f"a write {5 * MIB - 512} 1024", "b write 0 512", "c write 0 512")
    sources = ["--source=b", "--source=a", "--span=2M", "--wrap"]

    with Emulator("nvm") as emulator:
        emulator.control("trace", enable=True)
        report(log, f"--socket={emulator.socket}", *sources)
        trace = json.dumps(emulator.control("trace"))

    assert re.findall(r"lba=(\d+)", trace) == ["4095", "2048", "0"]


@pytest.mark.parametrize(
    ("profile", "key", "expected"),
    [("fdp", "handle", {1: 4096, 5: 8192}), ("tlc", "stream_resource", {1: 4096, 2: 8192})],
)
def test_writes_go_to_their_handles_or_streams(report, profile, key, expected):
    log = untimed("d write 0 4096 plid=1", "d write 8192 8192 plid=5")

    with Emulator(profile) as emulator:
        report(log, f"--socket={emulator.socket}")
        report(log, f"--socket={emulator.socket}", "--no-placement")
        handles = emulator.control("counters")["handles"]

    assert {row[key]: row["host_bytes"] for row in handles} == {0: 12288, **expected}


@pytest.mark.parametrize("extended", ["true", "false"])
def test_a_protected_namespace_passes_its_checks(report, extended):
    log = untimed("d write 8192 65536", "d read 4096 131072")
    drive = ["--profile=pi", f"--set=namespace.1.extended={extended}", "--no-fill"]

    assert counts(report(log, *drive)) == [1, 1, 0, 0]


def test_a_drive_without_latency_gives_write_amplification_and_no_rate(replay, report):
    arguments = (untimed("d write 0 512"), "--virtual-time", "--profile=fdp", "--span=1M")

    assert [report(*arguments)[key] for key in ("iops", "write_amplification")] == [None, 1]
    assert "no command took any time" in replay(*arguments).output


def test_in_real_time_a_bad_line_is_found_before_anything_is_written(replay):
    log = untimed("d write 0 512", f"d write {2 << 30} 512")

    with Emulator("nvm") as emulator:
        done = replay(log, f"--socket={emulator.socket}", "--fill")
        (usage,) = emulator.control("counters")["namespaces"]

    assert (done.status, usage["writes"]) == (2, 0)
    assert re.search("log, line 3: .* past the 1 GiB .* --wrap", done.output)


@pytest.mark.parametrize(
    ("line", "arguments", "expected"),
    [
        ("d write 0 4096 plid=8", ["--profile=fdp"], "line 2: plid=8 is past"),
        ("d write 0 4096 plid=1", [], "neither FDP nor Streams"),
        ("d trim 0 4096", ["--set=controller.dataset_management=false"], "line 2: opcode 0x09"),
        ("d trim 1 511", [], "no request was sent"),
        (f"d read 0 {2 * MIB}", ["--span=1M", "--wrap"], "longer than the 1 MiB"),
        ("d read 0 512", ["--profile=zns"], "without zones"),
        ("d read 0 512", ["--pattern=read"], "the trace decides"),
        ("d read 0 512", ["--queues=2"], "raise --depth"),
        ("d read 0 512", ["--verify"], "--verify cannot go with --replay"),
    ],
)
def test_what_cannot_be_replayed_is_refused_with_the_reason(replay, line, arguments, expected):
    done = replay(untimed(line), *VIRTUAL, *arguments)

    assert done.status == 2
    assert expected in done.output


@pytest.mark.parametrize(("end", "is_noted"), [("409", True), ("4096\n", False)])
def test_a_trace_that_ends_within_a_line_may_have_been_cut_short(replay, tmp_path, end, is_noted):
    (tmp_path / "cut").write_text(f"fio version 2 iolog\nd write 0 {end}")

    done = replay("cut", *VIRTUAL)

    assert "1 request from" in done.output
    assert ("cut short" in done.output) == is_noted
