"""`--baseline` and `nvmelab baseline`."""

import tomllib

import pytest
from reports import blocked, result, run_of
from running import NVMELAB, finish, nvmelab_run, run_tests

from nvmelab import gate, report
from nvmelab.errors import LabError

SAMPLE = """
def test_passes(path): assert Controller(path).identity()
def test_fails(path): assert not Controller(path).identity()
def test_skips(path): pytest.skip("on purpose")
@pytest.mark.parametrize("text", ["a[0]", "b::c"])
def test_cases(path, text): assert text
"""
GATED = ("--path=direct", "--baseline=base.toml")


def baseline(directory, *arguments):
    return finish([*NVMELAB, "baseline", *arguments], directory)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    directory = tmp_path_factory.mktemp("first")
    assert run_tests(directory, SAMPLE, "--path=direct").status == 1
    assert baseline(directory, "update", "base.toml", "--reason", "erratum 7").status == 0
    return directory


@pytest.fixture
def here(first, tmp_path):
    (tmp_path / "base.toml").write_bytes((first / "base.toml").read_bytes())
    return tmp_path


@pytest.fixture
def results(first):
    return report.read(first / "reports/latest")


def findings(results):
    return {
        (f["kind"], f["id"].partition("::")[2], f["parameters"])
        for f in results["gate"]["findings"]
    }


def test_a_known_failure_passes_the_gate_and_shows_its_reason(here):
    run = run_tests(here, SAMPLE, *GATED)

    assert run.status == 0, run.output
    assert run.results["verdict"] == "failed"
    assert run.by_name["test_fails"]["known"] == "erratum 7"


def test_an_update_from_a_rerun_needs_to_be_meant(here):
    before = (here / "base.toml").read_text()
    run_tests(here, "def test_passes(path): assert path", "--path=direct")

    refused = baseline(here, "update", "base.toml")

    assert (refused.status, "lacks 3 of the 4 results" in refused.output) == (2, True)
    assert (here / "base.toml").read_text() == before
    assert baseline(here, "update", "base.toml", "--shrink").status == 0
    assert "test_fails" not in (here / "base.toml").read_text()


def test_each_kind_of_difference_is_found_and_an_update_accepts_them(here):
    changed = """
    def test_passes(path): pytest.skip("no longer")
    def test_fails(path): assert path
    def test_skips(path): assert not path
    @pytest.mark.parametrize("text", ["b::c", "new"])
    def test_cases(path, text): assert text
    """
    run = run_tests(here, changed, *GATED)

    assert run.status == 1
    assert findings(run.results) == {
        ("new skip", "test_passes", ""),
        ("now passes", "test_fails", ""),
        ("new failure", "test_skips", ""),
        ("vanished", "test_cases", "a[0]"),
    }
    update = baseline(here, "update", "base.toml")
    assert (update.status, "test_skips" in update.output) == (1, True)
    assert "gives no reason" in baseline(here, "check", "base.toml").output
    assert baseline(here, "update", "base.toml", "--reason", "erratum 8").status == 0
    assert baseline(here, "check", "base.toml").status == 0
    known = tomllib.loads((here / "base.toml").read_text())["known"]
    assert known == {"test_sample.py::test_skips": "erratum 8"}


@pytest.mark.parametrize("arguments", [["-k", "skips"], ["-k", "nothing"]])
def test_running_nothing_is_a_failure(here, arguments):
    assert run_tests(here, SAMPLE, *GATED, *arguments).status != 0


def test_the_gate_does_not_hide_an_ordinary_tests_failure(here):
    assert run_tests(here, SAMPLE + "def test_plain(): assert 0", *GATED).status == 1


def test_a_known_failure_that_becomes_an_error_is_new(first, results):
    next(test for test in results["tests"] if test["outcome"] == "failed")["outcome"] = "error"

    gate.apply(results, gate.Baseline.load(first / "base.toml"))

    assert findings(results) == {("new failure", "test_fails", "")}


@pytest.mark.parametrize(
    ("letter", "kinds"),
    [
        # If the case passes, is skipped, fails, ends in error, is blocked, or is not planned.
        ("P", [None, "new skip", "new failure", "new failure", "new failure", "vanished"]),
        ("S", [None, None, "new failure", "new failure", "new failure", None]),
        ("F", ["now passes", "new skip", None, "new failure", None, "vanished"]),
        ("E", ["now passes", "new skip", None, None, None, "vanished"]),
        ("B", ["now passes", "new skip", None, None, None, "vanished"]),
    ],
)
def test_what_meets_each_letter(tmp_path, letter, kinds):
    (file := tmp_path / "base.toml").write_text(
        f"""schema = 1
        routes = ["direct"]
        known = {{"nvm/test_read.py::test_a" = "erratum 7"}}
        tests = {{"nvm/test_read.py" = {{test_a = "{letter}"}}}}"""
    )
    cases = [[result("test_a", each)] for each in ("passed", "skipped", "failed", "error")]
    runs = [run_of([result("test_b"), *c]) for c in (*cases, [blocked("test_a", "a::b")], [])]

    for run in runs:
        gate.apply(run, gate.Baseline.load(file))

    assert [next((f["kind"] for f in run["gate"]["findings"]), None) for run in runs] == kinds
    assert list(map(gate.exit_status, runs)) == [int(bool(kind)) for kind in kinds]


def test_a_blocked_case_has_its_letter_and_needs_no_reason(tmp_path):
    gate.Baseline(file := tmp_path / "base.toml", {}, {}).updated([blocked("t", "a::b")]).save()

    assert 't = "B"' in file.read_text()
    assert list(gate.Baseline.load(file).outcomes.values()) == ["blocked"]


def test_an_interrupted_run_neither_passes_nor_loses_tests(first, results):
    del results["tests"][2:]
    results["verdict"], results["run"]["stopped"] = "incomplete", "interrupted"

    gate.apply(results, gate.Baseline.load(first / "base.toml"))

    assert (findings(results), gate.exit_status(results)) == (set(), 2)


def test_a_baseline_may_be_saved_by_a_windows_editor(first, here):
    text = (first / "base.toml").read_text().replace('"P"', '"p"')
    (here / "base.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")

    saved, clean = (gate.Baseline.load(each / "base.toml") for each in (here, first))

    assert (saved.outcomes, saved.reasons) == (clean.outcomes, clean.reasons)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("schema = 1", "schema = 2", "needs `schema = 1`"),
        ('"S"', '"X"', "needs one of P, S, F, E, B and -"),
        ('"S"', '"SS"', "for each of the 1 routes"),
        ('"erratum 7"', '" "', "gives no reason for the failure of test_sample.py::test_fails"),
        ("[known]", "[knwon]", "'knwon' is none of"),
        ("[known]", "[known", "at line"),
    ],
)
def test_a_faulty_baseline_is_refused_with_the_cause(here, old, new, message):
    file = here / "base.toml"
    file.write_text(file.read_text().replace(old, new))

    with pytest.raises(LabError, match=message):
        gate.Baseline.load(file)


def test_a_missing_baseline_stops_the_run_before_it_begins(tmp_path):
    run = nvmelab_run(tmp_path, "--path=direct", "--baseline=absent.toml")

    assert (run.status, run.report.exists()) == (2, False)
    assert "cannot read the baseline absent.toml" in run.output
