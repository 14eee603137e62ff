"""A compute namespace, and memory that it can reach."""

import pytest

from nvmelab.device.compute import ComputeNamespace
from nvmelab.device.memory import MemoryNamespace
from nvmelab.device.reachability import reaches
from nvmelab.suite.timing.conftest import latency as latency
from nvmelab.wire.compute import Occupant


@pytest.fixture
def cpu(controller, seed):
    """The first compute namespace. The test's programs and sets are removed afterwards."""
    with ComputeNamespace.first(controller, seed).tidying() as cpu:
        yield cpu


@pytest.fixture
def ours(cpu):
    """`cpu`, if it takes nvmelab's programs."""
    if not cpu.is_ours:
        pytest.skip("the compute namespace does not offer nvmelab's program types")
    return cpu


@pytest.fixture
def mem(controller, cpu, seed):
    """A memory namespace that `cpu` reaches. Its contents are overwritten."""
    for mem in MemoryNamespace.each_usable(controller, seed):
        if reaches(controller, cpu.nsid, mem.nsid):
            return mem
    pytest.skip("the compute namespace reaches no memory namespace")


@pytest.fixture
def builtin(cpu):
    """The index of a device-defined program."""
    for index, slot in enumerate(cpu.slots()):
        if slot.occupant == Occupant.DEVICE_DEFINED:
            return index
    pytest.skip("the compute namespace has no device-defined program")
