"""fio's t/nvmept.py and t/nvmept_trim.py: every case of both."""

import fio_output
import judging
import pytest

NVMEPT = range(1, 20)
QUICK_NVMEPT = {7, 12, 14}
TRIM_ALONE = [*range(1, 8), *range(100, 111), *range(200, 203)]
# They write a pattern, trim half of it, and look at both halves.
TRIM_TOGETHER = range(300, 305)
TRIM = [*TRIM_ALONE, *TRIM_TOGETHER]
QUICK_TRIM = {4}


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    with judging.session(tmp_path_factory.mktemp("nvmept"), "nvm") as guest:
        yield guest


@pytest.mark.parametrize("case", fio_output.one_each(NVMEPT, QUICK_NVMEPT))
def test_nvmept(booted, case):
    run = fio_output.run(booted, "nvmept.py", [case])

    assert fio_output.verdicts(run.output) == fio_output.expected(NVMEPT, [case])
    assert run.status == 0


@pytest.mark.parametrize("case", fio_output.one_each(NVMEPT, QUICK_NVMEPT))
def test_nvmept_preloaded(run, case):
    done = fio_output.run_preloaded(run, "nvm", "nvmept.py", [case])

    assert fio_output.verdicts(done.output) == fio_output.expected(NVMEPT, [case])
    assert done.status == 0


@pytest.mark.parametrize("case", fio_output.one_each(TRIM_ALONE, QUICK_TRIM))
def test_nvmept_trim(booted, case):
    run = fio_output.run(booted, "nvmept_trim.py", [case], "--debug")

    assert fio_output.verdicts(run.output) == fio_output.expected(TRIM, [case])
    assert run.status == 0


def test_nvmept_trim_of_written_data(booted):
    """Case 303 must fail because the trimmed half has lost its pattern, and for no other reason."""
    run = fio_output.run(booted, "nvmept_trim.py", TRIM_TOGETHER, "--debug")

    assert fio_output.verdicts(run.output) == fio_output.expected(TRIM, TRIM_TOGETHER)
    assert run.status == 0
    (errors,) = fio_output.errors(booted, run.artifacts, 303)
    assert "got pattern '00', wanted '0f'" in errors
