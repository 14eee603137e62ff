"""`perf --virtual-time`: its speed, its accuracy, and drives of terabytes."""

import json
import re
import statistics
import subprocess
import sys
import tempfile
from typing import Any, NamedTuple

from benchmarks.latency import DEPTH, LARGE, NAND, random_read_rate, write_rate
from benchmarks.measure import PAGE, perf, table
from nvmelab import native

ROUNDS = 3
RANDOM_WRITES = ("--profile=tlc", "--pattern=randwrite", "--size=4k")
WALL = re.compile(r"wall +(\S+) s for .* after (\S+) s of preparation; (\d+) MiB")


class Simulated(NamedTuple):
    report: Any
    seconds: float
    """The machine's time, with the preparation."""
    mebibytes: int


def simulate(*options: str) -> Simulated:
    argv = [native.executable(), "perf", "--virtual-time", "--json", "--wall-time", *options]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    if not (wall := WALL.search(done.stderr)):
        sys.exit(done.stderr)
    return Simulated(json.loads(done.stdout), float(wall[1]) + float(wall[2]), int(wall[3]))


def _cost_row(name: str, runs: list[Simulated]) -> tuple[object, ...]:
    report, times = runs[0].report, [run.seconds for run in runs]
    if any(run.report != report for run in runs):
        sys.exit(f"two runs of {name} differ")
    amplification = report["write_amplification"]
    spread = f" ({min(times):.1f} to {max(times):.1f})" if len(runs) > 1 else ""
    return (
        name,
        f"{report['commands'] / 1e6:.1f} M",
        f"{amplification:.2f}" if amplification else "",
        f"{statistics.median(times):.1f} s{spread}",
        f"{runs[0].mebibytes:,} MiB",
    )


COST = "Commands | Write amplification | Real time | Memory"


def speed() -> None:
    cases = {
        "4 KiB random writes, steady state": (*RANDOM_WRITES, "--precondition"),
        "4 KiB random writes, over half of the drive": RANDOM_WRITES,
    }
    rows = (
        _cost_row(name, [simulate(*work, "--seconds=120") for _ in range(ROUNDS)])
        for name, work in cases.items()
    )
    table(f"Two minutes of `tlc` | {COST}", rows)


def accuracy() -> None:
    flash = [f"--set=latency.flash.{key}={value}" for key, value in NAND.items()]
    flash.append("--set=flash.spare=28%")
    cases: list[tuple[str, list[str], float | None]] = [
        ("reads of 100 µs", ["--set=latency.read=100us"], DEPTH / 100e-6),
        ("ceiling of 200,000 IOPS", ["--set=latency.iops=200000"], 200_000),
        (
            "128 KiB reads at 2 GB/s",
            ["--set=latency.read_bandwidth=2GB/s", "--pattern=read", f"--size={LARGE}"],
            2e9 / LARGE,
        ),
        ("flash, random reads", flash, random_read_rate()),
        ("flash, steady random writes", [*flash, "--pattern=randwrite", "--precondition"], None),
    ]
    rows = []
    for name, work, implied in cases:
        size = [] if any(it.startswith("--size") for it in work) else [f"--size={PAGE}"]
        options = [*work, *size, f"--depth={DEPTH}", "--set=namespace.1.size=256M"]
        found = simulate(*options, "--seconds=20" if implied is None else "--seconds=2").report
        expected = implied or write_rate(found["write_amplification"])
        iops = found["iops"]
        rows.append((name, f"{iops:,.0f}", f"{expected:,.0f}", f"{iops / expected - 1:+.2%}"))
    table(f"At depth {DEPTH} | IOPS | Closed form | Difference", rows)


def versus_real_time() -> None:
    small = ("--profile=tlc", "--size=4k", "--set=namespace.1.size=256M")
    cases = {
        "random reads, depth 1": (*small, "--depth=1"),
        "random reads, depth 32": (*small, "--depth=32"),
        "steady random writes, depth 128": (*small, "--pattern=randwrite", "--precondition=1"),
    }
    rows = []
    for name, work in cases.items():
        virtual = simulate(*work, "--seconds=1").report
        reals = [perf(*work) for _ in range(ROUNDS)]
        row = [name]
        for own, *others in (
            [report["iops"] for report in (virtual, *reals)],
            [report["latency_us"]["p50"] for report in (virtual, *reals)],
        ):
            row += [f"{own:,.1f}", f"{statistics.median(others) / own - 1:+.1%}"]
        rows.append([*row, f"{statistics.median(real['core_share'] for real in reals):.0%}"])
    table("`tlc`, 4 KiB | IOPS | In real time | Median, µs | In real time | Core share", rows)


def large_drive() -> None:
    size = 4 * 10**12
    run = simulate(
        *RANDOM_WRITES, f"--set=namespace.1.size={size}", f"--span={size}", "--seconds=10"
    )
    table(f"`tlc` of 4 TB | {COST}", [_cost_row("a fill, then 10 s of random writes", [run])])


def fdp_waf() -> None:
    with tempfile.TemporaryDirectory() as out:
        experiment = ["experiment", "fdp-waf", "--published-scale", "--drive-writes=4"]
        subprocess.run([sys.executable, "-m", "nvmelab", *experiment, f"--out={out}"], check=True)
