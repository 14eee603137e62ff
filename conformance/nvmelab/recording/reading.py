"""Reads a recording of any length into a few hundred rows."""

import csv
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from nvmelab.errors import LabError
from nvmelab.recording.rows import Row, in_groups, merge, rule_of
from nvmelab.report.files import read_at_most
from nvmelab.report.text import excerpt

SAMPLES, DETAILS = "samples.csv", "recording.json"
MOST_POINTS = 600
"""A plot has at most this many points on a line, which bounds the page's size."""

_NEEDED = ("time_s", "interval_s")
_MOST_COLUMNS = 1000
_LARGEST_VALUE = 1e30
_LARGEST_DETAILS = 16 << 20


class Details(msgspec.Struct):
    """What recording.json has. A CSV file can do without it."""

    label: str | None = None
    job: list[str] = []
    model: str = ""
    started: Annotated[int, msgspec.Meta(ge=0, le=1 << 36)] | None = None
    virtual_time: bool = False
    ending: str | None = "finished"
    latency: dict[str, float] = {}


@dataclass
class Recording:
    label: str
    details: Details
    rows: list[Row]
    whole: Row
    """All the rows as one."""
    samples_per_row: int


def file_of(path: Path) -> Path:
    file = path / SAMPLES if path.is_dir() else path
    if not file.is_file():
        raise LabError(f"there is no file {file}: name a recording's directory, or its CSV file")
    return file


def read_all(files: Sequence[Path], labels: Sequence[str]) -> list[Recording]:
    """Each has its rows merged as far as the longest needs, so that their tails can be compared."""
    size = max(math.ceil(max(map(_count_rows, files)) / MOST_POINTS), 1)
    recordings = []
    for number, file in enumerate(files):
        rows = list(in_groups(_rows(file), size))
        if not rows:
            raise LabError(f"{file} has no samples: record for longer")
        if rows[1:] and rows[-1]["interval_s"] < rows[-2]["interval_s"] / 2:
            # The last sample may follow its neighbour at once, and then its rates are only noise.
            rows[-2:] = [merge(rows[-2:])]
        details = _details(file)
        name = file.resolve().parent.name if file.name == SAMPLES else file.stem
        label = labels[number] if labels else details.label or name
        recordings.append(Recording(label, details, rows, merge(rows), size))
    return recordings


def _details(samples: Path) -> Details:
    file = samples.with_name(DETAILS)
    if samples.name != SAMPLES or not file.exists():
        return Details()
    try:
        text = read_at_most(file, _LARGEST_DETAILS).decode("utf-8-sig")
        return msgspec.json.decode(text, type=Details)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise LabError(f"{file}: {error}; mend it, or remove it to plot the CSV alone") from error


def _lines(file: Path) -> Iterator[tuple[int, list[str]]]:
    """The cells of each line that has any, with its number."""
    try:
        with file.open(encoding="utf-8-sig", newline="") as stream:
            reader = csv.reader(stream, skipinitialspace=True)
            yield from ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    except (UnicodeError, csv.Error) as error:
        raise LabError(f"{file} is not CSV in UTF-8, so save it as that: {error}") from error


def _count_rows(file: Path) -> int:
    return sum(1 for _ in _lines(file)) - 1


def _rows(file: Path) -> Iterator[Row]:
    lines = _lines(file)
    columns = [name.strip().lower() for name in next(lines, (0, list(_NEEDED)))[1]]
    if missing := [name for name in _NEEDED if name not in columns]:
        raise LabError(
            f"{file} has no column {missing[0]}: name a CSV file of `nvmelab record`, "
            "with the names in its first line and commas between its cells"
        )
    if len(columns) > _MOST_COLUMNS:
        raise LabError(f"{file} has more than {_MOST_COLUMNS} columns, as no recording does")
    known = [(place, name) for place, name in enumerate(columns) if rule_of(name)]
    time = 0.0
    for number, cells in lines:
        try:
            if len(cells) != len(columns):
                if len(cells) < len(columns) and next(lines, None) is None:
                    return  # The recorder was stopped in the middle of its last row.
                raise ValueError(f"it has {len(cells)} cells for {len(columns)} columns")
            row = {name: float(cells[place]) for place, name in known if cells[place].strip()}
            _check(row, time)
        except ValueError as error:
            raise LabError(f"{file}, line {number}: {excerpt(str(error))}") from error
        time = row["time_s"]
        yield row


def _check(row: Row, earlier: float) -> None:
    if not (min(row.values(), default=0) >= 0 and sum(row.values()) < _LARGEST_VALUE):
        raise ValueError("a value is negative, too large or not a number")
    if row.get("time_s", 0) <= earlier or not row.get("interval_s"):
        raise ValueError("time_s must rise from row to row, and interval_s must be above 0")
