"""nvme-cli's tests/. Each module is one case, which starts by making its own namespace."""

import re

import judging
import pytest
from sources import JUDGES

QUICK = ("attach_detach_ns", "compare", "get_features", "writeuncor", "writezeros")
SLOW = (
    *("copy", "create_max_ns", "ctrl_reset", "dsm", "error_log", "flush", "format", "fw_log"),
    *("get_lba_status", "id_ctrl", "id_ns", "lba_status_log", "read_write", "smart_log", "verify"),
)
MISTAKES = {
    "copy": judging.Mistake(
        "it reads Host Behavior Support as text, then masks a character",
        "TypeError: unsupported operand type(s) for &: 'str' and 'int'",
    ),
    "get_lba_status": judging.Mistake(
        "it gives a node's path as the NSID",
        "Expected word argument for 'namespace-id' but got '/dev/nvme0n1'",
    ),
}


def case(name):
    marks = [pytest.mark.slow] if name in SLOW else []
    return pytest.param(name, marks=[*marks, MISTAKES[name].mark] if name in MISTAKES else marks)


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    with judging.session(tmp_path_factory.mktemp("nvme-cli"), "nvm") as guest:
        yield guest


def run_judge(guest, name):
    python = "PYTHONPATH=tests python3 -W ignore::ResourceWarning"
    return judging.run_judge(guest, f"cd nvme-cli && {python} -m unittest nvme_{name}_test")


def assert_passed(status, output):
    """unittest counts a skipped case as a success, but then ends with "OK (skipped=1)"."""
    assert re.search(r"^Ran 1 test in \S+\n\nOK$", output, re.MULTILINE)
    assert status == 0


@pytest.mark.parametrize("name", [case(name) for name in sorted(QUICK + SLOW)])
def test_nvme_cli(booted, name):
    status, output = run_judge(booted, name)
    if name in MISTAKES:
        MISTAKES[name].recognise(output)

    assert_passed(status, output)


@pytest.mark.slow
def test_copy_within_a_namespace(tmp_path):
    """On a drive with only formats 0 and 1, the copy case does not reach its mistake."""
    with judging.session(tmp_path, "nvm", "controller.host_behavior=false") as guest:
        status, output = run_judge(guest, "copy")

    assert_passed(status, output)
    assert set(re.findall(r"Skip copy because descriptor format (\d)", output)) == {"2", "3"}


@pytest.mark.slow
def test_a_skipped_case_is_no_pass(tmp_path):
    with judging.session(tmp_path, "nvm", "controller.verify=false") as guest:
        status, output = run_judge(guest, "verify")

    assert "OK (skipped=1)" in output
    with pytest.raises(AssertionError):
        assert_passed(status, output)


def test_every_case_of_nvme_cli_is_listed():
    modules = {file.stem for file in JUDGES.get().glob("nvme-cli/tests/nvme_*_test.py")}

    assert modules == {f"nvme_{name}_test" for name in (*QUICK, *SLOW, "simple_template")}
