"""What a CQE says: the NVMe status, and the 64-bit result."""

from nvmelab.agent.outcome import Errno
from nvmelab.agent.ring import Flag, Op, Sqe
from nvmelab.device import BlockNamespace
from nvmelab.kernel_tests.passthrough import KEY_VALUE, OK, PASSTHROUGH, ZONED, outcomes
from nvmelab.needs import on_bench
from nvmelab.wire import Status, admin, kv, zns
from nvmelab.wire.features import Fid

pytestmark = on_bench(PASSTHROUGH)

DO_NOT_RETRY = 1 << 14
ZONE_BLOCKS = (64 << 30) // 512


def test_success_is_zero(ring, ns, ng):
    """A Read that succeeds gives 0, not a byte count, and an empty result."""
    (cqe,) = ring.run(ng.request(ns.read_command(0, 8)).sqe())

    assert (cqe.res, cqe.flags, cqe.extra) == (0, 0, (0, 0))


def test_nvme_error_is_the_positive_status_field(witness, ring, ns, ng):
    """`res` has the status code with Do Not Retry in bit 14, just as the ioctl returns it."""
    beyond = ng.request(ns.read_command(ns.blocks, 1))

    (cqe,) = ring.run(beyond.sqe())

    assert [seen.status for seen in witness.io()] == [Status.LBA_OUT_OF_RANGE]
    assert cqe.res & (DO_NOT_RETRY | 0x7FF) == DO_NOT_RETRY | Status.LBA_OUT_OF_RANGE
    assert cqe.res == beyond.ioctl()


def test_status_keeps_its_type(ring, ns, ng, ctrl):
    """Command specific and media errors carry their type in bits 10:8."""
    lba, _ = ns.fill(blocks=1)
    log, compare = admin.get_log(0x6F, 4096), ns.compare_command(lba, ns.pattern(1))

    cqes = ring.run(ctrl.request(log).sqe(), ng.request(compare).sqe())

    assert outcomes(cqes) == [Status.INVALID_LOG_PAGE, Status.COMPARE_FAILURE]


def test_failed_command_is_not_logged(kernel_log, ring, ns, ng):
    """An error of a passthrough command is the caller's business."""
    cqes = ring.run(ng.request(ns.read_command(ns.blocks, 1)).sqe())

    assert outcomes(cqes) == [Status.LBA_OUT_OF_RANGE]
    assert kernel_log.matching("nvme") == []


def test_admin_result_is_in_the_big_cqe(witness, ring, ctrl):
    """Dword 0 of Get Features is the first extra word."""
    (cqe,) = ring.run(ctrl.request(admin.get_features(Fid.NUMBER_OF_QUEUES)).sqe())

    allocated = 64 - 1
    assert (cqe.res, cqe.extra) == (OK, (allocated << 16 | allocated, 0))
    assert len(witness.admin()) == 1


def test_result_has_64_bits(controller, ring, open_ng):
    """Zone Append's address, above 2**32, arrives whole."""
    zoned, node, start = BlockNamespace(controller, ZONED), open_ng(ZONED), 40 * ZONE_BLOCKS
    append = node.request(zns.append(zoned.write_command(start, zoned.pattern(3)), remap=False))
    reset = node.request(zns.send(ZONED, start, zns.Action.RESET))

    cqes = ring.run(append.sqe(Flag.LINK), append.sqe(Flag.LINK), reset.sqe())

    assert start >> 32
    assert outcomes(cqes) == [OK] * 3
    assert [cqe.extra for cqe in cqes] == [(start, 0), (start + 3, 0), (0, 0)]


def test_each_command_gets_its_own_result(ring, ns, open_ng):
    """KV Retrieves in one batch, on a namespace with no block node, each give a value's size."""
    node = open_ng(KEY_VALUE)
    pairs = {ns.random.randbytes(8): ns.random.randbytes(size) for size in (4, 100, 2000, 4096)}
    stored = ring.run(*(node.request(kv.store(KEY_VALUE, *pair)).sqe() for pair in pairs.items()))
    reads = [node.request(kv.retrieve(KEY_VALUE, key, 4096)) for key in pairs]

    cqes = ring.run(*(read.sqe() for read in reads))

    assert outcomes(stored + cqes) == [OK] * 8
    values = [read.data()[: cqe.extra[0]] for read, cqe in zip(reads, cqes, strict=True)]
    assert values == list(pairs.values())


def test_skip_success_hides_an_nvme_error(witness, ring, ns, ng):
    """IOSQE_CQE_SKIP_SUCCESS takes any status for success, so a failed Read leaves no CQE."""
    beyond = ng.request(ns.read_command(ns.blocks, 1))

    ring.submit(beyond.sqe(Flag.SKIP_SUCCESS | Flag.LINK), Sqe(Op.NOP))

    assert [(cqe.tag, cqe.res) for cqe in ring.wait(1) + ring.poll()] == [(1, 0)]
    assert [seen.status for seen in witness.io()] == [Status.LBA_OUT_OF_RANGE]


def test_skip_success_shows_an_errno(witness, ring, ns, ctrl):
    """A command that Linux refuses does leave a CQE."""
    misplaced = ctrl.request(ns.flush_command())

    assert outcomes(ring.run(misplaced.sqe(Flag.SKIP_SUCCESS))) == [Errno.ENOTTY]
    assert witness.io() == []
