"""`nvmelab perf --record`, in real and in virtual time."""

import csv
import json
import signal
import subprocess
import time

import pytest
from running import finish

from nvmelab import native
from nvmelab.bench.process import spawn

PERF = [native.executable(), "perf", "--json", "--no-page", "--record-interval=10ms", "--span=1M"]
WRITES = ["--profile=tlc", "--pattern=randwrite", "--size=4k"]


def rows(directory):
    with (directory / "samples.csv").open() as file:
        return list(csv.DictReader(file))


def writes_in(directory):
    return sum(float(row["write_iops"]) * float(row["interval_s"]) for row in rows(directory))


def test_virtual_time_gives_the_same_rows_each_time_and_they_add_up(tmp_path):
    work = [*PERF, *WRITES, "--virtual-time", "--seconds=0.1"]

    done = [finish([*work, f"--record={name}"], tmp_path) for name in "ab"]

    report, _ = json.JSONDecoder().raw_decode(done[0].output[done[0].output.index("{") :])
    assert rows(tmp_path / "a") == rows(tmp_path / "b")
    assert [float(row["interval_s"]) for row in rows(tmp_path / "a")[:10]] == [0.01] * 10
    assert round(writes_in(tmp_path / "a")) == report["commands"]


def test_an_interrupt_ends_a_real_run_with_its_report_and_its_recording(tmp_path):
    argv = [*PERF, *WRITES, "--seconds=100", "--record=r"]
    with spawn(argv, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        while process.poll() is None and not (tmp_path / "r/recording.json").exists():
            time.sleep(0.01)
        time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        report = json.loads(process.communicate()[0])

    assert report["seconds"] < 100
    assert report["interrupted"]
    assert report["flash"]["host_bytes"] == report["commands"] * 4096
    assert writes_in(tmp_path / "r") == pytest.approx(report["commands"], rel=0.001)


def test_a_run_that_fails_keeps_its_recording(tmp_path):
    rule = ["--set=fault.a.command=write", "--set=fault.a.nth=9000", "--set=fault.a.status=0x280"]

    done = finish([*PERF, *WRITES, *rule, "--virtual-time", "--record=r"], tmp_path)

    assert (done.status, "WriteFault" in done.output) == (2, True)
    assert writes_in(tmp_path / "r") > 8000


def test_another_device_is_left_to_nvmelab_record(tmp_path):
    done = finish([*PERF, "--socket=absent", "--record=r"], tmp_path)

    assert (done.status, "nvmelab record --control" in done.output) == (2, True)
