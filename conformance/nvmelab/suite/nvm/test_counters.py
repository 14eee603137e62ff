"""How the optional commands count in the SMART log. An operating system's I/O would add to it."""

import pytest

from nvmelab.device.settling import Gauge, remeasured
from nvmelab.needs import COMPARE, COPY, TRANSPORT, VERIFY, WRITE_ZEROES, needs, spec
from nvmelab.suite.nvm.support import require
from nvmelab.wire.logs import SmartLog

pytestmark = [spec("Base 2.2", "5.1.12.1.3"), needs(TRANSPORT)]

COMMANDS = {
    "compare": (COMPARE, lambda ns, lba, data: ns.compare_command(lba, data)),
    "verify": (VERIFY, lambda ns, lba, data: ns.verify_command(lba, len(ns.split(data)))),
    "copy": (COPY, lambda ns, lba, data: ns.copy_command(lba, [ns.source(lba + 1, 1)])),
    "zeroes": (WRITE_ZEROES, lambda ns, lba, data: ns.zeroes_command(lba, 1)),
}


@spec("NVM 1.2", "1.4.2.8", "1.4.2.10")
@pytest.mark.parametrize(
    ("name", "reads", "writes"),
    [("compare", 1, 0), ("verify", 0, 0), ("copy", 1, 1), ("zeroes", 0, 0)],
    ids=["compare", "verify", "copy", "zeroes"],
)
@remeasured
def test_optional_commands_are_counted(controller, ns, name, reads, writes):
    """Compare and Copy are host reads, Copy is a host write, and Verify and zeroing are neither."""
    capability, build = COMMANDS[name]
    require(controller, capability)
    command = build(ns, *ns.fill(2))
    host_reads = Gauge(controller.smart, "host_reads")
    host_writes = Gauge(controller.smart, "host_writes")

    ns.run(command)

    host_reads.expect_change(reads)
    host_writes.expect_change(writes)


@spec("NVM 1.2", "1.4.2.7", "3.3.5")
@pytest.mark.parametrize("name", ["compare", "verify"])
@remeasured
def test_data_that_is_only_examined_is_counted(controller, ns, name):
    """Data Units Read includes the data of Compare and Verify."""
    capability, build = COMMANDS[name]
    require(controller, capability)
    lba, data = ns.fill(max(1, 32768 // ns.block_size))
    count = 3 * SmartLog.DATA_UNIT // len(data) + 1
    units = Gauge(controller.smart, "data_units_read", optional=True)

    ns.run_all([build(ns, lba, data)] * count)

    units.expect_change(3, 4)
