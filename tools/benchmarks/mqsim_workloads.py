"""The flash and the traces on which the model is compared with MQSim. Times are in microseconds."""

import random
from collections.abc import Iterable
from typing import NamedTuple

PAGE = 4096
CHANNELS, DIES_PER_CHANNEL, BLOCK_PAGES = 4, 2, 128
UNITS = 160
"""How many blocks of each die the host's data fills."""
SPARE_PERCENT = 25
READ, PROGRAM, ERASE = 75, 750, 3800
CHANNEL_MEGABYTES = 500
PAGES = CHANNELS * DIES_PER_CHANNEL * UNITS * BLOCK_PAGES


class Request(NamedTuple):
    at: int
    writes: bool
    page: int
    pages: int


class Workload(NamedTuple):
    title: str
    iops: int
    read_share: float
    pages: int = 1
    planes: int = 1
    drive_writes: int = 0
    """How many times the drive is written beforehand: once in order, and then at random."""
    requests: int = PAGES


WORKLOADS = {
    "light-reads": Workload("4 KiB reads", 20_000, 1, drive_writes=1),
    "heavy-reads": Workload("4 KiB reads", 70_000, 1, drive_writes=1),
    "planes-reads": Workload("64 KiB reads, 2 planes", 2000, 1, 16, 2, 1, PAGES // 16),
    "planes-writes": Workload("64 KiB writes, 2 planes, new drive", 500, 0, 16, 2, 0, PAGES // 16),
    "writes": Workload("4 KiB writes, steady state", 1200, 0, drive_writes=3),
    "mixed": Workload("70% reads, steady state", 3000, 0.7, drive_writes=3, requests=2 * PAGES),
}


def _arrivals(places: Iterable[tuple[bool, int, int]], iops: int, start: int) -> list[Request]:
    """They arrive as a Poisson process, whatever the drive has completed."""
    chance, now, requests = random.Random(start), float(start), []
    for place in places:
        now += chance.expovariate(iops / 1e6)
        requests.append(Request(round(now), *place))
    return requests


def ageing(drive_writes: int) -> list[Request]:
    """Is slow enough for the drive to keep up."""
    if not drive_writes:
        return []
    fill = _arrivals(((True, page, 16) for page in range(0, PAGES, 16)), 200, 0)
    pages = random.Random(1).choices(range(PAGES), k=(drive_writes - 1) * PAGES)
    return fill + _arrivals(((True, page, 1) for page in pages), 1200, fill[-1].at)


def measured(workload: Workload, start: int) -> list[Request]:
    """Has uniform addresses, which are aligned to the requests' size."""
    chance = random.Random(2)
    pages = chance.choices(range(0, PAGES, workload.pages), k=workload.requests)
    places = ((chance.random() >= workload.read_share, page, workload.pages) for page in pages)
    return _arrivals(places, workload.iops, start)
