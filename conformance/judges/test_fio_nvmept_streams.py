"""fio's t/nvmept_streams.py: every case."""

import fio_output
import judging
import pytest

CASES = [*range(1, 5), *range(10, 14), *range(20, 24), 30, 31]
QUICK = {22}
ENABLE = f"nvme dir-send --dir-type 0 --dir-oper 1 --target-dir 1 --endir 1 {judging.GENERIC_NODE}"


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    directory = tmp_path_factory.mktemp("nvmept_streams")
    with judging.session(directory, "fdp", "fdp.enabled=false") as guest:
        guest.output(ENABLE)
        yield guest


@pytest.mark.parametrize("case", fio_output.one_each(CASES, QUICK))
def test_nvmept_streams(booted, case):
    """The script only logs an error if it cannot list or release the streams after a case."""
    run = fio_output.run(booted, "nvmept_streams.py", [case])

    assert fio_output.verdicts(run.output) == fio_output.expected(CASES, [case])
    assert "ERROR:" not in run.output
    assert run.status == 0
