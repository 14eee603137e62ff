"""The agent and the paths through Linux, on QEMU's model: it has metadata, zones and Format."""

import dataclasses
import errno
import os
import random
from unittest import mock

import pytest

from nvmelab.agent.program import Overdue, Result
from nvmelab.bench.guest import Guest
from nvmelab.bench.kernels import DEFAULT_KERNEL
from nvmelab.bench.qemu import option_value
from nvmelab.command import Command
from nvmelab.errors import Unsupported
from nvmelab.paths.base import UNTOUCHED
from nvmelab.paths.kernel import open_path
from nvmelab.paths.kernel_base import RING_ENTRIES

PLAIN, WITH_METADATA, ZONED, REFORMATTED = 3, 5, 7, 9
NAMESPACES = {
    PLAIN: "",
    WITH_METADATA: ",ms=8",
    ZONED: ",zoned=on,zoned.zone_size=1T",
    REFORMATTED: "",
}
SIZE = 16 << 20
FLUSH, WRITE, READ, APPEND, FORMAT = 0x00, 0x01, 0x02, 0x7D, 0x80
PATHS = ["ioctl", "uring", "block"]


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    device = ["-device", "nvme,serial=selftest"]
    for nsid, options in NAMESPACES.items():
        image = tmp_path_factory.mktemp("disks") / "disk"
        image.touch()
        os.truncate(image, 3 << 40 if nsid == ZONED else SIZE)
        device += ["-drive", f"file={option_value(image)},id=d{nsid},if=none,format=raw"]
        device += ["-device", f"nvme-ns,drive=d{nsid},nsid={nsid}{options}"]
    with Guest(DEFAULT_KERNEL, device) as started:
        yield started


def noise(size, seed):
    return random.Random(seed).randbytes(size)


@pytest.mark.parametrize("name", PATHS)
def test_a_batch_larger_than_the_ring_comes_back_in_order(booted, name):
    path = open_path(name, booted.agent)
    blocks = [noise(512, f"{name} {lba}") for lba in range(2 * RING_ENTRIES + 1)]
    writes = [Command(WRITE, PLAIN, cdw10=lba, data=data) for lba, data in enumerate(blocks)]
    reads = [Command(READ, PLAIN, cdw10=lba, receive=512) for lba in range(len(blocks))]

    path.io_batch(writes, via=PLAIN)

    assert [completion.data for completion in path.io_batch(reads, via=PLAIN)] == blocks


@pytest.mark.parametrize("name", PATHS)
def test_the_rest_of_a_receive_buffer_is_untouched(booted, name):
    read = open_path(name, booted.agent).io(Command(READ, REFORMATTED, receive=512 + 4096))

    assert read.data == bytes(512) + bytes([UNTOUCHED]) * 4096


@pytest.mark.parametrize("name", ["ioctl", "uring"])
def test_passthrough_returns_status_metadata_and_all_of_the_result(booted, name):
    path = open_path(name, booted.agent)
    data, metadata = noise(512, name), noise(8, name)
    path.io(Command(WRITE, WITH_METADATA, data=data, metadata=metadata))

    read = path.io(Command(READ, WITH_METADATA, receive=512, receive_metadata=8))
    refused = path.io(Command(READ, PLAIN, cdw11=1, receive=512))
    appended = path.io(Command(APPEND, ZONED, cdw11=1, data=data))

    assert (read.data, read.metadata) == (data, metadata)
    assert (refused.status, refused.do_not_retry) == (0x80, True)
    assert appended.result >> 32 == 1


@pytest.mark.parametrize("name", ["ioctl", "uring"])
def test_what_linux_refuses_is_an_error_and_what_would_harm_it_is_not_sent(booted, name):
    path = open_path(name, booted.agent)

    with pytest.raises(OSError, match=os.strerror(errno.EINVAL)):
        path.io(Command(FLUSH, ZONED), via=PLAIN)
    with pytest.raises(Unsupported, match="separate metadata"):
        path.io(Command(READ, PLAIN, receive=512, receive_metadata=8))
    with pytest.raises(Unsupported, match="no device node"):
        path.io(Command(FLUSH, 1))


@pytest.mark.parametrize(
    "change",
    [
        {"opcode": 0x05},
        {"nsid": ZONED},
        {"cdw12": 1 << 30},
        {"cdw13": 1},
        {"cdw10": SIZE // 512},
        {"receive": 511},
        {"receive_metadata": 8},
    ],
    ids=str,
)
def test_the_block_path_refuses_what_it_cannot_express(booted, change):
    command = dataclasses.replace(Command(READ, PLAIN, receive=512), **change)

    with pytest.raises(Unsupported):
        open_path("block", booted.agent).io(command, via=PLAIN)


def test_the_block_path_follows_a_format_that_linux_did_not_notice(booted):
    uring, block = (open_path(name, booted.agent) for name in ("uring", "block"))
    format_of_4096_bytes, data = 4, noise(4096, "format")
    try:
        assert uring.admin(Command(FORMAT, REFORMATTED, cdw10=format_of_4096_bytes)).status == 0

        block.io(Command(WRITE, REFORMATTED, cdw10=1, cdw12=1 << 30, data=data))

        assert uring.io(Command(READ, REFORMATTED, cdw10=1, receive=4096)).data == data
    finally:
        uring.admin(Command(FORMAT, REFORMATTED))


@pytest.mark.parametrize("name", ["ioctl", "uring"])
def test_a_command_is_one_round_trip_and_no_program_finds_its_node_open(booted, name):
    path, flush = open_path(name, booted.agent), Command(FLUSH, PLAIN)
    channel = booted.agent.channel
    path.io(flush)

    with mock.patch.object(channel, "exchange", wraps=channel.exchange) as exchange:
        statuses = [path.io(flush).status for _ in range(3)]

    assert (statuses, exchange.call_count) == ([0, 0, 0], 3)
    open_files = booted.agent.read_links("/proc/self/fd/*").values()
    assert "/dev/kmsg" in open_files
    assert not [file for file in open_files if file.startswith(("/dev/ng", "/dev/nvme"))]


def test_a_program_that_overruns_is_killed_and_the_guest_goes_on(booted):
    with pytest.raises(Overdue):
        booted.run(["sleep", "600"], timeout=0.2)

    assert booted.run("echo out; echo err >&2; kill -TERM $$") == Result(143, "out\n", "err\n")


def test_a_background_job_does_not_hold_up_its_parent(booted):
    assert booted.run(["sh", "-c", "sleep 600 & echo started"], timeout=120).stdout == "started\n"


def test_a_missing_program_has_the_status_that_a_shell_gives(booted):
    result = booted.run(["no-such-program"])

    assert result.status == 127
    assert "no-such-program" in result.stderr


def test_the_root_is_writable_and_any_module_loads(booted):
    assert "zonefs" in booted.output("touch /usr/x && modprobe zonefs && cat /proc/filesystems")


def test_each_kernel_message_is_delivered_once(booted):
    assert any("Linux version" in message.text for message in booted.kernel_messages())
    booted.output(["sh", "-c", "echo '<3>trouble; again' > /dev/kmsg"])

    first, second = booted.kernel_messages(), booted.kernel_messages()

    assert "<3> trouble; again" in map(str, first)
    assert "<3> trouble; again" not in map(str, second)
