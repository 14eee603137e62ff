"""The flash model beside MQSim, on the same geometry and traces.

Each trace ages the drive, pauses, and then has the measured requests. A simulator's figures for
those are what the whole trace adds to a run of the ageing alone.
"""

import json
import subprocess
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import mqsim_workloads as flash
from benchmarks.measure import table
from benchmarks.mqsim_program import MQSim
from benchmarks.mqsim_workloads import Request, Workload
from nvmelab import native
from nvmelab.errors import LabError

# The measured requests start after so many microseconds. They and the ageing each take less.
PERIOD = 500_000_000
DEPTH = 1000


class Figures(NamedTuple):
    """The rate is of the whole trace and the whole process. The others are of what is measured."""

    microseconds: float
    amplification: float | None
    commands_per_second: float
    lost: int = 0


class Totals(NamedTuple):
    seconds: float = 0
    microseconds: float = 0
    host_bytes: int = 0
    media_bytes: int = 0


def _profile(planes: int, defaults: bool) -> str:
    """An erase unit is a block of every plane, so a collection costs each die what MQSim's does."""
    block = flash.BLOCK_PAGES * flash.PAGE
    return f"""\
[namespace.1]
size = {flash.PAGES * flash.PAGE}
block_size = {flash.PAGE}

[flash]
erase_unit = {block * planes * flash.CHANNELS * flash.DIES_PER_CHANNEL}
spare = "{flash.SPARE_PERCENT}%"

[latency.flash]
channels = {flash.CHANNELS}
dies = {flash.DIES_PER_CHANNEL}
planes = {planes}
page_size = {flash.PAGE}
block_size = {block}
page_read = "{flash.READ}us"
page_program = "{flash.PROGRAM}us"
erase = "{flash.ERASE}us"
channel_bandwidth = "{flash.CHANNEL_MEGABYTES} MB/s"
write_buffer = 0
reads_first = {json.dumps(defaults)}
cache_register = {json.dumps(defaults)}
"""


def _replay(directory: Path, profile: str, requests: Sequence[Request]) -> Totals:
    if not requests:
        return Totals()
    (directory / "drive.toml").write_text(profile)
    with (directory / "nvmelab.iolog").open("w") as trace:
        trace.write("fio version 3 iolog\n0 drive add\n0 drive open\n")
        trace.writelines(
            f"{at} drive {'write' if writes else 'read'} {page * flash.PAGE} {pages * flash.PAGE}\n"
            for at, writes, page, pages in requests
        )
    argv = [str(native.executable()), "perf", "--virtual-time", "--no-fill", "--json"]
    argv += [f"--profile={directory}/drive.toml", f"--replay={trace.name}", f"--depth={DEPTH}"]
    started = time.perf_counter()
    ended = subprocess.run(argv, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - started
    if ended.returncode:
        raise LabError("nvmelab perf failed", {"perf": ended.stderr})
    report = json.loads(ended.stdout)
    waited = report["latency_us"]["mean"] * report["commands"]
    return Totals(seconds, waited, report["flash"]["host_bytes"], report["flash"]["media_bytes"])


class Comparison:
    def __init__(self, mqsim: MQSim, directory: Path, workload: Workload) -> None:
        self.mqsim, self.directory, self.planes = mqsim, directory, workload.planes
        self.ageing = flash.ageing(workload.drive_writes)
        self.measured = flash.measured(workload, PERIOD)
        self.written = sum(request.pages for request in self.measured if request.writes)

    def ours(self, defaults: bool) -> Figures:
        """Without `defaults`, the dies are scheduled as MQSim's are."""
        profile, whole = _profile(self.planes, defaults), self.ageing + self.measured
        before, after = (_replay(self.directory, profile, part) for part in (self.ageing, whole))
        host, media = after.host_bytes - before.host_bytes, after.media_bytes - before.media_bytes
        mean = (after.microseconds - before.microseconds) / len(self.measured)
        return Figures(mean, media / host if host else None, len(whole) / after.seconds)

    def theirs(self) -> Figures:
        # MQSim logs a period at the first completion after it, so a read follows each. On a new
        # drive that takes pages, and the planes stay level only if it takes one in each.
        stripe = flash.CHANNELS * flash.DIES_PER_CHANNEL * self.planes
        marks = [Request(at, False, 0, stripe) for at in (PERIOD - 1_000_000, 2 * PERIOD)]
        ageing, period = [*self.ageing, marks[0]], marks[0].at
        whole = [*ageing, *self.measured, marks[1]]
        after = self.mqsim.run(self.directory, self.planes, whole, period)
        _, mean = after.logged_microseconds
        amplification = None
        if self.written:
            before = self.mqsim.run(self.directory, self.planes, ageing, period)
            amplification = 1 + (after.moved_pages - before.moved_pages) / self.written
        # The log drops the fraction of a microsecond.
        return Figures(
            mean + 0.5, amplification, len(whole) / after.seconds, len(whole) - after.completed
        )


def _beside(ours: float, theirs: float, style: str) -> tuple[str, str, str]:
    return format(ours, style), format(theirs, style), f"{ours / theirs - 1:+.1%}"


def tables(mqsim: MQSim, directory: Path, workloads: Iterable[Workload]) -> None:
    latencies, amplifications, rates = [], [], []
    for workload in workloads:
        comparison = Comparison(mqsim, directory, workload)
        ours, theirs = comparison.ours(defaults=False), comparison.theirs()
        title = f"{workload.title}, {workload.iops:,} IOPS"
        usual = f"{comparison.ours(defaults=True).microseconds:,.1f}"
        latencies.append((title, *_beside(ours.microseconds, theirs.microseconds, ",.1f"), usual))
        if ours.amplification and theirs.amplification:
            amplifications.append(
                (title, *_beside(ours.amplification, theirs.amplification, ".3f"))
            )
        own, other_rate = ours.commands_per_second, theirs.commands_per_second
        ratio = f"{own / other_rate:.1f}"
        rates.append((title, f"{own:,.0f}", f"{other_rate:,.0f}", ratio, theirs.lost))
    table("Mean latency, µs | nvmelab | MQSim | Difference | With our defaults", latencies)
    table("Write amplification | nvmelab | MQSim | Difference", amplifications)
    table("Commands simulated a second | nvmelab | MQSim | Ratio | Never completed by MQSim", rates)
