"""liburing's test of NVMe passthrough."""

import judging
import pytest
from sources import PASSTHROUGH


@pytest.mark.parametrize("block_size", [512, pytest.param(4096, marks=pytest.mark.slow)])
def test_io_uring_passthrough(tmp_path, block_size):
    """It exits with 77 if it skips everything, and prints a line if it skips a part."""
    with judging.session(tmp_path, "nvm", f"namespace.1.block_size={block_size}") as guest:
        status, output = judging.run_judge(guest, f"./{PASSTHROUGH} {judging.GENERIC_NODE}")

    assert (status, output) == (0, "")
