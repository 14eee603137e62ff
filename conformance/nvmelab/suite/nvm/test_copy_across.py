"""Copy in descriptor formats 2 and 3, whose sources name a namespace."""

from dataclasses import replace

import pytest

from nvmelab.device.expect import expect, expect_success
from nvmelab.device.nvm import copy_limits
from nvmelab.needs import COPY, PASSTHROUGH, TRANSPORT, needs, spec
from nvmelab.suite.nvm.support import copying_across, second_namespace
from nvmelab.wire import Status
from nvmelab.wire.admin import ALL_NAMESPACES
from nvmelab.wire.identify import Oncs

pytestmark = needs(PASSTHROUGH, COPY)

COPYING = spec("NVM 1.2", "3.3.2")
ACROSS = spec("NVM 1.2", "3.3.2.4")


@pytest.fixture
def enabled(controller, stack):
    stack.enter_context(copying_across(controller))


@ACROSS
def test_from_another_namespace(enabled, ns, other):
    """Copy takes a range from the namespace that the range names."""
    copy_limits(ns, longest=3, total=3)
    (source, data), lba = other.fill(3), ns.place(3)

    ns.run(ns.copy_command(lba, [other.source(source, 3, across=True)]))

    assert ns.read(lba, 3) == data


@ACROSS
@needs(TRANSPORT)
@pytest.mark.parametrize("descriptor_format", [2, 3])
def test_from_several_namespaces(enabled, controller, ns, other, descriptor_format):
    """Each source range has a namespace of its own, which may be the destination's."""
    unsuited = ns.layout.protection and descriptor_format != ns.copy_format(across=True)
    if unsuited or not controller.id.copy_formats >> descriptor_format & 1:
        pytest.skip("the format is not supported, or does not suit the namespace's PI")
    copy_limits(ns, ranges=3, total=3)
    filled = [(owner, *owner.fill(1)) for owner in (other, ns, other)]
    sources, lba = [owner.source(at, 1, across=True) for owner, at, _ in filled], ns.place(3)

    ns.run(ns.copy_command(lba, sources, descriptor_format=descriptor_format))

    assert ns.read(lba, 3) == b"".join(data for *_, data in filled)


@COPYING
def test_format_that_is_not_enabled(controller, ns):
    """Until the host enables them, formats 2 and 3 fail with Invalid Field in Command."""
    (source, _), (lba, old) = ns.fill(1), ns.fill(1)
    command = ns.copy_command(lba, [ns.source(source, 1, across=True)])
    if controller.host_behavior().cdfe >> ns.copy_format(across=True) & 1:
        pytest.skip("the host has enabled the format")

    expect(ns.submit(command), Status.INVALID_FIELD)

    assert ns.read(lba, 1) == old


@COPYING
@needs(TRANSPORT)
def test_formats_are_enabled_one_by_one(controller, ns):
    """Enabling one of formats 2 and 3 does not enable the other."""
    (source, _), lba = ns.fill(1), ns.place(1)
    command = ns.copy_command(lba, [ns.source(source, 1, across=True)])

    with controller.behaving(cdfe=1 << (ns.copy_format(across=True) ^ 1)):
        expect(ns.submit(command), Status.INVALID_FIELD)


@COPYING
def test_overlap_is_refused(enabled, ns):
    """A source that shares even one block with the destination fails with Overlapping I/O Range."""
    copy_limits(ns, ranges=2, longest=2, total=3)
    lba, _ = ns.fill(12)

    def copy(start):
        sources = [ns.source(lba + 11, 1, across=True), ns.source(lba + start, 2, across=True)]
        return ns.submit(ns.copy_command(lba + 4, sources))

    for start in (3, 4, 6):
        expect(copy(start), Status.OVERLAPPING_IO_RANGE)
    expect_success(copy(2), copy(7))


@COPYING
@needs(TRANSPORT)
def test_same_addresses_in_another_namespace(enabled, ns, other):
    """Ranges with the same addresses in two namespaces do not overlap."""
    data = other.pattern(1)
    other.write(5, data)

    ns.run(ns.copy_command(5, [other.source(5, 1, across=True)]))

    assert ns.read(5, 1) == data


@COPYING
def test_invalid_source_nsid(enabled, controller, ns):
    """A source NSID that is zero, invalid or the broadcast fails with Invalid Namespace."""
    source, descriptor_format = ns.source(8, 1), ns.copy_format(across=True)

    for nsid in (0, controller.invalid_nsid(), ALL_NAMESPACES):
        command = ns.copy_command(0, [replace(source, nsid=nsid)], None, descriptor_format)
        expect(ns.submit(command), Status.INVALID_NAMESPACE_OR_FORMAT)


@COPYING
def test_inactive_source_nsid(enabled, controller, ns):
    """A source NSID that is inactive fails with Invalid Field in Command."""
    source = replace(ns.source(8, 1), nsid=controller.inactive_nsid())

    expect(ns.submit(ns.copy_command(0, [source])), Status.INVALID_FIELD)


@spec("NVM 1.2", "3.1.2", "3.3.2")
@needs(TRANSPORT)
def test_source_is_bounded_by_its_own_namespace(enabled, ns, other):
    """A source range is held to the size of its own namespace, not the destination's."""
    small, large = sorted((ns, other), key=lambda each: each.blocks)
    data = large.pattern(1)
    large.write(large.blocks - 1, data)

    past_the_end = large.copy_command(0, [small.source(small.blocks, 1, across=True)])
    expect(large.submit(past_the_end), Status.LBA_OUT_OF_RANGE)

    small.run(small.copy_command(0, [large.source(large.blocks - 1, 1, across=True)]))
    assert small.read(0, 1) == data


@spec("NVM 1.2", "3.3.2.4.1", "3.3.2.4.2")
@needs(TRANSPORT)
def test_source_with_another_block_size(enabled, ns, stack):
    """A source with another block size fails with Incompatible Namespace or Format."""
    other = stack.enter_context(
        second_namespace(ns, lambda layout: layout.block_size != ns.block_size)
    )
    (source, _), (lba, old) = other.fill(1), ns.fill(1)
    entry = replace(other.source(source, 1, across=True), expected=ns.plain_prinfo(source))

    expect(ns.submit(ns.copy_command(lba, [entry])), Status.INCOMPATIBLE_NAMESPACE_OR_FORMAT)

    assert ns.read(lba, 1) == old


@spec("NVM 1.2", "3.3.2.1")
def test_fast_copy_only(enabled, controller, ns):
    """Fast Copy Only copies, or fails with Fast Copy Not Possible unless all copies are fast."""
    (source, data), lba = ns.fill(1), ns.place(1)
    entry = replace(ns.source(source, 1, across=True), fast_only=True)

    answer = ns.submit(ns.copy_command(lba, [entry]))

    if answer.status != Status.FAST_COPY_NOT_POSSIBLE or controller.id.oncs & Oncs.ALL_FAST_COPY:
        expect_success(answer)
        assert ns.read(lba, 1) == data
