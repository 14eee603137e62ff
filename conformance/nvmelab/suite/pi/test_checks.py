"""Each check, on each command that makes it."""

import math
from dataclasses import replace

import pytest

from nvmelab.device.expect import expect, expect_success
from nvmelab.device.layouts import PROTECTED
from nvmelab.device.protected import CHECK_ERRORS
from nvmelab.device.settling import Gauge, remeasured
from nvmelab.direct.exchange import fused
from nvmelab.needs import (
    COMPARE,
    COPY,
    FUSED,
    PASSTHROUGH,
    TRANSPORT,
    VERIFY,
    foundation,
    needs,
    spec,
)
from nvmelab.suite.nvm.support import atomic_blocks, place_atomically
from nvmelab.suite.pi.support import (
    PI_AND_SPARE,
    for_each_check,
    judge,
    read,
    source,
    verify,
    write,
)
from nvmelab.suite.sweep import on_layouts
from nvmelab.wire import Status
from nvmelab.wire.nvm import NvmOpcode, Source
from nvmelab.wire.pi import Check

pytestmark = needs(PASSTHROUGH)


@spec("NVM 1.2", "5.3.1", "5.3.2.1", "5.3.2.2")
@on_layouts(PROTECTED, thorough=True)
def test_valid_pi_passes_every_check(ns):
    """Protection information that the host computed passes all checks, and is kept as it is."""
    sample = ns.sample(5)

    expect_success(write(ns, sample))

    assert ns.read_blocks(sample.lba, 5, ns.checking(sample.tags)) == sample.blocks


@spec("NVM 1.2", "5.3.2.1", "5.3.3")
@for_each_check
def test_write_checks(ns, check):
    """Write makes each check that it is asked for, and no other."""
    judge(ns, check, lambda sample, checks: write(ns, sample, checks))


@spec("NVM 1.2", "5.3.2.2", "5.3.3")
@for_each_check
def test_read_checks(ns, check):
    """Read makes each check that it is asked for, and no other."""
    judge(ns, check, lambda sample, checks: read(ns, sample, checks))


@spec("NVM 1.2", "5.3.2.2", "5.3.3")
@for_each_check
def test_read_checks_with_pract(ns, check):
    """PRACT does not turn off the checks of a Read."""
    judge(ns, check, lambda sample, checks: read(ns, sample, checks, action=True))


@spec("NVM 1.2", "3.3.5", "5.3.3")
@needs(VERIFY)
@for_each_check
def test_verify_checks(ns, check):
    """Verify makes each check that it is asked for, and no other."""
    judge(ns, check, lambda sample, checks: verify(ns, sample, checks))


def compare(ns, stored, sent, checks):
    ns.store(stored)
    return ns.submit(ns.compare_command(sent.lba, sent.blocks, ns.checking(sent.tags, checks)))


def mended(ns, sample):
    return replace(sample, blocks=ns.layout.protect(sample.blocks, sample.tags))


@spec("NVM 1.2", "3.3.1", "5.3.2.4")
@needs(COMPARE)
@for_each_check
@foundation((NvmOpcode.COMPARE, "send_metadata"))
def test_compare_checks_the_medium(ns, check):
    """Compare checks the stored PI as asked, and leaves PI out of the comparison."""
    judge(ns, check, lambda sample, checks: compare(ns, sample, mended(ns, sample), checks))


@spec("NVM 1.2", "3.3.1", "5.3.2.4")
@needs(COMPARE)
@for_each_check
def test_compare_checks_the_host(ns, check):
    """Compare checks the PI that the host sends, as Write does."""
    judge(ns, check, lambda sample, checks: compare(ns, mended(ns, sample), sample, checks))


@spec("NVM 1.2", "5.3.2.5")
@needs(COPY)
@for_each_check
def test_copy_checks_what_it_reads(ns, check):
    """Copy checks a source against the tags of its range, though it replaces the PI."""

    def attempt(sample, checks):
        entry = source(ns, ns.store(sample), checks, action=True)
        return ns.submit(ns.copy_command(ns.place(len(sample)), [entry]))

    judge(ns, check, attempt)


@spec("NVM 1.2", "5.3.2.5")
@needs(COPY)
@for_each_check
def test_copy_checks_what_it_writes(ns, check):
    """Copy checks PI that passes through against the tags of the destination."""

    def attempt(sample, checks):
        elsewhere = ns.store(replace(sample, lba=ns.place(len(sample))))
        entry, prinfo = Source(elsewhere.lba, len(sample)), ns.checking(sample.tags, checks)
        return ns.submit(ns.copy_command(sample.lba, [entry], prinfo))

    judge(ns, check, attempt)


def compare_and_write(ns, sq, old, new):
    return fused(
        sq,
        ns.compare_command(old.lba, old.blocks, ns.checking(old.tags)),
        ns.write_command(new.lba, new.blocks, ns.checking(new.tags)),
    )


@spec("NVM 1.2", "2.1.3.1", "5.3.2.3")
@needs(FUSED)
@for_each_check
def test_fused_compare_checks(ns, check, sq):
    """A failed check in a fused Compare aborts the Write."""
    old = ns.sample(1)
    bad = ns.store(ns.spoil(old, check, index=0))

    first, second = compare_and_write(ns, sq, old, ns.sample(1, lba=old.lba))

    expect(first, CHECK_ERRORS[check])
    expect(second, Status.ABORTED_BY_FAILED_FUSED)
    assert ns.read_blocks(old.lba, 1) == bad.blocks


@spec("NVM 1.2", "2.1.3.1", "5.3.2.3")
@needs(FUSED)
@for_each_check
def test_fused_write_checks(ns, check, sq):
    """A fused Write makes its own checks, and failing one does not affect the Compare."""
    old = ns.store(ns.sample(1))
    new = ns.sample(1, lba=old.lba)

    first, second = compare_and_write(ns, sq, old, ns.spoil(new, check, index=0))

    expect_success(first)
    expect(second, CHECK_ERRORS[check])
    expect_success(*compare_and_write(ns, sq, old, new))
    assert ns.read_blocks(old.lba, 1) == new.blocks


def with_flipped_byte(sample, field, at):
    changed = bytearray(getattr(sample.blocks[1], field))
    changed[at] ^= 0x10
    blocks = list(sample.blocks)
    blocks[1] = replace(blocks[1], **{field: bytes(changed)})
    return replace(sample, blocks=blocks)


@spec("NVM 1.2", "5.3.3")
@on_layouts(PROTECTED)
def test_guard_covers_the_data(ns):
    """A change in the first or last byte of a block's data fails the guard check."""
    sample = ns.sample()

    for at in (0, -1):
        expect(write(ns, with_flipped_byte(sample, "data", at)), Status.GUARD_CHECK_ERROR)


@spec("NVM 1.2", "5.3")
@on_layouts(PI_AND_SPARE)
def test_guard_covers_the_metadata_before_it(ns):
    """The guard covers the other metadata when the PI comes last, and not when it comes first."""
    sample, start = ns.sample(), ns.pi.size if ns.pi.first else 0

    for at in (start, start + ns.layout.spare_size - 1):
        answer = write(ns, with_flipped_byte(sample, "metadata", at))
        expect(answer, Status.SUCCESS if ns.pi.first else Status.GUARD_CHECK_ERROR)


@spec("NVM 1.2", "5.3.3")
@needs(TRANSPORT)
@for_each_check
def test_every_bit_of_a_field_is_checked(ns, check):
    """A check fails whichever bit of its field is wrong."""
    ones = ns.pi.all_ones
    counted = {
        Check.GUARD: (1 << ns.pi.guard_bits) - 1,
        Check.APPLICATION: ones.application,
        Check.REFERENCE: ones.reference,
        Check.STORAGE: ns.storage_mask,
    }[check]
    good = ns.sample(1)
    bad = [ns.spoil(good, check, 0, bit) for bit in range(64) if counted >> bit & 1]

    prinfo = ns.checking(good.tags)
    for answer in ns.submit_all([ns.write_command(good.lba, each.blocks, prinfo) for each in bad]):
        expect(answer, CHECK_ERRORS[check])


@spec("NVM 1.2", "5.8")
@on_layouts(PROTECTED)
def test_failed_check_leaves_an_atomic_write_undone(ns):
    """A write within AWUPF that fails a check in its last block changes no block."""
    blocks = min(atomic_blocks(ns, "awupf"), 4)
    old = ns.store(ns.sample(blocks, lba=place_atomically(ns, blocks)))
    new = ns.spoil(ns.sample(blocks, lba=old.lba), Check.GUARD, index=blocks - 1)

    expect(write(ns, new), Status.GUARD_CHECK_ERROR)

    assert ns.read_blocks(old.lba, blocks) == old.blocks


@spec("Base 2.2", "5.1.12.1.2")
@spec("NVM 1.2", "4.1.4.1")
@needs(TRANSPORT)
@on_layouts(PROTECTED)
def test_error_log_names_the_block_that_failed(ns):
    """The error log's entry for a failed check gives its status, NSID and lowest bad LBA."""
    sample = ns.spoil(ns.spoil(ns.sample(4), Check.GUARD, index=2), Check.GUARD, index=3)
    known = {entry.count for entry in ns.controller.errors()}

    answer = read(ns, sample)

    new = [entry for entry in ns.controller.errors() if entry.count not in known]
    if not (new or answer.more):
        pytest.skip("the controller does not log this error")
    assert [(entry.status, entry.nsid, entry.lba) for entry in new] == [
        (Status.GUARD_CHECK_ERROR, ns.nsid, sample.lba + 2)
    ]


@spec("Base 2.2", "5.1.12.1.3")
@needs(TRANSPORT)
@on_layouts(PROTECTED)
@remeasured
def test_failed_check_is_a_data_integrity_error(ns):
    """A stored block that fails its guard check counts among the SMART log's integrity errors."""
    errors = Gauge(ns.controller.smart, "media_errors")

    expect(read(ns, ns.spoil(ns.sample(), Check.GUARD)), Status.GUARD_CHECK_ERROR)

    errors.expect_change(1, math.inf)
