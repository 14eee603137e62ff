"""Protection information in Zone Append, whose reference tags the controller may remap."""

from dataclasses import replace

import pytest

from nvmelab.device.expect import expect
from nvmelab.device.layouts import laid_out, offers
from nvmelab.device.protected import CHECK_ERRORS
from nvmelab.device.zoned import ProtectedZonedNamespace
from nvmelab.needs import APPEND, PASSTHROUGH, needs
from nvmelab.suite.zns.support import zns
from nvmelab.wire import Status
from nvmelab.wire.pi import Check

pytestmark = needs(PASSTHROUGH, APPEND)

REMAPPING = zns("3.4.1.1")
AHEAD = 3
"""Blocks in the zone before the append, so that remapping has something to add."""


@pytest.fixture
def zones_of_type(controller, seed, stack):
    """Gives a zone, `AHEAD` blocks in, of each namespace of a type; by a format if none has it."""

    def find(kind):
        def wanted(layout):
            return layout.protection and layout.pi.type == kind and layout.pi.reference_bits

        namespaces = ProtectedZonedNamespace.usable(controller, seed)
        if not (found := [ns for ns in namespaces if wanted(ns.layout)]):
            possible = (each for each in offers(namespaces[0]) if not each.needs_new_namespace)
            if not (offer := next((each for each in possible if wanted(each.layout)), None)):
                pytest.skip(f"the device offers no zoned format with type {kind} protection")
            nsid = stack.enter_context(laid_out(offer)).nsid
            found = [ProtectedZonedNamespace(controller, nsid, seed)]
        for ns in found:
            stack.enter_context(ns.emptied())
            zone = ns.empty_zone()
            zone.write(0, AHEAD)
            yield zone.ns, zone

    return find


def stored(zone, sample):
    """The blocks read from the zone."""
    return zone.ns.read_blocks(zone.start + AHEAD, len(sample))


def remapped(ns, sample):
    """The same blocks, with only their reference tags moved on."""
    return ns.layout.protect(sample.blocks, ns.pi.advance(sample.tags, AHEAD))


@REMAPPING
@pytest.mark.parametrize("kind", [1, 2], ids="type{}".format)
def test_reference_tags_are_remapped(zones_of_type, kind):
    """With PIREMAP, stored reference tags grow by the offset in the zone; nothing else changes."""
    for ns, zone in zones_of_type(kind):
        sample = ns.sample(lba=zone.start)

        ns.run(zone.append_command(sample.blocks, ns.checking(sample.tags), remap=True))

        assert stored(zone, sample) == remapped(ns, sample)


@REMAPPING
def test_remapped_blocks_pass_a_checked_read(zones_of_type):
    """With type 1, appended blocks pass every check at the address that they were given."""
    for ns, zone in zones_of_type(1):
        sample = ns.sample(lba=zone.start)
        lba = zone.append(sample.blocks, ns.checking(sample.tags))

        tags = replace(sample.tags, reference=ns.pi.reference(lba))
        blocks = ns.read_blocks(lba, len(sample), ns.checking(tags))

        assert [block.data for block in blocks] == [block.data for block in sample.blocks]


@REMAPPING
def test_remapping_needs_no_check(zones_of_type):
    """Reference tags are remapped also when the command asks for no check."""
    for ns, zone in zones_of_type(1):
        sample = ns.sample(lba=zone.start)

        zone.append(sample.blocks, ns.checking(sample.tags, Check.NONE))

        assert stored(zone, sample) == remapped(ns, sample)


@REMAPPING
@pytest.mark.parametrize("kind", [1, 2], ids="type{}".format)
def test_generated_tags_are_remapped(zones_of_type, kind):
    """With PRACT and PIREMAP, the controller makes reference tags for where the blocks land."""
    for ns, zone in zones_of_type(kind):
        sample = ns.sample(lba=zone.start)

        zone.append(sample.blocks, ns.generating(sample.tags))

        assert stored(zone, sample) == remapped(ns, sample)


@REMAPPING
@pytest.mark.parametrize("kind", [2, 3], ids="type{}".format)
def test_tags_are_kept_without_piremap(zones_of_type, kind):
    """Without PIREMAP, protection information is stored as it was sent."""
    for ns, zone in zones_of_type(kind):
        sample = ns.sample(lba=zone.start)

        ns.run(zone.append_command(sample.blocks, ns.checking(sample.tags), remap=False))

        assert stored(zone, sample) == sample.blocks


@zns("3.4.1")
@pytest.mark.parametrize(("kind", "remap"), [(1, False), (3, True)], ids=["type1", "type3"])
def test_piremap_must_suit_the_type(zones_of_type, kind, remap):
    """Type 1 requires PIREMAP and type 3 forbids it: else Invalid Protection Information."""
    for ns, zone in zones_of_type(kind):
        sample = ns.sample(lba=zone.start)

        answer = ns.submit(zone.append_command(sample.blocks, ns.checking(sample.tags), remap))

        expect(answer, Status.INVALID_PROTECTION_INFORMATION)


@REMAPPING
@pytest.mark.parametrize("check", CHECK_ERRORS, ids=lambda check: check.name.lower())
def test_append_checks_what_the_host_sent(zones_of_type, check):
    """A wrong field in an appended block fails its check."""
    checked = [(ns, zone) for ns, zone in zones_of_type(1) if check in ns.checks]
    if not checked:
        pytest.skip("no zoned namespace with type 1 protection has a storage tag")
    for ns, zone in checked:
        bad = ns.spoil(ns.sample(lba=zone.start), check)

        answer = ns.submit(zone.append_command(bad.blocks, ns.checking(bad.tags, check)))

        expect(answer, CHECK_ERRORS[check])


@zns("2.1.1.2.1.1")
def test_pointer_after_a_failed_check(zones_of_type):
    """After a write fails a check, the pointer is within or just past it, and takes a write."""
    for ns, zone in zones_of_type(1):
        bad = ns.spoil(ns.sample(lba=zone.start + AHEAD), Check.GUARD)
        answer = ns.submit(ns.write_command(bad.lba, bad.blocks, ns.checking(bad.tags)))
        expect(answer, Status.GUARD_CHECK_ERROR)

        written = zone.standing().written

        assert AHEAD <= written <= AHEAD + len(bad)
        zone.write(written, 1)
