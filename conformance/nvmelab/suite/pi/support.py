"""Kinds of layout, and ways to put blocks before each of the controller's checks."""

import functools
from dataclasses import replace

import pytest

from nvmelab.device.expect import expect, expect_success
from nvmelab.device.layouts import PROTECTED, Layouts
from nvmelab.device.nvm import copy_limits
from nvmelab.device.protected import CHECK_ERRORS
from nvmelab.needs import lengthy
from nvmelab.suite.sweep import sweep
from nvmelab.wire.nvm import Source
from nvmelab.wire.pi import UNCHECKED, Check

METADATA = Layouts("metadata", lambda layout: layout.metadata_size)
SEPARATE = METADATA.where("separate metadata", lambda layout: not layout.extended)
EXTENDED = METADATA.where("extended blocks", lambda layout: layout.extended)
UNPROTECTED = METADATA.where("metadata but no PI", lambda layout: not layout.protection)
SPARE = METADATA.where("metadata other than PI", lambda layout: layout.spare_size)
PI_ONLY = PROTECTED.where("PI as its only metadata", lambda layout: not layout.spare_size)
PI_AND_SPARE = PROTECTED.where("PI and other metadata", lambda layout: layout.spare_size)
STORAGE_TAGS = PROTECTED.where("storage tags", lambda layout: layout.pi.storage_bits)


def of_type(*types):
    name = f"type {' or '.join(map(str, types))} protection and a reference tag"
    return PROTECTED.where(
        name, lambda layout: layout.pi.type in types and layout.pi.reference_bits
    )


def for_each_check(test):
    """Run a test once for each `check`, on the layouts that have it."""

    @lengthy
    @pytest.mark.parametrize("check", CHECK_ERRORS, ids=lambda check: check.name.lower())
    @functools.wraps(test)
    def wrapper(ns, check, **others):
        def attempt(formatted):
            if check not in formatted.checks:
                pytest.skip("every bit of the storage tag is masked")
            test(formatted, check, **others)

        name = f"a {check.name.lower()} check"
        sweep(ns, PROTECTED.where(name, lambda layout: check in layout.pi.checks), attempt)

    return wrapper


def judge(ns, check, attempt):
    """A field that is wrong in one block fails its own check, and none of the others.

    `attempt` takes a sample and the checks to ask for, and returns the completion.
    """
    __tracebackhide__ = True
    good = ns.sample()
    bad = ns.spoil(good, check, index=ns.random.randrange(len(good)))
    expect_success(attempt(good, ns.checks))
    expect(attempt(bad, check), CHECK_ERRORS[check])
    expect_success(attempt(bad, ns.checks & ~check))


def read(ns, sample, checks=None, *, action=False):
    """Store a sample unchecked, and try to read it."""
    ns.store(sample)
    prinfo = ns.checking(sample.tags, checks, action=action)
    return ns.submit(ns.read_command(sample.lba, len(sample), prinfo))


def write(ns, sample, checks=None):
    prinfo = ns.checking(sample.tags, checks)
    return ns.submit(ns.write_command(sample.lba, sample.blocks, prinfo))


def verify(ns, sample, checks=None):
    """Store a sample unchecked, and try to verify it."""
    ns.store(sample)
    return ns.submit(ns.verify_command(sample.lba, len(sample), ns.checking(sample.tags, checks)))


def source(ns, sample, checks=None, *, action=False, across=False):
    """A range for Copy that expects the sample's tags."""
    copy_limits(ns, longest=len(sample), total=len(sample))
    checks = ns.checks if checks is None else checks
    if not ns.nvm_id.storage_tag_check_read:
        if checks == Check.STORAGE:
            pytest.skip("Copy cannot check the storage tags that it reads")
        checks &= ~Check.STORAGE
    expected = ns.checking(sample.tags, checks, action=action)
    entry = Source(sample.lba, len(sample), ns.nsid if across else 0, expected)
    return replace(entry, tag_order=_tag_order(ns))


@functools.lru_cache(maxsize=2)
def _tag_order(ns):
    """No byte order is stated for a source's ten bytes of tags, so either is accepted."""
    checks = ns.checks & (Check.REFERENCE | Check.STORAGE)
    if not ns.nvm_id.storage_tag_check_read:
        checks &= ~Check.STORAGE
    if ns.pi.size == 8 or not checks:
        return "little"
    # If few bits are checked, the wrong order can pass by chance.
    for _ in range(16):
        sample = ns.store(ns.sample(1))
        probe = Source(sample.lba, 1, expected=ns.checking(sample.tags, checks))
        if ns.submit(ns.copy_command(ns.place(1), [probe], UNCHECKED)).status:
            return "big"
    return "little"
