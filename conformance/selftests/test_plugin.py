"""How the plugin plans tests and judges them."""

import pytest
from running import run_tests

VERDICTS = '''
    @spec("Base 2.2", "5.1.13", "5.1.2")
    @pytest.mark.parametrize("size", [512])
    def test_passes(path, size):
        """The controller says who it is."""
        assert Controller(path).identity()["model"]

    def test_fails(path):
        assert path.admin(Command(0x7E, nsid=7)).status == 0

    def test_fails_in_a_queue(path):
        assert path.driver.admin.run(Command(0x7E)).status == 0

    def test_has_a_bug(path):
        {}["missing"]

    def test_cannot_be_carried(path):
        raise Unsupported("too wide for this path")

    @needs(Capability("fly", lambda controller: False))
    def test_lacks_a_capability(path):
        assert False

    @needs(TRANSPORT)
    def test_leaves_the_controller_disabled(path):
        path.driver.disable()

    def test_finds_it_enabled_again(path):
        assert path.driver.csts.rdy

    def test_needs_a_guest(guest):
        assert False

    def test_uses_no_device():
        pass
'''


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_tests(tmp_path_factory.mktemp("verdicts"), VERDICTS, "--path=direct")


def test_each_ending_has_its_outcome(run):
    assert run.outcomes == {
        "test_passes": "passed",
        "test_fails": "failed",
        "test_fails_in_a_queue": "failed",
        "test_has_a_bug": "error",
        "test_cannot_be_carried": "skipped",
        "test_lacks_a_capability": "skipped",
        "test_leaves_the_controller_disabled": "passed",
        "test_finds_it_enabled_again": "passed",
    }
    assert (run.status, run.results["verdict"]) == (1, "failed")


def test_a_result_names_its_test_and_requirement(run):
    result = run.by_name["test_passes"]

    assert (result["id"], result["parameters"]) == ("test_sample.py::test_passes", "512")
    assert (result["path"], result["kernel"], result["evidence"]) == ("direct", None, None)
    assert result["spec"] == "Base 2.2, 5.1.13; Base 2.2, 5.1.2"
    assert result["requirement"] == "The controller says who it is."


def test_skips_carry_their_reasons(run):
    assert run.by_name["test_cannot_be_carried"]["reason"] == "too wide for this path"
    assert run.by_name["test_lacks_a_capability"]["reason"] == "the controller does not fly"


@pytest.mark.parametrize("name", ["test_fails", "test_fails_in_a_queue"])
def test_a_failure_shows_its_own_commands_decoded(run, name):
    evidence = run.by_name[name]["evidence"]
    command, completion = evidence["commands"]

    assert "(7Eh)" in command
    assert "INVALID_OPCODE" in completion
    assert "the status is INVALID_OPCODE (001h)" in evidence["traceback"]
    assert (
        evidence["rerun"] == f"nvmelab run test_sample.py::{name} --path=direct --out=reports/rerun"
    )


def test_tests_without_the_fixtures_start_nothing_and_write_no_report(tmp_path):
    source = """
        @pytest.mark.parametrize("path", ["a"])
        def test_own_path(path):
            assert path == "a"
    """
    run = run_tests(tmp_path, source, "--profile=no-such-profile")

    assert run.status == 0
    assert not run.report.parent.exists()


def test_a_run_of_nothing_but_skips_has_not_passed(tmp_path):
    source = """
        @needs(FDP)
        def test_placement(path):
            pass
    """
    run = run_tests(tmp_path, source, "--path=direct")

    assert (run.status, run.results["verdict"]) == (2, "incomplete")
    assert run.by_name["test_placement"]["skip"] == "not supported"


def test_one_boot_serves_every_guest_path_and_then_the_kernel_tests(tmp_path):
    source = """
        pids = set()

        def test_kernel(guest):
            assert pids == {guest.pid}

        def test_device(path):
            assert Controller(path).identity()

        def test_both(path, guest):
            pids.add(guest.pid)
    """
    run = run_tests(tmp_path, source)

    assert run.status == 0, run.output
    paths = [test["path"] for test in run.results["tests"]]
    assert paths == ["direct", "ioctl", "ioctl", "uring", "uring", "block", "block", "kernel"]
    assert [guest["kernel"] for guest in run.results["run"]["guests"]] == ["latest"]


def test_large_data_is_not_left_to_pytest_s_comparison(tmp_path, monkeypatch):
    """In CI pytest makes a full diff, which takes minutes for a megabyte."""
    monkeypatch.setenv("CI", "true")
    (tmp_path / "conftest.py").write_text(
        "def pytest_assertrepr_compare():\n    open('compared', 'w').close()\n"
    )
    source = """
        def test_differs(path):
            ones = b"1" * 4096
            assert ones == bytes(4096)
    """

    done = run_tests(tmp_path, source, "--path=direct")

    assert done.outcomes == {"test_differs": "failed"}
    assert not (tmp_path / "compared").exists()


def test_a_fault_in_pytest_itself_is_named_in_the_report(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "def pytest_runtest_logfinish():\n    raise KeyError('broken hook')\n"
    )

    done = run_tests(tmp_path, "def test_one(path): pass", "--path=direct")

    assert done.results["run"]["stopped"] == "pytest itself failed with KeyError: 'broken hook'"
