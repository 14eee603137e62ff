"""Nodes that come and go, and those of a namespace whose Identify data is unusual.

A fault rule alters what Linux is told while the namespace is attached again.
"""

import errno
import os
from contextlib import ExitStack
from pathlib import PurePosixPath

import pytest

from nvmelab.device import BlockNamespace, Controller
from nvmelab.device.management import block_formats, detached, formatted
from nvmelab.device.nvm import write_protected
from nvmelab.kernel_tests.benches import BARE, Bare
from nvmelab.kernel_tests.expectations import ByVersion
from nvmelab.kernel_tests.kernel_log import may_log
from nvmelab.needs import on_bench
from nvmelab.paths.kernel import open_path
from nvmelab.wire import Status, management
from nvmelab.wire.identify import Cns, Csi, Nidt, descriptors
from nvmelab.wire.logs import Lid
from nvmelab.wire.management import FormatSetting

# Every scan repeats the warnings about the bench's zones.
pytestmark = [on_bench(BARE), may_log("Zone Append not supported", "invalid zone size")]

NOTHING, CHARACTER, EMPTY, BOTH = "no node", "character node", "empty block node", "both nodes"
TINY_BLOCKS = ByVersion(EMPTY, {"7.3": CHARACTER})
MORE_OPEN_THAN_ACTIVE = ByVersion(BOTH, {"6.11": NOTHING})
WITHOUT_ZONE_DATA = ByVersion(NOTHING, {"6.9": BOTH})

UNKNOWN_SET, SET_WITHOUT_A_LOG = 0x30, 0x31
"""Two, since Linux keeps the effects log of a command set once it has read it."""
CSI_FIELD = 0xFF << 24


def disk_of(guest, nsid):
    """Its sysfs directory. `guest.nodes` would wait for a namespace that Linux has refused."""
    found = guest.agent.read_files("/sys/block/nvme*/nsid")
    return next((PurePosixPath(path).parent for path in found if found[path] == str(nsid)), None)


def nodes_of(guest, nsid):
    """The set of the namespace's device nodes."""
    if not (disk := disk_of(guest, nsid)):
        return NOTHING
    suffix = disk.name.removeprefix("nvme")
    with guest.agent.opened(f"/dev/ng{suffix}", os.O_RDONLY):
        pass
    try:
        guest.agent.close(guest.agent.open(f"/dev/nvme{suffix}", os.O_RDONLY))
    except FileNotFoundError:
        return CHARACTER
    return EMPTY if attribute(guest, nsid, "size") == "0" else BOTH


def attribute(guest, nsid, name):
    (text,) = guest.agent.read_files(f"{disk_of(guest, nsid)}/{name}").values()
    return text


@pytest.fixture
def rediscover(guest, controller, faults):
    """`rediscover(nsid, *rules)` has Linux find a namespace anew, and returns its nodes.

    An ioctl that attaches or detaches does not return until the scan has ended.
    """

    def again(nsid, rules):
        # Not `detached`, which waits until every namespace has a node.
        controller.run(management.detach(nsid, [controller.id.cntlid]))
        assert nodes_of(guest, nsid) == NOTHING
        faults.clear()
        for rule in rules:
            faults.add(**rule)
        controller.run(management.attach(nsid, [controller.id.cntlid]))
        return nodes_of(guest, nsid)

    def with_rules(nsid, *rules):
        """The set of the namespace's device nodes."""
        stack.callback(guest.nodes.rescan)
        stack.callback(again, nsid, [])
        return again(nsid, rules)

    with ExitStack() as stack:
        yield with_rules


def identify(nsid, cns, **keys):
    return {"command": "identify", "nsid": int(nsid), "cdw10": f"{cns}/0xff", **keys}


def flipped(nsid, cns, offset, bits, **keys):
    return identify(nsid, cns, corrupt="data", offset=offset, flip=bits, **keys)


def of_set(csi):
    """A pattern for the dword that names a command set."""
    return f"{csi << 24}/{CSI_FIELD}"


def csi_descriptor(controller, nsid):
    """Its offset in the list. The type comes first, and the value is 4 bytes on."""
    offset = 0
    for kind, value in descriptors(controller.identify(Cns.DESCRIPTORS, nsid)):
        if kind == Nidt.CSI:
            return offset
        offset += 4 + len(value)
    raise AssertionError(f"namespace {nsid} does not name its command set")


@pytest.fixture
def unknown_set(controller, rediscover):
    """The nodes of a plain namespace that claims a command set of which Linux has never heard."""
    offset = csi_descriptor(controller, Bare.SPARE) + 4
    log = {"cdw10": f"{Lid.EFFECTS}/0xff", "cdw14": of_set(UNKNOWN_SET)}
    return rediscover(
        Bare.SPARE,
        flipped(Bare.SPARE, Cns.DESCRIPTORS, offset, UNKNOWN_SET),
        {"command": "get-log-page", **log, "ignore": {"cdw14": CSI_FIELD}},
    )


def test_nodes_follow_attachment(guest, controller):
    """Both nodes are gone when a detaching ioctl returns, and back when an attaching one does."""
    with detached(controller, Bare.SPARE):
        assert nodes_of(guest, Bare.SPARE) == NOTHING
        assert nodes_of(guest, Bare.PLAIN) == BOTH

    assert nodes_of(guest, Bare.SPARE) == BOTH


def test_format_to_extended_blocks_empties_the_block_node(guest, controller):
    """When Format NVM's ioctl returns, the block node has lost its capacity, or regained it."""
    index = next(each.index for each in block_formats(controller, Bare.SPARE) if each.metadata)

    with formatted(controller, Bare.SPARE, FormatSetting(index, extended=True)):
        assert nodes_of(guest, Bare.SPARE) == EMPTY

    assert nodes_of(guest, Bare.SPARE) == BOTH


def test_write_protection_makes_the_block_node_read_only(guest, ns_of, open_disk, witness):
    """After a scan, a write to a protected namespace gives EPERM and is not sent."""
    ns = ns_of(Bare.SPARE)
    lba, data = ns.fill(1)

    with write_protected(ns):
        disk = open_disk(ns)
        witness.forget()
        assert disk.attribute("ro") == "1"
        assert disk.write(lba, ns.pattern(1)) == -errno.EPERM
        assert witness.io() == []
        assert disk.read(lba) == data

    assert open_disk(ns).attribute("ro") == "0"


def test_unknown_command_set_has_a_character_node(unknown_set, kernel_log):
    """A namespace of a command set that Linux does not know gets /dev/ngXnY and no block node."""
    assert unknown_set == CHARACTER
    assert kernel_log.matching(f"block device for nsid {Bare.SPARE} not supported")


@pytest.mark.usefixtures("unknown_set")
def test_passthrough_to_an_unknown_command_set(guest):
    """What ioctl writes by the character node, io_uring reads back."""
    by_ioctl, by_uring = (
        BlockNamespace(Controller(open_path(name, guest.agent)), Bare.SPARE, "unknown")
        for name in ("ioctl", "uring")
    )

    lba, data = by_ioctl.fill(4)

    assert guest.nodes.namespace(Bare.SPARE).block is None
    assert by_uring.read(lba, 4) == data


def test_command_set_without_an_effects_log(controller, rediscover, witness):
    """If the controller refuses that command set's effects log, there is no node at all."""
    offset = csi_descriptor(controller, Bare.SPARE) + 4
    log = {"cdw10": f"{Lid.EFFECTS}/0xff", "cdw14": of_set(SET_WITHOUT_A_LOG)}

    nodes = rediscover(
        Bare.SPARE,
        flipped(Bare.SPARE, Cns.DESCRIPTORS, offset, SET_WITHOUT_A_LOG),
        {"command": "get-log-page", **log, "status": Status.INVALID_FIELD},
    )

    assert nodes == NOTHING
    assert any(each.fields.get("cdw14") == SET_WITHOUT_A_LOG << 24 for each in witness.admin())


@may_log("Command set not reported")
def test_namespace_that_names_no_command_set(controller, rediscover):
    """On a controller with several command sets, even an NVM namespace needs a CSI descriptor."""
    offset = csi_descriptor(controller, Bare.SPARE)

    assert rediscover(Bare.SPARE, flipped(Bare.SPARE, Cns.DESCRIPTORS, offset, 0x70)) == NOTHING


@may_log("Identify Descriptors failed")
def test_namespace_without_descriptors(rediscover):
    """If Identify refuses the list of descriptors, there is no node."""
    refusal = identify(Bare.SPARE, Cns.DESCRIPTORS, status=Status.INVALID_FIELD)

    assert rediscover(Bare.SPARE, refusal) == NOTHING


def test_namespace_without_capacity(ns_of, rediscover):
    """A namespace whose NCAP is 0 has no node."""
    byte, bit = divmod(ns_of(Bare.SPARE).blocks.bit_length() - 1, 8)

    assert rediscover(Bare.SPARE, flipped(Bare.SPARE, Cns.NAMESPACE, 8 + byte, 1 << bit)) == NOTHING


def test_namespace_that_is_not_ready(guest, rediscover):
    """A key-value namespace loses its character node if NSTAT says that it is not ready."""
    assert nodes_of(guest, Bare.KEY_VALUE) == CHARACTER

    not_ready = flipped(Bare.KEY_VALUE, Cns.INDEPENDENT_NAMESPACE, 14, 1)

    assert rediscover(Bare.KEY_VALUE, not_ready) == NOTHING


@may_log("invalid LBA data size")
def test_blocks_smaller_than_a_sector(linux, ns_of, rediscover):
    """Blocks of 256 bytes give an empty block node, or on newer kernels none."""
    lbads = 128 + 4 * ns_of(Bare.SPARE).id.format_index + 2

    nodes = rediscover(Bare.SPARE, flipped(Bare.SPARE, Cns.NAMESPACE, lbads, 9 ^ 8))

    assert nodes == linux.expects(TINY_BLOCKS)


def test_more_open_zones_than_active(linux, rediscover):
    """From 6.11, a zoned namespace whose open limit exceeds its active one has no node at all."""
    # MOR goes from 1 to 3, and MAR is 2.
    more_open = flipped(Bare.NO_APPEND, Cns.SET_NAMESPACE, 8, 2, cdw11=of_set(Csi.ZONED))

    assert rediscover(Bare.NO_APPEND, more_open) == linux.expects(MORE_OPEN_THAN_ACTIVE)


@may_log("zone info query failed")
def test_zoned_namespace_without_its_identify_data(linux, guest, rediscover):
    """If Identify refuses the zoned structure there is no node, or from 6.9 one without zones."""
    keys = {"cdw11": of_set(Csi.ZONED), "status": Status.INVALID_FIELD}

    nodes = rediscover(Bare.NO_APPEND, identify(Bare.NO_APPEND, Cns.SET_NAMESPACE, **keys))

    assert nodes == linux.expects(WITHOUT_ZONE_DATA)
    assert nodes == NOTHING or attribute(guest, Bare.NO_APPEND, "queue/zoned") == "none"
