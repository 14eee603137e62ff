"""What one test leaves in a controller is not held against the next."""

import os
from contextlib import closing
from pathlib import Path

from running import PYTEST, finish, run_tests, write_tests

from nvmelab import suite
from nvmelab.bench.emulator import Emulator
from nvmelab.device import Controller
from nvmelab.paths.direct import DirectPath


def run_on_leaky_device(directory, *arguments, **settings):
    places = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(places)} | settings
    options = ["-p", "leaky", "--path=direct", f"--out={directory / 'reports/latest'}"]
    return finish([*PYTEST, *options, *arguments], directory, env)


def test_a_queue_that_survives_a_reset_is_one_failure(tmp_path):
    pcie = Path(suite.__file__).parent / "pcie"

    run = run_on_leaky_device(tmp_path, pcie / "test_queue_management.py", pcie / "test_reset.py")

    (wrong,) = (test for test in run.results["tests"] if test["outcome"] != "passed")
    assert len(run.results["tests"]) > 50
    assert wrong["id"].endswith("::test_reset_deletes_io_queues")
    assert "the completion queue without a submission queue" in wrong["reason"]


def test_a_queue_that_cannot_be_deleted_costs_the_connection_and_one_error(tmp_path):
    source = """
        pytestmark = needs(TRANSPORT)

        def test_first(path):
            path.driver.create_cq()

        def test_second(path):
            path.driver.create_cq()

        def test_afterwards(path):
            path.driver.create_pair()
    """
    write_tests(tmp_path, source)

    first, second, afterwards = run_on_leaky_device(tmp_path, UNDELETABLE="1").results["tests"]

    assert first["outcome"] == "error"
    assert first["reason"] == "completion queue 1 outlived a reset, and cannot be deleted"
    assert second["skip"] == "blocked"
    assert afterwards["outcome"] == "passed"


def test_looking_for_queues_logs_no_error_on_a_sound_controller():
    with Emulator("nvm") as emulator, closing(DirectPath(emulator.socket)) as path:
        path.driver.create_pair()
        path.driver.create_cq()

        path.restore()

        assert Controller(path).smart().error_entries == 0


def test_a_controller_that_stopped_during_a_test_that_passed_is_started_again(tmp_path):
    source = """
        def test_stops_it(path):
            path.driver.disable()

        def test_afterwards(path):
            assert path.driver.csts.rdy
    """
    run = run_tests(tmp_path, source, "--path=direct")

    assert list(run.outcomes.values()) == ["passed", "passed"]
