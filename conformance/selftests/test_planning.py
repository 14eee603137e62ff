"""Which cases a run plans, which drives they get, and when it refuses to pass."""

import sys

import pytest
from running import NVMELAB, finish, nvmelab_run, run_tests

from nvmelab.harness.areas import AREAS
from nvmelab.harness.routes import FOLDERS

OPTIONAL_AREAS = sorted(AREAS.keys() - {"nvm"})
ONE_FILE_EACH = {
    "zns/test_append.py": "zns-mixed",
    "kv/test_delete.py": "kv",
    "pi/test_formats.py": "pi",
    "memory/test_access.py": "offload",
    "nvm/test_flush.py": "nvm",
}


def test_each_area_is_a_folder_of_the_suite():
    assert all((FOLDERS[""] / area).is_dir() for area in AREAS)


def test_each_area_gets_its_drive_and_all_share_one_report(tmp_path):
    run = nvmelab_run(tmp_path, *ONE_FILE_EACH, "--path=direct")

    assert run.status == 0, run.output
    passed = [test for test in run.results["tests"] if test["outcome"] == "passed"]
    given = {(test["id"].partition("::")[0], test["drive"]) for test in passed}
    assert given >= set(ONE_FILE_EACH.items())
    assert run.results["drives"].keys() == {test["drive"] for test in run.results["tests"]}


@pytest.mark.parametrize("choice", ["--profile=nvm", "--set=controller.model=mine"])
def test_a_chosen_drive_is_the_only_one(tmp_path, choice):
    run = nvmelab_run(tmp_path, "test_flush", "test_unadvertised", "--path=direct", choice)

    assert run.status == 0, run.output
    assert list(run.results["drives"]) == ["device"]


@pytest.mark.parametrize("selector", [*OPTIONAL_AREAS, "kv/test_store.py", "test_append_reports"])
def test_naming_what_the_chosen_drive_lacks_gives_status_2_and_the_reason(tmp_path, selector):
    plain = FOLDERS[""].parent / "profiles/plain.toml"

    run = nvmelab_run(
        tmp_path, "nvm/test_flush.py", selector, "--path=direct", f"--profile={plain}"
    )

    assert (run.status, run.results["verdict"]) == (2, "incomplete"), run.output
    assert run.results["run"]["stopped"].startswith(f"{selector} was not tested, since ")
    assert "PASSED" not in run.output


def test_a_case_that_its_path_cannot_carry_is_not_planned(tmp_path):
    source = """
        @needs(TRANSPORT)
        def test_registers(path):
            pass

        @needs(PASSTHROUGH)
        def test_commands(path):
            pass
    """
    run = run_tests(tmp_path, source, "--target=preload", "--path=ioctl")

    assert (run.status, run.outcomes) == (0, {"test_commands": "passed"}), run.output
    assert run.results["run"]["planned"] == 1
    [unplanned] = run.results["unplanned"]
    assert unplanned["id"] == "test_sample.py::test_registers"
    assert unplanned["reason"].startswith("the ioctl path cannot reach")


def test_naming_only_tests_that_no_path_carries_gives_status_2(tmp_path):
    run = nvmelab_run(tmp_path, "pcie/test_prp.py", "--target=preload")

    assert run.status == 2
    assert "none of these tests can run, since the ioctl path cannot reach" in run.output


WITHOUT_IO_URING = """
import ctypes, os, struct, sys
IO_URING_SETUP, EPERM = 425, 1
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, IO_URING_SETUP), (6, 0, 0, 0x50000 | EPERM),
         (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(code))
prctl = ctypes.CDLL(None).prctl
NO_NEW_PRIVS, SET_SECCOMP, FILTER = 38, 22, 2
assert prctl(NO_NEW_PRIVS, 1, 0, 0, 0) == prctl(SET_SECCOMP, FILTER, program, 0, 0) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""
"""Runs a program under a seccomp filter like Docker's."""


def test_a_preloaded_target_with_io_uring_blocked_does_not_blame_the_drive(tmp_path):
    arguments = ["run", "nvm/test_flush.py", "--target=preload"]

    run = finish([sys.executable, "-c", WITHOUT_IO_URING, *NVMELAB, *arguments], tmp_path)

    assert run.status == 0, run.output
    uring = [test for test in run.results["tests"] if test["path"] == "uring"]
    assert {(test["outcome"], test["skip"]) for test in uring} == {("skipped", "no path")}
    assert all("no io_uring" in test["reason"] for test in uring)
    assert "passed" in {test["outcome"] for test in run.results["tests"]}


@pytest.mark.timeout(600)
def test_a_boot_that_was_tried_again_is_recorded_and_shown(tmp_path):
    (tmp_path / "conftest.py").write_text(
        """
from nvmelab.bench import guest

start, boots = guest.Guest._start, []

def stall_once(self, *arguments):
    boots.append(self)
    if len(boots) == 1:
        raise guest.BootTimedOut("the guest's boot stalled", {"guest console": "last words"})
    start(self, *arguments)

guest.Guest._start = stall_once
"""
    )

    run = run_tests(tmp_path, "def test_sample(guest): pass", "--path=ioctl")

    assert run.status == 0, run.output
    [retried] = run.results["run"]["retried_boots"]
    assert (retried["reason"], retried["logs"]) == (
        "the guest's boot stalled",
        {"guest console": "last words"},
    )
    assert "boot stalled" in (run.report / "index.html").read_text()
