"""What the parts share: load, a process's figures, and tables."""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from nvmelab import native
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.process import RunDirectory
from nvmelab.device import BlockNamespace, Controller
from nvmelab.direct.bulk import BulkWriter, Write
from nvmelab.errors import LabError
from nvmelab.paths.direct import DirectPath

ROUNDS = 5
PAGE = 4096


def run_tool(main: Callable[[], None]) -> None:
    """Ends quietly on Ctrl-C, and with the cause and the logs if the comparison cannot run."""
    try:
        with suppress(KeyboardInterrupt):
            main()
    except LabError as error:
        sys.exit("\n".join([str(error), *error.logs.values()]))


def uncut(
    profile: str,
    settings: Sequence[str] = (),
    doorbells: str = "trapped",
    image: Path | None = None,
) -> Emulator:
    """An emulator that is as fast as one without a control socket, so ready for no power cut."""
    return Emulator(profile, [*settings, "controller.cache_size=0"], doorbells, image)


def perf(*options: str, seconds: float = 1) -> Any:
    argv = [native.executable(), "perf", "--json", f"--seconds={seconds}", *options]
    return json.loads(subprocess.check_output(argv))


def load(emulator: Emulator, *options: str, seconds: float = 1) -> Any:
    return perf(f"--socket={emulator.socket}", *options, seconds=seconds)


def fill(emulator: Emulator, *options: str) -> None:
    load(emulator, "--fill", *options, seconds=0.01)


def overwrite(emulator: Emulator, drive_writes: int, seed: int, size: int = PAGE) -> None:
    """Uniform random writes to namespace 1. Unlike perf's, their number and addresses are ours."""
    with closing(DirectPath(emulator.socket)) as path:
        ns = BlockNamespace(Controller(path), 1)
        blocks = size // ns.block_size
        places = range(0, ns.blocks, blocks)
        # The first pass is in order, so that no address stays unwritten.
        lbas = [*places] if ns.id.nuse < ns.blocks else []
        lbas += random.Random(seed).choices(places, k=drive_writes * len(places))
        BulkWriter(path.driver, 1, ns.block_size).write(Write(lba, blocks) for lba in lbas)


def watch_amplification(emulator: Emulator) -> Callable[[], float]:
    """A function that returns the write amplification from now until it is called."""
    before = emulator.control("counters")["flash"]

    def since() -> float:
        now = emulator.control("counters")["flash"]
        media, host = (int(now[key] - before[key]) for key in ("media_bytes", "host_bytes"))
        return media / host

    return since


def threads_of(pid: int) -> list[Path]:
    return list(Path(f"/proc/{pid}/task").iterdir())


def pin(pid: int, core: int) -> None:
    for thread in threads_of(pid):
        # A thread of the control socket ends with its client.
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), {core})


def cpu_seconds(pid: int) -> float:
    return sum(int((it / "schedstat").read_text().split()[0]) for it in threads_of(pid)) / 1e9


def resident_mebibytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) / 1024


class Start(NamedTuple):
    """Until an emulator listens, and resident by then."""

    milliseconds: float
    mebibytes: float


def time_start(program: str, *arguments: str) -> Start:
    with RunDirectory() as directory:
        argv = [program, "serve", *arguments, f"--socket={directory.path}/s"]
        started = time.perf_counter()
        with subprocess.Popen(argv, stderr=subprocess.PIPE) as process:
            line = process.stderr.readline() if process.stderr else b""
            elapsed = time.perf_counter() - started
            if b"serving" not in line:
                process.terminate()
                sys.exit(f"the emulator did not start: {line!r}")
            resident = resident_mebibytes(process.pid)
            process.terminate()
    return Start(elapsed * 1000, resident)


def table(heading: str, rows: Iterable[Sequence[object]]) -> None:
    """The heading's columns are separated by bars."""
    print(f"| {heading} |\n" + "|---" * (heading.count("|") + 1) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def compare(
    work: str, rate: Callable[[], Any], plain_rate: Callable[[], Any], rounds: int = ROUNDS
) -> None:
    """Rounds of two perf runs alternate, and each ratio is to the plain rate of its own round."""
    pairs = [(rate()["iops"], plain_rate()["iops"]) for _ in range(rounds)]
    ratios = [own / plain for own, plain in pairs]
    medians = (f"{statistics.median(rates) / 1e6:.2f} M" for rates in zip(*pairs, strict=True))
    spread = f"{min(ratios):.0%} to {max(ratios):.0%}"
    row = [work, *medians, f"{statistics.median(ratios):.0%}", spread]
    table("Work | IOPS | Plain IOPS | Of plain | Least and most", [row])
