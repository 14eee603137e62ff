"""`nvmelab record` and `--record` as programs. test_record_page.py tests the page itself."""

import contextlib
import csv
import json
import os
import signal
import subprocess
import sys
import time

import pytest
from preloading import ENVIRONMENT
from running import NVMELAB

from nvmelab import native
from nvmelab.bench.control import ControlRefused, request
from nvmelab.bench.emulator import Emulator

QUICK = ["--no-page", "--interval=5ms"]
WRITE = "dd if=/dev/zero of=/dev/nvme0n1 oflag=direct bs=4096 status=none count="
READ = "dd if=/dev/nvme0n1 of=/dev/null iflag=direct bs=4096 status=none count="
PATIENCE = 60


@pytest.fixture(autouse=True)
def in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def drive():
    with Emulator("nvm", ["namespace.1.size=16M"]) as emulator:
        yield emulator


def run(*arguments, program=None, env=ENVIRONMENT):
    argv = [*(program or [native.executable()]), *map(str, arguments)]
    return subprocess.run(argv, env=env, capture_output=True, text=True, timeout=PATIENCE)


def job_on(drive, script):
    return [native.executable(), "preload", f"--socket={drive.socket}", "sh", "-ec", script]


def rows_in(directory):
    with (directory / "samples.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    return [{name: float(cell) for name, cell in row.items() if cell} for row in rows]


def total(rows, rate):
    return round(sum(row.get(rate, 0) * row["interval_s"] for row in rows))


def details_in(directory):
    return json.loads((directory / "recording.json").read_text())


def await_row(directory, after=0):
    """Returns how many rows there are, once there are more."""
    deadline = time.monotonic() + PATIENCE
    while not (directory / "samples.csv").exists() or len(rows_in(directory)) <= after:
        assert time.monotonic() < deadline, "no row was written"
        time.sleep(0.005)
    return len(rows_in(directory))


@contextlib.contextmanager
def recorder(drive, out, *more, program=None):
    argv = [*(program or [native.executable()]), "record", f"--control={drive.control_socket}"]
    argv += [f"--out={out}", *(more or QUICK)]
    with subprocess.Popen(argv, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_rows_add_up_to_the_job_and_its_status_is_kept(drive, tmp_path):
    subprocess.run(job_on(drive, f"{WRITE}7"), env=ENVIRONMENT, check=True)
    job = job_on(drive, f"{WRITE}300; sleep 0.03; {READ}200; exit 7")

    done = run("record", f"--control={drive.control_socket}", *QUICK, "--", *job)

    rows = rows_in(tmp_path / "recording")
    assert (done.returncode, done.stdout, len(rows) > 1) == (7, "", True)
    assert (total(rows, "write_iops"), total(rows, "read_iops")) == (300, 200)
    assert total(rows, "write_bytes_per_s") == 300 * 4096
    assert details_in(tmp_path / "recording")["job"] == job


def test_preload_records_by_itself_and_the_page_is_drawn(tmp_path):
    options = ["--set=latency.write=300us", "--record=out", "--record-label=slow <writes>"]

    done = run("preload", *options, "sh", "-c", f"{WRITE}50; echo said", program=NVMELAB)

    assert (done.returncode, done.stdout) == (0, "said\n")
    assert done.stderr.endswith("out/samples.csv and out/index.html\n")
    assert total(rows_in(tmp_path / "out"), "write_iops") == 50
    assert details_in(tmp_path / "out")["latency"]["write_p50_us"] >= 300 * 0.996
    page = (tmp_path / "out/index.html").read_text()
    assert ("slow &lt;writes&gt;" in page, "Write latency" in page) == (True, True)


def test_served_files_are_recorded_but_the_recording_among_them_is_not(tmp_path):
    job = "dd if=/dev/zero of=file bs=4096 count=20 oflag=direct status=none; sleep 0.03"
    options = ["--dir=.", "--record=out", "--record-interval=5ms", "--no-page"]

    assert run("preload", *options, "sh", "-c", job).returncode == 0

    assert total(rows_in(tmp_path / "out"), "write_bytes_per_s") == 20 * 4096


def test_worker_threads_commands_are_all_counted(tmp_path):
    with Emulator("nvm", ["namespace.1.size=16M", "controller.threads=2"], "mapped") as drive:
        job = [native.executable(), "perf", f"--socket={drive.socket}", "--fill", "--span=2M"]
        job += ["--queues=2", "--seconds=0.05"]
        done = run("record", f"--control={drive.control_socket}", *QUICK, "--", *job)
        (counted,) = drive.control("counters")["namespaces"]

    rows = rows_in(tmp_path / "recording")
    assert done.returncode == 0, done.stderr
    assert counted["reads"] > 0
    assert total(rows, "read_iops") == counted["reads"]
    assert total(rows, "write_iops") == counted["writes"]


def test_each_placement_handle_has_its_own_column(tmp_path):
    write = f"""
import fcntl, ctypes, os, struct, time
node, data = os.open("/dev/ng0n1", os.O_RDWR), ctypes.create_string_buffer(4096)
for handle in (5, 5, 2):
    head = struct.pack("B3xI16xQ4xI", 1, 1, ctypes.addressof(data), 4096)
    fcntl.ioctl(node, {0xC0484E43}, head + struct.pack("8I", 0, 0, 2 << 20, handle << 16, *[0] * 4))
    time.sleep(0.01)
"""
    enable = "--set=namespace.1.size=64M"
    options = ["--profile=fdp", enable, "--record=out", "--record-interval=2ms", "--no-page"]

    assert run("preload", *options, sys.executable, "-ISc", write).returncode == 0

    rows = rows_in(tmp_path / "out")
    written = [total(rows, f"handle_{handle}_host_bytes_per_s") for handle in (0, 2, 5)]
    assert written == [0, 4096, 8192]


def test_it_stops_after_its_seconds(drive, tmp_path):
    done = run("record", f"--control={drive.control_socket}", "--no-page", "--seconds=0.05")

    (row,) = rows_in(tmp_path / "recording")
    assert (done.returncode, row["time_s"] >= 0.05) == (0, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("command", [[], ["--", "sleep", "600"]], ids=["alone", "with a command"])
def test_a_signal_ends_the_recording_in_order(drive, tmp_path, number, command):
    with recorder(drive, "out", *QUICK, *command) as process:
        await_row(tmp_path / "out")
        process.send_signal(number)

        assert process.wait(PATIENCE) == (128 + number if command else 0)
    assert details_in(tmp_path / "out")["ending"] == "finished"


def test_two_recorders_each_see_everything_up_to_the_drives_end(drive, tmp_path):
    slow = ["--no-page", "--interval=600s"]
    with recorder(drive, "a") as first, recorder(drive, "b", *slow) as second:
        assert "Ctrl-C ends it" in first.stderr.readline()
        assert "Ctrl-C ends it" in second.stderr.readline()
        subprocess.run(job_on(drive, f"{WRITE}40"), env=ENVIRONMENT, check=True)
        os.kill(drive.pid, signal.SIGTERM)

        assert (first.wait(PATIENCE), second.wait(PATIENCE)) == (0, 0)
    for directory in (tmp_path / "a", tmp_path / "b"):
        assert total(rows_in(directory), "write_iops") == 40
        assert details_in(directory)["ending"] == "finished"


def test_a_cut_a_restore_and_the_drives_death_leave_every_row(tmp_path):
    out = tmp_path / "out"
    with Emulator("fdp", ["namespace.1.size=64M"]) as drive, recorder(drive, out) as process:
        await_row(out)
        drive.control("snapshot")
        for disturbance in ("power-cut", "restore"):
            subprocess.run(job_on(drive, f"{WRITE}40"), env=ENVIRONMENT, check=True)
            drive.control(disturbance)
        await_row(out, after=await_row(out) + 1)
        os.kill(drive.pid, signal.SIGKILL)

        assert process.wait(PATIENCE) == 0
        assert "stopped answering" in process.stderr.read()
    rows = rows_in(out)
    assert (total(rows, "write_iops"), total(rows, "host_bytes_per_s")) == (80, 80 * 4096)
    assert sum(row["power_cuts"] for row in rows) == 2
    assert min(min(row.values()) for row in rows) == 0
    assert details_in(out)["ending"] == "drive-lost"


@pytest.mark.parametrize("name", ["samples.csv", "index.html", "recording.json"])
def test_nothing_is_replaced_and_the_job_does_not_start(tmp_path, name):
    (tmp_path / name).write_text("precious")

    done = run("preload", "--record=.", "--no-page", "touch", "started")

    assert (done.returncode, f"{name} exists" in done.stderr) == (2, True)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: "precious"}


def test_a_missing_matplotlib_is_found_before_the_job_starts(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['matplotlib'] = None")
    path = os.pathsep.join([str(tmp_path), *filter(None, sys.path)])
    env = ENVIRONMENT | native.plotting_environment() | {"PYTHONPATH": path}

    done = run("preload", "--record=out", "touch", "started", env=env)

    assert (done.returncode, "nvmelab[plots]" in done.stderr) == (2, True)
    assert not {"out", "started"} & {file.name for file in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--interval=10"], "give a unit"),
        (["--interval=10us"], "at least 1ms"),
        (["--seconds=0"], "from 0.01"),
        (["--label=a", "--label=b"], "one recording"),
        (["--out=/dev/null/out"], "cannot record in /dev/null/out"),
        (["--", "no-such-program"], "cannot run no-such-program"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_file(drive, tmp_path, arguments, cause):
    done = run("record", f"--control={drive.control_socket}", "--no-page", *arguments)

    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == []


def test_a_socket_for_samples_gives_nothing_else(tmp_path):
    argv = [native.executable(), "serve", "null", "--socket=s", "--samples=samples"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE) as server:
        try:
            server.stderr.readline()
            assert request("samples", "sample")["bytes_written"] == 0
            with pytest.raises(ControlRefused, match="--control"):
                request("samples", "power-cut")
        finally:
            server.terminate()


@pytest.mark.slow
def test_shell_records_each_drive_of_a_guest(tmp_path):
    drives = ["--profile=nvm", "--profile=nvm"]
    script = f"{WRITE}30; exit 5"

    argv = [*NVMELAB, "shell", *drives, "--record=out", "--", "sh", "-c", script]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, check=False)

    written = [total(rows_in(tmp_path / f"out/drive-{n}"), "write_iops") for n in (1, 2)]
    assert (done.returncode, sorted(written)) == (5, [0, 30])
    assert (tmp_path / "out/drive-2/index.html").exists()
