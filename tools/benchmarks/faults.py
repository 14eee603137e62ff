"""What it costs to be ready for a power cut, a kill and a fault."""

import tempfile
from pathlib import Path

from benchmarks.measure import compare, fill, load, uncut
from nvmelab.bench.emulator import Emulator

WRITE = ("--size=4k", "--pattern=randwrite", "--span=128M")
READ = ("--size=4k", "--span=128M")


def fault_cost() -> None:
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as scratch,
        uncut("nvm", doorbells="mapped") as plain,
        uncut("nvm", doorbells="mapped") as ruled,
        uncut("nvm", doorbells="mapped", image=Path(scratch, "image")) as stored,
        Emulator("nvm", doorbells="mapped") as cached,
    ):
        for emulator in (plain, ruled, stored, cached):
            fill(emulator, *READ)
        ruled.faults.add(command="read", lba=1 << 40, status="unrecovered-read-error")

        def against_plain(work: str, emulator: Emulator, options: tuple[str, ...]) -> None:
            compare(work, lambda: load(emulator, *options), lambda: load(plain, *options), rounds=3)

        against_plain("4 KiB random reads, with a rule that does not match", ruled, READ)
        against_plain("4 KiB random overwrites, with a 16 MiB write cache", cached, WRITE)
        against_plain("4 KiB random overwrites, in an image on tmpfs", stored, WRITE)
