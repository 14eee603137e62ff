"""What it costs to record a drive."""

import tempfile
from functools import partial
from typing import Any

from benchmarks.measure import compare, perf

LOADS = {
    "512 B reads at depth 128": ("--size=512", "--span=128M"),
    "4 KiB overwrites at depth 128": ("--size=4k", "--span=128M", "--pattern=randwrite"),
    "4 KiB reads at depth 1": ("--size=4k", "--span=128M", "--depth=1"),
    "4 KiB reads of tlc at depth 32": ("--size=4k", "--span=128M", "--depth=32", "--profile=tlc"),
}


def recorded(*options: str) -> Any:
    with tempfile.TemporaryDirectory() as directory:
        return perf(*options, f"--record={directory}", "--no-page")


def record_cost() -> None:
    for work, options in LOADS.items():
        compare(f"{work}, recorded", partial(recorded, *options), partial(perf, *options))
