"""Linux uses the Controller Memory Buffer, and works with MSI alone and with the interrupt pin."""

import os
import re

from nvmelab.agent.uapi import NVME_IOCTL_RESET
from nvmelab.bench.request import Bench
from nvmelab.kernel_tests.expectations import file_has
from nvmelab.kernel_tests.kernel_log import may_log
from nvmelab.needs import on_bench
from nvmelab.wire.registers import Cmbsz

_PCIE = "controller.pcie"
MSI_AND_CMB = Bench(
    "msi", "nvm", (f"{_PCIE}.msix=false", f"{_PCIE}.msi_vectors=32", f"{_PCIE}.cmb_size=16M")
)
PIN = Bench("pin", "nvm", (f"{_PCIE}.pin=true",), kernel_options=("pci=nomsi",))
DEVICE = "/sys/class/nvme/nvme0"


def read(guest, path):
    return guest.output(["cat", path])


def interrupts(guest):
    """The driver's lines of /proc/interrupts, and how often they have fired in all."""
    lines = [line for line in read(guest, "/proc/interrupts").splitlines() if "nvme0q" in line]
    return lines, sum(int(word) for line in lines for word in line.split()[1:] if word.isdigit())


def check_io_by(chip, guest, nodes, fio):
    _, before = interrupts(guest)

    fio(nodes.block, "--ioengine=libaio", "--direct=1")

    lines, after = interrupts(guest)
    assert all(chip in line and "MSIX" not in line for line in lines), lines
    assert after > before


@on_bench(MSI_AND_CMB)
def test_io_with_msi_alone(guest, nodes, fio):
    """A controller that has MSI and no MSI-X interrupts by MSI, and its data is intact."""
    check_io_by("PCI-MSI", guest, nodes, fio)


@on_bench(PIN)
def test_io_with_the_pin(guest, nodes, fio):
    """With pci=nomsi, the controller interrupts by its pin, and its data is intact."""
    check_io_by("IO-APIC", guest, nodes, fio)


@on_bench(MSI_AND_CMB)
@may_log("resetting controller")
def test_submission_queues_are_in_the_cmb(linux, guest, ns):
    """The driver takes its submission queues from the buffer, and does so again after a reset."""
    linux.require(file_has(f"{DEVICE}/cmb"), "cmb attribute in sysfs")
    uses = Cmbsz(int(re.search(r"cmbsz\s*: 0?x(\w+)", read(guest, f"{DEVICE}/cmb"))[1], 16))
    assert (uses.sqs, uses.sz * uses.unit) == (1, 16 << 20)
    with guest.agent.opened(guest.nodes.controller, os.O_RDWR) as node:
        guest.agent.ioctl(node, NVME_IOCTL_RESET)
    guest.nodes.rescan()

    lba, data = ns.fill(blocks=8)

    assert ns.read(lba, blocks=8) == data
    size, available = (
        int(read(guest, f"{DEVICE}/device/p2pmem/{n}")) for n in ("size", "available")
    )
    assert 0 < size - available < size
