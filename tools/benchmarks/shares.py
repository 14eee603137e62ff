"""What each feature leaves of the plain drive's rate, in one table."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.measure import PAGE, load, pin, table, uncut, watch_amplification
from nvmelab.bench.emulator import Emulator

ROUNDS = 9
SECONDS = 0.4
KEYS = 1_000_000
READS = ("--fill", "--size=4k", "--span=128M")
WRITES = (*READS, "--pattern=randwrite")


def _plain(*settings: str) -> Emulator:
    return uncut("nvm", settings, "mapped")


def _figures(emulator: Emulator, plain: Emulator, options: Sequence[str]) -> list[str]:
    """Both emulators get the last core, which `perf` then keeps off."""
    for each in (emulator, plain):
        pin(each.pid, max(os.sched_getaffinity(0)))
    against = (f"--against={plain.socket}", f"--rounds={ROUNDS}")
    found = load(emulator, *against, *options, seconds=SECONDS)
    rates = [f"{found[side]['iops']['median'] / 1e6:.2f} M" for side in ("device", "against")]
    return [*rates, "{median:.0%} ({least:.0%} to {most:.0%})".format_map(found["ratio"])]


def cached() -> list[str]:
    with Emulator("nvm", doorbells="mapped") as emulator, _plain() as plain:
        return ["Overwrites with `--control`", *_figures(emulator, plain, WRITES)]


def in_image() -> list[str]:
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as scratch,
        uncut("nvm", doorbells="mapped", image=Path(scratch, "image")) as emulator,
        _plain() as plain,
    ):
        return ["Overwrites in an image on tmpfs", *_figures(emulator, plain, WRITES)]


def through_flash() -> list[str]:
    """A first run, at other addresses, brings the drive to its steady state."""
    work = ("--size=4k", "--pattern=randwrite", "--span=1G")
    with _plain("flash.spare=28%") as emulator, _plain() as plain:
        for each in (emulator, plain):
            load(each, "--fill", "--seed=2", *work, seconds=2)
        amplification = watch_amplification(emulator)
        figures = _figures(emulator, plain, work)
        return [f"Writes through the flash model, amplified {amplification():.1f} times", *figures]


def retrieve() -> list[str]:
    size = f"namespace.1.size={2 * KEYS * PAGE}"
    with (
        uncut("kv", [size], "mapped") as emulator,
        _plain(size, "namespace.1.block_size=4k") as plain,
    ):
        work = ("--fill", "--size=4k", f"--span={KEYS * PAGE}")
        return [f"Retrieve among {KEYS:,} keys", *_figures(emulator, plain, work)]


def beside_rule() -> list[str]:
    """The rule is for reads, so each is checked against its address."""
    with _plain() as emulator, _plain() as plain:
        emulator.faults.add(command="read", lba=1 << 40, status="unrecovered-read-error")
        return ["Reads beside a rule that does not match", *_figures(emulator, plain, READS)]


def shares() -> None:
    rows = (cached, in_image, through_flash, retrieve, beside_rule)
    table("Work | IOPS | Plain IOPS | Of plain (least to most)", (row() for row in rows))
