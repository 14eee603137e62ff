"""Completions come in the device's order, not in the order of submission."""

import pytest

from nvmelab.agent.ring import Op, Ring, Setup
from nvmelab.bench.trace import assert_interrupted, assert_polled
from nvmelab.kernel_tests.faults import eventually
from nvmelab.kernel_tests.passthrough import OK, PASSTHROUGH, block_sqe, outcomes, reads_of
from nvmelab.kernel_tests.polling.support import AWAKE_MS, POLLED
from nvmelab.needs import on_bench
from nvmelab.wire.nvm import NvmOpcode

pytestmark = on_bench(PASSTHROUGH)

RINGS = pytest.mark.parametrize(
    "setup", [Setup.BIG, POLLED, POLLED | Setup.SQPOLL], ids=["interrupts", "IOPOLL", "both"]
)


def assert_route(witness, setup, count):
    (assert_polled if setup & Setup.IOPOLL else assert_interrupted)(witness, count)


def overtake(hold, ring, read, write):
    """Submit a read and then a write, and return their CQEs. The write's has to come first."""
    with hold(NvmOpcode.READ):
        ring.submit(read, write)
        early = eventually(ring.poll, "the write's overtaking")
    return early + ring.wait(1)


@RINGS
def test_quick_command_overtakes_a_slow_one(witness, hold, root, ns, ng, setup):
    """A Write's CQE is posted while the controller still has the Read before it."""
    lba, data = ns.fill(blocks=1)
    read = ng.request(ns.read_command(lba, 1))
    write = ng.request(ns.write_command(ns.place(1), ns.pattern(1)))
    witness.forget()

    cqes = overtake(hold, Ring(root, setup, idle_ms=AWAKE_MS), read.sqe(), write.sqe())

    assert [(cqe.tag, cqe.res) for cqe in cqes] == [(1, OK), (0, OK)]
    assert_route(witness, setup, 2)
    assert read.data() == data


def test_quick_block_write_overtakes_a_slow_polled_read(witness, hold, root, ns, block):
    """On the block node, a polled write completes while the controller has the read before it."""
    read = block_sqe(block, Op.READ, root.reserve(4096), 0)
    write = block_sqe(block, Op.WRITE, root.place(ns.pattern(8)), 1 << 20)

    cqes = overtake(hold, Ring(root, Setup.IOPOLL), read, write)

    assert [(cqe.tag, cqe.res) for cqe in cqes] == [(1, 4096), (0, 4096)]
    assert_polled(witness, 2)


@RINGS
def test_random_latency_shuffles_completions(witness, latency, root, ns, ng, setup):
    """32 Reads that the device completes in another order are reaped out of order, and intact."""
    ring = Ring(root, setup, idle_ms=AWAKE_MS)
    latency(read={"min": "1ms", "median": "30ms", "p99": "80ms"})

    def shuffled():
        reads, buffer, data = reads_of(ns, ng, 32)
        witness.forget()

        ring.submit(*reads)
        cqes = ring.wait(32)

        tags = [cqe.tag % 32 for cqe in cqes]
        assert (sorted(tags), outcomes(cqes)) == (list(range(32)), [OK] * 32)
        assert_route(witness, setup, 32)
        assert root.load(buffer) == data
        return tags != sorted(tags)

    # A poller that looks only when all have completed may post them in the order of submission.
    eventually(shuffled, "a CQE out of order")
