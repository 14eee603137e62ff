"""The FDP Statistics log, and what garbage collection shows of itself."""

import math

import pytest

from nvmelab.device.nvm import copy_limits
from nvmelab.device.settling import Gauge, remeasured, settled
from nvmelab.errors import Inconclusive
from nvmelab.needs import (
    COPY,
    DATASET_MANAGEMENT,
    PASSTHROUGH,
    WRITE_UNCORRECTABLE,
    WRITE_ZEROES,
    needs,
    spec,
)
from nvmelab.suite.admin.helpers import find_format
from nvmelab.wire.directives import Directive, directed
from nvmelab.wire.fdp import EventType, Isolation
from nvmelab.wire.management import FormatSetting

LARGEST_TO_FILL = {"direct": 64 << 20}
LARGEST_IN_A_GUEST = 8 << 20
PASSES = 4
REALLOCATED = EventType.MEDIA_REALLOCATED


def size(ns, blocks):
    return blocks * (ns.block_size + ns.layout.metadata_size)


def growth(ns, *commands):
    """By how much the commands raise the host's and the media's count."""
    before = ns.group.statistics()
    ns.run_all(commands)
    ns.flush()
    after = ns.group.statistics()
    return after.host - before.host, after.media - before.media


def expect_counted(ns, command, blocks, on_media=False):
    """The command adds the size of these blocks to the host's bytes, and perhaps the media's."""
    host, media = Gauge(ns.group.statistics, "host"), Gauge(ns.group.statistics, "media")
    ns.run(command)
    ns.flush()
    host.expect_change(size(ns, blocks))
    if on_media:
        media.expect_change(size(ns, blocks), math.inf)


def churn(ns, pids):
    """Fill the namespace, and overwrite it at random until the controller has moved data.

    Returns the contents, in pieces. Skips if that would take long, or nothing is moved.
    """
    if size(ns, ns.blocks) > LARGEST_TO_FILL.get(ns.controller.path.name, LARGEST_IN_A_GUEST):
        raise Inconclusive("the namespace is too large to overwrite several times on this path")
    step = min(max(ns.configuration.unit_size // ns.block_size // 8, 1), ns.max_blocks)
    lbas, pieces = range(0, ns.blocks - step + 1, step), {}

    def write(lba):
        pieces[lba] = ns.pattern(step)
        command = ns.write_command(lba, pieces[lba])
        return directed(command, Directive.PLACEMENT, ns.random.choice(pids))

    ns.run_all([write(lba) for lba in lbas])
    for _ in range(2 * PASSES):
        erased = ns.group.statistics().erased
        host, media = growth(ns, *map(write, ns.random.sample(lbas, len(lbas) // 2)))
        if media > host and ns.group.statistics().erased > erased:
            return pieces
    raise Inconclusive(
        f"the controller moved no data while the namespace was written {PASSES} times"
    )


def isolated(ns, isolation):
    """The identifiers whose handles are of this type."""
    types = ns.configuration.isolation
    if not (pids := [each.pid for each in ns.status() if types[each.handle] == isolation]):
        pytest.skip(f"the namespace has no handle of type {isolation.name}")
    return pids


@spec("Base 2.2", "5.1.12.1.30")
@remeasured
def test_writes_are_counted(ns):
    """A write adds exactly its size to the host's bytes, and at least that to the media's."""
    expect_counted(ns, ns.write_command(ns.place(3), ns.pattern(3)), blocks=3, on_media=True)


@pytest.fixture
def with_metadata(first):
    """A format that has some."""
    found = find_format(first, lambda each: each.metadata, "with metadata")
    return FormatSetting(found.index, extended=not first.id.supports_separate)


@spec("Base 2.2", "5.1.12.1.30")
@needs(PASSTHROUGH)
def test_metadata_is_counted(with_metadata, vacancy):
    """The host's bytes include the metadata of the blocks that it writes."""
    vacancy.configure()
    ns = vacancy.create([0], with_metadata)

    expect_counted(ns, ns.write_command(ns.place(3), ns.pattern(3)), blocks=3, on_media=True)


@spec("Base 2.2", "5.1.12.1.30")
@remeasured
def test_reads_are_not_counted(ns):
    """Reads and flushes add nothing to the host's bytes."""
    lba, _ = ns.fill(ns.page)

    expect_counted(ns, ns.read_command(lba, ns.page), blocks=0)


@spec("NVM 1.2", "4.1.4.6")
@needs(DATASET_MANAGEMENT)
@remeasured
def test_deallocation_is_not_counted(ns):
    """Deallocation neither adds to the host's bytes nor takes from them."""
    lba, _ = ns.fill(ns.page, ns.page)

    expect_counted(ns, ns.deallocate_command((lba, ns.page)), blocks=0)


@spec("NVM 1.2", "4.1.4.6")
@needs(WRITE_ZEROES)
@remeasured
def test_zeroes_are_counted(ns):
    """Write Zeroes adds its size to the host's bytes."""
    command = ns.zeroes_command(ns.place(ns.page, ns.page), ns.page)

    expect_counted(ns, command, blocks=ns.page)


@spec("NVM 1.2", "4.1.4.6")
@needs(PASSTHROUGH, WRITE_UNCORRECTABLE)
@remeasured
def test_uncorrectable_blocks_are_counted(ns):
    """Write Uncorrectable adds its size to the host's bytes."""
    with ns.rewriting():
        command = ns.uncorrectable_command(ns.place(ns.page, ns.page), ns.page)

        expect_counted(ns, command, blocks=ns.page)


@spec("NVM 1.2", "4.1.4.6")
@needs(PASSTHROUGH, COPY)
@remeasured
def test_copies_are_counted(ns):
    """A Copy adds the size of its destination to the host's bytes."""
    copy_limits(ns, longest=ns.page, total=ns.page)
    source = ns.source(ns.fill(ns.page, ns.page)[0], ns.page)

    expect_counted(ns, ns.copy_command(ns.place(ns.page, ns.page), [source]), blocks=ns.page)


@spec("Base 2.2", "5.1.12.1.30")
@remeasured
def test_statistics_survive_a_reset(driver, ns, group):
    """The statistics cover the life of the configuration, so a reset does not clear them."""
    ns.fill(ns.page)
    before = settled(group.statistics, lambda log: log.host)
    host = Gauge(group.statistics, "host")

    driver.reset()

    host.expect_change(0)
    after = group.statistics()
    assert after.host > 0
    assert after.media >= before.media
    assert after.erased >= before.erased


@spec("Base 2.2", "5.1.12.1.30")
@needs(PASSTHROUGH)
def test_statistics_outlive_a_namespace(group, vacancy):
    """The statistics include what was written to a namespace that has been deleted."""
    vacancy.configure()
    ns, host = vacancy.create([0]), Gauge(group.statistics, "host")
    ns.fill(ns.page)
    written = size(ns, ns.page)

    vacancy.delete(ns)

    host.expect_change(written)


@spec("Base 2.2", "8.1.10")
@needs(PASSTHROUGH)
@pytest.mark.parametrize("isolation", Isolation, ids=lambda each: each.name.lower())
def test_collection_keeps_the_data(ns, isolation):
    """Every block is intact after the controller has moved data and erased units."""
    pieces = churn(ns, isolated(ns, isolation))

    reads = [ns.read_command(lba, len(data) // ns.block_size) for lba, data in pieces.items()]

    assert b"".join(map(ns.data_of, ns.run_all(reads))) == b"".join(pieces.values())


@spec("Base 2.2", "5.1.12.1.31")
@spec("NVM 1.2", "4.1.4.7")
@needs(PASSTHROUGH)
def test_moved_data_is_reported(ns, group):
    """Moving the data of an initially isolated handle logs Media Reallocated for that handle."""
    pids = isolated(ns, Isolation.INITIAL)
    handles = {ns.handles[ns.configuration.split(pid)[0]] for pid in pids}
    with ns.reporting(REALLOCATED):
        news = group.watch(host=False)

        churn(ns, pids)

        events = news()
    assert {event.type for event in events} == {REALLOCATED}
    for event in events:
        assert event.handle in (handles if event.has_location else {0})
        assert event.has_lba or event.lba == 0
        if event.has_nsid and event.nsid == ns.nsid:
            assert event.lba < ns.blocks
            assert not event.has_pid or event.pid in pids


@spec("Base 2.2", "5.1.12.1.31")
@needs(PASSTHROUGH)
def test_persistent_isolation_is_not_reported(ns, group):
    """Media Reallocated is not logged for a persistently isolated handle."""
    pids = isolated(ns, Isolation.PERSISTENT)
    with ns.reporting(REALLOCATED):
        for index, handle in enumerate(ns.handles):
            if ns.configuration.isolation[handle] != Isolation.PERSISTENT:
                ns.switch_events(index, [REALLOCATED], False)
        news = group.watch(host=False)

        churn(ns, pids)

        assert news() == []
