"""A namespace has one head, whatever its paths, and sysfs shows the state of each path."""

from pathlib import PurePosixPath

import pytest

from nvmelab.kernel_tests.multipath.subsystem import (
    CNTLIDS,
    FIRST,
    INACCESSIBLE,
    NON_OPTIMIZED,
    OPTIMIZED,
    PERSISTENT_LOSS,
    PRIVATE,
    SHARED,
    TWO_CONTROLLERS,
    route,
)
from nvmelab.needs import on_bench
from nvmelab.wire.admin import AdminOpcode

pytestmark = on_bench(TWO_CONTROLLERS)


def test_one_head_for_each_namespace(guest, subsystem):
    """Two controllers give one block node and one character node for each namespace."""
    heads = guest.nodes.namespaces()

    nodes = guest.output("echo /dev/nvme* /dev/ng*").split()

    assert heads.keys() == {*SHARED, PRIVATE}
    expected = [node for head in heads.values() for node in (head.block, head.generic)]
    assert sorted(nodes) == sorted([*expected, *map(subsystem.node, CNTLIDS)])


def test_paths_are_hidden(subsystem, nodes):
    """A shared namespace has a hidden disk on each controller, with the head's identifier."""
    head = subsystem.sysfs / PurePosixPath(nodes.block).name

    paths = subsystem.paths(SHARED[0])

    assert paths.keys() == set(CNTLIDS)
    assert [subsystem.read(disk / "hidden") for disk in (head, *paths.values())] == ["0", "1", "1"]
    assert {subsystem.read(path / "wwid") for path in paths.values()} == {
        subsystem.read(head / "wwid")
    }


def test_private_namespace_has_a_head_too(subsystem):
    """Where NSIDs are unique in the subsystem, a private namespace is a head with one path."""
    paths = subsystem.paths(PRIVATE)

    assert paths.keys() == {FIRST}
    assert subsystem.read(paths[FIRST] / "hidden") == "1"


@pytest.mark.parametrize("state", [NON_OPTIMIZED, INACCESSIBLE, PERSISTENT_LOSS], ids=str)
def test_sysfs_follows_a_notice(subsystem, witness, state):
    """On a notice Linux reads that controller's ANA log, and updates the paths of that group."""
    changed, other = SHARED

    subsystem.set_states(state, OPTIMIZED, nsid=changed)

    assert subsystem.ana_states(other) == ["optimized", "optimized"]
    assert subsystem.read(subsystem.paths(other)[FIRST] / "ana_grpid") == str(other)
    assert set(route(witness.admin(AdminOpcode.GET_LOG_PAGE))) == {FIRST}
