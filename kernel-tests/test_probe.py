"""Linux's driver takes the controller as it is, and has no complaint."""

import contextlib
import os
import re

from nvmelab.agent.client import KernelLog
from nvmelab.agent.uapi import NVME_IOCTL_ID, NVME_IOCTL_RESET
from nvmelab.device import BlockNamespace, Controller
from nvmelab.kernel_tests.kernel_log import may_log
from nvmelab.needs import PCIE, needs
from nvmelab.paths.kernel import open_path

_ONCE_ONLY = re.compile("effects|unchecked")


@needs(PCIE)
def test_controller_probes_without_a_warning(guest, storage_warnings):
    """The driver brings the controller up and scans it, and logs no warning or error."""
    driver_lines = [message for message in guest.boot_messages if "nvme nvme0:" in message.text]

    assert driver_lines, "the boot log does not cover the probe"
    assert storage_warnings(guest.boot_messages) == []
    assert guest.nodes.state() == "live"


def test_every_active_namespace_has_a_character_node(guest, controller):
    """Each namespace that the controller lists can be opened as /dev/ngXnY, under its NSID."""
    reported = {}
    for nsid, nodes in guest.nodes.namespaces().items():
        with guest.agent.opened(nodes.generic, os.O_RDONLY) as node:
            reported[nsid] = guest.agent.ioctl(node, NVME_IOCTL_ID)

    assert reported == {nsid: nsid for nsid in controller.active_nsids()}


def test_block_node_has_the_geometry_of_its_namespace(guest, ns, nodes):
    """The block node's block size and capacity are those in Identify Namespace."""
    geometry = guest.output(["blockdev", "--getss", "--getsize64", nodes.block]).split()

    assert [int(number) for number in geometry] == [ns.block_size, ns.blocks * ns.block_size]


def test_passthrough_causes_no_warning(guest, ns, storage_warnings):
    """Admin and I/O commands by ioctl and io_uring leave the kernel's log clean.

    The driver gives some warnings only once, such as for a faulty effects log, so the whole log
    is checked for them.
    """
    with contextlib.closing(KernelLog(guest.agent)) as log:
        earlier = [message for message in log.read() if _ONCE_ONLY.search(message.text)]
        for name in ("ioctl", "uring"):
            through = BlockNamespace(Controller(open_path(name, guest.agent)), ns.nsid, name)
            through.controller.smart(retain_event=True)
            lba, data = through.fill(blocks=1)
            through.flush()
            assert through.read(lba, blocks=1) == data

        assert storage_warnings(earlier + log.read()) == []


@may_log("resetting controller")
def test_controller_comes_back_from_a_reset(guest, ns, new_warnings):
    """After the driver resets the controller, the namespace is back with its data."""
    lba, data = ns.fill(blocks=1)
    ns.flush()

    with guest.agent.opened(guest.nodes.controller, os.O_RDWR) as node:
        guest.agent.ioctl(node, NVME_IOCTL_RESET)
    guest.nodes.rescan()

    assert ns.read(lba, blocks=1) == data
    assert [text for text in new_warnings() if "resetting controller" not in text] == []
