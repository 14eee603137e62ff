"""Creating, formatting, sanitizing and protecting key-value namespaces."""

import pytest

from nvmelab.device.expect import expect, expect_success
from nvmelab.device.kv import KeyValueNamespace
from nvmelab.device.maintenance import quick_sanitize, sanitizing
from nvmelab.device.management import (
    detached,
    preserving_namespaces,
    run_destructive,
    scratch_from,
    submit_destructive,
)
from nvmelab.device.nvm import write_protected
from nvmelab.device.placement import EnduranceGroup
from nvmelab.device.settling import Gauge
from nvmelab.needs import (
    FDP,
    FORMAT,
    NAMESPACE_MANAGEMENT,
    PASSTHROUGH,
    SANITIZE,
    TRANSPORT,
    WRITE_PROTECTION,
    Capability,
    command_set,
    needs,
    on_drive,
    provisional,
    spec,
    without,
)
from nvmelab.suite.admin.helpers import identify_again
from nvmelab.suite.kv.support import FORMAT_INDEX, SMALL, contents, some_pairs
from nvmelab.wire import Status, kv
from nvmelab.wire.identify import Cns, Csi, identifier_list, namespace_list
from nvmelab.wire.management import FormatSetting, SecureErase, format_nvm

KV = Csi.KEY_VALUE
pytestmark = needs(PASSTHROUGH, command_set(KV))

CREATE = spec("KV 1.0", "4.1.6")
REFORMAT = spec("KV 1.0", "4.1.2")
PROTECTION = spec("Base 2.2", "8.1.16.2")


def places_data(controller):
    """An endurance group with Flexible Data Placement holds only NVM namespaces (8.1.10)."""
    if not FDP.present(controller):
        return False
    groups = identifier_list(controller.identify(Cns.ENDURANCE_GROUPS))
    return any(EnduranceGroup(controller, group).mode().enabled for group in groups)


CAN_CREATE = needs(
    NAMESPACE_MANAGEMENT, without(Capability("have Flexible Data Placement enabled", places_data))
)


def format_command(ns, index=None, erase=SecureErase.NONE):
    return format_nvm(ns.nsid, FormatSetting(ns.id.format_index if index is None else index), erase)


def undeclared_index(ns):
    if len(ns.id.formats) == 16:
        pytest.skip("the namespace declares every format index")
    return len(ns.id.formats)


def available_indexes(ns):
    return [index for index, each in enumerate(ns.id.formats) if each.available]


def try_to_create(controller, size, format_index=0):
    with preserving_namespaces(controller):
        return submit_destructive(controller, kv.create_namespace(size, format_index))


@CREATE
@CAN_CREATE
@on_drive("kv")
def test_created_namespace_holds_pairs(controller, seed):
    """A namespace created for the command set has the bytes asked for, is empty, and works."""
    with KeyValueNamespace.created(controller, SMALL, seed=seed) as ns:
        assert (ns.csi, ns.id.nsze, ns.id.nuse) == (KV, SMALL, 0)

        key, value = ns.fill()

        assert ns.retrieve(key) == value


@CREATE
@spec("Base 2.2", "5.1.13.2.17", "5.1.13.2.18")
@CAN_CREATE
@on_drive("kv")
def test_unattached_namespace_is_described(controller):
    """Before it is attached, a namespace is in the set's allocated list, with its structure."""
    with scratch_from(controller, kv.create_namespace(SMALL), attached=False) as nsid:
        listed = namespace_list(controller.identify(Cns.SET_ALLOCATED_NAMESPACES, csi=KV))
        described = kv.KvNamespace(controller.identify(Cns.SET_ALLOCATED_NAMESPACE, nsid, csi=KV))

    assert nsid in listed
    assert described.nsze == SMALL


@CREATE
@spec("Base 2.2", "3.8", "8.1.15")
@CAN_CREATE
@on_drive("kv")
def test_capacity_is_taken_and_returned(controller):
    """A namespace takes at least its size from the unallocated capacity, until it is deleted."""
    free = Gauge(lambda: identify_again(controller), "unvmcap")

    with scratch_from(controller, kv.create_namespace(SMALL), attached=False):
        free.expect_change(-free.before, -SMALL)

    free.expect_change(0)


@spec("Base 2.2", "5.1.21")
@CAN_CREATE
@on_drive("kv")
def test_create_more_than_there_is(controller):
    """A namespace larger than the device fails with Namespace Insufficient Capacity."""
    answer = try_to_create(controller, 2 * controller.id.tnvmcap or 1 << 62)

    expect(answer, Status.NAMESPACE_INSUFFICIENT_CAPACITY)


@CREATE
@FORMAT_INDEX
@needs(NAMESPACE_MANAGEMENT, TRANSPORT)
def test_create_in_each_format(controller, ns):
    """A new namespace has the format that was asked for."""
    for index in available_indexes(ns):
        with KeyValueNamespace.created(controller, SMALL, index) as created:
            assert (created.id.format_index, created.format) == (index, ns.id.formats[index])


@spec("Base 2.2", "5.1.21")
@FORMAT_INDEX
@CAN_CREATE
@on_drive("kv")
def test_create_in_an_undeclared_format(controller, ns):
    """A namespace cannot be created in a format that is not declared."""
    expect(try_to_create(controller, SMALL, undeclared_index(ns)), Status.INVALID_FORMAT)


@spec("Base 2.2", "8.1.15")
@needs(NAMESPACE_MANAGEMENT, TRANSPORT)
def test_pairs_outlast_detachment(controller, ns):
    """A namespace that is detached and attached again has its pairs."""
    pairs = some_pairs(ns, 8)

    with detached(controller, ns.nsid):
        assert ns.nsid not in controller.active_nsids()

    assert contents(ns, pairs) == pairs


@REFORMAT
@spec("Base 2.2", "5.1.10")
@needs(FORMAT)
@pytest.mark.parametrize("erase", [SecureErase.NONE, SecureErase.USER_DATA], ids=["plain", "erase"])
def test_format_removes_every_pair(controller, ns, erase):
    """After Format NVM no earlier value can be retrieved, and new pairs can be stored."""
    pairs = some_pairs(ns, 4)

    run_destructive(controller, format_command(ns, erase=erase))

    assert not contents(ns, pairs).items() & pairs.items()
    key, value = ns.fill()
    assert ns.retrieve(key) == value


@REFORMAT
@FORMAT_INDEX
@needs(FORMAT, TRANSPORT)
def test_format_selects_a_kv_format(controller, small, seed):
    """The format index selects a KV format, whose longest key and value can then be stored."""
    for index in reversed(available_indexes(small)):
        run_destructive(controller, format_command(small, index))

        after = KeyValueNamespace(controller, small.nsid, seed)
        assert (after.csi, after.id.format_index) == (KV, index)
        key, value = after.fill(min(after.max_value, SMALL // 2))
        assert after.retrieve(key) == value


@REFORMAT
@spec("Base 2.2", "5.1.10")
@needs(FORMAT)
def test_format_to_an_undeclared_format(controller, ns):
    """A format index that is not declared fails with Invalid Format, and the pairs stay."""
    key, value = ns.fill()

    answer = submit_destructive(controller, format_command(ns, undeclared_index(ns)))

    expect(answer, Status.INVALID_FORMAT)
    assert ns.retrieve(key) == value


@spec("KV 1.0", "4.1.7", "5.3")
@spec("Base 2.2", "8.1.24")
@needs(SANITIZE)
def test_sanitize_removes_every_pair(controller, ns):
    """After a sanitize operation neither keys nor values are left, since both are user data."""
    pairs = some_pairs(ns, 4)

    with sanitizing(controller, quick_sanitize(controller)) as answer:
        expect_success(answer)

    assert contents(ns, pairs) == {}


@PROTECTION
@needs(WRITE_PROTECTION)
def test_protected_pairs_cannot_change(controller, ns):
    """Store, Delete and Format NVM fail with Namespace is Write Protected, and change nothing."""
    (key, value), new = ns.fill(), ns.key()
    changes = [ns.store_command(key, b"x"), ns.store_command(new, b"x"), ns.delete_command(key)]

    with write_protected(ns):
        answers = ns.submit_all(changes)
        if FORMAT.present(controller):
            answers.append(submit_destructive(controller, format_command(ns)))

    for answer in answers:
        expect(answer, Status.NAMESPACE_IS_WRITE_PROTECTED)
    assert contents(ns, [key, new]) == {key: value}


@PROTECTION
@provisional("the list of allowed commands covers only the NVM Command Set, whose reads it allows")
@needs(WRITE_PROTECTION, TRANSPORT)
def test_protected_pairs_can_be_read(ns):
    """Retrieve, Exist and List work on a write protected namespace."""
    key, value = ns.fill()

    with write_protected(ns):
        assert contents(ns, [key]) == {key: value}
        assert ns.page(key)[:1] == [key]


@spec("KV 1.0", "4.1.5.1")
@needs(WRITE_PROTECTION, TRANSPORT)
def test_protection_is_reported(ns):
    """The namespace's attributes say when it is write protected."""
    with write_protected(ns):
        assert ns.identify().write_protected

    assert not ns.identify().write_protected
