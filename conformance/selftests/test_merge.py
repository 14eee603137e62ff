"""Reading results back, and joining those of several runs."""

import copy
import json

import pytest
from reports import HOSTILE, blocked, drive_facts, finding, gated, result, run_of

from nvmelab import report
from nvmelab.errors import LabError
from nvmelab.report.merge import merge
from nvmelab.report.reading import LARGEST
from nvmelab.report.results import NOTHING_RAN, exit_status, route_of


def shard(index, count=3, outcome="passed", plan="a", **facts):
    place = {"index": index, "count": count, "plan": plan}
    return run_of([result(f"test_{index}", outcome)], shard=place, **facts)


def test_what_is_written_is_read_from_its_directory_or_file(tmp_path):
    written = run_of([result("test_a", "failed", text=HOSTILE, newer_field=1)], HOSTILE)
    report.write(written, tmp_path)

    assert report.read(tmp_path) == report.read(tmp_path / "results.json") == written


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(tmp_path, encoding):
    written = run_of([result("test_a")])
    text = json.dumps(written, indent=1)
    (tmp_path / "results.json").write_text(text, encoding, newline="\r\n")

    assert report.read(tmp_path) == written


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot read"),
        ('{"schema": 1', "cut short"),
        ("[" * 100_000, "does not hold"),
        ('{"schema": 2}', "its schema is 2"),
        (json.dumps(run_of([]) | {"tests": [result("a", "fine")]}), r"tests\[0\].outcome"),
        (json.dumps(run_of([result("test_a")] * 2)), "test_a on direct twice"),
        (json.dumps(run_of([result("a", "failed")]) | {"verdict": "passed"}), "tests say failed"),
    ],
    ids=["absent", "cut", "nested", "newer", "outcome", "doubled", "verdict"],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, cause):
    if text:
        (tmp_path / "results.json").write_text(text)

    with pytest.raises(LabError, match=cause):
        report.read(tmp_path)


def test_a_huge_file_is_refused(tmp_path):
    with (tmp_path / "results.json").open("wb") as file:
        file.truncate(LARGEST + 1)

    with pytest.raises(LabError, match="larger than 256 MiB"):
        report.read(tmp_path)


def test_all_shards_make_the_whole_run_and_are_left_as_they_were():
    shards = [shard(2), shard(3, outcome="failed"), shard(1)]
    before = copy.deepcopy(shards)

    merged = merge(shards)

    assert (merged["verdict"], len(merged["tests"]), merged["run"]["planned"]) == ("failed", 3, 3)
    assert shards == before


@pytest.mark.parametrize(
    ("shards", "gap"),
    [
        ([shard(1)], "shards 2, 3 of 3 are missing"),
        ([shard(1), shard(3)], "shard 2 of 3 is missing"),
        ([gated(shard(1)), gated(shard(3))], "shard 2 of 3 is missing"),
        ([shard(1, 2), shard(2, 2, plan="other")], "shard 2 of 2 is missing"),
        ([shard(1, 2), shard(2, 3), shard(3, 3)], "shard 1 of 3 is missing"),
        ([shard(1, 2), shard(2, 2, stopped="interrupted")], "shard 2 of 2: interrupted"),
        ([shard(1, 10**15)], "11 and more"),
    ],
)
def test_a_missing_or_unfinished_shard_is_no_pass(shards, gap):
    merged = merge(shards)

    assert (merged["verdict"], exit_status(merged)) == ("incomplete", 2)
    assert gap in merged["run"]["stopped"]


def test_a_late_shard_completes_an_earlier_merge(tmp_path):
    report.write(merge([shard(1), shard(2)]), tmp_path)

    assert merge([report.read(tmp_path), shard(3)]) == merge([shard(1), shard(2), shard(3)])


def test_one_shard_may_skip_everything_but_not_all():
    idle = [shard(n, 2, "skipped", stopped=NOTHING_RAN) for n in (1, 2)]

    assert merge([shard(1, 2), idle[1]])["verdict"] == "passed"
    assert merge(idle)["verdict"] == "incomplete"


@pytest.mark.parametrize(
    ("runs", "cause"),
    [
        ([shard(1), shard(1)], "shard 1 of 3 is given twice"),
        ([shard(1), shard(2) | {"device": {"serial": "other"}}], "different devices"),
        ([run_of([result("test_a", outcome)]) for outcome in ("passed", "failed")], "two outcomes"),
    ],
)
def test_runs_that_do_not_belong_together_are_refused(runs, cause):
    with pytest.raises(LabError, match=cause):
        merge(runs)


def test_results_without_tests_do_not_pass(tmp_path):
    (tmp_path / "results.json").write_text(json.dumps(run_of([])))

    with pytest.raises(LabError, match="it has no tests"):
        report.read(tmp_path)


def test_one_drive_under_two_kernels_has_two_columns():
    runs = [run_of([result("test_a", path="ioctl", kernel=None)]) for _ in range(2)]
    for run, release in zip(runs, ("6.1.0", "6.12.0"), strict=True):
        run["device"]["linux"] = release

    assert [test["setup"] for test in merge(runs)["tests"]] == ["linux=6.1.0", "linux=6.12.0"]


def test_a_test_on_two_profiles_is_two_results():
    runs = [run_of([result("test_a")], target_options={"profile": p}) for p in ("nvm", "zns")]

    assert list(map(route_of, merge(runs)["tests"])) == ["direct (nvm)", "direct (zns)"]


def test_runs_on_the_suites_own_drives_merge_and_keep_what_they_found():
    boot = {"guest": "6.1", "reason": "it hung", "logs": {}}
    unplanned = [{"id": f"nvm/test_read.py::{name}"} for name in ("test_b", "test_c")]
    first = run_of([result("test_a", drive="zns")], own_drives=True, retried_boots=[boot])
    first |= {"drives": {"zns": drive_facts("zoned")}, "unplanned": unplanned}
    first["device"] = first["drives"]["zns"]["identity"]
    second = run_of([blocked("test_b", "a::b")], own_drives=True, left_changed=["a feature"])
    second["drives"] = {"nvm": drive_facts()}

    merged = merge([merge([first]), second])

    assert merged["device"] == second["device"]
    assert merged["drives"] == first["drives"] | second["drives"]
    assert merged["tests"] == [first["tests"][0] | {"part": 0}, second["tests"][0] | {"part": 1}]
    assert merged["unplanned"] == unplanned[1:]
    assert (merged["run"]["retried_boots"], merged["run"]["left_changed"]) == (
        [boot],
        ["a feature"],
    )
    assert exit_status(merged) == 2
    with pytest.raises(LabError, match="different devices"):
        merge([first, second | {"drives": {"zns": drive_facts("another")}}])


def test_one_runs_gate_does_not_excuse_anothers_failure():
    broken = result("test_b", "failed")

    merged = merge([gated(run_of([result("test_a")])), run_of([broken])])

    assert merged["gate"]["findings"] == [finding("new failure", broken) | {"part": 1}]
    assert exit_status(merged) == 1
