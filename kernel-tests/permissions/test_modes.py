"""A node's file mode decides who may open it, and the open mode decides what may be sent."""

import os

import pytest

from nvmelab.agent import uapi
from nvmelab.agent.outcome import Errno
from nvmelab.agent.passthrough import OpenNode, Request
from nvmelab.agent.process import Syscall
from nvmelab.agent.ring import Ring
from nvmelab.kernel_tests.passthrough import OK, PASSTHROUGH, outcome_of, outcomes
from nvmelab.kernel_tests.permissions.rules import UNCHECKED_SUBMIT_IO, UNPRIVILEGED, USER
from nvmelab.needs import on_bench
from nvmelab.wire.nvm import NvmOpcode

pytestmark = on_bench(PASSTHROUGH)
DISK_GROUP = 6


def test_nodes_start_closed_to_users(user, paths):
    """Until someone changes their mode, a user can open none of the three kinds of node."""
    results = {kind: user.attempt(Syscall.OPEN, path, os.O_RDONLY) for kind, path in paths.items()}

    assert results == dict.fromkeys(paths, Errno.EACCES)


def test_readable_node_gives_reads_only(linux, witness, ns, user, paths, chmod, send):
    """With mode 0644 a user cannot open the node for writing, and can send Read but not Write."""
    chmod(paths["ng"], 0o644)
    node = OpenNode.open(user, paths["ng"], os.O_RDONLY)
    read, write = ns.read_command(0, 1), ns.write_command(0, ns.pattern(1))

    assert user.attempt(Syscall.OPEN, paths["ng"], os.O_RDWR) == Errno.EACCES
    assert outcome_of(witness, node.request(read), send) == linux.expects(UNPRIVILEGED)
    assert outcome_of(witness, node.request(write), send) == Errno.EACCES


def test_group_gives_access_to_its_members(linux, witness, ns, spawn, user, paths, chmod, send):
    """With mode 0660, a member of the node's group can write, and another user cannot open it."""
    chmod(paths["ng"], 0o660, DISK_GROUP)
    member = spawn()
    member.become(USER + 1, groups=[DISK_GROUP])

    write = OpenNode.open(member, paths["ng"]).request(ns.write_command(0, ns.pattern(1)))

    assert outcome_of(witness, write, send) == linux.expects(UNPRIVILEGED)
    assert user.attempt(Syscall.OPEN, paths["ng"], os.O_RDONLY) == Errno.EACCES


def test_file_mode_matters_only_at_open(linux, witness, ns, user_ng, paths, chmod, send):
    """A descriptor keeps its rights after the node's mode takes them away."""
    node = user_ng(ns.nsid)
    chmod(paths["ng"], 0o000)

    write = node.request(ns.write_command(0, ns.pattern(1)))

    assert outcome_of(witness, write, send) == linux.expects(UNPRIVILEGED)


def test_user_reads_data(linux, witness, ns, user_ng, send):
    """A user with the node open for reading gets the blocks, or else an untouched buffer."""
    lba, data = ns.fill(blocks=8)
    read = user_ng(ns.nsid, os.O_RDONLY).request(ns.read_command(lba, 8))
    before = read.data()

    result = outcome_of(witness, read, send)

    assert result == linux.expects(UNPRIVILEGED)
    assert read.data() == (data if result == OK else before)


@pytest.mark.parametrize("flags", [os.O_RDWR, os.O_WRONLY], ids=["O_RDWR", "O_WRONLY"])
def test_user_writes_data(linux, witness, ns, user_ng, send, flags):
    """A user with the node open for writing changes the blocks, unless the kernel refuses."""
    (lba, old), new = ns.fill(blocks=8), ns.pattern(8)

    result = outcome_of(witness, user_ng(ns.nsid, flags).request(ns.write_command(lba, new)), send)

    assert result == linux.expects(UNPRIVILEGED)
    assert ns.read(lba, 8) == (new if result == OK else old)


def test_write_needs_a_writable_descriptor(witness, ns, user_ng, send):
    """Write through a read-only descriptor is refused, though the file mode would allow more."""
    lba, data = ns.fill(blocks=1)
    write = user_ng(ns.nsid, os.O_RDONLY).request(ns.write_command(lba, ns.pattern(1)))

    assert outcome_of(witness, write, send) == Errno.EACCES
    assert ns.read(lba, 1) == data


def test_read_needs_no_readable_descriptor(linux, witness, ns, user_ng, send):
    """Linux never checks for read access: a write-only descriptor can send Read."""
    read = user_ng(ns.nsid, os.O_WRONLY).request(ns.read_command(0, 1))

    assert outcome_of(witness, read, send) == linux.expects(UNPRIVILEGED)


def test_vectored_commands_follow_the_open_mode(linux, witness, ns, user_ng, send):
    """The vectored forms allow Read and refuse Write on a read-only descriptor."""
    node = user_ng(ns.nsid, os.O_RDONLY)
    read = node.request(ns.read_command(0, 1), vectored=True)
    write = node.request(ns.write_command(0, ns.pattern(1)), vectored=True)

    assert outcome_of(witness, read, send) == linux.expects(UNPRIVILEGED)
    assert outcome_of(witness, write, send) == Errno.EACCES


@pytest.mark.parametrize("ioctl", [Request.ioctl, Request.old_ioctl], ids=["IO64_CMD", "IO_CMD"])
@pytest.mark.parametrize("kind", ["ng", "block"])
def test_every_io_ioctl_follows_the_open_mode(
    linux, witness, ns, user, open_as, paths, kind, ioctl
):
    """Both widths of ioctl apply the same rule, on the block node as on the character node."""
    reader, writer = (open_as(user, paths[kind], flags) for flags in (os.O_RDONLY, os.O_RDWR))
    read, write = ns.read_command(0, 1), ns.write_command(0, ns.pattern(1))

    assert outcome_of(witness, reader.request(read), ioctl) == linux.expects(UNPRIVILEGED)
    assert outcome_of(witness, reader.request(write), ioctl) == Errno.EACCES
    assert outcome_of(witness, writer.request(write), ioctl) == linux.expects(UNPRIVILEGED)


def test_submit_io_reads_for_a_user(witness, ns, user_ng):
    """SUBMIT_IO has always let a user read."""
    lba, data = ns.fill(blocks=2)
    read = user_ng(ns.nsid, os.O_RDONLY).request(ns.read_command(lba, 2))

    assert outcome_of(witness, read, Request.submit_io) == OK
    assert read.data() == data


def test_submit_io_write_on_a_read_only_descriptor(linux, witness, ns, user_ng):
    """SUBMIT_IO ignores the open mode, until the kernels that check it like the other ioctls."""
    write = user_ng(ns.nsid, os.O_RDONLY).request(ns.write_command(0, ns.pattern(1)))

    assert outcome_of(witness, write, Request.submit_io) == linux.expects(UNCHECKED_SUBMIT_IO)


def test_each_command_of_a_batch_is_judged_alone(linux, witness, ns, user, user_ng):
    """A refused Write does not stop the Reads around it, and only they reach the controller."""
    node = user_ng(ns.nsid, os.O_RDONLY)
    commands = [ns.read_command(0, 1), ns.write_command(0, ns.pattern(1)), ns.read_command(1, 1)]
    witness.forget()

    cqes = Ring(user).run(*(node.request(command).sqe() for command in commands))

    read = linux.expects(UNPRIVILEGED)
    assert outcomes(cqes) == [read, Errno.EACCES, read]
    assert [seen.opcode for seen in witness.io()] == [NvmOpcode.READ] * (2 if read == OK else 0)


def test_user_may_ask_for_the_nsid(ns, user, user_ng):
    """NVME_IOCTL_ID needs no privilege."""
    node = user_ng(ns.nsid, os.O_RDONLY)

    assert user.attempt(Syscall.IOCTL, node.descriptor, uapi.NVME_IOCTL_ID) == ns.nsid
