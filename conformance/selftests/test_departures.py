"""The manual lists the departures of other people's devices, and their baselines agree."""

import re
from pathlib import Path

import pytest

from nvmelab.gate import Baseline
from nvmelab.gate.baseline import WRONG

CHECKOUT = Path(__file__).parents[2]
BASELINES = CHECKOUT / "reports/baselines"


@pytest.mark.parametrize("target", ["qemu", "nvmet", "spdk"])
def test_the_page_names_each_known_failure_and_no_other_test(target):
    failing = {
        key.id.partition("::")[2]
        for file in BASELINES.glob(f"{target}*.toml")
        for key, outcome in Baseline.load(file).outcomes.items()
        if outcome in WRONG
    }

    named = re.findall(r"`(test_\w+)`", (CHECKOUT / f"docs/results/{target}.md").read_text())

    assert failing
    assert set(named) == failing


def test_each_baseline_has_its_command():
    listed = re.findall(r"^\| `(.+\.toml)` \|", (BASELINES.parent / "README.md").read_text(), re.M)

    assert {file.name for file in BASELINES.iterdir()} <= set(listed)
