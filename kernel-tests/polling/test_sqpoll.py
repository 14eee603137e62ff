"""SQPOLL: a kernel thread takes entries from the SQ, and with IOPOLL reaps them too."""

import pytest

from nvmelab.agent.outcome import Errno
from nvmelab.agent.process import Syscall
from nvmelab.agent.ring import Op, Ring, Setup, Sqe
from nvmelab.bench.trace import assert_interrupted, assert_polled
from nvmelab.kernel_tests.expectations import file_has
from nvmelab.kernel_tests.faults import eventually
from nvmelab.kernel_tests.passthrough import OK, PASSTHROUGH, block_sqe, outcomes, reads_of
from nvmelab.kernel_tests.polling.support import AWAKE_MS, POLLED
from nvmelab.needs import on_bench
from nvmelab.wire import admin
from nvmelab.wire.identify import Cns

pytestmark = on_bench(PASSTHROUGH)

SECCOMP = file_has("/proc/self/status", "Seccomp_filters:")


@pytest.fixture
def without_system_calls(linux, witness, root):
    """Runs entries on a new SQPOLL ring, after seccomp has taken io_uring_enter away."""
    linux.require(SECCOMP, "seccomp filters (CONFIG_SECCOMP_FILTER)")

    def run(setup, *sqes):
        ring, cqes = Ring(root, setup | Setup.SQPOLL, idle_ms=AWAKE_MS), []
        # The thread starts asleep.
        ring.run(Sqe(Op.NOP))
        root.forbid(Syscall.IO_URING_ENTER)
        assert root.attempt(Syscall.IO_URING_ENTER, ring.descriptor) == Errno.EPERM
        witness.forget()

        ring.push(*sqes)

        eventually(
            lambda: cqes.extend(ring.peek()) or len(cqes) == len(sqes), "the posting of every CQE"
        )
        return sorted(cqes)

    return run


def test_sqpoll_submits_without_system_calls(witness, root, ns, ng, without_system_calls):
    """Commands are sent and reaped through memory alone. They still complete by interrupt."""
    reads, buffer, data = reads_of(ns, ng, 16)

    assert outcomes(without_system_calls(Setup.BIG, *reads)) == [OK] * 16
    assert_interrupted(witness, 16)
    assert root.load(buffer) == data


def test_sqpoll_sends_admin_commands(witness, controller, ctrl, without_system_calls):
    """With SQPOLL, an admin command is sent and reaped through memory alone."""
    identify = ctrl.request(admin.identify(Cns.CONTROLLER))

    assert outcomes(without_system_calls(Setup.BIG, identify.sqe())) == [OK]
    assert [seen.name for seen in witness.commands()] == ["Identify"]
    assert identify.data() == controller.identify(Cns.CONTROLLER)


def test_sqpoll_with_iopoll(witness, root, ns, ng, without_system_calls):
    """Together they do passthrough with neither a system call nor an interrupt."""
    reads, buffer, data = reads_of(ns, ng, 16)

    assert outcomes(without_system_calls(POLLED, *reads)) == [OK] * 16
    assert_polled(witness, 16)
    assert root.load(buffer) == data


def test_sqpoll_with_iopoll_for_block_io(witness, root, ns, block, without_system_calls):
    """And a direct read of the block node."""
    lba, data = ns.fill(blocks=8, alignment=8)
    buffer = root.reserve(len(data))

    read = block_sqe(block, Op.READ, buffer, lba * ns.block_size)
    (cqe,) = without_system_calls(Setup.IOPOLL, read)

    assert (cqe.res, root.load(buffer)) == (len(data), data)
    assert_polled(witness, 1)


def test_ordinary_ring_needs_a_system_call(witness, ring, ns, ng):
    """Without SQPOLL, an entry stays in the SQ until io_uring_enter."""
    slots = ring.push(ng.request(ns.flush_command()).sqe())

    assert (ring.poll(), witness.io()) == ([], [])
    assert ring.enter(slots) == 1
    assert outcomes(ring.wait(1)) == [OK]


def test_idle_thread_has_to_be_woken(guest, witness, root, ns, ng):
    """After its idle time the thread asks for a wake-up, and takes nothing until it gets one."""
    ring = Ring(root, Setup.BIG | Setup.SQPOLL, idle_ms=1)
    flush = ng.request(ns.flush_command()).sqe()
    assert outcomes(ring.run(flush)) == [OK]

    def asleep():
        threads = guest.agent.read_files(f"/proc/{root.pid}/task/*/stat").values()
        return ring.needs_wakeup and any("(iou-sqp" in text and ") S " in text for text in threads)

    eventually(asleep, "the SQ thread's sleep")
    slots = ring.push(flush)

    assert (ring.peek(), len(witness.io())) == ([], 1)
    ring.enter(slots)
    assert (outcomes(ring.wait(1)), len(witness.io())) == ([OK], 2)
