"""IOPOLL means a poll queue and no interrupt. These tests fail in a guest without poll queues.

They run on the run's own device and guest.
"""

import pytest

from nvmelab.agent.ring import Op, Ring, Setup
from nvmelab.bench.trace import assert_interrupted, assert_polled
from nvmelab.device import BlockNamespace
from nvmelab.kernel_tests.passthrough import OK, block_sqe, outcomes, reads_of
from nvmelab.kernel_tests.polling.support import POLLED


@pytest.fixture
def ns(controller, request):
    """The first NVM namespace, unless it has metadata or blocks that the block node may refuse."""
    namespace = BlockNamespace.first(controller, request.node.name)
    if namespace.layout.metadata_size or namespace.block_size > 4096:
        pytest.skip("the test needs blocks of at most 4 KiB without metadata")
    return namespace


def test_polled_passthrough_raises_no_interrupt(witness, root, ns, ng):
    """A Write and a batch of Reads on an IOPOLL ring land on a poll queue, and no vector fires."""
    ring, (reads, buffer, data) = Ring(root, POLLED), reads_of(ns, ng, 16)
    lba, written = ns.place(1), ns.pattern(1)
    write = ng.request(ns.write_command(lba, written))
    witness.forget()

    cqes = ring.run(write.sqe()) + ring.run(*reads)

    assert outcomes(cqes) == [OK] * 17
    assert_polled(witness, 17)
    assert (root.load(buffer), ns.read(lba, 1)) == (data, written)


def test_polled_block_io_raises_no_interrupt(witness, root, ns, block):
    """A polled direct write and read of the block node land on a poll queue, with no interrupt."""
    ring, offset, data = Ring(root, Setup.IOPOLL), ns.place(1) * ns.block_size, ns.pattern(1)
    buffer = root.reserve(len(data))
    witness.forget()

    cqes = ring.run(block_sqe(block, Op.WRITE, root.place(data), offset))
    cqes += ring.run(block_sqe(block, Op.READ, buffer, offset))

    assert [cqe.res for cqe in cqes] == [len(data)] * 2
    assert_polled(witness, 2)
    assert root.load(buffer) == data


def test_other_io_is_not_polled(witness, root, ring, ns, ng, block):
    """An ordinary ring and an ioctl complete by interrupt, though a poll queue is there."""
    assert witness.poll_queues(), "the driver has no poll queue to avoid"
    read = ng.request(ns.read_command(0, 1))
    block_read = block_sqe(block, Op.READ, root.reserve(ns.block_size), 0)
    witness.forget()

    results = [ring.run(sqe)[0].res for sqe in (read.sqe(), block_read)] + [read.ioctl()]

    assert results == [OK, ns.block_size, OK]
    assert_interrupted(witness, 3)
