"""`nvmelab defects`. The stock defects themselves are run by tox."""

import pytest
from running import NVMELAB, finish, nvmelab_run

from nvmelab.seeded.defects import find

HEAD = 'description = "A defect"\nbase = "nvm"\n'
LOST_WRITES = '[fault.lost]\ncommand = "write"\nexecute = false\n'
RULES = {
    "seen": HEAD + LOST_WRITES,
    # No specification says how soon a command completes.
    "unseen": HEAD + '[fault.slow]\ncommand = "flush"\ndelay = "1us"\n',
    "dormant": HEAD + '[fault.never]\ncommand = "flush"\nqueue = 9\nstatus = "internal-error"\n',
    # This base drive keeps no data, so tests fail on it with or without the rule.
    "masked": HEAD.replace("nvm", "null") + LOST_WRITES,
}


def defects(directory, *arguments):
    return finish([*NVMELAB, "defects", *arguments], directory)


def test_only_a_failure_that_the_rule_causes_is_a_catch(tmp_path):
    for name, text in RULES.items():
        (tmp_path / f"{name}.toml").write_text(text)

    done = defects(tmp_path, *(f"{name}.toml" for name in RULES), "--tests=nvm/test_flush.py")

    assert done.status == 1, done.output
    assert "caught seen.toml by nvm/test_flush.py::" in done.output
    assert "MISSED unseen.toml: no test noticed" in done.output
    assert "MISSED dormant.toml: no test made its rule fire" in done.output
    assert "MISSED masked.toml: no test noticed" in done.output
    assert "FAILED: 1 of 4 defects caught" in done.output


def test_a_shown_defect_is_a_profile_that_fails_the_suite(tmp_path):
    (tmp_path / "bad.toml").write_text(defects(tmp_path, "--show", "Append_Returns_Zero").output)

    run = nvmelab_run(tmp_path, "zns/test_append.py", "--path=direct", "--profile=bad.toml")

    assert run.status == 1, run.output
    assert run.outcomes["test_append_reports_where_the_data_landed"] == "failed"


def test_the_stock_defects_cover_every_command_set():
    areas = [defect.name.partition("/")[0] for defect in find([])]

    assert len(areas) >= 60
    assert set(areas) >= {"admin", "nvm", "pi", "zns", "kv", "fdp", "streams", "memory", "compute"}


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("base = ", "cannot read the defect"),
        (LOST_WRITES, "give a description and a base profile"),
        (HEAD, "give it a rule"),
        (HEAD + 'first = "nvm/test_flush.py::test_flush"\n' + LOST_WRITES, "a folder or file"),
        (HEAD + LOST_WRITES.replace("write", "wrote"), 'the nearest is "write"'),
    ],
)
def test_a_bad_defect_is_refused(tmp_path, text, advice):
    (tmp_path / "bad.toml").write_text(text)

    done = defects(tmp_path, "bad.toml", "--tests=nvm/test_flush.py")

    assert (done.status, advice in done.output) == (2, True), done.output


def test_a_wrong_name_gets_the_nearest(tmp_path):
    done = defects(tmp_path, "append-returns-0")

    assert (done.status, "append-returns-zero" in done.output) == (2, True), done.output
