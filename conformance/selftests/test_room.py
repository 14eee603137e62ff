"""Zeroes take no room, and a drive in memory refuses writes before the memory runs out."""

import contextlib
import os
import tempfile
from pathlib import Path

import preloading
import pytest
from attached import attached
from image_files import disk_bytes, last_words, served, serving, small_disk, with_mounts
from images import DATA

from nvmelab.device import BlockNamespace
from nvmelab.device.kv import KeyValueNamespace
from nvmelab.device.protected import ProtectedNamespace
from nvmelab.wire import Status
from nvmelab.wire.pi import Check, Tags

MIB = 1 << 20
SPAN = 16384
"""In blocks of 512 bytes."""


@pytest.fixture
def tmpfs():
    """There, even reading a hole through a mapping takes a page."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        yield Path(directory)


def read_in_every_way(ns):
    for lba in range(0, SPAN, 1024):
        assert ns.read(lba, 1024) == bytes(1024 * 512)
        ns.run(ns.verify_command(lba, 1024))
    if not ns.layout.metadata_size:
        ns.run(ns.compare_command(1, bytes(MIB // 2)))
        ns.run(ns.copy_command(SPAN, [ns.source(SPAN - 8, 8)]))


ZEROINGS = {
    "at once": lambda ns: [ns.zeroes_command(0, SPAN)],
    "twice": lambda ns: [ns.zeroes_command(0, SPAN)] * 2,
    "across pages": lambda ns: [ns.zeroes_command(lba, 101) for lba in range(0, SPAN - 101, 101)],
}


@pytest.mark.parametrize("metadata", [0, 64])
@pytest.mark.parametrize("zeroing", ZEROINGS.values(), ids=ZEROINGS)
def test_zeroes_take_no_room_in_an_image_before_or_after_a_restart(tmpfs, zeroing, metadata):
    for first_start in (True, False):
        with attached("nvm", f"namespace.1.metadata={metadata}", image=tmpfs) as (_, controller):
            ns = BlockNamespace(controller, 1)
            ns.run_all(zeroing(ns) if first_start else [])

            read_in_every_way(ns)

            assert disk_bytes(tmpfs) <= 64 << 10


def test_zeroing_gives_room_back_even_on_a_full_disk(tmp_path):
    with served(small_disk(tmp_path / "image"), tmp_path / "image") as controller:
        ns = BlockNamespace(controller, 1)
        ns.write(0, DATA * 224)
        filling = (ns.submit(ns.write_command(lba, DATA)).status for lba in range(1792, 4096, 8))
        assert Status.WRITE_FAULT in filling

        ns.run(ns.zeroes_command(0, SPAN))

        read_in_every_way(ns)
        ns.write(8, DATA * 200)
        assert ns.read(0, 1616) == bytes(4096) + DATA * 200 + bytes(4096)


def test_zeroes_keep_their_protection_information(tmpfs):
    settings = ["namespace.1.metadata=8", "namespace.1.protection=1"]
    for first_start in (True, False):
        with attached("nvm", *settings, image=tmpfs) as (_, controller):
            ns = ProtectedNamespace(controller, 1)
            if first_start:
                ns.run(ns.zeroes_command(0, 2048, ns.generating(Tags(reference=0))))

            blocks = ns.read_blocks(0, 1024, ns.checking(Tags(reference=0), Check.GUARD))

            assert [block.metadata[4:] for block in blocks] == [n.to_bytes(4) for n in range(1024)]
            assert disk_bytes(tmpfs) <= 128 << 10


def test_a_power_cut_puts_zeroes_back_as_holes(tmpfs):
    with attached("nvm", image=tmpfs) as (emulator, controller):
        ns = BlockNamespace(controller, 1)
        ns.run(ns.zeroes_command(0, SPAN, fua=True))
        ns.write(0, DATA * 256)
        assert disk_bytes(tmpfs) > MIB

        emulator.faults.power_cut(keep="0%")

        assert disk_bytes(tmpfs) <= 64 << 10


def test_reading_a_served_files_holes_takes_no_room(tmpfs):
    file = tmpfs / "sparse"
    with file.open("wb") as opened:
        os.pwrite(opened.fileno(), DATA, 4 * MIB + 1)
        opened.truncate(8 * MIB + 100)
    expected = tmpfs / "expected"
    expected.write_bytes(file.read_bytes())

    assert preloading.preload(f"--file={file}", "--", "cmp", file, expected).returncode == 0

    assert file.stat().st_blocks * 512 <= 16 << 10


def memory_of(process):
    """Its private memory and its page tables, in bytes."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return sum(
        int(line.split()[1]) << 10 for line in lines if line.startswith(("RssAnon", "VmPTE"))
    )


def test_zeroes_take_no_memory():
    """Each stretch of 2 MiB is read, and then has a write that would fill a huge page."""
    with serving([], "--set=namespace.1.size=4G") as (process, controller):
        ns = BlockNamespace(controller, 1)
        ns.run_all([ns.zeroes_command(lba, 65536) for lba in range(0, ns.blocks, 65536)])
        before = memory_of(process)

        ns.run_all([ns.read_command(lba, 1) for lba in range(0, ns.blocks, 4096)])
        for lba in range(0, 16 * 4096, 4096):
            ns.run(ns.deallocate_command((lba, 8)))
            ns.write(lba, DATA)

        assert memory_of(process) - before < 6 * MIB


MOCKS = """
mount --bind "$0/meminfo" /proc/meminfo
mount --bind "$0/cgroup" /proc/$$/cgroup
mount --bind "$0" /sys/fs/cgroup"""


class Machine:
    """What an emulator is told of 1 GiB of memory, and of a cgroup with a limit of 512 MiB."""

    def __init__(self, directory):
        self._directory = directory
        (directory / "cgroup").write_text("0::/\n")
        (directory / "memory.max").write_text(f"{512 * MIB}\n")
        (directory / "memory.stat").write_text("active_file 0\ninactive_file 0\n")
        self._leave()
        self.prefix = with_mounts(MOCKS, directory)

    def _leave(self, machine=100, cgroup=100):
        meminfo = f"MemTotal: {MIB} kB\nMemAvailable: {machine << 10} kB\nSwapTotal: 0\nSwapFree: 0"
        (self._directory / "meminfo").write_text(meminfo)
        (self._directory / "memory.current").write_text(f"{(512 - cgroup) * MIB}\n")

    @contextlib.contextmanager
    def short_of(self, pool):
        self._leave(**{pool: 20})
        yield
        self._leave()


@pytest.mark.parametrize(
    ("pool", "threads", "message"),
    [
        ("machine", 1, "this machine has 20 MiB left of 1024"),
        ("cgroup", 2, "the cgroup /sys/fs/cgroup/ has 20 MiB left of 512"),
    ],
)
def test_writes_that_need_memory_fail_while_it_is_short(tmp_path, pool, threads, message):
    machine = Machine(tmp_path)
    options = ["--set=namespace.2={kind='kv', size='1G'}", f"--set=controller.threads={threads}"]
    with serving(machine.prefix, *options) as (process, controller):
        ns, pairs = BlockNamespace(controller, 1), KeyValueNamespace(controller, 2)
        ns.write(0, DATA)
        with machine.short_of(pool):
            writes = (ns.write_command(lba, DATA * 64) for lba in range(512, 16384, 512))
            assert Status.WRITE_FAULT in (ns.submit(write).status for write in writes)
            stores = (pairs.store_command(b"%d" % number, DATA * 64) for number in range(32))
            assert Status.WRITE_FAULT in (pairs.submit(store).status for store in stores)

            ns.write(0, DATA[::-1])
            assert ns.read(0, 8) == DATA[::-1]

        ns.write(65536, DATA * 64)
        assert f"out of memory: {message}" in last_words(process)
