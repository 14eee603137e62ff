"""The writes of a flash cache like CacheLib, as a fio iolog.

A drive of terabytes takes hundreds of millions of lines, so numpy makes them in batches.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

HEADER = b"fio version 2 iolog\n"
BATCH = 256 << 20
"""The most bytes that one batch of lines writes."""
FOUR_DIGITS = np.array([b"%04d" % number for number in range(10_000)]).view(np.uint32)

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Layout:
    """Buckets from the start of the drive, and after them the log. Sizes are in bytes."""

    size: int
    bucket: int
    buckets: int
    log_write: int
    plids: tuple[int, int]
    """Those of the buckets and of the log."""


class Cache:
    """Buckets that are rewritten at random, and a log that wraps around."""

    def __init__(self, layout: Layout, small_share: float, seed: int) -> None:
        self._layout, self._small_share = layout, small_share
        # Unlike numpy's newer generators, this one gives the same numbers in every release.
        self._random = np.random.RandomState(seed % 2**32)
        self._log_start = layout.buckets * layout.bucket
        self._log = range(self._log_start, layout.size, layout.log_write)
        self._written = self._small_writes = self._log_writes = 0

    def fill(self) -> Iterator[bytes]:
        """A log that writes the whole drive in order."""
        yield HEADER
        layout = self._layout
        parts = ((0, self._log_start), (self._log_start, layout.size))
        for (start, end), plid in zip(parts, layout.plids, strict=True):
            for first in range(start, end, BATCH):
                offsets = np.arange(first, min(first + BATCH, end), layout.log_write)
                yield self._lines(offsets, end, layout.log_write, plid).tobytes()

    def traffic(self, until: int) -> Iterator[bytes]:
        """A log of the next writes, until so many bytes have been written since the fill."""
        yield HEADER
        while self._written < until:
            self._written = min(self._written + BATCH, until)
            small, large = self._bucket_lines(), self._log_lines()
            count = len(small) + len(large)
            is_large = np.zeros(count, dtype=bool)
            is_large[np.arange(len(large)) * count // max(len(large), 1)] = True
            lines = np.empty(count, dtype=small.dtype)
            lines[is_large], lines[~is_large] = large, small
            yield lines.tobytes()

    def _bucket_lines(self) -> NDArray[np.void]:
        layout, before = self._layout, self._small_writes
        self._small_writes = int(self._written * self._small_share) // layout.bucket
        buckets = self._random.randint(layout.buckets, size=self._small_writes - before)
        offsets = buckets.astype(np.int64) * layout.bucket
        return self._lines(offsets, self._log_start, layout.bucket, layout.plids[0])

    def _log_lines(self) -> NDArray[np.void]:
        layout, before = self._layout, self._log_writes
        owed = self._written - self._small_writes * layout.bucket
        laps, rest = divmod(owed, layout.size - self._log_start)
        self._log_writes = max(laps * len(self._log) + rest // layout.log_write, before)
        places = np.arange(before, self._log_writes) % len(self._log)
        offsets = self._log_start + places * layout.log_write
        return self._lines(offsets, layout.size, layout.log_write, layout.plids[1])

    def _lines(self, offsets: Numbers, end: int, length: int, plid: int) -> NDArray[np.void]:
        """Lines of one width. A write is cut short where it would pass `end`."""
        width = len(str(max(self._layout.plids)))

        def tail(length: int) -> bytes:
            return b" %06d plid=%0*d\n" % (length, width, plid)

        fields = [("head", "S8"), ("offset", np.uint32, 4), ("tail", f"S{len(tail(0))}")]
        lines = np.empty(len(offsets), dtype=fields)
        lines["head"], lines["tail"] = b"d write ", tail(length)
        for short in np.flatnonzero(offsets > end - length):
            lines["tail"][short] = tail(end - offsets[short])
        for place in (3, 2, 1, 0):
            higher = offsets // 10_000
            lines["offset"][:, place] = FOUR_DIGITS[offsets - higher * 10_000]
            offsets = higher
        return lines.view(f"V{lines.itemsize}")
