"""What counts as privilege, and whose is checked."""

import os
import struct

import pytest

from nvmelab.agent.outcome import Errno
from nvmelab.agent.passthrough import OpenNode
from nvmelab.agent.process import CAP_DAC_OVERRIDE, CAP_SYS_ADMIN, CAP_SYS_RAWIO, Syscall
from nvmelab.agent.ring import Flag, Register, Ring, Setup
from nvmelab.kernel_tests.expectations import ByVersion, file_has, since
from nvmelab.kernel_tests.passthrough import OK, PASSTHROUGH, outcome_of, setup_outcome, through
from nvmelab.kernel_tests.permissions.rules import UNPRIVILEGED, USER
from nvmelab.needs import on_bench
from nvmelab.wire import admin
from nvmelab.wire.logs import Lid

pytestmark = on_bench(PASSTHROUGH)

PRIVILEGED = admin.get_log(Lid.SMART, 512)
"""A command that every kernel keeps for CAP_SYS_ADMIN."""
BLKROSET = 0x125D
CLONE_NEWUSER = 0x1000_0000
USER_NAMESPACES = file_has("/proc/self/uid_map")
IO_URING_DISABLED = "/proc/sys/kernel/io_uring_disabled"
HAS_THE_SWITCH = since("6.6")
WHEN_DISABLED = ByVersion(OK, {"6.6": Errno.EPERM})


def test_cap_sys_admin_is_enough(witness, ns, spawn, open_as, paths, send):
    """A user with that one capability sends admin commands, and writes through O_RDONLY."""
    process = spawn()
    process.become(USER, capabilities=[CAP_SYS_ADMIN])
    ctrl, ng = (open_as(process, paths[kind], os.O_RDONLY) for kind in ("ctrl", "ng"))

    assert outcome_of(witness, ctrl.request(PRIVILEGED), send) == OK
    assert outcome_of(witness, ng.request(ns.write_command(0, ns.pattern(1))), send) == OK


def test_cap_sys_admin_does_not_open_the_node(spawn, paths):
    """The capability does not override the file mode."""
    process = spawn()
    process.become(USER, capabilities=[CAP_SYS_ADMIN])

    assert process.attempt(Syscall.OPEN, paths["ng"], os.O_RDONLY) == Errno.EACCES


def test_root_without_cap_sys_admin_is_a_user(linux, witness, ns, spawn, paths, send):
    """User 0 with CAP_SYS_RAWIO and CAP_DAC_OVERRIDE has only the rights of its descriptors."""
    process = spawn()
    process.become(0, capabilities=[CAP_SYS_RAWIO, CAP_DAC_OVERRIDE])
    ctrl, ng = (OpenNode.open(process, paths[kind]) for kind in ("ctrl", "ng"))

    assert outcome_of(witness, ctrl.request(PRIVILEGED), send) == Errno.EACCES
    assert outcome_of(witness, ng.request(ns.read_command(0, 1)), send) == linux.expects(
        UNPRIVILEGED
    )


def test_capability_in_a_user_namespace_does_not_count(
    linux, guest, witness, user, user_ctrl, send
):
    """A container's CAP_SYS_ADMIN gives no admin commands."""
    linux.require(USER_NAMESPACES, "user namespaces (CONFIG_USER_NS)")
    user.call(Syscall.UNSHARE, CLONE_NEWUSER)
    (status,) = guest.agent.read_files(f"/proc/{user.pid}/status").values()
    assert int(status.partition("CapEff:")[2].split()[0], 16) >> CAP_SYS_ADMIN & 1

    assert outcome_of(witness, user_ctrl.request(PRIVILEGED), send) == Errno.EACCES


def test_privilege_is_checked_at_each_command(linux, witness, ns, spawn, paths, send):
    """Descriptors that root opened keep only their open mode once it drops its privilege."""
    process = spawn()
    ctrl, ng = (OpenNode.open(process, paths[kind]) for kind in ("ctrl", "ng"))
    write = ng.request(ns.write_command(0, ns.pattern(1)))
    assert outcome_of(witness, ctrl.request(PRIVILEGED), send) == OK

    process.become(USER)

    assert outcome_of(witness, ctrl.request(PRIVILEGED), send) == Errno.EACCES
    assert outcome_of(witness, write, send) == linux.expects(UNPRIVILEGED)


@pytest.mark.parametrize("flags", [0, Flag.ASYNC], ids=["inline", "worker"])
def test_ring_made_by_root_confers_nothing(witness, spawn, paths, flags):
    """The submitter's credentials count, also on a worker thread that root started."""
    process = spawn()
    request = OpenNode.open(process, paths["ctrl"]).request(PRIVILEGED)
    send = through(Ring(process), flags=flags)
    assert outcome_of(witness, request, send) == OK

    process.become(USER)

    assert outcome_of(witness, request, send) == Errno.EACCES


def test_sqpoll_ring_keeps_the_credentials_of_its_maker(witness, spawn, paths):
    """After root drops its privilege, its SQPOLL ring still has it, and a new one does not."""
    process = spawn()
    request = OpenNode.open(process, paths["ctrl"]).request(PRIVILEGED)
    made_by_root = Ring(process, Setup.BIG | Setup.SQPOLL, idle_ms=1)

    process.become(USER)

    made_by_user = Ring(process, Setup.BIG | Setup.SQPOLL, idle_ms=1)
    assert outcome_of(witness, request, through(made_by_root)) == OK
    assert outcome_of(witness, request, through(made_by_user)) == Errno.EACCES


def test_registered_personality_lends_its_privilege(witness, spawn, paths):
    """An SQE that names a personality which root registered is judged as root."""
    process = spawn()
    request = OpenNode.open(process, paths["ctrl"]).request(PRIVILEGED)
    ring = Ring(process)
    personality = ring.register(Register.PERSONALITY)

    process.become(USER)

    assert outcome_of(witness, request, through(ring, personality=personality)) == OK
    assert outcome_of(witness, request, through(ring)) == Errno.EACCES


def test_fixed_file_keeps_its_open_mode(linux, witness, ns, user, user_ng):
    """Registering a read-only descriptor does not make it writable."""
    node, ring = user_ng(ns.nsid, os.O_RDONLY), Ring(user)
    ring.register_files(node.descriptor)
    send = through(ring, descriptor=0, flags=Flag.FIXED_FILE)
    read, write = ns.read_command(0, 1), ns.write_command(0, ns.pattern(1))

    assert outcome_of(witness, node.request(read), send) == linux.expects(UNPRIVILEGED)
    assert outcome_of(witness, node.request(write), send) == Errno.EACCES


def test_read_only_disk_does_not_stop_passthrough(
    linux, witness, ns, root, block, ng, user_ng, send
):
    """After `blockdev --setro` a block write fails, while Write still passes through."""
    write = ns.write_command(0, ns.pattern(1))
    root.call(Syscall.IOCTL, block.descriptor, BLKROSET, struct.pack("<i", 1))
    try:
        assert root.attempt(Syscall.PWRITE, block.descriptor, write.data, 512, 0) == Errno.EPERM
        assert outcome_of(witness, ng.request(write), send) == OK
        assert outcome_of(witness, user_ng(ns.nsid).request(write), send) == linux.expects(
            UNPRIVILEGED
        )
    finally:
        root.call(Syscall.IOCTL, block.descriptor, BLKROSET, struct.pack("<i", 0))


def test_sysctl_keeps_io_uring_from_users(linux, guest, root, user):
    """kernel.io_uring_disabled, where it exists, refuses rings to users at 1 and to all at 2."""
    exists = bool(guest.agent.read_files(IO_URING_DISABLED))
    results = {}
    try:
        for value in (b"1", b"2", b"0"):
            if exists:
                root.write_file(IO_URING_DISABLED, value)
            results[value] = setup_outcome(user, Setup.BIG), setup_outcome(root, Setup.BIG)
    finally:
        if exists:
            root.write_file(IO_URING_DISABLED, b"0")

    refused = linux.expects(WHEN_DISABLED)
    assert exists == linux.expects(HAS_THE_SWITCH)
    assert results == {b"1": (refused, OK), b"2": (refused, refused), b"0": (OK, OK)}
