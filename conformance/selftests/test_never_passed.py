"""Every test of the suite passes on some drive in some baseline, or is listed with the reason."""

import ast
import tomllib
from pathlib import Path

import pytest
from running import nvmelab_run

from nvmelab.gate import Baseline
from nvmelab.harness.routes import FOLDERS, name_in_suite

REPORTS = Path(__file__).parents[2] / "reports"
EXCEPTIONS = tomllib.loads((REPORTS / "never-passed.toml").read_text())


def every_test():
    return {
        f"{name_in_suite(file)}::{node.name}"
        for folder in FOLDERS.values()
        for file in folder.rglob("test_*.py")
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test_")
    }


def with_outcome(wanted):
    return {
        key.id
        for file in (REPORTS / "baselines").iterdir()
        for key, outcome in Baseline.load(file).outcomes.items()
        if outcome == wanted
    }


def test_each_test_passes_somewhere_or_is_listed():
    assert every_test() - with_outcome("passed") == EXCEPTIONS.keys()


def test_each_exception_has_a_reason_and_a_drive_on_which_it_runs():
    failed = with_outcome("failed")

    for id, exception in EXCEPTIONS.items():
        assert exception["reason"]
        assert "pretend" in exception or id in failed, id


@pytest.mark.parametrize("id", [id for id, entry in EXCEPTIONS.items() if "pretend" in entry])
def test_an_exception_reaches_a_verdict_on_a_drive_that_pretends(tmp_path, id):
    pretend = EXCEPTIONS[id]["pretend"]
    rule = {"command": "identify", "cdw10": f"{pretend['cns']}/0xff", "corrupt": "data"}
    rule |= {key: pretend[key] for key in ("offset", "flip")}
    settings = [f"--set=fault.pretend.{key}={value}" for key, value in rule.items()]

    run = nvmelab_run(tmp_path, id, "--path=direct", f"--profile={pretend['profile']}", *settings)

    assert set(run.outcomes.values()) == {pretend["outcome"]}, run.output
