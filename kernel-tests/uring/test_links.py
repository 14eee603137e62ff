"""Links and drains order commands. Only an errno breaks a chain."""

from dataclasses import replace

from nvmelab.agent.outcome import Errno
from nvmelab.agent.ring import Flag, Op
from nvmelab.kernel_tests.passthrough import OK, PASSTHROUGH, arrivals, block_sqe, outcomes
from nvmelab.needs import on_bench
from nvmelab.wire import Status, admin
from nvmelab.wire.identify import Cns
from nvmelab.wire.nvm import NvmOpcode

pytestmark = on_bench(PASSTHROUGH)
WRITE, FLUSH, READ = NvmOpcode.WRITE, NvmOpcode.FLUSH, NvmOpcode.READ


def opcodes(witness):
    """The opcodes of the commands that reached the drive."""
    return [seen.opcode for seen in witness.io()]


def test_chain_runs_in_order(witness, ring, ns, ng):
    """Of Write, Flush and Read, each is sent only after the one before has completed."""
    lba, data = ns.place(8), ns.pattern(8)
    write, flush = ng.request(ns.write_command(lba, data)), ng.request(ns.flush_command())
    read = ng.request(ns.read_command(lba, 8))

    cqes = ring.run(write.sqe(Flag.LINK), flush.sqe(Flag.LINK), read.sqe())

    first, second, third = witness.io()
    assert outcomes(cqes) == [OK] * 3
    assert opcodes(witness) == [WRITE, FLUSH, READ]
    assert first.completed_us <= second.time_us
    assert second.completed_us <= third.time_us
    assert read.data() == data


def test_link_waits_for_a_slow_command(witness, hold, ring, ns, ng):
    """While the controller holds a Write, the Read behind it stays back, and a free Flush goes."""
    write, read = ng.request(ns.write_command(0, ns.pattern(1))), ng.request(ns.read_command(0, 1))

    with hold(WRITE):
        ring.submit(write.sqe(Flag.LINK), read.sqe(), ng.request(ns.flush_command()).sqe())
        assert [(cqe.tag, cqe.res) for cqe in ring.wait(1)] == [(2, OK)]
        assert sorted(seen.opcode for seen in arrivals(witness, 2)) == [FLUSH, WRITE]

    assert [(cqe.tag, cqe.res) for cqe in ring.wait(2)] == [(0, OK), (1, OK)]
    assert read.data() == write.command.data


def test_nvme_error_does_not_break_a_chain(witness, ring, ns, ng):
    """A Write that is linked behind a failed Compare is carried out all the same."""
    (lba, _), new = ns.fill(blocks=1), ns.pattern(1)
    compare = ng.request(ns.compare_command(lba, ns.pattern(1)))
    witness.forget()

    cqes = ring.run(compare.sqe(Flag.LINK), ng.request(ns.write_command(lba, new)).sqe())

    assert outcomes(cqes) == [Status.COMPARE_FAILURE, OK]
    assert opcodes(witness) == [NvmOpcode.COMPARE, WRITE]
    assert ns.read(lba, 1) == new


def test_errno_breaks_a_chain(witness, ring, ns, ng):
    """After a command that Linux refuses, the rest are cancelled and never sent."""
    flush, read = ng.request(ns.flush_command()), ng.request(ns.read_command(0, 1))
    refused = replace(read, flags=1)

    cqes = ring.run(flush.sqe(Flag.LINK), refused.sqe(Flag.LINK), read.sqe(Flag.LINK), read.sqe())

    assert outcomes(cqes) == [OK, Errno.EINVAL, Errno.ECANCELED, Errno.ECANCELED]
    assert opcodes(witness) == [FLUSH]


def test_hard_link_survives_an_errno(witness, ring, ns, ng):
    """With IOSQE_IO_HARDLINK the next command is sent regardless."""
    read = ng.request(ns.read_command(0, 1))

    cqes = ring.run(replace(read, flags=1).sqe(Flag.HARDLINK), read.sqe())

    assert outcomes(cqes) == [Errno.EINVAL, OK]
    assert opcodes(witness) == [READ]


def test_malformed_sqe_cancels_its_whole_chain(witness, ring, ns, ng):
    """An entry that cannot be prepared stops even the commands before it."""
    flush = ng.request(ns.flush_command())

    cqes = ring.run(flush.sqe(Flag.LINK), replace(flush.sqe(), options=1 << 7))

    assert outcomes(cqes) == [Errno.ECANCELED, Errno.EINVAL]
    assert witness.io() == []


def test_chain_crosses_nodes(witness, root, ring, ns, ng, ctrl, block):
    """A block write, an admin command and a passthrough Read follow one another."""
    lba, data = ns.place(8), ns.pattern(8)
    write = block_sqe(block, Op.WRITE, root.place(data), lba * ns.block_size, flags=Flag.LINK)
    identify = ctrl.request(admin.identify(Cns.CONTROLLER))
    read = ng.request(ns.read_command(lba, 8))

    cqes = ring.run(write, identify.sqe(Flag.LINK), read.sqe())

    assert [cqe.res for cqe in cqes] == [len(data), OK, OK]
    assert [seen.name for seen in witness.commands()] == ["Write", "Identify", "Read"]
    assert read.data() == data


def test_drain_waits_for_all_before_it(witness, hold, ring, ns, ng):
    """A Flush with IOSQE_IO_DRAIN is sent only when the Writes before it have completed."""
    writes = [ng.request(ns.write_command(lba, ns.pattern(1))).sqe() for lba in range(3)]

    with hold(WRITE):
        ring.submit(*writes, ng.request(ns.flush_command()).sqe(Flag.DRAIN))
        arrivals(witness, 3)
        assert ring.poll() == []

    assert outcomes(ring.wait(4)) == [OK] * 4
    *written, flushed = witness.io()
    assert flushed.opcode == FLUSH
    assert flushed.time_us >= max(seen.completed_us for seen in written)
