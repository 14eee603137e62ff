"""Fixtures that the folders permissions, uring, polling and limits import."""

import contextlib
import os

import pytest

from nvmelab.agent.passthrough import OpenNode
from nvmelab.agent.process import Process
from nvmelab.agent.ring import Ring
from nvmelab.device import BlockNamespace
from nvmelab.kernel_tests.passthrough import PLAIN, by_ioctl, by_uring

__all__ = [
    "block",
    "ctrl",
    "hold",
    "ng",
    "ns",
    "open_ng",
    "ring",
    "root",
    "send",
    "spawn",
    "witness",
]


@pytest.fixture
def spawn(guest):
    """Starts a further process of root's, which is killed when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(Process(guest.agent))


@pytest.fixture
def root(process):
    """The test's first process, which stays privileged."""
    return process


@pytest.fixture
def ns(controller, request):
    """The bench's plain namespace. Its own commands go by ioctl, from the agent."""
    return BlockNamespace(controller, PLAIN, request.node.name)


@pytest.fixture
def witness(ns, witness):
    """It starts after `ns` has sent its Identify commands."""
    assert ns.max_blocks
    witness.forget()
    return witness


@pytest.fixture
def open_ng(guest, root):
    """Opens the character node of a namespace, by default in `root` and for writing."""

    def open_node(nsid, process=root, flags=os.O_RDWR):
        return OpenNode.open(process, guest.nodes.namespace(nsid).generic, flags)

    return open_node


@pytest.fixture
def ng(open_ng, ns):
    """/dev/ngXnY of `ns`, open in `root`."""
    return open_ng(ns.nsid)


@pytest.fixture
def block(guest, root, ns):
    """/dev/nvmeXnY of `ns`, open in `root` for direct I/O."""
    return OpenNode.open(root, guest.nodes.namespace(ns.nsid).block, os.O_RDWR | os.O_DIRECT)


@pytest.fixture
def ctrl(guest, root):
    """/dev/nvmeX, open in `root`."""
    return OpenNode.open(root, guest.nodes.controller)


@pytest.fixture
def ring(root):
    """A ring of `root` with big entries."""
    return Ring(root)


@pytest.fixture(params=[by_ioctl, by_uring], ids=["ioctl", "uring"])
def send(request):
    """Runs the test with each interface."""
    return request.param


@pytest.fixture
def hold(faults):
    """`with hold(opcode):` has the controller keep such I/O commands until the block ends."""

    @contextlib.contextmanager
    def holding(opcode):
        faults.add(opcode.name.lower(), hold=True)
        yield
        faults.clear()

    return holding
