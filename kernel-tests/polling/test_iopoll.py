"""What an IOPOLL ring can carry, and when its completions are reaped."""

import time

import pytest

from nvmelab.agent.outcome import Errno
from nvmelab.agent.passthrough import OpenNode
from nvmelab.agent.ring import Flag, Op, Ring, Setup, Sqe, timespec
from nvmelab.bench.trace import assert_polled
from nvmelab.device import BlockNamespace
from nvmelab.kernel_tests.expectations import ByVersion, before
from nvmelab.kernel_tests.passthrough import (
    KEY_VALUE,
    OK,
    PASSTHROUGH,
    PROTECTED,
    block_sqe,
    completions,
    outcome_of,
    outcomes,
    reads_of,
    setup_outcome,
    through,
)
from nvmelab.kernel_tests.polling.support import POLLED
from nvmelab.needs import on_bench
from nvmelab.wire import Status, admin, kv
from nvmelab.wire.identify import Cns
from nvmelab.wire.pi import UNCHECKED

pytestmark = on_bench(PASSTHROUGH)

POLLED_ADMIN_COMMAND = ByVersion(Errno.EOPNOTSUPP, {"7.1": OK})
HYBRID_RING = ByVersion(Errno.EINVAL, {"6.13": OK})
POLLS_BY_THE_BIO = before("6.5")
HYBRID = POLLED | Setup.HYBRID_IOPOLL


@pytest.fixture
def polled(root):
    return Ring(root, POLLED)


def test_poll_queues_are_those_of_the_module_parameter(guest, witness, ns):
    """The driver creates that many queues without interrupts, last, and says so in sysfs."""
    name = guest.nodes.namespace(ns.nsid).block.removeprefix("/dev/")
    files = f"/sys/{{module/nvme/parameters/poll_queues,block/{name}/queue/io_poll}}"

    assert list(guest.agent.read_files(files).values()) == ["1", "1"]
    assert witness.poll_queues() == {max(witness.vectors())}


def test_completion_waits_until_someone_polls(witness, polled, ns, ng):
    """After the controller has completed a command there is still no CQE. Polling finds it."""
    polled.submit(ng.request(ns.read_command(0, 1)).sqe())
    completions(witness, 1)

    assert polled.peek() == []
    assert outcomes(polled.wait(1)) == [OK]
    assert_polled(witness, 1)


def test_polled_error_has_its_status(witness, polled, ns, ng):
    """An NVMe error is reaped like a success."""
    beyond = ng.request(ns.read_command(ns.blocks, 1))

    assert outcome_of(witness, beyond, through(polled)) == Status.LBA_OUT_OF_RANGE
    assert_polled(witness, 1)


def test_polled_vectored_command(witness, root, polled, ns, ng):
    """NVME_URING_CMD_IO_VEC is polled too."""
    lba, data = ns.fill(blocks=16)
    read = ng.request(ns.read_command(lba, 16), root.reserve(4096), root.reserve(4096))

    assert outcome_of(witness, read, through(polled)) == OK
    assert_polled(witness, 1)
    assert read.data() == data


def test_polled_command_with_a_fixed_file_and_buffer(witness, root, polled, ns, ng):
    """Registration and polling combine."""
    lba, data = ns.fill(blocks=8)
    buffer = root.reserve(len(data))
    polled.register_buffers(buffer)
    polled.register_files(ng.descriptor)
    read = OpenNode(root, 0).request(ns.read_command(lba, 8), buffer)
    witness.forget()

    assert outcomes(polled.run(read.sqe(Flag.FIXED_FILE, fixed_buffer=0))) == [OK]
    assert_polled(witness, 1)
    assert read.data() == data


def test_polled_command_with_metadata(witness, controller, root, polled, open_ng):
    """The metadata is there when the CQE is."""
    protected = BlockNamespace(controller, PROTECTED)
    blocks = protected.block_pattern(2)
    protected.write(0, blocks, UNCHECKED)
    read = open_ng(PROTECTED).request(protected.read_command(0, 2, UNCHECKED))

    assert outcome_of(witness, read, through(polled)) == OK
    assert_polled(witness, 1)
    assert protected.layout.unpack(read.data(), root.load(read.metadata)) == blocks


def test_namespace_without_a_block_node_is_polled(witness, polled, ns, open_ng):
    """KV Store and Retrieve raise no interrupt, and the result reaches the big CQE."""
    node, key, value = open_ng(KEY_VALUE), ns.random.randbytes(8), ns.random.randbytes(300)
    retrieve = node.request(kv.retrieve(KEY_VALUE, key, 4096))

    cqes = polled.run(node.request(kv.store(KEY_VALUE, key, value)).sqe())
    cqes += polled.run(retrieve.sqe())

    assert outcomes(cqes) == [OK, OK]
    assert retrieve.data()[: cqes[1].extra[0]] == value
    assert_polled(witness, 2)


def test_command_without_data_is_polled(linux, witness, polled, ns, ng):
    """Flush goes to the poll queue as well."""
    linux.avoid(POLLS_BY_THE_BIO, "this kernel sends it by interrupt, and may then oops in a poll")

    assert outcome_of(witness, ng.request(ns.flush_command()), through(polled)) == OK
    assert_polled(witness, 1)


def test_polled_chain(witness, polled, ns, ng):
    """Reaping a Write starts the Read that is linked to it."""
    lba, data = ns.place(1), ns.pattern(1)
    write, read = ng.request(ns.write_command(lba, data)), ng.request(ns.read_command(lba, 1))

    assert outcomes(polled.run(write.sqe(Flag.LINK), read.sqe())) == [OK, OK]
    assert_polled(witness, 2)
    assert read.data() == data


def test_admin_command_on_a_polled_ring(linux, witness, polled, ctrl):
    """The admin queue is never polled: the command is refused, or later completes by interrupt."""
    result = outcome_of(witness, ctrl.request(admin.identify(Cns.CONTROLLER)), through(polled))

    assert result == linux.expects(POLLED_ADMIN_COMMAND)
    assert witness.interrupts() == ({0: 1} if result == OK else {})


def test_polled_ring_takes_no_timeout_or_cancel(root, polled):
    """Entries that cannot be polled are invalid there."""
    timeout = Sqe(Op.TIMEOUT, address=root.place(timespec(0)).address, length=1)

    assert outcomes(polled.run(timeout, Sqe(Op.ASYNC_CANCEL))) == [Errno.EINVAL] * 2


def test_polled_block_io_has_to_be_direct(guest, witness, root, polled, ns):
    """Without O_DIRECT a read is refused, and nothing is sent."""
    buffered = OpenNode.open(root, guest.nodes.namespace(ns.nsid).block)

    cqes = polled.run(block_sqe(buffered, Op.READ, root.reserve(4096), 0))

    assert outcomes(cqes) == [Errno.EOPNOTSUPP]
    assert witness.io() == []


def test_polled_block_read_into_a_fixed_buffer(witness, root, polled, ns, block):
    """READ_FIXED is polled as READ is."""
    lba, data = ns.fill(blocks=8, alignment=8)
    buffer = root.reserve(len(data))
    polled.register_buffers(buffer)
    witness.forget()

    (cqe,) = polled.run(block_sqe(block, Op.READ_FIXED, buffer, lba * ns.block_size))

    assert (cqe.res, root.load(buffer)) == (len(data), data)
    assert_polled(witness, 1)


def test_hybrid_polling_raises_no_interrupt(linux, witness, root, ns, ng):
    """Where HYBRID_IOPOLL exists, it too uses the poll queue."""
    reads, buffer, data = reads_of(ns, ng, 8)
    witness.forget()

    made = setup_outcome(root, HYBRID)
    assert made == linux.expects(HYBRID_RING)
    if made == OK:
        assert outcomes(Ring(root, HYBRID).run(*reads)) == [OK] * 8
        assert_polled(witness, 8)
        assert root.load(buffer) == data


def test_hybrid_polling_needs_iopoll(root):
    """The flag alone is invalid."""
    assert setup_outcome(root, Setup.BIG | Setup.HYBRID_IOPOLL) == Errno.EINVAL


def test_hybrid_polling_sleeps_first(linux, witness, latency, root, polled, ns, ng):
    """After a slow command the ring sleeps for half of its time, even for a quick one."""
    read = ng.request(ns.read_command(0, 1)).sqe()

    def seconds_on(ring):
        started = time.monotonic()
        assert outcomes(ring.run(read)) == [OK]
        return time.monotonic() - started

    def stands_out(slow_ms):
        """A busy host slows any ring, so the sleep has to be long beside plain IOPOLL's times."""
        ring = Ring(root, HYBRID)
        witness.forget()
        latency(read=f"{slow_ms}ms")
        ring.submit(read)
        completions(witness, 1)
        assert outcomes(ring.wait(1)) == [OK]
        latency()

        earlier, hybrid, later = map(seconds_on, (polled, ring, polled))

        # The guest's clock is not quite the host's.
        sleep = 0.9 * slow_ms / 2000
        assert hybrid > sleep
        assert_polled(witness, 4)
        return 2 * max(earlier, later) < sleep

    made = setup_outcome(root, HYBRID)
    assert made == linux.expects(HYBRID_RING)
    if made == OK:
        assert any(map(stands_out, (600, 2400, 9600))), "the host is too busy to tell"
