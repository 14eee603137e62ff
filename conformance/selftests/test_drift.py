"""A change of QEMU, a kernel or a package is named before the device is blamed."""

import io
from pathlib import Path

import pytest
from reports import HOSTILE, result, run_of
from running import call

from nvmelab import gate, report
from nvmelab.commands import baseline as baseline_command
from nvmelab.commands import report as report_command
from nvmelab.errors import LabError
from nvmelab.report import drift, html, junit, terminal
from nvmelab.report.merge import merge

RELEASED = Path(__file__).parents[2] / "fixtures/reports"
DRIFT = "QEMU differs from the baseline's: 11.1 -> 11.2, libc6 2.41-1 -> 2.41-2, libnew absent -> 1"


def run_with(qemu, packages, direct="passed", uring="passed", **facts):
    tests = [result("test_a", direct), result("test_a", uring, path="uring")]
    return run_of(tests, software={"QEMU": {"version": qemu, "packages": packages}}, **facts)


def old(**outcomes):
    return run_with("11.1", {"libc6": "2.41-1"}, **outcomes)


def new(**outcomes):
    return run_with("11.2", {"libc6": "2.41-2", "libnew": "1"}, **outcomes)


@pytest.fixture
def baseline_of(tmp_path):
    def update(results):
        report.write(results, tmp_path)
        assert call(baseline_command, "update", tmp_path / "base.toml", tmp_path) == 0
        return gate.Baseline.load(tmp_path / "base.toml")

    return update


def summary(results):
    terminal.summarise(results, None, terminal.console(text := io.StringIO()))
    return text.getvalue()


def test_a_baseline_keeps_the_software_and_the_same_is_no_drift(baseline_of):
    baseline, results = baseline_of(old()), old(uring="failed")

    gate.apply(results, baseline)

    assert baseline.software["QEMU"] == {"version": "11.1", "packages": {"libc6": "2.41-1"}}
    assert "drift" not in summary(results).lower()
    assert "Perhaps the drift" not in html.render(results)


def test_drift_alone_is_named_and_passes(baseline_of):
    gate.apply(results := new(), baseline_of(old()))

    assert gate.exit_status(results) == 0
    assert f"DRIFT {DRIFT}\n" in summary(results)
    assert "libc6 2.41-1 -&gt; 2.41-2" in junit.render(results)


def test_drift_comes_before_a_new_failure_which_still_fails(baseline_of, tmp_path):
    gate.apply(results := new(uring="failed"), baseline_of(old()))
    report.write(results, tmp_path)

    text, page = summary(report.read(tmp_path)), (tmp_path / report.PAGE).read_text()

    assert gate.exit_status(results) == 1
    assert text.index(DRIFT) < text.index("FAILED nvm/")
    assert "the cause may be the drift in: QEMU" in text
    assert text.rstrip().endswith("with drift in: QEMU")
    assert page.index("2.41-2") < page.index("Gate failed") < page.index("<b>Perhaps the drift.")


def test_a_failure_in_which_the_drift_took_no_part_is_the_devices(baseline_of):
    gate.apply(results := new(direct="failed", uring="failed"), baseline_of(old()))

    assert "may be the drift" not in summary(results)
    assert html.render(results).count("<b>Device.</b>") == 2


def test_a_released_baseline_has_no_software_and_released_results_have_their_versions():
    results = report.read(RELEASED / "schema-1-run.json")

    assert gate.Baseline.read(RELEASED / "schema-1-baseline.toml").software == {}
    assert drift.software_of(results)["nvmelab"]["version"] == results["run"]["nvmelab"]


def test_results_that_record_no_packages_are_compared_by_version_alone(baseline_of):
    gate.apply(results := run_of([result("test_a")]), baseline_of(old()))

    assert list(drift.sentences(drift.of(results))) == [
        "QEMU differs from the baseline's: 11.1 -> 11"
    ]


def shards():
    runs = [make(shard={"index": n, "count": 2}) for n, make in enumerate((old, new), 1)]
    for test in runs[1]["tests"]:
        test["id"] += "_too"
    return runs


def test_shards_that_differ_say_so_and_give_a_baseline_no_record(baseline_of, capsys):
    merged = merge(shards())

    assert "QEMU differs between the parts of this run: 11.1 -> 11.2" in summary(merged)
    assert merge([merged])["run"]["drift"] == merged["run"]["drift"]
    assert "QEMU" not in baseline_of(merged).software
    assert "QEMU is not recorded" in capsys.readouterr().out


def test_the_drift_of_any_shard_reaches_the_merged_gate(baseline_of):
    baseline, before, after = baseline_of(old()), shards(), merge(shards())

    for results in (*before, after):
        gate.apply(results, baseline)

    assert list(drift.sentences(after["gate"]["drift"])) == [DRIFT]
    assert merge(before)["gate"]["drift"] == after["gate"]["drift"]


def test_a_comparison_names_drift_first_and_as_text(tmp_path, capsys):
    report.write(old(), tmp_path / "a")
    report.write(run_with("11.1", {"libc6": HOSTILE}, uring="failed"), tmp_path / "b")

    status = call(report_command, "--compare", tmp_path / "a", tmp_path / "b", "--out", tmp_path)

    text, page = capsys.readouterr().out, (tmp_path / report.COMPARISON).read_text()
    assert status == 1
    assert text.index("QEMU differs from the first run's: libc6") < text.index("Fails only in")
    assert page.index("QEMU differs") < page.index("Fails only in")
    assert "\x1b" not in text + page
    assert "</script><script>" not in page


@pytest.mark.parametrize(
    "record",
    ["[software]\nQEMU = 1", "[software.QEMU]\nversion = 11", "[software.Q.packages]\na=1"],
)
def test_a_malformed_record_is_refused(tmp_path, record):
    text = f'schema = 1\nroutes = ["direct"]\n[tests."a.py"]\ntest_a = "P"\n{record}\n'
    (tmp_path / "base.toml").write_text(text)

    with pytest.raises(LabError, match="software"):
        gate.Baseline.read(tmp_path / "base.toml")
