"""Memory commands and programs never complete before their time."""

from nvmelab.needs import PASSTHROUGH, needs
from nvmelab.suite.compute.support import COUNTING, OURS
from nvmelab.suite.timing.test_never_early import DELAY, SETTING, seconds
from nvmelab.wire.programs import Builtin, returning

pytestmark = [needs(PASSTHROUGH), OURS]


def test_memory_command_takes_its_time(mem, latency):
    """A memory command takes at least the time that is set for those."""
    span = mem.place(4)
    latency(memory=SETTING)

    assert seconds(mem.read, span) >= DELAY


def test_execution_takes_its_time(ours, latency):
    """Execute Program takes at least the time that is set for it."""
    index = ours.install(returning(1))
    latency(execute=SETTING)

    assert seconds(ours.execute, index) >= DELAY


def test_instructions_take_their_time(ours, latency):
    """A downloaded program takes its instructions at the set rate, on top of the command's time."""
    index = ours.install(COUNTING)
    latency(execute=SETTING, instruction_rate=100_000)

    assert seconds(ours.execute, index, 0, 5000) >= DELAY + 2 * 5000 / 100_000


def test_bytes_take_their_time(ours, mem, latency):
    """A device-defined program takes its input at the set bandwidth."""
    index, rsid = ours.activate(Builtin.CRC32C), ours.create_set(mem.place(100_000))
    latency(compute_bandwidth="1 MB/s")

    assert seconds(ours.execute, index, rsid) >= 0.1
