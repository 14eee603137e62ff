"""Key-value namespaces, and the commands that name a key."""

import pytest

from nvmelab.device.kv import KeyValueNamespace
from nvmelab.suite.kv.support import SMALL
from nvmelab.wire.kv import KvOpcode


@pytest.fixture
def ns(controller, seed):
    """The first key-value namespace that can be written. The test's keys are deleted afterwards."""
    with KeyValueNamespace.first(controller, seed).tidying() as ns:
        yield ns


@pytest.fixture
def small(controller, ns, seed):
    """A new namespace that is quick to fill."""
    with KeyValueNamespace.created(controller, SMALL, ns.id.format_index, seed) as small:
        yield small


@pytest.fixture(params=KvOpcode, ids=lambda opcode: opcode.name.lower())
def keyed(request, ns):
    """Builds each of the five commands in turn, from a key."""
    return {
        KvOpcode.STORE: lambda key: ns.store_command(key, ns.pattern(16)),
        KvOpcode.RETRIEVE: lambda key: ns.retrieve_command(key, 16),
        KvOpcode.LIST: ns.list_command,
        KvOpcode.DELETE: ns.delete_command,
        KvOpcode.EXIST: ns.exist_command,
    }[request.param]
