"""Many commands at once, and more than there is room for."""

from collections import Counter
from dataclasses import replace

import pytest

from nvmelab.agent.outcome import Errno
from nvmelab.agent.ring import Ring, Setup
from nvmelab.kernel_tests.faults import eventually
from nvmelab.kernel_tests.passthrough import (
    OK,
    PASSTHROUGH,
    arrivals,
    completions,
    outcomes,
    reads_of,
)
from nvmelab.needs import on_bench
from nvmelab.wire import Status, admin
from nvmelab.wire.features import Fid
from nvmelab.wire.nvm import NvmOpcode

pytestmark = on_bench(PASSTHROUGH)
TAGS = 63
"""One less than the entries of the bench's queues."""


def test_batch_is_in_flight_together(witness, hold, root, ring, ns, ng):
    """One system call puts 32 Reads on the controller at once, and each gets its own data."""
    sqes, buffer, data = reads_of(ns, ng, 32)
    witness.forget()

    with hold(NvmOpcode.READ):
        assert ring.enter(ring.push(*sqes)) == len(sqes)
        assert [seen.status for seen in arrivals(witness, len(sqes))] == [None] * len(sqes)

    assert outcomes(ring.wait(len(sqes))) == [OK] * len(sqes)
    assert root.load(buffer) == data


def test_errors_stay_with_their_commands(witness, ring, ns, ng):
    """A status and an errno in the middle of a batch affect nothing else."""
    good, beyond = (ng.request(ns.read_command(lba, 1)) for lba in (0, ns.blocks))
    batch = [good, beyond, good, replace(good, flags=1), good]

    cqes = ring.run(*(request.sqe() for request in batch))

    assert outcomes(cqes) == [OK, Status.LBA_OUT_OF_RANGE, OK, Errno.EINVAL, OK]
    assert len(witness.io()) == 4


@pytest.mark.parametrize(
    ("setup", "taken"), [(0, 2), (Setup.SUBMIT_ALL, 3)], ids=["default", "SUBMIT_ALL"]
)
def test_malformed_sqe_ends_a_submission(witness, root, ns, ng, setup, taken):
    """Entries after one that cannot be prepared stay in the SQ, unless the ring has SUBMIT_ALL."""
    ring, flush = Ring(root, Setup.BIG | setup), ng.request(ns.flush_command()).sqe()

    assert ring.enter(ring.push(flush, replace(flush, options=1 << 7), flush)) == taken
    assert outcomes(sorted(ring.wait(taken))) == [OK, Errno.EINVAL, OK][:taken]
    assert len(witness.io()) == taken - 1


def test_more_commands_than_tags(witness, hold, root, ns, ng):
    """Commands wait for a tag without an error. No queue overfills, and each is sent once."""
    count = 3 * TAGS
    ring = Ring(root, entries=256)
    sqes, buffer, data = reads_of(ns, ng, count)
    witness.forget()

    def deepest():
        """The largest number of commands on one queue."""
        return max(Counter(seen.sqid for seen in witness.io()).values(), default=0)

    with hold(NvmOpcode.READ):
        assert ring.enter(ring.push(*sqes)) == count
        eventually(lambda: deepest() >= TAGS, "the filling of a queue")
        assert ring.poll() == []
        assert deepest() == TAGS

    assert outcomes(ring.wait(count)) == [OK] * count
    assert root.load(buffer) == data
    assert len({seen.fields["lba"] for seen in witness.io()}) == len(witness.io()) == count


def test_more_admin_commands_than_tags(witness, ring, ctrl):
    """A batch of twice the admin queue's 32 entries completes."""
    get = ctrl.request(admin.get_features(Fid.NUMBER_OF_QUEUES)).sqe()

    assert outcomes(ring.run(*[get] * 64)) == [OK] * 64
    assert len(witness.admin()) == 64


def test_results_survive_a_full_cq(witness, root, ns, ng):
    """Completions that find the CQ full are kept, and delivered once there is room."""
    ring, beyond = Ring(root, entries=2), ng.request(ns.read_command(ns.blocks, 1)).sqe()

    for sent in (2, 4, 6):
        ring.submit(beyond, beyond)
        completions(witness, sent)
    eventually(lambda: ring.overflowed, "an overflow of the CQ")

    cqes = sorted(ring.wait(6))
    assert [cqe.tag for cqe in cqes] == list(range(6))
    assert outcomes(cqes) == [Status.LBA_OUT_OF_RANGE] * 6


def test_each_processor_has_its_own_queue(guest, witness, root, ring, ns, ng):
    """A command goes to the queue of the processor that submits it."""
    processors = len(guest.agent.read_files("/sys/devices/system/cpu/cpu[0-9]*/uevent"))
    for processor in range(processors):
        root.pin(processor)
        assert outcomes(ring.run(ng.request(ns.flush_command()).sqe())) == [OK]

    assert len({seen.sqid for seen in witness.io()}) == processors
