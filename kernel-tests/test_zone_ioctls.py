"""The zone ioctls, and the write pointers that Linux keeps beside the controller's."""

import errno
import itertools
import os

import pytest

from nvmelab.agent import uapi
from nvmelab.agent.ring import Op, Ring, Sqe
from nvmelab.device.zoned import ZonedNamespace
from nvmelab.kernel_tests.benches import BARE, MANY, Bare, Many
from nvmelab.kernel_tests.disk import SECTOR
from nvmelab.kernel_tests.expectations import since
from nvmelab.kernel_tests.kernel_log import FAILED_IO, may_log
from nvmelab.needs import on_bench
from nvmelab.wire import Status
from nvmelab.wire.nvm import NvmOpcode
from nvmelab.wire.zns import Action, State, ZnsOpcode

pytestmark = on_bench(MANY)

TRACKS_WRITE_POINTERS = since("6.10")
CACHED_REPORTS = since("6.19")

BLKREPORTZONEV2, BLK_ZONE_REP_CACHED = 0xC010128E, 1 << 31
BLK_ZONE_COND_ACTIVE = 0xFF
SEQUENTIAL = 2


@pytest.fixture
def ns(controller, request):
    return ZonedNamespace(controller, Many.ZONED, request.node.name)


@pytest.fixture
def disk(disk):
    """It is reset afterwards by ioctl, so that Linux's pointers are right for the next test."""
    yield disk
    assert disk.ioctl_on_range(uapi.BLKRESETZONE, 0, disk.capacity // SECTOR) == 0


@pytest.fixture
def zone(ns, disk):
    return ns.empty_zone()


def sectors(ns, blocks):
    return blocks * ns.block_size // SECTOR


def manage(disk, code, first, zones=1):
    """The result of the zone ioctl."""
    size = sectors(disk.ns, disk.ns.zone_size)
    return disk.ioctl_on_range(code, first * size, zones * size)


def report(disk, first, count, code=uapi.BLKREPORTZONE, flags=0):
    """The zone report: the result, and each zone's start, pointer, type, condition and capacity."""
    header, entry = uapi.BLK_ZONE_REPORT, uapi.BLK_ZONE
    start = sectors(disk.ns, first * disk.ns.zone_size)
    request = header.pack(start, count)[:-4] + flags.to_bytes(4, "little")
    buffer = disk.process.place(request + bytes(count * entry.size))
    if result := disk.ioctl(code, buffer):
        return result, []
    answer = disk.process.load(buffer)
    _, found = header.unpack_from(answer)
    return result, list(entry.iter_unpack(answer[header.size :]))[:found]


def write(disk, zone, offset, blocks=1):
    """The result of pwritev2."""
    return disk.write(zone.start + offset, disk.ns.pattern(blocks))


def test_report_is_in_sectors(ns, disk):
    """BLKREPORTZONE gives each zone's state in sectors, with a full zone's pointer at its end."""
    size, capacity = sectors(ns, ns.zone_size), sectors(ns, ns.zone(0).capacity)
    ns.zone(1).write(0, 3)
    ns.zone(2).act(Action.FINISH)

    assert report(disk, 0, 3) == (
        0,
        [
            (0, 0, SEQUENTIAL, State.EMPTY, capacity),
            (size, size + sectors(ns, 3), SEQUENTIAL, State.IMPLICITLY_OPENED, capacity),
            (2 * size, 3 * size, SEQUENTIAL, State.FULL, capacity),
        ],
    )


def test_report_at_the_edges(ns, disk):
    """A report stops at the last zone, is empty beyond it, and of no zones gives EINVAL."""
    assert len(report(disk, ns.zone_count - 2, 5)[1]) == 2
    assert report(disk, ns.zone_count, 1) == (0, [])
    assert report(disk, 0, 0) == (-errno.EINVAL, [])


def test_cached_report_misses_passthrough(linux, ns, disk, zone, witness):
    """BLKREPORTZONEV2 can answer without the controller, and then misses a passthrough write."""
    assert write(disk, zone, 0, 2) > 0
    zone.write(2, 5)
    witness.forget()

    result, zones = report(disk, zone.index, 1, BLKREPORTZONEV2, BLK_ZONE_REP_CACHED)

    assert witness.io() == []
    assert result == (0 if linux.expects(CACHED_REPORTS) else -errno.ENOTTY)
    if result == 0:
        ((_, pointer, _, condition, _),) = zones
        assert (pointer, condition) == (sectors(ns, zone.start + 2), BLK_ZONE_COND_ACTIVE)


@pytest.mark.parametrize(
    ("code", "state"),
    [
        pytest.param(uapi.BLKOPENZONE, State.EXPLICITLY_OPENED, id="open"),
        pytest.param(uapi.BLKCLOSEZONE, State.CLOSED, id="close"),
        pytest.param(uapi.BLKFINISHZONE, State.FULL, id="finish"),
        pytest.param(uapi.BLKRESETZONE, State.EMPTY, id="reset"),
    ],
)
def test_one_command_for_each_zone(ns, disk, witness, code, state):
    """An ioctl on two zones sends two Zone Management Sends, and leaves the next zone alone."""
    zones = ns.adjacent_zones(3)
    for zone in zones:
        assert write(disk, zone, 0) > 0

    assert manage(disk, code, zones[0].index, 2) == 0

    sent = [command.fields["lba"] for command in witness.io(ZnsOpcode.ZONE_SEND)]
    assert sorted(sent) == [zones[0].start, zones[1].start]
    assert [zone.standing().state for zone in zones] == [state, state, State.IMPLICITLY_OPENED]


def test_resetting_the_whole_disk(ns, disk, zone, witness):
    """BLKRESETZONE of every zone is one command, with Select All."""
    assert write(disk, zone, 0) > 0

    assert manage(disk, uapi.BLKRESETZONE, 0, ns.zone_count) == 0

    assert ["all" in command.fields for command in witness.io(ZnsOpcode.ZONE_SEND)] == [True]
    assert zone.standing().state == State.EMPTY


def test_range_must_be_whole_zones(ns, disk, witness):
    """A range that starts or ends within a zone, is empty or passes the end gives EINVAL."""
    size = sectors(ns, ns.zone_size)

    for span in [(8, size), (0, size // 2), (0, 0), ((ns.zone_count - 1) * size, 2 * size)]:
        assert disk.ioctl_on_range(uapi.BLKRESETZONE, *span) == -errno.EINVAL, span

    assert witness.io() == []


def test_management_needs_a_node_open_for_writing(disk):
    """On a read-only descriptor a report works, and a reset gives EBADF."""
    reader = disk.reopened(os.O_RDONLY)

    assert len(report(reader, 0, 1)[1]) == 1
    assert manage(reader, uapi.BLKRESETZONE, 0) == -errno.EBADF


def test_zone_ioctls_on_a_namespace_without_zones(open_disk, ns_of):
    """Reporting and resetting zones give ENOTTY."""
    plain = open_disk(ns_of(Many.PLAIN))

    assert plain.ioctl(uapi.BLKREPORTZONE, uapi.BLK_ZONE_REPORT.pack(0, 1)) == -errno.ENOTTY
    assert plain.ioctl_on_range(uapi.BLKRESETZONE, 0, 8) == -errno.ENOTTY


@on_bench(BARE)
def test_zones_without_append_can_only_be_read(controller, open_disk, witness):
    """The read-only block node reports and reads zones, and refuses a write or reset with EPERM."""
    disk = open_disk(ZonedNamespace(controller, Bare.NO_APPEND))

    assert len(report(disk, 0, 2)[1]) == 2
    assert disk.try_read(0) == disk.ns.block_size
    witness.forget()
    assert disk.write(0, disk.ns.pattern(1)) == -errno.EPERM
    assert manage(disk, uapi.BLKRESETZONE, 0) == -errno.EPERM
    assert witness.io() == []


@may_log(FAILED_IO)
def test_too_many_open_zones(ns, disk):
    """Opening one zone more than the limit gives ETOOMANYREFS."""
    assert manage(disk, uapi.BLKOPENZONE, 0, ns.max_open) == 0

    assert manage(disk, uapi.BLKOPENZONE, ns.max_open) == -errno.ETOOMANYREFS


@may_log(FAILED_IO)
def test_too_many_active_zones(ns, disk):
    """Writing to one zone more than the limit gives EOVERFLOW."""
    results = [write(disk, ns.zone(index), 0) for index in range(ns.max_active + 1)]

    assert results == [ns.block_size] * ns.max_active + [-errno.EOVERFLOW]


@may_log(FAILED_IO)
def test_write_off_the_pointer(linux, disk, zone, witness):
    """A write off the write pointer gives EIO: from the drive, or from Linux if it tracks it."""
    assert write(disk, zone, 0) > 0
    witness.forget()

    assert write(disk, zone, 5) == -errno.EIO

    statuses = [command.status for command in witness.io(NvmOpcode.WRITE)]
    assert statuses == ([] if linux.expects(TRACKS_WRITE_POINTERS) else [Status.ZONE_INVALID_WRITE])


def check_stale(linux, witness, result, size):
    """A write at the controller's pointer is refused unsent if Linux has a pointer of its own."""
    expected = (-errno.EIO, 0) if linux.expects(TRACKS_WRITE_POINTERS) else (size, 1)
    assert (result, len(witness.io(NvmOpcode.WRITE))) == expected


def test_pointer_is_stale_after_a_passthrough_reset(linux, ns, disk, zone, witness):
    """From 6.10, a zone that passthrough has reset cannot be written from its start."""
    assert write(disk, zone, 0, 2) > 0
    zone.act(Action.RESET)
    witness.forget()

    check_stale(linux, witness, write(disk, zone, 0), ns.block_size)


def test_pointer_is_stale_after_a_passthrough_append(linux, ns, disk, zone, witness):
    """From 6.10, a block write cannot follow on from a passthrough append."""
    assert write(disk, zone, 0, 2) > 0
    ns.run(zone.append_command(ns.pattern(3)))
    witness.forget()

    check_stale(linux, witness, write(disk, zone, 5), ns.block_size)


def test_reset_by_ioctl_cures_a_stale_pointer(ns, disk, zone):
    """After a passthrough reset, BLKRESETZONE makes the zone writable again on every kernel."""
    assert write(disk, zone, 0, 2) > 0
    zone.act(Action.RESET)
    data = ns.pattern(1)

    assert manage(disk, uapi.BLKRESETZONE, zone.index) == 0

    assert disk.write(zone.start, data) == len(data)
    assert zone.read(0, 1) == data


@pytest.mark.parametrize("scheduler", ["none", "mq-deadline"])
def test_queued_writes_to_a_zone(linux, ns, disk, zone, witness, faults, scheduler):
    """Queued writes to a zone are sent one at a time, though before 6.10 only under mq-deadline."""
    in_turn = scheduler == "mq-deadline" or linux.expects(TRACKS_WRITE_POINTERS)
    pieces, ring = [ns.pattern(1) for _ in range(4)], Ring(disk.process, 0)
    sqes = [
        Sqe(Op.WRITE, disk.descriptor, disk.offset(zone.start + n), buffer.address, buffer.size)
        for n, buffer in enumerate(map(disk.process.place, pieces))
    ]
    faults.add("write", hold=True)

    with disk.setting("queue/scheduler", scheduler), disk.setting("queue/nomerges", 2):
        try:
            ring.submit(*sqes)
            faults.await_held(1 if in_turn else len(sqes))
        finally:
            faults.clear()
        results = [cqe.res for cqe in ring.wait(len(sqes))]

    if in_turn:
        writes = witness.io(NvmOpcode.WRITE)
        assert all(a.completed_us <= b.time_us for a, b in itertools.pairwise(writes))
        assert results == [ns.block_size] * len(pieces)
        assert zone.read(0, len(pieces)) == b"".join(pieces)
