"""Unprivileged processes, and nodes that they may open."""

import os

import pytest

from nvmelab.agent.outcome import Errno
from nvmelab.agent.passthrough import OpenNode
from nvmelab.agent.process import Syscall
from nvmelab.kernel_tests.passthrough import outcome_of
from nvmelab.kernel_tests.passthrough_fixtures import *  # noqa: F403
from nvmelab.kernel_tests.permissions.rules import UNPRIVILEGED, USER


@pytest.fixture
def user(spawn):
    """A process of an ordinary user, with no capabilities."""
    process = spawn()
    process.become(USER)
    return process


@pytest.fixture
def chmod(guest, root):
    """`chmod(path, mode, group)` changes a node until the test ends."""
    changed = set()

    def change(path, mode, group=0):
        changed.add(path)
        root.call(Syscall.CHOWN, path, 0, group)
        root.call(Syscall.CHMOD, path, mode)

    yield change
    if not guest.agent.channel.broken:
        for path in list(changed):
            change(path, 0o600)


@pytest.fixture
def paths(guest, ns):
    """The nodes of `ns` and of its controller, by kind."""
    nodes = guest.nodes.namespace(ns.nsid)
    return {"ctrl": guest.nodes.controller, "ng": nodes.generic, "block": nodes.block}


@pytest.fixture
def open_as(chmod):
    """`open_as(process, path, flags)` gives everyone access to a node, and opens it."""

    def open_node(process, path, flags=os.O_RDWR):
        chmod(path, 0o666)
        return OpenNode.open(process, path, flags)

    return open_node


@pytest.fixture
def user_ng(guest, user, open_as):
    """`user_ng(nsid, flags)` has `user` open a namespace's character node."""
    return lambda nsid, flags=os.O_RDWR: open_as(user, guest.nodes.namespace(nsid).generic, flags)


@pytest.fixture
def user_ctrl(guest, user, open_as):
    """The controller's node, which `user` has open for reading and writing."""
    return open_as(user, guest.nodes.controller)


@pytest.fixture
def assert_needs_writing(linux, witness, user_ng, send):
    """Checks that a user can send a command only through a writable descriptor."""

    def check(command):
        reader, writer = user_ng(command.nsid, os.O_RDONLY), user_ng(command.nsid, os.O_RDWR)
        assert outcome_of(witness, reader.request(command), send) == Errno.EACCES
        assert outcome_of(witness, writer.request(command), send) == linux.expects(UNPRIVILEGED)

    return check
