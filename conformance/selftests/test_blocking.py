"""One fault is one failure: tests that only trip over it are blocked."""

import pytest
from running import run_tests

from nvmelab.history import MOST_COMMANDS, History

SOURCE = """
    from nvmelab.wire import nvm

    @pytest.fixture
    def broken_before(path):
        Controller(path).run(Command(0x7E))

    @pytest.fixture
    def broken_after(path):
        yield
        Controller(path).run(Command(0x7D))

    def test_first_set_up(broken_before):
        pass

    def test_second_set_up(broken_before):
        pass

    def test_first_clean_up(broken_after):
        pass

    def test_second_clean_up(broken_after):
        pass

    def test_own_failure_before_a_clean_up(broken_after):
        assert False

    def flush(path):
        assert not path.io_batch([Command(nvm.NvmOpcode.FLUSH, nsid=1)], 1)[0].status

    def test_flushes_on_the_way(path):
        flush(path)

    @foundation(nvm.NvmOpcode.FLUSH)
    def test_flush(path):
        flush(path)

    def test_fails_without_a_flush(path):
        assert False
"""
FAILING_FLUSH = ["--set=fault.f.command=flush", "--set=fault.f.status=internal-error"]


@pytest.fixture(scope="module", params=[[], ["-n2"]], ids=["alone", "workers"])
def run(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("blocking")
    return run_tests(directory, SOURCE, "--path=direct", *FAILING_FLUSH, *request.param)


def test_each_cause_is_one_failure_and_the_rest_name_it(run):
    verdicts = {
        name: test.get("blocked_by", test["outcome"]).rpartition("::")[2]
        for name, test in run.by_name.items()
    }

    assert verdicts == {
        "test_first_set_up": "failed",
        "test_second_set_up": "test_first_set_up",
        "test_first_clean_up": "failed",
        "test_second_clean_up": "test_first_clean_up",
        "test_own_failure_before_a_clean_up": "failed",
        "test_flushes_on_the_way": "test_flush",
        "test_flush": "failed",
        "test_fails_without_a_flush": "failed",
    }
    assert run.status == 1


def test_a_blocked_test_has_no_verdict_and_keeps_its_own_message(run):
    blocked = run.by_name["test_second_set_up"]

    assert (blocked["outcome"], blocked["skip"]) == ("skipped", "blocked")
    assert "7Eh" in blocked["reason"]


def test_a_history_remembers_only_so_many_commands():
    history = History()
    history.append("io -> FLUSH (00h) nsid=0x1")
    for _ in range(MOST_COMMANDS - 1):
        history.append("io -> READ (02h)")
        history.append("io <- SUCCESS (000h)")
    assert "FLUSH (00h)" in history.kinds()

    history.append("io -> READ (02h)")

    assert history.kinds() == {"READ (02h)"}
