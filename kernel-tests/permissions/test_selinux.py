"""SELinux's hook on io_uring commands. Every process here is root, with all capabilities."""

import pytest

from nvmelab.agent.outcome import Errno
from nvmelab.agent.passthrough import OpenNode
from nvmelab.agent.ring import Flag, Op, Ring, Setup
from nvmelab.kernel_tests.expectations import file_has
from nvmelab.kernel_tests.passthrough import (
    CONFINED,
    OK,
    block_sqe,
    by_ioctl,
    by_uring,
    outcome_of,
    outcomes,
    setup_outcome,
)
from nvmelab.kernel_tests.permissions import selinux
from nvmelab.needs import on_bench
from nvmelab.wire import admin
from nvmelab.wire.identify import Cns

pytestmark = on_bench(CONFINED)

SELINUX = file_has("/proc/filesystems", "selinuxfs")


@pytest.fixture
def confined(linux, guest, root, spawn, paths):
    """`confined(type, kind)` opens a node in a new process of that type, with the policy enforced.

    The namespace's nodes are of drive_t, to which only granted_t may send commands.
    """
    linux.require(SELINUX, "SELinux (CONFIG_SECURITY_SELINUX)")
    selinux.load(guest.agent, root)

    def label(type_name):
        for kind in ("ng", "block"):
            selinux.label(root, paths[kind], type_name)

    def open_node(type_name, kind="ng"):
        process = spawn()
        selinux.enter(process, type_name)
        return OpenNode.open(process, paths[kind])

    label("drive_t")
    selinux.enforce(root, True)
    yield open_node
    if not guest.agent.channel.broken:
        selinux.enforce(root, False)
        label("system_t")


def test_granted_domain_sends_commands(witness, ns, confined):
    """With `io_uring cmd` on the node, a Write and a Read pass: the hook ignores the opcode."""
    node, lba, data = confined("granted_t"), ns.place(1), ns.pattern(1)
    read = node.request(ns.read_command(lba, 1))

    assert outcome_of(witness, node.request(ns.write_command(lba, data)), by_uring) == OK
    assert outcome_of(witness, read, by_uring) == OK
    assert read.data() == data


def test_denied_domain_sends_nothing(witness, ns, confined):
    """Without it, even root's Read is refused before it reaches the driver."""
    read = confined("denied_t").request(ns.read_command(0, 1))

    assert outcome_of(witness, read, by_uring) == Errno.EACCES


def test_permissive_mode_lets_a_denied_command_pass(witness, ns, root, confined):
    """The refusal is SELinux's: it ends when the policy is no longer enforced."""
    read = confined("denied_t").request(ns.read_command(0, 1))
    assert outcome_of(witness, read, by_uring) == Errno.EACCES

    selinux.enforce(root, False)

    assert outcome_of(witness, read, by_uring) == OK


def test_permission_is_for_one_type_of_node(witness, confined):
    """A grant for the namespace's node does not cover the controller's."""
    identify = confined("granted_t", "ctrl").request(admin.identify(Cns.CONTROLLER))

    assert outcome_of(witness, identify, by_uring) == Errno.EACCES


def test_hook_runs_at_each_command(witness, ns, root, paths, confined):
    """A new label on the node stops the commands of a ring that has it registered."""
    node = confined("granted_t")
    ring = Ring(node.process)
    ring.register_files(node.descriptor)
    flush = OpenNode(node.process, 0).request(ns.flush_command())

    def send(request):
        return ring.run(request.sqe(Flag.FIXED_FILE))[0].res

    assert outcome_of(witness, flush, send) == OK
    selinux.label(root, paths["ng"], "system_t")
    assert outcome_of(witness, flush, send) == Errno.EACCES


def test_hook_does_not_cover_ioctls(witness, ns, confined):
    """A policy that denies only `io_uring cmd` leaves passthrough by ioctl open."""
    read = confined("denied_t").request(ns.read_command(0, 1))

    assert outcome_of(witness, read, by_ioctl) == OK


def test_hook_does_not_cover_block_io(witness, ns, confined):
    """A policy that denies only `io_uring cmd` does not stop an ordinary read through a ring."""
    node = confined("denied_t", "block")
    buffer = node.process.reserve(4096)
    witness.forget()

    (cqe,) = Ring(node.process).run(block_sqe(node, Op.READ, buffer, 0))

    assert cqe.res == buffer.size
    assert witness.io()


def test_sqpoll_thread_is_in_the_domain_of_its_maker(witness, ns, confined):
    """SQPOLL needs a permission of its own, and its commands are judged as the maker's."""
    polled = Setup.BIG | Setup.SQPOLL
    granted, other = confined("granted_t"), confined("system_t")
    witness.forget()

    cqes = [
        Ring(node.process, polled, idle_ms=1).run(node.request(ns.flush_command()).sqe())[0]
        for node in (granted, other)
    ]

    assert outcomes(cqes) == [OK, Errno.EACCES]
    assert len(witness.io()) == 1
    assert setup_outcome(confined("denied_t").process, polled) == Errno.EACCES
