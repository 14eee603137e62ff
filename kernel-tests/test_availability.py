"""Which nodes each kind of namespace gets, and that passthrough works where block I/O does not."""

import errno
import os
import re

import pytest

from nvmelab.agent.uapi import NVME_IOCTL_ID
from nvmelab.device import BlockNamespace, Controller
from nvmelab.device.compute import ComputeNamespace
from nvmelab.device.kv import KeyValueNamespace
from nvmelab.device.memory import MemoryNamespace
from nvmelab.device.zoned import ZonedNamespace
from nvmelab.kernel_tests.benches import BARE, MANY, Bare, Many, each
from nvmelab.kernel_tests.expectations import PI_AFTER_OTHER_METADATA, ByVersion, since
from nvmelab.needs import on_bench
from nvmelab.paths.kernel import open_path
from nvmelab.wire.nvm import NvmOpcode
from nvmelab.wire.pi import UNCHECKED, Tags
from nvmelab.wire.programs import EXIT, Job, from_job
from nvmelab.wire.zns import State

pytestmark = on_bench(MANY)

LARGE_BLOCKS = since("6.15")
REJECTED_ZONES_KEEP_MDTS = ByVersion(True, {"6.9": False})

OPAQUE = "nop"
PRACT = 0x8
NO_CAPACITY = (Many.EXTENDED_NO_PI, Many.EXTENDED_PI_LAST, Many.EXTENDED_GUARD_32)
NO_BLOCK_NODE = (Many.KEY_VALUE, Many.MEMORY, Many.COMPUTE, Many.ODD_ZONES, Many.EXCURSIONS)
PROFILES = {
    Many.TYPE_1: "T10-DIF-TYPE1-CRC",
    Many.TYPE_2: "T10-DIF-TYPE1-CRC",
    Many.TYPE_3: "T10-DIF-TYPE3-CRC",
    Many.WIDE_TYPE_1: "EXT-DIF-TYPE1-CRC64",
    Many.WIDE_TYPE_2: "EXT-DIF-TYPE1-CRC64",
    Many.WIDE_TYPE_3: "EXT-DIF-TYPE3-CRC64",
}


@pytest.fixture(params=["ioctl", "uring"])
def passthrough(guest, request):
    """The controller, by each way of passing commands through."""
    return Controller(open_path(request.param, guest.agent))


def check_block_io(disk):
    """The whole namespace is there, and a write to the node is what passthrough then reads."""
    ns = disk.ns
    lba, data = ns.place(2), ns.pattern(2)
    assert disk.capacity == ns.blocks * ns.block_size
    assert disk.write(lba, data) == len(data)
    assert disk.read(lba, len(data)) == data
    assert [block.data for block in ns.read_blocks(lba, 2)] == ns.split(data)


def test_every_kind_of_namespace_has_a_character_node(guest):
    """NVM in every layout, zoned, key-value, memory and compute namespaces all have /dev/ngXnY."""
    found = {}
    for nodes in guest.nodes.namespaces().values():
        with guest.agent.opened(nodes.generic, os.O_RDONLY) as node:
            found[guest.agent.ioctl(node, NVME_IOCTL_ID)] = nodes.generic

    assert found.keys() == set(Many)
    assert set(guest.output("find /dev -type c -name 'ng*'").split()) == set(found.values())


def test_only_namespaces_of_usable_blocks_have_a_block_node(guest):
    """Key-value, memory and compute namespaces have none, nor have zones that Linux rejects."""
    namespaces = guest.nodes.namespaces()
    expected = {namespaces[nsid].block for nsid in Many if nsid not in NO_BLOCK_NODE}

    assert set(guest.output("find /dev -type b -name 'nvme*'").split()) == expected


def test_the_scan_warns_only_of_rejected_zones(guest, storage_warnings):
    """Of all these namespaces, Linux warns of an odd zone size and of active excursions."""
    warnings = "\n".join(storage_warnings(guest.boot_messages))

    assert re.search(rf"invalid zone size.* for namespace: ?{Many.ODD_ZONES}\b", warnings)
    assert re.search(rf"zone operations.* for namespace: ?{Many.EXCURSIONS}", warnings)
    assert len(warnings.splitlines()) == 2, warnings


@each(Many.BLOCKS_OF_512, Many.PLAIN)
def test_plain_namespace(disk):
    """Without metadata, the block node has the whole namespace and no integrity profile."""
    assert disk.attribute("integrity/format") == "none"
    check_block_io(disk)


@each(Many.BLOCKS_OF_16K)
def test_blocks_larger_than_a_page(linux, ns, disk):
    """Blocks of 16 KiB give a block node of no capacity before 6.15. Passthrough always works."""
    lba, data = ns.fill(1)

    assert ns.read(lba, 1) == data
    if linux.expects(LARGE_BLOCKS):
        check_block_io(disk)
    else:
        assert disk.capacity == 0


@each(*PROFILES)
def test_protection_that_fills_separate_metadata(ns, disk):
    """Each type with a 16-bit or 64-bit guard gives a block node with an integrity profile."""
    assert disk.attribute("integrity/format") == PROFILES[ns.nsid]
    check_block_io(disk)


@each(Many.PI_LAST, Many.WIDE_PI_LAST)
def test_protection_that_ends_larger_metadata(linux, ns, disk):
    """Before 6.9, protection information that follows other metadata is taken as opaque."""
    profile = PROFILES[Many.TYPE_1 if ns.pi.guard_bits == 16 else Many.WIDE_TYPE_1]

    expected = profile if linux.expects(PI_AFTER_OTHER_METADATA) else OPAQUE
    assert disk.attribute("integrity/format") == expected
    check_block_io(disk)


@on_bench(BARE)
@each(Bare.PI_FIRST)
def test_protection_that_starts_larger_metadata(ns, disk):
    """Every kernel generates protection information that comes first in the metadata."""
    assert disk.attribute("integrity/format") == PROFILES[Many.TYPE_1]

    assert disk.write(7, ns.pattern(1)) == ns.block_size

    stored = ns.read_blocks(7, 1)
    assert stored == ns.layout.protect(stored, Tags(reference=7))


@each(Many.NO_PI, Many.GUARD_32, Many.STORAGE_TAG)
def test_separate_metadata_that_linux_cannot_check(disk):
    """With no protection, a 32-bit guard or a storage tag, block I/O works unprotected."""
    assert disk.attribute("integrity/format") == OPAQUE
    check_block_io(disk)


@each(Many.EXTENDED, Many.EXTENDED_WIDE)
def test_extended_blocks_that_protection_fills(ns, disk, witness):
    """The block node is whole: Linux sets PRACT, so the controller adds and strips the metadata."""
    assert disk.write(9, ns.pattern(1)) == ns.block_size

    (write,) = witness.io(NvmOpcode.WRITE)
    assert write.fields["prinfo"] & PRACT
    (stored,) = ns.read_blocks(9, 1)
    assert ns.layout.pi_of(stored).guard == ns.layout.guard(stored)
    check_block_io(disk)


@each(*NO_CAPACITY)
def test_other_extended_blocks_have_no_capacity(ns, disk, witness):
    """The block node is empty: a read finds the end, a write gives ENOSPC, and nothing is sent."""
    assert disk.capacity == 0
    assert disk.try_read(0) == 0
    assert disk.write(0, ns.pattern(1)) == -errno.ENOSPC
    assert witness.io() == []


@each(*NO_CAPACITY)
def test_passthrough_moves_extended_blocks(ns, passthrough):
    """Where the block node has no capacity, passthrough moves data with its metadata."""
    through = BlockNamespace(passthrough, ns.nsid)
    lba, blocks = ns.place(3), ns.block_pattern(3)

    through.write(lba, blocks, UNCHECKED)

    assert through.read_blocks(lba, 3) == blocks


@pytest.mark.parametrize("nsid", [Many.ODD_ZONES, Many.EXCURSIONS], ids=["odd_size", "excursions"])
def test_passthrough_appends_to_rejected_zones(guest, passthrough, nsid):
    """Zones with no block node take Zone Append, and report it, by the character node."""
    ns = ZonedNamespace(passthrough, nsid, passthrough.path.name)
    assert guest.nodes.namespace(nsid).block is None
    with ns.emptied():
        zone, data = ns.zone(1), ns.pattern(2)

        ns.run(zone.append_command(data))

        assert zone.standing() == (State.IMPLICITLY_OPENED, 2)
        assert zone.read(0, 2) == data


def test_transfer_limit_of_rejected_zones(linux, controller, witness):
    """Linux gives rejected zones none of the controller's limits, so 128 KiB is refused."""
    ns = ZonedNamespace(controller, Many.ODD_ZONES)
    fitting, larger = ns.read_command(0, 31), ns.read_command(0, 32)

    ns.run(fitting)
    if linux.expects(REJECTED_ZONES_KEEP_MDTS):
        ns.run(larger)
    else:
        with pytest.raises(OSError, match=os.strerror(errno.EINVAL)):
            ns.run(larger)
        assert len(witness.io()) == 1


def test_passthrough_to_key_value(passthrough):
    """A key-value namespace stores, retrieves and deletes a pair by its character node."""
    ns = KeyValueNamespace(passthrough, Many.KEY_VALUE, passthrough.path.name)

    key, value = ns.fill(1000)

    assert ns.retrieve(key) == value
    ns.delete(key)
    assert not ns.exists(key)


def test_passthrough_to_memory(passthrough):
    """A memory namespace is written and read by its character node."""
    ns = MemoryNamespace(passthrough, Many.MEMORY, passthrough.path.name)

    span, data = ns.fill(1000)

    assert ns.read(span) == data


def test_passthrough_to_compute(passthrough):
    """A compute namespace runs a program by its character node, and returns the result."""
    with ComputeNamespace(passthrough, Many.COMPUTE).tidying() as ns:
        echo = ns.install(from_job(0, Job.CPARAM1) + EXIT)

        assert ns.execute(echo, cparam1=0x1234_5678_9ABC) == 0x1234_5678_9ABC
