"""A memory namespace, and blocks that it can reach."""

import pytest

from nvmelab.device.memory import MemoryNamespace
from nvmelab.device.reachability import reaches


@pytest.fixture
def mem(controller, seed):
    """The first memory namespace. Its contents are overwritten."""
    return MemoryNamespace.first(controller, seed)


@pytest.fixture
def blocks(controller, mem, ns):
    """An NVM namespace without metadata, for copies to and from `mem`."""
    if ns.layout.metadata_size or not reaches(controller, mem.nsid, ns.nsid):
        pytest.skip("the first NVM namespace has metadata, or does not reach the memory")
    return ns
