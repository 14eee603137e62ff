"""fio writes at random and verifies, through each way that io_uring can reach the device."""

import re

import pytest

from nvmelab.needs import PCIE, needs
from nvmelab.wire.features import Fid

BLOCK = ["--ioengine=io_uring", "--direct=1"]


@pytest.fixture
def passthrough(ns):
    """fio's options for the character node, where Linux does not see to metadata."""
    if ns.layout.extended:
        pytest.skip("the job's sizes are not whole blocks of a format with interleaved metadata")
    options = ["--ioengine=io_uring_cmd", "--cmd_type=nvme"]
    if ns.layout.metadata_size:
        options.append(f"--md_per_io_size={ns.max_blocks * ns.layout.metadata_size}")
    if ns.layout.protection:
        options += ["--pi_act=1", "--pi_chk=GUARD,REFTAG"]
    return options


def io_interrupts(guest):
    """The number of interrupts that the I/O queues have raised, without the admin queue's."""
    rows = [line.split() for line in guest.output(["cat", "/proc/interrupts"]).splitlines()]
    processors = len(rows[0])
    ours = [row for row in rows if "nvme0q" in row[-1] and "nvme0q0" not in " ".join(row)]
    return sum(int(count) for row in ours for count in row[1 : 1 + processors])


@pytest.mark.parametrize(
    "options",
    [[], ["--sqthread_poll"], ["--fixedbufs"]],
    ids=["plain", "sqthread_poll", "fixedbufs"],
)
def test_fio_verifies_on_the_character_node(fio, nodes, passthrough, options):
    """Data written by io_uring passthrough on /dev/ngXnY reads back intact."""
    fio(nodes.generic, *passthrough, *options)


@needs(PCIE)
def test_fio_verifies_on_a_poll_queue(guest, controller, fio, nodes, passthrough):
    """With hipri, passthrough goes through a poll queue: the data is intact, with no interrupt.

    Without poll queues Linux would quietly use interrupts, so success alone proves nothing.
    """
    if min(divmod(controller.feature(Fid.NUMBER_OF_QUEUES), 1 << 16)) == 0:
        pytest.skip("the controller has one I/O queue, and Linux keeps that for interrupts")
    probe = "\n".join(message.text for message in guest.boot_messages)
    assert re.search(r"\d+/\d+/[1-9]\d* default/read/poll queues", probe), "no poll queue"
    before = io_interrupts(guest)

    fio(nodes.generic, *passthrough, "--hipri")

    assert io_interrupts(guest) == before


def test_fio_verifies_on_the_block_node(fio, nodes):
    """Data written with O_DIRECT on /dev/nvmeXnY reads back intact."""
    fio(nodes.block, *BLOCK)
