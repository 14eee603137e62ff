"""The Flexible Data Placement feature, and what is refused while it is disabled."""

import pytest

from nvmelab.device.expect import expect, expect_refusal, expect_success
from nvmelab.device.settling import Gauge, remeasured, settled
from nvmelab.needs import PASSTHROUGH, SELECT, foundation, needs, spec
from nvmelab.wire import Status, admin, directives, fdp
from nvmelab.wire.admin import AdminOpcode
from nvmelab.wire.directives import Directive
from nvmelab.wire.fdp import MOST_PLACEMENT_HANDLES, EventType, Mode
from nvmelab.wire.features import FeatureCapabilities, Fid, Select
from nvmelab.wire.logs import Lid

pytestmark = needs(PASSTHROUGH)

DISABLED = Mode.of(enabled=0)


@spec("Base 2.2", "5.1.25.1.20")
def test_enabled_configuration_is_valid(ns, group):
    """While FDP is enabled, the feature names a valid configuration and has no other bit set."""
    mode = group.mode()

    assert mode.index in group.configurations()
    assert mode.reserved == 0


@spec("Base 2.2", "5.1.25.1.20")
@needs(SELECT)
@foundation((AdminOpcode.SET_FEATURES, Fid.FDP))
def test_fdp_is_saveable(group):
    """The feature is saveable."""
    assert FeatureCapabilities(group.mode(Select.CAPABILITIES)).saveable


@spec("Base 2.2", "5.1.25.1.20")
@needs(SELECT)
def test_fdp_is_disabled_by_default(group):
    """The feature's default value is 0, whatever its current one."""
    assert group.mode(Select.DEFAULT) == 0


@spec("Base 2.2", "3.2.3", "5.1.25.1.20")
def test_feature_of_endurance_group_zero(controller, group):
    """The feature of endurance group 0 can be neither read nor set."""
    expect(controller.submit(admin.get_features(Fid.FDP, 0)), Status.INVALID_FIELD)
    expect(controller.submit(fdp.set_mode(0, group.mode())), Status.INVALID_FIELD)


@spec("Base 2.2", "8.1.10")
def test_switch_with_namespaces(controller, group):
    """Enabling or disabling FDP while a namespace exists is a Command Sequence Error."""
    before = group.mode()
    other = DISABLED if before.enabled else Mode.of(enabled=1, index=min(group.configurations()))

    expect(controller.submit(fdp.set_mode(group.identifier, other)), Status.COMMAND_SEQUENCE_ERROR)

    assert group.mode() == before


@spec("Base 2.2", "8.1.10")
def test_another_configuration_with_namespaces(controller, ns, group):
    """Changing the configuration while a namespace exists is a Command Sequence Error."""
    if not (others := group.configurations().keys() - {group.mode().index}):
        pytest.skip("the endurance group has only one FDP configuration")
    command = fdp.set_mode(group.identifier, Mode.of(enabled=1, index=min(others)))

    expect(controller.submit(command), Status.COMMAND_SEQUENCE_ERROR)


@spec("Base 2.2", "8.1.10")
def test_unattached_namespace_prevents_a_change(controller, group, vacancy):
    """A namespace that is attached to no controller prevents a change too."""
    vacancy.configure()
    expect_success(vacancy.submit([0]))

    answer = controller.submit(fdp.set_mode(group.identifier, DISABLED))

    expect(answer, Status.COMMAND_SEQUENCE_ERROR)


@spec("Base 2.2", "5.1.12.1.30", "8.1.10")
@remeasured
def test_same_value_changes_nothing(ns, group):
    """Setting the value in force is allowed with namespaces, and clears no statistics."""
    ns.put(ns.pids[0])
    assert settled(group.statistics, lambda log: log.host).host > 0
    host = Gauge(group.statistics, "host")

    group.set_mode(group.mode())

    host.expect_change(0)


@spec("Base 2.2", "5.1.25.1.20")
@needs(SELECT)
def test_change_must_be_saved(controller, group, vacancy):
    """A change without the Save bit fails with Invalid Field in Command."""
    vacancy.configure()

    answer = controller.submit(fdp.set_mode(group.identifier, DISABLED, save=False))

    expect(answer, Status.INVALID_FIELD)
    assert group.mode().enabled


@spec("Base 2.2", "5.1.25.1.20")
def test_configuration_that_is_not_listed(controller, group, vacancy):
    """FDP cannot be enabled with an index past the list of configurations."""
    before, index = group.mode(), group.configuration_log().last + 1

    answer = controller.submit(fdp.set_mode(group.identifier, Mode.of(enabled=1, index=index)))

    assert group.mode() == before
    expect_refusal(answer, Status.INVALID_FIELD)


@spec("Base 2.2", "5.1.25.1.20", "8.1.10")
def test_each_configuration_can_be_enabled(group, vacancy):
    """Each valid configuration can be enabled, and gives the handles and groups that it lists."""
    for index, configuration in group.configurations().items():
        mode = Mode.of(enabled=1, index=index)
        group.set_mode(mode)
        handles = range(min(configuration.handles, MOST_PLACEMENT_HANDLES))
        ns = vacancy.create(handles)

        assert group.mode() == mode
        assert len(group.usage()) == configuration.handles
        assert len(ns.pids) == len(handles) * configuration.groups
        vacancy.delete(ns)


@spec("Base 2.2", "4.4", "5.1.25.1.20")
@needs(SELECT)
def test_mode_survives_a_reset(driver, group, vacancy):
    """A new value is the saved one too, and is in force after a reset."""
    enabled = Mode.of(enabled=1, index=max(group.configurations()))
    for mode in (DISABLED, enabled):
        group.set_mode(mode)

        driver.reset()

        assert group.mode() == group.mode(Select.SAVED) == mode


@spec("Base 2.2", "5.1.12.1.30", "8.1.10")
def test_change_clears_the_statistics(group, vacancy):
    """Disabling and enabling FDP clears its statistics."""
    vacancy.configure()
    ns = vacancy.create([0])
    ns.fill(ns.page)
    vacancy.delete(ns)
    assert settled(group.statistics, lambda log: log.host).host > 0

    group.set_mode(DISABLED)
    vacancy.configure()

    assert not any(settled(group.statistics, lambda log: not any(log.raw)).raw)


@spec("Base 2.2", "5.1.12.1.31", "8.1.10")
def test_change_clears_the_events(group, vacancy):
    """Disabling and enabling FDP empties its event log."""
    vacancy.configure()
    ns = vacancy.placing([0])
    with ns.reporting(EventType.INVALID_IDENTIFIER):
        ns.put(ns.invalid_pid)
    vacancy.delete(ns)
    assert group.event_log(host=True).count > 0

    group.set_mode(DISABLED)
    vacancy.configure()

    assert group.event_log(host=True).count == group.event_log(host=False).count == 0


@spec("Base 2.2", "5.1.12.1.28", "8.1.10")
def test_configurations_are_listed_while_disabled(group, unplaced):
    """The configurations can be read while FDP is disabled, so that a host can choose one."""
    assert group.configurations()


@spec("Base 2.2", "5.1.12.1.29", "5.1.12.1.30", "5.1.12.1.31")
def test_logs_while_disabled(controller, group, unplaced):
    """The usage, statistics and event logs fail with FDP Disabled."""
    for lid in (Lid.HANDLE_USAGE, Lid.FDP_STATISTICS, Lid.FDP_EVENTS):
        expect(controller.submit(group.log_command(lid, 16)), Status.FDP_DISABLED)


@spec("Base 2.2", "5.1.25.1.21")
def test_event_feature_while_disabled(controller, unplaced):
    """Get and Set Features for FDP Events fail with FDP Disabled."""
    enable = fdp.set_event_types(unplaced.nsid, 0, [EventType.UNIT_NOT_FULL], True)

    expect(controller.submit(fdp.get_event_types(unplaced.nsid, 0)), Status.FDP_DISABLED)
    expect(controller.submit(enable), Status.FDP_DISABLED)


@spec("Base 2.2", "7.3", "7.4")
def test_io_management_while_disabled(unplaced):
    """Reclaim Unit Handle Status and Update fail with FDP Disabled."""
    expect(unplaced.submit(fdp.receive(unplaced.nsid, 64)), Status.FDP_DISABLED)
    expect(unplaced.submit(fdp.send(unplaced.nsid, [0])), Status.FDP_DISABLED)


@spec("Base 2.2", "8.1.8.4")
def test_directive_while_disabled(controller, unplaced):
    """Enabling the Data Placement directive fails with FDP Disabled."""
    answer = controller.submit(directives.enable(unplaced.nsid, Directive.PLACEMENT))

    expect(answer, Status.FDP_DISABLED)
    assert Directive.PLACEMENT not in unplaced.directives().enabled
