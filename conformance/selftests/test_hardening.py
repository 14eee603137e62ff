"""Clients that unmap memory, stall or vanish, and the limits in docs/reference/hardening.md."""

import contextlib
import mmap
import os
import socket
import stat
import struct
import subprocess
from pathlib import Path

import pytest

from nvmelab import native
from nvmelab.bench.control import ControlRefused
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.process import RunDirectory
from nvmelab.command import Command
from nvmelab.direct.driver import Driver
from nvmelab.direct.vfio_link import VfioUserLink
from nvmelab.direct.vfio_user import Client, Refused, _Request
from nvmelab.errors import TargetLost
from nvmelab.wire import Status, admin
from nvmelab.wire.entries import prps
from nvmelab.wire.nvm import NvmOpcode

READ, WRITE = Command(NvmOpcode.READ, nsid=1), Command(NvmOpcode.WRITE, nsid=1)
BLOCK, PAGE, HUGE_PAGE = 512, 4096, 2 << 20
FILLER = b"\xa5"
DMA_UNMAP = 3


@contextlib.contextmanager
def driving(emulator):
    with contextlib.closing(VfioUserLink(emulator.socket)) as link:
        driver = Driver(link)
        driver.initialise()
        yield driver


class RevocableMemory:
    """Memory of its own, which the client can take back while the rest stays."""

    address = 1 << 40

    def __init__(self, client, huge=False):
        self.client, self.size = client, HUGE_PAGE if huge else 4 * PAGE
        self.fd = os.memfd_create("loan", os.MFD_HUGETLB if huge else 0)
        self.fill(FILLER)
        client.map_dma(self.fd, self.address, self.size)

    def fill(self, byte):
        os.ftruncate(self.fd, self.size)
        with mmap.mmap(self.fd, self.size) as memory:
            memory[:] = byte * self.size

    def read(self):
        return os.pread(self.fd, self.size, 0)

    def unmap(self):
        request = struct.pack("<IIQQ", 24, 0, self.address, self.size)
        self.client._request(Unlisted(DMA_UNMAP), request)

    def truncate(self):
        os.ftruncate(self.fd, 0)


class Unlisted(int):
    name = "a request that the suite's client never makes"


@pytest.fixture
def emulator():
    with Emulator("nvm") as emulator:
        yield emulator


@pytest.fixture
def driver(emulator):
    with driving(emulator) as driver:
        yield driver


def free_huge_pages():
    free = Path(f"/sys/kernel/mm/hugepages/hugepages-{HUGE_PAGE >> 10}kB/free_hugepages")
    return int(free.read_text()) if free.exists() else 0


@pytest.fixture(params=["unmap", "truncate", "truncate-huge"])
def loan(request, driver):
    """Its `take_away` does what the parameter says."""
    how, _, huge = request.param.partition("-")
    if huge and not free_huge_pages():
        pytest.skip("this machine has no free huge page")
    loan = RevocableMemory(driver.link._client, bool(huge))
    loan.take_away = getattr(loan, how)
    yield loan
    os.close(loan.fd)


def assert_left_alone(driver, loan):
    """Put the memory back without telling the device, and have it try once more."""
    loan.fill(FILLER)
    driver.reset()
    sq = driver.create_pair()
    assert sq.run(READ, prps(loan.address)).status == Status.DATA_TRANSFER_ERROR
    assert sq.run(READ, prps(driver.memory.allocate(BLOCK).address)).status == Status.SUCCESS
    assert loan.read() == FILLER * loan.size


@pytest.mark.parametrize("command", [READ, WRITE], ids=["read", "write"])
@pytest.mark.parametrize("waiting", ["queued", "held"])
def test_a_command_that_loses_its_buffer_fails_and_changes_nothing(
    emulator, driver, loan, command, waiting
):
    sq, stored = driver.create_pair(entries=2), os.urandom(BLOCK)
    assert sq.run(WRITE, prps(driver.memory.holding(stored).address)).status == Status.SUCCESS
    if waiting == "held":
        rule = emulator.faults.add(hold=True, times=1)
    else:
        # Its completion fills the queue until the head is rung.
        sq.submit(Command(NvmOpcode.FLUSH, nsid=1))
        sq.cq.take()
    cid = sq.submit(command, prps(loan.address))
    driver.round_trip()
    assert not sq.cq.has_new()

    loan.take_away()
    rule.release() if waiting == "held" else sq.cq.ring()

    assert sq.cq.claim(sq.qid, cid).status == Status.DATA_TRANSFER_ERROR
    buffer = driver.memory.allocate(BLOCK)
    sq.run(READ, prps(buffer.address))
    assert buffer.read() == stored
    assert_left_alone(driver, loan)


def test_a_delayed_command_has_done_with_its_buffer(emulator, driver, loan):
    sq = driver.create_pair()
    emulator.faults.add(delay="300ms", times=1)
    cid = sq.submit(READ, prps(loan.address))
    driver.round_trip()
    assert loan.read()[:BLOCK] == bytes(BLOCK)

    loan.take_away()
    loan.fill(FILLER)

    assert sq.cq.claim(sq.qid, cid).status == Status.SUCCESS
    assert loan.read() == FILLER * loan.size


@pytest.mark.parametrize("part", ["sq", "cq", "shadow", "event-indexes"])
def test_losing_a_queue_or_a_doorbell_buffer_is_fatal_until_a_reset(driver, loan, part):
    loan.fill(b"\0")
    sq, cq, shadow, indexes = (
        loan.address if part == each else driver.memory.allocate(PAGE, fill=0).address
        for each in ("sq", "cq", "shadow", "event-indexes")
    )
    for command, pointer in [
        (admin.create_cq(1, 8, vector=0, interrupts=False), prps(cq)),
        (admin.create_sq(1, 8, 1, priority=0), prps(sq)),
        (admin.doorbell_buffer_config(), prps(shadow, indexes)),
    ]:
        assert driver.admin.run(command, pointer).status == Status.SUCCESS
    assert not driver.csts.cfs

    loan.take_away()
    # The entry is all zeroes: a Flush of no namespace, which still needs a completion.
    driver.doorbells.write_register(2, 1)

    assert driver.happens(lambda: driver.csts.cfs, 10)
    assert_left_alone(driver, loan)


def test_a_repeated_mapping_is_harmless_and_cannot_change_the_rights(driver):
    sq, loan = driver.create_pair(), RevocableMemory(driver.link._client)
    read_only = struct.pack("<IIQQQ", 32, 0b01, 0, loan.address, loan.size)
    try:
        loan.client.map_dma(loan.fd, loan.address, loan.size)
        with pytest.raises(Refused):
            loan.client._request(_Request.DMA_MAP, read_only, [loan.fd])
        assert sq.run(READ, prps(loan.address)).status == Status.SUCCESS

        loan.unmap()
        loan.client._request(_Request.DMA_MAP, read_only, [loan.fd])

        assert sq.run(WRITE, prps(loan.address)).status == Status.SUCCESS
        assert sq.run(READ, prps(loan.address)).status == Status.DATA_TRANSFER_ERROR
    finally:
        os.close(loan.fd)


def read_header(size):
    return struct.pack("<HHIII", 1, _Request.REGION_READ, size, 0, 0)


def say_nothing(emulator, stack):
    stack.enter_context(socket.socket(socket.AF_UNIX)).connect(str(emulator.socket))


def stop_in_mid_message(emulator, stack):
    client = stack.enter_context(contextlib.closing(Client(emulator.socket)))
    client._socket.sendall(read_header(32))


def take_no_replies(emulator, stack):
    client = stack.enter_context(contextlib.closing(Client(emulator.socket)))
    client._socket.sendall((read_header(32) + struct.pack("<QII", 0, 0, 0x4000)) * 1000)


def block_an_interrupt(emulator, stack):
    driver, full = stack.enter_context(driving(emulator)), os.eventfd(0)
    stack.callback(os.close, full)
    os.eventfd_write(full, 2**64 - 2)
    driver.link._client.route_msix([full])
    driver.admin.submit(READ)


def test_a_client_that_stalls_is_dropped_and_the_next_is_served():
    stalls = [say_nothing, stop_in_mid_message, take_no_replies, block_an_interrupt]
    with contextlib.ExitStack() as stack:
        # Side by side, since each takes some seconds.
        emulators = [stack.enter_context(Emulator("nvm")) for _ in stalls]
        for stall, emulator in zip(stalls, emulators, strict=True):
            with contextlib.suppress(TargetLost):
                stall(emulator, stack)

        for stall, emulator in zip(stalls, emulators, strict=True):
            with driving(emulator) as driver:
                assert driver.csts.rdy
            assert "has stalled" in "".join(emulator.logs().values()), stall.__name__


def test_sockets_and_images_are_private_whatever_the_umask():
    with RunDirectory() as run:
        command = [native.executable(), "serve", "all", "--socket=s", "--control=c", "--image=a/b"]
        with subprocess.Popen(command, cwd=run.path, stderr=subprocess.PIPE, umask=0) as process:
            try:
                assert b"serving all" in process.stderr.readline()
                modes = {path.name: path.stat().st_mode for path in run.path.rglob("[!.]*")}
            finally:
                process.kill()

    assert modes.keys() >= {"s", "c", "a", "b", "state.json", "counters", "store-1.0", "journal-1"}
    assert [name for name, mode in modes.items() if mode & (stat.S_IRWXG | stat.S_IRWXO)] == []


def footprint(emulator):
    """Descriptors, mappings, and KiB of private memory, while an idle client is attached."""
    process = Path(f"/proc/{emulator.pid}")
    with contextlib.closing(Client(emulator.socket)):
        status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
        mappings = (process / "maps").read_text().count("\n")
        return len(list((process / "fd").iterdir())), mappings, int(status["RssAnon"].split()[0])


def visit_and_vanish(emulator):
    """Leave a held Read, a delayed Write and an event request behind."""
    with driving(emulator) as driver:
        sq, buffer = driver.create_pair(vector=1), driver.memory.allocate(BLOCK)
        driver.use_shadow_doorbells()
        sq.place(READ, prps(buffer.address))
        sq.submit(WRITE, prps(buffer.address))
        driver.request_event()


def test_memory_and_descriptors_stay_flat_over_a_thousand_clients():
    rules = ["a.command=read", "a.hold=true", "b.command=write", "b.delay=600s"]
    settings = ["controller.io_queues=2", "controller.cache_size=0"]
    with Emulator("nvm", settings + [f"fault.{rule}" for rule in rules]) as emulator:
        for _ in range(20):
            visit_and_vanish(emulator)
        *before, memory_before = footprint(emulator)

        for _ in range(1000):
            visit_and_vanish(emulator)

        *after, memory_after = footprint(emulator)
        assert [rule.fired for rule in emulator.faults.rules()] == [1020, 1020]
    print(f"descriptors, mappings: {before} to {after}; KiB: {memory_before} to {memory_after}")
    assert after == before
    assert memory_after - memory_before <= 64


@pytest.mark.parametrize(
    ("setting", "most", "over"),
    [
        ("namespace.{}.size=1M", 256, 257),
        ("namespace.1.size={}G", 32768, 32769),
        ("controller.io_queues={}", 511, 512),
        ("controller.queue_entries={}", 65536, 65537),
        ("controller.max_transfer={}M", 32, 64),
        ("namespace.1.max_key={}", 16, 17),
        ("fault.{}.hold=true", "x" * 64, "x" * 65),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_profile_can_reach_a_limit_and_not_pass_it(setting, most, over):
    def status(value):
        profile = "kv" if "key" in setting else "nvm"
        command = [native.executable(), "profiles", profile, f"--set={setting.format(value)}"]
        return subprocess.run(command, capture_output=True, check=False).returncode

    assert (status(most), status(over)) == (0, 2)


def test_one_rule_too_many_is_refused():
    with (
        Emulator("nvm", [f"fault.r{number}.hold=true" for number in range(256)]) as emulator,
        pytest.raises(ControlRefused, match="256 rules"),
    ):
        emulator.faults.add(hold=True)


def test_an_oversized_message_is_refused_before_its_body_comes(emulator):
    with contextlib.closing(Client(emulator.socket)) as client:
        client._socket.sendall(read_header((1 << 20) + 100))

        *_, errno = struct.unpack("<HHIII", client._socket.recv(16))

    assert errno
