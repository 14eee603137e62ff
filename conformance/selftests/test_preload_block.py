"""Discard, zeroing and zones on a preloaded block node. The scenarios are in preloaded/block.c."""

import pytest
from preloading import preload, scenario_program

PLAIN = ["--set=namespace.1.block_size=4096"]
ZONED = ["--profile=zns"]


@pytest.mark.parametrize(
    ("name", "drive"),
    [
        ("clearing_ranges", PLAIN),
        ("clearing_ranges", ["--profile=pi"]),
        ("bad_ranges", PLAIN),
        ("zones_are_reported", ZONED),
        ("zones_are_managed", ZONED),
        ("within_a_grant", [*ZONED, "--grant=1:2048-4095"]),
    ],
)
def test_the_block_layer(name, drive):
    done = preload(*drive, "--", scenario_program(), name, "/dev/nvme0n1")

    assert (done.returncode, done.stderr) == (0, "")
