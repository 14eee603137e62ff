"""The rows of a recording, and how neighbouring ones merge into one.

docs/reference/record.md describes the columns.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal

Row = dict[str, float]
"""The cells that are not empty, by column."""
Rule = Literal["rate", "sum", "typical", "highest", "last"]

_RULES: dict[Rule, str] = {
    "rate": r"\w+_per_s|\w+_iops",
    "sum": "interval_s|errors|late|power_cuts",
    "typical": "(read|write)_(mean|p50)_us",
    "highest": "(read|write)_(p99|p99_9|max)_us|handles_written",
    "last": r"time_s|zones_\w+|\w+_bytes|spare_erased_share",
}
_MOST_AT_ONCE = 256


def rule_of(column: str) -> Rule | None:
    """None for a column that is not plotted, such as one that a user has added."""
    return next((rule for rule, names in _RULES.items() if re.fullmatch(names, column)), None)


def merge(rows: Sequence[Row]) -> Row:
    """One row for the time of several. Amounts are kept, and a stall still shows in the tail."""
    merged, seconds = {}, sum(row["interval_s"] for row in rows)
    for column in sorted(set().union(*rows)):
        having = [row for row in rows if column in row]
        match rule_of(column):
            case "rate":
                merged[column] = amount(having, column) / seconds
            case "sum":
                merged[column] = sum(row[column] for row in having)
            case "highest":
                merged[column] = max(row[column] for row in having)
            case "typical":
                iops = f"{column.partition('_')[0]}_iops"
                if commands := amount(having, iops):
                    weighted = (row[column] * amount([row], iops) for row in having)
                    merged[column] = sum(weighted) / commands
            case _:
                merged[column] = having[-1][column]
    return merged


def amount(rows: Iterable[Row], column: str) -> float:
    """The commands or bytes that a rate adds up to."""
    return sum(row.get(column, 0) * row["interval_s"] for row in rows)


def in_groups(rows: Iterator[Row], size: int) -> Iterator[Row]:
    """Merge each `size` rows, holding only a few at a time."""
    for first in rows:
        group = islice(rows, size - 1)
        while more := list(islice(group, _MOST_AT_ONCE)):
            first = merge([first, *more])
        yield first


def write_amplification(row: Row) -> float | None:
    host, media = row.get("host_bytes_per_s"), row.get("media_bytes_per_s")
    return media / host if host and media is not None else None
