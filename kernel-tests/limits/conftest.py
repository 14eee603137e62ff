"""Fixtures of the tests of limits."""

import mmap
from dataclasses import replace

import pytest

from nvmelab.agent.passthrough import scatter
from nvmelab.agent.process import Syscall
from nvmelab.agent.ring import iovecs
from nvmelab.kernel_tests.expectations import file_has
from nvmelab.kernel_tests.passthrough_fixtures import *  # noqa: F403
from nvmelab.wire import nvm

MAP_HUGETLB = 0x40000
HUGE_PAGES = file_has("/proc/sys/vm/nr_hugepages", "[1-9]")


@pytest.fixture
def limits(guest, ns):
    """The disk's limits, by their names in sysfs."""
    name = guest.nodes.namespace(ns.nsid).block.removeprefix("/dev/")
    files = guest.agent.read_files(f"/sys/block/{name}/queue/max_*")
    return {path.rpartition("/")[2]: int(text) for path, text in files.items()}


@pytest.fixture
def huge(linux, root):
    """4 MiB in two huge pages. Within each, what is adjacent here is adjacent for the device."""
    linux.require(HUGE_PAGES, "huge pages (CONFIG_HUGETLBFS)")
    return root.map(4 << 20, mmap.MAP_PRIVATE | MAP_HUGETLB)


@pytest.fixture
def transfer(ns, ng):
    """`transfer(opcode, lba, *pieces)` is a request for as many blocks as the pieces hold.

    Unlike the namespace's own commands, it may be too large.
    """

    def request(opcode, lba, *pieces, data=b""):
        blocks = sum(piece.size for piece in pieces) // ns.block_size
        return ng.request(replace(nvm.transfer(opcode, ns.nsid, lba, blocks), data=data), *pieces)

    return request


@pytest.fixture
def direct(witness, root, ns, block):
    """`direct(lba, *pieces)` is the result of preadv on the block node; with `data`, of pwritev.

    The witness then has just the commands that it caused.
    """

    def call(lba, *pieces, data=b""):
        """The result of the direct I/O."""
        scatter(root, pieces, data)
        witness.forget()
        arguments = (block.descriptor, iovecs(pieces), len(pieces), lba * ns.block_size)
        return root.attempt(Syscall.PWRITEV if data else Syscall.PREADV, *arguments)

    return call
