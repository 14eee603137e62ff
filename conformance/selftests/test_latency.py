"""Seeded latency, from the emulator's trace, and the settings that cannot work.

A busy machine makes completions late. The emulator counts by how much, and that is taken off.
"""

import time

import pytest
from attached import attached

from nvmelab.bench.emulator import Emulator
from nvmelab.device import BlockNamespace
from nvmelab.errors import LabError

TAILED = "latency.read={min='100us', median='400us', p90='1ms', p99='3ms'}"


def drawn(count, *settings):
    """The microseconds between each read's arrival and the time that it was due, roughly.

    A pause of the whole emulator can still add to one, so callers allow for a few that are longer.
    """
    with attached("nvm", TAILED, *settings) as (emulator, controller):
        ns, lateness = BlockNamespace(controller, 1), [0]
        command = ns.read_command(0, 1)
        ns.flush()
        emulator.control("trace", enable=True)
        for _ in range(count):
            ns.run(command)
            lateness.append(emulator.control("counters")["timing"]["total_lateness_ns"] / 1000)
        times = [entry["time_us"] for entry in emulator.control("trace")["entries"]]
    return [times[2 * n + 1] - times[2 * n] - (lateness[n + 1] - lateness[n]) for n in range(count)]


def test_times_follow_the_percentiles():
    times = drawn(400)

    def share_above(microseconds):
        return sum(time > microseconds for time in times) / len(times)

    assert min(times) >= 100
    assert share_above(400) == pytest.approx(0.5, abs=0.08)
    assert share_above(1000) == pytest.approx(0.1, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "held"), [([], True), (["latency.burst=1s"], False)], ids=["none", "1s"]
)
def test_a_burst_makes_up_for_a_pause(settings, held):
    with attached("nvm", "latency.read_iops=10", *settings) as (emulator, controller):
        ns = BlockNamespace(controller, 1)
        time.sleep(0.4)
        controller.path.io_batch([ns.read_command(0, 1)] * 3, 1)

        assert bool(emulator.control("counters")["timing"]["delayed"]) == held


def test_the_seed_decides_the_times():
    first, again, other = (drawn(40, f"latency.seed={seed}") for seed in (7, 7, 8))

    def alike(times):
        return sum(abs(a - b) < 50 for a, b in zip(first, times, strict=True))

    assert alike(again) > 30
    assert alike(other) < 15


@pytest.mark.parametrize(
    ("profile", "setting", "key", "fix"),
    [
        ("fdp", "flash.spare=0%", "flash.spare", "1% to 100%"),
        ("fdp", "flash.spare=7", "flash.spare", "%"),
        ("fdp", "flash.erase_unit=1G", "flash.erase_unit", "64 KiB to 512 MiB"),
        ("fdp", "flash.erase_unit=100K", "flash.erase_unit", "64 KiB"),
        ("fdp", "flash.collector=lazy", "flash.collector", "cost-benefit"),
        ("fdp", "flash.streams=5000", "flash.streams", "0 to 4096"),
        ("fdp", "flash.spares=7%", "spares", "spare"),
        ("fdp", "namespace.1.size=15T", "controller.capacity", "14 TiB"),
        ("nvm", "fdp.handles=4", "fdp", "add [flash]"),
        ("fdp", "fdp.handles=0", "fdp.handles", "1 to 1024"),
        ("fdp", "fdp.groups=0", "fdp.groups", "1 to 256"),
        ("fdp", "fdp.persistent_handles=9", "fdp.persistent_handles", "0 to 8"),
        ("fdp", "fdp.alternatives=[{groups=256, handles=64}]", "alternatives[0]", "lower one"),
        ("fdp", "controller.endurance_group=false", "endurance_group", "true"),
        ("fdp", "namespace.1.placement_handles=[8]", "placement_handles", "0 to 7"),
        ("fdp", "namespace.1.placement_handles=[1, 1]", "placement_handles", "keep one"),
        ("tlc", "namespace.1.placement_handles=[1]", "placement_handles", "add [fdp]"),
        ("fdp", "namespace.2={kind='kv', size='4M'}", "namespace.2.kind", "fdp.enabled"),
        ("nvm", "latency.read=10", "latency.read", "us"),
        ("nvm", "latency.read=-1us", "latency.read", "us"),
        ("nvm", "latency.read={p99='1ms'}", "latency.read", "add the key `median`"),
        ("nvm", "latency.read={median='2ms', p99='1ms'}", "latency.read", "in order"),
        ("nvm", "latency.read={median='1ms', p95='2ms'}", "p95", "p90, p99"),
        ("nvm", "latency.read_iops=0", "latency.read_iops", "1 or more"),
        ("nvm", "latency.read_bandwidth=fast", "latency.read_bandwidth", "MB/s"),
        ("nvm", "latency.burst=1ms", "latency.burst", "no ceiling on IOPS"),
        ("nvm", "latency.seed=3", "latency.seed", "remove it"),
        ("fdp", "latency.flash.dies=2", "latency.flash", "set page_read"),
        ("tlc", "latency.flash.channels=0", "latency.flash.channels", "1 to 64"),
        ("tlc", "latency.flash.page_size=12K", "latency.flash.page_size", "power of two"),
        ("tlc", "latency.flash.write_buffer=20K", "latency.flash.write_buffer", "16 KiB"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_the_key_and_the_fix(profile, setting, key, fix):
    with pytest.raises(LabError) as refusal, Emulator(profile, [setting]):
        pass

    assert key in str(refusal.value)
    assert fix in str(refusal.value)
