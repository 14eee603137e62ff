"""`nvmelab perf --virtual-time`, whose figures are exact and so can be held to closed forms."""

import json
import math
import random
import re

import pytest
from running import finish

from nvmelab import native

PERF = [native.executable(), "perf", "--virtual-time"]
SMALL_FLASH = ["namespace.1.size=64M", "flash.erase_unit=256K", "flash.spare=28%"]
DIES, PAGES_AT_ONCE, READ, PROGRAM = 8, 4, 100e-6, 500e-6
NAND = [
    *(f"latency.flash.{key}" for key in ("channels=2", "dies=4", "page_size=16K")),
    *(f"latency.flash.{key}" for key in ("page_read=100us", "page_program=500us")),
    "latency.flash.write_buffer=256K",
]
ZONES = [
    "--profile=zns",
    "--set=namespace.1.zone_size=256K",
    "--set=namespace.1.zone_capacity=192K",
]


def setting(*settings):
    return [f"--set={each}" for each in settings]


@pytest.fixture
def perf(tmp_path):
    return lambda *arguments: finish([*PERF, *arguments], tmp_path)


@pytest.fixture
def report(perf):
    def run(*arguments):
        done = perf("--json", *arguments)
        assert done.status == 0, done.output
        return json.loads(done.output)

    return run


@pytest.mark.parametrize(
    ("latency", "work", "iops", "median"),
    [
        (["latency.read=100us"], [], 32 / 100e-6, 100e-6),
        (["latency.read=100us"], ["--queues=3"], 96 / 100e-6, 100e-6),
        (["latency.iops=200000"], [], 200_000, 32 / 200_000),
        (["latency.write_bandwidth=400MB/s"], ["--pattern=write"], 4e8 / 4096, 32 * 4096 / 4e8),
        (NAND, ["--pattern=read", "--size=16k"], DIES / READ, 32 / DIES * READ),
        (
            NAND,
            ["--pattern=write", "--size=16k", "--seconds=1"],
            DIES / PROGRAM,
            32 / DIES * PROGRAM,
        ),
    ],
)
def test_rates_and_medians_are_those_of_the_closed_forms(report, latency, work, iops, median):
    options = dict(each.split("=") for each in ["--size=4k", "--seconds=0.1", *work])

    found = report("--depth=32", "--span=48M", *setting(*latency), *map("=".join, options.items()))

    assert found["iops"] == pytest.approx(iops, rel=0.01)
    assert found["latency_us"]["p50"] == pytest.approx(median * 1e6, rel=0.01)


def test_a_distribution_has_the_percentiles_that_it_was_given(report):
    times = setting("latency.read.median=80us", "latency.read.p90=120us", "latency.read.p99=200us")

    found = report("--span=1M", "--seconds=0.1", *times)["reads"]["latency_us"]

    assert [found["p50"], found["p90"]] == pytest.approx([80, 120], rel=0.01)


def test_poisson_arrivals_wait_as_in_an_m_d_1_queue(report, tmp_path):
    service, load, arrivals, time = 1000, 0.4, random.Random(1), 0.0
    times = (time := time + arrivals.expovariate(load / service) for _ in range(100_000))
    lines = (f"{time:.0f} d read 0 4096\n" for time in times)
    (tmp_path / "log").write_text("fio version 3 iolog\n" + "".join(lines))
    server = setting("latency.iops=1000", f"latency.read={service}us")

    found = report("--replay=log", "--no-fill", *server)

    waiting = load * service / (2 * (1 - load))
    assert found["latency_us"]["mean"] == pytest.approx(service + waiting, rel=0.01)


def test_preconditioning_brings_write_amplification_to_its_closed_form(report):
    work = ["--pattern=randwrite", "--size=4k", "--span=512M", "--depth=1"]
    work += setting("namespace.1.size=512M", "flash.spare=28%", "latency.write=10us")
    valid = 0.0
    for _ in range(1000):
        valid = math.exp(-1.28 * (1 - valid))

    fresh, aged = report(*work, "--seconds=0.1"), report(*work, "--seconds=1", "--precondition")

    assert fresh["write_amplification"] == 1
    assert aged["write_amplification"] == pytest.approx(1 / (1 - valid), rel=0.01)
    assert aged["flash"]["host_bytes"] == aged["writes"]["commands"] * 4096


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_seed_gives_the_same_output_and_another_seed_does_not(perf, form):
    work = ["--profile=tlc", *setting(*SMALL_FLASH), "--pattern=randwrite", "--size=4k"]
    work += ["--seconds=0.2", "--precondition=1", "--queues=2", *form]

    first, again, other = perf(*work), perf(*work), perf(*work, "--seed=2")

    assert first.status == 0, first.output
    assert first.output == again.output != other.output


def test_the_figures_are_the_same_whether_the_data_is_kept_or_not(report):
    work = ["--profile=tlc", *setting(*SMALL_FLASH), "--seconds=0.05", "--precondition=1"]

    dropped, kept = report(*work), report(*work, "--verify")

    assert kept["verified"] == kept["commands"]
    assert kept | {"verified": 0} == dropped


def test_a_day_passes_without_waiting_and_a_command_may_take_minutes(report):
    found = report("--seconds=86400", "--depth=2", "--span=1M", "--set=latency.read=600s")

    assert (found["seconds"], found["commands"]) == (86400, 288)
    assert found["latency_us"]["mean"] == 600e6


def test_a_drive_of_four_terabytes_takes_little_memory_until_it_is_written(perf):
    large = ["--profile=tlc", "--set=namespace.1.size=4000G", "--pattern=write", "--size=128k"]

    done = perf(*large, "--span=1G", "--seconds=0.1", "--wall-time")

    assert done.status == 0, done.output
    assert int(re.search(r"^wall .* (\d+) MiB of memory$", done.output, re.M)[1]) < 256


@pytest.mark.parametrize(
    "arguments",
    [
        [*ZONES, "--pattern=append"],
        [*ZONES, "--verify"],
        ["--profile=kv", "--pattern=randwrite", "--verify", "--precondition"],
        ["--profile=pi", "--size=8k"],
        ["--profile=multipath", "--pattern=write", "--verify", "--precondition", "--queues=2"],
    ],
)
def test_each_kind_of_namespace_runs_at_its_latency(report, arguments):
    quick = ["--span=1M", "--depth=8", "--seconds=0.01", "--set=latency.default=100us"]

    assert report(*quick, *arguments)["latency_us"]["p50"] == pytest.approx(100, rel=0.001)


def test_wrong_data_is_found(perf):
    rule = setting("fault.bad.command=read", "fault.bad.corrupt=data", "latency.read=1ms")

    done = perf("--verify", "--span=1M", *rule)

    assert (done.status, "wrong data in block" in done.output) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "has no latency"),
        (["--set=latency.write=1ms"], "take no time"),
        (["--set=latency.read=1ms", "--set=fault.lost.drop=completion"], "will never complete"),
        (["--socket=absent"], "keeps real time"),
        (["--against=absent"], "keeps real time"),
        (["--doorbells=mapped"], "--doorbells cannot go with --virtual-time"),
        (["--threads=2", "--queues=2"], "--threads cannot go with --virtual-time"),
        (["--beside-program=2"], "not simulated"),
        (["--set=controller.threads=2"], "controller.threads"),
        (["--profile=tlc", "--verify", "--set=controller.keep_data=false"], "reads the data back"),
        (["--profile=tlc", "--no-fill", "--precondition"], "leave out --no-fill"),
        ([*ZONES, "--set=latency.read=1ms", "--precondition"], "no collection"),
    ],
)
def test_what_cannot_be_simulated_is_refused_with_the_reason(perf, arguments, expected):
    done = perf("--span=1M", *arguments)

    assert done.status == 2
    assert expected in done.output


@pytest.mark.parametrize(("options", "is_noted"), [([], True), (["--no-fill"], False)])
def test_a_fill_that_leaves_the_slc_cache_in_use_is_noted(tmp_path, options, is_noted):
    drive = ["--profile=tlc", *setting(*SMALL_FLASH, "flash.slc_cache=8M")]

    done = finish([*PERF, *drive, "--pattern=write", "--seconds=0.01", *options], tmp_path)

    assert done.status == 0, done.output
    assert ("left data in the SLC cache" in done.output) == is_noted
