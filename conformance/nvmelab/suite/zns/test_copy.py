"""The data that Copy moves into and out of zones. Its refusals are with the other writes'."""

import pytest

from nvmelab.device import BlockNamespace
from nvmelab.device.expect import expect
from nvmelab.device.nvm import copy_limits
from nvmelab.needs import COPY, PASSTHROUGH, TRANSPORT, needs, spec
from nvmelab.suite.nvm.support import copying_across
from nvmelab.suite.zns.support import WRITTEN, zns
from nvmelab.wire import Status
from nvmelab.wire.zns import State

pytestmark = [zns("3.3.2"), needs(PASSTHROUGH, COPY)]
ACROSS = spec("NVM 1.2", "3.3.2")


@pytest.fixture
def plain(controller, ns, seed, stack):
    """An NVM namespace in the layout of `ns`, with Copy between namespaces enabled."""
    stack.enter_context(copying_across(controller))
    for candidate in BlockNamespace.each_usable(controller, seed):
        if candidate.layout == ns.layout:
            return candidate
    pytest.skip("no NVM namespace has the format of the zoned one")


def test_copy_gathers_from_several_zones(ns, zone, put):
    """Ranges of two zones land at the write pointer, in the order given."""
    copy_limits(ns, ranges=2, longest=2, total=3)
    low, high = ns.empty_zones(2)
    first, second = put(high, State.FULL), put(low, State.FULL)
    head = zone.write(0, 1)

    ns.run(ns.copy_command(zone.start + 1, [ns.source(high.start, 2), ns.source(low.start, 1)]))

    assert zone.read(0, 4) == head + first + second[: ns.block_size]
    assert zone.standing() == (State.IMPLICITLY_OPENED, 4)


def test_copy_within_a_zone(ns, zone):
    """A zone's own blocks can be copied to its write pointer."""
    data = zone.write(0, 1)

    ns.run(ns.copy_command(zone.start + 1, [ns.source(zone.start, 1)]))

    assert zone.read(0, 2) == 2 * data


def test_ranges_together_pass_the_capacity(ns, zone, put):
    """Ranges that each fit the rest of a zone, but not together, are a Zone Boundary Error."""
    copy_limits(ns, ranges=2, longest=2, total=4)
    source = ns.empty_zone()
    put(source, State.FULL)
    offset = zone.leave_room(3)

    answer = ns.submit(ns.copy_command(zone.start + offset, [ns.source(source.start, 2)] * 2))

    expect(answer, Status.ZONE_BOUNDARY_ERROR)


@ACROSS
@needs(TRANSPORT)
def test_copy_from_another_command_set(ns, zone, plain):
    """Blocks of an NVM namespace can be copied into a zone, and move its write pointer."""
    lba, data = plain.fill(1)

    ns.run(ns.copy_command(zone.start, [plain.source(lba, 1, across=True)]))

    assert zone.read(0, 1) == data
    assert zone.standing() == (State.IMPLICITLY_OPENED, 1)


@ACROSS
@needs(TRANSPORT)
def test_copy_to_another_command_set(ns, zone, put, plain):
    """Blocks of a zone can be copied into an NVM namespace."""
    data, lba = put(zone, State.FULL), plain.place(WRITTEN)

    plain.run(plain.copy_command(lba, [ns.source(zone.start, WRITTEN, across=True)]))

    assert plain.read(lba, WRITTEN) == data


@ACROSS
@needs(TRANSPORT)
def test_offline_source_in_another_namespace(ns, zone, put, plain):
    """An offline zone cannot be read by way of a Copy to an NVM namespace."""
    put(zone, State.OFFLINE)

    answer = plain.submit(plain.copy_command(0, [ns.source(zone.start, 1, across=True)]))

    expect(answer, Status.ZONE_IS_OFFLINE)
