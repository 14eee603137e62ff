"""Atomic write units and boundaries."""

import pytest

from nvmelab.needs import CONCURRENCY, FUSED, PASSTHROUGH, needs, spec, without
from nvmelab.suite.nvm.support import atomic_blocks, place_atomically
from nvmelab.wire.features import Fid

PARAMETERS = spec("NVM 1.2", "2.1.4.1")
NORMAL = spec("NVM 1.2", "2.1.4.2")


@PARAMETERS
@needs(PASSTHROUGH)
def test_power_fail_unit_is_within_the_normal_one(controller, block_namespaces):
    """AWUPF is no larger than AWUN, for the controller and for each namespace."""
    assert controller.id.awupf <= controller.id.awun
    for ns in block_namespaces:
        assert atomic_blocks(ns, "awupf") <= atomic_blocks(ns, "awun")


@PARAMETERS
@needs(PASSTHROUGH)
def test_namespace_units_are_at_least_the_baseline(controller, block_namespaces):
    """A namespace's own atomic units are no smaller than the controller's."""
    for ns in block_namespaces:
        for unit in ("awun", "awupf", "acwu"):
            assert atomic_blocks(ns, unit) > getattr(controller.id, unit), unit


@spec("NVM 1.2", "2.1.4.4", "4.1.5.1")
@needs(PASSTHROUGH)
def test_boundaries_hold_their_units(block_namespaces):
    """An atomic boundary is at least as large as its unit and its offset."""
    for ns in block_namespaces:
        for boundary, unit in [(ns.id.nabsn, "awun"), (ns.id.nabspf, "awupf")]:
            if boundary:
                assert boundary + 1 >= atomic_blocks(ns, unit)
                assert boundary >= ns.id.nabo
        assert ns.id.nabsn or ns.id.nabspf or not ns.id.nabo


@spec("NVM 1.2", "2.1.4.5")
@needs(PASSTHROUGH)
def test_multiple_atomicity_has_one_size(block_namespaces):
    """In Multiple Atomicity Mode, both units and both boundaries are the same size."""
    if not (chosen := [ns for ns in block_namespaces if ns.id.multiple_atomicity]):
        pytest.skip("no namespace is in Multiple Atomicity Mode")
    for ns in chosen:
        units = {atomic_blocks(ns, "awun"), atomic_blocks(ns, "awupf")}
        assert units == {ns.id.nabsn + 1} == {ns.id.nabspf + 1}


@spec("NVM 1.2", "4.1.5.2")
@needs(PASSTHROUGH, without(FUSED))
def test_no_compare_and_write_unit_without_the_operation(controller):
    """ACWU is zero in a controller without fused Compare and Write."""
    assert controller.id.acwu == 0


@pytest.fixture
def unit(controller, ns):
    """A number of blocks, above one, that is written atomically."""
    disabled = atomic_blocks(ns, "awun") > 1 and controller.feature(Fid.WRITE_ATOMICITY) & 1
    if (blocks := atomic_blocks(ns, "awupf" if disabled else "awun")) == 1:
        pytest.skip("the atomic write unit is one block")
    return min(blocks, ns.max_blocks, 16)


@NORMAL
@needs(CONCURRENCY, PASSTHROUGH)
def test_overlapping_atomic_writes(ns, unit):
    """Two overlapping writes within AWUN land as if one came after the other."""
    lba = place_atomically(ns, unit)
    for _ in range(4):
        whole, tail = ns.pattern(unit), ns.pattern(unit - 1)

        ns.run_all([ns.write_command(lba, whole), ns.write_command(lba + 1, tail)])

        assert ns.read(lba, unit) in (whole, ns.split(whole)[0] + tail)


@NORMAL
@needs(CONCURRENCY, PASSTHROUGH)
def test_reads_see_whole_atomic_writes(ns, unit):
    """A read among writes within AWUN returns all of one of them."""
    lba = place_atomically(ns, unit)
    first, *later = versions = [ns.pattern(unit) for _ in range(7)]
    ns.write(lba, first)
    pairs = [(ns.write_command(lba, data), ns.read_command(lba, unit)) for data in later]

    answers = ns.run_all([command for pair in pairs for command in pair])

    assert all(ns.data_of(answer) in versions for answer in answers[1::2])
