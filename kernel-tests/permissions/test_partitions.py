"""Passthrough addresses the whole namespace, so a partition must not offer it to a user."""

import os
import struct

import pytest

from nvmelab.agent.outcome import Errno
from nvmelab.agent.passthrough import OpenNode, Request
from nvmelab.agent.process import Syscall
from nvmelab.agent.ring import Op, Ring
from nvmelab.kernel_tests.passthrough import (
    OK,
    ON_THE_BLOCK_NODE,
    PASSTHROUGH,
    block_sqe,
    by_ioctl,
    by_uring,
    outcome_of,
)
from nvmelab.kernel_tests.permissions.rules import (
    OLD_IOCTL_ON_A_PARTITION,
    UNCHECKED_SUBMIT_IO,
    UNPRIVILEGED,
)
from nvmelab.needs import on_bench
from nvmelab.wire import admin
from nvmelab.wire.identify import Cns

pytestmark = on_bench(PASSTHROUGH)

START = SIZE = 1 << 20
FIRST = START // 512
BLKPG, ADD, DELETE = 0x1269, 1, 2


@pytest.fixture
def partition(guest, root, block, paths):
    """The path of a partition. Linux is told of it directly, so there is no table."""
    extent = root.place(struct.pack("<qqi132x", START, SIZE, 1))

    def change(operation):
        argument = struct.pack("<iii4xQ", operation, 0, extent.size, extent.address)
        root.call(Syscall.IOCTL, block.descriptor, BLKPG, argument)

    change(ADD)
    yield f"{paths['block']}p1"
    if not guest.agent.channel.broken:
        change(DELETE)


@pytest.fixture
def owned(root, partition, user):
    """The partition, which `user` has open for reading and writing."""
    root.call(Syscall.CHMOD, partition, 0o666)
    yield OpenNode.open(user, partition, os.O_RDWR | os.O_DIRECT)
    user.close()


def test_user_reads_a_partition_but_cannot_pass_through(witness, ns, user, owned):
    """Block I/O works and is offset. IO64_CMD is refused, even for blocks of the partition."""
    buffer = user.reserve(ns.block_size)
    witness.forget()

    assert user.attempt(Syscall.PREAD, owned.descriptor, buffer, buffer.size, 0) == buffer.size
    assert [seen.fields["lba"] for seen in witness.io()] == [FIRST]
    assert outcome_of(witness, owned.request(ns.read_command(FIRST, 1)), by_ioctl) == Errno.EACCES


def test_vectored_ioctl_on_a_partition(witness, ns, owned):
    """IO64_CMD_VEC is refused too."""
    read = owned.request(ns.read_command(FIRST, 1), vectored=True)

    assert outcome_of(witness, read, by_ioctl) == Errno.EACCES


def test_old_ioctl_on_a_partition(linux, witness, ns, owned):
    """IO_CMD is refused, except by the kernels that leave the partition out of its check."""
    read = owned.request(ns.read_command(FIRST, 1))

    assert outcome_of(witness, read, Request.old_ioctl) == linux.expects(OLD_IOCTL_ON_A_PARTITION)


def test_submit_io_on_a_partition(linux, witness, ns, owned):
    """SUBMIT_IO is refused by the kernels that check it at all."""
    read = owned.request(ns.read_command(FIRST, 1))

    assert outcome_of(witness, read, Request.submit_io) == linux.expects(UNCHECKED_SUBMIT_IO)


def test_io_uring_block_io_stays_within_a_partition(witness, ns, user, owned):
    """A user's READ is offset. At the partition's end it finds nothing, and sends nothing."""
    ns.write(FIRST, data := ns.pattern(1))
    buffer = user.reserve(len(data))
    witness.forget()

    cqes = Ring(user).run(*(block_sqe(owned, Op.READ, buffer, at) for at in (0, SIZE)))

    assert ([cqe.res for cqe in cqes], user.load(buffer)) == ([len(data), 0], data)
    assert [seen.fields["lba"] for seen in witness.io()] == [FIRST]


@pytest.mark.parametrize("privileged", [False, True], ids=["user", "root"])
def test_partition_takes_no_uring_commands(linux, witness, ns, partition, owned, spawn, privileged):
    """A partition has no character node, and its block node refuses all four ops to anyone."""
    with spawn() as process:
        node = OpenNode.open(process, partition) if privileged else owned
        for command in (ns.read_command(FIRST, 1), admin.identify(Cns.CONTROLLER)):
            for vectored in (False, True):
                request = node.request(command, vectored=vectored)
                assert outcome_of(witness, request, by_uring) == linux.expects(ON_THE_BLOCK_NODE)
        assert process.attempt(Syscall.OPEN, partition.replace("nvme", "ng"), 0) == Errno.ENOENT


def test_user_identifies_through_a_partition(linux, witness, owned):
    """The rule for partitions does not cover admin commands."""
    identify = owned.request(admin.identify(Cns.CONTROLLER))

    assert outcome_of(witness, identify, by_ioctl) == linux.expects(UNPRIVILEGED)


def test_root_passes_through_a_partition_without_its_offset(witness, ns, partition, spawn):
    """With privilege the command is sent, and block 0 is the namespace's first."""
    data = ns.pattern(1)
    ns.write(0, data)

    with spawn() as process:
        read = OpenNode.open(process, partition).request(ns.read_command(0, 1))

        assert outcome_of(witness, read, by_ioctl) == OK
        assert read.data() == data
