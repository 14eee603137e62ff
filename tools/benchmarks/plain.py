"""The plain drive: its rates, its start, and what it costs when idle."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import ROUNDS, cpu_seconds, perf, resident_mebibytes, time_start
from nvmelab import native
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.guest import Guest
from nvmelab.bench.qemu import vfio_user_device

TEBIBYTE = "namespace.1.size=1T"
IDLE_SECONDS = 20
WORK = {
    "512 B random read, depth 128": ["--size=512"],
    "the same, shadow doorbells": ["--size=512", "--doorbells=trapped"],
    "4 KiB random read, depth 128": ["--size=4k"],
    "4 KiB random write, depth 128": ["--size=4k", "--pattern=randwrite"],
    "128 KiB sequential read, depth 8": ["--size=128k", "--pattern=read", "--depth=8"],
    "4 KiB random read, depth 1": ["--size=4k", "--depth=1"],
    "no data moved, depth 128": ["--profile=null"],
}
PROTECTED = {
    "4096+8, 16-bit guard": ["metadata=8"],
    "4096+16, 16-bit guard": [],
    "4096+16, 32-bit guard": ["guard=32", "storage_tag=16"],
    "4096+16, 64-bit guard": ["guard=64"],
}


def throughput() -> None:
    runs: dict[str, list[tuple[float, ...]]] = {name: [] for name in WORK}
    for _ in range(ROUNDS):
        for name, options in WORK.items():
            report = perf(*options)
            iops, latency = report["iops"], report["latency_us"]
            share = iops / report["memcpy_per_second"]
            runs[name].append((iops / 1e6, share, latency["p50"], latency["p99"]))
    print("| Work | IOPS | Of memcpy | p50 | p99 |\n|---|---|---|---|---|")
    for name, rows in runs.items():
        iops, share, p50, p99 = map(statistics.median, zip(*rows, strict=True))
        of_memcpy = "" if "--profile=null" in WORK[name] else f"{share:.0%}"
        print(f"| {name} | {iops:.2f} M | {of_memcpy} | {p50:.1f} µs | {p99:.1f} µs |")


def protection() -> None:
    """Rounds alternate, and each ratio is to the unprotected rate of its own round."""
    ratios: dict[str, list[float]] = {name: [] for name in PROTECTED}
    for _ in range(ROUNDS):
        plain = perf("--size=4k", "--set=namespace.1.block_size=4k")["iops"]
        for name, settings in PROTECTED.items():
            options = [f"--set=namespace.1.{setting}" for setting in settings]
            ratios[name].append(perf("--profile=pi", *options)["iops"] / plain)
    print("| Format | Of the unprotected rate | Least and most |\n|---|---|---|")
    for name, row in ratios.items():
        print(f"| {name} | {statistics.median(row):.0%} | {min(row):.0%} to {max(row):.0%} |")


def start() -> None:
    for program in (native.executable(), str(Path(sys.prefix, "bin/nvmelab"))):
        times = [time_start(program, "nvm", f"--set={TEBIBYTE}").milliseconds for _ in range(21)]
        print(f"{Path(program).name} serve listens after {statistics.median(times):.1f} ms")


def idle() -> None:
    for doorbells in ("trapped", "mapped"):
        with (
            Emulator("nvm", [TEBIBYTE], doorbells) as emulator,
            Guest("latest", vfio_user_device(emulator.socket), companion=emulator),
        ):
            before = cpu_seconds(emulator.pid)
            time.sleep(IDLE_SECONDS)
            share = (cpu_seconds(emulator.pid) - before) / IDLE_SECONDS
            resident = resident_mebibytes(emulator.pid)
            print(f"idle guest, {doorbells} doorbells: {share:.2%} of a core, {resident:.1f} MiB")


def versus_qemu() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        argv = [
            sys.executable,
            "-m",
            "nvmelab",
            "experiment",
            "versus-qemu",
            "--repeats=9",
            f"--out={scratch}",
        ]
        subprocess.run(argv, check=True)
