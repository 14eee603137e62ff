"""No command completes before its time. A busy machine can only make these pass more easily."""

import time

import pytest

from nvmelab.device.expect import expect
from nvmelab.device.kv import KeyValueNamespace
from nvmelab.device.zoned import ZonedNamespace
from nvmelab.needs import CONCURRENCY, DATASET_MANAGEMENT, PASSTHROUGH, needs, on_drive
from nvmelab.wire import Status, admin
from nvmelab.wire.features import Fid
from nvmelab.wire.zns import Action

DELAY, SETTING = 0.05, "50ms"
SIZE = 4096
COMMANDS = {
    "read": lambda ns: ns.read_command(ns.place(8, 8), 8),
    "write": lambda ns: ns.write_command(ns.place(8, 8), ns.pattern(8)),
    "flush": lambda ns: ns.flush_command(),
    "deallocate": lambda ns: ns.deallocate_command((ns.place(8, 8), 8)),
}


def seconds(action, *arguments):
    """The time in seconds that the command took."""
    start = time.monotonic()
    action(*arguments)
    return time.monotonic() - start


def one_die(**times):
    """A `[latency.flash]` table."""
    return {"channels": 1, "dies": 1, "page_size": SIZE, **times}


@pytest.mark.parametrize(
    "kind",
    ["read", "write", "flush", pytest.param("deallocate", marks=needs(DATASET_MANAGEMENT))],
)
def test_io_takes_its_time(ns, latency, kind):
    """An I/O command takes at least the time that is set for its kind."""
    command = COMMANDS[kind](ns)
    latency(**{kind: SETTING})

    assert seconds(ns.run, command) >= DELAY


def test_default_time(ns, latency):
    """A kind of command that has no time of its own takes the default."""
    command = COMMANDS["read"](ns)
    latency(default=SETTING, write="1us")

    assert seconds(ns.run, command) >= DELAY


@needs(PASSTHROUGH)
def test_admin_command_takes_its_time(controller, latency):
    """An admin command takes at least the time that is set for those."""
    latency(admin=SETTING)

    assert seconds(controller.run, admin.get_features(Fid.ARBITRATION)) >= DELAY


@on_drive("zns")
def test_zone_action_takes_its_time(controller, seed, latency):
    """A zone's reset takes at least the time that is set for zone management."""
    ns = ZonedNamespace.first(controller, seed)
    with ns.emptied():
        command = ns.empty_zone().command(Action.RESET)
        latency(zone=SETTING)

        assert seconds(ns.run, command) >= DELAY


@needs(PASSTHROUGH)
@on_drive("kv")
def test_key_value_commands_take_their_time(controller, seed, latency):
    """Store takes at least the time of a write, and Retrieve that of a read."""
    with KeyValueNamespace.first(controller, seed).tidying() as ns:
        key = ns.key()
        store, retrieve = ns.store_command(key, ns.pattern(64)), ns.retrieve_command(key, 64)

        latency(write=SETTING)
        assert seconds(ns.run, store) >= DELAY

        latency(read=SETTING)
        assert seconds(ns.run, retrieve) >= DELAY


@needs(PASSTHROUGH)
def test_delay_keeps_the_outcome(ns, latency):
    """A delayed command returns the data and the status that it would have at once."""
    latency(default="2ms")
    lba, data = ns.fill(4)

    assert ns.read(lba, 4) == data
    expect(ns.submit(ns.read_command(ns.blocks, 1)), Status.LBA_OUT_OF_RANGE)


def test_distribution_has_a_floor(ns, latency):
    """No time that is drawn from a distribution is below its minimum."""
    command = COMMANDS["read"](ns)
    latency(seed=1, read={"min": "20ms", "median": "22ms", "p99": "30ms"})

    assert min(seconds(ns.run, command) for _ in range(6)) >= 0.020


@needs(CONCURRENCY)
@pytest.mark.parametrize(
    ("key", "kind"), [("iops", "read"), ("read_iops", "read"), ("write_iops", "write")]
)
def test_ceiling_on_commands(ns, latency, key, kind):
    """Commands that are submitted together complete no faster than the IOPS ceiling."""
    commands = [COMMANDS[kind](ns) for _ in range(9)]
    latency(**{key: 100})

    assert seconds(ns.run_all, commands) >= 8 / 100


@needs(CONCURRENCY)
@pytest.mark.parametrize("kind", ["read", "write"])
def test_ceiling_on_bytes(ns, latency, kind):
    """Commands that are submitted together move no more than the bandwidth ceiling."""
    commands = [COMMANDS[kind](ns) for _ in range(9)]
    latency(**{f"{kind}_bandwidth": f"{100 * 8 * ns.block_size // 1024} KiB/s"})

    assert seconds(ns.run_all, commands) >= 8 / 100


@needs(CONCURRENCY)
def test_reads_queue_for_a_die(ns, latency):
    """Reads of different pages on one die take their turns."""
    step = max(SIZE // ns.block_size, 1)
    lba, _ = ns.fill(8 * step, step)
    ns.flush()
    reads = [ns.read_command(lba + 2 * n * step, step) for n in range(4)]
    latency(flash=one_die(page_read="20ms"))

    assert seconds(ns.run_all, reads) >= 4 * 0.020


def test_full_write_buffer_waits_for_the_flash(ns, latency):
    """Writes that do not fit the write buffer wait for pages to be programmed."""
    step = max(SIZE // ns.block_size, 1)
    writes = [ns.write_command(ns.place(step, step), ns.pattern(step)) for _ in range(8)]
    latency(flash=one_die(page_program="20ms", write_buffer=2 * SIZE))

    assert seconds(ns.run_all, writes) >= 5 * 0.020
