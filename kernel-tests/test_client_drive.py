"""Linux puts a laptop's drive to sleep, and lends it memory."""

import re

from nvmelab.device.power import power_state, read_apst, states
from nvmelab.device.settling import settled
from nvmelab.kernel_tests.expectations import file_has
from nvmelab.needs import APST, HOST_MEMORY_BUFFER, NON_OPERATIONAL_STATES, needs, on_drive
from nvmelab.wire import host_memory
from nvmelab.wire.host_memory import UNIT, HostMemoryAttributes, HostMemoryControl
from nvmelab.wire.power_states import transition_of

pytestmark = on_drive("client")

SYSFS = "/sys/class/nvme/nvme0"
TOLERANCE = f"{SYSFS}/power/pm_qos_latency_tolerance_us"


def lent(controller):
    """The bytes of the host memory buffer."""
    answer = controller.run(host_memory.get())
    return HostMemoryControl(answer.result).enabled * HostMemoryAttributes(answer.data).pages * UNIT


@needs(APST, NON_OPERATIONAL_STATES)
def test_idle_drive_sleeps_and_wakes(controller, ns):
    """The driver enables APST, by which an idle drive falls asleep, and I/O goes on afterwards."""
    idle, apst = states(controller, operational=False), read_apst(controller)
    assert apst.enabled
    assert transition_of(apst.table, 0).state in idle
    lba, data = ns.fill(blocks=4)

    state = settled(lambda: power_state(controller), idle.__contains__, "The power state")

    assert state in idle
    assert ns.read(lba, 4) == data


@needs(APST, NON_OPERATIONAL_STATES)
def test_latency_tolerance_chooses_the_states(guest, controller):
    """With no tolerance for latency the driver disables APST, and enables it again with some."""
    before = guest.output(["cat", TOLERANCE]).strip()
    try:
        guest.output(f"echo 0 >{TOLERANCE}")

        assert not read_apst(controller).enabled
    finally:
        guest.output(f"echo {before} >{TOLERANCE}")

    assert read_apst(controller).enabled


@needs(HOST_MEMORY_BUFFER)
def test_driver_lends_the_preferred_memory(guest, controller):
    """The driver lends the buffer that the controller prefers, and says so."""
    said = [re.search(r"allocated (\d+) MiB host memory", m.text) for m in guest.boot_messages]

    assert lent(controller) == controller.id.hmpre * UNIT
    assert [int(found[1]) for found in said if found] == [lent(controller) >> 20]


@needs(HOST_MEMORY_BUFFER)
def test_memory_is_taken_back_and_lent_again(linux, guest, controller, ns):
    """The `hmb` attribute takes the buffer back and lends it again, and data outlasts both."""
    linux.require(file_has(f"{SYSFS}/hmb"), "hmb attribute in sysfs")
    before, (lba, data) = lent(controller), ns.fill(blocks=4)
    try:
        guest.output(f"echo 0 >{SYSFS}/hmb")

        assert lent(controller) == 0
        assert ns.read(lba, 4) == data
    finally:
        guest.output(f"echo 1 >{SYSFS}/hmb")

    assert lent(controller) == before
    assert ns.read(lba, 4) == data
