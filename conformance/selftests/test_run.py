"""`nvmelab run`, from a directory that is not the checkout."""

import os
import shlex

import pytest
from running import NVMELAB, finish, nvmelab_run

from nvmelab.bench.emulator import Emulator

FEW = "nvm/test_flush.py"
WRITES, FAULTS = "--allow-writes=NVMELAB0001", "--allow-destructive=faults"
FILES = ["index.html", "junit.xml", "results.json"]


def test_a_run_ignores_its_surroundings_and_writes_only_its_report(tmp_path):
    (tmp_path / "conftest.py").write_text("raise SystemExit(7)")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    (tmp_path / "reports/latest").mkdir(parents=True)
    (tmp_path / "reports/latest/mine.txt").touch()
    before = set(tmp_path.rglob("*"))
    environment = {
        **os.environ,
        "PYTEST_ADDOPTS": "--no-such-option",
        "PYTEST_PLUGINS": "no_such_plugin",
        "NVMELAB_CACHE": str(tmp_path / "cache"),
    }

    run = nvmelab_run(tmp_path, FEW, "--path", "Direct", env=environment)

    assert (run.status, run.results["verdict"]) == (0, "passed"), run.output
    assert set(tmp_path.rglob("*")) == before | {run.report / name for name in FILES}
    assert {test["id"].partition("::")[0] for test in run.results["tests"]} == {FEW}
    assert f"direct {FEW}: " in run.output
    assert f"Report: {run.report / 'index.html'}" in run.output


def test_the_emulators_options_reach_the_device(tmp_path):
    options = ["--set", 'controller.model="<b>, [red]"', "--doorbells=mapped", "--path=direct"]

    run = nvmelab_run(tmp_path, FEW, *options)

    assert run.results["device"]["model"] == "<b>, [red]"
    assert "Device: <b>, [red], serial" in run.output


def test_a_failure_gives_status_1_and_a_command_that_repeats_it_alone(tmp_path):
    # The null profile moves no data, so what is written cannot be read back.
    run = nvmelab_run(tmp_path, FEW, "--path=direct", "--profile=null")
    failure = next(test for test in run.results["tests"] if test["outcome"] == "failed")
    rerun = failure["evidence"]["rerun"]

    again = finish([*NVMELAB, *shlex.split(rerun)[1:-1]], tmp_path)

    assert f"rerun: {rerun}" in run.output
    assert (run.status, again.status) == (1, 1)
    assert [test["evidence"]["rerun"] for test in again.results["tests"]] == [rerun]


def test_our_driver_and_a_guest_take_turns_on_a_socket(tmp_path):
    with Emulator("nvm") as emulator:
        target = f"--target=vfio-user:{emulator.socket}"
        run = nvmelab_run(tmp_path, FEW, target, "--path=uring,direct", WRITES)

    assert run.status == 0, run.output
    passed = {test["path"] for test in run.results["tests"] if test["outcome"] == "passed"}
    assert passed == {"direct", "uring"}


def test_a_running_emulator_takes_power_cuts_from_the_suite(tmp_path):
    with Emulator("nvm") as emulator:
        target = f"--target=emulator:{emulator.socket.parent}"
        run = nvmelab_run(tmp_path, "power", target, "--path=direct", WRITES, FAULTS)

    assert run.status == 0, run.output
    assert "passed" in run.outcomes.values()
    assert not [test for test in run.results["tests"] if "emulator" in test["reason"]]


@pytest.mark.slow
def test_a_qemu_or_kernel_that_cannot_be_fetched_gives_status_2_before_any_test(tmp_path):
    (tmp_path / "mirror").mkdir()
    bare = {"NVMELAB_CACHE": str(tmp_path / "cache"), "NVMELAB_MIRROR": f"file:{tmp_path}/mirror"}

    run = nvmelab_run(tmp_path, env={**os.environ, **bare})

    assert run.status == 2
    assert "NVMELAB_MIRROR" in run.output
    assert not run.report.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--target nvmeof", "choose emulator, preload, qemu, nvmet"),
        ("--target nvmet --kernel 6.1", "has no nvme-loop"),
        ("--target nvmet --path direct", "choose from ioctl, uring, block"),
        ("--target emulator:absent", "first start `nvmelab serve"),
        ("--target vfio-user", "needs its socket"),
        ("--target vfio-user:absent", "there is no socket at"),
        ("--target qemu --profile kv", "choose nvm, pi, zns, fdp"),
        ("--target vfio-user:s --profile nvm", "--profile sets up the emulator"),
        ("--target vfio-user:s --set a=1", "--set sets up the emulator"),
        ("--target vfio-user:s --doorbells mapped", "--doorbells sets up the emulator"),
        ("--path direct,iouring", "there is no path 'iouring'"),
        ("--kernel 2.6", "there is no kernel '2.6'"),
        ("--path direct --kernel 6.1", "--kernel has no effect"),
        ("--profile no-such-profile", "no-such-profile"),
        ("--set controller.colour=1", "colour"),
        ("identfy", "did you mean identify"),
        ("kernel --path direct", "need a guest"),
        ("--path direct --out reports/latest/results.json", "cannot write the report"),
    ],
)
def test_bad_input_gives_status_2_and_keeps_the_last_report(tmp_path, arguments, message):
    (tmp_path / "reports/latest").mkdir(parents=True)
    (tmp_path / "reports/latest/results.json").write_text('"old"')

    run = nvmelab_run(tmp_path, *arguments.split())

    assert run.status == 2
    assert message in run.output
    assert "Traceback" not in run.output
    assert run.results == "old"
