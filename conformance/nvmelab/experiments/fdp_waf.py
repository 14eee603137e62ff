"""Write amplification of a flash cache like CacheLib, without placement and with it."""

import argparse
import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import IO, TYPE_CHECKING, NamedTuple

from nvmelab import native
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.process import spawn
from nvmelab.device import Controller
from nvmelab.device.placement import PlacedNamespace
from nvmelab.errors import LabError
from nvmelab.experiments.outcome import Outcome, Plot
from nvmelab.paths.direct import DirectPath
from nvmelab.wire import directives
from nvmelab.wire.directives import Directive, Directives

if TYPE_CHECKING:
    from nvmelab.experiments.cache_writes import Layout

PROFILE = "fdp"
PUBLISHED_SIZE = 459_076_086 * 4096
"""The namespace that CacheLib's guide to FDP makes on its drive of 1.88 TB."""
BUCKET = 4096
LOG_WRITE = 256 << 10
SAMPLES_PER_DRIVE_WRITE = 4
LARGE = 16 << 30
"""From this size on, a run is long enough to show its progress and its cost."""
RUNS = {"without placement": False, "with placement": True}


@dataclass(frozen=True)
class Workload:
    small_space: float
    """The small writes' percentage of the addresses."""
    small_writes: float
    """Their percentage of the bytes written."""
    drive_writes: int
    seed: int


class Sample(NamedTuple):
    """The bytes that the FDP statistics count, since the drive was full."""

    drive_writes: float
    host_bytes: int
    media_bytes: int

    def amplification_since(self, earlier: "Sample") -> float:
        return (self.media_bytes - earlier.media_bytes) / (self.host_bytes - earlier.host_bytes)


def configure(parser: argparse.ArgumentParser) -> None:
    def option(name: str, kind: Callable[[str], float], default: float, text: str) -> None:
        text += " (default: %(default)s)"
        parser.add_argument(name, type=kind, default=default, metavar="N", help=text)

    option("--small-space", float, 4, "the percentage of the drive that takes small writes")
    option("--small-writes", float, 20, "the percentage of all bytes that small writes carry")
    option("--drive-writes", int, 8, "how many times to write the drive's size, once it is full")
    option("--seed", int, 1, "decides the addresses of the small writes")
    parser.add_argument(
        "--published-scale",
        action="store_true",
        help="use a drive of 1.88 TB, as CacheLib's run did; this takes minutes, and 4 GiB",
    )


def run(options: argparse.Namespace) -> Outcome:
    workload = Workload(
        options.small_space, options.small_writes, options.drive_writes, options.seed
    )
    _check(workload)
    started, settings = time.monotonic(), list(options.set)
    if options.published_scale:
        settings.append(f"namespace.1.size={PUBLISHED_SIZE}")
    nsid, layout = _survey(options.profile, settings, workload)
    drive = [f"--profile={options.profile}", f"--nsid={nsid}", *(f"--set={it}" for it in settings)]
    runs = {name: _measure(drive, layout, workload, name) for name in RUNS}
    steady = {
        name: samples[-1].amplification_since(samples[len(samples) // 2])
        for name, samples in runs.items()
    }
    shares = (
        f"small writes: {workload.small_space:g}% of the drive, "
        f"{workload.small_writes:g}% of the bytes"
    )
    summary = [
        shares,
        f"write amplification over the second half of {workload.drive_writes} drive-writes:",
        *(f"  {name:<18} {value:.2f}" for name, value in steady.items()),
    ]
    if layout.size >= LARGE:
        summary.append(_cost(started))
    figures = {
        "profile": options.profile,
        "settings": settings,
        "workload": asdict(workload),
        "runs": {
            name: {
                "write_amplification": steady[name],
                "samples": [sample._asdict() for sample in samples],
            }
            for name, samples in runs.items()
        },
    }
    lines = {
        f"{name}: {steady[name]:.2f}": [
            (after.drive_writes, after.amplification_since(before))
            for before, after in pairwise(samples)
        ]
        for name, samples in runs.items()
    }
    title = f"Small random writes beside a sequential log\n{shares}"
    plot = Plot(title, "Drive-writes since full", "Write amplification in each interval", lines)
    return Outcome("\n".join(summary), figures, plot)


def _check(workload: Workload) -> None:
    if not 0 < workload.small_space < 100:
        raise LabError("--small-space must leave room for both kinds: use more than 0, below 100")
    if not 0 <= workload.small_writes <= 100:
        raise LabError("--small-writes is a percentage: use 0 to 100")
    if workload.drive_writes < 1:
        raise LabError("--drive-writes would measure nothing: use 1 or more")


def _survey(profile: str, settings: list[str], workload: Workload) -> tuple[int, "Layout"]:
    """The NSID to write to, and where the cache lies in it."""
    from nvmelab.experiments.cache_writes import Layout

    with Emulator(profile, settings) as emulator, closing(DirectPath(emulator.socket)) as path:
        ns = _namespace(Controller(path))
        size, bucket = ns.blocks * ns.block_size, max(BUCKET, ns.block_size)
        buckets = max(int(size * workload.small_space / 100) // bucket, 1)
        small, large = (ns.pids.index(ns.configuration.pid(handle)) for handle in (0, 1))
        return ns.nsid, Layout(size, bucket, buckets, LOG_WRITE, (small, large))


def _measure(arguments: list[str], layout: "Layout", workload: Workload, name: str) -> list[Sample]:
    """Replay the cache on a new drive. Each interval is a log of its own, which perf reports on."""
    argv = [native.executable(), "perf", "--virtual-time", "--replay=-", "--no-fill", "--json"]
    argv += arguments if RUNS[name] else [*arguments, "--no-placement"]
    pipe = subprocess.PIPE
    with spawn(argv, stdin=pipe, stdout=pipe, stderr=pipe) as perf:
        assert perf.stdin
        # If perf has ended, its own message says why.
        with suppress(BrokenPipeError):
            _feed(perf.stdin, layout, workload, name)
        report, complaint = perf.communicate()
    if perf.returncode:
        cause = complaint.decode(errors="replace").strip().removeprefix("nvmelab: ")
        raise LabError(cause or f"the emulator ended with status {perf.returncode}")
    _fill, *intervals = (part["flash"] for part in json.loads(report)["replay"]["parts"])
    samples = [Sample(0, 0, 0)]
    for interval in intervals:
        host = samples[-1].host_bytes + interval["host_bytes"]
        media = samples[-1].media_bytes + interval["media_bytes"]
        samples.append(Sample(host / layout.size, host, media))
    return samples


def _feed(pipe: IO[bytes], layout: "Layout", workload: Workload, name: str) -> None:
    from nvmelab.experiments.cache_writes import Cache

    cache = Cache(layout, workload.small_writes / 100, workload.seed)
    pipe.writelines(cache.fill())
    for step in range(1, SAMPLES_PER_DRIVE_WRITE * workload.drive_writes + 1):
        pipe.writelines(cache.traffic(step * layout.size // SAMPLES_PER_DRIVE_WRITE))
        done, rest = divmod(step, SAMPLES_PER_DRIVE_WRITE)
        if layout.size >= LARGE and not rest:
            print(f"{name}: {done} of {workload.drive_writes} drive-writes", file=sys.stderr)


def _cost(started: float) -> str:
    own, drives = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    processor = sum(usage.ru_utime + usage.ru_stime for usage in (own, drives))
    return (
        f"took {time.monotonic() - started:.0f} s, {processor:.0f} s of processor time, "
        f"and {drives.ru_maxrss >> 10} MiB for the drive"
    )


def _namespace(controller: Controller) -> PlacedNamespace:
    ns = PlacedNamespace.usable(controller)[0]
    answer = controller.submit(directives.identify(ns.nsid))
    if answer.status or Directive.PLACEMENT not in Directives(answer.data).enabled:
        raise LabError("this drive does not have FDP enabled: use a profile that does, such as fdp")
    if len(ns.handles) < 2:
        raise LabError(f"namespace {ns.nsid} has one placement handle: give it two or more")
    if ns.layout.metadata_size:
        raise LabError(f"namespace {ns.nsid} has metadata: use a format without it")
    if ns.blocks * ns.block_size < 16 * LOG_WRITE:
        raise LabError(f"namespace {ns.nsid} is too small for a log: use 4 MiB or more")
    return ns
