"""fio's t/nvmept_fdp.py: every case."""

import fio_output
import judging
import pytest

CASES = [*range(1, 15), *range(100, 104), *range(200, 212), *range(300, 308), *range(400, 403)]
QUICK = {101, 401}


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    with judging.session(tmp_path_factory.mktemp("nvmept_fdp"), "fdp") as guest:
        yield guest


def assert_passed(run, case):
    """The script only logs an error if the handles do not come back empty after a case."""
    assert fio_output.verdicts(run.output) == fio_output.expected(CASES, [case])
    assert "ERROR:" not in run.output
    assert run.status == 0


@pytest.mark.parametrize("case", fio_output.one_each(CASES, QUICK))
def test_nvmept_fdp(booted, case):
    assert_passed(fio_output.run(booted, "nvmept_fdp.py", [case]), case)


@pytest.mark.parametrize("case", fio_output.one_each(CASES, QUICK))
def test_nvmept_fdp_preloaded(run, case):
    assert_passed(fio_output.run_preloaded(run, "fdp", "nvmept_fdp.py", [case]), case)
