"""Measured latency and throughput, beside what was asked for."""

import heapq
import random
import statistics
from collections.abc import Iterator
from typing import Any

from benchmarks.measure import PAGE, fill, load, overwrite, table, uncut, watch_amplification
from nvmelab.bench.emulator import Emulator

ROUNDS = 3
SETTINGS_US = (10, 20, 50, 100, 500, 1000, 5000)
DEPTH = 32
LARGE = 128 << 10
DIES, FLASH_PAGE, BLOCK = 8, 16 << 10, 512 << 10
READ, PROGRAM, ERASE = 100e-6, 500e-6, 3e-3
NAND = {
    "channels": 2,
    "dies": DIES // 2,
    "page_size": FLASH_PAGE,
    "block_size": BLOCK,
    "page_read": f"{READ * 1e6:.0f}us",
    "page_program": f"{PROGRAM * 1e6:.0f}us",
    "erase": f"{ERASE * 1e6:.0f}us",
    "write_buffer": "1 MiB",
}
# The figure, perf's pattern, size and depth, and what fixtures/profiles gives for optane and tlc.
# Random writes come last, since the drive is aged for them.
PUBLIC = (
    ("read latency, µs", "randread", PAGE, 1, 9, 85),
    ("write latency, µs", "write", PAGE, 1, 9, 20),
    ("sequential read, MB/s", "read", LARGE, 32, 2400, 3200),
    ("sequential write, MB/s", "write", LARGE, 32, 2000, 600),
    ("random read, IOPS", "randread", PAGE, 128, 550_000, 279_500),
    ("random write, IOPS", "randwrite", PAGE, 128, 500_000, 30_500),
)


def depth_one() -> None:
    runs: dict[int, list[Any]] = {setting: [] for setting in SETTINGS_US}
    work = ("--size=4k", "--span=64M", "--depth=1")
    with uncut("nvm", doorbells="mapped") as emulator:
        fill(emulator, *work)
        for _ in range(ROUNDS):
            for setting, reports in runs.items():
                emulator.control("latency", replace={"read": f"{setting}us"})
                seconds = max(0.2, 200 * setting / 1e6)
                reports.append(load(emulator, *work, seconds=seconds)["latency_us"])
    rows = []
    for setting, reports in runs.items():
        p50, p99 = (statistics.median(each[key] for each in reports) for key in ("p50", "p99"))
        error = f"{p50 - setting:+.1f} µs, {p50 / setting - 1:+.1%}"
        rows.append((f"{setting} µs", f"{p50:.1f} µs", error, f"{p99:.1f} µs"))
    table("Setting | Median | Difference | p99", rows)


def random_read_rate(reads: int = 100_000) -> float:
    """Simulates `DEPTH` readers, each of which queues at a random die as soon as it is served."""
    chooser, idle_at, done_at = random.Random(1), [0.0] * DIES, [0.0] * DEPTH
    for _ in range(reads):
        die = chooser.randrange(DIES)
        idle_at[die] = max(idle_at[die], done_at[0]) + READ
        heapq.heapreplace(done_at, idle_at[die])
    return reads / max(done_at)


def write_rate(amplification: float) -> float:
    """The dies share the work: each flash page is programmed, read if any is valid, and erased."""
    slots = FLASH_PAGE // PAGE
    has_valid = 1 - (1 / amplification) ** slots
    busy = PROGRAM + ERASE * FLASH_PAGE / BLOCK + has_valid * READ
    return DIES * slots / busy / amplification


def _depth_rows() -> Iterator[tuple[str, float, float]]:
    cases: list[tuple[str, dict[str, Any], str, int, float]] = [
        ("reads of 100 µs", {"read": "100us"}, "randread", PAGE, DEPTH / 100e-6),
        ("reads of 1 ms", {"read": "1ms"}, "randread", PAGE, DEPTH / 1e-3),
        ("ceiling of 200,000 IOPS", {"iops": 200_000}, "randread", PAGE, 200_000),
        ("128 KiB reads at 2 GB/s", {"read_bandwidth": "2 GB/s"}, "read", LARGE, 2e9 / LARGE),
        ("writes at 400 MB/s", {"write_bandwidth": "400 MB/s"}, "write", PAGE, 4e8 / PAGE),
        ("flash, random reads", {"flash": NAND}, "randread", PAGE, random_read_rate()),
    ]

    def rate(emulator: Emulator, latency: dict[str, Any], *work: str, seconds: float) -> float:
        emulator.control("latency", replace=latency)
        return float(load(emulator, f"--depth={DEPTH}", *work, seconds=seconds)["iops"])

    settings = ["namespace.1.size=512M", "flash.spare=28%"]
    with uncut("nvm", settings, "mapped") as emulator:
        fill(emulator)
        fill(emulator)  # From here on, writing takes erases.
        rates: dict[str, list[float]] = {name: [] for name, *_ in cases}
        for _ in range(ROUNDS):
            for name, latency, pattern, size, _implied in cases:
                work = (f"--pattern={pattern}", f"--size={size}")
                rates[name].append(rate(emulator, latency, *work, seconds=0.3))
        for name, *_, implied in cases:
            yield name, statistics.median(rates[name]), implied
        for name, pattern in (("sequential", "write"), ("steady random", "randwrite")):
            emulator.control("latency", replace={})
            fill(emulator)
            if pattern == "randwrite":
                overwrite(emulator, 2, seed=2)
            since = watch_amplification(emulator)
            work = (f"--pattern={pattern}", "--size=4k")
            measured = rate(emulator, {"flash": NAND}, *work, seconds=3)
            yield f"flash, {name} writes (amplified {since():.2f})", measured, write_rate(since())


def depth_many() -> None:
    table(
        f"At depth {DEPTH} | IOPS | Implied | Difference",
        (
            (name, f"{measured:,.0f}", f"{implied:,.0f}", f"{measured / implied - 1:+.1%}")
            for name, measured, implied in _depth_rows()
        ),
    )


def _profile_rows(profile: str, column: int) -> Iterator[tuple[str, ...]]:
    with uncut(profile, doorbells="mapped") as emulator:
        latency = emulator.control("latency")
        for figure, pattern, size, depth, *public in PUBLIC:
            emulator.control("latency", replace={})
            fill(emulator, "--span=1G")
            if pattern == "randwrite" and "flash" in latency:
                overwrite(emulator, 2, seed=2)
            emulator.control("latency", replace=latency)
            work = (f"--pattern={pattern}", f"--size={size}", f"--depth={depth}", "--span=1G")
            report = load(emulator, *work, seconds=3 if pattern == "randwrite" else 0.7)
            p50, p99 = report["latency_us"]["p50"], report["latency_us"]["p99"]
            rate = report["bytes_per_second"] / 1e6 if size == LARGE else report["iops"]
            measured = p50 if depth == 1 else rate
            shown = f"{p50:.1f} (p99 {p99:.1f})" if depth == 1 else f"{rate:,.0f}"
            yield figure, shown, f"{public[column]:,}", f"{measured / public[column] - 1:+.1%}"


def profiles() -> None:
    for column, profile in enumerate(("optane", "tlc")):
        table(f"`{profile}` | Measured | Public | Difference", _profile_rows(profile, column))
