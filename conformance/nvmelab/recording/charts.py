"""Which plots some recordings get, and what is on each."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import methodcaller

from nvmelab.recording import units
from nvmelab.recording.reading import Recording
from nvmelab.recording.rows import Row, amount, write_amplification

BLUE, ORANGE, GREEN, PURPLE = "#2a76c6", "#e07b1a", "#2a9d6f", "#9463c9"
RED, TEAL, OLIVE, PINK, GREY = "#d6453d", "#2bb0c4", "#b3a125", "#d876b3", "#9aa4b0"
_SLATE = "#667085"
_HANDLE_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, RED, TEAL, OLIVE, PINK)
_HANDLE = re.compile(r"(\w+)_host_bytes_per_s")
_OTHER_HANDLES = "other_handles"


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    value: Callable[[Row], float | None]
    """None leaves a gap."""


@dataclass(frozen=True)
class Chart:
    title: str
    unit: Callable[[float], str]
    series: Sequence[Series]
    is_stacked: bool = False
    is_logarithmic: bool = False


def charts_for(recordings: Sequence[Recording]) -> Iterator[Chart]:
    """Leaves out each line, and each plot, that would be empty for all of them."""
    rows = [row for recording in recordings for row in recording.rows]
    for chart in _all_charts([recording.whole for recording in recordings]):
        if shown := [series for series in chart.series if any(map(series.value, rows))]:
            yield replace(chart, series=shown)


def _column(name: str, colour: str, column: str) -> Series:
    return Series(name, colour, methodcaller("get", column))


def _per_second(name: str, colour: str, column: str) -> Series:
    return Series(name, colour, lambda row: row.get(column, 0) / row["interval_s"])


def _all_charts(wholes: Sequence[Row]) -> Iterator[Chart]:
    commands = [
        _column("Reads", BLUE, "read_iops"),
        _column("Writes", ORANGE, "write_iops"),
        _column("Others", GREEN, "other_iops"),
        _per_second("Errors", RED, "errors"),
    ]
    yield Chart("IOPS", units.number, commands)
    data = [
        _column("Read", BLUE, "read_bytes_per_s"),
        _column("Written", ORANGE, "write_bytes_per_s"),
    ]
    yield Chart("Bandwidth", units.bandwidth, data)
    for kind in ("read", "write"):
        percentiles = [
            _column("Maximum", GREY, f"{kind}_max_us"),
            _column("p99.9", RED, f"{kind}_p99_9_us"),
            _column("p99", PURPLE, f"{kind}_p99_us"),
            _column("Median", BLUE, f"{kind}_p50_us"),
        ]
        yield Chart(f"{kind.title()} latency", units.latency, percentiles, is_logarithmic=True)
    amplification = Series(
        "Media bytes for each host byte, while the host writes", PURPLE, write_amplification
    )
    yield Chart("Write amplification", units.ratio, [amplification])
    collection = [
        _column("Erased", GREY, "erased_bytes_per_s"),
        _column("Moved by collection", RED, "moved_bytes_per_s"),
        _column("Folded from SLC", TEAL, "folded_bytes_per_s"),
        _column("Moved or folded in idle time", GREEN, "idle_bytes_per_s"),
    ]
    yield Chart("Garbage collection", units.bandwidth, collection)
    if any(whole.get("erased_bytes_per_s") and "zones_empty" not in whole for whole in wholes):
        erased = _column("Erased share of the room with no live data", GREEN, "spare_erased_share")
        yield Chart("Erased and ready", units.percentage, [erased])
    cache = [_column("Size", GREY, "slc_bytes"), _column("In use", TEAL, "slc_used_bytes")]
    yield Chart("SLC cache", units.size, cache)
    deallocated = _column("Deallocated, or in zones reset", GREEN, "deallocated_bytes_per_s")
    yield Chart("Deallocation", units.bandwidth, [deallocated])
    yield from _handle_charts(wholes)
    yield from _zone_charts()


def _zone_charts() -> Iterator[Chart]:
    states = {"offline": RED, "read_only": PURPLE, "full": BLUE, "closed": GREEN, "open": ORANGE}
    series = [
        _column(state.replace("_", " ").title(), colour, f"zones_{state}")
        for state, colour in states.items()
    ]
    yield Chart("Zones that are not Empty", units.number, series, is_stacked=True)
    yield Chart("Active zones", units.number, series[-2:], is_stacked=True)
    resets = _column("Zones that became Empty", GREEN, "zone_resets_per_s")
    yield Chart("Zone resets a second", units.number, [resets])


def _unattributed(row: Row) -> float:
    """What collection has moved out of units that held the data of several handles."""
    rates = [rate for column, rate in row.items() if column.endswith("_moved_bytes_per_s")]
    rest = row.get("moved_bytes_per_s", 0) - sum(rates)
    # Each rate has been rounded to a whole byte.
    return rest if rest > len(rates) else 0


def _handle_charts(wholes: Sequence[Row]) -> Iterator[Chart]:
    """The busiest handles of all the recordings have a colour each, and the rest share one."""
    written: Counter[str] = Counter()
    for whole in wholes:
        for found in filter(None, map(_HANDLE.fullmatch, whole)):
            written[found[1]] += round(amount([whole], found[0]))
    ranked = [name for name, _ in written.most_common() if name != _OTHER_HANDLES]
    # Sorting by length first puts handle 9 before handle 10.
    busiest = sorted(ranked[: len(_HANDLE_COLOURS)], key=lambda name: (len(name), name))
    rest = sorted(written.keys() - busiest)

    def together(names: Sequence[str], what: str) -> Callable[[Row], float]:
        columns = [f"{name}_{what}_bytes_per_s" for name in names]
        return lambda row: sum(row.get(column, 0) for column in columns)

    noun = "stream" if any("stream" in name for name in written) else "reclaim unit handle"
    for title, what in ((f"Writes by {noun}", "host"), (f"Collection by {noun}", "moved")):
        series = [
            Series(name.replace("_", " ").capitalize(), colour, together([name], what))
            for name, colour in zip(busiest, _HANDLE_COLOURS, strict=False)
        ]
        series.append(Series("Others", GREY, together(rest, what)))
        if what == "moved" and written:
            series.append(Series("From mixed units", _SLATE, _unattributed))
        yield Chart(title, units.bandwidth, series, is_stacked=True)
    if rest:
        in_use = _column("Written in the interval", BLUE, "handles_written")
        yield Chart(f"{noun.capitalize()}s in use", units.number, [in_use])
