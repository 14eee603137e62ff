"""Which path a command takes, as the emulator's trace shows."""

import errno
import os

import pytest

from nvmelab.agent.process import Syscall
from nvmelab.agent.ring import Ring, Setup
from nvmelab.kernel_tests.expectations import ByVersion
from nvmelab.kernel_tests.multipath.subsystem import (
    FIRST,
    INACCESSIBLE,
    NON_OPTIMIZED,
    OPTIMIZED,
    SECOND,
    TWO_CONTROLLERS,
    Writes,
    route,
)
from nvmelab.needs import on_bench
from nvmelab.wire import Status

pytestmark = on_bench(TWO_CONTROLLERS)

QUEUE_DEPTH_POLICY = ByVersion(-errno.EINVAL, {"6.11": "accepted"})
ALTERNATING = ([FIRST, SECOND] * 3, [SECOND, FIRST] * 3)


def route_of_reads(disk, witness):
    """The controller that each Read reached."""
    witness.forget()
    for lba in range(6):
        disk.read(lba)
    return route(witness.io())


@pytest.mark.parametrize("policy", ["numa", "round-robin"])
def test_optimized_path_is_preferred(subsystem, disk, witness, policy):
    """Block I/O takes only the optimized path, and moves when the other becomes that."""
    subsystem.write(subsystem.sysfs / "iopolicy", policy)

    subsystem.set_states(OPTIMIZED, NON_OPTIMIZED)
    assert route_of_reads(disk, witness) == [FIRST] * 6

    subsystem.set_states(NON_OPTIMIZED, OPTIMIZED)
    assert route_of_reads(disk, witness) == [SECOND] * 6


def test_non_optimized_path_is_the_fallback(subsystem, disk, witness):
    """With no optimized path, block I/O takes a non-optimized one and never tries the other."""
    subsystem.set_states(INACCESSIBLE, NON_OPTIMIZED)

    assert route_of_reads(disk, witness) == [SECOND] * 6


def test_each_group_has_its_own_path(subsystem, open_disk, ns_of, witness):
    """Namespaces of different ANA groups take different controllers at the same time."""
    subsystem.set_states(OPTIMIZED, NON_OPTIMIZED, nsid=1)
    subsystem.set_states(NON_OPTIMIZED, OPTIMIZED, nsid=2)

    routes = [set(route_of_reads(open_disk(ns_of(nsid)), witness)) for nsid in (1, 2)]

    assert routes == [{FIRST}, {SECOND}]


def test_default_policy_keeps_to_one_path(subsystem, disk, witness):
    """The default policy, numa, uses only one of two optimized paths."""
    assert subsystem.read("/sys/module/nvme_core/parameters/iopolicy") == "numa"

    assert route_of_reads(disk, witness) in ([FIRST] * 6, [SECOND] * 6)


def test_round_robin(subsystem, disk, witness):
    """With round-robin, block I/O alternates between two optimized paths."""
    subsystem.write(subsystem.sysfs / "iopolicy", "round-robin")

    assert route_of_reads(disk, witness) in ALTERNATING


def test_queue_depth(linux, subsystem, process, disk, witness, faults):
    """With queue-depth, block I/O avoids the path that is busy. Older kernels refuse the policy."""
    policy = process.open(f"{subsystem.sysfs}/iopolicy", os.O_WRONLY)

    result = process.attempt(Syscall.WRITE, policy, "queue-depth", len("queue-depth"))

    assert ("accepted" if result > 0 else result) == linux.expects(QUEUE_DEPTH_POLICY)
    if result > 0:
        faults.add("write", hold=True)
        write = Writes(disk, 1)
        faults.await_held(1)
        (busy,) = route(witness.io())
        assert route_of_reads(disk, witness) == [1 - busy] * 6
        faults.clear()
        write.verify()


def test_character_node_follows_ana(subsystem, ns, send, witness):
    """Passthrough on the head's character node takes the optimized path."""
    for states in ((OPTIMIZED, NON_OPTIMIZED), (NON_OPTIMIZED, OPTIMIZED)):
        subsystem.set_states(*states)
        assert send(ns.read_command(0, 1)) == Status.SUCCESS

    assert route(witness.io()) == [FIRST, SECOND]


def test_character_node_follows_the_policy(subsystem, ns, send, witness):
    """Linux chooses a path for each passthrough command, so round-robin alternates them."""
    subsystem.write(subsystem.sysfs / "iopolicy", "round-robin")

    results = [send(ns.read_command(lba, 1)) for lba in range(6)]

    assert results == [Status.SUCCESS] * 6
    assert route(witness.io()) in ALTERNATING


def test_character_node_polls(subsystem, process, ns, generic, witness):
    """On an IOPOLL ring, passthrough on the head reaches a poll queue of the optimized path."""
    subsystem.set_states(NON_OPTIMIZED, OPTIMIZED)
    request = generic.node.request(ns.read_command(0, 1))

    (cqe,) = Ring(process, Setup.BIG | Setup.IOPOLL).run(request.sqe())

    (read,) = witness.io()
    assert (cqe.res, read.controller) == (Status.SUCCESS, SECOND)
    assert read.sqid in witness.poll_queues()
