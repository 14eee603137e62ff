"""`nvmelab report`, and the evidence that a real run leaves for the report."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from reports import HOSTILE, SHOWN, gated, result, run_of
from running import NVMELAB, Finished, nvmelab_run, run_tests

from nvmelab import cli, report


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs it with each set of results among the arguments replaced by its directory."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        words = [each if isinstance(each, str) else str(n) for n, each in enumerate(arguments)]
        for word, each in zip(words, arguments, strict=True):
            if isinstance(each, dict):
                report.write(each, tmp_path / word)
        monkeypatch.setattr(sys, "argv", ["nvmelab", "report", *words])
        return Finished(cli.main(), "".join(capsys.readouterr()), tmp_path / "reports/merged")

    return run


def shard(index, outcome="passed", **fields):
    return run_of([result(f"test_{index}", outcome, **fields)], shard={"index": index, "count": 2})


def with_outcome(outcome, **fields):
    return run_of(
        [result("test_same"), *([result("test_a", outcome, **fields)] if outcome else [])]
    )


@pytest.mark.parametrize(
    ("shards", "status", "verdict"),
    [
        ([shard(1), shard(2)], 0, "passed"),
        ([shard(1), shard(2, "failed")], 1, "failed"),
        ([gated(shard(1)), gated(shard(2, "failed", known="erratum"))], 0, "failed"),
        ([shard(2)], 2, "incomplete"),
    ],
)
def test_merging_exits_as_the_whole_run_would(command, shards, status, verdict):
    done = command(*shards)

    assert (done.status, done.results["verdict"]) == (status, verdict)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([shard(1), "absent"], "cannot read absent"),
        (["--compare", shard(1)], "takes two runs, not 1"),
        (["--compare", shard(1), shard(2)], "no test in common"),
        ([shard(1), "--out", "0/results.json"], "choose another --out"),
    ],
)
def test_bad_input_writes_nothing(command, tmp_path, arguments, cause):
    done = command(*arguments)

    assert done.status == 2
    assert cause in done.output
    assert not (tmp_path / "reports").exists()


@pytest.mark.parametrize(
    ("first", "second", "status", "heading"),
    [
        ("passed", "passed", 0, "2 pass in both"),
        ("passed", "failed", 1, "Fails only in the second: 1"),
        (None, "error", 1, "Fails only in the second: 1"),
        ("passed", "skipped", 1, "Runs only in the first: 1"),
        ("failed", None, 1, "Runs only in the first: 1"),
        ("failed", "passed", 0, "Fails only in the first: 1"),
        ("skipped", "passed", 0, "Runs only in the second: 1"),
        ("failed", "error", 0, "Fails in both: 1"),
    ],
)
def test_comparing(command, first, second, status, heading):
    done = command("--compare", with_outcome(first), with_outcome(second))

    assert done.status == status
    assert heading in done.output


def test_two_devices_on_different_kernels_are_compared(command):
    first = with_outcome("passed", path="uring")
    second = with_outcome("failed", path="uring", kernel=None)
    second["device"]["model"] = HOSTILE

    done = command("--compare", first, second)

    assert "test_a on uring: passed -> failed" in done.output
    assert f"model {SHOWN}" in done.output


def test_a_lone_shard_is_no_basis_for_a_comparison(command):
    assert command("--compare", shard(1), shard(1)).status == 2


def test_a_failure_records_what_was_expected_and_what_came(tmp_path):
    source = """
        def test_number(path):
            answer = 255
            assert answer == 16
        def test_constant_first(path):
            answer = 2
            assert 1 == answer
        def test_data(path):
            assert bytes(512) == bytes(510) + b"ab"
        @needs(SGL, version(1, 0))
        def test_bound(path):
            size = 3
            assert size >= 4
        def test_refused(path):
            Controller(path).run(Command(0x06, cdw10=0xEE, receive=4096))
        def test_broken(path):
            raise KeyError
    """

    tests = run_tests(tmp_path, source, "--path=direct").by_name

    evidence = {name: test["evidence"] for name, test in tests.items()}
    pairs = {name: (each.get("expected"), each.get("actual")) for name, each in evidence.items()}
    assert pairs["test_number"] == ("the answer is 16", "the answer is 255")
    assert pairs["test_constant_first"] == ("the answer is 1", "the answer is 2")
    assert "61 62h at byte 510" in pairs["test_data"][0]
    assert pairs["test_bound"] == ("the size is at least 4", "the size is 3")
    assert pairs["test_refused"][0] == "SUCCESS (000h)"
    assert evidence["test_refused"]["commands"][-2].count("[UNKNOWN (EEh)]") == 1
    assert [evidence[name]["cause"] for name in ("test_data", "test_broken")] == ["answer", "test"]
    assert tests["test_bound"]["conditions"] == ["support SGLs"]


def test_the_rerun_command_repeats_just_that_failure_in_a_shell(tmp_path):
    profile = tmp_path / "it's a $(bad) *drive*.toml"
    show = [*NVMELAB, "defects", "--show", "nvm/write-stores-nothing"]
    profile.write_bytes(subprocess.check_output(show))
    selector = "nvm/test_read_write.py::test_uniform_data"
    options = ["--path=direct", f"--profile={profile.name}", '--set=controller.model="a; b"']
    first = nvmelab_run(tmp_path, selector, *options).results["tests"]
    failure = first[-1]
    assert len(first) > 1
    assert re.search(r"READ .*\[LBA \d+, \d+ blocks?\]", failure["evidence"]["commands"][-2])
    assert failure["parameters"]

    search = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": search}
    subprocess.run(["sh", "-c", failure["evidence"]["rerun"]], cwd=tmp_path, env=environment)

    again = report.read(tmp_path / "reports/rerun")
    assert report.read(tmp_path / "reports/latest")["tests"] == first
    assert [(t["parameters"], t["outcome"]) for t in again["tests"]] == [
        (failure["parameters"], "failed")
    ]
    assert again["device"]["model"] == "a; b"
