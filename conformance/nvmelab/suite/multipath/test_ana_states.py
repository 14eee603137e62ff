"""What each ANA state does to commands, and how a change is announced.

Only the emulator can be told to change a state. Linux would act on the change itself.
"""

import pytest

from nvmelab.device import BlockNamespace
from nvmelab.device.ana import ana_log
from nvmelab.device.expect import expect
from nvmelab.device.management import setting_of, submit_destructive
from nvmelab.needs import ANA, FORMAT, RESERVATIONS, TRANSPORT, WRITE_CACHE, needs, spec
from nvmelab.suite.admin.helpers import next_event
from nvmelab.suite.multipath.support import listen, states
from nvmelab.wire import Status, admin, management, reservations
from nvmelab.wire.admin import ALL_NAMESPACES
from nvmelab.wire.ana import ANA_CHANGED, REFUSALS, AnaState
from nvmelab.wire.features import Fid
from nvmelab.wire.identify import Notice

pytestmark = needs(TRANSPORT, ANA)

OPTIMIZED, NON_OPTIMIZED, INACCESSIBLE, PERSISTENT_LOSS, CHANGE = AnaState


def group_of(ns, **options):
    """The descriptor of the namespace's ANA group."""
    return ana_log(ns.controller, **options).group(ns.id.anagrpid)


@pytest.fixture
def elsewhere(controller, ns, seed):
    """A namespace in another group."""
    for other in BlockNamespace.usable(controller, seed):
        if other.id.anagrpid != ns.id.anagrpid:
            return other
    pytest.skip("every namespace is in the same ANA group")


@spec("Base 2.2", "5.1.12.1.13")
@states(NON_OPTIMIZED, *REFUSALS)
def test_log_follows_the_state(controller, ns, enter, state):
    """The log gives the new state, and its change counts have grown."""
    log, group = ana_log(controller), group_of(ns)

    enter(ns, state)

    assert group_of(ns).state == state
    assert ana_log(controller).change_count > log.change_count
    if group.change_count:
        assert group_of(ns).change_count > group.change_count


@spec("Base 2.2", "5.1.12.1.13")
def test_counts_start_again_after_a_reset(path, controller, ns, enter):
    """After a reset the log's count is 0 and a group's is 1, if it has one."""
    enter(ns, NON_OPTIMIZED)

    path.restore()

    log = ana_log(controller)
    assert log.change_count == 0
    assert {group.change_count for group in log.groups} <= {0, 1}


@spec("Base 2.2", "8.1.1.5")
def test_non_optimized(ns, enter):
    """In the Non-Optimized state, commands work and Identify is as it was."""
    lba, data = ns.fill(2)
    before = ns.identify().raw

    enter(ns, NON_OPTIMIZED)

    assert ns.identify().raw == before
    assert ns.read(lba, 2) == data
    ns.write(lba, data := ns.pattern(2))
    assert ns.read(lba, 2) == data


@spec("Base 2.2", "8.1.1.6", "8.1.1.7", "8.1.1.8")
@states(*REFUSALS)
def test_io_is_refused(ns, enter, state):
    """In a state without access, Read, Write and Flush fail with its status and move no data."""
    lba, data = ns.fill(1)
    commands = [ns.read_command(lba, 1), ns.write_command(lba, ns.pattern(1)), ns.flush_command()]

    enter(ns, state)

    for answer in ns.submit_all(commands):
        expect(answer, REFUSALS[state])
        assert data not in answer.data


@spec("Base 2.2", "8.1.1.6", "8.1.1.8")
@states(INACCESSIBLE, CHANGE)
def test_access_returns(ns, enter, state):
    """When access returns, the data is as it was before a refused write."""
    lba, data = ns.fill(1)
    enter(ns, state)
    expect(ns.submit(ns.write_command(lba, ns.pattern(1))), REFUSALS[state])

    enter(ns, OPTIMIZED)

    assert ns.read(lba, 1) == data


@spec("Base 2.2", "8.1.1.3")
@states(INACCESSIBLE, PERSISTENT_LOSS)
def test_other_controller_keeps_access(ns, far, enter, state):
    """A state belongs to one controller: the other's log is unchanged, and it serves the data."""
    lba, data = ns.fill(1)
    before = ana_log(far.controller).groups

    enter(ns, state)

    assert ana_log(far.controller).groups == before
    assert far.read(lba, 1) == data


@spec("Base 2.2", "8.1.1.2")
def test_other_group_keeps_access(ns, elsewhere, enter):
    """A state belongs to one group: another's descriptor is unchanged, and its namespace works."""
    lba, data = elsewhere.fill(1)
    before = group_of(elsewhere)

    enter(ns, INACCESSIBLE)

    assert group_of(elsewhere) == before
    assert elsewhere.read(lba, 1) == data


@spec("Base 2.2", "8.1.1.2")
def test_whole_group_loses_access(controller, ns, create, enter):
    """Every namespace of a group has the group's state."""
    sibling = BlockNamespace(controller, create(ana_group=ns.id.anagrpid))
    controller.run(management.attach(sibling.nsid, [controller.id.cntlid]))

    enter(ns, INACCESSIBLE)

    expect(sibling.submit(sibling.flush_command()), Status.ANA_INACCESSIBLE)


@spec("NVM 1.2", "5.1")
@states(INACCESSIBLE, PERSISTENT_LOSS)
def test_capacity_is_not_reported(controller, ns, enter, state):
    """Without access a namespace stays active and keeps its size, but NUSE and NVMCAP are zero."""
    ns.fill(1)

    enter(ns, state)

    found = ns.identify()
    assert (found.nuse, found.nvmcap) == (0, 0)
    assert (found.nsze, found.anagrpid) == (ns.id.nsze, ns.id.anagrpid)
    assert ns.nsid in controller.active_nsids()


@spec("Base 2.2", "8.1.1.6")
@needs(FORMAT)
def test_format_is_refused(controller, ns, enter):
    """Format NVM fails for an inaccessible namespace, and erases nothing."""
    lba, data = ns.fill(1)
    command = management.format_nvm(ns.nsid, setting_of(controller, ns.nsid))
    enter(ns, INACCESSIBLE)

    expect(submit_destructive(controller, command), Status.ANA_INACCESSIBLE)

    enter(ns, OPTIMIZED)
    assert ns.read(lba, 1) == data


@spec("Base 2.2", "8.1.1.6")
@needs(RESERVATIONS)
def test_reservation_commands_are_refused(ns, enter):
    """A reservation command fails for an inaccessible namespace, as other I/O commands do."""
    enter(ns, INACCESSIBLE)

    expect(ns.submit(reservations.report(ns.nsid)), Status.ANA_INACCESSIBLE)


@spec("Base 2.2", "8.1.1.10")
@spec("NVM 1.2", "5.1")
@states(*REFUSALS)
@pytest.mark.parametrize(
    "fid",
    [
        pytest.param(Fid.ERROR_RECOVERY, id="error recovery"),
        pytest.param(Fid.RESERVATION_MASK, id="mask", marks=needs(RESERVATIONS)),
        pytest.param(Fid.RESERVATION_PERSISTENCE, id="persistence", marks=needs(RESERVATIONS)),
    ],
)
def test_unavailable_feature(controller, ns, enter, state, fid):
    """Without access, a feature of the namespace can be neither read nor set."""
    value = controller.feature(fid, nsid=ns.nsid)

    enter(ns, state)

    expect(controller.submit(admin.get_features(fid, nsid=ns.nsid)), REFUSALS[state])
    expect(controller.submit(admin.set_features(fid, value, nsid=ns.nsid)), REFUSALS[state])


@spec("Base 2.2", "8.1.1.10")
@states(*REFUSALS)
def test_feature_of_all_namespaces(controller, ns, enter, state):
    """Set Features with the broadcast NSID fails if any namespace is without access."""
    value = controller.feature(Fid.ERROR_RECOVERY, nsid=ns.nsid)
    enter(ns, state)

    answer = controller.submit(admin.set_features(Fid.ERROR_RECOVERY, value, nsid=ALL_NAMESPACES))

    expect(answer, REFUSALS[state])


@spec("Base 2.2", "8.1.1.10")
@needs(WRITE_CACHE)
def test_controller_still_answers(controller, ns, enter):
    """An inaccessible namespace affects neither the controller's features nor its queues."""
    cache = controller.feature(Fid.VOLATILE_WRITE_CACHE)

    enter(ns, INACCESSIBLE)

    assert controller.feature(Fid.VOLATILE_WRITE_CACHE) == cache
    controller.path.driver.create_pair()


@spec("Base 2.2", "5.1.2.1", "8.1.1.9")
@states(OPTIMIZED, NON_OPTIMIZED, INACCESSIBLE, PERSISTENT_LOSS)
def test_notice(controller, ns, enter, state):
    """Entering a lasting state is announced as a change of access, not of the namespace."""
    enter(ns, CHANGE)
    ana_log(controller)
    driver = listen(controller, Notice.ANA_CHANGE | Notice.ATTACHED_NAMESPACE)
    if controller.id.aerl:
        driver.request_event()

    enter(ns, state)

    assert next_event(driver) == ANA_CHANGED
    assert driver.events_so_far() == []


@spec("Base 2.2", "5.1.25.1.5")
def test_no_notice_unless_enabled(controller, ns, enter):
    """A change is not announced while its notice is disabled."""
    driver = listen(controller, 0)

    enter(ns, INACCESSIBLE)

    assert driver.events_so_far() == []


@spec("Base 2.2", "8.1.1.9")
def test_notice_comes_from_the_controller_that_changed(ns, far, enter):
    """Only the controller whose state has changed announces it."""
    ours, theirs = (listen(each.controller, Notice.ANA_CHANGE) for each in (ns, far))

    enter(far, NON_OPTIMIZED)

    assert next_event(theirs) == ANA_CHANGED
    assert ours.events_so_far() == []


@spec("Base 2.2", "5.1.2", "5.1.2.1")
def test_reading_the_log_clears_the_notice(controller, ns, enter):
    """A notice masks the next until the log is read without Retain Asynchronous Event."""
    driver = listen(controller, Notice.ANA_CHANGE)
    enter(ns, NON_OPTIMIZED)
    assert next_event(driver) == ANA_CHANGED
    driver.request_event()

    ana_log(controller, retain_event=True)
    enter(ns, INACCESSIBLE)
    assert driver.events_so_far() == []

    ana_log(controller)
    enter(ns, OPTIMIZED)
    assert next_event(driver) == ANA_CHANGED
