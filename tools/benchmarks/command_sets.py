"""Zoned and key-value namespaces: their rates, and how their costs grow."""

import random
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.measure import PAGE, ROUNDS, compare, fill, perf, table, time_start, uncut
from nvmelab import native
from nvmelab.bench.emulator import Emulator
from nvmelab.device import Controller
from nvmelab.device.kv import KeyValueNamespace
from nvmelab.paths.direct import DirectPath

KEYS = 1_000_000
ZONES = 100_000
SMALL_VALUE = 512
LISTS = 200


def append() -> None:
    work = ("--size=4k", "--span=480M")
    plain = ("--pattern=write", "--set=namespace.1.block_size=4k")
    compare(
        "4 KiB appends, against sequential writes",
        lambda: perf(*work, "--profile=zns", "--pattern=append", seconds=0.5),
        lambda: perf(*work, *plain, seconds=0.5),
    )


def _list_microseconds(emulator: Emulator, keys: int) -> float:
    """From fetch to completion in the emulator's trace, for a page from a random key."""
    with closing(DirectPath(emulator.socket)) as path:
        ns = KeyValueNamespace(Controller(path), 1)
        ns.flush()
        emulator.control("trace", enable=True)
        for number in random.Random(1).sample(range(keys), LISTS):
            ns.run(ns.list_command(number.to_bytes(8, "little")))
        times = [entry["time_us"] for entry in emulator.control("trace")["entries"]]
    spans = zip(times[::2], times[1::2], strict=True)
    return float(statistics.median(end - start for start, end in spans))


def _starts(profile: str, drives: list[list[str]]) -> Iterator[tuple[str, list[float]]]:
    """The drives take turns."""
    program = native.executable()
    rounds = [[time_start(program, profile, *drive) for drive in drives] for _ in range(ROUNDS)]
    for field, name in enumerate(("start from an image, ms", "memory after it, MiB")):
        by_drive = zip(*rounds, strict=True)
        yield name, [statistics.median(start[field] for start in each) for each in by_drive]


def _options(image: Path, settings: list[str]) -> list[str]:
    return [f"--image={image}", *(f"--set={setting}" for setting in settings)]


def _key_costs(directory: Path) -> Iterator[tuple[str, list[float]]]:
    drives, lists = [], []
    for keys in (KEYS // 10, KEYS):
        image, settings = directory / f"keys-{keys}", [f"namespace.1.size={2 * keys * SMALL_VALUE}"]
        with uncut("kv", settings, "mapped", image) as emulator:
            fill(emulator, f"--size={SMALL_VALUE}", f"--span={keys * SMALL_VALUE}")
            lists.append(_list_microseconds(emulator, keys))
        drives.append(_options(image, settings))
    yield from _starts("kv", drives)
    yield "one 4 KiB page of List, µs", lists


def _zone_costs(directory: Path) -> Iterator[tuple[str, list[float]]]:
    """Every zone is full, and holds one block."""
    drives = []
    for zones in (ZONES // 10, ZONES):
        image = directory / f"zones-{zones}"
        shape = [f"size={zones * PAGE}", f"zone_size={PAGE}", f"zone_capacity={PAGE}"]
        shape += ["zrwa_size=", "zrwa_granularity=", "zrwa_count="]
        settings = [f"namespace.1.{setting}" for setting in shape]
        with uncut("zns", settings, "mapped", image) as emulator:
            fill(emulator, f"--span={zones * PAGE}")
        drives.append(_options(image, settings))
    yield from _starts("zns", drives)


def scale() -> None:
    for unit, count, costs in (("keys", KEYS, _key_costs), ("zones", ZONES, _zone_costs)):
        with tempfile.TemporaryDirectory() as directory:
            rows = [
                (name, f"{few:.1f}", f"{many:.1f}", f"{many / few:.1f}")
                for name, (few, many) in costs(Path(directory))
            ]
        table(f"Cost | {count // 10:,} {unit} | {count:,} {unit} | Ratio", rows)
