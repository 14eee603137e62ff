"""The four command ops, the rings that can carry them, and what Linux refuses."""

import os
from dataclasses import replace

import pytest

from nvmelab.agent import uapi
from nvmelab.agent.batch import Buffer
from nvmelab.agent.outcome import Errno
from nvmelab.agent.passthrough import OpenNode
from nvmelab.agent.ring import CQE_IS_BIG, Flag, Op, Ring, Setup, Sqe
from nvmelab.command import Command
from nvmelab.kernel_tests.expectations import ByVersion
from nvmelab.kernel_tests.passthrough import (
    OK,
    ON_THE_BLOCK_NODE,
    PASSTHROUGH,
    by_uring,
    outcome_of,
    outcomes,
    setup_outcome,
    through,
)
from nvmelab.needs import on_bench
from nvmelab.wire import Status, admin
from nvmelab.wire.identify import Cns

pytestmark = on_bench(PASSTHROUGH)

MIXED_CQES = ByVersion(Errno.EINVAL, {"6.18": OK})
MIXED_SQES = ByVersion(Errno.EINVAL, {"6.19": OK})
IDENTIFY = admin.identify(Cns.CONTROLLER)


def test_io_op(witness, ns, ng):
    """NVME_URING_CMD_IO writes and reads blocks, each with one command on an I/O queue."""
    lba, data = ns.place(16), ns.pattern(16)
    read = ng.request(ns.read_command(lba, 16))

    assert outcome_of(witness, ng.request(ns.write_command(lba, data)), by_uring) == OK
    assert outcome_of(witness, read, by_uring) == OK
    assert read.data() == ns.read(lba, 16) == data


def test_vectored_io_op(witness, root, ns, ng):
    """NVME_URING_CMD_IO_VEC gathers and scatters in the order of its iovecs, in one command."""
    lba, data = ns.place(32), ns.pattern(32)
    sources = [root.reserve(size) for size in (4096, 8192, 4096)][::-1]
    read = ng.request(ns.read_command(lba, 32), root.reserve(12288), root.reserve(4096))

    assert outcome_of(witness, ng.request(ns.write_command(lba, data), *sources), by_uring) == OK
    assert outcome_of(witness, read, by_uring) == OK
    assert read.data() == ns.read(lba, 32) == data


def test_admin_op(witness, controller, ctrl):
    """NVME_URING_CMD_ADMIN goes to the admin queue, and returns what the ioctl does."""
    identify = ctrl.request(IDENTIFY)

    assert outcome_of(witness, identify, by_uring) == OK
    assert identify.data() == controller.identify(Cns.CONTROLLER)


def test_vectored_admin_op(witness, root, controller, ctrl):
    """NVME_URING_CMD_ADMIN_VEC scatters a structure over uneven pieces."""
    identify = ctrl.request(IDENTIFY, *(root.reserve(size) for size in (64, 1000, 3032)))

    assert outcome_of(witness, identify, by_uring) == OK
    assert identify.data() == controller.identify(Cns.CONTROLLER)


def test_dwords_arrive_as_given(witness, ns, ng):
    """Linux does not interpret a command: dwords 10 to 15 reach the controller unchanged."""
    dwords = {f"cdw{number}": ns.random.getrandbits(32) | 1 for number in range(10, 16)}
    vendor = ng.request(Command(0x80, ns.nsid, **dwords))

    assert outcome_of(witness, vendor, by_uring) == Status.INVALID_OPCODE
    assert witness.io()[0].fields == dwords


@pytest.mark.parametrize("setup", [Setup.CQE32, Setup.SQE128, 0], ids=["CQE32", "SQE128", "none"])
def test_ring_needs_both_big_entries(witness, root, ns, ng, ctrl, setup):
    """A ring that lacks big SQEs or big CQEs carries neither I/O nor admin commands."""
    send = through(Ring(root, setup))

    assert outcome_of(witness, ng.request(ns.flush_command()), send) == Errno.EOPNOTSUPP
    assert outcome_of(witness, ctrl.request(IDENTIFY), send) == Errno.EOPNOTSUPP


def test_mixed_cq_stands_in_for_big_cqes(linux, witness, root, ns, ng):
    """On a CQE_MIXED ring a command gets a big CQE and a NOP a small one, if there is the flag."""
    setup = Setup.SQE128 | Setup.CQE_MIXED

    made = setup_outcome(root, setup)
    assert made == linux.expects(MIXED_CQES)
    if made == OK:
        cqes = Ring(root, setup).run(ng.request(ns.flush_command()).sqe(), Sqe(Op.NOP))
        assert [(cqe.res, cqe.flags) for cqe in cqes] == [(OK, CQE_IS_BIG), (0, 0)]
        assert len(witness.io()) == 1


def test_mixed_sq_stands_in_for_big_sqes(linux, witness, root, ns, ng):
    """On an SQE_MIXED ring, if there is the flag, a command needs the opcode URING_CMD128."""
    setup = Setup.SQE_MIXED | Setup.CQE32
    lba, data = ns.fill(blocks=1)
    read = ng.request(ns.read_command(lba, 1))

    made = setup_outcome(root, setup)
    assert made == linux.expects(MIXED_SQES)
    if made == OK:
        ring = Ring(root, setup)
        assert outcome_of(witness, read, through(ring)) == Errno.EOPNOTSUPP
        assert outcome_of(witness, read, through(ring, opcode=Op.URING_CMD128)) == OK
        assert read.data() == data


@pytest.mark.parametrize(
    "setup",
    [Setup.COOP_TASKRUN, Setup.SINGLE_ISSUER | Setup.DEFER_TASKRUN],
    ids=["COOP_TASKRUN", "DEFER_TASKRUN"],
)
def test_ring_that_runs_its_task_work_late(witness, root, ns, ng, setup):
    """Completions need task work, and arrive also on the rings that put it off."""
    lba, data = ns.fill(blocks=1)
    read = ng.request(ns.read_command(lba, 1))

    assert outcome_of(witness, read, through(Ring(root, Setup.BIG | setup))) == OK
    assert read.data() == data


@pytest.mark.parametrize("vectored", [False, True], ids=["plain", "vectored"])
def test_each_op_has_its_own_node(witness, ns, ng, ctrl, vectored):
    """Unlike the ioctls, admin ops are unknown to /dev/ngXnY, and I/O ops to /dev/nvmeX."""
    misplaced = [
        ng.request(IDENTIFY, vectored=vectored),
        ctrl.request(ns.read_command(0, 1), vectored=vectored),
    ]

    assert [outcome_of(witness, request, by_uring) for request in misplaced] == [Errno.ENOTTY] * 2


def test_ioctl_number_is_no_op(witness, ring, ns, ng):
    """An unknown cmd_op, such as the number of the ioctl, is refused."""
    send = through(ring, offset=uapi.NVME_IOCTL_IO64_CMD)

    assert outcome_of(witness, ng.request(ns.flush_command()), send) == Errno.ENOTTY


def test_block_node_takes_no_nvme_ops(linux, witness, ns, block):
    """All four ops are refused on /dev/nvmeXnY."""
    for command in (ns.read_command(0, 1), IDENTIFY):
        for vectored in (False, True):
            request = block.request(command, vectored=vectored)
            assert outcome_of(witness, request, by_uring) == linux.expects(ON_THE_BLOCK_NODE)


def test_path_descriptor_takes_no_commands(guest, witness, root, ns):
    """A descriptor that was opened with O_PATH, which needs no access, is no way in."""
    node = OpenNode.open(root, guest.nodes.namespace(ns.nsid).generic, os.O_PATH)

    assert outcome_of(witness, node.request(ns.flush_command()), by_uring) == Errno.EBADF


def test_command_flags_are_refused(witness, ns, ng):
    """The caller can neither fuse commands nor choose between PRPs and SGLs."""
    read = ng.request(ns.read_command(0, 1))
    fused_first, fused_second, sgl = 0x01, 0x02, 0x40

    for flags in (fused_first, fused_second, sgl):
        assert outcome_of(witness, replace(read, flags=flags), by_uring) == Errno.EINVAL


def test_reserved_parts_of_the_sqe_are_refused(witness, ring, ns, ng):
    """The padding after cmd_op, and unknown bits of uring_cmd_flags, have to be zero."""
    flush = ng.request(ns.flush_command())

    for fields in ({"offset": 1 << 32 | flush.sqe().offset}, {"options": 1 << 7}):
        assert outcome_of(witness, flush, through(ring, **fields)) == Errno.EINVAL


def test_reserved_parts_of_the_command_are_ignored(witness, ring, ns, ng):
    """rsvd1 and rsvd2 of struct nvme_uring_cmd may hold anything."""
    flush = ng.request(ns.flush_command())
    command = bytearray(flush.sqe().command)
    command[2:4], command[68:72] = b"\xff" * 2, b"\xff" * 4

    assert outcome_of(witness, flush, through(ring, command=bytes(command))) == OK


def test_command_without_a_length_has_no_buffer(witness, ns, ng):
    """With data_len 0 the address is not looked at."""
    flush = replace(ng.request(ns.flush_command()), pointer=Buffer(0x1000, 0))

    assert outcome_of(witness, flush, by_uring) == OK


def test_command_forced_to_a_worker(witness, ring, ns, ng):
    """With IOSQE_ASYNC a worker thread sends the command, from the submitter's memory."""
    lba, data = ns.place(8), ns.pattern(8)
    write = ng.request(ns.write_command(lba, data))

    assert outcome_of(witness, write, through(ring, flags=Flag.ASYNC)) == OK
    assert ns.read(lba, 8) == data


def test_one_ring_serves_every_node(witness, ring, ns, ng, ctrl, block):
    """An admin command, an I/O command and a block read go in one submission."""
    lba, data = ns.fill(blocks=8)
    read, buffer = ng.request(ns.read_command(lba, 8)), ring.process.reserve(len(data))
    block_read = Sqe(Op.READ, block.descriptor, lba * ns.block_size, buffer.address, buffer.size)
    witness.forget()

    *commands, last = ring.run(ctrl.request(IDENTIFY).sqe(), read.sqe(), block_read)

    assert (outcomes(commands), last.res) == ([OK, OK], len(data))
    assert read.data() == ring.process.load(buffer) == data
    assert (len(witness.admin()), len(witness.io())) == (1, 2)
