"""Linux's zoned block device, and the programs that stand on it."""

import base64
import json
import os
from pathlib import PurePosixPath

import pytest

from nvmelab.agent import uapi
from nvmelab.agent.batch import Batch
from nvmelab.device import Controller
from nvmelab.device.zoned import ZonedNamespace
from nvmelab.kernel_tests.benches import MANY
from nvmelab.needs import by_default_on, on_drive
from nvmelab.paths.kernel import open_path
from nvmelab.wire.zns import Action, State

pytestmark = [by_default_on(MANY), on_drive("zns")]

MOUNT = "/mnt/zoned"
SECTOR = 512
SAMPLE = "/usr/sbin/nvme"
SMALLEST_BTRFS_ZONE, BTRFS_ACTIVE_ZONES = 4 << 20, 11


@pytest.fixture
def ns(guest, request):
    """The first zoned namespace. It is reset by the block node, so Linux's pointers are right."""
    seed = request.node.name
    ns = ZonedNamespace.first(Controller(open_path("ioctl", guest.agent)), seed)
    with ZonedNamespace(Controller(open_path("block", guest.agent)), ns.nsid).emptied():
        yield ns


@pytest.fixture
def queue(guest, nodes):
    """The block node's directory of limits."""
    return f"/sys/block/{PurePosixPath(nodes.block).name}/queue"


@pytest.fixture
def mount(guest, nodes):
    guest.output(["mkdir", "-p", MOUNT])
    yield lambda kind: guest.output(["mount", "-t", kind, nodes.block, MOUNT])
    if not guest.agent.channel.broken:
        guest.run(["umount", "--quiet", MOUNT])


def need_good_zones(ns):
    if any(zone.state != State.EMPTY for zone in ns.descriptors()):
        pytest.skip("the namespace has read-only or offline zones")


def write_directly(guest, file, pieces):
    """By io_uring: Linux 6.1's zonefs fails a synchronous write, on QEMU's model too."""
    path, offset = open_path("block", guest.agent), 0
    with guest.agent.opened(file, os.O_WRONLY | os.O_DIRECT) as opened:
        for piece in pieces:
            batch = Batch(guest.agent)
            sqe = uapi.sqe(uapi.IORING_OP_WRITE, opened, 0, batch.buffer_of(piece), offset)
            (cqe,), _ = path.run_on_ring(batch, 0, [sqe], [])
            assert cqe.res == len(piece)
            offset += len(piece)


def test_block_node_has_the_zones_of_its_namespace(guest, ns, queue):
    """The block node is host-managed, with the zone size, count and limits of Identify."""
    names = ("zoned", "chunk_sectors", "nr_zones", "max_open_zones", "max_active_zones")

    model, *numbers = guest.output(["cat", *(f"{queue}/{name}" for name in names)]).split()

    limits = [limit % (1 << 32) for limit in (ns.max_open, ns.max_active)]
    assert model == "host-managed"
    assert list(map(int, numbers)) == [
        ns.zone_size * ns.block_size // SECTOR,
        ns.zone_count,
        *limits,
    ]


@pytest.mark.parametrize("node", ["generic", "block"])
def test_fio_verifies_in_zones(guest, ns, nodes, node, new_warnings):
    """fio with zonemode=zbd fills two zones in random turns, and reads all of it back intact."""
    zones = ns.adjacent_zones(2)
    size, capacity = ns.zone_size * ns.block_size, zones[0].capacity * ns.block_size
    unit = min(128 << 10, ns.max_blocks * ns.block_size)
    if capacity % unit or capacity > 64 << 20:
        pytest.skip(f"the test needs zones of at most 64 MiB, in units of {unit} bytes")
    engine = {
        "generic": ["--ioengine=io_uring_cmd", "--cmd_type=nvme"],
        "block": ["--ioengine=io_uring", "--direct=1"],
    }[node]
    job = ["--name=zbd", f"--filename={getattr(nodes, node)}", "--zonemode=zbd", *engine]
    region = [f"--offset={zones[0].start * ns.block_size}", f"--size={2 * size}"]
    load = ["--rw=randwrite", f"--bs={unit}", f"--io_size={2 * capacity}", "--iodepth=1"]
    verify = ["--verify=crc32c", "--verify_fatal=1", "--verify_state_save=0"]
    quiet = ["--thread", "--clocksource=clock_gettime", "--output-format=json"]

    output = guest.output(["fio", *job, *region, *load, *verify, *quiet])

    (result,) = json.loads(output[output.index("{") :])["jobs"]
    assert result["error"] == 0
    assert result["write"]["io_bytes"] == result["read"]["io_bytes"] == 2 * capacity
    assert [zone.standing().state for zone in zones] == [State.FULL] * 2
    assert new_warnings() == []


def test_zonefs(guest, ns, nodes, mount, new_warnings):
    """A zonefs file is its zone: appends, truncation and a remount agree with the device."""
    need_good_zones(ns)
    guest.output(["mkzonefs", "-f", nodes.block])
    mount("zonefs")
    capacity, data = ns.zone(2).capacity * ns.block_size, ns.pattern(16)

    for file in (0, 2):
        write_directly(guest, f"{MOUNT}/seq/{file}", ns.split(data, blocks=8))
    guest.output(f"truncate -s {capacity} {MOUNT}/seq/1 && truncate -s 0 {MOUNT}/seq/2")
    guest.output(["umount", MOUNT])
    mount("zonefs")

    *sizes, text = guest.output(f"cd {MOUNT}/seq && stat -c %s 0 1 2 && base64 -w0 0").split()
    assert list(map(int, sizes)) == [len(data), capacity, 0]
    assert base64.b64decode(text) == ns.zone(1).read(0, 16) == data
    # The first zone holds the superblock.
    written, finished, reset = (ns.zone(index).standing() for index in (1, 2, 3))
    assert written.written == 16
    assert (finished.state, reset.state) == (State.FULL, State.EMPTY)
    assert new_warnings() == []


@pytest.mark.timeout(120)
def test_btrfs(guest, ns, nodes, mount, new_warnings):
    """Files on zoned btrfs are right after a replacement and a remount, and its check is clean."""
    need_good_zones(ns)
    if ns.zone_size * ns.block_size < SMALLEST_BTRFS_ZONE or ns.max_active < BTRFS_ACTIVE_ZONES:
        pytest.skip(f"btrfs needs zones of 4 MiB, and {BTRFS_ACTIVE_ZONES} active ones")
    guest.output(["mkfs.btrfs", "-q", "-f", "-O", "zoned", "-m", "single", nodes.block])
    mount("btrfs")

    guest.output(f"""set -e; cd {MOUNT}
        cp /usr/bin/bash kept
        cp /usr/bin/bash replaced
        sync -f .
        cp {SAMPLE} replaced
        cd /; umount {MOUNT}
    """)
    mount("btrfs")

    guest.output(f"""set -e
        cmp /usr/bin/bash {MOUNT}/kept
        cmp {SAMPLE} {MOUNT}/replaced
        umount {MOUNT}
        btrfs check --check-data-csum {nodes.block}
    """)
    assert new_warnings() == []


def test_nvme_zns(guest, ns, nodes):
    """`nvme zns` identifies the namespace, and opens, appends to, closes and reports zones."""
    appended, finished, reset = ns.adjacent_zones(3)
    reset.act(Action.FINISH)
    size, node = 2 * ns.block_size, nodes.generic

    output = guest.output(f"""set -e
        nvme zns id-ns {node} -o json
        {{
            nvme zns open-zone {node} -s {appended.start}
            nvme zns zone-append {node} -s {appended.start} -z {size} -d {SAMPLE}
            nvme zns close-zone {node} -s {appended.start}
            nvme zns finish-zone {node} -s {finished.start}
            nvme zns reset-zone {node} -s {reset.start}
        }} >&2
        nvme zns report-zones {node} -s {appended.start} -d 3 -o json
        head -c {size} {SAMPLE} | base64 -w0
    """)

    identified, end = json.JSONDecoder().raw_decode(output)
    report, rest = json.JSONDecoder().raw_decode(output := output[end:].lstrip())
    assert (identified["mar"], identified["mor"]) == (ns.zoned_id.mar, ns.zoned_id.mor)
    assert [zone["state"] for zone in report["zone_list"]] == ["CLOSED", "FULL", "EMPTY"]
    assert report["zone_list"][0]["wp"] == appended.start + 2
    assert appended.read(0, 2) == base64.b64decode(output[rest:])
