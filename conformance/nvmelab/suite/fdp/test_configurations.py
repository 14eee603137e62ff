"""What a controller with FDP advertises, and its list of configurations."""

import pytest

from nvmelab.device.expect import expect
from nvmelab.device.placement import EnduranceGroup
from nvmelab.needs import (
    EFFECTS_LOG,
    FDP,
    LOG_OFFSETS,
    PASSTHROUGH,
    needs,
    spec,
    version,
    without,
)
from nvmelab.wire import Status, admin
from nvmelab.wire.directives import Directive
from nvmelab.wire.fdp import Configuration, ConfigurationLog, FdpOpcode, Isolation
from nvmelab.wire.features import Fid
from nvmelab.wire.identify import Oacs
from nvmelab.wire.logs import Lid

pytestmark = needs(PASSTHROUGH)

LOGS = [Lid.FDP_CONFIGURATIONS, Lid.HANDLE_USAGE, Lid.FDP_STATISTICS, Lid.FDP_EVENTS]
VENDOR_TYPES = range(0xC0, 0x100)


@spec("Base 2.2", "8.1.8", "8.1.10")
def test_fdp_comes_with_its_directive(controller, first):
    """A controller with FDP supports directives, and Data Placement among them."""
    assert controller.id.oacs & Oacs.DIRECTIVES
    assert Directive.PLACEMENT in first.directives().supported


@spec("Base 2.2", "3.2.3", "8.1.10")
def test_fdp_comes_with_endurance_groups(controller, first):
    """FDP is a capability of an endurance group, so the namespace is in one."""
    assert controller.id.endurance_groups
    assert 1 <= first.id.endgid <= controller.id.endgidmax


@spec("Base 2.2", "5.1.12.1.18", "8.1.10")
@needs(FDP)
def test_fdp_features_are_listed(controller):
    """Feature Identifiers Supported and Effects exists, and lists both FDP features."""
    entries = controller.feature_effects()

    assert entries[Fid.FDP].supported
    assert entries[Fid.FDP_EVENTS].supported


@spec("Base 2.2", "5.1.12.1.1", "8.1.10")
@needs(FDP, version(2, 0))
def test_fdp_logs_are_listed(controller):
    """Supported Log Pages lists the four FDP logs."""
    pages = controller.supported_pages()

    assert [lid.name for lid in LOGS if not pages[lid].supported] == []


@spec("Base 2.2", "5.1.12.1.6", "8.1.10")
@needs(FDP, EFFECTS_LOG)
def test_io_management_is_listed(controller):
    """The effects log lists I/O Management Send and Receive."""
    entries = controller.effects().io

    assert [opcode.name for opcode in FdpOpcode if not entries[opcode].supported] == []


@spec("Base 2.2", "5.1.11", "5.1.13.2.1")
@needs(without(FDP), version(2, 1))
def test_unadvertised_fdp(controller):
    """The FDP feature fails with Invalid Field in Command unless FDP is advertised."""
    expect(controller.submit(admin.get_features(Fid.FDP, 1)), Status.INVALID_FIELD)


@spec("Base 2.2", "5.1.12.1.28")
def test_configuration_header(group):
    """The log is of version 0, and its size is that of the header and the descriptors."""
    log = group.configuration_log()

    assert log.version == 0
    assert log.size == ConfigurationLog.HEAD + sum(each.size for each in log.configurations)


@spec("Base 2.2", "5.1.12.1.28")
def test_descriptors_are_padded(group):
    """Each descriptor holds its handles and vendor bytes, then zeros to a multiple of 8 bytes."""
    for each in group.configuration_log().configurations:
        unpadded = Configuration.HEAD + 4 * each.handles + each.vendor_size

        assert each.size == unpadded + -unpadded % 8
        assert not any(each.padding + each.reserved)


@spec("Base 2.2", "5.1.12.1.28")
def test_configurations_are_not_empty(group):
    """A configuration has reclaim groups, handles, and reclaim units of some size."""
    for each in group.configurations().values():
        assert each.groups > 0
        assert each.handles > 0
        assert each.unit_size > 0


@spec("Base 2.2", "5.1.12.1.28")
def test_identifiers_have_room_for_the_groups(group):
    """The Reclaim Group Identifier Format has enough bits to name every reclaim group."""
    for each in group.configurations().values():
        assert each.groups <= 1 << each.rgif


@spec("Base 2.2", "5.1.12.1.28")
def test_most_identifiers_in_an_update(group):
    """Max Placement Identifiers, 0's based, is less than the groups times the handles."""
    for each in group.configurations().values():
        assert each.maxpids < each.groups * each.handles


@spec("Base 2.2", "5.1.12.1.28")
def test_most_namespaces(controller, group):
    """A configuration allows no more namespaces than the controller does."""
    for each in group.configurations().values():
        assert each.namespaces <= (controller.id.mnan or controller.id.nn)


@spec("Base 2.2", "5.1.12.1.28")
def test_handle_types(group):
    """Every handle is initially isolated, persistently isolated or of a vendor's type."""
    for each in group.configurations().values():
        assert len(each.isolation) == each.handles
        assert set(each.isolation) <= {*Isolation, *VENDOR_TYPES}


@spec("Base 2.2", "5.1.12.1.28")
def test_cache_of_a_configuration_is_advertised(controller, group):
    """If a configuration has a volatile write cache, Identify Controller reports one."""
    if not any(each.write_cache for each in group.configurations().values()):
        pytest.skip("no FDP configuration has a volatile write cache")

    assert controller.id.write_cache


@spec("Base 2.2", "5.1.12", "5.1.12.1.28")
@needs(LOG_OFFSETS)
def test_descriptor_read_by_offset(group):
    """The last descriptor can be read alone, by its offset."""
    log = group.configuration_log()
    last = log.configurations[-1]

    assert group.log(Lid.FDP_CONFIGURATIONS, last.size, offset=log.size - last.size) == last.raw


@spec("Base 2.2", "3.2.3")
@pytest.mark.parametrize("lid", LOGS, ids=lambda lid: lid.name.lower())
def test_log_of_endurance_group_zero(controller, ns, lid):
    """An FDP log for endurance group 0 fails with Invalid Field in Command."""
    command = EnduranceGroup(controller, 0).log_command(lid, 16)

    expect(controller.submit(command), Status.INVALID_FIELD)
