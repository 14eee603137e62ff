"""The flash model, seen through the device: its write amplification, and what it keeps."""

import random
import signal

import pytest
from attached import attached
from images import drive

from nvmelab.device import BlockNamespace
from nvmelab.device.kv import KeyValueNamespace
from nvmelab.device.placement import PlacedNamespace
from nvmelab.device.zoned import ZonedNamespace
from nvmelab.direct.bulk import BulkWriter, Write
from nvmelab.errors import LabError
from nvmelab.wire import zns
from nvmelab.wire.directives import Directive, directed

PAGE = 4096
SMALL = ("namespace.1.size=4M", "flash.erase_unit=64K")
MEDIUM = ("namespace.1.size=128M", "flash.erase_unit=1M", "controller.move_data=false")
EVERY_KIND = (
    "namespace.1.size=4M",
    "namespace.2={kind='zoned', size='4M', block_size=4096, zone_size='512K'}",
    "namespace.2.zone_capacity=384K",
    "namespace.3={kind='kv', size='4M'}",
)
FLASH = "flash.erase_unit=256K"
FIXED = "latency.default=50us"
# Slow enough that no pause of a busy machine hides every delay.
DIES = "latency.flash={page_read='1ms', page_program='50us', erase='100us'}"


class Loaded:
    """The first namespace, with a way to write much to it."""

    def __init__(self, controller):
        self.ns = PlacedNamespace(controller, 1)
        self.write = BulkWriter(controller.path.driver, 1, PAGE).write

    def sequential(self):
        return (Write(lba, 32) for lba in range(0, self.ns.blocks, 32))

    def uniform(self, drive_writes, seed):
        lbas = random.Random(seed).choices(range(self.ns.blocks), k=drive_writes * self.ns.blocks)
        return (Write(lba, 1) for lba in lbas)

    def amplification(self, writes):
        host, media, _ = self.statistics()
        self.write(writes)
        return (self.statistics()[1] - media) / (self.statistics()[0] - host)

    def statistics(self):
        log = self.ns.group.statistics()
        return log.host, log.media, log.erased

    def age(self):
        self.write(self.sequential())
        self.write(self.uniform(2, seed=1))


@pytest.mark.parametrize(("spare", "closed_form"), [("7%", 7.8), ("28%", 2.5)])
def test_uniform_writes_reach_the_closed_form(spare, closed_form):
    with attached("fdp", *MEDIUM, f"flash.spare={spare}") as (_, controller):
        loaded = Loaded(controller)
        loaded.age()

        assert loaded.amplification(loaded.uniform(1, seed=2)) == pytest.approx(closed_form, 0.1)


@pytest.mark.parametrize("collector", ["greedy", "cost-benefit"])
def test_sequential_overwrite_copies_nothing(collector):
    with attached("fdp", *SMALL, f"flash.collector={collector}") as (_, controller):
        loaded = Loaded(controller)

        assert [loaded.amplification(loaded.sequential()) for _ in range(4)] == [1, 1, 1, 1]


@pytest.mark.parametrize("discard", [True, False])
def test_a_refill_copies_nothing_only_after_a_discard(discard):
    with attached("fdp", *SMALL) as (_, controller):
        loaded = Loaded(controller)
        ns = loaded.ns
        loaded.age()
        if discard:
            ns.run(ns.deallocate_command((0, ns.blocks)))
        shuffled = random.Random(3).sample(range(ns.blocks), ns.blocks)

        assert (loaded.amplification(Write(lba, 1) for lba in shuffled) == 1) == discard


def test_a_discard_frees_only_its_own_pages():
    with attached("fdp", *SMALL) as (emulator, controller):
        loaded = Loaded(controller)
        loaded.write(loaded.sequential())

        loaded.ns.run(loaded.ns.deallocate_command((8, 3)))

        assert emulator.control("counters")["flash"]["live_bytes"] == (loaded.ns.blocks - 3) * PAGE


def test_a_handle_counts_what_collection_moves_for_it():
    with attached("fdp", *SMALL) as (emulator, controller):
        Loaded(controller).age()
        counters = emulator.control("counters")
    (handle,), flash = counters["handles"], counters["flash"]

    assert 0 < handle["moved_bytes"] <= flash["media_bytes"] - flash["host_bytes"]


def test_a_bulk_write_that_fails_is_not_passed_over():
    with attached("fdp", *SMALL) as (_, controller):
        loaded = Loaded(controller)

        with pytest.raises(LabError, match="a write failed"):
            loaded.write([Write(0, 1), Write(loaded.ns.blocks, 1), Write(1, 1)])


def skewed(ns, blocks):
    """Addresses and sizes; half of them start in the first eighth of the namespace."""
    while blocks > 0:
        lba = int(ns.random.random() ** 3 * ns.blocks)
        size = min(ns.random.choice([1, 1, 2, 5, 23]), ns.blocks - lba)
        blocks -= size
        yield lba, size


def contents(ns):
    return b"".join(ns.read(lba, 128) for lba in range(0, ns.blocks, 128))


@pytest.mark.parametrize("collector", ["greedy", "cost-benefit"])
@pytest.mark.parametrize("persistent", [0, 8], ids=["initially", "persistently"])
def test_ten_drive_writes_over_all_handles_lose_nothing(persistent, collector):
    settings = (f"fdp.persistent_handles={persistent}", f"flash.collector={collector}")
    with attached("fdp", *SMALL, "fdp.groups=2", *settings) as (emulator, controller):
        ns = PlacedNamespace(controller, 1)
        expected, written = bytearray(ns.blocks * PAGE), 0
        fill = [(lba, 64) for lba in range(0, ns.blocks, 64)]
        for extents in [fill, *(list(skewed(ns, ns.blocks)) for _ in range(10))]:
            commands = []
            for lba, size in extents:
                data = expected[lba * PAGE : (lba + size) * PAGE] = ns.pattern(size)
                pid = ns.pids[int(ns.random.random() ** 2 * len(ns.pids))]
                commands.append(directed(ns.write_command(lba, data), Directive.PLACEMENT, pid))
                written += len(data)
            # Our drive runs one queue's commands in order, so those that overlap can go together.
            ns.run_all(commands)
            intact = contents(ns) == expected
            assert intact

        log, counters = ns.group.statistics(), emulator.control("counters")
        assert log.media > log.host == written
        assert counters["flash"]["live_bytes"] == len(expected)
        assert len(counters["handles"]) == len(ns.pids) == 16


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_an_image_keeps_the_statistics_and_where_every_page_is(tmp_path, stop):
    def state(loaded):
        return loaded.statistics(), loaded.ns.available(), contents(loaded.ns)

    with drive(tmp_path / "image", "fdp", SMALL, stop) as controller:
        loaded = Loaded(controller)
        loaded.age()
        loaded.ns.put(loaded.ns.pids[3], 5)
        before = state(loaded)
    with drive(tmp_path / "image", "fdp", SMALL) as controller:
        loaded = Loaded(controller)
        after = state(loaded)
        # A drive that had forgotten its map would have room for all of these.
        resumed = loaded.amplification(Write(lba, 1) for lba in range(0, loaded.ns.blocks, 4))

    assert after == before
    assert resumed > 2


def test_an_image_keeps_the_erase_counts(tmp_path):
    with attached("fdp", *SMALL, image=tmp_path / "image") as (emulator, controller):
        Loaded(controller).age()
        before = emulator.control("counters")["flash"]
    with attached("fdp", *SMALL, image=tmp_path / "image") as (emulator, _):
        assert emulator.control("counters")["flash"] == before
    assert before["most_erases"] > 1


def test_an_image_keeps_the_slc_cache_and_its_size(tmp_path):
    image, cached = tmp_path / "image", (*SMALL, "flash.slc_cache=1M", "flash.idle_after=600s")
    with attached("nvm", *cached, image=image) as (emulator, controller):
        churn_blocks(controller)
        before = emulator.control("counters")["flash"]
    with attached("nvm", *cached, image=image) as (emulator, _):
        assert emulator.control("counters")["flash"] == before
    refused = pytest.raises(LabError, match=r"flash\.slc_cache: the image was made with")
    with refused, attached("nvm", *SMALL, image=image):
        pass

    assert before["folded_bytes"] > 0
    assert before["slc_used_bytes"] == 1 << 20


def test_the_dies_of_a_running_drive_can_be_given_planes_and_slc_times():
    with attached("nvm", *SMALL, "flash.slc_cache=1M") as (emulator, controller):
        ns = BlockNamespace(controller, 1)
        times = ["flash.page_program=1us", "flash.slc_program=1ns", "flash.program_suspend=1ns"]
        emulator.control("latency", set=["flash.planes=2", *times])

        ns.write(0, ns.pattern((128 << 10) // ns.block_size))

        dies = emulator.control("counters")["dies"]
        assert (dies["programs"], dies["multi_plane"]) == (4, 4)


def churn_blocks(controller):
    ns = BlockNamespace(controller, 1)
    for _ in range(3):
        pieces = {lba: ns.pattern(64) for lba in ns.random.sample(range(0, ns.blocks, 64), 128)}
        ns.run_all([ns.write_command(lba, data) for lba, data in pieces.items()])
    assert all(ns.read(lba, 64) == data for lba, data in pieces.items())


def churn_zones(controller):
    ns = ZonedNamespace(controller, 2)
    for _ in range(4):
        ns.run(ns.all_command(zns.Action.RESET))
        zones = {ns.zone(index).start: ns.pattern(96) for index in range(ns.zone_count)}
        ns.run_all([ns.write_command(start, data) for start, data in zones.items()])
    assert all(ns.read(start, 96) == data for start, data in zones.items())


def churn_pairs(controller):
    ns = KeyValueNamespace(controller, 3)
    keys = ns.keys(96)
    for _ in range(4):
        pairs = {key: ns.pattern(32 << 10) for key in ns.random.sample(keys, len(keys))}
        ns.store_all(pairs)
    assert all(ns.retrieve(key) == value for key, value in pairs.items())


@pytest.mark.parametrize(
    "settings", [[FLASH], [FIXED], [DIES], [FLASH, DIES]], ids=["flash", "fixed", "dies", "both"]
)
def test_every_kind_of_namespace_works_under_the_models(settings):
    with attached("nvm", *EVERY_KIND, *settings) as (emulator, controller):
        for churn in (churn_blocks, churn_zones, churn_pairs):
            before = emulator.control("counters")
            churn(controller)
            after = emulator.control("counters")

            delayed = after["timing"]["delayed"] - before["timing"]["delayed"]
            assert bool(delayed) == (settings != [FLASH])
            if FLASH in settings:
                assert after["flash"]["host_bytes"] - before["flash"]["host_bytes"] == 12 << 20
                assert after["flash"]["media_bytes"] - before["flash"]["media_bytes"] >= 12 << 20
                assert after["flash"]["erased_bytes"] > before["flash"]["erased_bytes"]
