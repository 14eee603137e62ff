"""The suite on a drive whose counters, warnings and utilisation lag behind."""

import os
import re
from pathlib import Path

import pytest
from running import PYTEST, finish

from nvmelab.harness.routes import FOLDERS

JUDGES = {
    "admin/test_health_logs.py": [
        "test_write_commands_are_counted",
        "test_read_commands_are_counted",
        "test_over_temperature_warning",
    ],
    "nvm/test_deallocated.py": [
        "test_utilisation_counts_written_blocks",
        "test_utilisation_falls_with_deallocation",
    ],
}
NAMES = [name for names in JUDGES.values() for name in names]


def with_lag(directory, seconds, *arguments):
    env = os.environ | {"LAG": str(seconds)}
    lagging = ["-o", f"pythonpath={Path(__file__).parent}", "-p", "lagging"]
    return finish([*PYTEST, *lagging, "--path=direct", *arguments], directory, env)


def judges():
    return [f"{FOLDERS[''] / file}::{name}" for file, names in JUDGES.items() for name in names]


def test_values_that_lag_are_waited_for(tmp_path):
    run = with_lag(tmp_path, 20, *judges())

    assert run.outcomes == dict.fromkeys(NAMES, "passed"), run.output


def test_values_that_never_catch_up_fail(tmp_path):
    run = with_lag(tmp_path, 1e9, *judges())

    assert run.outcomes == dict.fromkeys(NAMES, "failed"), run.output
    assert "to change by +3, got +0" in run.by_name[NAMES[0]]["reason"]


@pytest.mark.slow
def test_no_test_that_reads_such_a_value_minds_a_lag(tmp_path):
    files = sorted(FOLDERS[""].glob("*/test_*.py"))
    reading = [file for file in files if re.search(r"smart\b|nuse|statistics", file.read_text())]

    run = with_lag(tmp_path, 20, "--tb=line", *reading)

    assert run.status == 0, run.output
