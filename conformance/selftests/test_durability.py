"""What a host is promised reaches this machine's disk, and the drive answers while that is slow."""

import contextlib
import re
import subprocess

import preloading
import pytest
from image_files import last_words, served, serving
from images import DATA
from tracing import Trace

from nvmelab.device import BlockNamespace
from nvmelab.device.kv import KeyValueNamespace
from nvmelab.device.zoned import ZonedNamespace
from nvmelab.direct.pointers import pages_of, prp_pointer
from nvmelab.wire import Status, admin, management
from nvmelab.wire.entries import NO_DATA
from nvmelab.wire.features import Fid
from nvmelab.wire.registers import Csts, Register

KINDS = (
    "--set=namespace.2={kind='zoned', size='4M', block_size=4096, zone_size='512K'}",
    "--set=namespace.3={kind='kv', size='4M'}",
)
SHUTDOWN_OCCURRING, NORMAL_SHUTDOWN = 0b01, 1 << 14
PATIENCE = 60


def namespaces(controller):
    classes = (BlockNamespace, ZonedNamespace, KeyValueNamespace)
    return [kind(controller, nsid) for nsid, kind in enumerate(classes, 1)]


@pytest.mark.parametrize("options", [[], ["--sync"], ["--no-sync"]], ids=str)
def test_each_promise_reaches_the_disk_before_its_completion(tmp_path, options):
    trace, syncs = Trace(tmp_path), options != ["--no-sync"]
    with served(trace.prefix, tmp_path / "image", *KINDS, *options) as controller:
        ns, zoned, pairs = namespaces(controller)
        cache_off = admin.set_features(Fid.VOLATILE_WRITE_CACHE, 0)
        steps = [
            *[(ns, ns.write_command(0, DATA), []), (ns, ns.flush_command(), [1])] * 5,
            (ns, ns.write_command(0, DATA, fua=True), [1]),
            (ns, ns.read_command(0, 8, fua=True), [1]),
            (ns, ns.zeroes_command(0, 8, fua=True), [1]),
            (zoned, zoned.zone(0).append_command(DATA, fua=True), [2]),
            (zoned, zoned.flush_command(), [2]),
            (pairs, pairs.store_command(b"key", DATA), [3]),
            (pairs, pairs.flush_command(), [3]),
            (pairs, pairs.delete_command(b"key"), [3]),
            (controller, cache_off, [1, 2, 3]),
            (ns, ns.write_command(0, DATA), [1]),
            (ns, ns.deallocate_command((0, 8)), [1]),
            (ns, ns.read_command(0, 8), []),
        ]
        trace.synced()
        for number, (subject, command, stores) in enumerate(steps):
            subject.run(command)

            synced = trace.synced()
            expected = {f"store-{store}.0" for store in stores if syncs}
            assert {name for name in synced if "store" in name} == expected, f"step {number}"
            assert ("journal-1" in synced) == ("store-1.0" in expected), f"step {number}"

        controller.run(management.format_nvm(1, management.FormatSetting()))
        assert {re.sub(r"\.\d+$", "", name) for name in trace.synced()} == {
            "store-4",
            "state.new",
            "image",
        }


def test_a_preloaded_programs_fsync_reaches_the_disk(tmp_path):
    trace, image = Trace(tmp_path), f"--image={tmp_path / 'image'}"
    write = "dd if=/dev/zero of=/dev/nvme0n1 count=1 conv=fsync status=none"
    argv = [*trace.prefix, *preloading.command(image, "--", "sh", "-ec", f"{write}; echo; read x")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, env=preloading.ENVIRONMENT, **pipes) as program:
        assert program.stdout.readline() == b"\n"

        # Only a Flush syncs the journal, before the program ends.
        assert "journal-1" in trace.synced()


FAULTY_DISK = r"""
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

static int sync_by(long call, int fd)
{
    while (access(DIRECTORY "/slow", F_OK) == 0)
        usleep(1000);
    if (access(DIRECTORY "/failing", F_OK) != 0)
        return syscall(call, fd);
    errno = EIO;
    return -1;
}

int fsync(int fd) { return sync_by(SYS_fsync, fd); }
int fdatasync(int fd) { return sync_by(SYS_fdatasync, fd); }
"""


class Disk:
    """Makes the syncs of a program wait or fail, for as long as a file exists."""

    def __init__(self, directory):
        self._directory, library = directory, directory / "disk.so"
        flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", f'-DDIRECTORY="{directory}"']
        compiler = ["gcc", *flags, "-xc", "-", "-o", library]
        subprocess.run(compiler, input=FAULTY_DISK, text=True, check=True)
        self.prefix = ["env", f"LD_PRELOAD={library}"]

    @contextlib.contextmanager
    def being(self, state):
        (self._directory / state).touch()
        try:
            yield
        finally:
            (self._directory / state).unlink()


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    return Disk(tmp_path_factory.mktemp("disk"))


def submit(driver, sq, command):
    memory, data = driver.memory, command.data or bytes(command.receive)
    pointer = prp_pointer(memory, pages_of(memory, memory.holding(data))) if data else NO_DATA
    return sq.submit(command, pointer)


@pytest.mark.parametrize("settings", [[], ["--set=latency.default=1us"]], ids=["plain", "modelled"])
def test_the_drive_answers_while_the_disk_is_slow(tmp_path, disk, settings):
    with served(disk.prefix, tmp_path / "image", *KINDS, *settings) as controller:
        (ns, _, pairs), driver = namespaces(controller), controller.path.driver
        waiting = [
            ns.flush_command(),
            ns.write_command(0, DATA, fua=True),
            pairs.store_command(b"key", DATA),
            pairs.store_command(b"gone", DATA),
            pairs.delete_command(b"gone"),
        ]
        sq = driver.create_pair()
        with disk.being("slow"):
            cids = {submit(driver, sq, command) for command in waiting}
            saving = driver.admin.submit(admin.set_features(Fid.ARBITRATION, 3, save=True))

            behind = submit(driver, sq, ns.write_command(8, DATA))
            assert sq.cq.take().cid == behind
            assert ns.read(0, 16) == DATA * 2
            assert pairs.listing() == [b"key"]
            assert controller.smart().host_writes > 0
            assert driver.csts.rdy
            assert not sq.cq.has_new()
            assert driver.admin.cq.unclaimed == []

        assert {(entry.cid, entry.status) for entry in sq.cq.reap(len(cids))} == {
            (cid, Status.SUCCESS) for cid in cids
        }
        assert driver.admin.cq.claim(0, saving).status == Status.SUCCESS


def test_a_queue_can_be_deleted_and_the_controller_reset_while_the_disk_is_slow(tmp_path, disk):
    with served(disk.prefix, tmp_path / "image") as controller:
        ns, driver = BlockNamespace(controller, 1), controller.path.driver
        flush, read = ns.flush_command(), ns.read_command(0, 1)
        with disk.being("slow"):
            for end in (driver.delete_sq, lambda _: driver.reset()):
                sq = driver.create_pair()
                sq.submit(flush)
                behind = submit(driver, sq, read)
                assert sq.cq.take().cid == behind
                end(sq)

        assert driver.create_pair().run(flush).status == Status.SUCCESS
        assert not sq.cq.has_new()


def start_shutdown(driver):
    driver.write(Register.CC, driver.read(Register.CC) | NORMAL_SHUTDOWN)


def test_a_shutdown_is_complete_once_the_disk_has_everything(tmp_path, disk):
    with served(disk.prefix, tmp_path / "image") as controller:
        driver = controller.path.driver
        with disk.being("slow"):
            start_shutdown(driver)
            assert driver.csts.shst == SHUTDOWN_OCCURRING

        assert driver.happens(lambda: driver.csts.shst == Csts.SHUTDOWN_COMPLETE, PATIENCE)


def test_after_a_failed_sync_nothing_is_promised(tmp_path, disk):
    """Linux may have dropped the pages, so that a later sync succeeds without them."""
    with serving(disk.prefix, f"--image={tmp_path / 'image'}", *KINDS) as (process, controller):
        (ns, _, pairs), driver = namespaces(controller), controller.path.driver
        ns.write(0, DATA)
        with disk.being("failing"):
            assert ns.submit(ns.flush_command()).status == Status.WRITE_FAULT

        assert ns.submit(ns.flush_command()).status == Status.WRITE_FAULT
        assert pairs.submit(pairs.store_command(b"key", DATA)).status == Status.WRITE_FAULT
        formatting = controller.submit(management.format_nvm(1, management.FormatSetting()))
        assert formatting.status == Status.INTERNAL_ERROR
        assert ns.read(0, 8) == DATA
        start_shutdown(driver)
        assert driver.happens(lambda: driver.csts.cfs, PATIENCE)
        assert driver.csts.shst == SHUTDOWN_OCCURRING
        assert "cannot sync the image: Input/output error" in last_words(process)
        assert process.returncode == 2
