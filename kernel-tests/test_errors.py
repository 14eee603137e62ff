"""What becomes of an error status: retries and an errno for block I/O, and none for passthrough."""

import errno
import os

import pytest

from nvmelab.device import BlockNamespace, Controller
from nvmelab.kernel_tests.benches import BARE, MANY, Many, each
from nvmelab.kernel_tests.expectations import ByVersion
from nvmelab.kernel_tests.faults import eventually
from nvmelab.kernel_tests.kernel_log import FAILED_IO, may_log
from nvmelab.needs import on_bench
from nvmelab.paths.kernel import open_path
from nvmelab.wire import Status
from nvmelab.wire.nvm import NvmOpcode

pytestmark = [on_bench(MANY), may_log(FAILED_IO)]

SIZE_LIMIT_ERRNO = ByVersion(
    -errno.EOPNOTSUPP, {"6.12.34": -errno.EIO, "6.13": -errno.EOPNOTSUPP, "6.16": -errno.EIO}
)

RETRIES = 5
"""The default of nvme_core.max_retries."""
COMMAND_INTERRUPTED, HOST_PATH_ERROR = 0x021, 0x370
ERRNOS = {
    Status.INVALID_OPCODE: errno.EOPNOTSUPP,
    Status.INVALID_FIELD: errno.EOPNOTSUPP,
    Status.INVALID_NAMESPACE_OR_FORMAT: errno.EOPNOTSUPP,
    Status.CONFLICTING_ATTRIBUTES: errno.EOPNOTSUPP,
    Status.LBA_OUT_OF_RANGE: errno.EREMOTEIO,
    Status.NAMESPACE_NOT_READY: errno.EREMOTEIO,
    COMMAND_INTERRUPTED: errno.EREMOTEIO,
    Status.CAPACITY_EXCEEDED: errno.ENOSPC,
    Status.WRITE_FAULT: errno.ENODATA,
    Status.UNRECOVERED_READ_ERROR: errno.ENODATA,
    Status.DEALLOCATED_OR_UNWRITTEN_BLOCK: errno.ENODATA,
    Status.ACCESS_DENIED: errno.ENODATA,
    Status.WRITE_TO_READ_ONLY_RANGE: errno.ENODATA,
    Status.COMPARE_FAILURE: errno.ENODATA,
    Status.GUARD_CHECK_ERROR: errno.EILSEQ,
    Status.APPLICATION_TAG_CHECK_ERROR: errno.EILSEQ,
    Status.REFERENCE_TAG_CHECK_ERROR: errno.EILSEQ,
    Status.INVALID_PROTECTION_INFORMATION: errno.EILSEQ,
    Status.RESERVATION_CONFLICT: errno.EBADE,
    HOST_PATH_ERROR: errno.ENOLINK,
    Status.TOO_MANY_ACTIVE_ZONES: errno.EOVERFLOW,
    Status.TOO_MANY_OPEN_ZONES: errno.ETOOMANYREFS,
    Status.INTERNAL_ERROR: errno.EIO,
    Status.NAMESPACE_IS_WRITE_PROTECTED: errno.EIO,
    Status.ZONE_INVALID_WRITE: errno.EIO,
    Status.STORAGE_TAG_CHECK_ERROR: errno.EIO,
}


def statuses(witness):
    """The statuses of the commands that reached the drive."""
    return [command.status for command in witness.io()]


@pytest.fixture
def assert_silent(disk, witness, faults, kernel_log):
    """Checks that Linux logs no failed I/O during an action, although it was free to.

    Those messages are rate-limited. So the action counts only if an error straight after it gets
    the driver's line and the block layer's, and no message has been suppressed in between.
    """

    def said():
        return kernel_log.matching(f"{FAILED_IO}|callbacks suppressed")

    def counts(action):
        faults.clear()
        witness.forget()
        earlier = len(said())
        action()
        assert [line for line in said()[earlier:] if "suppressed" not in line] == []
        faults.add("read", status=Status.INTERNAL_ERROR, times=1)
        assert disk.try_read(0) == -errno.EIO
        return ["suppressed" in line for line in said()[earlier:]] == [False, False]

    return lambda action: eventually(lambda: counts(action), "the logging of an error")


# These come first, so that they need not wait for the rate limit that the others use up.
def test_block_io_is_retried_until_it_succeeds(ns, disk, witness, faults, assert_silent):
    """Errors without DNR are retried in silence, and the write's data is intact."""
    lba = ns.place(1)

    def write():
        data = ns.pattern(1)
        faults.add("write", status=Status.INTERNAL_ERROR, do_not_retry=False, times=RETRIES)
        assert disk.write(lba, data) == len(data)
        assert statuses(witness) == [Status.INTERNAL_ERROR] * RETRIES + [Status.SUCCESS]
        assert ns.read(lba, 1) == data

    assert_silent(write)


@pytest.mark.parametrize("name", ["ioctl", "uring"])
@pytest.mark.parametrize("dnr", [False, True], ids=["retry", "dnr"])
def test_passthrough_is_never_retried(guest, witness, faults, assert_silent, name, dnr):
    """Passthrough gets the status and its DNR bit from the one attempt, and nothing is logged."""
    ns = BlockNamespace(Controller(open_path(name, guest.agent)), Many.PLAIN)

    def read():
        faults.add("read", status=Status.INTERNAL_ERROR, do_not_retry=dnr, times=1)
        answer = ns.submit(ns.read_command(0, 1))
        assert (answer.status, answer.do_not_retry) == (Status.INTERNAL_ERROR, dnr)
        assert statuses(witness) == [Status.INTERNAL_ERROR]

    assert_silent(read)


@pytest.mark.parametrize("number", dict.fromkeys(ERRNOS.values()), ids=errno.errorcode.get)
def test_status_becomes_an_errno(disk, faults, number):
    """A direct read or write that fails gives the errno for its status."""
    data = disk.ns.pattern(1)
    for status in (status for status in ERRNOS if ERRNOS[status] == number):
        faults.add("read,write", status=status, times=2)

        assert (disk.try_read(0), disk.write(0, data)) == (-number, -number), f"{status:#x}"


def test_errno_of_command_size_limit_exceeded(linux, disk, faults):
    """Older kernels take status 183h for an unsupported command, and newer ones give EIO."""
    faults.add("read", status=Status.COMMAND_SIZE_LIMIT_EXCEEDED)

    assert disk.try_read(0) == linux.expects(SIZE_LIMIT_ERRNO)


@may_log("Buffer I/O error")
def test_buffered_read_gives_eio(disk, faults):
    """Through the page cache, a media error is EIO and not ENODATA."""
    faults.add("read", status=Status.UNRECOVERED_READ_ERROR)

    assert disk.reopened(os.O_RDONLY).try_read(1000) == -errno.EIO


def test_failed_flush_fails_fsync(disk, faults):
    """fsync reports a Flush that the controller fails."""
    faults.add("flush", status=Status.INTERNAL_ERROR, times=1)

    assert disk.fsync() == -errno.EIO
    assert disk.fsync() == 0


def test_block_io_gives_up_after_five_retries(disk, witness, faults):
    """A read that always fails without DNR is sent six times."""
    faults.add("read", status=Status.INTERNAL_ERROR, do_not_retry=False)

    assert disk.try_read(0) == -errno.EIO

    assert statuses(witness) == [Status.INTERNAL_ERROR] * (1 + RETRIES)


@on_bench(BARE)
def test_max_retries_sets_the_number_of_retries(disk, witness, faults):
    """With nvme_core.max_retries=2, the read is sent three times."""
    faults.add("read", status=Status.INTERNAL_ERROR, do_not_retry=False)

    assert disk.try_read(0) == -errno.EIO

    assert statuses(witness) == [Status.INTERNAL_ERROR] * 3


def test_do_not_retry_is_obeyed(disk, witness, faults):
    """Block I/O that fails with DNR is sent once."""
    faults.add("read", status=Status.INTERNAL_ERROR, do_not_retry=True, times=1)

    assert disk.try_read(0) == -errno.EIO

    assert statuses(witness) == [Status.INTERNAL_ERROR]


@may_log("(guard|ref) tag error")
@each(Many.TYPE_1, Many.WIDE_TYPE_1)
@pytest.mark.parametrize("part", ["data", "guard", "reference-tag"])
def test_linux_finds_corruption_that_the_controller_missed(ns, disk, witness, faults, part):
    """A Read that succeeds with a flipped bit gives EILSEQ, from Linux's own verification."""
    lba, data = ns.fill(1)
    faults.add("read", corrupt=part, offset=1, flip=0x10, times=1)

    assert disk.try_read(lba) == -errno.EILSEQ

    assert [command.status for command in witness.io(NvmOpcode.READ)] == [Status.SUCCESS]
    assert disk.read(lba) == data
