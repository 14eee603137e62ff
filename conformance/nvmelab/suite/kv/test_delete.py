"""Delete, and the Key Value Configuration feature that governs it."""

import pytest

from nvmelab.device.expect import expect, expect_success
from nvmelab.device.kv import value_of
from nvmelab.needs import CONCURRENCY, PASSTHROUGH, SELECT, TRANSPORT, foundation, needs, spec
from nvmelab.suite.admin.helpers import capabilities
from nvmelab.suite.kv.support import configured
from nvmelab.wire import Status, admin
from nvmelab.wire.features import Fid, Select
from nvmelab.wire.identify import Csi
from nvmelab.wire.kv import EDNEK, KvOpcode, StoreOption
from nvmelab.wire.logs import FeatureEffects

pytestmark = needs(PASSTHROUGH)

DELETE = spec("KV 1.0", "3.2.1")
FEATURE = spec("KV 1.0", "4.1.3.1")
CONFIG = Fid.KEY_VALUE_CONFIG


def configuration(ns, select=Select.CURRENT):
    """The Key Value Configuration feature."""
    return ns.controller.feature(CONFIG, nsid=ns.nsid, select=select)


@DELETE
@pytest.mark.parametrize("size", [0, 9000], ids=["empty", "with-data"])
@foundation(KvOpcode.DELETE)
def test_deleted_pair_is_gone(ns, size):
    """After Delete, neither Exist nor Retrieve finds the key."""
    key, _ = ns.fill(size)

    ns.delete(key)

    assert not ns.exists(key)
    expect(ns.submit(ns.retrieve_command(key, 64)), Status.KEY_DOES_NOT_EXIST)


@DELETE
@spec("KV 1.0", "3.2.5")
def test_deleted_key_can_be_created_again(ns):
    """A deleted key counts as new, and keeps nothing of its old value."""
    (key, _), value = ns.fill(9000), ns.pattern(10)
    ns.delete(key)

    ns.store(key, value, StoreOption.ONLY_IF_ABSENT)

    assert ns.retrieve(key) == value


@spec("KV 1.0", "2.1.4")
@needs(CONCURRENCY)
def test_retrieve_never_sees_half_a_delete(ns):
    """A Retrieve beside a Delete finds the whole value or no key."""
    key, value = ns.fill(20_000)
    looks = [ns.retrieve_command(key, len(value))] * 4

    deleted, *answers = ns.submit_all([ns.delete_command(key), *looks])

    expect_success(deleted)
    for answer in answers:
        expect(answer, Status.SUCCESS, Status.KEY_DOES_NOT_EXIST)
        assert answer.status or value_of(answer) == value


@FEATURE
def test_absent_key_is_no_error_without_ednek(ns):
    """With EDNEK clear, deleting a key that does not exist succeeds."""
    key = ns.key()

    with configured(ns, 0):
        expect_success(ns.submit(ns.delete_command(key)))


@FEATURE
def test_absent_key_is_an_error_with_ednek(ns):
    """With EDNEK set, a key is deleted once, and then Delete fails with KV Key Does Not Exist."""
    key, _ = ns.fill()

    with configured(ns, EDNEK):
        expect_success(ns.submit(ns.delete_command(key)))
        expect(ns.submit(ns.delete_command(key)), Status.KEY_DOES_NOT_EXIST)


@FEATURE
def test_configuration_reads_back(ns):
    """Get Features returns the configuration that was set."""
    for value in (EDNEK, 0):
        with configured(ns, value):
            assert configuration(ns) == value


@FEATURE
@needs(TRANSPORT)
def test_each_namespace_has_its_own_configuration(ns, small):
    """One namespace's EDNEK does not govern another's Delete."""
    keys = ns.key(), small.key()

    with configured(small, 0), configured(ns, EDNEK):
        expect(ns.submit(ns.delete_command(keys[0])), Status.KEY_DOES_NOT_EXIST)
        expect_success(small.submit(small.delete_command(keys[1])))


@FEATURE
@spec("Base 2.2", "5.1.11.2")
@needs(SELECT)
def test_configuration_is_namespace_specific(controller, ns):
    """The feature's capabilities say that it is namespace specific."""
    assert capabilities(controller, CONFIG, ns.nsid).namespace_specific


@spec("KV 1.0", "2.2.3", "4.1.3.1")
@spec("Base 2.2", "5.1.12.1.18")
@pytest.mark.usefixtures("ns")
def test_configuration_is_in_the_feature_log(controller):
    """The command set's feature effects log lists the feature, with no scope but a namespace."""
    entry = controller.feature_effects(Csi.KEY_VALUE)[CONFIG]

    assert entry.supported
    assert entry.scope in {0, FeatureEffects.NAMESPACE_SCOPE}


@spec("KV 1.0", "4.1.3")
@spec("Base 2.2", "4.4")
def test_configuration_outlasts_a_reset(driver, controller, ns, stack):
    """The configuration persists through a reset: once saved if it is saveable, else always."""
    save = bool(SELECT.present(controller) and capabilities(controller, CONFIG, ns.nsid).saveable)
    before = stack.enter_context(controller.preserving(CONFIG, nsid=ns.nsid))
    if save:
        saved = configuration(ns, Select.SAVED)
        stack.callback(controller.run, admin.set_features(CONFIG, saved, nsid=ns.nsid, save=True))
    answer = controller.submit(admin.set_features(CONFIG, before ^ EDNEK, nsid=ns.nsid, save=save))
    if answer.status == Status.FEATURE_NOT_CHANGEABLE:
        pytest.skip("the Key Value Configuration is not changeable")
    expect_success(answer)

    driver.reset()

    assert configuration(ns) == before ^ EDNEK
