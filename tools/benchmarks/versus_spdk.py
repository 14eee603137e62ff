"""The emulator against SPDK's vfio-user target: the same client, one core each side."""

import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from statistics import median
from typing import NamedTuple

from benchmarks import measure
from benchmarks.spdk_programs import (
    DISK_MEBIBYTES,
    Rate,
    Server,
    Spdk,
    huge_mebibytes,
    use_huge_pages,
)
from nvmelab.errors import LabError
from nvmelab.paths.direct import DirectPath

IDLE_SECONDS = 3


class Work(NamedTuple):
    title: str
    pattern: str
    size: int
    depth: int
    disk: str = "malloc"

    def options(self) -> list[str]:
        return [f"--pattern={self.pattern}", f"--size={self.size}", f"--depth={self.depth}"]

    def show(self, rates: Sequence[float], unit: str = "IOPS") -> str:
        if self.size > measure.PAGE:
            return f"{median(rates) * self.size / 2**30:.1f} GiB/s"
        return f"{median(rates) / 1e6:.2f} M {unit}"


class Sample(NamedTuple):
    theirs: Rate
    ours: Rate
    copies: float | None


WORK = {
    "512": Work("512 B random read, depth 128", "randread", 512, 128),
    "read": Work("4 KiB random read, depth 128", "randread", 4096, 128),
    "write": Work("4 KiB random write, depth 128", "randwrite", 4096, 128),
    "null": Work("No data moved, depth 128", "randread", 512, 128, "null"),
    "latency": Work("4 KiB random read, depth 1", "randread", 4096, 1),
    "sequential": Work("128 KiB sequential read, depth 8", "read", 128 << 10, 8),
}
ROWS = [*WORK, "idle"]


@contextmanager
def _awake(server: Server) -> Iterator[None]:
    """SPDK polls even without a client, so a server is stopped except during its own runs."""
    os.kill(server.pid, signal.SIGCONT)
    try:
        yield
    finally:
        os.kill(server.pid, signal.SIGSTOP)


class Contest:
    """Starts the servers as they are needed; `resources` ends them."""

    def __init__(self, resources: ExitStack, spdk: Spdk, client: str, seconds: int) -> None:
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) < 2:
            raise LabError("the client and the server need a core each: allow two")
        self._client_core, self._server_core = cores[:2]
        self._resources, self._spdk, self._client, self._seconds = resources, spdk, client, seconds
        self._pairs: dict[str, list[Server]] = {}

    def pair(self, disk: str) -> list[Server]:
        """SPDK's server and ours."""
        if disk not in self._pairs:
            enter = self._resources.enter_context
            theirs = self._ready(enter(self._spdk.target(disk, self._server_core)), disk)
            use_huge_pages(theirs)
            profile = "null" if disk == "null" else "nvm"
            ours = enter(measure.uncut(profile, [f"namespace.1.size={DISK_MEBIBYTES}M"], "mapped"))
            self._pairs[disk] = [theirs, self._ready(Server(ours.socket, ours.pid), disk)]
        return self._pairs[disk]

    def _ready(self, server: Server, disk: str) -> Server:
        """Pins it, and fills it with data that it is seen to return."""
        measure.pin(server.pid, self._server_core)
        with _awake(server):
            if disk != "null":
                self._own_perf(f"--socket={server.socket}", "--fill", "--verify", seconds=0.05)
        return server

    def _own_perf(self, *options: str, seconds: float) -> tuple[Rate, float]:
        """The rate of `nvmelab perf`, and that of its memcpy."""
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {self._client_core})
        try:
            report = measure.perf(*options, seconds=seconds)
        finally:
            os.sched_setaffinity(0, cores)
        return Rate(report["iops"], report["latency_us"]["mean"]), report["memcpy_per_second"]

    def rate(self, server: Server, work: Work) -> Rate:
        with _awake(server):
            if self._client == "nvmelab":
                options = [f"--socket={server.socket}", *work.options()]
                return self._own_perf(*options, seconds=self._seconds)[0]
            options = [f"-w{work.pattern}", f"-o{work.size}", f"-q{work.depth}"]
            return self._spdk.perf(server.socket, self._client_core, *options, f"-t{self._seconds}")

    def copies(self, work: Work) -> float:
        """The rate of memcpy alone, which `perf` measures after a run on any device."""
        server = self.pair("null")[1]
        with _awake(server):
            options = [f"--socket={server.socket}", "--fill", *work.options()]
            return self._own_perf(*options, seconds=0.2)[1]

    def sample(self, work: Work, *, ours_first: bool) -> Sample:
        servers = self.pair(work.disk)
        rates = {each: self.rate(each, work) for each in servers[:: -1 if ours_first else 1]}
        copies = self.copies(work) if work.disk != "null" and work.depth > 1 else None
        return Sample(rates[servers[0]], rates[servers[1]], copies)


def _row(work: Work, samples: Sequence[Sample]) -> list[str]:
    ratios = [each.ours.iops / each.theirs.iops for each in samples]
    copies = [each.copies for each in samples if each.copies]
    theirs, ours = (
        work.show([rate.iops for rate in rates])
        if work.depth > 1
        else f"{median(rate.microseconds for rate in rates):.2f} µs"
        for rates in ([each.theirs for each in samples], [each.ours for each in samples])
    )
    return [
        work.title,
        theirs,
        work.show(copies, "a second") if copies else "",
        ours,
        f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
    ]


def _idle_row(servers: Sequence[Server]) -> list[str]:
    theirs, ours = map(_idle_share, servers)
    return ["Idle with a client", f"{theirs:.0%} of a core", "", f"{ours:.2%}", ""]


def _idle_share(server: Server) -> float:
    with _awake(server), closing(DirectPath(server.socket)) as path:
        path.driver.create_pair()
        time.sleep(1)
        started, before = time.monotonic(), measure.cpu_seconds(server.pid)
        time.sleep(IDLE_SECONDS)
        return (measure.cpu_seconds(server.pid) - before) / (time.monotonic() - started)


def table(spdk: Spdk, rows: Sequence[str], client: str, rounds: int, seconds: int) -> None:
    """Each round has new servers, since a process's rate depends on where its memory falls."""
    samples: dict[Work, list[Sample]] = {WORK[row]: [] for row in rows if row in WORK}
    huge, idle = [], []
    for number in range(rounds):
        with ExitStack() as resources:
            contest = Contest(resources, spdk, client, seconds)
            huge.append([huge_mebibytes(server) for server in contest.pair("malloc")])
            for work, taken in samples.items():
                taken.append(contest.sample(work, ours_first=bool(number % 2)))
            if "idle" in rows and number == 0:
                idle.append(_idle_row(contest.pair("malloc")))
    theirs, ours = map(min, zip(*huge, strict=True))
    if min(theirs, ours) < DISK_MEBIBYTES * 0.9:
        print(
            "a RAM disk is not on 2 MiB pages, so the comparison is unequal: "
            "allow transparent huge pages, and run as root",
            file=sys.stderr,
        )
    program = "spdk_nvme_perf" if client == "spdk" else "nvmelab perf"
    print(f"{spdk.version()}; the client is `{program}`; {rounds} rounds of {seconds} s.")
    print(f"On 2 MiB pages: {theirs} MiB of SPDK's memory, and {ours} MiB of nvmelab's.\n")
    measure.table(
        "Work | SPDK | memcpy alone | nvmelab | Times SPDK's rate (least to most)",
        [_row(work, taken) for work, taken in samples.items()] + idle,
    )
