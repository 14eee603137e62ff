"""IOPOLL in a guest whose driver has no poll queues, which is Linux's default."""

import pytest

from nvmelab.agent.outcome import Errno
from nvmelab.agent.ring import Op, Ring, Setup
from nvmelab.bench.trace import assert_interrupted
from nvmelab.kernel_tests.expectations import since
from nvmelab.kernel_tests.passthrough import CONFINED, OK, block_sqe, outcomes, reads_of
from nvmelab.kernel_tests.polling.support import AWAKE_MS, POLLED
from nvmelab.needs import on_bench

pytestmark = on_bench(CONFINED)

REFUSES_POLLED_BLOCK_IO = since("6.11")


def test_every_queue_has_a_vector(guest, witness):
    """The driver creates no queue without interrupts, and sysfs says that the disk cannot poll."""
    assert list(guest.agent.read_files("/sys/block/nvme*/queue/io_poll").values()) == ["0"]
    assert len(witness.vectors()) > 1
    assert witness.poll_queues() == set()


@pytest.mark.parametrize("setup", [POLLED, POLLED | Setup.SQPOLL], ids=["IOPOLL", "both"])
def test_polled_passthrough_falls_back_to_interrupts(witness, root, ns, ng, setup):
    """The commands succeed, and nothing tells the caller that they were not polled."""
    reads, buffer, data = reads_of(ns, ng, 8)
    witness.forget()

    assert outcomes(Ring(root, setup, idle_ms=AWAKE_MS).run(*reads)) == [OK] * 8
    assert_interrupted(witness, 8)
    assert root.load(buffer) == data


def test_polled_block_read_without_poll_queues(linux, witness, root, ns, block):
    """Earlier kernels fall back to an interrupt. Later ones refuse, and send nothing."""
    (cqe,) = Ring(root, Setup.IOPOLL).run(block_sqe(block, Op.READ, root.reserve(4096), 0))

    refused = linux.expects(REFUSES_POLLED_BLOCK_IO)
    assert cqe.res == (Errno.EOPNOTSUPP if refused else 4096)
    assert_interrupted(witness, 0 if refused else 1)
