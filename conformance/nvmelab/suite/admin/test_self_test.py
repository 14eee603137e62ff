"""Device Self-test and its log."""

import pytest

from nvmelab.device.expect import expect, expect_refusal, expect_success
from nvmelab.device.maintenance import (
    finish_self_test,
    quick_sanitize,
    sanitizing,
    self_test_log,
    self_testing,
)
from nvmelab.device.management import formatted
from nvmelab.errors import Inconclusive
from nvmelab.needs import (
    FORMAT,
    PASSTHROUGH,
    SANITIZE,
    SELF_TEST,
    TRANSPORT,
    lengthy,
    needs,
    spec,
    version,
)
from nvmelab.wire import Status
from nvmelab.wire.admin import ALL_NAMESPACES
from nvmelab.wire.maintenance import SelfTest, SelfTestOutcome, self_test

pytestmark = needs(PASSTHROUGH, SELF_TEST)

ATTEMPTS = 10


def newest(controller):
    """The code and outcome of the latest self-test, once none is running."""
    log = self_test_log(controller)
    assert not log.running, "a self-test is still running"
    return log.results[0].code, log.results[0].outcome


def try_start(controller, code, nsid=0):
    """Ask for a self-test that ought to be refused, and abort it if it is not."""
    answer = controller.submit(self_test(code, nsid))
    if answer.status == Status.SUCCESS:
        controller.run(self_test(SelfTest.ABORT))
    return answer


@pytest.fixture
def running(controller):
    """An extended self-test, which takes minutes and so is sure to outlast the test."""
    with self_testing(controller, SelfTest.EXTENDED):
        yield


@spec("Base 2.2", "5.1.5", "5.1.12.1.7")
@pytest.mark.parametrize("scope", ["controller", "namespace", "all"])
@lengthy
def test_short_test_passes(controller, namespaces, scope):
    """A short self-test of the controller, a namespace or all of them ends, and is logged."""
    nsid = {"controller": 0, "namespace": namespaces[0].nsid, "all": ALL_NAMESPACES}[scope]
    with self_testing(controller, SelfTest.EXTENDED):
        pass  # So that the newest result is not already a pass.

    with self_testing(controller, SelfTest.SHORT, nsid):
        finish_self_test(controller)

    assert newest(controller) == (SelfTest.SHORT, SelfTestOutcome.PASSED)


@spec("Base 2.2", "5.1.5", "5.1.12.1.7")
@pytest.mark.usefixtures("running")
def test_running_test_is_shown(controller):
    """Once the command completes, the log shows the self-test running, and a percentage."""
    log = self_test_log(controller)

    assert log.running == SelfTest.EXTENDED
    assert log.percent_complete <= 100


@spec("Base 2.2", "5.1.5")
@pytest.mark.usefixtures("running")
@pytest.mark.parametrize("code", [SelfTest.SHORT, SelfTest.EXTENDED], ids=["short", "extended"])
def test_one_test_at_a_time(controller, code):
    """A second self-test fails with Device Self-test in Progress, and the first goes on."""
    expect(controller.submit(self_test(code)), Status.SELF_TEST_IN_PROGRESS)

    assert self_test_log(controller).running == SelfTest.EXTENDED


@spec("Base 2.2", "8.1.7")
def test_io_during_a_test(controller, ns):
    """A namespace can be written and read while it is being tested."""
    with self_testing(controller, SelfTest.EXTENDED, ns.nsid):
        lba, data = ns.fill(blocks=2)

        assert ns.read(lba, 2) == data
        assert self_test_log(controller).running == SelfTest.EXTENDED


@spec("Base 2.2", "5.1.5")
@pytest.mark.usefixtures("running")
def test_abort_is_logged(controller):
    """By the time an abort completes, the self-test has ended and is logged as aborted."""
    controller.run(self_test(SelfTest.ABORT))

    assert newest(controller) == (SelfTest.EXTENDED, SelfTestOutcome.ABORTED_BY_COMMAND)


@spec("Base 2.2", "5.1.5")
def test_abort_with_nothing_running(controller):
    """An abort with no self-test running succeeds, and leaves the log as it was."""
    before = self_test_log(controller).raw

    expect_success(controller.submit(self_test(SelfTest.ABORT)))

    assert self_test_log(controller).raw == before


@spec("Base 2.2", "5.1.12.1.7")
@needs(TRANSPORT)  # A sweep.
def test_results_move_down_the_list(controller):
    """Each new result moves the others down one place, and the oldest of twenty is dropped."""
    for turn in range(21):
        before = [result.raw for result in self_test_log(controller).results]

        with self_testing(controller, (SelfTest.SHORT, SelfTest.EXTENDED)[turn % 3 == 0]):
            pass

        after = self_test_log(controller).results
        for old, new in zip(before, after[1:], strict=False):
            assert new.raw == old or new.raw[0] == old[0] == SelfTestOutcome.EMPTY


@spec("Base 2.2", "5.1.12.1.7")
def test_unused_results_are_marked(controller):
    """Each result names a self-test, or is marked empty and followed only by empty ones."""
    results = self_test_log(controller).results
    empty = [result.outcome == SelfTestOutcome.EMPTY for result in results]

    assert [result.code == 0 for result in results] == empty
    assert empty == sorted(empty)


@spec("Base 2.2", "5.1.12.1.7")
def test_result_has_the_power_on_hours(controller):
    """A result records the power-on hours at which the self-test ended."""
    before = controller.smart().power_on_hours

    with self_testing(controller, SelfTest.EXTENDED):
        pass

    hours = self_test_log(controller).results[0].power_on_hours
    assert before <= hours <= controller.smart().power_on_hours


@spec("Base 2.2", "8.1.7.1")
def test_reset_aborts_a_short_test(driver, controller):
    """A reset aborts a short self-test, and the log says so."""
    for _ in range(ATTEMPTS):
        with self_testing(controller, SelfTest.SHORT):
            driver.reset()
            result = newest(controller)
        if result != (SelfTest.SHORT, SelfTestOutcome.PASSED):
            break
    else:
        raise Inconclusive("every short self-test ended before the reset")

    assert result == (SelfTest.SHORT, SelfTestOutcome.ABORTED_BY_RESET)


@spec("Base 2.2", "8.1.7.2")
def test_extended_test_survives_a_reset(driver, controller):
    """An extended self-test is still running after a reset."""
    with self_testing(controller, SelfTest.EXTENDED):
        driver.reset()

        assert self_test_log(controller).running == SelfTest.EXTENDED


@spec("Base 2.2", "8.1.7.2")
@needs(FORMAT, TRANSPORT)
def test_format_aborts_a_test(controller, block_namespaces, setting):
    """A format of the namespace under test aborts the self-test, and the log says so."""
    nsid = block_namespaces[0].nsid

    with self_testing(controller, SelfTest.EXTENDED, nsid), formatted(controller, nsid, setting):
        assert newest(controller) == (SelfTest.EXTENDED, SelfTestOutcome.ABORTED_BY_FORMAT)


@spec("Base 2.2", "8.1.7.2")
@needs(SANITIZE, version(1, 4), TRANSPORT)
@pytest.mark.usefixtures("running")
def test_sanitize_aborts_a_test(controller):
    """A sanitize operation aborts a self-test, and the log says so."""
    with sanitizing(controller, quick_sanitize(controller)) as answer:
        expect_success(answer)

    assert newest(controller) == (SelfTest.EXTENDED, SelfTestOutcome.ABORTED_BY_SANITIZE)


@spec("Base 2.2", "5.1.5")
def test_self_test_of_an_invalid_namespace(controller):
    """A self-test of an invalid NSID fails with Invalid Namespace or Format."""
    answer = try_start(controller, SelfTest.SHORT, controller.invalid_nsid())

    expect(answer, Status.INVALID_NAMESPACE_OR_FORMAT)


@spec("Base 2.2", "5.1.5")
def test_self_test_of_an_inactive_namespace(controller):
    """A self-test of an inactive NSID fails with Invalid Field in Command."""
    expect(try_start(controller, SelfTest.SHORT, controller.inactive_nsid()), Status.INVALID_FIELD)


@spec("Base 2.2", "1.4.1", "5.1.5")
@pytest.mark.parametrize("code", [0x0, 0xD], ids=hex)
def test_reserved_self_test_code(controller, code):
    """A reserved self-test code is refused."""
    expect_refusal(try_start(controller, code), Status.INVALID_FIELD)
