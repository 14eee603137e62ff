"""A controller with a choice of I/O command sets: which are enabled, and what depends on that."""

import pytest

from nvmelab.device.expect import expect, expect_since_2_2, expect_success
from nvmelab.device.management import (
    allocated_nsids,
    preserving_namespaces,
    submit_destructive,
)
from nvmelab.errors import Inconclusive
from nvmelab.needs import (
    COMMAND_SETS,
    EFFECTS_LOG,
    NAMESPACE_MANAGEMENT,
    PASSTHROUGH,
    TRANSPORT,
    command_set,
    needs,
    on_drive,
    spec,
    version,
)
from nvmelab.wire import Status, admin, kv, management
from nvmelab.wire.features import Fid
from nvmelab.wire.identify import THIS_CONTROLLER, Cns, Csi, namespace_list
from nvmelab.wire.logs import Lid
from nvmelab.wire.registers import Cc

pytestmark = needs(PASSTHROUGH, COMMAND_SETS)

COMBINATIONS = spec("Base 2.2", "5.1.13.2.19")
PROFILE = spec("Base 2.2", "5.1.25.1.17")
CREATE = {
    Csi.KEY_VALUE: kv.create_namespace(1 << 20),
    Csi.ZONED: management.create_namespace(1 << 16, management.FormatSetting(), csi=Csi.ZONED),
}


@pytest.fixture
def combinations(controller):
    """Only a controller with CAP.CSS.IOCSS must list them."""
    return controller.combinations() or pytest.skip("the controller lists no combinations")


@pytest.fixture(params=CREATE, ids=lambda csi: csi.name.lower())
def lacking(request, combinations):
    """A command set that is in no combination."""
    if any(request.param in each for each in combinations):
        pytest.skip(f"the controller supports the {request.param.name} command set")
    return request.param


@pytest.fixture
def nvm_only(driver):
    """Enables the controller again, with CC.CSS selecting the NVM Command Set alone."""
    if not (driver.cap.ncss and driver.cap.iocss):
        pytest.skip("CAP.CSS does not offer both the NVM Command Set and all command sets")

    def restart():
        driver.disable()
        driver.start(css=Cc.NVM_COMMAND_SET)

    return restart


def select(controller, index):
    return controller.submit(admin.set_features(Fid.COMMAND_SET_PROFILE, index))


@COMBINATIONS
@pytest.mark.usefixtures("combinations")
def test_combinations_by_controller_identifier(controller):
    """The combinations are the same for the controller's own identifier as for FFFFh."""
    own = controller.identify(Cns.COMMAND_SETS, cntid=controller.id.cntlid)

    assert any(own)
    assert own == controller.identify(Cns.COMMAND_SETS, cntid=THIS_CONTROLLER)


@spec("Base 2.2", "5.1.13.2.6", "5.1.13.2.19")
def test_every_enabled_set_is_identified(controller):
    """Each enabled command set has a controller structure, whether or not it has a namespace."""
    for csi in controller.command_sets():
        expect_success(controller.submit(admin.identify(Cns.SET_CONTROLLER, csi=csi)))


@spec("Base 2.2", "5.1.13.2.7", "5.1.13.2.17")
@pytest.mark.parametrize(
    ("by_set", "whole"),
    [
        pytest.param(Cns.SET_ACTIVE_NAMESPACES, Cns.ACTIVE_NAMESPACES, id="active"),
        pytest.param(
            Cns.SET_ALLOCATED_NAMESPACES,
            Cns.ALLOCATED_NAMESPACES,
            id="allocated",
            marks=needs(NAMESPACE_MANAGEMENT),
        ),
    ],
)
def test_lists_by_set_share_out_the_namespaces(controller, by_set, whole):
    """Each namespace is in the list of exactly one command set."""
    lists = [controller.identify(by_set, csi=csi) for csi in controller.command_sets()]

    listed = sorted(nsid for raw in lists for nsid in namespace_list(raw))

    assert listed[:1024] == namespace_list(controller.identify(whole))


@spec("Base 2.2", "5.1.13.2.7")
def test_list_of_a_set_starts_after_any_nsid(controller, namespaces):
    """A set's active list starts after the NSID given, even that of another set's namespace."""
    first, *others = namespaces

    for csi in controller.command_sets():
        raw = controller.identify(Cns.SET_ACTIVE_NAMESPACES, first.nsid, csi=csi)

        assert namespace_list(raw) == [ns.nsid for ns in others if ns.csi == csi][:1024]


@spec("Base 2.2", "5.1.13.2.5")
def test_structure_of_each_set_when_inactive(controller):
    """Every command set's namespace structure is zeros for an inactive NSID."""
    nsid = controller.inactive_nsid()

    for csi in controller.command_sets():
        assert not any(controller.identify(Cns.SET_NAMESPACE, nsid, csi=csi))


@spec("Base 2.2", "5.1.13", "5.1.13.2.5")
@needs(command_set(Csi.KEY_VALUE))
def test_blocks_and_pairs_share_no_structure(controller, namespaces):
    """A key-value namespace has no NVM structure, and no other namespace has a key-value one."""
    for ns in namespaces:
        foreign = Csi.NVM if ns.csi == Csi.KEY_VALUE else Csi.KEY_VALUE

        answer = controller.submit(admin.identify(Cns.SET_NAMESPACE, ns.nsid, csi=foreign))

        expect(answer, Status.INVALID_FIELD, Status.INVALID_IO_COMMAND_SET)


@spec("Base 2.2", "5.1.13.2.6", "5.1.13.2.7")
@on_drive("frugal")
def test_lacking_set_is_not_identified(controller, lacking):
    """A defined command set that is in no combination is an invalid field to Identify."""
    for cns in (Cns.SET_CONTROLLER, Cns.SET_ACTIVE_NAMESPACES):
        expect(controller.submit(admin.identify(cns, csi=lacking)), Status.INVALID_FIELD)


@spec("Base 2.2", "5.1.21")
@needs(NAMESPACE_MANAGEMENT)
@on_drive("frugal")
def test_lacking_set_gets_no_namespace(controller, lacking):
    """A namespace of a defined command set that is in no combination cannot be created."""
    before = allocated_nsids(controller)

    with preserving_namespaces(controller):
        answer = submit_destructive(controller, CREATE[lacking])

        if answer.status == Status.INVALID_OPCODE:
            raise Inconclusive("the controller advertises Namespace Management, but lacks it")
        expect(answer, Status.IO_COMMAND_SET_NOT_SUPPORTED)
        assert allocated_nsids(controller) == before


@spec("Base 2.2", "5.1.12")
def test_other_logs_ignore_the_command_set(controller):
    """The CSI field is ignored by a log page that does not use it."""
    command = admin.get_log(Lid.FIRMWARE_SLOT, 512, csi=0xEE)

    assert controller.run(command).data == controller.firmware_slots().raw


@spec("Base 2.2", "3.1.3.5", "5.1.12.1.1")
@needs(version(2, 0))
def test_every_set_has_the_mandatory_logs(controller):
    """Each command set's list of log pages has those that are mandatory for all."""
    mandatory = [Lid.SUPPORTED_PAGES, Lid.ERROR, Lid.SMART, Lid.FIRMWARE_SLOT, Lid.EFFECTS]

    for csi in controller.command_sets():
        pages = controller.supported_pages(csi)

        assert [lid.name for lid in mandatory if not pages[lid].supported] == [], f"CSI {csi}"


@PROFILE
@needs(TRANSPORT)
def test_profile_takes_what_covers_the_namespaces(controller, namespaces):
    """A combination is selected if it has every attached namespace's set, and else rejected."""
    used = {ns.csi for ns in namespaces}

    with controller.preserving(Fid.COMMAND_SET_PROFILE) as selected:
        for index, sets in enumerate(controller.combinations()):
            covers = used <= sets
            answer = select(controller, index)

            expect(answer, Status.SUCCESS if covers else Status.COMMAND_SET_COMBINATION_REJECTED)
            selected = index if covers else selected
            assert controller.feature(Fid.COMMAND_SET_PROFILE) == selected


@PROFILE
def test_profile_has_no_effect_with_nvm_alone(controller, nvm_only):
    """When CC.CSS selects the NVM Command Set, any profile is accepted and none takes effect."""
    nvm_only()
    before = controller.feature(Fid.COMMAND_SET_PROFILE)

    expect_since_2_2(controller, select(controller, 511), Status.SUCCESS)

    assert controller.feature(Fid.COMMAND_SET_PROFILE) == before


@spec("Base 2.2", "5.1.12", "5.1.12.1.6")
@needs(EFFECTS_LOG)
def test_logs_are_nvms_with_nvm_alone(controller, nvm_only):
    """When CC.CSS selects the NVM Command Set, Get Log Page ignores its CSI field."""
    nvm_only()

    for csi in (Csi.KEY_VALUE, Csi.ZONED):
        assert controller.effects(csi).raw == controller.effects().raw


@spec("Base 2.2", "3.1.4.5", "5.1.13.2.7")
def test_other_sets_are_not_listed_with_nvm_alone(controller, nvm_only):
    """When CC.CSS selects the NVM Command Set, no other set has an active list."""
    nvm_only()

    for csi in (Csi.KEY_VALUE, Csi.ZONED):
        answer = controller.submit(admin.identify(Cns.SET_ACTIVE_NAMESPACES, csi=csi))

        expect_since_2_2(controller, answer, Status.INVALID_FIELD)


@spec("Base 2.2", "3.1.4.5")
@on_drive("kv")
def test_other_sets_take_no_io_with_nvm_alone(namespaces, nvm_only):
    """When CC.CSS selects the NVM Command Set, a key-value namespace answers no List."""
    if not (others := [ns for ns in namespaces if ns.csi == Csi.KEY_VALUE]):
        pytest.skip("the controller has no KEY_VALUE namespace")
    command = kv.list_keys(others[0].nsid, b"k", 4096)
    others[0].run(command)

    nvm_only()

    assert others[0].submit(command).status != Status.SUCCESS


@spec("Base 2.2", "3.1.4.5")
def test_blocks_are_there_with_nvm_alone(ns, nvm_only):
    """An NVM namespace has the same data whether CC.CSS selects its set or all of them."""
    lba, data = ns.fill(2)

    nvm_only()

    assert ns.read(lba, 2) == data
