"""Which commands a reservation refuses, and to whom."""

import pytest

from nvmelab.device import BlockNamespace
from nvmelab.device.expect import expect
from nvmelab.device.management import setting_of, submit_destructive
from nvmelab.needs import (
    COMPARE,
    COPY,
    DATASET_MANAGEMENT,
    FORMAT,
    NAMESPACE_MANAGEMENT,
    PASSTHROUGH,
    RESERVATIONS,
    SANITIZE,
    VERIFY,
    WRITE_UNCORRECTABLE,
    WRITE_ZEROES,
    needs,
    spec,
)
from nvmelab.suite.nvm.support import copying_across
from nvmelab.suite.reservations.support import EA, EA_REGISTRANTS, WE, kinds
from nvmelab.wire import Status, management, nvm
from nvmelab.wire.admin import ALL_NAMESPACES
from nvmelab.wire.maintenance import SanitizeCapabilities, SanitizeRequest, sanitize

pytestmark = [needs(PASSTHROUGH, RESERVATIONS), spec("Base 2.2", "8.1.22.1")]

CONFLICT = Status.RESERVATION_CONFLICT


def case(name, command, *capabilities):
    return pytest.param(command, id=name, marks=needs(*capabilities))


READING = [
    case("compare", lambda ns, lba, data: ns.compare_command(lba, data), COMPARE),
    case("verify", lambda ns, lba, data: ns.verify_command(lba, 1), VERIFY),
]
WRITING = [
    case("flush", lambda ns, lba: ns.flush_command()),
    case("write zeroes", lambda ns, lba: ns.zeroes_command(lba, 1), WRITE_ZEROES),
    case("uncorrectable", lambda ns, lba: ns.uncorrectable_command(lba, 1), WRITE_UNCORRECTABLE),
    case("deallocate", lambda ns, lba: ns.deallocate_command((lba, 1)), DATASET_MANAGEMENT),
    case("copy", lambda ns, lba: ns.copy_command(lba, [ns.source(lba ^ 1, 1)]), COPY),
]


def format_of(ns, nsid):
    return management.format_nvm(nsid, setting_of(ns.controller, ns.nsid))


def sanitize_of(ns):
    action = SanitizeCapabilities(ns.controller.id.sanicap).actions[0]
    return sanitize(SanitizeRequest.of(action=action, passes=1))


MANAGING = [
    case("format", lambda ns: format_of(ns, ns.nsid), FORMAT),
    case(
        "detach",
        lambda ns: management.detach(ns.nsid, [ns.controller.id.cntlid]),
        NAMESPACE_MANAGEMENT,
    ),
    case("delete", lambda ns: management.delete_namespace(ns.nsid), NAMESPACE_MANAGEMENT),
    case(
        "delete all", lambda ns: management.delete_namespace(ALL_NAMESPACES), NAMESPACE_MANAGEMENT
    ),
    case("sanitize", sanitize_of, SANITIZE),
]


@pytest.fixture
def other(controller, ns, seed):
    """Another namespace of the first controller, in the same format."""
    for each in BlockNamespace.usable(controller, seed):
        if each.nsid != ns.nsid and each.layout == ns.layout:
            return each
    pytest.skip("the controller has no second namespace in the same format")


@kinds()
def test_holder(ns, kind):
    """The holder of a reservation of any type reads, writes and flushes."""
    ns.reserve(kind)

    lba, data = ns.fill(2)
    ns.flush()

    assert ns.read(lba, 2) == data


@kinds()
@pytest.mark.parametrize("registered", [False, True], ids=["stranger", "registrant"])
def test_other_host(ns, rival, kind, registered):
    """Another host reads and writes as the type allows, and a refused write changes nothing."""
    ns.reserve(kind)
    if registered:
        rival.register()
    lba, old = ns.fill(1)
    new = rival.pattern(1)
    writes = registered and kind.admits_registrants
    reads = writes or not kind.excludes_reads

    read = rival.submit(rival.read_command(lba, 1))
    write = rival.submit(rival.write_command(lba, new))

    expect(read, Status.SUCCESS if reads else CONFLICT)
    expect(write, Status.SUCCESS if writes else CONFLICT)
    assert (old in read.data) == reads
    assert ns.read(lba, 1) == (new if writes else old)


def test_registration_alone_refuses_nothing(ns, rival):
    """While there is no reservation, a stranger reads and writes."""
    ns.reserve(EA)
    ns.run(ns.release_command(EA))

    lba, data = rival.fill(1)

    assert rival.read(lba, 1) == data


@spec("Base 2.2", "8.1.22.4")
def test_access_ends_with_the_registration(ns, rival):
    """Under a reservation for registrants, a host that unregisters is shut out."""
    ns.reserve(EA_REGISTRANTS)
    rival.register()
    lba, _ = rival.fill(1)

    rival.run(rival.unregister_command())

    expect(rival.submit(rival.read_command(lba, 1)), CONFLICT)


@spec("NVM 1.2", "5.9")
@pytest.mark.parametrize("command", READING)
def test_commands_that_read(ns, rival, command):
    """A command of the read group passes Write Exclusive, and conflicts with Exclusive Access."""
    lba, data = ns.fill(1)
    ns.reserve(WE)
    rival.run(command(rival, lba, data))

    ns.run(ns.preempt_command(ns.key, EA))

    expect(rival.submit(command(rival, lba, data)), CONFLICT)


@spec("NVM 1.2", "5.9")
@pytest.mark.parametrize("command", WRITING)
def test_commands_that_write(ns, rival, command):
    """A command of the write group conflicts with Write Exclusive, and changes nothing."""
    lba, data = ns.fill(2, alignment=2)
    ns.reserve(WE)

    expect(rival.submit(command(rival, lba)), CONFLICT)

    assert ns.read(lba, 2) == data


@pytest.mark.parametrize("command", MANAGING)
def test_admin_commands_that_write(ns, rival, command):
    """An admin command of the write group conflicts with Write Exclusive, and changes nothing."""
    lba, data = ns.fill(1)
    ns.reserve(WE)
    before = rival.controller.active_nsids()

    expect(submit_destructive(rival.controller, command(rival)), CONFLICT)

    assert rival.controller.active_nsids() == before
    assert rival.read(lba, 1) == data


@spec("Base 2.2", "8.1.22")
@needs(FORMAT)
def test_format_of_all_namespaces(ns, rival):
    """Formatting every namespace is a conflict if one is reserved."""
    if rival.controller.id.no_format_broadcast:
        pytest.skip("the controller does not format with the broadcast NSID")
    lba, data = ns.fill(1)
    ns.reserve(WE)

    expect(submit_destructive(rival.controller, format_of(rival, ALL_NAMESPACES)), CONFLICT)

    assert ns.read(lba, 1) == data


@spec("Base 2.2", "8.1.22")
def test_flush_of_all_namespaces(ns, rival):
    """Flushing every namespace is a conflict if one is reserved."""
    if rival.controller.id.flush_behavior != 0b11:
        pytest.skip("the controller does not say that it flushes with the broadcast NSID")
    ns.reserve(WE)

    expect(rival.submit(nvm.flush(ALL_NAMESPACES)), CONFLICT)


def test_other_commands(ns, rival):
    """Exclusive Access stops neither Identify, the logs, nor Reservation Report."""
    before = rival.identify().raw
    ns.reserve(EA)

    rival.controller.smart()

    assert rival.identify().raw == before
    assert rival.standing() == ns.standing()


def test_other_namespaces(ns, rival, other):
    """A reservation on one namespace refuses nothing on another."""
    rival.reserve(EA)

    lba, data = other.fill(1)

    assert other.read(lba, 1) == data


@spec("NVM 1.2", "5.9")
@needs(COPY)
def test_source_of_a_copy(controller, ns, rival, other):
    """The source of a Copy between namespaces is checked as a read is."""
    source, data = rival.fill(1)
    lba = other.place(1)
    copy = other.copy_command(lba, [ns.source(source, 1, across=True)])
    with copying_across(controller):
        rival.reserve(WE)
        other.run(copy)
        assert other.read(lba, 1) == data

        rival.run(rival.preempt_command(rival.key, EA))

        expect(other.submit(copy), CONFLICT)
