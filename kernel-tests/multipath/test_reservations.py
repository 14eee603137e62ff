"""The block layer's persistent reservation ioctls, and what a conflict looks like.

Linux gives a PCIe controller no Host Identifier, so the tests do: the two controllers are then
one host or two, and ANA decides which of them an ioctl reaches.
"""

import errno
import os
import struct

import pytest

from nvmelab.agent.passthrough import OpenNode
from nvmelab.agent.process import Process
from nvmelab.device.reservations import VACANT, ReservableNamespace, ReservationStatus
from nvmelab.kernel_tests.disk import Disk
from nvmelab.kernel_tests.expectations import ByVersion, since
from nvmelab.kernel_tests.kernel_log import FAILED_IO, may_log
from nvmelab.kernel_tests.multipath.subsystem import (
    CNTLIDS,
    FIRST,
    NON_OPTIMIZED,
    OPTIMIZED,
    SECOND,
    STATUS,
    TWO_CONTROLLERS,
    route,
)
from nvmelab.needs import on_bench
from nvmelab.wire import Status
from nvmelab.wire.reservations import (
    EXTENDED,
    Kind,
    Persistence,
    get_host_identifier,
    set_host_identifier,
)

pytestmark = [on_bench(TWO_CONTROLLERS), may_log("resetting controller")]

PR_STS_RESERVATION_CONFLICT = 0x18
CONFLICT = ByVersion(Status.RESERVATION_CONFLICT, {"6.2": PR_STS_RESERVATION_CONFLICT})
WRITE_ACCESS_SUFFICES = since("6.5")
READ_KEYS = ByVersion(-errno.ENOTTY, {"6.19": 0})

# linux/pr.h, whose types have NVMe's numbers.
IOC_PR_REGISTER, IOC_PR_RESERVE, IOC_PR_RELEASE = 0x401870C8, 0x401070C9, 0x401070CA
IOC_PR_PREEMPT, IOC_PR_PREEMPT_ABORT, IOC_PR_CLEAR = 0x401870CB, 0x401870CC, 0x401070CD
IOC_PR_READ_KEYS = 0xC01070CE

OURS, THEIRS = 0x1111_2222_3333_4444, 0x5555_6666_7777_8888
WE, EA = Kind.WRITE_EXCLUSIVE, Kind.EXCLUSIVE_ACCESS
NOBODY = 65534


def register(disk, key):
    """The result of IOC_PR_REGISTER."""
    return disk.ioctl(IOC_PR_REGISTER, struct.pack("<QQ8x", 0, key))


def reserve(disk, key, kind, code=IOC_PR_RESERVE):
    """The result of the reservation ioctl."""
    return disk.ioctl(code, struct.pack("<QI4x", key, kind))


def hold(disk, key, kind):
    assert (register(disk, key), reserve(disk, key, kind)) == (0, 0)


@pytest.fixture
def hosts(subsystem, process):
    """Names each controller's host, after a reset if it has another name."""

    def name(*names):
        for cntlid, wanted in zip(CNTLIDS, names, strict=True):
            node = OpenNode.open(process, subsystem.node(cntlid))
            identifier, asked = (
                wanted.ljust(EXTENDED, b"\0"),
                node.request(get_host_identifier(EXTENDED)),
            )
            assert asked.ioctl() == Status.SUCCESS
            if (present := asked.data()) != identifier:
                if any(present):
                    subsystem.reset(cntlid)
                if wanted:
                    assert node.request(set_host_identifier(identifier)).ioctl() == Status.SUCCESS

    return name


@pytest.fixture
def through(subsystem):
    """Sends all that follows through this controller."""
    return lambda chosen: subsystem.set_states(
        *(OPTIMIZED if cntlid == chosen else NON_OPTIMIZED for cntlid in CNTLIDS)
    )


@pytest.fixture(autouse=True)
def device(guest, controller, ns, hosts, through):
    """The namespace by passthrough, for its reports. There are two hosts, and the first is used."""
    hosts(b"first", b"second")
    through(FIRST)
    device = ReservableNamespace(controller, ns.nsid)
    yield device
    if not guest.agent.channel.broken:
        device.vacate(Persistence.OFF)


def test_register_reserve_release_clear(disk, device):
    """Each ioctl has its effect on the device, and registering asks for persistence."""
    assert register(disk, OURS) == 0
    assert (device.standing(), device.report().persists) == (ReservationStatus(0, {OURS}, set()), 1)

    assert reserve(disk, OURS, EA) == 0
    assert device.standing() == ReservationStatus(EA, {OURS}, {OURS})

    assert reserve(disk, OURS, EA, IOC_PR_RELEASE) == 0
    assert device.standing() == ReservationStatus(0, {OURS}, set())

    assert disk.ioctl(IOC_PR_CLEAR, struct.pack("<Q8x", OURS)) == 0
    assert device.standing() == VACANT


@pytest.mark.parametrize("code", [IOC_PR_PREEMPT, IOC_PR_PREEMPT_ABORT], ids=["preempt", "abort"])
def test_preempt(disk, device, through, code):
    """Preempting takes another host's reservation and registration."""
    hold(disk, THEIRS, WE)
    through(SECOND)
    assert register(disk, OURS) == 0

    assert disk.ioctl(code, struct.pack("<QQI4x", OURS, THEIRS, EA)) == 0

    assert device.standing() == ReservationStatus(EA, {OURS}, {OURS})


def test_conflict_of_an_ioctl(linux, disk):
    """A conflict is a positive result: the block layer's code, or on old kernels NVMe's status."""
    result = reserve(disk, OURS, WE)

    assert result > 0
    assert result & STATUS == linux.expects(CONFLICT)


@may_log(FAILED_IO, "reservation conflict")
def test_conflict_of_io(ns, disk, generic, through, witness):
    """A conflicting write gets EBADE, or the status by passthrough. It is not failed over."""
    hold(disk, THEIRS, WE)
    through(SECOND)
    lba, data = ns.place(1), ns.pattern(1)
    witness.forget()

    assert disk.write(lba, data) == -errno.EBADE
    assert generic.ioctl(ns.write_command(lba, data)) == Status.RESERVATION_CONFLICT

    assert disk.read(lba) != data
    assert set(route(witness.io())) == {SECOND}


def test_read_keys(linux, process, disk, device, through):
    """IOC_PR_READ_KEYS lists every host's key and the generation, on a kernel that has it."""
    for cntlid, key in zip(CNTLIDS, (OURS, THEIRS), strict=True):
        through(cntlid)
        assert register(disk, key) == 0
    keys = process.place(bytes(32))
    argument = process.place(struct.pack("<IIQ", 0, 4, keys.address))

    result = disk.ioctl(IOC_PR_READ_KEYS, argument)

    assert result == linux.expects(READ_KEYS)
    if not result:
        assert struct.unpack("<II8x", process.load(argument)) == (device.report().generation, 2)
        assert sorted(struct.unpack("<4Q", process.load(keys))) == [0, 0, OURS, THEIRS]


def test_who_may_register(linux, guest, ns, device):
    """Without CAP_SYS_ADMIN, registering takes a node open for writing, and a recent kernel."""
    with Process(guest.agent) as user:
        reader, writer = (Disk(guest, user, ns, flags) for flags in (os.O_RDONLY, os.O_RDWR))
        user.become(NOBODY)

        results = register(reader, THEIRS), register(writer, OURS)

    allowed = linux.expects(WRITE_ACCESS_SUFFICES)
    assert results == (-errno.EPERM, 0 if allowed else -errno.EPERM)
    assert device.standing().keys == ({OURS} if allowed else set())


def test_reservation_follows_its_host(ns, disk, hosts, through, witness):
    """Where both controllers have one Host Identifier, the holder's I/O works on either path."""
    hosts(b"first", b"first")
    hold(disk, OURS, EA)
    through(SECOND)
    lba, data = ns.place(1), ns.pattern(1)
    witness.forget()

    assert disk.write(lba, data) == len(data)

    assert disk.read(lba) == data
    assert route(witness.io()) == [SECOND, SECOND]


@may_log(FAILED_IO, "reservation conflict")
def test_paths_are_different_hosts_by_default(ns, disk, hosts, through):
    """Linux sets no Host Identifier, so a reservation on one path refuses I/O on the other."""
    hosts(b"", b"")
    hold(disk, OURS, EA)
    assert disk.try_read(0) == ns.block_size

    through(SECOND)

    assert disk.try_read(0) == -errno.EBADE
