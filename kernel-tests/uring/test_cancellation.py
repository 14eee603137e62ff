"""A command that the controller has cannot be taken back. One that is still in a chain can."""

import pytest

from nvmelab.agent.outcome import Errno
from nvmelab.agent.process import Syscall
from nvmelab.agent.ring import Flag, Op, Sqe, timespec
from nvmelab.kernel_tests.passthrough import OK, PASSTHROUGH, arrivals, completions, outcomes
from nvmelab.needs import on_bench
from nvmelab.wire.nvm import NvmOpcode

pytestmark = on_bench(PASSTHROUGH)
CANCEL_ALL, CANCEL_BY_DESCRIPTOR = 1, 2


@pytest.fixture
def read(witness, ns, ng):
    """A Read, and the data that it should deliver."""
    lba, data = ns.fill(blocks=8)
    request = ng.request(ns.read_command(lba, 8))
    witness.forget()
    return request, data


def timeout(root, opcode, seconds, flags=0):
    return Sqe(opcode, address=root.place(timespec(seconds)).address, length=1, flags=flags)


def assert_delivered(witness, ring, read):
    request, data = read
    assert [(cqe.tag, cqe.res) for cqe in ring.wait(1)] == [(0, OK)]
    assert request.data() == data
    assert [(seen.name, seen.status) for seen in witness.commands()] == [("Read", OK)]


def test_cancel_does_not_find_a_command_in_flight(witness, hold, ring, read):
    """ASYNC_CANCEL gives ENOENT and sends no Abort, and the command completes as usual."""
    with hold(NvmOpcode.READ):
        ring.submit(read[0].sqe())
        arrivals(witness, 1)

        assert outcomes(ring.run(Sqe(Op.ASYNC_CANCEL, address=0))) == [Errno.ENOENT]

    assert_delivered(witness, ring, read)


def test_cancel_by_descriptor_cancels_nothing(witness, hold, ring, ng, read):
    """Cancelling all requests on the node counts none."""
    everything = Sqe(Op.ASYNC_CANCEL, ng.descriptor, options=CANCEL_ALL | CANCEL_BY_DESCRIPTOR)

    with hold(NvmOpcode.READ):
        ring.submit(read[0].sqe())
        arrivals(witness, 1)

        assert [(cqe.tag, cqe.res) for cqe in ring.run(everything)] == [(1, 0)]

    assert_delivered(witness, ring, read)


def test_link_timeout_does_not_end_a_command(witness, hold, root, ring, read):
    """When it expires it gives ENOENT, not ETIME, and the command carries on."""
    with hold(NvmOpcode.READ):
        ring.submit(read[0].sqe(Flag.LINK), timeout(root, Op.LINK_TIMEOUT, 0.01))

        assert [(cqe.tag, cqe.res) for cqe in ring.wait(1)] == [(1, Errno.ENOENT)]
        arrivals(witness, 1)

    assert_delivered(witness, ring, read)


def test_completion_cancels_a_link_timeout(root, ring, read):
    """A command that completes in time disarms its timeout."""
    cqes = ring.run(read[0].sqe(Flag.LINK), timeout(root, Op.LINK_TIMEOUT, 600))

    assert outcomes(cqes) == [OK, Errno.ECANCELED]


def test_command_that_waits_in_a_chain_is_cancelled(witness, root, ring, read):
    """Cancelling the head of a chain keeps the command behind it from the controller."""
    ring.submit(timeout(root, Op.TIMEOUT, 600, Flag.LINK), read[0].sqe())

    ring.submit(Sqe(Op.ASYNC_CANCEL, address=0))

    assert [cqe.res for cqe in sorted(ring.wait(3))] == [Errno.ECANCELED, Errno.ECANCELED, 0]
    assert witness.commands() == []


def test_closing_the_node_does_not_end_a_command(witness, hold, root, ring, ng, read):
    """The ring keeps the file until the command completes."""
    with hold(NvmOpcode.READ):
        ring.submit(read[0].sqe())
        arrivals(witness, 1)
        root.call(Syscall.CLOSE, ng.descriptor)

        assert ring.poll() == []

    assert_delivered(witness, ring, read)


def test_killed_process_leaves_its_write_to_complete(witness, hold, root, ring, ns, ng):
    """The process goes, no Abort is sent, and the controller still gets the data."""
    lba, data = ns.place(8), ns.pattern(8)

    with hold(NvmOpcode.WRITE):
        ring.submit(ng.request(ns.write_command(lba, data)).sqe())
        arrivals(witness, 1)
        root.close()

    completions(witness, 1)
    assert [(seen.name, seen.status) for seen in witness.commands()] == [("Write", OK)]
    assert ns.read(lba, 8) == data
