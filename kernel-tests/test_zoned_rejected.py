"""Zoned namespaces that Linux's block layer will not write to, and passthrough will."""

import pytest

from nvmelab.device import Controller
from nvmelab.device.zoned import ZonedNamespace
from nvmelab.kernel_tests.benches import BARE
from nvmelab.needs import by_default_on, on_drive
from nvmelab.paths.kernel import open_path
from nvmelab.wire.identify import Csi
from nvmelab.wire.zns import State, ZnsOpcode

pytestmark = [by_default_on(BARE), on_drive("zns")]


def is_odd(ns):
    return ns.zone_size.bit_count() != 1


def find(guest, wanted, feature):
    """A zoned namespace by io_uring passthrough; `feature` completes "none has ..."."""
    for ns in ZonedNamespace.usable(Controller(open_path("uring", guest.agent))):
        if wanted(ns):
            return ns
    pytest.skip(f"no zoned namespace has {feature}")


def check_passthrough(ns):
    with ns.emptied():
        zone = ns.empty_zone()
        last = zone.leave_room(1)
        data = zone.write(last, 1)
        assert (zone.read(last, 1), zone.standing().state) == (data, State.FULL)


def test_odd_zone_size_has_only_a_character_node(guest):
    """With a zone size that is not a power of two, there is no block node; passthrough works."""
    ns = find(guest, is_odd, "a zone size that is not a power of two")
    nodes = guest.nodes.namespace(ns.nsid)

    assert nodes.block is None
    assert guest.run(["test", "-e", nodes.generic.replace("ng", "nvme")]).status == 1
    check_passthrough(ns)


def test_no_append_makes_the_block_node_read_only(guest, controller):
    """Without Zone Append, the block node takes no write; passthrough works."""
    ns = find(
        guest,
        lambda ns: not (is_odd(ns) or controller.effects(Csi.ZONED).io[ZnsOpcode.ZONE_APPEND]),
        "an ordinary zone size and no Zone Append",
    )
    block = guest.nodes.namespace(ns.nsid).block
    write = ["dd", "if=/dev/zero", f"of={block}", f"bs={ns.block_size}", "count=1", "oflag=direct"]

    assert guest.output(["blockdev", "--getro", block]) == "1\n"
    assert guest.run(write).status == 1
    check_passthrough(ns)
