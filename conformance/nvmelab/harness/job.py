"""The options that say which tests this run is to do, and what their outcomes should be."""

import argparse
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nvmelab.errors import LabError
from nvmelab.report.results import Shard


def add_job_options(add: Callable[..., object]) -> None:
    """Declare the options through argparse's `add_argument` or pytest's `addoption`."""
    add(
        "--baseline",
        dest="nvmelab_baseline",
        metavar="FILE",
        help="pass only if the outcomes are those in this file, which `nvmelab baseline` writes",
    )
    add(
        "--shard",
        dest="nvmelab_shard",
        metavar="I/N",
        help="run only part I of N, as in 2/4; `nvmelab report` joins the parts",
    )


@dataclass(frozen=True)
class Job:
    selectors: list[str]
    baseline: Path | None
    shard: Shard | None

    @classmethod
    def parse(cls, given: argparse.Namespace) -> Self:
        baseline, shard = given.nvmelab_baseline, given.nvmelab_shard
        if baseline == "":
            raise LabError("--baseline is empty: give a file, or leave the option out")
        return cls(
            given.selectors,
            Path(baseline).expanduser() if baseline else None,
            None if shard is None else _shard(shard),
        )


def _shard(text: str) -> Shard:
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise LabError(f"--shard {text!r} names no shard: write I/N with I from 1 to N, as in 2/4")
    return Shard(index=int(match[1]), count=int(match[2]))
