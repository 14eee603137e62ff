"""A command that does not complete: first Abort, and then a reset of the controller.

Linux's timer fires up to a second late, so these tests assert order and lower bounds only.
"""

import errno
import time

import pytest

from nvmelab.agent import uapi
from nvmelab.agent.outcome import outcome
from nvmelab.agent.process import Syscall
from nvmelab.agent.ring import Op, Sqe
from nvmelab.kernel_tests.benches import BARE
from nvmelab.kernel_tests.expectations import ByVersion
from nvmelab.kernel_tests.faults import eventually
from nvmelab.kernel_tests.kernel_log import may_log
from nvmelab.kernel_tests.passthrough import outcomes
from nvmelab.kernel_tests.sender import Sender
from nvmelab.needs import on_bench
from nvmelab.wire import Status, admin
from nvmelab.wire.admin import AdminOpcode
from nvmelab.wire.features import Fid
from nvmelab.wire.identify import Cns
from nvmelab.wire.nvm import NvmOpcode

pytestmark = [
    on_bench(BARE),
    may_log("timeout, ", "Abort status", "resetting controller", "Zone Append", "zone size"),
]

CONTROLLER = "/sys/class/nvme/nvme0"
AFTER_A_FAILED_RESET = ByVersion("unbound", {"6.2": "dead"})

SHORT_MS = 50
ROOMY_MS = (500, 2000, 8000)
"""For a command that has to end before it expires again; see `with_room`."""


@pytest.fixture(autouse=True)
def _identify_first(ns):
    """So that no rule meets these commands, and no reset holds them up."""
    assert ns.max_blocks


def await_reset(guest, witness):
    """A reset may begin after the command that caused it has returned."""
    eventually(lambda: "reset" in story(witness), "a reset")
    await_live(guest)


def await_live(guest):
    eventually(lambda: guest.nodes.state() == "live", "the controller's return")
    guest.nodes.rescan()


@pytest.fixture
def with_room(guest, witness, faults, kernel_log):
    """`with_room(attempt, expiries)` calls `attempt` with a timeout in milliseconds.

    Linux gives an Abort only as long as the command had. If a busy host makes more timeouts
    expire than the test means to, the attempt says nothing, and is repeated with a longer one.
    """

    def run(attempt, expiries=1):
        for timeout_ms in ROOMY_MS:
            earlier = len(kernel_log.matching("timeout, "))
            try:
                attempt(timeout_ms)
                return
            except AssertionError:
                expired = kernel_log.matching("timeout, ")[earlier:]
                if len(expired) <= expiries or timeout_ms == ROOMY_MS[-1]:
                    raise
            faults.clear()
            if any("reset controller" in message for message in expired):
                await_reset(guest, witness)
            witness.forget()

    return run


@pytest.fixture
def passthrough(guest, process, ns):
    return Sender(guest, process, ns)


@pytest.fixture(params=["ioctl", "uring"])
def send(passthrough, request):
    return getattr(passthrough, request.param)


def story(witness):
    """The sequence that the drive saw: reads, writes, Aborts, and "reset" for new queues."""
    events = []
    for command in witness.commands():
        if command.sqid and command.opcode in (NvmOpcode.READ, NvmOpcode.WRITE):
            events.append(command.name.lower())
        elif not command.sqid and command.opcode == AdminOpcode.ABORT:
            events.append("abort")
        elif command.name == "SetFeatures" and command.fields["cdw10"] == Fid.NUMBER_OF_QUEUES:
            events.append("reset")
    return events


def test_slow_command_within_its_timeout(ns, send, witness, faults):
    """A command that is slow, but not as slow as its timeout_ms, just completes."""
    faults.add("read", delay="200ms")

    assert send(ns.read_command(0, 1), 20_000) == Status.SUCCESS

    assert story(witness) == ["read"]


def test_first_expiry_sends_abort(ns, send, witness, faults, with_room):
    """After timeout_ms, Abort names the command. If that ends it, passthrough gets the status."""

    def attempt(timeout_ms):
        faults.add("read", hold=True)
        assert send(ns.read_command(0, 1), timeout_ms) == Status.ABORT_REQUESTED
        assert story(witness) == ["read", "abort"]

    with_room(attempt)

    (read,), (abort,) = witness.io(), witness.admin(AdminOpcode.ABORT)
    assert abort.fields["cdw10"] == read.cid << 16 | read.sqid


def test_abort_waits_for_the_timeout(ns, passthrough, faults, with_room):
    """A command is not aborted before its own timeout_ms, though another's expires meanwhile."""

    def attempt(timeout_ms):
        patience = timeout_ms + 1000
        faults.add("read", hold=True)
        sqes = [passthrough.sqe(ns.read_command(0, 1), ms) for ms in (patience, timeout_ms)]
        started = time.monotonic()

        cqes = passthrough.ring.run(*sqes)

        # Linux counts in ticks, of up to 10 ms.
        assert time.monotonic() - started >= (patience - 10) / 1000
        assert outcomes(cqes) == [Status.ABORT_REQUESTED] * 2

    with_room(attempt, expiries=2)


def test_second_expiry_resets_the_controller(guest, ns, send, witness, faults):
    """If Abort does not end it, a reset does. Passthrough gives EINTR, and is not sent again."""
    faults.add("read", hold=True, abortable=False, times=1)

    assert send(ns.read_command(0, 1), SHORT_MS) == -errno.EINTR

    await_reset(guest, witness)
    assert story(witness) == ["read", "abort", "reset"]
    assert send(ns.read_command(0, 1), 0) == Status.SUCCESS


def test_admin_timeout_resets_at_once(guest, send, witness, faults):
    """An admin command that expires is not aborted: the controller is reset, and it gives EINTR."""
    faults.add("get-features", hold=True, times=1)

    assert send(admin.get_features(Fid.ARBITRATION), SHORT_MS) == -errno.EINTR

    await_reset(guest, witness)
    assert story(witness) == ["reset"]


@may_log("controller is down", "faulty power saving", 'Try "nvme_core')
def test_fatal_status_resets_without_abort(guest, ns, passthrough, witness, faults):
    """If CSTS.CFS is set when a command expires, Linux resets the controller at once."""
    faults.add("read", then="fatal", times=1)

    assert passthrough.ioctl(ns.read_command(0, 1), SHORT_MS) == -errno.EINTR

    await_reset(guest, witness)
    assert story(witness) == ["read", "reset"]


def test_lost_interrupt_is_made_good(ns, passthrough, witness, faults, kernel_log, with_room):
    """At the timeout Linux finds a completion that raised no interrupt, and aborts nothing."""

    def attempt(timeout_ms):
        faults.add("read", drop="interrupt", times=1)
        assert passthrough.ioctl(ns.read_command(0, 1), timeout_ms) == Status.SUCCESS
        assert story(witness) == ["read"]

    with_room(attempt)

    assert eventually(lambda: kernel_log.matching("timeout, completion polled"), "the warning")


def test_module_parameter_sets_the_block_timeout(disk):
    """nvme_core.io_timeout, in seconds, is the queue's io_timeout in milliseconds."""
    assert disk.attribute("queue/io_timeout") == "25000"


def test_default_timeout_of_passthrough(guest, ns, disk, faults, with_room):
    """An io_uring command whose timeout_ms is 0 has the queue's io_timeout."""

    def attempt(timeout_ms):
        sender = Sender(guest, disk.process, ns)
        # Without the queue's timeout the other read would expire first, before the module's 25 s.
        sqes = [sender.sqe(ns.read_command(0, 1), ms) for ms in (20_000, 0)]
        faults.add("read", hold=True)

        with disk.setting("queue/io_timeout", timeout_ms):
            sender.ring.submit(*sqes)
            first, *_ = sender.ring.wait(1)

        assert (first.tag, outcome(first.res)) == (1, Status.ABORT_REQUESTED)

    with_room(attempt)


def test_aborted_block_io_is_retried(ns, disk, witness, faults, with_room):
    """A block read that Abort ends is sent again, and its caller sees only the data."""
    lba, data = ns.fill(1)
    witness.forget()

    def attempt(timeout_ms):
        faults.add("read", hold=True, times=1)
        with disk.setting("queue/io_timeout", timeout_ms):
            assert disk.read(lba) == data
        assert story(witness) == ["read", "abort", "read"]

    with_room(attempt)


def test_block_io_survives_the_reset_that_it_caused(guest, ns, disk, witness, faults, with_room):
    """A block write that Abort cannot end is sent again after the reset, and succeeds."""

    def attempt(timeout_ms):
        lba, data = ns.place(1), ns.pattern(1)
        faults.add("write", hold=True, abortable=False, times=1)

        with disk.setting("queue/io_timeout", timeout_ms):
            assert disk.write(lba, data) == len(data)

        await_reset(guest, witness)
        assert story(witness) == ["write", "abort", "reset", "write"]
        assert ns.read(lba, 1) == data

    with_room(attempt, expiries=2)


def test_reset_reissues_block_io_and_cancels_passthrough(ns, disk, passthrough, witness, faults):
    """Of two commands in flight at a reset, the block write is sent again and the other is not."""
    lba, data = ns.place(1), ns.pattern(1)
    buffer = disk.process.place(data)
    write = Sqe(Op.WRITE, disk.descriptor, disk.offset(lba), buffer.address, buffer.size)
    faults.add("read,write", hold=True, times=2)
    passthrough.ring.submit(write, passthrough.sqe(ns.read_command(0, 1)))
    faults.await_held(2)
    witness.forget()

    node = passthrough.controller.descriptor
    assert disk.process.attempt(Syscall.IOCTL, node, uapi.NVME_IOCTL_RESET) == 0

    written, read = sorted(passthrough.ring.wait(2))
    assert (written.res, read.res) == (len(data), -errno.EINTR)
    assert story(witness) == ["reset", "write"]
    assert ns.read(lba, 1) == data


@may_log("Identify Controller failed", "after (probe|reset) failure")
def test_controller_that_does_not_come_back(linux, guest, ns, disk, faults):
    """A reset that fails gives ENETRESET and ends block I/O, until the driver is bound again."""
    lba, data = ns.fill(1)
    (address,) = guest.agent.read_files(f"{CONTROLLER}/address").values()
    driver, process = "/sys/bus/pci/drivers/nvme", disk.process

    def final_state():
        if not guest.agent.read_files(f"{driver}/{address}/vendor"):
            return "unbound"
        return guest.nodes.state() == "dead" and "dead"

    faults.add("identify", cdw10=f"{Cns.CONTROLLER}/0xff", status=Status.INTERNAL_ERROR, times=1)
    node = process.open(guest.nodes.controller)
    try:
        assert process.attempt(Syscall.IOCTL, node, uapi.NVME_IOCTL_RESET) == -errno.ENETRESET

        assert eventually(final_state, "the controller's end") == linux.expects(
            AFTER_A_FAILED_RESET
        )
        assert disk.write(lba, ns.pattern(1)) < 0
    finally:
        # While anything is open the controller keeps its name, and the new one would get another.
        process.close()
        unbind = f"[ ! -e {address} ] || echo {address} >unbind"
        guest.output(f"cd {driver} && {{ {unbind}; }} && echo {address} >bind")

    await_live(guest)
    assert ns.read(lba, 1) == data
