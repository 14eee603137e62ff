"""The emulator holds a preloaded program to its grants, whatever the program sends."""

import contextlib
import errno
import os
import random
import struct
import subprocess

import pytest
from by_hand import ADMIN, DESCRIBE, FIND, FLUSH, IO, KEEP, READ, RESET, WRITE, Link
from preloading import ENVIRONMENT, command, preload

from nvmelab.bench.emulator import Emulator
from nvmelab.wire.nvm import DATASET_RANGE, NvmOpcode
from nvmelab.wire.zns import ZnsOpcode

DENIED = 0x4286
"""Access Denied, with Do Not Retry."""
BLOCK = bytes([7]) * 512
IDENTIFY, SET_FEATURES, CREATE_SQ, FORMAT, SANITIZE = 0x06, 0x09, 0x01, 0x80, 0x84
STORE, RETRIEVE = 0x01, 0x02


@pytest.fixture
def emulator():
    with Emulator("all") as emulator:
        yield emulator


@contextlib.contextmanager
def session(emulator, *options, first=":"):
    """Yields the ticket of a program that waits, after it has run `first`."""
    waits = ["sh", "-c", f'{first}; echo "$NVMELAB_PRELOAD_SESSION"; read -r line']
    argv = command(f"--socket={emulator.socket}", *options, "--", *waits)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, env=ENVIRONMENT, text=True, **pipes) as program:
        yield program.stdout.readline()


@contextlib.contextmanager
def linked(emulator, *options, first=":"):
    with (
        session(emulator, *options, first=first) as ticket,
        contextlib.closing(Link(ticket)) as link,
    ):
        yield link


def blocks(link, opcode, lba, count=1, nsid=1):
    return link.command(
        IO, opcode, nsid, lba & 0xFFFFFFFF, lba >> 32, count - 1, data=BLOCK * count
    )


def written(emulator):
    return sum(ns["bytes_written"] for ns in emulator.control("counters")["namespaces"])


def test_a_range_ends_at_its_first_and_last_block(emulator):
    with linked(emulator, "--grant=1:100-199", "--grant=1:200-299:ro") as link:
        writes = [(99, 1), (99, 2), (100, 100), (199, 2), (200, 1), (2**64 - 1, 102)]
        reads = [(99, 2), (150, 150), (299, 2)]

        assert [blocks(link, NvmOpcode.WRITE, *it) for it in writes] == [DENIED] * 2 + [0] + [
            DENIED
        ] * 3
        assert [blocks(link, NvmOpcode.READ, *it) for it in reads] == [DENIED, 0, DENIED]
        assert (
            link.request(WRITE, 1, span=(0, 2), position=200 * 512 - 1, length=2) == -errno.EACCES
        )
        assert link.request(READ, 1, span=(0, 2), position=100 * 512 - 1, length=2) == -errno.EACCES
    assert written(emulator) == 100 * 512


def test_blocks_that_are_named_in_the_data(emulator):
    def deallocate(*extents):
        data = b"".join(DATASET_RANGE.pack(0, count, lba) for lba, count in extents)
        return link.command(IO, NvmOpcode.DATASET_MANAGEMENT, 1, len(extents) - 1, 4, data=data)

    def copy(source, destination):
        return link.command(
            IO, NvmOpcode.COPY, 1, destination, data=struct.pack("<8xQH14x", source, 1)
        )

    with linked(emulator, "--grant=1:100-199") as link:
        assert [deallocate((100, 100)), deallocate((100, 1), (199, 2))] == [0, DENIED]
        assert [copy(100, 198), copy(99, 150), copy(100, 199)] == [0, DENIED, DENIED]


def test_other_namespaces_and_the_whole_drive(emulator):
    with linked(emulator, "--grant=1", "--grant=3:ro") as link:
        assert link.command(IO, ZnsOpcode.ZONE_APPEND, 2, data=BLOCK * 8) == DENIED
        assert link.command(IO, NvmOpcode.FLUSH, 0xFFFFFFFF) == DENIED
        assert link.command(IO, STORE, 3, 512, 1, data=BLOCK) == DENIED
        assert link.command(IO, RETRIEVE, 3, 512, 1, data=BLOCK) not in (0, DENIED)
        assert link.command(ADMIN, IDENTIFY, 1, data=bytes(4096)) == 0
        assert link.command(ADMIN, IDENTIFY, 2, data=bytes(4096)) == DENIED
        for opcode, nsid, cdw10 in [(FORMAT, 1, 0), (SANITIZE, 0, 2), (SET_FEATURES, 0, 6)]:
            assert link.command(ADMIN, opcode, nsid, cdw10) == DENIED
        assert link.request(RESET, 0) == link.request(DESCRIBE, 2, span=(0, 99)) == -errno.EACCES
        # The node is one that was granted, but the command names another.
        foreign = struct.pack("<II56x", NvmOpcode.WRITE_ZEROES, 2)
        assert link.request(IO, 1, foreign) == -errno.EINVAL
    assert written(emulator) == 0


def test_all_is_the_whole_drive(emulator):
    with linked(emulator, "--grant=all") as link:
        assert link.request(RESET, 0) == link.command(ADMIN, FORMAT, 1) == 0


@pytest.mark.parametrize(("grant", "status"), [("all", -errno.EINTR), ("1:ro", 0)])
def test_only_the_owner_s_timeout_resets_the_controller(grant, status):
    read = struct.pack("<II56x", NvmOpcode.READ, 1)
    with Emulator("nvm", ["latency.read=300ms"]) as slow, linked(slow, f"--grant={grant}") as link:
        assert link.request(IO, 1, read, (0, 512), ms=1) == status


def test_no_grant_makes_a_queue(emulator):
    with linked(emulator) as link:
        assert link.command(ADMIN, CREATE_SQ, 0, 0x10005, 0x10001) == -errno.EACCES


def test_a_file_is_reached_only_as_its_descriptor_allows(emulator, tmp_path):
    (path := tmp_path / "file").write_bytes(b"secret")
    first = f"exec 3<{path}; stat -c%i {path} >{tmp_path}/inode"
    with (
        linked(emulator, f"--read-only-file={path}", first=first) as own,
        linked(emulator) as other,
    ):
        inode = int((tmp_path / "inode").read_text())
        assert own.request(FIND, 0, position=inode, length=1) == -errno.EXDEV
        assert other.request(FIND, 0, position=inode) == -errno.EXDEV
        assert own.request(FIND, 0, position=inode) == 0
        file, nsid = own.answer
        some = {"span": (0, 6), "length": 6, "file": file}

        assert (own.request(READ, nsid, **some), own.data(6)) == (0, b"secret")
        assert own.request(WRITE, nsid, position=1, **some) < 0
        assert blocks(own, NvmOpcode.WRITE, 0, nsid=nsid) == DENIED
        assert own.command(ADMIN, FORMAT, nsid) == DENIED
        for op in (READ, FLUSH, KEEP):
            assert other.request(op, nsid, **some) in (-errno.EACCES, -errno.EBADF)
        assert blocks(other, NvmOpcode.READ, 0, nsid=nsid) == DENIED
    assert path.read_bytes() == b"secret"


def test_a_link_needs_the_token_and_ends_with_its_session(emulator):
    with session(emulator) as ticket:
        with pytest.raises(ConnectionRefusedError):
            Link(ticket, token=bytes(16))
        link = Link(ticket)
    with contextlib.closing(link):
        assert link.socket.recv(1) == b""
        with pytest.raises(PermissionError):
            os.ftruncate(link.fd, 0)


def test_nonsense_neither_writes_nor_stops_the_emulator(emulator):
    chance = random.Random(1)
    operations = [*range(12), *range(32, 38)]
    edges = [0, 0, 0, 0, 1, 1, 2, 3, 7, 512, 4096, 1 << 28, (1 << 28) - 1, 1 << 31, (1 << 32) - 1]
    with linked(emulator, "--grant=all:ro") as link:
        statuses = set()
        for _ in range(5000):
            words = [chance.choice(edges) for _ in range(30)]
            words[0], words[16] = (
                chance.choice([chance.randrange(256), 1, 2]),
                chance.choice(operations),
            )
            words[1] = words[18] = chance.choice([1, 2, 3, 4, 5, words[1]])
            words[19] = 0
            statuses.add(link.send(struct.pack("<30I", *words)))
        link.publish(1 << 31)

        assert statuses >= {0, DENIED, -errno.EINVAL, -errno.EFAULT, -errno.EACCES}
        done = preload(f"--socket={emulator.socket}", "--", "head", "-c1", "/dev/nvme0n1")
    assert (done.stdout, written(emulator)) == ("\0", 0)


def test_the_library_shows_a_grant_as_permissions():
    script = "head -c1 /dev/nvme0n1; echo x >/dev/nvme0n1; head -c1 /dev/nvme0n2"

    done = preload("--profile=all", "--grant=1:RO", "--", "sh", "-c", script)

    assert (done.stdout, done.stderr.count(os.strerror(errno.EACCES))) == ("\0", 2)
