"""Workers and shards give the results of a plain run."""

import os
import signal
import socket
import subprocess
import sys

import pytest
from running import NVMELAB, PYTEST, finish, nvmelab_run, run_tests, write_tests

from nvmelab import report
from nvmelab.report.merge import merge

TESTS = ("nvm/test_compare.py", "nvm/test_flush.py", "pcie/test_prp.py", "--path=direct")


def outcomes(results):
    return [(test["id"], test["parameters"], test["outcome"]) for test in results["tests"]]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plain")
    run = nvmelab_run(directory, *TESTS)
    assert finish([*NVMELAB, "baseline", "update", "base.toml"], directory).status == 0
    run.baseline = directory / "base.toml"
    return run


def test_a_worker_here_and_one_behind_a_socket_give_a_plain_runs_report(plain, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serve = (
            "import socket; from execnet.script import socketserver as s; "
            "from execnet.gateway_base import get_execmodel; s.execmodel = get_execmodel('thread');"
            f"s.startserver(socket.socket(fileno={listener.fileno()}))"
        )
        (tmp_path / "far").mkdir()
        server = subprocess.Popen(
            [sys.executable, "-c", serve], cwd=tmp_path / "far", pass_fds=[listener.fileno()]
        )
        try:
            far = f"--worker=socket=127.0.0.1:{listener.getsockname()[1]}"
            run = nvmelab_run(tmp_path, *TESTS, "-j1", far, f"--baseline={plain.baseline}")
        finally:
            server.kill()
            server.wait()

    assert run.status == 0, run.output
    assert outcomes(run.results) == outcomes(plain.results)
    assert run.results["device"] == plain.results["device"]


def test_shards_have_each_test_once_and_the_first_misses_what_none_has(plain, tmp_path):
    baseline = tmp_path / "base.toml"
    baseline.write_text(plain.baseline.read_text() + '[tests."gone.py"]\ntest_gone = "P"\n')

    runs = [
        nvmelab_run(tmp_path, *TESTS, f"--shard={n}/2", f"--out={n}", f"--baseline={baseline}")
        for n in (1, 2)
    ]

    shards = [report.read(tmp_path / name) for name in "12"]
    assert [run.status for run in runs] == [1, 0]
    assert sorted(outcomes(shards[0]) + outcomes(shards[1])) == sorted(outcomes(plain.results))
    assert [finding["id"] for finding in merge(shards)["gate"]["findings"]] == [
        "gone.py::test_gone"
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shard=0/2"], "write I/N with I from 1 to N"),
        (["--shard=3/2"], "write I/N with I from 1 to N"),
        ([*TESTS, "--shard=1/4"], "ask for 3 at most"),
        (["--jobs=0"], "give 1 to 64, or auto"),
        (["--worker=far"], "write ssh=HOST//python=PATH"),
        (["--worker=popen//python=/absent/python"], "a worker could not be started"),
        (["-j2", "--target=vfio-user:socket"], "which workers cannot share"),
        (["-j2", "nvm/test_absent.py", "--path=direct"], "no test matches"),
        (["-j2", *TESTS, "--set=absent=1"], "absent"),
    ],
)
def test_bad_input_gives_status_2_and_no_report(tmp_path, arguments, message):
    run = nvmelab_run(tmp_path, *arguments)

    assert (run.status, run.report.exists()) == (2, False)
    assert message in run.output
    assert "Traceback" not in run.output


def test_a_worker_that_dies_leaves_an_incomplete_report(tmp_path):
    source = """
    def test_first(path): assert path
    def test_dies(path): os.kill(os.getpid(), signal.SIGKILL)
    """
    run = run_tests(tmp_path, source, "--path=direct", "-n1")

    assert (run.status, run.results["verdict"]) == (2, "incomplete")
    assert "worker gw0 was lost" in run.results["run"]["stopped"]
    assert run.outcomes == {"test_first": "passed"}


def test_a_signal_ends_the_workers_and_their_devices(tmp_path):
    source = """
    def test_waits(path, nvmelab_session):
        with open("waiting", "w") as fifo:
            print(os.getpid(), file=fifo)
        try:
            signal.pause()
        finally:
            open("unwound", "w").close()
    """
    write_tests(tmp_path, source)
    os.mkfifo(tmp_path / "waiting")
    with subprocess.Popen([*PYTEST, "--path=direct", "-n1"], cwd=tmp_path) as process:
        worker = int((tmp_path / "waiting").read_text())
        process.send_signal(signal.SIGTERM)

    assert report.read(tmp_path / "reports/latest")["run"]["stopped"] == "interrupted by SIGTERM"
    assert (tmp_path / "unwound").exists()
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)
